"""Trains your own Flax generator with your own loss, in the standard training loop.

python -m examples.own_generator DATA WORKDIR
"""

import sys

import flax.linen as nn
import jax
import jax.numpy as jnp

import c2f_jax


class Dilated(nn.Module):
    """Maps photos, [B, H, W, 3], to sketches, [B, H, W], both in [0, 1]."""

    width: int = 12

    @nn.compact
    def __call__(self, photos: jax.Array) -> jax.Array:
        x = photos - 0.5
        for dilation in (1, 2, 4):
            x = nn.gelu(nn.Conv(self.width, (3, 3), kernel_dilation=dilation)(x))
        return nn.Conv(1, (1, 1))(x)[..., 0] + 0.8


def compute_edge_loss(predicted: jax.Array, target: jax.Array) -> jax.Array:
    """Returns the L1 distance between the sketches' vertical and horizontal gradients."""
    return jnp.stack([jnp.abs(jnp.diff(predicted - target, axis=i)).mean() for i in (1, 2)])


def main(data: str, workdir: str, steps: int = 300) -> list[float]:
    """Trains, or resumes, and returns the curve of the new loss."""
    curve = []

    def log_scalars(step: int, scalars: dict[str, float]) -> None:  # or wandb.log(scalars, step)
        if "loss/edges" in scalars:
            curve.append(scalars["loss/edges"])

    config = c2f_jax.read_config("smoke")
    config.train.update(steps=steps, checkpoint_every=100)
    config.optimizer.learning_rate = 0.01
    config.loss.update(adversarial=0.0, l1=1.0)
    config.loss.edges = [(0, 1.0), (1, 4.0)]  # Its weight rises from 1 to 4 over the run.
    losses = {"edges": compute_edge_loss}
    c2f_jax.train(config, data, workdir, generator=Dilated(), losses=losses, callback=log_scalars)

    model = c2f_jax.load(workdir, generator=Dilated())  # A run stores weights, and never code.
    print(f"Trained a model at {model.size}; model.sketch(photo) runs both stages.")
    return curve


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2])

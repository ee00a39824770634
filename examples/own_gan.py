"""Trains a GAN with BatchNorm, a frozen layer, spectral normalisation, hinge loss and R1.

python -m examples.own_gan DATA WORKDIR    # The same command resumes.
"""

import sys

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax

import c2f_jax


class Generator(nn.Module):
    """Maps photos, [B, H, W, 3], to sketches, [B, H, W], both in [0, 1]."""

    @nn.compact
    def __call__(self, photos: jax.Array, train: bool) -> jax.Array:
        x = nn.Conv(4, (3, 3), use_bias=False, name="stem")(photos.mean(-1, keepdims=True))
        x = nn.Conv(8, (3, 3), use_bias=False, name="body")(nn.relu(x))
        x = nn.gelu(nn.BatchNorm(use_running_average=not train, momentum=0.9, name="norm")(x))
        return nn.sigmoid(nn.Conv(1, (1, 1), name="head")(x) + 2)[..., 0]


class Discriminator(nn.Module):
    """Returns a logit for each patch."""

    @nn.compact
    def __call__(self, photos: jax.Array, sketches: jax.Array, train: bool) -> jax.Array:
        x = jnp.concatenate([photos, sketches[..., None]], axis=-1)
        x = nn.gelu(nn.SpectralNorm(nn.Conv(8, (4, 4), 2))(x, update_stats=train))
        return nn.SpectralNorm(nn.Conv(1, (4, 4), 2, use_bias=False))(x, update_stats=train)


def make_optimizer(learning_rate: float) -> optax.MultiSteps:
    """Returns clipped AdamW on the mean gradient of two batches."""
    adamw = optax.chain(optax.clip_by_global_norm(1.0), optax.adamw(learning_rate, b1=0.5))
    return optax.MultiSteps(adamw, every_k_schedule=2)


def make_generator_optimizer(learning_rate: float) -> optax.GradientTransformation:
    """Returns the same optimizer, with the stem frozen."""
    frozen = {"stem": True, "body": False, "norm": False, "head": False}
    return optax.selective_transform(make_optimizer(learning_rate), freeze_mask=frozen)


def main(data: str, workdir: str, steps: int = 200) -> None:
    """Trains or resumes, then reloads the model and sketches with it."""
    config = c2f_jax.read_config("smoke")
    config.train.update(steps=steps, batch_size=2, checkpoint_every=steps // 4, keep="last")
    config.loss.update(gan_objective="hinge", r1_weight=1.0, l1=10.0)
    config.optimizer.learning_rate = 0.02
    # Sobel filters stand in for pretrained weights, such as those of a checkpoint.
    sobel = jnp.outer(jnp.array([1.0, 2.0, 1.0]), jnp.array([1.0, 0.0, -1.0]))
    kernel = jnp.stack([sobel, -sobel, sobel.T, -sobel.T], axis=-1)[:, :, None]
    c2f_jax.train(
        config,
        data,
        workdir,
        generator=Generator(),
        generator_variables={"params": {"stem": {"kernel": kernel}}},
        generator_optimizer=make_generator_optimizer,
        discriminator=Discriminator(),
        discriminator_optimizer=make_optimizer,
    )
    model = c2f_jax.load(workdir, generator=Generator())  # A run stores weights, and never code.
    sketch = model.sketch(jnp.full((*model.size, 3), 0.5), method="coarse")
    print(f"A grey photo gives a sketch of shape {sketch.shape} and mean {sketch.mean():.2f}.")


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], *map(int, sys.argv[3:]))

"""Learns where to smooth a segmentation, by training a Flax module through `qp.solve_graph`."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax.training.train_state import TrainState

from c2f_jax import qp


class Smoother(nn.Module):
    """Minimises |w - scores|^2 plus smoothness, with edge weights from learned pixel features."""

    @nn.compact
    def __call__(self, image: jax.Array, scores: jax.Array) -> jax.Array:
        edges = qp.make_grid_edges(image.shape[:2])
        features = nn.Dense(4)(nn.relu(nn.Dense(16)(image.reshape(-1, 3))))[edges]
        distances = jnp.square(features[:, 0] - features[:, 1]).sum(1)
        smoothness = jnp.exp(self.param("log_strength", nn.zeros, ()) - distances)
        return qp.solve_graph(-2 * scores, edges, quadratic=1, smoothness=smoothness)


def make_example(seed: int, side: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns an image of 16 regions whose red channel is noisy, noisy scores, and the labels."""
    rng, pixels = np.random.default_rng(seed), np.indices((side, side)).T[:, :, None]
    regions = np.square(pixels - rng.uniform(0, side, (16, 2))).sum(-1).argmin(-1)
    image = rng.uniform(-1, 1, (16, 3))[regions] + rng.normal(0, (1, 0.03, 0.03), (side, side, 3))
    labels = np.eye(4)[rng.integers(4, size=16)[regions.ravel()]]
    return image, labels + rng.normal(0, 1, labels.shape), labels


def main(side: int = 48, step_count: int = 200) -> dict[str, np.ndarray]:
    """Returns the labels of 16 held-out images: true, and with uniform and learned edge weights."""
    model, test_set = Smoother(), [make_example(seed, side) for seed in range(16)]
    results = {"true": np.argmax([labels for *_, labels in test_set], axis=-1)}
    params = jax.jit(lambda: model.init(jax.random.key(0), *test_set[0][:2]))()

    def compute_loss(params: dict, *example: np.ndarray) -> tuple[jax.Array, jax.Array]:
        weights = jnp.asarray(model.apply(params, *example[:2]))
        return optax.l2_loss(weights, example[2]).mean(), weights

    differentiate = jax.jit(jax.grad(compute_loss, has_aux=True))
    for name, visibility in (("uniform", 0), ("learned", 1)):  # A blank image gives equal edges.
        state = TrainState.create(apply_fn=None, params=params, tx=optax.adam(0.05))
        for x, *rest in (make_example(16 + step, side) for step in range(step_count)):
            gradient, _ = differentiate(state.params, visibility * x, *rest)
            state = state.apply_gradients(grads=gradient)
        weights = [differentiate(state.params, visibility * x, *rest)[1] for x, *rest in test_set]
        results[name] = np.argmax(weights, axis=-1)
    return results


if __name__ == "__main__":
    print({name: f"{np.mean(x == r['true']):.1%}" for r in [main()] for name, x in r.items()})

"""Trains your own Flax module through the fine stage.

python examples/train_through_refine.py
"""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import skimage

import c2f_jax

GEOMETRY: dict = {"patch_size": 4, "overlap": 2, "search_radius": 2, "candidates": 3}


class Drafter(nn.Module):
    """Returns a coarse sketch and a learned alpha. Any differentiable module can replace it."""

    @nn.compact
    def __call__(self, photos: jax.Array) -> tuple[jax.Array, jax.Array]:
        hidden = nn.relu(nn.Conv(8, (3, 3))(photos[..., None] - 0.5))
        coarse = nn.sigmoid(nn.Conv(1, (3, 3))(hidden))[..., 0]
        return coarse, 100 * jnp.exp(self.param("log_alpha", nn.initializers.zeros, ()))


def main(steps: int = 30) -> list[float]:
    """Returns the loss at each step."""
    # Stand-ins for your own pairs: six crops of a photo, and their edges.
    image = skimage.color.rgb2gray(skimage.data.astronaut())
    photos = np.stack([image[80 + y : 104 + y, 190:214] for y in range(6)]).astype(np.float32)
    sketches = np.stack([1 - 3 * skimage.filters.sobel(photo) for photo in photos]).clip(0, 1)
    bank = c2f_jax.Bank.from_images(photos, sketches)
    allowed = ~np.eye(len(photos), dtype=bool)  # Excludes each photo's own pair from its search.

    def compute_loss(params: optax.Params) -> jax.Array:
        coarse, alpha = Drafter().apply(params, photos)
        settings = c2f_jax.FineSettings(alpha=jnp.asarray(alpha), **GEOMETRY)
        fine = c2f_jax.refine(photos, coarse, bank, settings, allowed=allowed)
        return jnp.abs(fine - sketches).mean()

    @jax.jit
    def train_step(params: optax.Params, state: optax.OptState) -> tuple:
        value, gradient = jax.value_and_grad(compute_loss)(params)
        updates, state = optimizer.update(gradient, state)
        return optax.apply_updates(params, updates), state, value

    optimizer, params = optax.adam(0.03), Drafter().init(jax.random.key(0), photos)
    state, losses = optimizer.init(params), []
    for _ in range(steps):
        params, state, value = train_step(params, state)
        losses.append(float(value))
    return losses


if __name__ == "__main__":
    print(" ".join(f"{loss:.4f}" for loss in main()))

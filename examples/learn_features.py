"""Learns the features that the search compares, by gradients through the QP.

python examples/learn_features.py
"""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import skimage

import c2f_jax

FEATURES = nn.Sequential([nn.Conv(8, (3, 3), padding="REFLECT"), nn.relu, nn.Conv(2, (1, 1))])
SETTINGS = c2f_jax.FineSettings(search="photo", patch_size=4, overlap=2, search_radius=3)
# The search is not differentiable. `Cost` puts the distances that it ranks into the energy.
TERMS = [c2f_jax.Cost("photo", 10.0), c2f_jax.Fit("photo", 10.0), c2f_jax.Overlap("sketch")]


def main(steps: int = 60) -> tuple[float, float]:
    """Returns the loss on held-out pairs, before training and after."""
    # Stand-ins for your own pairs: tiles of a photo, and their outlines.
    image = skimage.color.rgb2gray(skimage.data.astronaut())[:480:2, :480:2]
    tiles = skimage.util.view_as_blocks(image, (24, 24)).reshape(-1, 24, 24)
    tiles = np.random.default_rng(0).permutation(tiles)
    photos = jnp.asarray(4 * tiles[..., None] - 2)
    sketches = jnp.asarray([1 - 3 * skimage.filters.sobel(tile) for tile in tiles]).clip(0, 1)
    exemplars, held_out, training = np.split(np.arange(len(tiles)), [16, 32])

    def compute_loss(params: optax.Params, batch: jax.Array) -> jax.Array:
        queries, keys = (jnp.asarray(FEATURES.apply(params, photos[x])) for x in (batch, exemplars))
        bank = c2f_jax.Bank.from_features(keys, sketches[exemplars])
        no_draft = jnp.zeros_like(sketches[batch])
        predicted = c2f_jax.refine(queries, no_draft, bank, SETTINGS, terms=TERMS)
        return jnp.square(predicted - sketches[batch]).mean()

    optimizer, loss_and_grad = optax.adam(0.02), jax.jit(jax.value_and_grad(compute_loss))
    params = FEATURES.init(jax.random.key(0), photos[:1])

    def evaluate_held_out() -> float:
        return float(np.mean([loss_and_grad(params, x)[0] for x in held_out.reshape(-1, 4)]))

    before, state = evaluate_held_out(), optimizer.init(params)
    for batch in np.random.default_rng(1).choice(training, (steps, 4)):
        updates, state = optimizer.update(loss_and_grad(params, batch)[1], state)
        params = optax.apply_updates(params, updates)
    return before, evaluate_held_out()


if __name__ == "__main__":
    print("held-out loss: {:.4f} before, {:.4f} after".format(*main()))

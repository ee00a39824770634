"""Adds a term to the fine stage's energy: the sketch's edges should match the draft's.

python examples/own_term.py
"""

import jax
import jax.numpy as jnp
import numpy as np
import skimage

import c2f_jax


def compute_edges(patch: jax.Array) -> jax.Array:
    """Returns the differences between adjacent pixels of a [P, P, C] patch, or of an image."""
    return jnp.stack([jnp.diff(patch, axis=0)[:, 1:], jnp.diff(patch, axis=1)[1:]])


def main() -> dict[str, float]:
    """Returns the error of the result's edges, without the new term and with it."""
    # Stand-ins for your own pairs: crops of a photo, and their outlines.
    image = skimage.color.rgb2gray(skimage.data.astronaut())
    photos = np.stack([image[top : top + 48, 200:248] for top in range(60, 460, 50)])
    sketches = np.stack([1 - 3 * skimage.filters.sobel(photo) for photo in photos]).clip(0, 1)
    bank = c2f_jax.Bank.from_images(photos[1:], sketches[1:])
    photo, draft = photos[0], sketches[0]

    settings = c2f_jax.FineSettings(alpha=1.0)
    errors = {}
    for name, weight in (("paper", 0.0), ("with edges", 10.0)):
        edge_term = c2f_jax.Fit("sketch", weight, transform=compute_edges)
        terms = [*c2f_jax.paper_terms(settings), edge_term]
        fine = c2f_jax.refine(photo, draft, bank, settings, terms=terms)
        errors[name] = float(jnp.square(compute_edges(fine - draft)).mean())
    return errors


if __name__ == "__main__":
    for name, error in main().items():
        print(f"{name}: {error:.5f}")

import itertools

import jax
import numpy as np
from scipy import ndimage

from c2f_jax.recognition.descriptors import compute_descriptors

describe_faces = jax.jit(compute_descriptors, static_argnums=1)


def blur_image(image, sigma):
    """Returns a Gaussian mean, normalized over the pixels inside the image."""
    weighted = [
        ndimage.gaussian_filter(x, sigma, mode="constant", truncate=6)
        for x in (image, np.ones_like(image))
    ]
    return weighted[0] / weighted[1]


def compute_reference_descriptor(face, row_shift, column_shift):
    """Computes one cell at a time, from gradient angles, in float64."""
    logs = np.log(face.reshape(125, 2, 100, 2).mean((1, 3)) + 20)
    dy, dx = np.gradient(blur_image(logs, 0.8) - blur_image(logs, 4))
    angles = np.arctan2(dy, dx)[..., None] - np.radians(np.arange(0, 360, 30))
    votes = np.hypot(dy, dx)[..., None] * np.maximum(np.cos(angles) - np.cos(np.radians(30)), 0)
    y, x = np.mgrid[:125, :100]
    cells = np.zeros((20, 16, 12))
    for i, j in np.ndindex(20, 16):
        distances = np.hypot(y - (5 + 6 * i + row_shift / 2), x - (4.5 + 6 * j + column_shift / 2))
        weights = np.exp(-(distances**2) / 18)
        cells[i, j] = np.tensordot(weights, votes) / weights.sum()
    energy = blur_image((cells**2).sum(-1), 1)
    cells /= np.sqrt(energy + 0.1 * energy.mean())[..., None]
    roots = np.sqrt(0.75 * cells + 0.25 * cells[..., (np.arange(12) + 6) % 12])
    corners = itertools.product(range(0, 16, 3), range(0, 13, 3))
    return np.stack([roots[i : i + 5, j : j + 4].ravel() for i, j in corners])


def test_descriptor_equals_a_reference_loop_at_each_shift():
    noise = np.random.default_rng(0).integers(0, 256, (3, 250, 200), np.uint8)
    actual = describe_faces(noise, (-8, 4))
    for shift, (row_shift, column_shift) in enumerate(itertools.product((-8, 4), repeat=2)):
        expected = compute_reference_descriptor(noise[1], row_shift, column_shift)
        np.testing.assert_allclose(actual[:, 1, shift], expected, atol=2e-3)


def test_descriptor_of_a_constant_image_is_zero():
    images = np.uint8([0, 131, 255])[:, None, None].repeat(250, 1).repeat(200, 2)
    assert not np.any(describe_faces(images, (-8, 4)))

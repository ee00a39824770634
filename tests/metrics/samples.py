"""Pairs of public-domain and generated images, on which reference implementations were run."""

import functools

import numpy as np
import skimage.data
from scipy import ndimage

SIZE = (101, 86)


@functools.cache
def make_sample_pairs(size=SIZE):
    """Returns images and references [5, H, W]: noisy, blurred, unrelated, shifted, stretched."""
    rng = np.random.default_rng(0)
    height, width = size
    camera = skimage.data.camera()[60:, 150:]
    coins = skimage.data.coins()
    camera, coins = (
        np.pad(x, [(0, height), (0, width)], "reflect")[:height, :width] / 255
        for x in (camera, coins)
    )
    paper = np.where(ndimage.gaussian_filter(camera, 3) > 0.6, 1.0, camera)
    pairs = [
        (camera + rng.normal(0, 0.05, size), camera),
        (ndimage.gaussian_filter(coins, 1.5), coins),
        (rng.uniform(size=size), camera),
        (np.roll(paper, (1, 2), (0, 1)), paper),
        (1.3 * coins - 0.1, coins),
    ]
    pixels = np.rint(np.clip(pairs, 0, 1) * 255).astype(np.float32) / 255
    return pixels[:, 0], pixels[:, 1]

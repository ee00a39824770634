"""Test images made from scikit-image's public-domain portrait, with known eye positions."""

import functools

import numpy as np
import skimage.data
from PIL import Image

from c2f_jax.data.sample import ASTRONAUT_EYES
from c2f_jax.image.geometry import Eyes


@functools.cache
def make_portrait(zoom=1.0, angle=0.0):
    """Returns a 256x256 portrait rotated by `angle` degrees and scaled by `zoom`, and its eyes."""
    side = round(256 * zoom)
    image = Image.fromarray(skimage.data.astronaut()[:256, 100:356])
    image = image.rotate(angle, Image.Resampling.BICUBIC, fillcolor="grey")
    image = image.resize((side, side), Image.Resampling.LANCZOS)
    offsets = (ASTRONAUT_EYES.points - 100 - 127.5 * (1 + 1j)) * np.exp(-1j * np.radians(angle))
    return np.asarray(image), Eyes.from_points(offsets * side / 256 + (side - 1) / 2 * (1 + 1j))


def make_group_photo(*zooms):
    """Returns an image with one portrait per zoom, side by side, and the list of their eyes."""
    canvas = np.full((round(256 * max(zooms)), round(256 * sum(zooms)) + 8, 3), 150, np.uint8)
    left, eyes = 0, []
    for image, portrait_eyes in map(make_portrait, zooms):
        canvas[: len(image), left : left + len(image)] = image
        eyes.append(Eyes.from_points(portrait_eyes.points + left))
        left += len(image)
    return canvas, eyes


def save_image(path, image, **options):
    """Writes `image` with Pillow alone, independently of `write_image`, and returns `path`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(image).save(path, **options)
    return path


def measure_difference(first, second):
    """Returns the mean absolute difference between two images of one shape."""
    assert np.shape(first) == np.shape(second)
    return np.abs(np.asarray(first, float) - np.asarray(second, float)).mean()

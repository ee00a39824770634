"""Helpers that the metrics share: shape checks, and sums over sliding windows."""

from collections.abc import Sequence

import jax
import numpy as np
from jaxtyping import Array, Float

from c2f_jax.errors import require


def require_pair(metric: str, image: Array, reference: Array, min_side: int) -> None:
    """Raises `InputError` unless both are grey, of one shape, and at least `min_side` a side."""
    require_grey(metric, image.shape)
    require(
        image.shape == reference.shape and image.ndim >= 2 and min(image.shape[-2:]) >= min_side,
        f"{metric} expected two images of one size, at least {min_side}x{min_side}; got shapes "
        f"{image.shape} and {reference.shape}.",
    )


def require_grey(caller: str, shape: tuple[int, ...]) -> None:
    """Raises `InputError` for [H, W, C], which would be read as a batch of narrow grey images."""
    require(
        len(shape) < 3 or shape[-1] not in (1, 3, 4),
        f"{caller} expected grey images, [B, H, W]; got shape {shape}, which ends in channels; "
        "convert to grey, and pass a single image as image[None].",
    )


def subtract_maximum(images: Float[Array, "*B H W"]) -> Float[Array, "*B H W"]:
    """Returns grey levels (of 255) relative to each image's brightest pixel.

    For a metric that ignores brightness, this makes blank paper exactly zero. Its variance would
    otherwise be float32 rounding error, which the metric would count as texture.
    """
    return 255 * (images - images.max((-2, -1), keepdims=True))


def blur_images(images: Float[Array, "*B H W"], size: int, sigma: float, stride: int = 1) -> Array:
    """Returns the Gaussian-weighted mean of every `stride`th window, without padding."""
    taps = np.exp(-0.5 * ((np.arange(size) - size // 2) / sigma) ** 2)
    return sum_windows(images, (taps / taps.sum()).tolist(), stride)


def sum_windows(images: Float[Array, "*B H W"], taps: Sequence[float], stride: int = 1) -> Array:
    """Correlates `images` with the outer product of `taps`, without padding."""
    for axis in (-2, -1):
        length = images.shape[axis] - len(taps) + 1
        terms = [
            tap * jax.lax.slice_in_dim(images, offset, offset + length, stride, axis)
            for offset, tap in enumerate(taps)
        ]
        images = sum(terms[1:], terms[0])
    return images

"""Sketching at a larger scale, by merging the generator's outputs at two resolutions."""

import functools
from collections.abc import Sequence

import numpy as np
from jaxtyping import Float
from PIL import Image

from c2f_jax.image.paper import estimate_paper_tone

# Gaussian sigmas, in pixels at a scale of 1: for stroke gains, missing ink and residual tone.
_STROKE_SIGMA, _GAP_SIGMA, _TONE_SIGMA = 1.5, 2.5, 5.0
_INK_FLOOR = 0.02  # Ink this light is the paper's grain, and is left unchanged.
_MAX_GAIN = 2.5


def merge_detail(
    small: Float[np.ndarray, "h w *C"], large: Float[np.ndarray, "H W *C"]
) -> Float[np.ndarray, "H W *C"]:
    """Returns the strokes of the sketch `large`, with the shading of the sketch `small`.

    On a large photo, a generator draws fine hair but turns shading into blotches. Adding the
    blurred difference would correct that, and put a halo beside every outline. So the strokes' ink
    is scaled instead, and where there is too little of it, that of `small` is added.
    """
    from scipy.ndimage import gaussian_filter  # It is slow to import, and most runs do not need it.

    blur = functools.partial(gaussian_filter, axes=(0, 1))
    downsample = functools.partial(resample_floats, shape=small.shape)
    upsample = functools.partial(resample_floats, shape=large.shape)
    paper = estimate_paper_tone(small, (0, 1))
    target, ink = np.maximum(paper - small, 0), np.maximum(paper - large, 0)
    gain = blur(target, _STROKE_SIGMA) + _INK_FLOOR
    gain /= blur(downsample(ink), _STROKE_SIGMA) + _INK_FLOOR
    large = np.clip(large + ink * (1 - upsample(gain.clip(0, _MAX_GAIN))), 0, 1)
    missing = blur(downsample(large) - small, _GAP_SIGMA) / (blur(target, _GAP_SIGMA) + _INK_FLOOR)
    large = np.clip(large - upsample(target * missing.clip(0, 1)), 0, 1)
    return np.clip(large + upsample(blur(small - downsample(large), _TONE_SIGMA)), 0, 1)


def resample_floats(values: np.ndarray, shape: Sequence[int]) -> np.ndarray:
    """Returns `values` at the height and width of `shape`, by bicubic interpolation."""
    if values.ndim == 3:
        return np.dstack([resample_floats(plane, shape) for plane in values.transpose(2, 0, 1)])
    image = Image.fromarray(values.astype(np.float32))
    return np.asarray(image.resize((shape[1], shape[0]), Image.Resampling.BICUBIC))


def scale_size(shape: Sequence[int], scale: float) -> tuple[int, int]:
    """Returns the height and width of `shape` times `scale`, rounded to at least 1."""
    return max(round(shape[0] * scale), 1), max(round(shape[1] * scale), 1)

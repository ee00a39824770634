"""The tone of a sketch's blank paper."""

from typing import Any

import numpy as np
from jaxtyping import UInt8

from c2f_jax.image.conversion import Pixels

CLEAN_PAPER_TONE = 0.975  # The bundled model's paper tone.
_GRAIN_RANGE = 12 / 255  # How far below a sketch's 0.9 quantile a pixel still counts as paper.


def estimate_paper_tone(sketches: Pixels, axis: tuple[int, ...] | None = None) -> Pixels:
    """Returns the median of the paper pixels of float `sketches` over `axis`, with keepdims."""
    xp: Any = sketches.__array_namespace__()
    lightest = xp.quantile(sketches, 0.9, axis=axis, keepdims=True)
    paper = xp.where(sketches >= lightest - _GRAIN_RANGE, sketches, xp.nan)
    return xp.nanmedian(paper, axis=axis, keepdims=True)


def set_paper_tone(sketch: UInt8[np.ndarray, "H W *C"], tone: float) -> UInt8[np.ndarray, "H W *C"]:
    """Returns `sketch` multiplied by the gain that sets its paper to `tone`, in [0, 1]."""
    gain = tone / max(estimate_paper_tone(sketch / 255).item(), 0.5)
    return np.rint(sketch * np.float32(gain)).clip(0, 255).astype(np.uint8)

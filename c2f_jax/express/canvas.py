"""The filter and jitter for uint8 images of any size, with one compiled program per canvas size.

Each image is processed alone, so its result cannot depend on a batch.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int, UInt8

from c2f_jax.express.filter import BLUR, GAIN, express_sketch
from c2f_jax.express.jitter import jitter
from c2f_jax.image.conversion import as_float


def sketch_bytes(
    photo: UInt8[np.ndarray, "H W 3"], *, blur: float = BLUR, gain: float = GAIN
) -> UInt8[np.ndarray, "H W"]:
    """Equals `express_sketch`, rounded to uint8."""
    height, width = photo.shape[:2]
    canvas = _sketch_canvas(_pad_to_canvas(photo), np.array([height, width]), blur, gain)
    return np.asarray(canvas)[:height, :width]


def jitter_bytes(
    sketch: UInt8[np.ndarray, "H W"], displacements: Int[np.ndarray, " boundaries"]
) -> UInt8[np.ndarray, "H W"]:
    """Equals `jitter`, rounded to uint8."""
    height, width = sketch.shape
    canvas = _jitter_canvas(_pad_to_canvas(sketch), np.array([height, width]), displacements)
    return np.asarray(canvas)[:height, :width]


def _pad_to_canvas(image: np.ndarray) -> np.ndarray:
    """Zero-pads each side to 256, 512 or a multiple of 1024."""
    sides = (256 if n <= 256 else 512 if n <= 512 else n + -n % 1024 for n in image.shape[:2])
    canvas = np.zeros((*sides, *image.shape[2:]), image.dtype)
    canvas[: image.shape[0], : image.shape[1]] = image
    return canvas


@functools.partial(jax.jit, static_argnames="blur")
def _sketch_canvas(canvas: Array, size: Array, blur: float, gain: float) -> Array:
    sketch = express_sketch(as_float(canvas), blur=blur, gain=gain, size=size)
    return jnp.rint(sketch * 255).astype(jnp.uint8)


@jax.jit
def _jitter_canvas(canvas: Array, size: Array, displacements: Array) -> Array:
    return jnp.rint(jitter(as_float(canvas), displacements, size=size) * 255).astype(jnp.uint8)

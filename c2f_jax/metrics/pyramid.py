"""The horizontal and vertical bands of a steerable pyramid (Simoncelli and Freeman 1995).

The taps are the six-orientation `sp5` filters of Karasaridis and Simoncelli (1996), as pyrtools
lists them. Each filter is symmetric or antisymmetric, so only its top left quadrant is listed.
"""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float


def _mirror_quadrant(quadrant: list[list[float]], sign: int = 1) -> np.ndarray:
    left = np.vstack([quadrant, quadrant[-2::-1]])
    return np.hstack([left, sign * left[:, -2::-1]])


_FIRST_LOWPASS = _mirror_quadrant(
    [
        [0.00341614, -0.01551246, -0.03848215],
        [-0.01551246, 0.05586982, 0.15925570],
        [-0.03848215, 0.15925570, 0.40304148],
    ]
)
_LOWPASS = 2 * _mirror_quadrant(
    [
        [0.00085404, -0.00244917, -0.00387812, -0.00944432, -0.00962054],
        [-0.00244917, -0.00523281, -0.00661117, 0.00410600, 0.01002988],
        [-0.00387812, -0.00661117, 0.01396746, 0.03277038, 0.03981393],
        [-0.00944432, 0.00410600, 0.03277038, 0.06426333, 0.08169618],
        [-0.00962054, 0.01002988, 0.03981393, 0.08169618, 0.10096540],
    ]
)
_BAND = _mirror_quadrant(
    [
        [0.00277643, -0.00986904, -0.01021852, 0.0],
        [0.00496194, -0.00893064, -0.03075356, 0.0],
        [0.01026699, 0.01189859, -0.08226445, 0.0],
        [0.01455399, 0.02755155, -0.11732297, 0.0],
    ],
    sign=-1,
)


def compute_steerable_bands(
    images: Float[Array, "*B H W"], levels: int
) -> list[Float[Array, "*B 2 rows columns"]]:
    """Returns orientations 0 and 3 at each level, finest first.

    Equals those bands of pyrtools' `SteerablePyramidSpace(image, levels, order=5)`.
    """
    lowpass = _correlate_images(images, _FIRST_LOWPASS)
    bands = []
    for level in range(levels):
        if level:
            lowpass = _correlate_images(lowpass, _LOWPASS, stride=2)
        bands.append(jnp.stack([_correlate_images(lowpass, k) for k in (_BAND, -_BAND.T)], axis=-3))
    return bands


def _correlate_images(images: Array, kernel: np.ndarray, stride: int = 1) -> Array:
    """Correlates `images` with a square `kernel`, reflecting about the edge pixels.

    XLA's one-channel convolution is slow on a CPU. This is the same sum as a product of the
    kernel with the shifted rows, followed by a sum of shifted columns.
    """
    size, (height, width) = len(kernel), images.shape[-2:]
    padding = [(0, 0)] * (images.ndim - 2) + [(size // 2, size // 2)] * 2
    padded = jnp.pad(images, padding, mode="reflect")
    rows = jnp.stack([padded[..., y : y + height : stride, :] for y in range(size)])
    columns = jnp.tensordot(kernel.T.astype(images.dtype), rows, 1, precision="highest")
    terms = [columns[x, ..., x : x + width : stride] for x in range(size)]
    return sum(terms[1:], terms[0])

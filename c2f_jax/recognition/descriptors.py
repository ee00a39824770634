"""Histograms of oriented gradients, in overlapping regions of a face.

The bundled metric depends on every constant here: run `tools.bundle_metric` after changing one.
"""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, UInt8

from c2f_jax.image.geometry import CUFS_SIZE

# Lengths are in pixels at half resolution, which removes pencil grain.
_SIZE = (CUFS_SIZE[0] // 2, CUFS_SIZE[1] // 2)
_LOG_OFFSET = 20  # Keeps the logarithm from amplifying noise in shadows.
_NARROW_SIGMA, _WIDE_SIGMA = 0.8, 4.0  # of the difference of Gaussians
_BIN_COUNT = 12  # orientations in 360 degrees
_OPPOSITE_BIN_WEIGHT = 0.25  # A sketch keeps the polarity of most edges, but draws some as lines.
_GRID_SHAPE, _CELL_STRIDE, _CELL_SIGMA = (20, 16), 6, 3.0
_CONTRAST_FLOOR = 0.1  # as a fraction of the face's mean energy
_REGION_SHAPE, _REGION_STRIDE = (5, 4), 3  # in cells

_CORNERS = [
    (y, x)
    for y in range(0, _GRID_SHAPE[0] - _REGION_SHAPE[0] + 1, _REGION_STRIDE)
    for x in range(0, _GRID_SHAPE[1] - _REGION_SHAPE[1] + 1, _REGION_STRIDE)
]
REGION_COUNT, FEATURE_COUNT = len(_CORNERS), _REGION_SHAPE[0] * _REGION_SHAPE[1] * _BIN_COUNT
# (row, column) relative to the centre of the face, in full-resolution pixels.
REGION_CENTRES = _CELL_STRIDE * (2 * np.array(_CORNERS) + _REGION_SHAPE - _GRID_SHAPE)


def compute_descriptors(
    faces: UInt8[Array, "B H W"], offsets: tuple[int, ...] = (0,)
) -> Float[Array, "R B S F"]:
    """Returns each face's descriptor, with the cell grid shifted by each of `offsets` x `offsets`.

    Shifts are (row, column), in full-resolution pixels. Call it under `jit`.
    """
    cells = _normalize_contrast(_pool_cells(_compute_votes(_apply_band_pass(faces)), offsets))
    opposite = jnp.roll(cells, _BIN_COUNT // 2, -1)
    # Hellinger kernel: one strong edge cannot dominate the histogram.
    roots = jnp.sqrt((1 - _OPPOSITE_BIN_WEIGHT) * cells + _OPPOSITE_BIN_WEIGHT * opposite)
    regions = [roots[:, :, y : y + _REGION_SHAPE[0], x : x + _REGION_SHAPE[1]] for y, x in _CORNERS]
    return jnp.stack(regions).reshape(REGION_COUNT, len(faces), -1, FEATURE_COUNT)


def _apply_band_pass(faces: Array) -> Float[Array, "B rows columns"]:
    rows = faces[:, ::2].astype(jnp.float32) + faces[:, 1::2]
    logs = jnp.log((rows[..., ::2] + rows[..., 1::2]) / 4 + _LOG_OFFSET)
    logs -= logs[:, :1, :1]  # A constant image becomes exactly 0, with no round-off to amplify.
    return _blur_images(logs, _NARROW_SIGMA) - _blur_images(logs, _WIDE_SIGMA)


def _compute_votes(images: Array) -> Float[Array, "B bins rows columns"]:
    """Returns `|gradient| * max(cos(angle to the bin) - cos(bin width), 0)` for each bin."""
    dy, dx = (jnp.asarray(jnp.gradient(images, axis=axis))[:, None] for axis in (1, 2))
    bin_width = 2 * np.pi / _BIN_COUNT
    angles = np.float32(bin_width) * np.arange(_BIN_COUNT, dtype=np.float32)[:, None, None]
    projected = dx * np.cos(angles) + dy * np.sin(angles)
    return jnp.maximum(projected - float(np.cos(bin_width)) * jnp.sqrt(dy**2 + dx**2), 0)


def _pool_cells(votes: Array, offsets: tuple[int, ...]) -> Float[Array, "B S y x bins"]:
    """Equals a Gaussian mean of `votes` at each shifted cell, computed once per unique position."""

    def make_weights(length: int, count: int) -> tuple[np.ndarray, np.ndarray]:
        centres = (length - 1) / 2 + _CELL_STRIDE * (np.arange(count) - (count - 1) / 2)
        positions, indices = np.unique_inverse(np.add.outer(np.divide(offsets, 2), centres))
        return _make_gaussians(positions, length, _CELL_SIGMA), indices

    (y_weights, y_indices), (x_weights, x_indices) = map(make_weights, _SIZE, _GRID_SHAPE)
    pooled = jnp.einsum("bohw,xw->bohx", votes, x_weights, precision="highest")
    pooled = jnp.einsum("yh,bohx->byxo", y_weights, pooled, precision="highest")
    cells = pooled[:, y_indices[:, None, :, None], x_indices[:, None]]
    return cells.reshape(len(votes), -1, *_GRID_SHAPE, _BIN_COUNT)


def _normalize_contrast(cells: Array) -> Array:
    energy = _blur_images((cells**2).sum(-1), 1.0)
    floor = _CONTRAST_FLOOR * energy.mean((-2, -1), keepdims=True) + 1e-12
    return cells / jnp.sqrt(energy + floor)[..., None]


def _blur_images(images: Array, sigma: float) -> Array:
    rows, columns = (_make_gaussians(np.arange(n), n, sigma) for n in images.shape[-2:])
    return jnp.einsum("yh,...hw,xw->...yx", rows, images, columns, precision="highest")


def _make_gaussians(centres: np.ndarray, length: int, sigma: float) -> np.ndarray:
    """Returns a normalized Gaussian kernel over `range(length)` for each of `centres`."""
    distances = (centres[..., None] - np.arange(length)) / sigma
    weights = np.exp(-(distances**2) / 2) * (abs(distances) < 6)  # Denormal numbers are slow.
    return (weights / weights.sum(-1, keepdims=True)).astype(np.float32)

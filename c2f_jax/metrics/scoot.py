"""Structure co-occurrence texture (Fan et al. 2019), a measure of a sketch's style."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from c2f_jax.image.conversion import convert_image_arguments
from c2f_jax.metrics.windows import require_pair

_GRID = 4
_LEVELS = 6
_OFFSETS = ((0, 1), (-1, 1), (-1, 0), (-1, -1))
_TEMPERATURE = 0.012

# A 5x5 block has 72 pixel pairs, so at least one co-occurrence count rounds to a nonzero value.
MIN_SIDE = 20


@convert_image_arguments("image", "reference")
def scoot(image: Float[Array, "*B H W"], reference: Float[Array, "*B H W"]) -> Float[Array, " *B"]:
    """Returns 1 / (1 + the distance between the images' contrast and energy in 4x4 blocks)."""
    require_pair("Scoot", image, reference, MIN_SIDE)
    compute_texture = jnp.vectorize(_compute_texture, signature="(h,w)->(s,b)")
    difference = compute_texture(image) - compute_texture(reference)
    return 1 / (1 + jnp.sqrt((difference**2).sum((-2, -1))))


@convert_image_arguments("image", "reference")
def soft_distance(
    image: Float[Array, "B H W"], reference: Float[Array, "B H W"]
) -> Float[Array, " B"]:
    """Returns a differentiable 1 / `scoot` - 1, with soft assignment of pixels to grey levels."""
    require_pair("Scoot", image, reference, MIN_SIDE)
    x, y = (jax.vmap(_compute_soft_texture)(images) for images in (image, reference))
    return jnp.sqrt(((x - y) ** 2).sum((1, 2)) + 1e-6)


def _compute_soft_texture(image: Float[Array, "H W"]) -> Float[Array, "2 blocks"]:
    rows, columns = (length // _GRID for length in image.shape)
    blocks = image[: _GRID * rows, : _GRID * columns].reshape(_GRID, rows, _GRID, columns)
    blocks = blocks.swapaxes(1, 2).reshape(-1, 1, rows, columns)
    above = jax.nn.sigmoid(
        (blocks - np.arange(1, _LEVELS).reshape(-1, 1, 1) / _LEVELS) / _TEMPERATURE
    )
    levels = jnp.concatenate([1 - above[:, :1], -jnp.diff(above, axis=1), above[:, -1:]], axis=1)
    centre, *neighbours = (
        levels[..., 1 + dy : rows + dy, 1 + dx : columns - 1 + dx] for dy, dx in ((0, 0), *_OFFSETS)
    )
    matrices = jnp.einsum("biyx,bjyx->bij", centre, sum(neighbours), precision="highest")
    return _compute_statistics(matrices / (len(neighbours) * (rows - 1) * (columns - 2)))


def _compute_texture(image: Float[Array, "H W"]) -> Float[Array, "2 blocks"]:
    """Returns the contrast and the energy of each block's co-occurrence matrix."""
    height, width = image.shape
    grey = jnp.rint(jnp.clip(image, 0, 1) * 255).astype(jnp.int32)
    level = jnp.minimum(grey * _LEVELS // 255, _LEVELS - 1)
    rows, columns = (_make_block_indices(length) for length in image.shape)
    block = jnp.asarray(rows)[:, None] * _GRID + columns
    padded_level, padded_block = jnp.pad(level, 1), jnp.pad(block, 1, constant_values=-1)
    bin_count = _GRID**2 * _LEVELS**2
    counts = jnp.zeros(bin_count, jnp.int32)
    for dy, dx in _OFFSETS:
        neighbour = np.s_[1 + dy : 1 + dy + height, 1 + dx : 1 + dx + width]
        code = (block * _LEVELS + level) * _LEVELS + padded_level[neighbour]
        code = jnp.where(padded_block[neighbour] == block, code, bin_count)
        counts = counts.at[code.ravel()].add(1, mode="drop")
    # The mean over the offsets, with halves rounded up as the authors' MATLAB does.
    matrices = ((counts + len(_OFFSETS) // 2) // len(_OFFSETS)).reshape(-1, _LEVELS, _LEVELS)
    return _compute_statistics(matrices / jnp.maximum(matrices.sum((1, 2), keepdims=True), 1))


def _compute_statistics(matrices: Float[Array, "blocks levels levels"]) -> Float[Array, "2 blocks"]:
    differences = np.subtract.outer(np.arange(_LEVELS), np.arange(_LEVELS))
    return jnp.stack([(matrices * differences**2).sum((1, 2)), (matrices**2).sum((1, 2))])


def _make_block_indices(length: int) -> np.ndarray:
    return np.repeat(np.arange(_GRID), np.diff(length * np.arange(_GRID + 1) // _GRID))

"""The search backend for features with many channels: matrix products of pixels.

It expands |a - b|^2 into |a|^2 + |b|^2 - 2 a'b for pairs of pixels, and sums those over each patch,
so overlapping patches share their products. The expansion suffers from cancellation, so two
candidates whose distances agree to about five digits may swap.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from c2f_jax.fine.grid import Grid
from c2f_jax.fine.search.protocol import Matches, merge_matches, select_smallest

# A row is multiplied in blocks of pixels. Only a band of each product is used, so wider blocks
# waste arithmetic, and narrower ones are bound by memory.
_MAX_BLOCK_WIDTH = 32


def build_layout(exemplars: Float[Array, "M H W C"], grid: Grid, radius: int) -> None:
    """Returns None: this backend reads the exemplars directly."""


def find_matches(
    query: Array, exemplars: Array, layout: None, grid: Grid, radius: int, count: int, allowed: Any
) -> Matches:
    """Implements `SearchBackend.find_matches`."""
    height, width, _ = query.shape
    span, block_count = 2 * radius + 1, -(-width // _MAX_BLOCK_WIDTH)
    block_width, extra_width = -(-width // block_count), -width % block_count
    mean = query.mean((0, 1))  # Centring preserves distances, and reduces cancellation.
    query = jnp.pad(query - mean, ((0, 0), (0, extra_width), (0, 0)))
    query = query.reshape(height, block_count, block_width, -1)
    query_norms = jnp.square(query).sum(-1)
    tops, lefts = grid.rows.starts[:, None], grid.columns.starts[:, None]
    # The band pairs each pixel of each patch with the `span` window columns that it can meet.
    block, column = divmod((lefts + np.arange(grid.size))[..., None], block_width)
    patch_rows, band = tops + np.arange(grid.size), (block, column, column + np.arange(span))
    is_valid_dy, is_valid_dx = (
        np.isin(starts + np.arange(span) - radius, range(starts.max() + 1))
        for starts in (tops, lefts)
    )
    is_inside = is_valid_dy[:, None, :, None], is_valid_dx[:, None]

    def search_exemplar(index: Array) -> Matches:
        padding = ((radius, radius), (radius, radius + extra_width), (0, 0))
        padded = jnp.pad(exemplars[index] - mean, padding)
        starts = range(0, width + extra_width, block_width)
        windows = jnp.stack([padded[:, x : x + block_width + 2 * radius] for x in starts], axis=1)
        window_norms = jnp.square(windows).sum(-1)

        def compute_distances(dy: Array) -> Float[Array, "I J dx"]:
            shifted, norms = (
                jax.lax.dynamic_slice_in_dim(x, dy, height) for x in (windows, window_norms)
            )
            products = jnp.einsum("ybpc,ybqc->ybpq", query, shifted, precision="highest")
            pixel_distances = query_norms[..., None] + norms[:, :, None] - 2 * products
            return pixel_distances[patch_rows].sum(1)[:, *band].sum(2)

        distances = jnp.moveaxis(jax.lax.map(compute_distances, jnp.arange(span)), 0, 2)
        is_valid = jnp.logical_and(*is_inside) & (True if allowed is None else allowed[index])
        distances = jnp.where(is_valid, distances, jnp.inf).reshape(*grid.shape, -1)
        distances, order = select_smallest(distances, count)
        offsets = jnp.stack([jnp.full_like(order, index), *divmod(order, span)], axis=-1)
        positions = grid.positions + offsets - np.array([0, radius, radius])
        return Matches(positions.astype(jnp.int32), distances)

    return merge_matches(search_exemplar, len(exemplars), (*grid.shape, count), query.dtype)

"""L1 distances between probes and a gallery, tiled for a CPU's cache."""

import itertools
from collections.abc import Iterable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

_PROBES_PER_BLOCK = 32  # They share one pass over the gallery.
_FACES_PER_TILE = 128  # They stay in the cache while a block is compared with them.
_GROUP_SIZE = 31  # features in one unrolled sum


def compute_l1_distances(
    probes: Iterable[Float[np.ndarray, " features"]], gallery: Float[np.ndarray, "G features"]
) -> Iterator[Float[np.ndarray, " G"]]:
    """Yields `abs(probe - gallery).sum(1)` for each of `probes`."""
    tiles = jnp.asarray(_split_features(gallery, _FACES_PER_TILE))
    for block in itertools.batched(probes, _PROBES_PER_BLOCK):
        distances = _compute_block(_split_features(block, _PROBES_PER_BLOCK)[:, 0], tiles)
        yield from np.asarray(distances)[: len(block), : len(gallery)]


def _split_features(rows: Any, size: int) -> Float[np.ndarray, "groups tiles features size"]:
    padded = np.pad(rows, ((0, -len(rows) % size), (0, -len(rows[0]) % _GROUP_SIZE)))
    return padded.reshape(len(padded) // size, size, -1, _GROUP_SIZE).transpose(2, 0, 3, 1)


@jax.jit
def _compute_block(
    block: Float[Array, "groups features P"], tiles: Float[Array, "groups tiles features faces"]
) -> Float[Array, "P G"]:
    def add_group(total: Array, group: tuple[Array, Array]) -> tuple[Array, None]:
        probes, faces = group
        terms = (jnp.abs(probes[i, :, None] - faces[:, i, None]) for i in range(_GROUP_SIZE))
        return sum(terms, total), None

    zeros = jnp.zeros((tiles.shape[1], _PROBES_PER_BLOCK, _FACES_PER_TILE))
    total, _ = jax.lax.scan(add_group, zeros, (block, tiles))
    return total.transpose(1, 0, 2).reshape(_PROBES_PER_BLOCK, -1)

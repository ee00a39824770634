"""The smoothness term's matrix: the weighted graph Laplacian, applied to differences.

Differences keep the rounding errors in proportion to how much neighbours differ, however strong the
smoothing is.
"""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

Edges = Int[Array, "E 2"]
NodeVectors = Float[Array, "N K"]

_MAX_BANDS = 16
_MAX_BAND_PADDING = 4  # entries in the bands, per edge
_OVERFLOW_CHUNK_SIZE = 512
_UNROLLED_SLOTS = 8


def gather_rows(values: Array, indices: Int[Array, "*shape"]) -> Array:
    """Returns `values[indices]` for non-negative indices, clipping those that are too large."""
    return values.at[indices].get(mode="clip", wrap_negative_indices=False)


def add_rows(total: Array, indices: Int[Array, "*shape"], values: Array) -> Array:
    """Adds `values` to `total[indices]`, for non-negative indices."""
    return total.at[indices].add(values, mode="drop", wrap_negative_indices=False)


def apply_laplacian(edges: Edges, smoothness: Float[Array, " E"], vectors: NodeVectors) -> Array:
    """Returns, at each node, the sum over its edges of `smoothness * (own - neighbour's)`."""
    sources, targets = edges.T
    flow = smoothness[:, None] * (gather_rows(vectors, sources) - gather_rows(vectors, targets))
    return add_rows(add_rows(jnp.zeros_like(vectors), sources, flow), targets, -flow)


def find_band_offsets(edges: Int[np.ndarray, "E 2"], node_count: int) -> tuple[int, ...] | None:
    """Returns the distinct values of |target - source|, if they are few, as on any grid."""
    offsets = np.flatnonzero(np.bincount(abs(edges[:, 1] - edges[:, 0]))[1:]) + 1
    is_banded = 0 < len(offsets) <= min(_MAX_BANDS, _MAX_BAND_PADDING * len(edges) / node_count)
    return tuple(offsets.tolist()) if is_banded else None


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Bands:
    """The same Laplacian as shifted slices, with no gather or scatter.

    `smoothness[b, n]` joins nodes n and `n + offsets[b]`.
    """

    smoothness: Float[Array, "bands N"]
    offsets: tuple[int, ...] = dataclasses.field(metadata={"static": True})

    @classmethod
    def from_edges(
        cls, edges: Edges, smoothness: Float[Array, " E"], node_count: int, offsets: tuple[int, ...]
    ) -> "Bands":
        """Builds the bands, given the result of `find_band_offsets`."""
        in_band = abs(edges[:, 1:] - edges[:, :1]) == np.array(offsets)
        total = jnp.zeros((node_count, len(offsets)), smoothness.dtype)
        return cls(add_rows(total, edges.min(1), in_band * smoothness[:, None]).T, offsets)

    def matvec(self, vectors: NodeVectors) -> NodeVectors:
        """Equals `apply_laplacian`."""
        columns, total = vectors.T, jnp.zeros_like(vectors.T)  # the solver's layout
        for smoothness, offset in zip(self.smoothness, self.offsets, strict=True):
            flow = smoothness[:-offset] * (columns[:, :-offset] - columns[:, offset:])
            total += jnp.pad(flow, ((0, 0), (0, offset))) - jnp.pad(flow, ((0, 0), (offset, 0)))
        return total.T


class NeighborTable(NamedTuple):
    """The same Laplacian for a CPU, where a gather is several times as fast as a scatter.

    Each node has D slots, where D is the mean degree rounded up. The neighbours that do not fit
    are in an overflow list, so that hubs do not make the memory grow.
    """

    neighbors: Int[Array, "D N"]
    smoothness: Float[Array, "D N"]
    overflow_edges: Int[Array, "chunks size 2"]
    overflow_smoothness: Float[Array, "chunks size"]
    overflow_count: Int[Array, ""]

    @classmethod
    def from_edges(
        cls, edges: Edges, smoothness: Float[Array, " E"], node_count: int
    ) -> "NeighborTable":
        """Builds the table. `edges` must not be empty."""
        directed = jnp.concatenate([edges, edges[:, ::-1]])
        count, slot_count = len(directed), -(-len(directed) // node_count)

        def take_slot(filled: Array, node: Array) -> tuple[Array, Array]:
            return filled.at[node].add(1), filled[node]

        # A serial counting pass is several times as fast as XLA's sort.
        _, slots = jax.lax.scan(take_slot, jnp.zeros(node_count, jnp.int32), directed[:, 0])
        smoothness, overflows = jnp.tile(smoothness, 2), slots >= slot_count
        chunk_count = -(-count // _OVERFLOW_CHUNK_SIZE)
        capacity = chunk_count * _OVERFLOW_CHUNK_SIZE
        positions = jnp.where(overflows, jnp.cumsum(overflows) - 1, capacity)

        def fill_table(values: Array) -> Array:
            table = jnp.zeros((slot_count, node_count), values.dtype)
            return table.at[slots, directed[:, 0]].set(values, mode="drop")

        def fill_overflow(values: Array) -> Array:
            flat = jnp.zeros((capacity, *values.shape[1:]), values.dtype)
            flat = flat.at[positions].set(values, mode="drop")
            return flat.reshape(chunk_count, -1, *values.shape[1:])

        tables = fill_table(directed[:, 1]), fill_table(smoothness)
        return cls(*tables, fill_overflow(directed), fill_overflow(smoothness), overflows.sum())

    def matvec(self, vectors: NodeVectors) -> NodeVectors:
        """Equals `apply_laplacian`."""

        def add_slot(slot: Array, total: NodeVectors) -> NodeVectors:
            difference = vectors - gather_rows(vectors, self.neighbors[slot])
            return total + self.smoothness[slot][:, None] * difference

        def add_chunk(chunk: Array, total: NodeVectors) -> NodeVectors:
            nodes, neighbors = self.overflow_edges[chunk].T
            difference = gather_rows(vectors, nodes) - gather_rows(vectors, neighbors)
            return add_rows(total, nodes, self.overflow_smoothness[chunk][:, None] * difference)

        total = jax.lax.fori_loop(
            0, len(self.neighbors), add_slot, jnp.zeros_like(vectors), unroll=_UNROLLED_SLOTS
        )
        return jax.lax.fori_loop(
            0, -(-self.overflow_count // _OVERFLOW_CHUNK_SIZE), add_chunk, total
        )

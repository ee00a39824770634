"""The problem of `solve_graph`: an edge list with scalar, diagonal or full blocks."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from c2f_jax.errors import require
from c2f_jax.qp import tiles
from c2f_jax.qp.blocks import center_blocks
from c2f_jax.qp.conjugate import estimate_curvature_ratio
from c2f_jax.qp.energy import Energy, Operator, build_metric
from c2f_jax.qp.laplacian import (
    Bands,
    Edges,
    NeighborTable,
    NodeVectors,
    add_rows,
    apply_laplacian,
    find_band_offsets,
    gather_rows,
)
from c2f_jax.qp.problem import convert_coefficients
from c2f_jax.runtime.concrete import get_value_range, is_traced
from c2f_jax.runtime.cpu import is_cpu

# [M] multiples of the identity, [M, K] diagonals or [M, K, K] blocks. M is 1 if they are shared.
Coefficients = Float[Array, "M *block"]


def make_grid_edges(shape: Sequence[int]) -> Int[np.ndarray, "E 2"]:
    """Returns the edges between neighbours along each axis of a grid, for `solve_graph`.

    Nodes are numbered in row-major order, as by `reshape(-1, K)`. The edges along the first axis
    come first. Within an axis, they are ordered like the flattened `np.diff` along that axis.
    """
    require(
        np.ndim(shape) == 1
        and len(shape) > 0
        and all(isinstance(size, int | np.integer) and size > 0 for size in shape),
        f"shape is {shape!r}; expected one or more positive integers, such as (rows, columns).",
    )
    nodes = np.arange(math.prod(shape), dtype=np.int32).reshape(shape)
    ends = [[np.delete(nodes, end, axis).ravel() for end in (-1, 0)] for axis in range(nodes.ndim)]
    return np.ascontiguousarray(np.concatenate(ends, axis=1).T)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class GraphProblem:
    """The coefficients of the energy that `solve_graph` minimises."""

    linear: NodeVectors
    edges: Edges
    quadratic: Coefficients
    smoothness: Float[Array, " E"] | None
    coupling: Coefficients | None
    band_offsets: tuple[int, ...] | None = dataclasses.field(metadata={"static": True})

    @classmethod
    def from_arrays(
        cls, linear: Any, edges: Any, quadratic: Any, smoothness: Any, coupling: Any
    ) -> "GraphProblem":
        """Converts to one float dtype. Raises `InputError` for a bad shape or value."""
        shape = np.shape(linear)
        require(
            len(shape) == 2 and 0 not in shape,
            f"linear has shape {shape}; expected [N, K], with no empty axis.",
        )
        node_count, option_count = shape
        edges = _convert_edges(edges, node_count)
        for name, values, count, block in (
            ("quadratic", quadratic, node_count, (option_count,) * 2),
            ("coupling", coupling, len(edges), (option_count,) * 2),
            ("smoothness", smoothness, len(edges), ()),
        ):
            expected = [(count, *block[:rank]) for rank in range(len(block) + 1)]
            require(
                np.shape(values) in [(), *expected, *((1, *x[1:]) for x in expected)],
                f"{name} has shape {np.shape(values)}; expected a number or "
                f"{' or '.join(map(str, expected))}, where a leading axis of 1 is shared by all.",
            )
        arrays = convert_coefficients(
            linear=linear,
            quadratic=0 if quadratic is None else quadratic,
            smoothness=smoothness,
            coupling=coupling,
        )
        arrays = jax.tree.map(jnp.atleast_1d, arrays)
        if is_traced(edges):  # A factor, unlike a selection, makes the derivatives NaN too.
            arrays["linear"] *= jnp.where(((edges >= 0) & (edges < node_count)).all(), 1, jnp.nan)
        if not len(edges):
            arrays |= {"smoothness": None, "coupling": None}
        offsets = None
        if arrays["smoothness"] is not None:
            offsets = (
                None if is_traced(edges) else find_band_offsets(np.asarray(edges, int), node_count)
            )
            arrays["smoothness"] = jnp.broadcast_to(arrays["smoothness"], len(edges))
        return cls(edges=jnp.asarray(edges, jnp.int32), band_offsets=offsets, **arrays)

    def matvec(self, weights: NodeVectors) -> NodeVectors:
        """Returns Q @ weights, where Q is the symmetric matrix of the energy's quadratic part."""
        total = _apply_coefficients(_symmetrize_blocks(self.quadratic), weights)
        if self.smoothness is not None:
            total += apply_laplacian(self.edges, self.smoothness, weights)
        if self.coupling is not None:
            for blocks, (nodes, neighbors) in self._list_directed_couplings():
                product = _apply_coefficients(blocks, gather_rows(weights, neighbors))
                total = add_rows(total, nodes, product)
        return total

    def build_energy(self, scale: None = None, *, differentiable: bool = False) -> Energy:
        """Converts to the solver's form.

        Per-node blocks become the metric. Anything else gets a diagonal metric, since an inverse
        for each node would take more memory than the arguments.
        """
        node_count, option_count = self.linear.shape
        has_blocks = self.quadratic.ndim == 3 and len(self.quadratic) == node_count
        tile_shape = tiles.compute_tile_shape(node_count) if has_blocks else (1, node_count)

        def tile_nodes(values: Array) -> Array:
            return tiles.to_tiles(jnp.broadcast_to(values, self.linear.shape), tile_shape)

        problem = jax.lax.stop_gradient(self)
        degree, negative_degree, radius, coupling_magnitude = problem._sum_edge_sizes()
        own = _symmetrize_blocks(problem.quadratic)
        blocks = None
        if has_blocks:
            own += problem._sum_self_loops()
            entries = tile_nodes(_get_entries(own))
            dominance = tile_nodes(_compute_dominance(_symmetrize_blocks(problem.quadratic)))
            identity = np.eye(option_count, dtype=own.dtype)
            blocks, diagonal = center_blocks(own + degree[..., None] * identity, tile_shape)
            bound = diagonal
        else:
            parts = _summarize_shared_block(own[0]) if own.ndim == 3 else (_get_entries(own),) * 4
            entries, dominance, diagonal, bound = map(tile_nodes, parts)
            loops = abs(_get_entries(problem._sum_self_loops()))
            diagonal = abs(diagonal) + tile_nodes(degree + loops)
            bound = abs(bound) + tile_nodes(2 * degree + radius)
        magnitude = abs(entries) + tile_nodes(coupling_magnitude)
        diagonal = build_metric(diagonal, magnitude, tile_nodes(problem.linear) / 2)
        energy = Energy(
            operator=self._build_operator(differentiable),
            offset=tile_nodes(self.linear) / 2,
            blocks=blocks,
            diagonal=diagonal,
            curvature_ratio=bound / diagonal,
            magnitude=magnitude,
            margin=tiles.find_minimum(dominance - tile_nodes(2 * negative_degree + radius)),
            shape=self.linear.shape,
        )
        if has_blocks or (self.coupling is not None and self.coupling.ndim == 3):
            # Gershgorin's bound is loose for full blocks. The ratio is at most 2 if the energy is
            # a sum of convex terms on edges.
            ratio = jnp.maximum(1.05 * estimate_curvature_ratio(jax.lax.stop_gradient(energy)), 2)
            return dataclasses.replace(energy, curvature_ratio=ratio)
        return energy

    def _build_operator(self, differentiable: bool) -> Operator:
        """Returns Q with the fastest form of the Laplacian."""
        if self.smoothness is None:
            return self
        arguments = self.edges, self.smoothness, len(self.linear)
        remainder = dataclasses.replace(self, smoothness=None)
        if self.band_offsets is not None:
            return _OperatorSum(remainder, Bands.from_edges(*arguments, self.band_offsets))
        if is_cpu() and not differentiable:
            return _OperatorSum(remainder, NeighborTable.from_edges(*arguments))
        return self

    def _list_directed_couplings(self) -> list[tuple[Coefficients, Int[Array, "2 E"]]]:
        """Returns the blocks of Q in both directions, each with its row and column nodes."""
        if self.coupling is None:
            return []
        return [
            (self.coupling, self.edges.T),
            (_transpose_blocks(self.coupling), self.edges.T[::-1]),
        ]

    def _sum_at_nodes(self, nodes: Int[Array, " E"], values: Array) -> Array:
        """Sums per-edge or shared `values` at `nodes`. An index of N drops its edge."""
        if len(values) == 1 < len(nodes):
            counts = self._sum_at_nodes(nodes, jnp.ones(len(nodes), values.dtype))
            return counts.reshape(-1, *[1] * (values.ndim - 1)) * values
        return add_rows(
            jnp.zeros((len(self.linear), *values.shape[1:]), values.dtype), nodes, values
        )

    def _sum_edge_sizes(self) -> tuple[Array, Array, Array, Array]:
        """Returns four sums over each node's edges, which broadcast to [N, K].

        They sum the sizes of: the smoothness, its negative part, the rows of the coupling, and the
        diagonal of the coupling.
        """
        degree = negative = radius = magnitude = jnp.zeros((1, 1), self.linear.dtype)
        if self.smoothness is not None:
            values = jnp.where(self.edges[:, 0] == self.edges[:, 1], 0, self.smoothness)
            sizes = jnp.stack([abs(values), jnp.maximum(-values, 0)], axis=1)
            degree, negative = jnp.split(
                sum(self._sum_at_nodes(x, sizes) for x in self.edges.T), 2, 1
            )
        for blocks, (nodes, _) in self._list_directed_couplings():
            entries = abs(_get_entries(blocks))
            radius += self._sum_at_nodes(nodes, abs(blocks).sum(2) if blocks.ndim == 3 else entries)
            magnitude += self._sum_at_nodes(nodes, entries)
        return degree, negative, radius, magnitude

    def _sum_self_loops(self) -> Array:
        """Returns what the coupling of self-loops adds to Q's diagonal blocks."""
        if self.coupling is None:
            return jnp.zeros((1, 1, 1), self.linear.dtype)
        sources, targets = self.edges.T
        nodes = jnp.where(sources == targets, sources, len(self.linear))
        blocks = 2 * _symmetrize_blocks(self.coupling)
        if self.quadratic.shape[::2] != (len(self.linear), self.linear.shape[1]):
            return self._sum_at_nodes(nodes, _get_entries(blocks))
        if blocks.ndim == 3:
            return self._sum_at_nodes(nodes, blocks)
        total = self._sum_at_nodes(nodes, _get_entries(blocks))
        return total[..., None] * np.eye(self.linear.shape[1], dtype=total.dtype)


class _OperatorSum(NamedTuple):
    first: Operator
    second: Operator

    def matvec(self, weights: NodeVectors) -> NodeVectors:
        return self.first.matvec(weights) + self.second.matvec(weights)


def _convert_edges(edges: Any, node_count: int) -> Any:
    edges = edges if isinstance(edges, jax.Array) else np.asarray(edges)
    require(
        edges.shape[1:] == (2,) and (np.issubdtype(edges.dtype, np.integer) or not edges.size),
        f"edges has shape {edges.shape} and dtype {edges.dtype}; expected integers, [E, 2].",
    )
    if edges.size and not is_traced(edges):
        low, high = get_value_range(edges)
        require(
            low >= 0 and high < node_count,
            f"edges holds indices from {low:.0f} to {high:.0f}; expected 0 to {node_count - 1}, "
            f"since linear has {node_count} rows.",
        )
    return edges


def _transpose_blocks(blocks: Coefficients) -> Coefficients:
    return blocks.mT if blocks.ndim == 3 else blocks


def _symmetrize_blocks(blocks: Coefficients) -> Coefficients:
    return (blocks + blocks.mT) / 2 if blocks.ndim == 3 else blocks


def _get_entries(blocks: Coefficients) -> Float[Array, "M #K"]:
    """Returns the blocks' diagonal entries."""
    return (
        blocks.diagonal(axis1=1, axis2=2) if blocks.ndim == 3 else blocks.reshape(len(blocks), -1)
    )


def _apply_coefficients(blocks: Coefficients, vectors: Float[Array, "M K"]) -> Array:
    if blocks.ndim < 3:
        return _get_entries(blocks) * vectors
    if len(blocks) == 1:
        return jnp.matmul(vectors, blocks[0].T, precision="highest")
    return jnp.einsum("nkl,nl->nk", blocks, vectors, precision="highest")


def _compute_dominance(blocks: Float[Array, "M K K"]) -> Float[Array, "M K"]:
    """Returns a lower bound on each diagonal entry less the sizes of its row's other entries."""
    return 2 * jnp.maximum(_get_entries(blocks), 0) - abs(blocks).sum(2)


def _summarize_shared_block(block: Float[Array, "K K"]) -> tuple[Float[Array, " K"], ...]:
    """Returns its diagonal, its lowest curvature, a diagonal metric, and a diagonal above it."""
    centered, diagonal = center_blocks(block[None], (1, 1))
    diagonal = build_metric(diagonal, abs(block.diagonal())[:, None], 0 * diagonal)
    diagonal = jnp.where(block.any(), diagonal, 0)[0, :, 0]
    root = jnp.sqrt(jnp.where(diagonal > 0, diagonal, 1))
    bound = diagonal * jnp.linalg.eigvalsh(centered[0, ..., 0] / root / root[:, None])[-1]
    plane = np.linalg.svd(np.ones((1, len(block))))[2][1:].astype(block.dtype)
    spectrum = jnp.linalg.eigvalsh(
        jnp.einsum("ik,kl,jl->ij", plane, block, plane, precision="highest")
    )
    lowest = (
        spectrum.min(initial=jnp.inf) - len(block) * jnp.finfo(block.dtype).eps * abs(block).max()
    )
    return (
        block.diagonal(),
        jnp.maximum(_compute_dominance(block[None]).min(), lowest),
        diagonal,
        bound,
    )

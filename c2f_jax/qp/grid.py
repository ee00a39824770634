"""The problem of `solve`: a 2-D grid with a full block for each cell and each neighbouring pair."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from c2f_jax.errors import require
from c2f_jax.qp.blocks import center_blocks
from c2f_jax.qp.energy import Energy, build_metric
from c2f_jax.qp.problem import convert_coefficients
from c2f_jax.qp.tiles import compute_tile_shape, find_minimum, to_tiles

GridWeights = Float[Array, "I J K"]


class Quadratic(NamedTuple):
    """The coefficients of the energy that `solve` minimises."""

    own: Float[Array, "I J K K"]
    right: Float[Array, "I J-1 K K"]
    below: Float[Array, "I-1 J K K"]
    linear: GridWeights | None = None

    @classmethod
    def from_arrays(cls, own: Any, right: Any, below: Any, linear: Any = None) -> "Quadratic":
        """Converts to one float dtype. Raises `InputError` for a bad shape or value."""
        shape = np.shape(own)
        require(
            len(shape) == 4 and shape[2] == shape[3] and 0 not in shape,
            f"own has shape {shape}; expected [I, J, K, K], with no empty axis.",
        )
        rows, columns, *block = shape
        for name, values, expected in (
            ("right", right, (rows, columns - 1, *block)),
            ("below", below, (rows - 1, columns, *block)),
            ("linear", linear, shape[:3]),
        ):
            require(
                np.shape(values) == expected or (name == "linear" and values is None),
                f"{name} has shape {np.shape(values)}; expected {expected} for own of {shape}.",
            )
        return cls(**convert_coefficients(own=own, right=right, below=below, linear=linear))

    def matvec(self, weights: GridWeights) -> GridWeights:
        """Returns Q @ weights, where Q is the symmetric matrix of the energy's quadratic part."""
        apply_forward = functools.partial(jnp.einsum, "ijkl,ijl->ijk", precision="highest")
        apply_transposed = functools.partial(jnp.einsum, "ijkl,ijk->ijl", precision="highest")
        total = (apply_forward(self.own, weights) + apply_transposed(self.own, weights)) / 2
        for blocks, first, second in self._list_couplings():
            total = total.at[first].add(apply_forward(blocks, weights[second]))
            total = total.at[second].add(apply_transposed(blocks, weights[first]))
        return total

    def build_energy(
        self, scale: Float[Array, "I J"] | None = None, *, differentiable: bool = False
    ) -> Energy:
        """Converts to the solver's form."""
        problem = jax.lax.stop_gradient(self)
        shape = self.own.shape[:3]
        tile_shape = compute_tile_shape(shape[0] * shape[1])

        def tile_cells(values: Array) -> Array:
            return to_tiles(jax.lax.collapse(values, 0, 2), tile_shape)

        linear = jnp.zeros(shape, self.own.dtype) if self.linear is None else self.linear
        offset = tile_cells(linear) / 2
        blocks, diagonal = center_blocks(jax.lax.collapse(problem.own, 0, 2), tile_shape)
        magnitude = tile_cells(problem._sum_blocks(lambda x: abs(x.diagonal(axis1=2, axis2=3))))
        if scale is None:
            symmetric = problem._replace(own=(problem.own + problem.own.mT) / 2)
            row_sums = symmetric._sum_blocks(lambda x: abs(x).sum(3))
            dominance = 2 * jnp.maximum(problem.own.diagonal(axis1=2, axis2=3), 0) - row_sums
            margin = find_minimum(tile_cells(dominance))
        else:  # The duality gap is the bound, so this pass over the blocks would be wasted.
            margin = jnp.full_like(offset[:, :1], -jnp.inf)
            scale = jnp.maximum(tile_cells(scale[..., None]), jnp.finfo(scale.dtype).tiny)
        return Energy(
            operator=self._replace(linear=None),
            offset=offset,
            blocks=blocks,
            diagonal=build_metric(diagonal, magnitude, offset),
            # The grid is bipartite, so negating every other cell turns Q into 2 diag(Q) - Q.
            curvature_ratio=jnp.asarray(2, offset.dtype),
            magnitude=magnitude,
            margin=margin,
            scale=scale,
            shape=shape,
        )

    def _list_couplings(self) -> list[tuple[Array, Any, Any]]:
        """Returns `right` and `below`, each with the indices of the two cells that it couples."""
        return [(self.right, np.s_[:, :-1], np.s_[:, 1:]), (self.below, np.s_[:-1], np.s_[1:])]

    def _sum_blocks(self, reduce_rows: Callable[[Array], Array]) -> GridWeights:
        """Sums `reduce_rows(blocks)` over the five blocks in each cell's rows of Q."""
        total = reduce_rows(self.own)
        for blocks, first, second in self._list_couplings():
            total = total.at[first].add(reduce_rows(blocks)).at[second].add(reduce_rows(blocks.mT))
        return total

"""The problem as the solver holds it: a matrix-vector product, a metric, and error bounds.

`grid.py` and `graph.py` each build an `Energy`. All other modules work on either.
"""

import dataclasses
import math
from typing import Protocol

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from c2f_jax.qp import tiles
from c2f_jax.qp.tiles import Blocks, NodeScalars, Scalar, Vectors, find_minimum, sum_options

Mask = Bool[Array, "T K n"]

# These are multiples of the dtype's epsilon, relative to `Energy.magnitude`.
_FLAT_CURVATURE = 8  # Less curvature than this is indistinguishable from none.
_MIN_DIAGONAL = 1000  # keeps the steps that rounding errors cause small
_GRADIENT_NOISE = 0.25  # the typical rounding error of a gradient


class Operator(Protocol):
    """The symmetric matrix Q, as a pytree."""

    def matvec(self, weights: Array) -> Array:
        """Returns Q @ weights, in the caller's layout."""


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, kw_only=True)
class Energy:
    """w'Qw / 2 + offset'w, which is half the caller's energy.

    Attributes:
        operator: Q.
        offset: Half the linear term.
        blocks: Q's centred diagonal blocks, or None if the metric is `diagonal` alone.
        diagonal: A positive estimate of the curvature towards each option.
        curvature_ratio: An upper bound on Q's curvature, relative to the metric.
        magnitude: The size of the diagonal entries whose rounding errors reach the gradient.
        margin: A lower bound on the curvature at each node, from diagonal dominance. The energy is
            convex if none is negative.
        scale: The `scale` argument of `solve`, or None.
        shape: The shape of the caller's weights.
    """

    operator: Operator
    offset: Vectors
    blocks: Blocks | None
    diagonal: Vectors
    curvature_ratio: Vectors | Scalar
    magnitude: Vectors
    margin: NodeScalars
    scale: NodeScalars | None = None
    shape: tuple[int, ...] = dataclasses.field(metadata={"static": True})

    @property
    def epsilon(self) -> float:
        """The machine epsilon of the solver's dtype."""
        return float(jnp.finfo(self.offset.dtype).eps)

    @property
    def flat_curvature(self) -> Vectors:
        """The curvature that rounding errors can account for.

        Smoothness is applied to differences, so it has no `magnitude` and far smaller errors.
        """
        return _FLAT_CURVATURE * self.epsilon * self.magnitude + self.epsilon**1.25 * self.diagonal

    @property
    def min_curvature(self) -> Vectors:
        """The lowest curvature that a direction can have without being flat."""
        return jnp.maximum(self.margin, self.flat_curvature)

    def to_tiles(self, values: Float[Array, "*nodes K"]) -> Vectors:
        """Converts from the caller's layout."""
        tile_count, option_count, tile_size = self.offset.shape
        return tiles.to_tiles(values.reshape(-1, option_count), (tile_count, tile_size))

    def from_tiles(self, values: Vectors) -> Float[Array, "*nodes K"]:
        """Converts to the caller's layout."""
        return tiles.from_tiles(values, math.prod(self.shape[:-1])).reshape(self.shape)

    @jax.jit  # It is then traced once, not at every use.
    def matvec(self, vectors: Vectors) -> Vectors:
        """Returns Q @ vectors."""
        return self.to_tiles(self.operator.matvec(self.from_tiles(vectors)))

    def compute_gradient(self, weights: Vectors) -> Vectors:
        """Returns Q @ weights + offset."""
        return self.matvec(weights) + self.offset

    def center_gradient(self, gradient: Vectors, support: Mask) -> Vectors:
        """Subtracts each node's multiplier of sum(w) = 1: a weighted mean over `support`."""
        inverse = jnp.where(support, 1 / self.diagonal, 0)
        return gradient - tiles.average_options(gradient, inverse, sum_options(inverse))

    def estimate_gradient_noise(self, weights: Vectors) -> Vectors:
        """Returns the typical rounding error of each entry of the gradient at `weights`."""
        root = jnp.sqrt(self.magnitude)
        product = root * sum_options(root * weights)  # bounds |Q| @ weights
        return _GRADIENT_NOISE * self.epsilon * (product + abs(self.offset))

    def measure_errors(self, errors: Vectors) -> NodeScalars:
        """Returns the size of each node's error in its weights, in the units of `tolerance`.

        That is the largest error of a weight, or with `scale`, the error's energy over the scale.
        """
        if self.scale is None or self.blocks is None:
            return abs(errors).max(1, keepdims=True)
        products = sum_options(self.blocks * errors[:, None])[:, :, 0]
        return sum_options(errors * products) / self.scale

    def estimate_max_error(self, errors: Vectors) -> Scalar:
        """Returns an upper bound on the maximum of `measure_errors` that reads no blocks."""
        if self.scale is None:
            return self.measure_errors(errors).max()
        return (jnp.square(sum_options(jnp.sqrt(self.diagonal) * abs(errors))) / self.scale).max()

    def compute_error_bounds(self, weights: Vectors, gradient: Vectors) -> NodeScalars:
        """Returns values whose maximum bounds that of `measure_errors`, with no linear solve."""
        if self.scale is not None:  # The duality gap bounds the error's energy.
            return sum_options(weights * (gradient - find_minimum(gradient))) / self.scale
        slope = self.center_gradient(gradient, weights > 0)
        noise = self.estimate_gradient_noise(weights)
        # A weight of 1 has a slope of zero in exact arithmetic too.
        violation = jnp.where(weights > 0, (abs(slope) + noise) * (weights < 1), noise - slope)
        return self.measure_errors(jnp.maximum(violation, 0) / self.min_curvature)


def build_metric(diagonal: Vectors, magnitude: Vectors, offset: Vectors) -> Vectors:
    """Returns a positive metric, given the curvature towards each option."""
    epsilon, offset = jnp.finfo(diagonal.dtype).eps, jax.lax.stop_gradient(offset)
    diagonal = jnp.maximum(abs(diagonal), _MIN_DIAGONAL * epsilon * magnitude)

    def find_min_positive(values: Vectors) -> NodeScalars:
        return find_minimum(jnp.where(values > 0, values, jnp.inf))

    # Weight moves between two options, so the second smallest curvature bounds every move's.
    smallest = find_minimum(diagonal)
    is_smallest = diagonal == smallest
    second = jnp.where(
        sum_options(is_smallest) > 1, smallest, find_min_positive(diagonal * ~is_smallest)
    )
    # Between options of zero curvature, one step must be able to reach the cheapest.
    cost_gap = find_min_positive(offset - find_minimum(offset))
    fallback = jnp.minimum(find_min_positive(diagonal), cost_gap)
    floor = jnp.where(second > 0, second, fallback)
    return jnp.maximum(diagonal, jnp.where(floor < jnp.inf, floor, 1))

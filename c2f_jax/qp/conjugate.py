"""Preconditioned conjugate gradients on a face of the simplices.

The error estimate, the derivatives and the convexity check all solve Q x = rhs among the x that are
zero off a support and sum to zero in each node.
"""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array, Bool, Int, UInt32

from c2f_jax.qp.blocks import invert_on_plane
from c2f_jax.qp.energy import Energy, Mask
from c2f_jax.qp.tiles import (
    Blocks,
    NodeScalars,
    Scalar,
    Vectors,
    apply_blocks,
    average_options,
    sum_options,
)

Flag = Bool[Array, ""]

_PRECONDITIONER_RIDGE = 1e-3  # relative to `Energy.diagonal`; a singular block has no inverse
_CONCAVITY_MARGIN = 16  # Curvature below minus this many times the flat curvature is negative.
_CONVEXITY_STEPS = 256
_CONVEXITY_REDUCTION = 1e-5


@dataclasses.dataclass(frozen=True)
class Face:
    """Q restricted to a support, with its preconditioner."""

    energy: Energy
    free: Mask  # the support, less the nodes at a vertex
    inverse_diagonal: Vectors  # zero outside `free`
    inverse_sum: NodeScalars  # its sum over the options
    inverse_blocks: Blocks | None

    @classmethod
    def from_support(cls, energy: Energy, support: Mask) -> "Face":
        """Inverts the blocks on `support`."""
        free = support & (sum_options(support) > 1)
        inverse = jnp.where(free, 1 / energy.diagonal, 0)
        total = sum_options(inverse)
        if energy.blocks is None:
            return cls(energy, free, inverse, total, None)
        ridge = _PRECONDITIONER_RIDGE * energy.diagonal + 2 * energy.flat_curvature
        # Padding has no support.
        mask = jnp.where(sum_options(support) > 0, support, 1).astype(ridge.dtype)
        return cls(energy, free, inverse, total, invert_on_plane(energy.blocks, ridge, mask))

    def project_gradient(self, values: Vectors) -> Vectors:
        """Removes the part of a gradient that no step on the face sees."""
        mean = average_options(values, self.inverse_diagonal, self.inverse_sum)
        return jnp.where(self.free, values - mean, 0)

    def apply_preconditioner(self, residual: Vectors) -> Vectors:
        """Maps a projected gradient to a step on the face."""
        if self.inverse_blocks is None:
            return self.inverse_diagonal * residual
        step = jnp.where(self.free, apply_blocks(self.inverse_blocks, residual), 0)
        return step - self.inverse_diagonal * average_options(step, self.free, self.inverse_sum)


class State(NamedTuple):
    """An iterate. If `is_flat`, then `direction` has no curvature and was not stepped along."""

    solution: Vectors
    residual: Vectors
    direction: Vectors
    squared_norm: Scalar  # the residual's, as the preconditioner measures it
    reduction: Scalar  # the residual's norm over its first value
    step_count: Int[Array, ""]
    is_flat: Flag
    is_concave: Flag
    restart_count: Int[Array, ""]  # of `solve_with_deflation`


def run_conjugate_gradients(
    face: Face, rhs: Vectors, should_stop: Callable[[State], Flag], ridge: Vectors | None = None
) -> State:
    """Iterates on (Q + diag(ridge)) x = rhs until `should_stop`, or a flat direction.

    `rhs` must be a result of `face.project_gradient`.
    """
    energy = face.energy
    flat_curvature = energy.flat_curvature

    def run_step(state: State) -> State:
        direction = state.direction
        product = energy.matvec(direction)
        product = product if ridge is None else product + ridge * direction
        curvature = (direction * product).sum()
        threshold = (flat_curvature * jnp.square(direction)).sum()
        is_flat = curvature <= (threshold if ridge is None else 0)
        length = jnp.where(is_flat, 0, state.squared_norm / curvature)
        residual = face.project_gradient(state.residual - length * product)
        preconditioned = face.apply_preconditioner(residual)
        squared_norm = (residual * preconditioned).sum()
        conjugate = preconditioned + squared_norm / state.squared_norm * direction
        return State(
            state.solution + length * direction,
            residual,
            jnp.where(is_flat, direction, conjugate),
            squared_norm,
            state.reduction * jnp.sqrt(abs(squared_norm / state.squared_norm)),
            state.step_count + 1,
            is_flat,
            curvature < (-_CONCAVITY_MARGIN * threshold if ridge is None else 0),
            state.restart_count,
        )

    def is_running(state: State) -> Flag:
        return (state.squared_norm > 0) & ~state.is_flat & ~should_stop(state)

    direction = face.apply_preconditioner(rhs)
    norm, false = (rhs * direction).sum(), jnp.asarray(False)
    reduction = jnp.where(norm == 0, 0, norm / norm)  # NaN if `norm` is
    zero = jnp.asarray(0)
    state = State(0 * rhs, rhs, direction, norm, reduction, zero, false, false, zero)
    return jax.lax.while_loop(is_running, run_step, state)


def solve_with_deflation(
    face: Face,
    rhs: Vectors,
    should_stop: Callable[[State], Flag],
    is_tie: Callable[[State], Flag],
    max_steps: Array | int,
) -> State:
    """Solves Q x = rhs on the face, with no component of x along the flat directions.

    If Q is singular, conjugate gradients end on a flat direction. If `is_tie` accepts it, its
    component is removed from `rhs` and they start again. Otherwise that state is returned.
    Rounding keeps adding flat components, so `should_stop` must accept more after each restart.
    """

    def run_pass(carry: tuple[Vectors, State, Flag]) -> tuple[Vectors, State, Flag]:
        rhs, previous, _ = carry

        def add_counts(state: State) -> State:
            step_count = previous.step_count + state.step_count
            return state._replace(step_count=step_count, restart_count=previous.restart_count + 1)

        def is_finished(state: State) -> Flag:
            return should_stop(add_counts(state)) | (add_counts(state).step_count >= max_steps)

        state = add_counts(run_conjugate_gradients(face, rhs, is_finished))
        normal = face.energy.diagonal * state.direction
        rhs -= (state.direction * rhs).sum() / (state.direction * normal).sum() * normal
        return face.project_gradient(rhs), state, state.is_flat & ~state.is_concave & is_tie(state)

    zero, false, count = jnp.zeros((), rhs.dtype), jnp.asarray(False), jnp.asarray(0)
    carry = rhs, State(rhs, rhs, rhs, zero, zero, count, false, false, count - 1), ~false
    return jax.lax.while_loop(lambda carry: carry[-1], run_pass, carry)[1]


def generate_noise(keys: UInt32[Array, "T K n"], dtype: DTypeLike) -> Vectors:
    """Hashes `keys` to pseudo-random values of unit variance. It compiles to one loop."""
    bits = keys + np.uint32(0x9E3779B9)
    for multiplier in (0x85EBCA6B, 0xC2B2AE35):  # MurmurHash3's finaliser
        bits = (bits ^ (bits >> 16)) * np.uint32(multiplier)
    return ((bits >> 8).astype(dtype) / 2**23 - 1) * 3**0.5


def _generate_gradient(face: Face) -> Vectors:
    diagonal = face.energy.diagonal
    keys = jnp.arange(diagonal.size, dtype=np.uint32).reshape(diagonal.shape)
    return face.project_gradient(jnp.sqrt(diagonal) * generate_noise(keys, diagonal.dtype))


def is_convex(energy: Energy) -> Flag:
    """Returns False if a direction of negative curvature is found along the simplices.

    Inverting the blocks tests each node. Conjugate gradients from a random start then converge on
    the lowest curvature across nodes, and may miss one that is barely negative.
    """

    def search_directions() -> Flag:
        face = Face.from_support(energy, jnp.ones(energy.offset.shape, bool))
        state = run_conjugate_gradients(
            face,
            _generate_gradient(face),
            lambda x: (x.step_count >= _CONVEXITY_STEPS) | (x.reduction < _CONVEXITY_REDUCTION),
            ridge=_CONCAVITY_MARGIN * energy.flat_curvature,
        )
        return ~state.is_concave & ~jnp.isnan(state.squared_norm)

    return jax.lax.cond(energy.margin.min() >= 0, lambda: jnp.asarray(True), search_directions)


def estimate_curvature_ratio(energy: Energy) -> Scalar:
    """Estimates the largest curvature of Q relative to its metric, by 32 power iterations."""
    face = Face.from_support(energy, jnp.ones(energy.offset.shape, bool))

    def run_iteration(_: Array, carry: tuple[Vectors, Scalar]) -> tuple[Vectors, Scalar]:
        step = face.apply_preconditioner(carry[0])
        norm = jnp.sqrt((step * carry[0]).sum())
        return face.project_gradient(energy.matvec(step)) / jnp.where(norm > 0, norm, 1), norm

    start = _generate_gradient(face)
    return jax.lax.fori_loop(0, 32, run_iteration, (start, start.max()))[1]

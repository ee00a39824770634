"""The stopping rule: a Newton step on the support estimates the error in the weights.

A gradient says little about the error, since strong coupling or a large option changes their ratio
by orders of magnitude. The Newton step is that gradient divided by the true curvature. If the
support is right it is the error itself, so taking it also polishes the weights.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int

from c2f_jax.qp.conjugate import Face, Flag, State, generate_noise, solve_with_deflation
from c2f_jax.qp.energy import Energy
from c2f_jax.qp.projection import normalize_weights, project_step
from c2f_jax.qp.tiles import Scalar, Vectors

# The residual's reduction that suffices for a step above the tolerance. The support may still be
# wrong then. At the noise floor, successive steps must be accurate enough to compare.
_FORCING_TERM, _NOISE_FLOOR_FORCING_TERM = 0.3, 0.01
_SOLVE_ACCURACY = 0.25  # of the tolerance
_NOISE_MARGIN = 16  # A slope within this many typical rounding errors counts as zero.
_MAX_TIE_NOISE = 1e-3  # of the linear term


class NewtonStep(NamedTuple):
    """The result of `take_newton_step`.

    Attributes:
        weights: The polished weights.
        error: The estimated error before polishing. NaN if the energy is not convex.
        support_error: A bound on the further error, from zeros that the step would make positive.
        is_at_noise_floor: Whether the gradient was no larger than its rounding errors.
        step_count: The products with Q.
    """

    weights: Vectors
    error: Scalar
    support_error: Scalar
    is_at_noise_floor: Flag
    step_count: Int[Array, ""]


def take_newton_step(
    energy: Energy, weights: Vectors, gradient: Vectors, tolerance: float, max_steps: Array
) -> NewtonStep:
    """Estimates the error of `weights`, whose gradient is `gradient`, and reduces it."""
    slope = energy.center_gradient(gradient, weights > 0)
    support = (weights > 0) | (slope < 0)
    face = Face.from_support(energy, support)
    noise, min_curvature = energy.estimate_gradient_noise(weights), energy.min_curvature
    zero_slope, noise = _NOISE_MARGIN * noise, noise * face.free
    # The weights' own rounding errors also reach the gradient.
    noise_floor = zero_slope + 4 * energy.epsilon * energy.diagonal
    is_at_noise_floor = (abs(slope) * face.free <= noise_floor).all()
    forcing_term = jnp.where(is_at_noise_floor, _NOISE_FLOOR_FORCING_TERM, _FORCING_TERM)

    def measure_step(state: State) -> tuple[Scalar, Scalar]:
        """Returns the size of the step so far, and a bound on the size of the rest."""
        size = energy.measure_errors(state.solution).max()
        return size, energy.estimate_max_error(
            state.residual / min_curvature
        ) / 4.0**state.restart_count

    def should_stop(state: State) -> Flag:
        size, remainder = measure_step(state)
        return (
            (size + remainder <= tolerance)
            | (remainder <= _SOLVE_ACCURACY * tolerance)
            | ((size > tolerance) & (state.reduction <= forcing_term))
        )

    def is_tie(state: State) -> Flag:
        """Whether the energy is constant along a flat direction, as far as rounding can tell."""
        extent = abs(state.direction)
        slope_noise = ((noise + energy.epsilon**1.5 * energy.diagonal) * extent).sum()
        linear = (abs(energy.offset) * extent).sum()
        hides_linear = (linear > 0) & (slope_noise > _MAX_TIE_NOISE * linear)
        # The squared norm equals the slope along the direction.
        return (state.squared_norm <= _NOISE_MARGIN * slope_noise) & ~hides_linear

    # A gradient can round to zero far from the minimiser. Noise of the size of its rounding errors
    # makes the step show the directions in which that is possible.
    rhs = face.project_gradient(noise * _generate_dither(energy, max_steps) - slope)
    state = solve_with_deflation(face, rhs, should_stop, is_tie, max_steps)
    size, remainder = measure_step(state)
    error = size + jnp.where(size > tolerance, jnp.minimum(remainder, size), remainder)

    # Dividing by the curvature along the step gives the error that rounding alone would cause,
    # as a multiple of the step.
    curvature = (state.solution * rhs).sum()
    spread = jnp.where(curvature > 0, jnp.linalg.norm(noise / curvature * state.solution), 0)
    error = jnp.maximum(error, size * spread ** (1 if energy.scale is None else 2))
    # Along a flat direction with a slope, the minimiser is at the boundary.
    ray = jnp.where(state.is_flat, state.direction / abs(state.direction).max(), 0)
    error = jnp.maximum(error, energy.estimate_max_error(ray))
    if energy.scale is None:
        error = jnp.minimum(error, 1)
    error = jnp.where(state.is_concave | jnp.isnan(state.squared_norm), jnp.nan, error)

    step = project_step(weights, jnp.where(support, state.solution + ray, -1), energy.diagonal)[0]
    product = energy.matvec(step)
    decrease, curvature = -(slope * step).sum(), (step * product).sum()
    length = jnp.where(decrease > 0, decrease / jnp.maximum(curvature, decrease), 0)
    # A full step keeps its zeros exact, and does not raise the energy if `length` is above 1/2.
    length = jnp.where(length > 0.6, 1, length)

    new_slope = energy.center_gradient(slope + product, support)
    violation = jnp.where(support, 0, jnp.maximum(-new_slope - zero_slope, 0))
    return NewtonStep(
        normalize_weights(weights + length * step),
        error,
        energy.estimate_max_error(violation / min_curvature),
        is_at_noise_floor,
        state.step_count + 1,
    )


def _generate_dither(energy: Energy, seed: Array) -> Vectors:
    """Returns noise that is equal for a node's identical options, so that they stay equal."""
    tile_count, _, tile_size = energy.offset.shape
    keys = jnp.arange(tile_count * tile_size, dtype=np.uint32).reshape(tile_count, 1, -1)
    for values in (seed, energy.diagonal, energy.offset):
        keys = keys * np.uint32(0x01000193) + values.astype(np.float32).view(np.uint32)
    return generate_noise(keys, energy.offset.dtype)

"""The outer loop. A round is a run of descent steps, and then a Newton step that checks them."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Int

from c2f_jax.qp.admm import Factors, factorize_blocks
from c2f_jax.qp.conjugate import is_convex
from c2f_jax.qp.descent import Descent, MomentumState, init_momentum, run_descent, run_if, take_step
from c2f_jax.qp.energy import Energy
from c2f_jax.qp.newton import take_newton_step
from c2f_jax.qp.problem import Options, Solution, Weights
from c2f_jax.qp.projection import normalize_weights
from c2f_jax.qp.tiles import Scalar, Vectors, find_minimum

# Maps the weights, a step limit and the tolerance to the result of at most that many steps.
DescentMethod = Callable[[Vectors, Array, float], Descent]

STEPS_PER_ROUND = 16
_MIN_STEPS = 2
_DESCENT_FRACTION = 0.25
_MAX_STALLED_ROUNDS = 3


class RoundState(NamedTuple):
    """The state between rounds."""

    weights: Vectors
    error: Scalar  # the lowest estimate so far, which `tolerance` applies to
    step_size: Scalar  # the size of the last Newton step
    step_count: Int[Array, ""]
    stalled_rounds: Int[Array, ""]  # rounds at the noise floor with no progress
    momentum: MomentumState | None  # kept by unrolled rounds alone


def init_rounds(weights: Vectors, momentum: MomentumState | None = None) -> RoundState:
    """Returns the state before the first round."""
    infinity, zero = jnp.asarray(jnp.inf, weights.dtype), jnp.asarray(0)
    return RoundState(weights, infinity, infinity, zero, zero, momentum)


def run_solver(
    energy: Energy, initial_weights: Weights | None, options: Options, *, polish: bool = False
) -> Solution:
    """Minimises `energy`.

    With `Energy.scale` the error bound is tight, so the Newton steps are left out unless `polish`
    is True. That halves the compile time.
    """
    constant = jax.lax.stop_gradient(energy)
    factors = factorize_blocks(constant)
    if initial_weights is None:
        weights = normalize_weights(find_minimum(constant.diagonal) / constant.diagonal)
    else:
        weights = normalize_weights(energy.to_tiles(initial_weights.astype(energy.offset.dtype)))
    if options.check_convexity:  # NaN stops any solver at once.
        weights *= jnp.where(is_convex(constant), 1, jnp.nan)

    descend: DescentMethod = functools.partial(run_descent, energy, factors)
    if options.solver != "admm":
        from c2f_jax.qp import solvers  # jaxopt takes a tenth of a whole `c2f sketch` to import.

        descend, polish = functools.partial(solvers.JAXOPT_SOLVERS[options.solver], energy), True
    state = init_rounds(weights)
    if options.differentiation == "unrolled":
        state = _run_unrolled_rounds(energy, factors, weights, options)
    elif polish or energy.scale is None:
        run = functools.partial(run_round, energy, descend, options=options)
        state = jax.lax.while_loop(functools.partial(_is_running, options), run, state)
    else:
        descent = descend(weights, jnp.asarray(options.max_iterations), options.tolerance)
        state = _record_descent(descent, state)

    residual = jax.lax.stop_gradient(state.error)
    weights = normalize_weights(state.weights) * jnp.where(jnp.isnan(residual), jnp.nan, 1)
    return Solution(energy.from_tiles(weights), residual, state.step_count)


def run_round(
    energy: Energy, descend: DescentMethod, state: RoundState, options: Options
) -> RoundState:
    """Descends, and then checks and polishes the result."""
    # Descent gets a fixed fraction of all steps, so its rate holds even if no Newton step helps.
    min_steps = _MIN_STEPS if energy.scale is None else STEPS_PER_ROUND // 2
    max_steps = jnp.maximum((_DESCENT_FRACTION * state.step_count).astype(int), min_steps)
    max_steps = jnp.minimum(max_steps, options.max_iterations - state.step_count)
    descent = descend(state.weights, max_steps, options.tolerance)
    return _check_descent(energy, descent, state, options)


def _run_unrolled_rounds(
    energy: Energy, factors: Factors | None, weights: Vectors, options: Options
) -> RoundState:
    """Solves from `weights` in a loop of fixed length, which reverse mode can differentiate."""

    def run_or_skip(_: Array, state: RoundState) -> RoundState:
        run = functools.partial(run_unrolled_round, energy, factors, options=options)
        return jax.lax.cond(_is_running(options, state), run, lambda state: state, state)

    state = init_rounds(weights, init_momentum(weights, factors))
    round_count = -(-options.max_iterations // STEPS_PER_ROUND)
    return jax.lax.fori_loop(0, round_count, jax.checkpoint(run_or_skip), state)


def run_unrolled_round(
    energy: Energy, factors: Factors | None, state: RoundState, options: Options
) -> RoundState:
    """Takes 16 differentiable steps, and checks the result without polishing it."""

    @jax.checkpoint
    def run_step(_: Array, momentum: MomentumState) -> MomentumState:
        gradient = energy.compute_gradient(momentum.weights)
        bounds = constant.compute_error_bounds(*jax.lax.stop_gradient((momentum.weights, gradient)))
        return take_step(constant, factors, momentum, gradient, bounds)

    constant = jax.lax.stop_gradient(energy)
    momentum = jax.lax.fori_loop(0, STEPS_PER_ROUND, run_step, state.momentum)
    weights, state = jax.lax.stop_gradient((momentum.weights, state))
    gradient = constant.compute_gradient(weights)
    bound, zero = constant.compute_error_bounds(weights, gradient).max(), jnp.asarray(0)
    descent = Descent(weights, gradient, bound, zero)
    state = _check_descent(constant, descent, state._replace(step_count=zero), options)
    return state._replace(
        weights=momentum.weights, step_count=momentum.step_count, momentum=momentum
    )


def _record_descent(descent: Descent, state: RoundState) -> RoundState:
    error = jnp.where(jnp.isfinite(descent.gradient.sum()), descent.error_bound, jnp.nan)
    step_count = state.step_count + descent.step_count
    return state._replace(weights=descent.weights, error=error, step_count=step_count)


def _check_descent(
    energy: Energy, descent: Descent, state: RoundState, options: Options
) -> RoundState:
    """Applies the stopping rule. The Newton step is skipped if the bound already meets it."""
    bounded = _record_descent(descent, state)
    bound, step_count = bounded.error, bounded.step_count

    def estimate_error() -> RoundState:
        max_steps = jnp.maximum(options.max_iterations - step_count - 1, 0)
        newton = take_newton_step(
            energy, descent.weights, descent.gradient, options.tolerance, max_steps
        )
        # If the step changes the support, two steps in a row must be small.
        error = jnp.maximum(newton.error, jnp.minimum(newton.support_error, state.step_size))
        is_stalled = newton.is_at_noise_floor & (newton.error > state.step_size / 2)
        return bounded._replace(
            weights=newton.weights,
            error=jnp.minimum(jnp.minimum(error, bound), state.error),
            step_size=newton.error,
            step_count=step_count + newton.step_count,
            stalled_rounds=state.stalled_rounds + is_stalled,
        )

    return run_if(bound > options.tolerance, lambda _: estimate_error(), bounded)


def _is_running(options: Options, state: RoundState) -> Array:
    return (
        (state.error > options.tolerance)
        & (state.step_count < options.max_iterations)
        & (state.stalled_rounds < _MAX_STALLED_ROUNDS)
    )

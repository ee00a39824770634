"""The solution's derivatives, by the implicit function theorem.

Near a solution the zero weights stay zero, and the others minimise the energy on the plane where
they sum to one. Differentiating that gives dw = -pinv(Q) (dQ w + d linear / 2), with the
pseudo-inverse taken on that plane. It is one linear solve, which stores nothing of the solver's
steps. The rule is itself differentiable, and JAX transposes it, so it gives every order in both
modes.
"""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array

from c2f_jax.qp.conjugate import Face, Flag, State, solve_with_deflation
from c2f_jax.qp.energy import Energy, Mask
from c2f_jax.qp.iteration import run_solver
from c2f_jax.qp.problem import Options, Problem, Solution, Weights
from c2f_jax.qp.tiles import Vectors, find_minimum

_TOLERANCE_RATIO = 0.02  # of the forward solve's, for the solve that settles the support
_MAX_OPTION_SCALE = 100  # the limit on tightening it further
_MAX_STEPS = 20_000
_MAX_REDUCTION = 1e-2  # A linear solve that stops with more of its residual left gives NaN.


@functools.partial(jax.custom_jvp, nondiff_argnums=(3,))
def solve_implicitly(
    problem: Problem, scale: Array | None, initial_weights: Weights | None, options: Options
) -> Solution:
    """Minimises `problem`, with implicit derivatives."""
    return run_solver(problem.build_energy(scale), initial_weights, options)


@solve_implicitly.defjvp
def _solve_with_tangent(options: Options, primals: Any, tangents: Any) -> tuple[Any, Any]:
    problem, scale, initial_weights = jax.lax.stop_gradient(primals)
    energy = problem.build_energy(scale)
    # Weights within the tolerance may still have a few wrong zeros, which would bias a derivative.
    tolerance: Any = _TOLERANCE_RATIO * options.tolerance
    if scale is None:  # A large option has a small weight, whose relative error matters.
        ratios = jnp.nan_to_num(energy.magnitude / find_minimum(energy.magnitude), nan=1)
        tolerance /= jnp.minimum(jnp.sqrt(ratios.max()), _MAX_OPTION_SCALE)
    tighter = dataclasses.replace(options, tolerance=tolerance)
    solution = run_solver(energy, initial_weights, tighter, polish=True)

    def attach_weights(problem: Problem) -> Solution:
        return solution._replace(weights=_attach_derivative(problem, energy, solution.weights))

    return jax.jvp(attach_weights, primals[:1], tangents[:1])


@jax.custom_jvp
def _attach_derivative(problem: Problem, energy: Energy, weights: Weights) -> Weights:
    """Returns `weights`, which minimise `energy`, as a differentiable function of `problem`."""
    return weights


@_attach_derivative.defjvp
def _compute_tangent(primals: Any, tangents: Any) -> tuple[Weights, Weights]:
    problem, energy, constant_weights = primals
    weights, support = _attach_derivative(*primals), constant_weights > 0

    def project_values(values: Weights) -> Weights:
        mean = (support * values).sum(-1, keepdims=True) / support.sum(-1, keepdims=True)
        return support * (values - mean)

    def compute_gradient(problem: Problem) -> Weights:
        return problem.matvec(weights) + (0 if problem.linear is None else problem.linear / 2)

    def solve_system(_: Any, rhs: Weights) -> Weights:
        solution = _apply_pseudo_inverse(energy, energy.to_tiles(support), energy.to_tiles(rhs))
        return energy.from_tiles(solution) + 0 * constant_weights  # keeps NaN

    _, change = jax.jvp(compute_gradient, (problem,), tangents[:1])
    # Only higher derivatives call the operator. They differentiate it, and so reach `problem`.
    tangent = jax.lax.custom_linear_solve(
        lambda values: project_values(problem.matvec(project_values(values))),
        -change,
        solve_system,
        symmetric=True,
    )
    return weights, tangent


def _apply_pseudo_inverse(energy: Energy, support: Mask, rhs: Vectors) -> Vectors:
    face = Face.from_support(energy, support)
    # Inner products square the right-hand side, which would take a tiny or huge one out of range.
    rhs = face.project_gradient(rhs)
    size = abs(rhs).max() + jnp.finfo(rhs.dtype).tiny
    target = energy.epsilon**0.75

    def should_stop(state: State) -> Flag:
        return state.reduction <= target * 3.0**state.restart_count

    state = solve_with_deflation(
        face, rhs / size, should_stop, lambda _: jnp.asarray(True), _MAX_STEPS
    )
    is_solved = (state.step_count < _MAX_STEPS) | (state.reduction <= _MAX_REDUCTION)
    return jnp.where(is_solved & ~state.is_concave, state.solution * size, jnp.nan)

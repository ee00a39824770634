"""The QP as a layer: plain arrays in, weights out."""

import functools
import warnings
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Float

from c2f_jax.errors import require
from c2f_jax.qp.graph import GraphProblem
from c2f_jax.qp.grid import Quadratic
from c2f_jax.qp.implicit import solve_implicitly
from c2f_jax.qp.iteration import run_solver
from c2f_jax.qp.problem import (
    ConvergenceWarning,
    Options,
    Problem,
    Solution,
    Weights,
    check_initial_weights,
)
from c2f_jax.runtime.concrete import is_traced, require_non_negative


def solve_graph(
    linear: ArrayLike,
    edges: ArrayLike,
    *,
    quadratic: ArrayLike | None = None,
    smoothness: ArrayLike | None = None,
    coupling: ArrayLike | None = None,
    initial_weights: ArrayLike | None = None,
    **options: Any,
) -> Float[Array, "N K"]:
    """Minimises a convex quadratic over a graph, with each node's weights on the simplex.

    With (s, t) = edges[e], the energy is

        sum over nodes   linear[n]' w[n]  +  w[n]' quadratic[n] w[n]
        sum over edges   smoothness[e] |w[s] - w[t]|^2  +  2 w[s]' coupling[e] w[t]

    It works under `jit` and `vmap`, and has derivatives of every order in both modes.

    Args:
        linear: [N, K].
        edges: [E, 2] node indices. Repeated edges add up.
        quadratic: [N] for multiples of the identity, [N, K] for diagonals, or [N, K, K]. A number,
            or a leading axis of 1, is shared by all nodes.
        smoothness: A number or [E].
        coupling: [E], [E, K] or [E, K, K], as for `quadratic`.
        initial_weights: [N, K] to start from, such as a similar problem's solution. The default
            is inversely proportional to each option's curvature.
        **options: The fields of `Options`, such as `tolerance`.

    Returns:
        The weights, [N, K].

    Raises:
        InputError: For a bad shape or option, an index out of range, or a problem that is not
            finite or not convex. Traced values cannot raise, so there the last three give NaN and
            a warning.

    Warns:
        ConvergenceWarning: If the estimated error is above the tolerance, under `jit` too. That
            takes a callback to the host, which `solve_graph_in_detail` does without.
    """
    solution = solve_graph_in_detail(
        linear,
        edges,
        quadratic=quadratic,
        smoothness=smoothness,
        coupling=coupling,
        initial_weights=initial_weights,
        **options,
    )
    return _report_solution(solution, Options(**options))


def solve_graph_in_detail(
    linear: ArrayLike,
    edges: ArrayLike,
    *,
    quadratic: ArrayLike | None = None,
    smoothness: ArrayLike | None = None,
    coupling: ArrayLike | None = None,
    initial_weights: ArrayLike | None = None,
    **options: Any,
) -> Solution:
    """As `solve_graph`, but also returns the residual and the step count, and never warns."""
    problem = GraphProblem.from_arrays(linear, edges, quadratic, smoothness, coupling)
    check_initial_weights(initial_weights, problem.linear.shape)
    names = "quadratic, smoothness and coupling"
    return _solve_or_raise(problem, None, initial_weights, Options(**options), names)


def solve(
    own: ArrayLike,
    right: ArrayLike,
    below: ArrayLike,
    linear: ArrayLike | None = None,
    *,
    scale: ArrayLike | None = None,
    initial_weights: ArrayLike | None = None,
    **options: Any,
) -> Float[Array, "I J K"]:
    """As `solve_graph`, on a 2-D grid with full blocks. The energy is the sum over the cells of

        w[i,j]' own[i,j] w[i,j]  +  2 w[i,j]' right[i,j] w[i,j+1]
          +  2 w[i,j]' below[i,j] w[i+1,j]  +  linear[i,j]' w[i,j]

    Args:
        own: [I, J, K, K]. As in the formula, only each block's symmetric part counts.
        right: [I, J-1, K, K].
        below: [I-1, J, K, K].
        linear: [I, J, K], or None for zeros.
        scale: A number or [I, J]. If given, a cell's error e is measured as e' own e / scale,
            and not by its largest entry. Use it if the mixture matters, and not which of several
            similar options is in it.
        initial_weights: [I, J, K] to start from.
        **options: The fields of `Options`, such as `tolerance`.

    Returns:
        The weights, [I, J, K].
    """  # noqa: D415
    solution = solve_in_detail(
        own, right, below, linear, scale=scale, initial_weights=initial_weights, **options
    )
    return _report_solution(solution, Options(**options))


def solve_in_detail(
    own: ArrayLike,
    right: ArrayLike,
    below: ArrayLike,
    linear: ArrayLike | None = None,
    *,
    scale: ArrayLike | None = None,
    initial_weights: ArrayLike | None = None,
    **options: Any,
) -> Solution:
    """As `solve`, but also returns the residual and the step count, and never warns."""
    problem = Quadratic.from_arrays(own, right, below, linear)
    shape = problem.own.shape[:3]
    check_initial_weights(initial_weights, shape)
    if scale is not None:
        require(
            np.shape(scale) in ((), shape[:2]),
            f"scale has shape {np.shape(scale)}; expected a number, or {shape[:2]}.",
        )
        require_non_negative(scale, "scale")
        scale = jnp.broadcast_to(jnp.asarray(scale, problem.own.dtype), shape[:2])
    names = "own, right and below"
    return _solve_or_raise(problem, scale, initial_weights, Options(**options), names)


def warn_if_unsolved(residual: ArrayLike, tolerance: float, prefix: str = "") -> None:
    """Warns if any concrete residual is above `tolerance`. `prefix` is as in `Options.check`."""
    worst = float(np.max(np.asarray(residual), initial=0))
    if not worst <= tolerance:
        message = (
            "the weights are NaN, because the energy is not finite or not convex, or an index is "
            "out of range."
            if np.isnan(worst)
            else f"the solver stopped at a residual of {worst:.2g}, above {prefix}tolerance="
            f"{tolerance:g}; raise {prefix}max_iterations. If that changes nothing, "
            f"{np.asarray(residual).dtype} cannot resolve the problem to this tolerance."
        )
        warnings.warn(message, ConvergenceWarning, stacklevel=4)


def _report_solution(solution: Solution, options: Options) -> Weights:
    warn = functools.partial(warn_if_unsolved, tolerance=options.tolerance)
    if is_traced(solution.residual):
        jax.debug.callback(warn, solution.residual)
    else:
        warn(solution.residual)
    return solution.weights


def _solve_or_raise(
    problem: Problem, scale: Any, initial_weights: Any, options: Options, matrix_names: str
) -> Solution:
    options.check()
    if initial_weights is not None:
        initial_weights = jnp.asarray(initial_weights)
    solution = _solve_problem(problem, scale, initial_weights, options)
    require(
        is_traced(solution.residual) or not np.isnan(solution.residual),
        "the energy is not convex, so its minimum cannot be found; make the matrix of "
        f"{matrix_names} positive semidefinite, for example by writing it as a sum of squares.",
    )
    return solution


@functools.partial(jax.jit, static_argnums=3)
def _solve_problem(
    problem: Problem, scale: Array | None, initial_weights: Weights | None, options: Options
) -> Solution:
    scale, initial_weights = jax.lax.stop_gradient((scale, initial_weights))
    if options.differentiation == "implicit":
        return solve_implicitly(problem, scale, initial_weights, options)
    return run_solver(problem.build_energy(scale, differentiable=True), initial_weights, options)

"""The built-in solver behind jaxopt's interface, and two of jaxopt's own as descent methods.

No other module imports jaxopt.
"""

import dataclasses
import functools
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array

from c2f_jax.qp import iteration
from c2f_jax.qp.admm import Factors, factorize_blocks
from c2f_jax.qp.descent import Descent, init_momentum, run_descent
from c2f_jax.qp.energy import Energy
from c2f_jax.qp.grid import GridWeights, Quadratic
from c2f_jax.qp.implicit import solve_implicitly
from c2f_jax.qp.problem import Options, check_initial_weights
from c2f_jax.qp.projection import normalize_weights, project_step
from c2f_jax.qp.tiles import Vectors, sum_options

with warnings.catch_warnings():
    warnings.filterwarnings("ignore", "JAXopt is no longer maintained")
    import jaxopt
    import jaxopt.base


class State(NamedTuple):
    """The number of rounds taken, the residual, and the solver's internal state."""

    iter_num: Array
    error: Array
    private: tuple[iteration.RoundState, Energy, Factors | None]


@dataclasses.dataclass(eq=False)
class SimplexADMM(jaxopt.base.IterativeSolver):
    """`qp.solve` as a jaxopt solver: `SimplexADMM().run(weights, own, right, below, linear)`.

    One update is one of the solver's rounds, and `state.error` is the residual. As with jaxopt's
    own solvers, the caller must give a convex problem and check that error.

    Attributes:
        maxiter: The limit on rounds. The steps are limited to 16 times that.
        tol: The residual at which it stops.
        implicit_diff: Whether `run` has the derivatives of `qp.solve`. If False, it is
            differentiated through its rounds, which then have 16 steps each.
        unroll: jaxopt's option of that name.
        jit: Likewise.
        verbose: Likewise.
    """

    maxiter: int = Options.max_iterations // iteration.STEPS_PER_ROUND
    tol: float = Options.tolerance
    implicit_diff: bool = True
    unroll: bool | str = "auto"
    jit: bool = True
    verbose: bool = False

    @property
    def _options(self) -> Options:
        return Options(tolerance=self.tol, max_iterations=self.maxiter * iteration.STEPS_PER_ROUND)

    def init_state(self, init_params: GridWeights, *args: Array, **kwargs: Array) -> State:
        """Factorises the blocks, and starts from `init_params`."""
        energy = Quadratic.from_arrays(*args, **kwargs).build_energy()
        check_initial_weights(init_params, energy.shape, "init_params")
        factors = factorize_blocks(jax.lax.stop_gradient(energy))
        weights = normalize_weights(energy.to_tiles(jnp.asarray(init_params, energy.offset.dtype)))
        momentum = None if self.implicit_diff else init_momentum(weights, factors)
        state = iteration.init_rounds(weights, momentum)
        return State(jnp.asarray(0), state.error, (state, energy, factors))

    def update(
        self, params: GridWeights, state: State, *args: Array, **kwargs: Array
    ) -> jaxopt.OptStep:
        """Takes one round of the problem that `init_state` was given."""
        rounds, energy, factors = state.private
        if self.implicit_diff:
            descend = functools.partial(run_descent, energy, factors)
            rounds = iteration.run_round(energy, descend, rounds, self._options)
        else:
            rounds = iteration.run_unrolled_round(energy, factors, rounds, self._options)
        state = State(state.iter_num + 1, rounds.error, (rounds, energy, factors))
        return jaxopt.OptStep(energy.from_tiles(normalize_weights(rounds.weights)), state)

    def optimality_fun(self, params: GridWeights, *args: Array, **kwargs: Array) -> GridWeights:
        """Returns the projected gradient step from `params`, which is zero at the solution."""
        energy = Quadratic.from_arrays(*args, **kwargs).build_energy()
        weights = energy.to_tiles(params)
        target = weights - energy.compute_gradient(weights) / energy.diagonal
        return energy.from_tiles(_project_weights(target, energy.diagonal)) - params

    def run(self, init_params: GridWeights, *args: Array, **kwargs: Array) -> jaxopt.OptStep:
        """Solves from `init_params`. The other arguments are the arrays of `qp.solve`."""
        problem = Quadratic.from_arrays(*args, **kwargs)
        check_initial_weights(init_params, problem.own.shape[:3], "init_params")
        start = jnp.asarray(init_params, problem.own.dtype)
        if not self.implicit_diff:
            return self._run(start, *problem)
        # jaxopt's generic implicit derivative is ill-conditioned here, and has no forward mode.
        weights, state = self._run(*jax.lax.stop_gradient((start, *problem)))
        options = dataclasses.replace(self._options, check_convexity=False)
        return jaxopt.OptStep(_attach_tangent(problem, weights, options), state)


@functools.partial(jax.custom_jvp, nondiff_argnums=(2,))
def _attach_tangent(problem: Quadratic, weights: GridWeights, options: Options) -> GridWeights:
    """Returns `weights`, with the derivatives of a solve that starts from them."""
    return weights


@_attach_tangent.defjvp
def _compute_tangent(options: Options, primals: Any, tangents: Any) -> tuple[Array, Array]:
    def solve_problem(problem: Quadratic) -> GridWeights:
        return solve_implicitly(problem, None, primals[1], options).weights

    return _attach_tangent(*primals, options), jax.jvp(solve_problem, primals[:1], tangents[:1])[1]


def _project_weights(values: Vectors, metric: Vectors) -> Vectors:
    """Projects onto the simplices in the diagonal `metric`."""
    center = jnp.full_like(values, 1 / values.shape[1])
    return center + project_step(center, values - center, metric)[0]


# jaxopt's solvers have one step size, so they work on `weights * sqrt(diagonal)`, in which every
# option of every node has a curvature of about 1.


def _apply_scaled_matrix(energy: Energy, scaled: Vectors) -> Vectors:
    root = jnp.sqrt(energy.diagonal)
    return energy.matvec(scaled / root) / root


def _run_projected_gradient(
    energy: Energy, weights: Vectors, max_steps: Array, tolerance: float
) -> Descent:
    root = jnp.sqrt(energy.diagonal)

    def compute_value_and_gradient(scaled: Vectors) -> tuple[Array, Vectors]:
        product, offset = _apply_scaled_matrix(energy, scaled), energy.offset / root
        return (scaled * (product / 2 + offset)).sum(), product + offset

    # A scaled block's trace is K, which bounds its curvature. jaxopt's line search would stall in
    # float32.
    bound = energy.curvature_ratio.max() * (1 if energy.blocks is None else weights.shape[1])
    solver = jaxopt.ProjectedGradient(
        compute_value_and_gradient,
        lambda scaled, _: root * _project_weights(scaled / root, energy.diagonal),
        value_and_grad=True,
        stepsize=lambda _: 1 / jnp.maximum(bound, 1),
    )
    return _run_solver(energy, solver, weights * root, (None,), lambda x: x / root, max_steps)


def _run_box_osqp(energy: Energy, weights: Vectors, max_steps: Array, tolerance: float) -> Descent:
    root = jnp.sqrt(energy.diagonal)
    norm = jnp.sqrt(sum_options(1 / energy.diagonal))  # of each row of the equality constraints
    solver = jaxopt.BoxOSQP(
        matvec_Q=_apply_scaled_matrix,
        matvec_A=lambda _, scaled: (scaled, sum_options(scaled / root) / norm),
        check_primal_dual_infeasability=False,
        tol=1e-4 * tolerance,  # bounds the error of its inner solves
    )
    lower, upper = (jnp.zeros_like(root), 1 / norm), (root + jnp.inf, 1 / norm)
    problem = ((energy, energy.offset / root), None, (lower, upper))
    params = solver.init_params(weights * root, *problem)
    # It starts from the multipliers at `weights`, or each round would first move away from them.
    gradient = energy.compute_gradient(weights)
    slope = energy.center_gradient(gradient, weights > 0)
    bounds = jnp.where(weights > 0, 0, -jnp.maximum(slope, 0)) / root
    params = params._replace(dual_eq=(bounds, (slope - gradient)[:, :1] * norm))
    return _run_solver(energy, solver, params, problem, lambda x: x.primal[1][0] / root, max_steps)


def _run_solver(
    energy: Energy,
    solver: jaxopt.base.IterativeSolver,
    params: Any,
    arguments: tuple[Any, ...],
    get_weights: Callable[[Any], Vectors],
    step_count: Array,
) -> Descent:
    """Takes `step_count` updates. The stopping rule is then the same as the built-in solver's."""
    step = jaxopt.OptStep(params, solver.init_state(params, *arguments))
    step = jax.lax.fori_loop(0, step_count, lambda _, step: solver.update(*step, *arguments), step)
    weights = normalize_weights(get_weights(step.params))
    gradient = energy.compute_gradient(weights)
    return Descent(
        weights, gradient, energy.compute_error_bounds(weights, gradient).max(), step_count
    )


JAXOPT_SOLVERS = {"projected_gradient": _run_projected_gradient, "box_osqp": _run_box_osqp}

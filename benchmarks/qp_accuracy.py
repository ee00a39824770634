"""The QP layer's default settings against float64 C OSQP, on a seeded suite of hard problems.

python -m benchmarks.qp_accuracy [--seed=2000] [--option_counts=2,32]
"""

import functools
import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from absl import app, flags

from benchmarks import qp_problems, qp_reference
from benchmarks.qp_reference import Problem
from c2f_jax import qp

FORMS = ("grid", "grid_smoother", *qp_problems.GRAPH_FORMS)
COUPLINGS = (0.01, 1, 30, 1000)
OPTION_SCALES = (1, 30, 1000)
MAX_WEIGHT_ERROR, MAX_GRADIENT_ERROR = 2e-3, 1e-2


class Errors(NamedTuple):
    """The layer's result on one problem."""

    weights: float  # the largest error of a weight
    gradients: float  # the largest error of an array's gradient, relative to its norm
    residual: float
    iterations: int

    @property
    def passed(self) -> bool:
        """Whether both errors are within their limits, with no warning."""
        limits = MAX_WEIGHT_ERROR, MAX_GRADIENT_ERROR, qp.Options.tolerance
        return all(value <= limit for value, limit in zip(self, limits, strict=False))


def make_problem(form: str, option_count: int, seed: int, **difficulty: Any) -> Problem:
    """Returns the suite's problem. `difficulty` is `coupling` and `option_scale`."""
    if form == "grid":
        return qp_problems.make_grid_problem((5, 6, option_count), seed=seed, **difficulty)
    if form == "grid_smoother":
        graph = qp_problems.make_labeling_problem(8, option_count, difficulty["coupling"], seed)
        scales = np.r_[difficulty["option_scale"], np.ones(option_count - 1)]
        graph |= {"quadratic": np.diag(scales**2), "linear": graph["linear"] * scales}
        return qp_problems.convert_to_grid(graph, 8)
    return qp_problems.make_graph_problem(form, (40, option_count), seed=seed, **difficulty)


def solve_problem(problem: Problem, **options: Any) -> qp.Solution:
    """Calls the layer for either kind of problem."""
    solve: Any = qp.solve_graph_in_detail if "edges" in problem else qp.solve_in_detail
    return solve(**problem, **options)


@jax.jit
def solve_with_gradients(problem: Problem, cotangent: jax.Array) -> tuple[qp.Solution, Problem]:
    """Also returns the gradients of `(cotangent * weights).sum()`."""

    def compute_loss(coefficients: Problem) -> tuple[jax.Array, qp.Solution]:
        solution = solve_problem(problem | coefficients)
        return (cotangent * solution.weights).sum(), solution

    coefficients = {name: x for name, x in problem.items() if name != "edges"}
    return jax.grad(compute_loss, has_aux=True)(coefficients)[::-1]


def compare_gradients(actual: Problem, expected: Problem) -> float:
    """Returns the largest error of an array's gradient, relative to the expected one's norm."""
    errors = [
        np.linalg.norm(actual[name] - values) / (np.linalg.norm(values) + 1e-30)
        for name, values in expected.items()
    ]
    return float(np.max(errors))


def solve_reference(problem: Problem, cotangent: np.ndarray) -> tuple[np.ndarray, Problem]:
    """Returns `qp_reference.solve_exactly` from OSQP's solution, which alone can be far off."""
    hessian = 2 * qp_reference.build_matrix(problem)
    solver = qp_reference.setup_osqp(
        hessian, problem["linear"], eps_abs=1e-9, eps_rel=1e-9, max_iter=4000
    )
    return qp_reference.solve_exactly(problem, solver.solve(raise_error=False).x, cotangent)


def measure_errors(problem: Problem) -> Errors:
    """Compares the layer's weights and gradients with the reference."""
    cotangent = np.random.default_rng(0).normal(size=problem["linear"].shape)
    solution = jax.device_get(solve_problem(problem))  # A differentiated solve is tighter.
    gradients = jax.device_get(solve_with_gradients(problem, cotangent))[1]
    expected = solve_reference(problem, cotangent)
    return Errors(
        abs(solution.weights - expected[0]).max(),
        compare_gradients(gradients, expected[1]),
        float(solution.residual),
        int(solution.iterations),
    )


def print_report(forms: Sequence[str], option_counts: Sequence[int], seed: int) -> int:
    """Prints each failure and each form's worst errors. Returns the number of failures."""
    failure_count = 0
    for form in forms:
        seeds, results = itertools.count(seed), []
        for count, coupling, scale in itertools.product(option_counts, COUPLINGS, OPTION_SCALES):
            make = functools.partial(make_problem, coupling=coupling, option_scale=scale)
            results.append(errors := measure_errors(make(form, count, next(seeds))))
            if not errors.passed:
                failure_count += 1
                print(f"  FAILED: K={count}, {coupling=}, option_scale={scale}: {errors}")
        worst = Errors(*np.max(results, axis=0))
        print(
            f"{form:<16}{len(results)} problems: weights within {worst.weights:.1e}, gradients "
            f"within {worst.gradients:.3%}, at most {worst.iterations:.0f} steps",
            flush=True,
        )
    return failure_count


if __name__ == "__main__":
    NAMES = flags.DEFINE_list("forms", ",".join(FORMS), "The kinds of problem.")
    COUNTS = flags.DEFINE_list("option_counts", "2,32", "The values of K.")
    SEED = flags.DEFINE_integer("seed", 2000, "The first problem's seed.")
    app.run(lambda _: bool(print_report(NAMES.value, [*map(int, COUNTS.value)], SEED.value)))

"""Other QP solvers. Each yields its result at ever tighter tolerances, for the caller to stop.

Times are CPU seconds. They include a solver's own setup and factorisation, and exclude compiling
and building its sparse matrices.
"""

import contextlib
import functools
import signal
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.experimental.sparse import BCOO
from scipy import sparse

from benchmarks.qp_reference import build_sum_matrix, setup_osqp


class Attempt(NamedTuple):
    """A solver's result at one tolerance."""

    tolerance: float
    seconds: float
    weights: np.ndarray
    # Given a cotangent, solves again with all gradients, and returns that for `linear`.
    compute_gradient: Callable[[np.ndarray], np.ndarray] | None = None


def measure_cpu_time(function: Callable[[], Any], limit: float = 0) -> tuple[float, Any]:
    """Returns the CPU seconds of a call, and its result. A positive `limit` kills the process."""
    with contextlib.ExitStack() as stack:
        signal.setitimer(signal.ITIMER_PROF, limit)
        stack.callback(signal.setitimer, signal.ITIMER_PROF, 0)
        start = time.process_time()
        result = jax.block_until_ready(function())
        return time.process_time() - start, result


def run_osqp(hessian: sparse.spmatrix, linear: np.ndarray, limit: float) -> Iterator[Attempt]:
    """C OSQP. Each tolerance continues from the last, so the times add up."""
    total, solver = measure_cpu_time(lambda: setup_osqp(hessian, linear), limit)
    for tolerance in 10 ** -np.arange(1, 9, 0.5):
        solver.update_settings(eps_abs=tolerance, eps_rel=tolerance, check_termination=5)
        seconds, result = measure_cpu_time(
            lambda: solver.solve(raise_error=False), max(limit - total, 1e-3)
        )
        total += seconds
        yield Attempt(tolerance, total, result.x)


def run_moreau(hessian: sparse.spmatrix, linear: np.ndarray, limit: float) -> Iterator[Attempt]:
    """Moreau's interior-point method, with direct cones and its supernodal factorisation."""
    import moreau

    sums = sparse.csr_array(build_sum_matrix(linear.shape))
    bounds = moreau.DirectConeSpec(kind="nonneg", indices=list(range(linear.size)))
    cones = moreau.Cones(num_zero_cones=sums.shape[0], dir_cones=[bounds])
    problem = sparse.csr_array(hessian), np.float64(linear.ravel()), sums, np.ones(sums.shape[0])

    def solve_to(tolerance: float, cotangent: np.ndarray | None = None) -> np.ndarray:
        """Returns the weights, or given `cotangent`, the gradient for `linear`."""
        tolerances = dict.fromkeys(("tol_gap_abs", "tol_gap_rel", "tol_feas"), tolerance)
        method = moreau.IPMSettings(direct_solve_method="faer-1t", **tolerances)
        options = {"device": "cpu", "enable_grad": cotangent is not None, "ipm_settings": method}
        solver = moreau.Solver(*problem, cones, moreau.Settings(**options))
        weights = solver.solve().x
        return weights if cotangent is None else solver.backward(cotangent.ravel())["dq"]

    for tolerance in (1e-4, 1e-5, 1e-6, 1e-7, 1e-8):
        solve = functools.partial(solve_to, tolerance)
        yield Attempt(tolerance, *measure_cpu_time(solve, limit), solve)


def run_mpax(hessian: sparse.spmatrix, linear: np.ndarray, limit: float) -> Iterator[Attempt]:
    """MPAX's raPDHG on sparse float32 matrices, without its detection of infeasibility."""
    import mpax

    sums = build_sum_matrix(linear.shape)
    matrix, equalities = (BCOO.from_scipy_sparse(x.astype(np.float32)) for x in (hessian, sums))
    zeros = np.zeros(linear.size, np.float32)
    constraints = equalities, np.ones(sums.shape[0], np.float32), zeros[:0, None] * zeros, zeros[:0]
    problem = mpax.create_qp(matrix, linear.ravel(), *constraints, zeros, zeros + np.inf)

    def solve_to(tolerance: Any) -> jax.Array:
        solver = mpax.raPDHG(
            eps_abs=tolerance,
            eps_rel=tolerance,
            infeasibility_detection=False,
            termination_evaluation_frequency=32,
        )
        return solver.optimize(problem).primal_solution

    compiled = jax.jit(solve_to).lower(np.float32(1)).compile()
    for tolerance in 10 ** -np.arange(2, 7, 0.5, dtype=np.float32):
        seconds, weights = measure_cpu_time(functools.partial(compiled, tolerance), limit)
        yield Attempt(float(tolerance), seconds, np.asarray(weights))


PEERS = {"moreau": run_moreau, "osqp": run_osqp, "mpax": run_mpax}

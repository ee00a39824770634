"""Float64 solutions and gradients by C OSQP and SciPy. It shares no code with `c2f_jax.qp`.

A problem is a dict of the arguments of `qp.solve` or of `qp.solve_graph`.
"""

from typing import Any

import numpy as np
import osqp
from scipy import sparse
from scipy.sparse import linalg

Problem = dict[str, Any]


def to_graph(problem: Problem) -> Problem:
    """Returns the arguments of `solve_graph` for either kind of problem."""
    if "edges" in problem:
        return problem
    rows, columns, option_count, _ = problem["own"].shape
    nodes = np.arange(rows * columns).reshape(rows, columns)
    pairs = (nodes[:, :-1], nodes[:, 1:]), (nodes[:-1], nodes[1:])
    block = (-1, option_count, option_count)
    return {
        "linear": problem["linear"].reshape(-1, option_count),
        "edges": np.concatenate([np.stack(pair, -1).reshape(-1, 2) for pair in pairs]),
        "quadratic": problem["own"].reshape(block),
        "coupling": np.concatenate([problem[name].reshape(block) for name in ("right", "below")]),
    }


def build_matrix(problem: Problem) -> sparse.csc_matrix:
    """Returns the symmetric Q for which the energy is w'Qw + linear'w."""
    graph = to_graph(problem)
    indices = np.arange(graph["linear"].size).reshape(graph["linear"].shape)
    sources, targets = indices[graph["edges"].T]
    smoothness = np.asarray(graph.get("smoothness", 0), np.float64)
    matrix = sparse.csc_matrix((indices.size, indices.size))
    for values, rows, columns in (
        (graph.get("quadratic", 0), indices, indices),
        (2 * graph.get("coupling", 0), sources, targets),
        (smoothness, sources, sources),
        (smoothness, targets, targets),
        (-2 * smoothness, sources, targets),
    ):
        values = np.asarray(values, np.float64)
        if values.ndim == 3:
            rows, columns = rows[:, :, None], columns[:, None]
        arrays = np.broadcast_arrays(values[:, None] if values.ndim == 1 else values, rows, columns)
        data, *positions = (x.ravel() for x in arrays)
        matrix += sparse.csc_matrix((data, positions), matrix.shape)
    return (matrix + matrix.T) / 2


def compute_energy(problem: Problem, weights: np.ndarray) -> float:
    """Returns the energy at `weights`."""
    flat = np.asarray(weights, np.float64).ravel()
    return flat @ build_matrix(problem) @ flat + problem["linear"].ravel() @ flat


def build_sum_matrix(shape: tuple[int, ...]) -> sparse.csc_matrix:
    """Returns the matrix that sums each node's weights, for flattened weights of this `shape`."""
    return sparse.csc_matrix(sparse.kron(sparse.eye(np.prod(shape[:-1])), np.ones((1, shape[-1]))))


def setup_osqp(hessian: sparse.spmatrix, linear: np.ndarray, **settings: Any) -> osqp.OSQP:
    """Returns a solver for w'Pw / 2 + linear'w, given at least the upper triangle of P."""
    sums = build_sum_matrix(linear.shape)
    ones = np.ones(sums.shape[0])
    solver = osqp.OSQP()
    solver.setup(
        P=sparse.csc_matrix(sparse.triu(hessian)),
        q=linear.ravel().astype(np.float64),
        A=sparse.csc_matrix(sparse.vstack([sums, sparse.eye(linear.size)])),
        l=np.r_[ones, np.zeros(linear.size)],
        u=np.r_[ones, np.full(linear.size, np.inf)],
        **{"max_iter": 200_000, "verbose": False} | settings,
    )
    return solver


def run_osqp(hessian: sparse.spmatrix, linear: np.ndarray, accuracy: float) -> np.ndarray:
    """Returns OSQP's minimiser, shaped like `linear`. The arguments are as for `setup_osqp`."""
    solver = setup_osqp(hessian, linear, eps_abs=accuracy, eps_rel=accuracy)
    return solver.solve(raise_error=True).x.reshape(linear.shape)


def solve_with_osqp(problem: Problem) -> np.ndarray:
    """Returns a minimiser, shaped like `linear`."""
    return run_osqp(2 * build_matrix(problem), problem["linear"], 1e-9)


def solve_exactly(
    problem: Problem, guess: np.ndarray, cotangent: np.ndarray
) -> tuple[np.ndarray, Problem]:
    """Returns the unique minimiser, and the gradients of `(cotangent * minimiser).sum()`.

    It corrects the support of `guess` until the optimality conditions hold, so the guess affects
    the time and not the result.
    """
    matrix, shape = build_matrix(problem), to_graph(problem)["linear"].shape
    offset = problem["linear"].reshape(shape) / 2
    support = np.reshape(guess, shape) > 1e-8
    curvatures = abs(matrix.diagonal()).reshape(shape)
    for _ in range(200):
        # On the support, a step moves weight to each option from the node's flattest one.
        pivots = np.where(support, curvatures, np.inf).argmin(1)
        vertex = np.eye(shape[1])[pivots]
        nodes, options = np.nonzero(support & (vertex == 0))
        identity = sparse.eye(offset.size, format="csc")
        basis = (
            identity[:, nodes * shape[1] + options] - identity[:, nodes * shape[1] + pivots[nodes]]
        )
        factors = linalg.splu(
            sparse.csc_matrix(basis.T @ matrix @ basis),
            permc_spec="MMD_AT_PLUS_A",
            diag_pivot_thresh=0,
            options={"SymmetricMode": True},
        )
        gradients = np.stack([matrix @ vertex.ravel() + offset.ravel(), cotangent.ravel()], 1)
        step, adjoint = (-basis @ factors.solve(basis.T @ gradients)).T.reshape(2, *shape)
        weights = vertex + step
        slope = (matrix @ weights.ravel()).reshape(shape) + offset
        slope -= (slope * vertex).sum(1, keepdims=True)
        updated = np.where(support, weights > -1e-12, slope < -1e-12 * curvatures)
        if (updated == support).all():
            return weights.reshape(cotangent.shape), _compute_gradients(problem, weights, adjoint)
        support = updated
    raise RuntimeError("the support did not converge in 200 iterations")


def _compute_gradients(problem: Problem, weights: np.ndarray, adjoint: np.ndarray) -> Problem:
    """Returns the gradient of `adjoint' (Q weights + linear / 2)` for each coefficient array."""
    graph = to_graph(problem)
    sources, targets = graph["edges"].T

    def sum_to_shape(name: str, *pairs: tuple[np.ndarray, np.ndarray]) -> np.ndarray:
        shape = np.shape(graph[name])
        output = "n" + "kl"[: max(len(shape) - 1, 0)]
        second = "nl" if len(shape) == 3 else "nk"
        total = np.sum([np.einsum(f"nk,{second}->{output}", *pair) for pair in pairs], axis=0)
        return (total if total.shape == shape else total.sum(0)).reshape(shape)

    terms = {
        "quadratic": [(adjoint / 2, weights), (weights, adjoint / 2)],
        "coupling": [(adjoint[sources], weights[targets]), (weights[sources], adjoint[targets])],
        "smoothness": [(adjoint[sources] - adjoint[targets], weights[sources] - weights[targets])],
    }
    gradients = {name: sum_to_shape(name, *pairs) for name, pairs in terms.items() if name in graph}
    gradients["linear"] = adjoint / 2
    if "edges" in problem:
        return gradients
    right, below = np.split(gradients["coupling"], [np.prod(problem["right"].shape[:2])])
    arrays = {"own": gradients["quadratic"], "right": right, "below": below, "linear": adjoint / 2}
    return {name: values.reshape(problem[name].shape) for name, values in arrays.items()}

"""Derivatives in float32, against float64 references that start from C OSQP's solutions."""

import functools

import jax
import numpy as np
import pytest

from benchmarks import qp_accuracy, qp_reference
from benchmarks.qp_problems import make_graph_problem, make_grid_problem
from c2f_jax.qp.solvers import SimplexADMM

SHAPE = (3, 4, 4)
PROBLEMS = {
    "grid": make_grid_problem(SHAPE, seed=2),
    "graph": make_graph_problem("shared_coupling", (12, 4), coupling=0.3, seed=1),
}
GRID = PROBLEMS["grid"]
COTANGENT = np.random.default_rng(0).normal(size=SHAPE)
ORIGIN, STEP = np.zeros(4, np.float32), 1e-4


def move_problem(problem, distances):
    """Moves each of the four coefficient arrays along a random, non-symmetric direction."""
    rng, names = np.random.default_rng(0), [name for name in problem if name != "edges"]
    return problem | {
        name: problem[name] + distance * rng.normal(size=problem[name].shape)
        for name, distance in zip(names, distances, strict=True)
    }


def compute_loss(solve, problem, distances):
    return ((solve(move_problem(problem, distances)).reshape(SHAPE) - COTANGENT) ** 2).sum()


def make_finite_differences(function):
    steps = STEP * np.eye(4)
    return lambda x: np.array([function(x + h) - function(x - h) for h in steps]) / (2 * STEP)


def make_reference_gradient(problem):
    guess = qp_reference.solve_with_osqp(problem)

    def solve_exactly(problem):
        return qp_reference.solve_exactly(problem, guess, guess)[0]

    return make_finite_differences(functools.partial(compute_loss, solve_exactly, problem))


def make_loss(problem, **options):
    def solve_problem(problem):
        return qp_accuracy.solve_problem(problem, check_convexity=False, **options).weights

    return functools.partial(compute_loss, solve_problem, problem)


@pytest.mark.parametrize("kind", PROBLEMS)
def test_the_reference_matches_osqp_and_its_finite_differences(kind):
    problem = PROBLEMS[kind]
    weights = qp_reference.solve_with_osqp(problem)
    assert 0.02 < (weights < 1e-6).mean() < 0.6
    cotangent = 2 * (weights - COTANGENT.reshape(weights.shape))
    exact, gradients = qp_reference.solve_exactly(problem, np.ones_like(weights), cotangent)
    np.testing.assert_allclose(exact, weights, atol=1e-6)
    moved = move_problem(problem, np.ones(4))
    actual = [(gradients[x] * (moved[x] - problem[x])).sum() for x in problem if x != "edges"]
    np.testing.assert_allclose(actual, make_reference_gradient(problem)(ORIGIN), rtol=1e-3)


@pytest.mark.parametrize("kind", PROBLEMS)
@pytest.mark.parametrize("coupling", [0.01, 1, 1000])
@pytest.mark.parametrize("option_scale", [1, 1000])
def test_gradients_of_every_array(kind, coupling, option_scale):
    make = functools.partial(make_graph_problem, "shared_coupling", (12, 4))
    make = make if kind == "graph" else functools.partial(make_grid_problem, SHAPE)
    problem = make(coupling=coupling, option_scale=option_scale)
    cotangent = COTANGENT.reshape(problem["linear"].shape)
    expected = qp_accuracy.solve_reference(problem, cotangent)[1]
    assert qp_accuracy.compare_gradients(compute_gradients(problem, cotangent), expected) < 0.01


@pytest.mark.parametrize(
    ("kind", "outer", "inner"),
    [
        ("graph", jax.jacfwd, jax.grad),
        pytest.param("grid", jax.jacrev, jax.jacfwd, marks=pytest.mark.slow),
    ],
)
def test_second_derivatives(kind, outer, inner):
    problem = PROBLEMS[kind]
    expected = make_finite_differences(make_reference_gradient(problem))(ORIGIN)
    actual = jax.jit(outer(inner(make_loss(problem))))(ORIGIN)
    np.testing.assert_allclose(actual, expected, rtol=0.01)


@pytest.mark.slow
def test_unrolled_gradients():
    loss = make_loss(
        PROBLEMS["graph"], differentiation="unrolled", max_iterations=96, tolerance=1e-5
    )
    expected = make_reference_gradient(PROBLEMS["graph"])(ORIGIN)
    np.testing.assert_allclose(jax.jit(jax.grad(loss))(ORIGIN), expected, rtol=0.01)


def compute_gradients(problem, cotangent=COTANGENT):
    return qp_accuracy.solve_with_gradients(problem, cotangent)[1]


def test_gradients_scale_with_the_cotangent():
    expected = compute_gradients(GRID)["linear"]
    for size in (0, 1e-25, 1e25):
        actual = compute_gradients(GRID, size * COTANGENT)["linear"]
        np.testing.assert_allclose(actual, size * expected, rtol=0, atol=1e-4 * size)


def test_identical_options_get_the_gradient_of_an_equal_split():
    copies = [0, 0, 1, 2]
    merged = {name: values[..., :3] for name, values in GRID.items()}
    merged |= {name: merged[name][..., :3, :] for name in ("own", "right", "below")}
    problem = {name: values[..., copies] for name, values in merged.items()}
    problem |= {name: problem[name][..., copies, :] for name in ("own", "right", "below")}
    split = np.eye(3)[copies] / [2, 1, 1]  # from the merged weights to the four
    expected = qp_accuracy.solve_reference(merged, COTANGENT @ split)[1]
    actual = compute_gradients(problem)
    np.testing.assert_allclose(actual["linear"], expected["linear"] @ split.T, atol=2e-3)
    np.testing.assert_allclose(actual["own"], split @ expected["own"] @ split.T, atol=2e-3)


def test_zero_and_linear_energies_have_zero_gradients():
    for linear_scale in (0, 1):
        problem = {name: 0 * values for name, values in GRID.items()}
        gradients = compute_gradients(problem | {"linear": linear_scale * GRID["linear"]})
        assert max(abs(values).max() for values in gradients.values()) < 1e-5


def test_a_flat_direction_between_nodes_gives_the_pseudo_inverse():
    """With smoothness alone, any weights that are equal in all nodes are a minimiser."""
    problem = {name: x * (name in ("edges", "smoothness")) for name, x in PROBLEMS["graph"].items()}
    gradient = compute_gradients(problem, COTANGENT.reshape(12, 4))["linear"]
    matrix = qp_reference.build_matrix(problem).toarray()[:-4:4, :-4:4]  # less the isolated node
    root = np.sqrt(matrix.diagonal())
    inverse = np.linalg.pinv(matrix / root / root[:, None], 1e-9) / root / root[:, None]
    cotangent = (COTANGENT - COTANGENT.mean(-1, keepdims=True)).reshape(12, 4)[:-1]
    np.testing.assert_allclose(gradient[:-1], -inverse @ cotangent / 2, atol=2e-3)


def test_the_jaxopt_solver_follows_the_protocol():
    solver, start = SimplexADMM(tol=1e-5), np.full(SHAPE, 0.25, np.float32)
    step = start, jax.jit(solver.init_state)(start, **GRID)
    update = jax.jit(solver.update)
    while step[1].error > 1e-5 and step[1].iter_num < 10:
        step = update(*step, **GRID)
    assert step.state.error <= 1e-5
    np.testing.assert_allclose(step.params, qp_reference.solve_with_osqp(GRID), atol=1e-5)
    compute_error = jax.jit(solver.l2_optimality_error)
    assert compute_error(step.params, **GRID) < 1e-4 < compute_error(start, **GRID)


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"implicit_diff": False, "maxiter": 4}])
def test_the_jaxopt_solver_is_differentiable(options):
    def solve_problem(problem):
        return SimplexADMM(tol=1e-5, **options).run(np.full(SHAPE, 0.25), **problem).params

    actual = jax.jit(jax.grad(functools.partial(compute_loss, solve_problem, GRID)))(ORIGIN)
    np.testing.assert_allclose(actual, make_reference_gradient(GRID)(ORIGIN), rtol=0.01)

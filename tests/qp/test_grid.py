"""`qp.solve` against C OSQP."""

import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.sparse import linalg

from benchmarks import qp_accuracy, qp_problems, qp_reference
from benchmarks.qp_problems import make_grid_problem
from benchmarks.qp_reference import compute_energy, solve_with_osqp
from c2f_jax import InputError, qp

SHAPE = (4, 5, 6)  # Most cases share it, and so share one compilation.
PROBLEM = make_grid_problem(SHAPE)
EXPECTED = solve_with_osqp(PROBLEM)


def assert_minimal_energy(problem, weights):
    assert np.min(weights) >= 0
    np.testing.assert_allclose(np.sum(weights, -1), 1, atol=1e-5)
    excess = compute_energy(problem, weights) - compute_energy(problem, solve_with_osqp(problem))
    assert excess < 1e-4 * np.prod(weights.shape[:2])


def make_uncoupled_problem(own, linear):
    """Returns a problem of `SHAPE` in which every cell has these coefficients."""
    problem = {name: 0 * values for name, values in PROBLEM.items()}
    return problem | {
        "own": problem["own"] + np.float32(own),
        "linear": problem["linear"] + np.float32(linear),
    }


def make_smoothing_problem(strength):
    """Returns |w - scores|^2 plus uniform smoothing, for `SHAPE`, and its closed-form solution."""
    scores = np.random.default_rng(0).dirichlet(np.ones(SHAPE[2]), SHAPE[:2])
    degrees = sum(np.minimum(np.minimum(i, i.max() - i), 1) + 1 for i in np.indices(SHAPE[:2]))
    identity = np.eye(SHAPE[2])
    problem = {name: 0 * PROBLEM[name] - strength * identity for name in ("right", "below")}
    problem |= {"own": (1 + strength * degrees)[..., None, None] * identity, "linear": -2 * scores}
    expected = linalg.spsolve(qp_reference.build_matrix(problem), scores.ravel())
    return qp_problems.round_to_float32(problem), expected.reshape(SHAPE)


@pytest.mark.parametrize("coupling", [0.01, 1, 1000])
@pytest.mark.parametrize("option_scale", [1, 30, 1000])
def test_weights_match_osqp(coupling, option_scale):
    for seed in range(2):
        problem = make_grid_problem(SHAPE, coupling=coupling, option_scale=option_scale, seed=seed)
        expected = qp_accuracy.solve_reference(problem, problem["linear"])[0]
        np.testing.assert_allclose(qp.solve(**problem), expected, atol=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("shape", [(1, 1, 4), (3, 2, 1), (18, 17, 3)])
def test_degenerate_shapes_and_several_tiles(shape):
    problem = make_grid_problem(shape)
    actual = qp.solve(**problem, check_convexity=False)
    np.testing.assert_allclose(actual, solve_with_osqp(problem), atol=1e-3)


def test_one_large_option_does_not_hide_the_others():
    expected = np.array([0, 0.7, 0.2, 0.1, 0, 0])
    problem = make_uncoupled_problem(np.diag([1e6, 1, 1, 1, 1, 1]), -2 * expected)
    for options in ({}, {"scale": 1.0}):
        assert abs(qp.solve(**problem, **options) - expected).max() < 1e-3


@pytest.mark.parametrize("name", ["one-option-x100", "one-option-x1000"])
def test_recorded_problems_with_one_large_option(qp_data, name):
    problem = dict(np.load(qp_data.parents[1] / "cases" / "qp" / f"{name}.npz"))
    expected = problem.pop("osqp")
    np.testing.assert_allclose(qp.solve(**problem), expected, atol=1e-3)


@pytest.mark.parametrize("strength", [1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8])
def test_strong_smoothing_is_solved_or_reported(strength):
    problem, expected = make_smoothing_problem(strength)
    weights, residual, iterations = qp.solve_in_detail(**problem)
    if strength <= 1e3:
        assert residual <= 1e-3
    assert residual > 1e-3 or abs(weights - expected).max() < 2e-3
    assert iterations < 2000  # It detects that float32 is the limit.


@pytest.mark.parametrize("distance", [1e-1, 3e-2, 1e-2, 3e-3])
def test_nearly_identical_options_are_solved_or_reported(distance):
    for seed in range(4):
        rng = np.random.default_rng(seed)
        data = rng.normal(size=(12, 6))
        data[:, 1] = data[:, 0] + distance * rng.normal(size=12)
        expected = rng.dirichlet(np.full(6, 5.0))
        problem = make_uncoupled_problem(data.T @ data, -2 * data.T @ data @ expected)
        weights, residual, _ = qp.solve_in_detail(**problem)
        assert residual <= 1e-3 or distance < 3e-2
        assert residual > 1e-3 or abs(weights - expected).max() < 2e-3


@pytest.mark.parametrize("rank", [0, 1, 2])
@pytest.mark.parametrize("linear_scale", [0, 0.01, 1])
def test_singular_and_linear_problems_reach_the_minimal_energy(rank, linear_scale):
    for seed in range(3):
        problem = make_grid_problem(SHAPE, rank=rank, seed=seed)
        problem["linear"] *= linear_scale
        assert_minimal_energy(problem, qp.solve(**problem))


@pytest.mark.parametrize("copies", [[0, 0, 1, 1, 2, 2], [0] * 6])
def test_identical_options_share_their_weight_equally(copies):
    problem = {name: values[..., copies] for name, values in PROBLEM.items()}
    problem |= {name: problem[name][..., copies, :] for name in ("own", "right", "below")}
    weights = qp.solve(**problem)
    assert_minimal_energy(problem, weights)
    np.testing.assert_allclose(weights[..., ::2], weights[..., 1::2], atol=1e-3)


def test_equivalent_forms_of_a_problem_give_one_solution():
    own, right, below, linear = PROBLEM.values()
    noise = np.random.default_rng(1).normal(size=own.shape)
    tilt = 30 * noise[..., 0]
    for arrays in (
        [x * 1e-12 for x in PROBLEM.values()],
        [x * 1e12 for x in PROBLEM.values()],
        [own + noise - noise.mT, right, below, linear],  # not symmetric
        [own - 100, right + 100, below, linear + 100],  # convex only along the simplices
        [own + tilt[..., None], right, below, linear - tilt],
    ):
        np.testing.assert_allclose(qp.solve(*arrays), EXPECTED, atol=1e-3)


def test_a_huge_cost_excludes_an_option_and_leaves_the_others_exact():
    excluded = np.random.default_rng(0).random(SHAPE) < 0.4
    excluded[..., 0] = False
    weights = qp.solve(**PROBLEM | {"linear": PROBLEM["linear"] + 1e20 * excluded})
    assert not weights[excluded].any()
    expected = solve_with_osqp(PROBLEM | {"linear": PROBLEM["linear"] + 99 * excluded})
    np.testing.assert_allclose(weights, expected, atol=1e-3)


def test_scale_bounds_the_energy_of_each_cells_error():
    weights = qp.solve(**PROBLEM, scale=1.0)
    error = weights - EXPECTED
    assert np.einsum("ijk,ijkl,ijl->ij", error, PROBLEM["own"], error).max() <= 1e-3
    loose, tight = (qp.solve_in_detail(**PROBLEM, scale=x).iterations for x in (1e3, 1e-3))
    assert loose < tight


@pytest.mark.slow
@pytest.mark.parametrize("solver", ["projected_gradient", "box_osqp"])
def test_jaxopt_solvers_meet_the_same_stopping_rule(solver):
    scaled = make_grid_problem(SHAPE, option_scale=1000)
    for problem, expected in (
        (PROBLEM, EXPECTED),
        make_smoothing_problem(1000),
        (scaled, qp_accuracy.solve_reference(scaled, scaled["linear"])[0]),
    ):
        actual = qp.solve(**problem, solver=solver, check_convexity=False)
        np.testing.assert_allclose(actual, expected, atol=1e-3)


def make_nonconvex_problems():
    """Returns one with a concave cell, and one with convex cells that are coupled too strongly."""
    own = PROBLEM["own"].copy()
    own[2, 3] -= (np.linalg.eigvalsh(own[2, 3])[1] + 0.1) * np.eye(6)
    return [
        PROBLEM | {"own": own, "right": 0 * PROBLEM["right"], "below": 0 * PROBLEM["below"]},
        PROBLEM | {"right": 3 * PROBLEM["right"], "below": 3 * PROBLEM["below"]},
    ]


def test_vmap_and_jit_solve_each_problem_and_give_nan_for_bad_ones():
    not_finite = PROBLEM | {"linear": PROBLEM["linear"].copy()}
    not_finite["linear"][1, 1, 1] = np.inf
    problems = [PROBLEM, make_grid_problem(SHAPE, seed=1), not_finite, *make_nonconvex_problems()]
    batch = jax.tree.map(lambda *arrays: np.stack(arrays), *problems)
    with pytest.warns(qp.ConvergenceWarning, match="not finite or not convex"):
        weights = jax.block_until_ready(jax.jit(jax.vmap(qp.solve))(**batch))
    np.testing.assert_allclose(weights[:2], [*map(solve_with_osqp, problems[:2])], atol=1e-3)
    assert np.isnan(weights[2:]).all()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"own": PROBLEM["own"][0]}, "own has shape"),
        ({"own": PROBLEM["own"][..., 1:]}, "own has shape"),
        ({"own": PROBLEM["own"][:0]}, "own has shape"),
        ({"right": PROBLEM["below"]}, "right has shape"),
        ({"below": None}, "below has shape"),
        ({"linear": PROBLEM["linear"][0]}, "linear has shape"),
        ({"right": PROBLEM["right"] * np.nan}, "right .* NaN"),
        ({"linear": jnp.asarray(PROBLEM["linear"]) * np.inf}, "linear .* NaN"),
        ({"own": PROBLEM["own"] * 1j}, "real numbers"),
        ({"scale": PROBLEM["linear"]}, "scale has shape"),
        ({"scale": -1.0}, "scale .*-1"),
        ({"initial_weights": EXPECTED[0]}, "initial_weights has shape"),
        ({"tolerance": -1.0}, "tolerance"),
        ({"solver": "newton"}, "solver .*'newton'"),
        *((problem, "not convex") for problem in make_nonconvex_problems()),
    ],
)
def test_bad_input_names_its_cause(changes, message):
    with pytest.raises(InputError, match=message):
        qp.solve(**PROBLEM | changes)


@pytest.mark.slow
def test_importing_the_package_gives_the_layer_and_leaves_jaxopt_out():
    code = "import sys, c2f_jax; assert c2f_jax.qp.solve and 'jaxopt' not in sys.modules"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0

"""`qp.solve_graph` against C OSQP and closed forms."""

import functools
import itertools

import jax
import numpy as np
import pytest
from scipy.sparse import linalg

from benchmarks import qp_accuracy, qp_problems, qp_reference
from benchmarks.qp_problems import make_graph_problem, make_labeling_problem
from c2f_jax import InputError, qp
from c2f_jax.qp import laplacian

SHAPE = (24, 4)
PROBLEM = make_graph_problem("no_quadratic", SHAPE)
EDGES = PROBLEM["edges"]
SIDE = 16


def solve_reference(problem):
    return qp_accuracy.solve_reference(problem, problem["linear"])[0]


@pytest.mark.parametrize("shape", [(1,), (5,), (1, 4), (3, 4), (2, 3, 4)])
def test_grid_edges_join_the_neighbors_in_the_order_of_diff(shape):
    edges, values = qp.make_grid_edges(shape), np.random.default_rng(0).random(shape)
    expected = np.concatenate([np.diff(values, axis=x).ravel() for x in range(len(shape))])
    np.testing.assert_array_equal(np.diff(values.ravel()[edges])[:, 0], expected)


@pytest.mark.parametrize("shape", [(), (0, 3), (2.5, 3), 4])
def test_a_bad_grid_shape_is_rejected(shape):
    with pytest.raises(InputError, match="positive integers"):
        qp.make_grid_edges(shape)


@pytest.mark.parametrize(
    "form",
    [
        pytest.param(form, marks=pytest.mark.slow if form in ("scalar", "shared_coupling") else ())
        for form in qp_problems.GRAPH_FORMS
    ],
)
def test_weights_match_osqp_on_an_irregular_graph(form):
    cases = itertools.product([0.01, 1, 1000], [1, 1000])
    for seed, (coupling, scale) in enumerate(cases):
        problem = make_graph_problem(form, SHAPE, coupling=coupling, option_scale=scale, seed=seed)
        np.testing.assert_allclose(qp.solve_graph(**problem), solve_reference(problem), atol=1e-3)


def test_blocks_whose_coupling_is_not_a_sum_over_edges():
    """The energy is |sum of all nodes' mixtures|^2 on a clique, where block Jacobi diverges."""
    template = make_graph_problem("full", SHAPE)
    clique = np.transpose(np.triu_indices(7, 1))
    edges = np.zeros_like(template["edges"])
    edges[: len(clique)] = clique
    data = np.random.default_rng(0).normal(size=(SHAPE[0], 8, SHAPE[1])) + 3 * np.eye(8, SHAPE[1])
    coupling = data[edges[:, 0]].mT @ data[edges[:, 1]] * (edges[:, 1] > 0)[:, None, None]
    problem = template | {"edges": edges, "quadratic": 1.02 * data.mT @ data, "coupling": coupling}
    problem = qp_problems.round_to_float32(problem | {"smoothness": 0 * template["smoothness"]})
    np.testing.assert_allclose(qp.solve_graph(**problem), solve_reference(problem), atol=1e-3)


@pytest.mark.parametrize("form", ["bands", "table"])
def test_fast_laplacians_equal_the_edge_list(form):
    grid = qp.make_grid_edges((3, 20, 20))
    hub = np.c_[np.zeros(1200, int), np.arange(1200)]  # more than one chunk of overflow
    edges = np.r_[grid, grid[:50, ::-1], [(7, 7)], hub if form == "table" else hub[:0]]
    rng = np.random.default_rng(0)
    smoothness, vectors = rng.random(len(edges)), rng.random((1200, 3))
    offsets = laplacian.find_band_offsets(edges, 1200)
    assert offsets == ((1, 20, 400) if form == "bands" else None)
    build = functools.partial(laplacian.Bands.from_edges, offsets=offsets)
    build = build if offsets else laplacian.NeighborTable.from_edges
    actual = jax.jit(lambda *x: build(*x[:2], 1200).matvec(x[2]))(edges, smoothness, vectors)
    matrix = qp_reference.build_matrix(
        {"linear": vectors, "edges": edges, "smoothness": smoothness}
    )
    np.testing.assert_allclose(actual.ravel(), matrix @ vectors.ravel(), rtol=1e-4, atol=1e-5)


def test_strong_smoothing_matches_the_closed_form_in_square_root_steps():
    scores = np.random.default_rng(0).dirichlet(np.ones(5), SIDE**2)
    steps = {}
    for strength in (1, 1e2, 1e4, 1e6):
        problem = make_labeling_problem(SIDE, 5, strength) | {"linear": -2 * scores}
        weights, residual, steps[strength] = qp.solve_graph_in_detail(**problem)
        expected = linalg.spsolve(qp_reference.build_matrix(problem), scores.ravel())
        assert residual <= 1e-3
        np.testing.assert_allclose(weights.ravel(), expected, atol=1e-3)
    assert all(count <= 1.5 * steps[1] * strength**0.5 for strength, count in steps.items())


def test_a_warm_start_saves_steps_and_any_start_gives_the_solution():
    problem = make_labeling_problem(SIDE, 5, 100)
    solve = functools.partial(qp.solve_graph_in_detail, **qp_problems.perturb_problem(problem))
    cold = solve(initial_weights=np.ones((SIDE**2, 5)))
    warm = solve(initial_weights=qp.solve_graph(**problem))
    assert warm.iterations < cold.iterations / 3
    arbitrary = solve(initial_weights=np.random.default_rng(0).normal(0, 9, (SIDE**2, 5)))
    for solution in (warm, arbitrary):
        np.testing.assert_allclose(solution.weights, cold.weights, atol=1e-3)


def test_a_component_with_no_data_keeps_equal_weights():
    is_first_half = np.arange(SHAPE[0]) < 12
    is_cut = is_first_half[EDGES[:, 0]] != is_first_half[EDGES[:, 1]]
    problem = {name: PROBLEM[name] * is_first_half[:, None] for name in ("linear", "quadratic")}
    problem |= {"edges": EDGES, "smoothness": PROBLEM["smoothness"] * ~is_cut}
    weights = qp.solve_graph(**problem)
    np.testing.assert_allclose(weights[12:], 1 / SHAPE[1], atol=1e-5)
    expected = qp_reference.solve_with_osqp(problem)
    np.testing.assert_allclose(weights[:12], expected[:12], atol=1e-3)


def test_with_no_edges_and_no_quadratic_each_node_takes_its_cheapest_option():
    weights = qp.solve_graph(PROBLEM["linear"], EDGES[:0], smoothness=1.0)
    np.testing.assert_array_equal(weights, np.eye(SHAPE[1])[PROBLEM["linear"].argmin(1)])


def test_a_huge_cost_excludes_an_option():
    excluded = np.random.default_rng(0).random(SHAPE) < 0.4
    excluded[:, 0] = False
    weights = qp.solve_graph(**PROBLEM | {"linear": PROBLEM["linear"] + 1e20 * excluded})
    expected = solve_reference(PROBLEM | {"linear": PROBLEM["linear"] + 999 * excluded})
    np.testing.assert_allclose(weights, expected, atol=1e-3)


def test_stopping_early_warns_and_stays_on_the_simplex():
    problem = make_labeling_problem(SIDE, 5, 100)
    weights, residual, iterations = qp.solve_graph_in_detail(**problem, max_iterations=10)
    assert abs(weights - solve_reference(problem)).max() <= residual
    assert iterations <= 10
    assert weights.min() >= 0
    np.testing.assert_allclose(weights.sum(-1), 1, atol=1e-5)
    with pytest.warns(qp.ConvergenceWarning, match=f"residual of {residual:.2g}"):
        qp.solve_graph(**problem, max_iterations=10)


def test_float64_reaches_a_tolerance_that_float32_cannot():
    problem = {name: x if name == "edges" else np.float64(x) for name, x in PROBLEM.items()}
    with jax.enable_x64():
        weights = qp.solve_graph(**problem, tolerance=1e-10)
    np.testing.assert_allclose(weights, solve_reference(problem), rtol=0, atol=1e-10)


BAD_VALUES = [
    ({"edges": np.r_[EDGES[1:], [(0, SHAPE[0])]]}, "edges holds indices from 0 to 24"),
    ({"edges": np.r_[EDGES[1:], [(-1, 0)]]}, "edges holds indices from -1"),
    ({"smoothness": np.r_[np.nan, PROBLEM["smoothness"][1:]]}, "smoothness .* NaN"),
    ({"linear": PROBLEM["linear"] * np.r_[1, 1, 1, np.inf]}, "linear .* NaN"),
    ({"smoothness": np.r_[-9, PROBLEM["smoothness"][1:]]}, "not convex"),
    # Strong smoothing hides this from any single node.
    (
        {
            "quadratic": PROBLEM["quadratic"] * np.r_[-1, [1] * 23][:, None],
            "smoothness": 1e3 * PROBLEM["smoothness"],
        },
        "not convex",
    ),
]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        *BAD_VALUES,
        ({"linear": PROBLEM["linear"][0]}, "linear has shape"),
        ({"edges": EDGES.T}, "edges has shape"),
        ({"edges": EDGES + 0.5}, "expected integers"),
        ({"quadratic": np.ones(SHAPE[1])}, "quadratic has shape"),
        ({"quadratic": np.eye(SHAPE[1])}, "quadratic has shape"),
        ({"coupling": np.ones((len(EDGES), 2))}, "coupling has shape"),
        ({"smoothness": np.ones((len(EDGES), SHAPE[1]))}, "smoothness has shape"),
        ({"initial_weights": np.full(SHAPE, np.nan)}, "initial_weights .* NaN"),
    ],
)
def test_bad_input_names_its_cause(changes, message):
    with pytest.raises(InputError, match=message):
        qp.solve_graph(**PROBLEM | changes)


def test_vmap_and_jit_solve_each_graph_and_give_nan_for_bad_ones():
    problems = [PROBLEM, make_graph_problem("no_quadratic", SHAPE, seed=1)]
    batch = problems + [PROBLEM | changes for changes, _ in BAD_VALUES]
    batch = jax.tree.map(lambda *arrays: np.stack(arrays), *batch)
    with pytest.warns(qp.ConvergenceWarning, match="out of range"):
        weights = jax.block_until_ready(jax.jit(jax.vmap(qp.solve_graph))(**batch))
    np.testing.assert_allclose(weights[:2], [*map(solve_reference, problems)], atol=1e-3)
    assert np.isnan(weights[2:]).all()


@pytest.mark.slow
def test_shared_blocks_are_never_expanded():
    node_count, edge_count, option_count = 1000, 2000, 256
    block = np.ones((1, option_count, option_count), np.float32)
    arrays = np.ones((node_count, option_count), np.float32), np.ones((edge_count, 2), np.int32)
    lowered = jax.jit(qp.solve_graph_in_detail).lower(*arrays, quadratic=block, coupling=block)
    assert lowered.compile().memory_analysis().temp_size_in_bytes < 50 * arrays[0].nbytes


@pytest.mark.slow
@pytest.mark.parametrize("strength", [100, 1000])
def test_jasper_ridge(qp_data, strength):
    problem = qp_problems.make_unmixing_problem(qp_data / "jasper_ridge.npz", strength)
    weights = np.asarray(qp.solve_graph(**problem))
    np.testing.assert_allclose(
        weights, qp_reference.solve_exactly(problem, weights, weights)[0], atol=1e-3
    )

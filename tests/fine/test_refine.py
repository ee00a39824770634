"""`refine` on single images, against the reference."""

from dataclasses import replace

import jax
import numpy as np
import pytest
from scipy import ndimage

from c2f_jax import Bank, FineSettings, grid_for, refine, refine_in_detail
from c2f_jax.fine.patches import Guide
from c2f_jax.fine.problem import Problem
from c2f_jax.image.conversion import convert_channels
from c2f_jax.qp import ConvergenceWarning
from tests.fine import oracle
from tests.fine.samples import PAPER, SMALL, make_inputs
from tests.synthetic import make_faces


def check_refine(photo, coarse, bank, settings=PAPER, *, search=True):
    """Asserts that `refine` matches the reference, and returns its sketch."""
    candidates = None if search else oracle.find_candidates(photo, coarse, bank, settings)
    result = refine_in_detail(photo, coarse, bank, settings, candidates=candidates)
    oracle.assert_exact(result, photo, coarse, bank, settings)
    return np.asarray(result.sketch)


def test_the_defaults_are_the_papers():
    bank = Bank.from_images(*np.ones((2, 1, 250, 200)))
    assert grid_for(bank, PAPER).shape == (61, 49)
    assert (PAPER.alpha, PAPER.beta, PAPER.candidates, PAPER.search_radius) == (100, 1, 10, 5)


@pytest.mark.parametrize(
    "weights",
    [{}, {"alpha": 0.0}, {"alpha": 1.0, "beta": 30.0}, {"beta": 0.0}, {"smoothness": 0.0}],
)
def test_matches_the_reference(toy, weights):
    check_refine(*toy, FineSettings(**weights))


@pytest.mark.parametrize(
    ("size", "changes"),
    [
        ((5, 5), {"patch_size": 5, "candidates": 4}),  # one patch, with under K candidates
        ((23, 5), {"overlap_on": "photo", "search": "photo", "alpha": 2.0}),
        ((21, 23), {"patch_size": 3, "overlap": 2, "search_radius": 1, "candidates": 2}),  # 2 tiles
    ],
)
def test_other_sizes_and_settings_in_colour(size, changes):
    photos, sketches = make_faces(4, size, seed=1)
    bank = Bank.from_images(photos[1:], sketches[1:])
    check_refine(photos[0], sketches[0], bank, replace(SMALL, **changes))


def test_weight_maps(toy):
    alpha, beta = np.random.default_rng(0).uniform(0.5, 50, (2, *grid_for(toy[2], SMALL).shape))
    check_refine(*toy, replace(SMALL, alpha=alpha, beta=beta), search=False)


@pytest.mark.parametrize("level", [0.0, 1.0])
def test_constant_exemplars_give_a_constant_sketch(toy, level):
    photo, coarse, bank = toy
    constant = jax.tree.map(lambda images: images * 0 + level, bank)
    for inputs in ((photo, coarse), (photo * 0 + level, coarse * 0 + level)):
        np.testing.assert_allclose(check_refine(*inputs, constant), level, atol=1e-5)


def test_duplicate_and_saturated_exemplars(toy):
    photo, coarse, bank = toy
    photos, sketches = np.asarray(bank.photos), np.asarray(bank.sketches)
    duplicates = Bank(photos[[0, 0, 0, 1, 1]], (sketches[:1] * 1.3).clip(0, 1).repeat(5, 0))
    check_refine(photo, coarse, jax.device_put(duplicates))
    check_refine(photo, np.ones_like(coarse), jax.device_put(duplicates))


@pytest.mark.parametrize(("size", "overlap", "seed"), [(11, 7, 4), (7, 3, 0), (6, 0, 3)])
def test_a_draft_far_from_every_exemplar_is_solved_to_one_grey_level(size, overlap, seed):
    photos, sketches = make_faces(9, (40, 36), seed=seed)
    bank = Bank.from_images(photos[1:], sketches[1:])
    settings = FineSettings(patch_size=size, overlap=overlap)
    check_refine(photos[0], sketches[0] * 0.2, bank, settings, search=overlap == 0)


def test_a_bank_of_one_pair_reproduces_that_pair(toy):
    photo, coarse, _ = toy
    bank = Bank.from_images(photo[None], coarse[None])
    np.testing.assert_allclose(check_refine(photo, coarse, bank, SMALL), coarse, atol=1 / 255)
    check_refine(photo[::-1], coarse[::-1], bank, SMALL)


def test_a_jaxopt_solver_matches_the_reference(toy):
    check_refine(*toy, FineSettings(solver="projected_gradient"), search=False)


def test_the_iteration_limit_warns_and_stays_on_the_simplex(toy):
    settings, candidates = FineSettings(max_iterations=1), oracle.find_candidates(*toy, PAPER)
    result = jax.device_get(refine_in_detail(*toy, settings, candidates=candidates))
    assert result.residual > PAPER.tolerance
    assert result.iterations < 20
    np.testing.assert_allclose(result.weights.sum(-1), 1, atol=1e-5)
    with pytest.warns(ConvergenceWarning, match="raise fine.max_iterations"):
        refine(*toy, settings, candidates=candidates)


def test_features_of_any_sign_width_and_magnitude_match_the_reference():
    """The photos have enough channels for the `pixel_products` backend."""
    rng = np.random.default_rng(0)
    photos, sketches = (rng.normal(size=(4, 12, 13, c)).astype(np.float32) for c in (64, 2))
    bank = Bank.from_features(photos[1:], sketches[1:])
    expected = check_refine(photos[0], sketches[0], bank, SMALL)
    for scale in (1e-4, 1e4):
        bank = Bank.from_features(scale * photos[1:], scale * sketches[1:])
        scaled = np.asarray(refine(scale * photos[0], scale * sketches[0], bank, SMALL))
        np.testing.assert_allclose(scaled / scale, expected, atol=1e-3)


def test_blank_preserves_paper_and_reconstructs_strokes(toy):
    _, coarse, bank = toy
    result, settings = jax.device_get(refine_in_detail(*toy)), FineSettings(blank=1.0)
    guides = {"sketch": Guide(coarse[..., None], bank.get_sides()["sketch"])}
    problem = Problem(guides, result.candidates, (), settings, grid_for(bank, settings), ())
    masked = np.asarray(jax.jit(Problem.reconstruct_image)(problem, result.weights))[..., 0]
    paper, strokes = coarse > 0.99, coarse < 0.95
    assert np.abs(result.sketch - coarse)[paper].max() > 0.002
    np.testing.assert_array_equal(masked[paper], coarse[paper])
    np.testing.assert_allclose(masked[strokes], result.sketch[strokes], atol=1e-5)


def test_keep_blends_in_the_coarse_sketch(toy):
    expected = 0.75 * np.asarray(refine(*toy)) + 0.25 * toy[1]
    np.testing.assert_allclose(refine(*toy, FineSettings(keep=0.25)), expected, atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("top", "left", "channels"), [(100, 55, 1), (0, 0, 1), (188, 70, 1), (40, 10, 3)]
)
def test_real_faces(cuhk, top, left, channels):
    """An eye, hair against blank paper, a chin, and a temple in colour, with 87 exemplars."""
    photos, sketches = (images[:, top : top + 62, left : left + 52] for images in cuhk)
    photos = convert_channels(photos, channels)
    coarse = ndimage.gaussian_filter(sketches[0], 0.8)
    check_refine(photos[0], coarse, Bank.from_images(photos[1:], sketches[1:]))


@pytest.mark.parametrize("alpha", [100.0, 0.01])
def test_a_very_dark_sketch_of_the_nearest_photo_does_not_hide_errors(cuhk, alpha):
    photos, sketches = (images[:6, 110:140, 60:85].copy() for images in cuhk)
    photos[1], sketches[1] = photos[0], 0.05 * sketches[1]
    check_refine(*make_inputs(photos, sketches, sigma=0.8), FineSettings(alpha=alpha))


@pytest.mark.slow
@pytest.mark.usefixtures("optimised")
def test_a_whole_real_face_is_solved_to_one_grey_level(cuhk):
    photos, sketches = convert_channels(cuhk[0], 1), cuhk[1]
    inputs = photos[3], ndimage.gaussian_filter(sketches[3], 0.8), Bank(photos[4:], sketches[4:])
    result = refine_in_detail(*inputs)
    # At this accuracy OSQP itself is within 0.1 grey levels.
    expected = oracle.reconstruct_sketch(*inputs, result.candidates, PAPER, accuracy=1e-3)
    np.testing.assert_allclose(result.sketch, expected, rtol=0, atol=0.9 / 255)

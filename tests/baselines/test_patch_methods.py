import dataclasses
import itertools

import jax
import numpy as np
import pytest

import c2f_jax
from c2f_jax.baselines.belief import compute_beliefs
from c2f_jax.baselines.patch_methods import SOLVERS
from c2f_jax.fine.pipeline import search_and_solve
from c2f_jax.image.conversion import convert_channels
from c2f_jax.qp import Quadratic
from tests.fine import oracle
from tests.synthetic import make_faces

PHOTOS, SKETCHES = make_faces(1, seed=9)


@pytest.fixture(scope="module")
def model(toy_run):
    return c2f_jax.load(toy_run)


@pytest.mark.parametrize("columns", [1, 5])
def test_beliefs_on_a_chain_are_the_brute_force_minima(columns):
    rng = np.random.default_rng(columns)
    diagonal, couplings = rng.normal(size=(2, 5, 3, 3)).astype(np.float32)
    linear, couplings[-1] = rng.normal(size=(5, 3)).astype(np.float32), 0
    grids = [x.reshape(-1, columns, *x.shape[1:]) for x in (diagonal, couplings, linear)]
    energy = Quadratic(grids[0], grids[1][:, :-1], grids[1][:-1], grids[2])
    beliefs = np.asarray(jax.jit(compute_beliefs)(energy)).reshape(5, 3).T
    minima = np.full((3, 5), np.inf)
    for k in itertools.product(range(3), repeat=5):
        cost = (
            diagonal[range(5), k, k]
            + linear[range(5), k]
            + 2 * couplings[range(5), k, np.roll(k, -1)]
        ).sum()
        minima[k, range(5)] = np.minimum(minima[k, range(5)], cost)
    np.testing.assert_allclose(beliefs - beliefs.min(0), minima - minima.min(0), atol=1e-3)


@pytest.mark.parametrize("method", ["mwf", "lle"])
def test_weighted_methods_equal_the_reference_without_a_coarse_term(model, method):
    settings, grey = model.get_fine_settings(method), convert_channels(PHOTOS, 1)[0, ..., 0]
    assert (settings.alpha, settings.search) == (0, "photo")
    assert settings.smoothness == (method == "mwf")
    _, candidates = np.split(oracle.find_candidates(grey, grey, model.bank, settings), 2, axis=2)
    expected = oracle.reconstruct_sketch(grey, grey, model.bank, candidates, settings)
    assert np.abs(model.sketch(PHOTOS[0], method=method) - expected).mean() < 0.5 / 255


@pytest.mark.parametrize("method", ["mrf", "bayesian"])
def test_a_photo_in_the_bank_gives_its_paired_sketch(model, method):
    settings = dataclasses.replace(model.get_fine_settings(method), tolerance=1e-5)
    high_beta = dataclasses.replace(settings, beta=30.0)
    sketch = model.sketch(np.asarray(model.bank.photos[2]), method=method, fine=high_beta)
    np.testing.assert_allclose(sketch, model.bank.sketches[2], atol=2 / 255)
    held_out = model.sketch(PHOTOS[0], method=method, fine=settings)
    assert np.abs(held_out - SKETCHES[0]).mean() < 0.06


@pytest.mark.parametrize("method", ["mrf", "bayesian"])
def test_the_methods_accept_colour_sketches(method):
    photos, sketches = make_faces(3, (12, 13))
    bank = c2f_jax.Bank.from_images(sketches, photos)
    settings = c2f_jax.FineSettings(
        alpha=0.0, beta=100.0, search="photo", patch_size=4, overlap=1, candidates=4, tolerance=1e-5
    )
    sketch = search_and_solve(SOLVERS[method], sketches[1], photos.mean(0), bank, settings).sketch
    np.testing.assert_allclose(sketch, photos[1], atol=2 / 255)


def test_fcn_needs_an_fcn_model(model):
    with pytest.raises(c2f_jax.InputError, match="--config=fcn"):
        model.sketch(PHOTOS, method="fcn")

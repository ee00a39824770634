"""The ways to call `refine`: batches, transformations, options and colour modes."""

from dataclasses import replace

import jax
import numpy as np
import pytest

from c2f_jax import (
    Bank,
    Fit,
    Overlap,
    Refinement,
    find_candidates,
    index_bank,
    refine,
    refine_in_detail,
)
from c2f_jax.image.conversion import as_bytes, convert_channels
from c2f_jax.runtime.cpu import traced_for
from tests.fine import oracle
from tests.fine.samples import PAPER, SMALL
from tests.synthetic import make_faces

ALLOWED = np.arange(9)[:, None] % 5 != np.arange(5)

refine_jitted = jax.jit(refine)


@pytest.fixture(scope="module")
def batch(toy):
    """Nine distinct photos, and their coarse sketches."""
    return [np.stack([np.roll(image, shift, 1) for shift in range(9)]) for image in toy[:2]]


def assert_batch_is_exact(results, photos, coarse, bank, settings):
    for index, result in enumerate(zip(*jax.device_get(results), strict=True)):
        oracle.assert_exact(Refinement(*result), photos[index], coarse[index], bank, settings)


def test_batches_jit_vmap_and_an_index_match_single_calls(toy, batch):
    bank, index = toy[2], index_bank(toy[2], SMALL)

    def refine_image(photo, coarse, allowed):
        return refine(photo, coarse, bank, SMALL, allowed=allowed)

    expected = list(map(refine_image, *batch, ALLOWED))
    for sketches in (
        refine(*batch, bank, SMALL, allowed=ALLOWED, index=index),
        refine_jitted(*batch, bank, SMALL, allowed=ALLOWED, index=index),
        jax.jit(jax.vmap(refine_image))(*batch, ALLOWED),
    ):
        assert isinstance(sketches, jax.Array)
        np.testing.assert_allclose(sketches, expected, atol=1e-5)


def test_bad_values_under_jit_give_nan(toy, batch):
    bank, index = toy[2], index_bank(toy[2], SMALL)

    def is_all_nan(bank=bank, settings=SMALL, allowed=ALLOWED):
        return np.isnan(refine_jitted(*batch, bank, settings, allowed=allowed, index=index)).all()

    assert not is_all_nan()
    assert is_all_nan(bank=jax.tree.map(lambda images: images[::-1], bank))
    assert is_all_nan(bank=Bank(bank.photos, bank.sketches.at[2, 3, 4].add(-1 / 255)))
    assert is_all_nan(settings=replace(SMALL, alpha=-0.1))
    assert is_all_nan(allowed=ALLOWED & False)


def test_candidates_from_custom_features(toy):
    photo, _, bank = toy
    query, exemplars = (
        np.stack(np.gradient(images, axis=(-2, -1)), axis=-1)
        for images in (photo, np.asarray(bank.photos)[..., 0])
    )
    candidates = np.asarray(find_candidates(query, exemplars, SMALL))
    distances = oracle.compute_distances(query, exemplars, candidates, SMALL)
    minima = oracle.find_min_distances(query, exemplars, SMALL)
    np.testing.assert_allclose(distances, minima, rtol=1e-5)

    sketch = refine_jitted(*toy, SMALL, candidates=candidates)
    expected = oracle.reconstruct_sketch(*toy, candidates, SMALL)
    np.testing.assert_allclose(sketch, expected, atol=1 / 255)
    assert np.isnan(refine_jitted(*toy, SMALL, candidates=candidates + 5)).all()


def test_constants_inside_jit_and_candidates_shared_by_a_batch(toy):
    photo, coarse, bank = toy
    expected = refine_in_detail(*toy, SMALL, allowed=ALLOWED[0])
    options = {"candidates": np.asarray(expected.candidates)}
    for sketch in (
        jax.jit(lambda scale: scale * refine(*toy, SMALL, **options))(1.0),
        refine(photo[None], coarse[None], bank, SMALL, **options)[0],
    ):
        np.testing.assert_allclose(sketch, expected.sketch, atol=1e-5)


def test_a_float64_batch_with_guides_matches_the_reference(toy, batch):
    """The photos reach the energy only as a guide. The tolerance is beyond float32's reach."""
    (photos, coarse), bank = (np.float64(images[:2]) for images in batch), toy[2]
    pairs = zip(photos, coarse, strict=True)
    options = {
        "candidates": np.stack([oracle.find_candidates(*pair, bank, SMALL) for pair in pairs]),
        "guides": {"copy": (photos[..., None], bank.photos)},
        "terms": [Fit("sketch", 1.0), Fit("copy", 30.0), Overlap("sketch")],
    }
    settings = replace(SMALL, alpha=1.0, beta=30.0, tolerance=1e-9)
    with jax.enable_x64():
        results = refine_in_detail(0 * photos, coarse, bank, settings, **options)
    assert results.sketch.dtype == np.float64
    assert_batch_is_exact(results, photos, coarse, bank, settings)


def test_an_empty_batch_gives_no_sketches(toy, batch):
    assert refine(batch[0][:0], batch[1][:0], toy[2], SMALL).shape == (0, 30, 25)


def test_the_accelerator_code_path_matches_the_reference():
    photos, sketches = make_faces(5, (21, 23), seed=1)
    inputs = photos[:2], sketches[:2], Bank.from_images(photos[2:], sketches[2:])
    settings = replace(PAPER, patch_size=3, overlap=2, search_radius=1, candidates=2)
    with traced_for("gpu"):
        results = refine_in_detail(*inputs, settings)
    assert_batch_is_exact(results, *inputs, settings)


def test_colour_and_grey_are_compared_in_grey_and_bytes_are_scaled():
    photos, sketches = (as_bytes(images) for images in make_faces(6, (30, 25)))
    grey, allowed = convert_channels(photos / np.float32(255), 1)[..., 0], np.ones(5, bool)
    grey_bank, colour_bank = (Bank.from_images(x[1:], sketches[1:]) for x in (grey, photos))
    expected = refine(grey[0], sketches[0] / np.float32(255), grey_bank, SMALL, allowed=allowed)
    for sketch in (
        refine(photos[0], sketches[0], grey_bank, SMALL),
        refine(grey[0], sketches[0], colour_bank, SMALL, index=index_bank(colour_bank, SMALL)),
    ):
        np.testing.assert_allclose(sketch, expected, atol=1e-5)


def test_colour_sketches_give_colour_results():
    sketches, photos = make_faces(5, (17, 20), seed=2)
    bank = Bank.from_images(photos[2:], sketches[2:])
    results = refine_in_detail(photos[:2], sketches[:2], bank, SMALL)
    assert_batch_is_exact(results, photos, sketches, bank, SMALL)
    assert jax.eval_shape(refine, photos[0], sketches[0], bank, SMALL).shape == (17, 20, 3)

"""VIF, VIFP and FSIM against reference implementations, and on degenerate images."""

import jax
import numpy as np
import pytest

from c2f_jax.errors import InputError
from c2f_jax.metrics.fsim import compute_median, fsim
from c2f_jax.metrics.pyramid import compute_steerable_bands
from c2f_jax.metrics.suite import QUALITY, score
from tests.metrics.samples import SIZE, make_sample_pairs

FIDELITY = [metric for metric in QUALITY if not metric.needs_weights]

# On `make_sample_pairs()`: `fsim` and `vif_p` of piq 0.8.0 in float64, and `VIF` of IQA-pytorch
# 0.1, which is a port of the authors' `vifvec`.
EXPECTED_SCORES = {
    "fsim": [0.816529, 0.891019, 0.339127, 0.760037, 0.987335],
    "vifp": [0.371382, 0.360633, 0.002424, 0.141174, 1.115609],
    "vif": [0.446021, 0.349949, 0.011774, 0.079312, 1.163610],
}


@pytest.mark.parametrize("name", EXPECTED_SCORES)
def test_equals_the_reference_implementation(name):
    np.testing.assert_allclose(score(*make_sample_pairs())[name], EXPECTED_SCORES[name], atol=1e-4)


def test_fsim_downsamples_a_large_image_as_piq_does():
    images, references = make_sample_pairs((385, 402))
    assert jax.jit(fsim)(images[0], references[0]) == pytest.approx(0.932089, abs=1e-5)


def test_the_pyramid_equals_pyrtools():
    bands = jax.jit(compute_steerable_bands, static_argnums=1)(make_sample_pairs()[0][2], 4)
    # Coefficients near two corners of bands 0 and 3 at each level, from pyrtools 1.1.1.
    expected = [
        [0.05452, 0.084388, 0.0, 0.039607],
        [-0.004419, -0.069254, 0.0, 0.004307],
        [-0.040737, -0.112086, 0.0, 0.00306],
        [0.008448, 0.128005, 0.0, 0.023647],
    ]
    actual = [band[:, [0, -2], [1, -2]].ravel() for band in map(np.asarray, bands)]
    np.testing.assert_allclose(actual, expected, atol=1e-5)


@pytest.mark.parametrize("count", [1, 2, 301])
def test_the_median_equals_sorting(count):
    rng = np.random.default_rng(count)
    values = np.float32([10 ** rng.uniform(-20, 20, count), rng.integers(0, 2, count)])
    np.testing.assert_array_equal(
        jax.jit(compute_median)(values), np.sort(values)[:, (count - 1) // 2]
    )


def test_an_image_scores_one_against_itself_even_if_blank_or_striped():
    stripes = np.broadcast_to(np.arange(SIZE[1]) // 3 % 2, SIZE)
    images = np.stack([*make_sample_pairs()[1], np.ones(SIZE), np.zeros(SIZE), stripes])
    for name, values in score(images, images, metrics=FIDELITY).items():
        np.testing.assert_allclose(values, 1, atol=1e-3, err_msg=name)


def test_a_blank_sketch_carries_no_information():
    reference = make_sample_pairs()[1][:1].repeat(3, 0)
    scores = score(np.ones_like(reference) * [[[0]], [[0.37]], [[1]]], reference)
    np.testing.assert_allclose([scores["vif"], scores["vifp"]], 0, atol=1e-6)
    assert (scores["fsim"] < 0.5).all()


def test_more_noise_scores_lower():
    reference = make_sample_pairs()[1][:1].repeat(3, 0)
    noise = np.random.default_rng(0).normal(size=SIZE) * [[[0.01]], [[0.05]], [[0.2]]]
    for name, values in score(np.clip(reference + noise, 0, 1), reference).items():
        assert (np.diff(values) < 0).all(), name


@pytest.mark.parametrize("metric", FIDELITY, ids=lambda metric: metric.name)
def test_min_side_is_accepted_and_invalid_shapes_are_rejected(metric):
    images = np.zeros((2, 3, metric.min_side, metric.min_side), np.float32)
    assert jax.eval_shape(metric.function, images, images).shape == (2, 3)
    for pair in ((images[..., 1:], images[..., 1:]), (images, images[0])):
        with pytest.raises(InputError, match=metric.label):
            metric.function(*pair)

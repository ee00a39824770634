import jax
import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from c2f_jax.errors import InputError
from c2f_jax.metrics.quality_index import quality_index, windowed_quality_index
from tests.synthetic import make_faces

BOTH_INDICES = pytest.mark.parametrize("function", [quality_index, windowed_quality_index])


def multiply_factors(x, y):
    """Returns correlation times luminance times contrast, as Wang and Bovik define them."""
    x, y = np.float64(x).ravel(), np.float64(y).ravel()
    luminance = 2 * x.mean() * y.mean() / (x.mean() ** 2 + y.mean() ** 2)
    if np.ptp(x) == 0 or np.ptp(y) == 0:
        return luminance * (np.ptp(x) == np.ptp(y))
    return np.corrcoef(x, y)[0, 1] * luminance * 2 * x.std() * y.std() / (x.var() + y.var())


def average_windows(x, y, side):
    windows = (sliding_window_view(a, (side, side)).reshape(-1, side, side) for a in (x, y))
    return np.mean(list(map(multiply_factors, *windows)))


def test_whole_image_is_the_product_of_three_factors():
    photos, sketches = make_faces(3)
    expected = list(map(multiply_factors, photos[..., 0], sketches))
    np.testing.assert_allclose(quality_index(photos[..., 0], sketches), expected, atol=1e-5)


@pytest.mark.parametrize("window", [5, 6, 8])
def test_windowed_is_the_mean_over_windows(window):
    photos, sketches = make_faces(2, (20, 17))
    expected = [
        average_windows(x, y, window) for x, y in zip(photos[..., 0], sketches, strict=True)
    ]
    actual = windowed_quality_index(photos[..., 0], sketches, window=window)
    np.testing.assert_allclose(actual, expected, atol=1e-5)


def test_noise_of_one_grey_level_on_blank_paper_is_not_lost_to_rounding():
    x, y = np.float32((253 + (np.random.default_rng(0).random((2, 24, 24)) < 0.01)) / 255)
    np.testing.assert_allclose(windowed_quality_index(x, y), average_windows(x, y, 8), atol=1e-4)
    np.testing.assert_allclose(quality_index(x, y), multiply_factors(x, y), atol=1e-4)


@BOTH_INDICES
def test_constant_images_are_compared_by_luminance_and_have_finite_gradients(function):
    ones = np.ones((9, 9), np.float32)
    assert function(0.3 * ones, 0.9 * ones) == pytest.approx(0.6)
    assert function(0 * ones, 0 * ones) == 1
    assert np.isfinite(jax.jit(jax.grad(function))(0 * ones, ones)).all()


@BOTH_INDICES
def test_symmetric_bounded_and_one_for_a_copy(function):
    x, y = np.random.default_rng(1).random((2, 2, 3, 10, 12), np.float32)
    assert function(x, y).shape == (2, 3)
    np.testing.assert_allclose(function(x, y), function(y, x), atol=1e-6)
    np.testing.assert_allclose(function(x, x), 1, atol=1e-5)
    assert (function(x, 1 - x) >= -1).all()
    assert (function(x, 1 - x) < -0.8).all()


@BOTH_INDICES
def test_unequal_sizes_are_rejected(function):
    with pytest.raises(InputError, match="one size"):
        function(np.ones((9, 9)), np.ones((9, 10)))


def test_gradients_match_finite_differences():
    x, y, step = np.random.default_rng(2).random((3, 10, 12), np.float32)
    for function in (quality_index, windowed_quality_index):
        derivative = (function(x + 0.01 * step, y) - function(x - 0.01 * step, y)) / 0.02
        gradient = jax.jit(jax.grad(function))(x, y)
        assert np.vdot(gradient, step) == pytest.approx(float(derivative), abs=1e-3)


def test_a_batch_equals_its_pairs():
    x, y = np.random.default_rng(3).random((2, 3, 10, 12), np.float32)
    y = (x + y * np.float32([0.1, 0.5, 1])[:, None, None]) / 2
    expected = list(map(windowed_quality_index, x, y))
    np.testing.assert_allclose(windowed_quality_index(x, y), expected, atol=1e-5)

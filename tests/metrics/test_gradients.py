"""Gradients of the differentiable metrics. LPIPS's are in test_lpips.py."""

import functools
import itertools

import jax
import numpy as np
import pytest

from c2f_jax.metrics import fsim
from c2f_jax.metrics.scoot import soft_distance
from c2f_jax.metrics.suite import METRICS
from tests.metrics.samples import make_sample_pairs

FUNCTIONS = {m.name: (m.function, m.min_side) for m in METRICS if not m.needs_weights}
FUNCTIONS["scoot"] = soft_distance, 20
FUNCTIONS |= {
    f"{m.name}_rgb": (m.colour_function, m.min_side) for m in METRICS if m.name in ("ssim", "fsim")
}
# The gradients of VIF and VIFP are slow to compile.
CASES = {name: pytest.param(name, marks=[pytest.mark.slow] * ("vif" in name)) for name in FUNCTIONS}


def make_degenerate_images(texture):
    """Returns images with constant regions, and with singular or repeated covariances."""
    y, x = np.indices(texture.shape)
    half_blank = np.where(x > len(x) // 4, 1, texture)
    dot = (y != 9) | (x != 9)
    constants = [np.full_like(texture, value) for value in (0, 0.37, 1)]
    patterns = [x // 3 % 2, (x + y) % 2, 1e-6 * texture]
    return np.float32([*constants, *patterns, half_blank, dot, texture])


@functools.cache
def compile_value_and_grad(name):
    """Returns the metric of a stacked image and reference, with its gradient in both."""
    return jax.jit(jax.value_and_grad(lambda x: FUNCTIONS[name][0](x[:1], x[1:])[0]))


def make_noisy_pair(name):
    images, references = make_sample_pairs((max(FUNCTIONS[name][1], 24),) * 2)
    pair = np.stack([images[0], references[0]])
    pair = pair[..., None] * [1, 0.9, 0.7] if name.endswith("_rgb") else pair
    return np.float32(pair + np.random.default_rng(0).normal(0, 0.02, pair.shape))


def assert_finite_differences(name, function, change, tolerance):
    """Moves each image along its gradient, by a step that should alter `function` by `change`."""
    pair = make_noisy_pair(name)
    gradient = np.float64(compile_value_and_grad(name)(pair)[1])
    for argument in (0, 1):
        step = np.zeros_like(gradient)
        step[argument] = change * gradient[argument] / np.square(gradient[argument]).sum()
        upper, lower = (float(function(pair + x)) for x in (step, -step))
        assert (upper - lower) / 2 == pytest.approx(change, rel=tolerance)


@pytest.mark.parametrize("name", CASES.values())
def test_gradients_are_finite_on_degenerate_images(name):
    images = make_degenerate_images(make_sample_pairs(make_noisy_pair(name).shape[1:3])[1][0])
    images = images[..., None].repeat(3, -1) if name.endswith("_rgb") else images
    for pair in itertools.product(images, repeat=2):
        value, gradient = compile_value_and_grad(name)(np.stack(pair))
        assert np.isfinite(value)
        assert np.isfinite(gradient).all()


@pytest.mark.parametrize("name", [case for name, case in CASES.items() if "fsim" not in name])
def test_gradients_match_finite_differences(name):
    value_and_grad = compile_value_and_grad(name)
    assert_finite_differences(name, lambda x: value_and_grad(np.float32(x))[0], 2e-4, 0.02)


@pytest.mark.parametrize("name", ["fsim", "fsim_rgb"])
def test_fsim_gradients_match_finite_differences_in_float64(name, monkeypatch):
    """A step that float32 can resolve changes which element is the median."""
    compile_value_and_grad(name)(make_noisy_pair(name))  # Traces it before the patches.
    monkeypatch.setattr(fsim, "compute_median", lambda x: x.sort()[..., (x.shape[-1] - 1) // 2])
    monkeypatch.setattr(fsim, "_downsample_images", lambda x: x)  # It would cast to float32.
    function = jax.jit(lambda x: FUNCTIONS[name][0](x[0], x[1]))

    def compute_in_float64(pair):
        with jax.enable_x64(True):
            return float(function(pair))

    assert_finite_differences(name, compute_in_float64, 1e-8, 1e-3)


def test_the_gradient_of_the_median_selects_the_median_elements():
    gradient = jax.jit(jax.grad(fsim.compute_median))
    np.testing.assert_array_equal(gradient(np.float32([5, 1, 3, 9, 2])), [0, 0, 1, 0, 0])
    np.testing.assert_array_equal(gradient(np.float32([3, 1, 3, 9, 2])), [0.5, 0, 0.5, 0, 0])

import jax
import numpy as np
import pytest

from c2f_jax.metrics.ssim import ssim
from tests.metrics.oracles import compute_ssim
from tests.metrics.samples import SIZE, make_sample_pairs


@pytest.mark.parametrize("size", [SIZE, (11, 14)])
def test_equals_scikit_image(size):
    images, references = make_sample_pairs(size)
    expected = list(map(compute_ssim, images, references))
    np.testing.assert_allclose(jax.jit(ssim)(images, references), expected, atol=3e-5)


def test_gradient_matches_finite_differences_and_is_finite_on_blank_paper():
    gradient = jax.jit(jax.grad(ssim))
    image, reference, step = np.random.default_rng(0).uniform(size=(3, 14, 12))
    upper, lower = (compute_ssim(image + h * step, reference) for h in (1e-5, -1e-5))
    derivative = np.vdot(gradient(image, reference), step)
    assert derivative == pytest.approx((upper - lower) / 2e-5, rel=1e-3)
    assert np.isfinite(gradient(np.ones_like(image), np.ones_like(image))).all()

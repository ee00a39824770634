import jax
import numpy as np
import pytest

from c2f_jax.data.dataset import open_dataset, stack_examples
from c2f_jax.errors import InputError
from c2f_jax.image.conversion import as_float, convert_channels
from c2f_jax.metrics.phase_correlation import phase_correlation_peak
from c2f_jax.metrics.quality_index import quality_index
from tests.synthetic import make_faces


@pytest.mark.parametrize("size", [(48, 40), (21, 33)])
def test_equals_the_definition_by_angles(size):
    photos, sketches = make_faces(3, size)
    x, y = np.float64(photos[..., 0]), np.float64(sketches)
    phases = np.exp(1j * (np.angle(np.fft.fft2(x)) - np.angle(np.fft.fft2(y))))
    actual = phase_correlation_peak(photos[..., 0], sketches)
    np.testing.assert_allclose(actual, np.fft.ifft2(phases).real.max((1, 2)), atol=1e-4)


def test_a_shifted_faded_copy_peaks_at_one():
    image = np.random.default_rng(0).random((30, 25), np.float32)
    copy = 0.2 + 0.5 * np.roll(image, (4, -7), (0, 1))
    assert phase_correlation_peak(image, copy) == pytest.approx(1, abs=1e-4)


def test_a_constant_image_matches_nothing_and_has_finite_gradients():
    image = np.random.default_rng(0).random((32, 32), np.float32)
    value_and_grad = jax.jit(jax.value_and_grad(phase_correlation_peak))
    for level in (0, 1):
        blank = np.full_like(image, level)
        peak, gradient = value_and_grad(blank, image)
        assert 0 <= peak < 0.01
        assert np.isfinite(gradient).all()


def test_unequal_sizes_are_rejected():
    with pytest.raises(InputError, match="one size"):
        phase_correlation_peak(np.ones((9, 9)), np.ones((9, 10)))


def test_artists_sketches_have_the_papers_peak(real_data):
    photos, sketches = map(
        as_float, stack_examples(open_dataset(real_data / "cufs" / "cuhk").train)
    )
    grey = convert_channels(photos, 1)[..., 0]
    assert np.median(phase_correlation_peak(sketches, grey)) == pytest.approx(0.06, abs=0.015)
    assert np.median(quality_index(sketches, grey)) == pytest.approx(0.8, abs=0.06)

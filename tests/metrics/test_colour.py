import numpy as np
import pytest
from skimage.color import rgb2yiq, yiq2rgb

from c2f_jax.metrics.suite import QUALITY, score
from tests.metrics.oracles import compute_ssim
from tests.metrics.samples import make_sample_pairs

METRICS = [metric for metric in QUALITY if metric.name in ("ssim", "fsim", "scoot")]


def test_grey_images_score_the_same_in_three_channels():
    grey = score(*make_sample_pairs(), metrics=METRICS)
    colour = score(*(x[..., None].repeat(3, -1) for x in make_sample_pairs()), metrics=METRICS)
    for name, values in grey.items():
        np.testing.assert_allclose(colour[name], values, atol=1e-3)


def test_ssim_equals_scikit_image_and_fsim_equals_its_chroma_formula():
    luma = 0.25 + make_sample_pairs()[1][0] / 2
    chroma = np.array([[0.1, 0.02], [-0.03, 0.08]])
    image, reference = (yiq2rgb(np.dstack([luma, luma * 0 + i, luma * 0 + q])) for i, q in chroma)
    np.testing.assert_allclose(rgb2yiq(image)[..., 0], luma, atol=1e-6)
    scores = score(image[None], reference[None], metrics=METRICS)

    expected = compute_ssim(image, reference, channel_axis=-1)
    assert scores["ssim"][0] == pytest.approx(expected, abs=1e-4)
    first, second = 255 * chroma
    similarity = (2 * first * second + 200) / (first**2 + second**2 + 200)
    assert scores["fsim"][0] == pytest.approx(abs(similarity.prod()) ** 0.03, abs=1e-3)

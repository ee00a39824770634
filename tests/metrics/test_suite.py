import numpy as np
import pytest

from c2f_jax.errors import InputError
from c2f_jax.metrics.suite import METRICS, Metric, score, score_methods, select_metrics
from tests.metrics.samples import make_sample_pairs


def test_a_custom_metric_is_traced_once_for_all_batch_sizes():
    shapes = []

    def compute_error(images, references):
        shapes.append(images.shape)
        return abs(images - references).mean((1, 2))

    metrics = [Metric("error", "Error", False, compute_error)]
    for count in (1, 64, 131):
        images, references = np.random.default_rng(count).uniform(size=(2, count, 8, 6))
        actual = score(images, references, metrics=metrics)["error"]
        np.testing.assert_allclose(actual, abs(images - references).mean((1, 2)), rtol=1e-5)
    assert len(shapes) == 1


def test_methods_scored_together_equal_each_alone_and_uint8_equals_float():
    images, references = make_sample_pairs()
    methods = {"first": np.uint8(np.rint(images * 255)), "second": images[::-1]}
    # FSIM has loops whose state must be separate for each method.
    metrics = [metric for metric in METRICS if metric.name in ("ssim", "fsim")]
    together = score_methods(methods, references, metrics=metrics)
    for method, sketches in {**methods, "first": images}.items():
        alone = score(sketches, references, metrics=metrics)
        assert list(alone) == ["ssim", "fsim"]
        for name, values in alone.items():
            np.testing.assert_allclose(together[method][name], values, atol=1e-4)


def test_metrics_are_chosen_by_size_and_weights():
    def select_names(*arguments):
        return {metric.name for metric in select_metrics(*arguments)}

    assert {"vif", "lpips"} <= select_names((250, 200), object())
    assert "lpips" not in select_names((250, 200)) | select_names((3000, 3000), object())
    assert not {"vif", "vifp"} & select_names((48, 40))
    assert not select_names((5000, 5000))


@pytest.mark.parametrize(
    ("sketches", "references", "message"),
    [
        (np.zeros((2, 20, 20)), np.zeros((3, 20, 20)), "one shape"),
        (np.zeros((20, 20)), np.zeros((20, 20)), r"\[B, H, W\]"),
        (np.zeros((0, 20, 20)), np.zeros((0, 20, 20)), r"\(0, 20, 20\)"),
        (np.full((1, 20, 20), 255.0), np.zeros((1, 20, 20)), r"\[0, 1\]"),
        (np.zeros((1, 20, 20)), np.full((1, 20, 20), np.nan), "a reference"),
    ],
)
def test_invalid_batches_are_rejected(sketches, references, message):
    with pytest.raises(InputError, match=message):
        score(sketches, references)


def test_lpips_without_weights_is_rejected():
    with pytest.raises(InputError, match="load_lpips"):
        score(*make_sample_pairs(), metrics=METRICS)

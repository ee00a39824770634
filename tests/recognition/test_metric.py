import numpy as np
import pytest
import scipy.linalg

from c2f_jax.errors import InputError
from c2f_jax.recognition import identity_ranks, learn_metric, learning, metric
from c2f_jax.recognition.metric import METRIC_FILE, Metric, Scatter, load_bundled_metric


@pytest.fixture(scope="module")
def scatter():
    rng = np.random.default_rng(0)
    within, between = (x.mT @ x / 300 for x in rng.normal(size=(2, 3, 300, 80)))
    return Scatter(rng.normal(size=(3, 80)), within, between)


def test_projection_is_the_top_generalized_eigenvectors_at_unit_variance(scatter):
    actual = Metric.from_scatter(scatter).projection
    for region, (_, within, between) in enumerate(zip(*scatter, strict=True)):
        # With the arguments swapped, SciPy normalizes by `between` and sorts the best first.
        expected = scipy.linalg.eigh(within, between)[1][:, : metric.EMBEDDING_SIZE]
        np.testing.assert_allclose(abs(actual[region]), abs(expected), atol=1e-5)


def test_scatter_round_trips_through_a_metric_and_a_file(scatter, tmp_path):
    fitted = Metric.from_scatter(scatter, frozenset({"ab", "cd"}))
    fitted.save(tmp_path / "metric.npz")
    stored = Metric.load(tmp_path / "metric.npz")
    assert stored.photo_digests == {"ab", "cd"}
    for expected, exact, rounded in zip(
        scatter, fitted.to_scatter(), stored.to_scatter(), strict=True
    ):
        np.testing.assert_allclose(exact, expected, atol=1e-9)
        assert np.linalg.norm(rounded - expected) < 0.02 * np.linalg.norm(expected)


def test_unknown_format_is_rejected(tmp_path):
    np.savez(tmp_path / "metric.npz", format=metric.FORMAT + 1)
    with pytest.raises(InputError, match=r"metric\.npz has format 2"):
        Metric.load(tmp_path / "metric.npz")


def test_bundled_metric_is_small_and_lists_its_training_photos():
    assert METRIC_FILE.stat().st_size < 2e6
    assert len(load_bundled_metric().photo_digests) > 1500


def test_chunked_scatter_equals_numpy_covariance(faces, monkeypatch):
    photos, sketches = (images[:3] for images in faces)
    monkeypatch.setattr(learning, "_VIEWS_PER_CHUNK", 20)
    actual = learning.compute_scatter(sketches, photos)
    images = np.concatenate(list(learning._augment_pairs(sketches, photos, 1)))
    views = np.float64(learning._describe_faces(images)[7])
    sketch, photo = views[::2], views[1::2]
    mean_difference = (photo - sketch).mean(0)
    within = np.cov((photo - sketch).T, bias=True) + 6 * np.outer(mean_difference, mean_difference)
    within += 0.2 * np.diag(within).mean() * np.eye(len(mean_difference))
    np.testing.assert_allclose(actual.mean[7], views.mean(0), atol=1e-5)
    np.testing.assert_allclose(actual.within[7], within, atol=1e-5)
    np.testing.assert_allclose(
        actual.between[7], np.cov((photo + sketch).T / 2, bias=True), atol=1e-5
    )


def test_learning_a_new_style_generalizes_to_held_out_identities(faces):
    photos = faces[0]
    y, x = np.mgrid[:250, :200]
    angles = np.random.default_rng(0).uniform(0, np.pi, (len(photos), 1, 1))
    hatching = np.sin((x * np.cos(angles) + y * np.sin(angles)) / 2)
    sketches = np.uint8(np.clip(photos * 0.6 + 50 + 40 * hatching, 0, 255))
    before = METRIC_FILE.read_bytes(), load_bundled_metric().eigenvectors.copy()
    learned = learn_metric(sketches[:20], photos[:20])
    hits = [(identity_ranks(sketches[20:], photos[20:], m) == 1).sum() for m in (None, learned)]
    assert hits[1] >= hits[0] + 3
    assert learned.photo_digests == load_bundled_metric().photo_digests
    assert METRIC_FILE.read_bytes() == before[0]
    np.testing.assert_array_equal(load_bundled_metric().eigenvectors, before[1])


@pytest.mark.parametrize("counts", [(0, 0), (2, 3)])
def test_learning_rejects_empty_or_unpaired_inputs(faces, counts):
    with pytest.raises(InputError, match="expected one or more pairs"):
        learn_metric(faces[1][: counts[0]], faces[0][: counts[1]])

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from c2f_jax.errors import InputError
from c2f_jax.express import recognizer
from c2f_jax.express.nearest import compute_l1_distances
from c2f_jax.express.pca import fit_basis, make_triangle_indices, project_faces
from c2f_jax.express.recognizer import PAPER, Crop, FaReS
from c2f_jax.recognition import enrol
from c2f_jax.recognition.preprocessing import preprocess_face
from tests.synthetic import make_faces


def compute_reference_features(images, gallery, d):
    """Returns 2DPCA features, from the singular vectors of the stacked rows and columns."""
    centred = np.float64(gallery) - np.mean(gallery, 0)
    rows = np.linalg.svd(np.hstack(list(centred)), full_matrices=False)[0]
    columns = np.linalg.svd(np.vstack(list(centred)), full_matrices=False)[2].T
    spectra = rows.T @ images @ columns
    return np.stack([spectra[:, k - j, j] for k in range(d) for j in range(k + 1)], 1)


def test_triangle_indices_are_in_the_papers_order():
    expected = [(1, 1), (2, 1), (1, 2), (3, 1), (2, 2), (1, 3), (4, 1), (3, 2), (2, 3), (1, 4)]
    np.testing.assert_array_equal(make_triangle_indices(30).T[:10] + 1, expected)
    assert make_triangle_indices(30).shape == (2, 465)


def test_basis_fitted_in_batches_equals_2dpca_up_to_sign():
    images = make_faces(20)[1]
    actual = project_faces(images, fit_basis(np.split(images, [3, 11]), 6))
    np.testing.assert_allclose(
        np.abs(actual), np.abs(compute_reference_features(images, images, 6)), atol=2e-3
    )


def test_fares_equals_crop_2dpca_and_l1():
    faces = [np.stack([preprocess_face(face) for face in images]) for images in make_faces(40)]
    photos, sketches = (images[:, 100:140, 60:90] / 255 for images in faces)
    expected = cdist(
        *(compute_reference_features(x, photos, 6) for x in (sketches, photos)), "cityblock"
    )
    gallery = enrol(faces[0], FaReS(Crop(60, 100, 90, 140), d=6))
    actual = gallery.search(faces[1], top=40)
    np.testing.assert_allclose(
        actual.distances, np.take_along_axis(expected, actual.faces, 1), rtol=1e-3
    )
    assert (np.diff(actual.distances) >= 0).all()


@pytest.mark.parametrize(("count", "size", "features"), [(1, 1, 1), (35, 300, 40), (5, 7, 465)])
def test_l1_distances_equal_scipy(count, size, features):
    rng = np.random.default_rng(count)
    probes, gallery = (np.float32(rng.integers(0, 3, (n, features))) for n in (count, size))
    expected = cdist(probes, gallery, "cityblock")
    np.testing.assert_array_equal(list(compute_l1_distances(probes, gallery)), expected)


def test_spooling_to_disk_does_not_change_the_index(monkeypatch):
    photos = make_faces(40)[0]
    expected = PAPER.build_index(photos).features
    monkeypatch.setattr(recognizer, "_MAX_SPOOL_MEMORY", 1000)
    np.testing.assert_array_equal(PAPER.build_index(iter(photos)).features, expected)


def test_invalid_settings_are_rejected():
    for settings, fragment in (({"d": 161}, "1, 160"), ({"crop": Crop(0, 0, 201, 90)}, "inside")):
        with pytest.raises(InputError, match=fragment):
            FaReS(**settings)

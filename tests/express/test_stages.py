import jax
import numpy as np
import pytest
import skimage.transform
from scipy import ndimage

from c2f_jax.errors import InputError
from c2f_jax.express import canvas
from c2f_jax.express.filter import BLUR, GAIN, express_sketch
from c2f_jax.express.jitter import (
    COLUMN_BOUNDARIES,
    ROW_BOUNDARIES,
    compute_default_d,
    compute_max_d,
    draw_displacements,
    jitter,
)
from c2f_jax.image.conversion import as_bytes, as_float
from tests.synthetic import make_faces


def compute_reference_sketch(photo, blur=BLUR, gain=GAIN):
    sigma = blur * max(photo.shape[:2])
    blurred = ndimage.gaussian_filter(np.float64(photo), (sigma, sigma, 0), truncate=6)
    difference = np.clip(gain * (blurred - photo), 0, 1)
    return ((1 - difference) + difference * photo) @ [0.299, 0.587, 0.114]


@pytest.mark.parametrize(("size", "blur"), [((48, 40), BLUR), ((9, 130), BLUR), ((70, 61), 0.03)])
def test_filter_equals_the_papers_six_steps(size, blur):
    photos = np.random.default_rng(0).random((2, *size, 3), np.float32) ** 2
    expected = [compute_reference_sketch(photo, blur, 2) for photo in photos]
    np.testing.assert_allclose(express_sketch(photos, blur=blur, gain=2), expected, atol=1e-4)


def test_flat_regions_are_white_and_contrast_is_stronger_in_dark_regions():
    photo = np.full((100, 100, 1), 0.8, np.float32)
    photo[:, 50:] = 0.15
    photo[50, [10, 90]] -= 0.1
    sketch = np.asarray(express_sketch(photo))
    assert sketch[10, [10, 90]] == pytest.approx(1, abs=1e-3)
    assert 1 - sketch[50, 90] > 3 * (1 - sketch[50, 10]) > 0
    assert (sketch[10, :50] > 0.999).all()
    assert sketch[10].argmin() == 50
    assert np.isfinite(jax.grad(lambda p: express_sketch(p).sum())(0 * photo)).all()


@pytest.mark.parametrize("photos", [np.ones((2, 8, 8)), np.ones((8, 8, 3), np.int32)])
def test_filter_rejects_an_invalid_shape_or_dtype(photos):
    with pytest.raises(InputError, match="photos"):
        express_sketch(photos)


def test_jitter_equals_a_bilinear_warp():
    sketches = make_faces(3, (61, 47))[1]
    displacements = np.stack([draw_displacements((61, 47), 4, variant=n) for n in range(3)])
    for sketch, shifts, actual in zip(
        sketches, displacements, jitter(sketches, displacements), strict=True
    ):
        axes = []
        cases = (ROW_BOUNDARIES, shifts[:4], 60), (COLUMN_BOUNDARIES, shifts[4:], 46)
        for positions, axis_shifts, last in cases:
            knots = np.array([0, *positions.values(), 1]) * last
            axes.append(np.interp(np.arange(last + 1), knots + np.pad(axis_shifts, 1), knots))
        grid = np.stack(np.meshgrid(*axes, indexing="ij"))
        expected = skimage.transform.warp(sketch, grid, order=1, mode="edge")
        np.testing.assert_allclose(actual, expected, atol=1e-4)


def test_boundary_moves_by_its_displacement():
    sketch = np.ones((101, 81), np.float32)
    sketch[68, 20] = 0
    warped = np.asarray(jitter(sketch, np.array([0, 0, 3, 0, -2, 0, 0])))
    assert warped[71, 18] == pytest.approx(0, abs=1e-4)
    np.testing.assert_array_equal(jitter(sketch, np.zeros(7, int)), sketch)


@pytest.mark.parametrize("size", [(250, 200), (23, 90), (120, 14)])
def test_warp_at_max_d_is_monotonic_and_fixes_the_edges(size):
    signs = 2 * (np.arange(128)[:, None] >> np.arange(7) & 1) - 1
    for axis, ramp in enumerate(np.indices(size, np.float32) + 1):
        warped = np.asarray(256 * jitter(ramp / 256, signs * (compute_max_d(size) - 1)))
        assert (np.diff(warped, axis=axis + 1) > 0).all()
        np.testing.assert_allclose(warped[:, [0, -1], [0, -1]], [[1, size[axis]]] * 128, atol=1e-3)
    with pytest.raises(InputError, match=f"d <= {compute_max_d(size)}"):
        draw_displacements(size, compute_max_d(size) + 1)


def test_displacements_follow_the_papers_formula():
    samples = np.stack([draw_displacements((250, 200), 4, name=str(n)) for n in range(2000)])
    values, counts = np.unique(samples, return_counts=True)
    assert values.tolist() == [-3, -2, -1, 0, 1, 2, 3]
    np.testing.assert_allclose(
        counts / samples.size, np.array([1, 1, 1, 2, 1, 1, 1]) / 8, atol=0.015
    )
    with pytest.raises(InputError, match="d >= 2"):
        draw_displacements((250, 200), 1)


def test_default_d_is_valid_at_every_size_that_can_be_jittered():
    for size in np.random.default_rng(0).integers(23, [200, 5000], (200, 2)).tolist():
        assert 2 <= compute_default_d(tuple(size)) <= compute_max_d(tuple(size))


def test_mixed_sizes_share_one_program_and_equal_the_unpadded_functions():
    cache_sizes = set()
    for size in [(48, 40), (256, 31), (43, 200)]:
        photo, displacements = as_bytes(make_faces(1, size)[0][0]), draw_displacements(size, 3)
        sketch = canvas.sketch_bytes(photo)
        np.testing.assert_allclose(sketch, 255 * compute_reference_sketch(photo / 255), atol=0.52)
        warped = 255 * jitter(as_float(sketch), displacements)
        np.testing.assert_allclose(canvas.jitter_bytes(sketch, displacements), warped, atol=0.52)
        cache_sizes.add((canvas._sketch_canvas._cache_size(), canvas._jitter_canvas._cache_size()))
    assert len(cache_sizes) == 1

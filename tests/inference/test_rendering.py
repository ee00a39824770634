"""Full frames, larger scales, and the transform from a photo to its sketch."""

import numpy as np
import pytest
import skimage.transform
from scipy import ndimage

import c2f_jax
from c2f_jax.faces import find_eyes
from c2f_jax.faces.template import AlignmentTemplate
from c2f_jax.image.geometry import get_standard_eyes
from c2f_jax.inference.regions import find_regions
from c2f_jax.inference.upscaling import merge_detail
from tests.portraits import make_group_photo, make_portrait, measure_difference


@pytest.fixture(scope="module")
def model():
    return c2f_jax.load()


def transform_eyes(transform, eyes):
    return skimage.transform.ProjectiveTransform(transform)(np.reshape(eyes, (2, 2))).ravel()


@pytest.mark.parametrize("scale", [1, 2.5])
@pytest.mark.parametrize(("frame", "aligned"), [("face", False), ("face", True), ("photo", False)])
def test_the_transform_maps_the_photo_to_its_region(frame, aligned, scale):
    photo = ndimage.gaussian_filter(make_portrait(2, 10)[0], (1.5, 1.5, 0))[:480]
    (region,) = find_regions(photo, AlignmentTemplate.make_standard(), frame, scale, aligned)
    resampled = region.small if scale == 1 else region.large
    inverse = skimage.transform.ProjectiveTransform(np.linalg.inv(region.transform))
    expected = skimage.transform.warp(photo, inverse, output_shape=resampled.shape, order=3, cval=1)
    assert measure_difference(resampled, 255 * expected) < 1.5


def test_a_face_equals_sketch_of_the_aligned_photo_with_its_eyes_on_the_template(model):
    photo, eyes = make_portrait(2, 10)
    ((sketch, transform),) = c2f_jax.draw(model, photo, style="line")
    np.testing.assert_array_equal(sketch, model.sketch(c2f_jax.align_faces(photo)[0], style="line"))
    np.testing.assert_allclose(transform_eyes(transform, eyes), get_standard_eyes(), atol=3)
    assert c2f_jax.draw(model, np.zeros((90, 90))) == []


def test_twice_the_size_has_the_same_shading_and_finer_strokes(model):
    photo = make_portrait(2)[0]
    small, large = (c2f_jax.draw(model, photo, scale=n, style="bold")[0].sketch for n in (1, 2))
    assert large.shape == (500, 400)
    downsampled = skimage.transform.downscale_local_mean(large, 2)
    assert np.abs(ndimage.gaussian_filter(downsampled - small, 3)).mean() < 1.5 / 255

    def measure_finest_band(image):
        return np.std(image - ndimage.gaussian_filter(image, 0.7))

    assert measure_finest_band(large) > 1.5 * measure_finest_band(
        skimage.transform.rescale(small, 2, order=3)
    )


def test_a_thinner_outline_is_darkened_and_casts_no_shadow():
    small, large = np.full((60, 60), 0.95, np.float32), np.full((120, 120), 0.95, np.float32)
    small[:, 29:31], large[:, 59:61] = 0.55, 0.55
    ink = 0.95 - merge_detail(small, large)[60]
    assert ink.sum() == pytest.approx(4 * 0.4, rel=0.05)
    assert np.abs(np.delete(ink, slice(57, 63))).max() < 2 / 255


@pytest.mark.parametrize("quarter_turns", [0, 1])
def test_the_full_frame_keeps_every_face_at_its_position(model, quarter_turns):
    photo = np.rot90(make_group_photo(1.2, 1.1)[0], quarter_turns)
    ((sketch, transform),) = c2f_jax.draw(model, photo, frame="photo", style="bold")
    assert np.divide(*sketch.shape) == pytest.approx(np.divide(*photo.shape[:2]), rel=0.01)
    expected = sorted(tuple(transform_eyes(transform, eyes)) for eyes in find_eyes(photo))
    np.testing.assert_allclose(np.sort(find_eyes(sketch), 0), np.sort(expected, 0), atol=5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"scale": 9}, "give 1 to 4"),
        ({"scale": np.nan}, "give 1 to 4"),
        ({"scale": 4, "frame": "photo", "aligned": True}, "megapixels"),
        ({"scale": 2, "method": "mwf"}, "scale of 1"),
        ({"frame": "oval"}, "face, photo"),
        ({"style": "oil", "aligned": True}, "pencil, line, bold, hatched"),
    ],
)
def test_unsupported_options_are_rejected(model, options, message):
    with pytest.raises(c2f_jax.InputError, match=message):
        c2f_jax.draw(model, np.zeros((1500, 1500), np.uint8), **options)

import numpy as np
import pytest
import skimage.data
from PIL import Image

from c2f_jax.data.eyes import read_eyes
from c2f_jax.data.images import read_photo
from c2f_jax.data.sample import load_sample_portrait
from c2f_jax.errors import InputError
from c2f_jax.faces import align_faces, find_eyes
from c2f_jax.faces.detection import find_faces
from c2f_jax.faces.template import AlignmentTemplate
from c2f_jax.image.geometry import Eyes, align_image, get_standard_eyes
from c2f_jax.io.files import find_images
from tests.portraits import make_group_photo, make_portrait, measure_difference


@pytest.mark.parametrize("zoom", [0.5, 1, 1.2, 6])
@pytest.mark.parametrize("angle", [-25, 0, 20])
def test_finds_eyes_at_any_scale_and_rotation(zoom, angle):
    image, truth = make_portrait(zoom, angle)
    (found,) = find_eyes(image)
    assert found.compute_error(truth) < 0.06


def test_faces_are_sorted_largest_first():
    image, eyes = make_group_photo(0.7, 2, 1.2)
    pairs = zip(find_eyes(image), [eyes[1], eyes[2], eyes[0]], strict=True)
    assert max(found.compute_error(truth) for found, truth in pairs) < 0.06


def test_finds_small_face_in_large_image():
    (image, truth), canvas = make_portrait(0.6), np.full((1500, 2000, 3), 90, np.uint8)
    canvas[-len(image) :, -len(image) :] = image
    (found,) = find_eyes(canvas)
    expected = Eyes.from_points(truth.points + 2000 + 1500j - len(image) * (1 + 1j))
    assert found.compute_error(expected) < 0.06


@pytest.mark.parametrize("name", ["cat", "rocket", "coffee", "coins", "gravel", "page", "moon"])
def test_no_false_positives(name):
    assert align_faces(getattr(skimage.data, name)()) == []


@pytest.mark.parametrize("shape", [(1, 1), (3, 900), (900, 30, 3), (250, 200, 3)])
@pytest.mark.parametrize("level", [0, 255])
def test_constant_image_has_no_face(shape, level):
    assert align_faces(np.full(shape, level, np.uint8)) == []


def test_accepts_any_dtype_and_channel_count():
    image, truth = make_portrait()
    grey = np.asarray(Image.fromarray(image).convert("L"))
    opaque = np.dstack([image, np.full_like(grey, 255)])
    for array in (image / 255, image * np.uint16(257), opaque, grey, grey[..., None], image // 6):
        assert find_eyes(array)[0].compute_error(truth) < 0.06
    assert [face.shape for face in align_faces(grey, (125, 100))] == [(125, 100)]
    for invalid in (image[None], image.astype(float), np.zeros((0, 5)), "me.jpg"):
        with pytest.raises(InputError):
            align_faces(invalid)


def test_only_unaligned_crops_are_resampled():
    aligned = load_sample_portrait()
    np.testing.assert_array_equal(align_faces(aligned), [aligned])
    for target in (Eyes(85, 125, 135, 125), Eyes(65, 125, 135, 125), Eyes(60, 80, 100, 85)):
        (face,) = align_faces(align_image(*make_portrait(), target=target))
        assert find_eyes(face)[0].compute_error(get_standard_eyes()) < 0.05


def test_aligns_to_template_estimated_from_photos():
    target = Eyes(40, 50, 88, 50)
    exemplar = align_image(*make_portrait(), (128, 128), target=target)
    template = AlignmentTemplate.from_photos(exemplar[None] / 255)
    (anchors,) = template.find_anchors(image := make_portrait(2, 10)[0])
    assert measure_difference(template.align_face(image, anchors), exemplar) < 8
    assert template.find_anchors(exemplar) == [template.eyes]
    template = AlignmentTemplate.from_photos(load_sample_portrait()[None] / 255)
    assert template == AlignmentTemplate((250, 200), get_standard_eyes())


@pytest.mark.parametrize("quarter_turns", [1, 2, 3])
def test_rotated_photo_gives_upright_face(quarter_turns):
    image = make_portrait(1.5)[0]
    (upright,), (rotated,) = align_faces(image), align_faces(np.rot90(image, quarter_turns))
    assert measure_difference(upright, rotated) < 5


@pytest.mark.parametrize("quarter_turns", [1, 2, 3])
def test_finds_all_faces_in_rotated_group_photo(quarter_turns):
    assert len(find_eyes(np.rot90(make_group_photo(1.2, 1.1)[0], quarter_turns))) == 2


@pytest.mark.slow
def test_finds_all_600_faces_of_crowd():
    crowd = np.tile(make_portrait(0.625)[0][:128, 32:128], (20, 30, 1))
    assert len(find_eyes(crowd)) == 600


@pytest.mark.parametrize("kind", ["photos", "sketches"])
def test_eye_error_on_cuhk(real_data, kind):
    directory = real_data / "unaligned"
    errors = [
        find_eyes(read_photo(directory / name))[0].compute_error(truth)
        for name, truth in read_eyes(directory / "eyes.csv").items()
        if name.startswith(kind)
    ]
    assert max(errors) < 0.04


def test_eye_error_on_london_set(real_data):
    directory = real_data / "everyday/london"
    for name, truth in list(read_eyes(directory / "eyes.csv").items())[::4]:
        assert find_eyes(read_photo(directory / name))[0].compute_error(truth) < 0.04


@pytest.mark.slow
def test_fairface_detection_rate_and_yaw_invariant_scale(real_data):
    found = [find_faces(read_photo(file)) for file in find_images(real_data / "everyday/fairface")]
    assert np.mean([bool(faces) for faces in found]) >= 0.97
    # FairFace's crops have about the same head size at any yaw.
    distances = [[eyes.interocular_distance for eyes in faces[0]] for faces in found if faces]
    pupil_iod, anchor_iod = np.transpose(distances)
    has_yaw = pupil_iod < 0.7 * anchor_iod
    assert has_yaw.sum() > 10
    assert np.median(anchor_iod[has_yaw]) == pytest.approx(np.median(anchor_iod[~has_yaw]), rel=0.2)


def test_face_counts_of_real_portraits(real_data):
    counts = [len(find_eyes(read_photo(file))) for file in find_images(real_data / "portraits")]
    assert counts == [1, 1, 1, 2]


def test_aligned_cufs_crops_are_unchanged(real_data):
    # CUHK is excluded: two of its training pairs are misaligned by over 10 pixels.
    for image in map(read_photo, find_images(real_data / "cufs/xm2vts/test")[::3]):
        np.testing.assert_array_equal(align_faces(image), [image])

"""A run's pairs are aligned, and include no duplicate of a test photo."""

import dataclasses
import functools
import io
import shutil

import numpy as np
import pytest
from PIL import Image

from c2f_jax import InputError
from c2f_jax.data.dataset import Dataset, Example, open_dataset
from c2f_jax.data.images import read_photo
from c2f_jax.faces import align_faces, duplicates
from c2f_jax.faces.template import AlignmentTemplate
from c2f_jax.image.geometry import Eyes, align_image
from c2f_jax.training.config import DataSettings
from c2f_jax.training.splits import split_dataset
from tests.portraits import make_portrait, measure_difference


def make_splits(dataset, **settings):
    return split_dataset(
        dataset, DataSettings(**settings), AlignmentTemplate.make_standard(), as_given=False
    )


def make_pair(name, photo, sketch):
    return Example(str(name), "", functools.partial(tuple, (photo, sketch)))


def reencode_image(image, scale=1.0):
    pil_image = Image.fromarray(image)
    pil_image.resize([round(scale * n) for n in pil_image.size]).save(
        file := io.BytesIO(), "JPEG", quality=95
    )
    return np.asarray(Image.open(file))


def test_a_test_split_of_reencoded_training_photos_is_rejected(toy_data):
    train = open_dataset(toy_data).train
    test = [make_pair(f"copy-{e.name}", *map(reencode_image, e.read())) for e in train[:3]]
    with pytest.raises(InputError, match=r"copy-0.*training photos too"):
        make_splits(Dataset(train, test))


def test_a_few_true_duplicates_are_excluded_by_name(toy_data):
    dataset = open_dataset(toy_data)
    result = make_splits(Dataset(dataset.train, dataset.test * 5 + dataset.train[:1]))
    assert dataset.train[0].name not in {example.name for example in result.training}
    assert len(result.training) == 10
    assert result.notes[0].endswith(f"photos: {dataset.train[0].name}.")


def test_a_val_directory_is_the_validation_split(toy_data, tmp_path):
    shutil.copytree(toy_data / "train", tmp_path / "train")
    shutil.copytree(toy_data / "test", tmp_path / "val")
    result = make_splits(open_dataset(tmp_path))
    assert (len(result.training), [e.name for e in result.validation]) == (
        12,
        ["12", "13", "14", "15"],
    )


@pytest.mark.parametrize(
    ("tint", "targets", "channels"), [(0.95, "auto", ()), (0.5, "auto", (3,)), (0.5, "grey", ())]
)
def test_sketches_keep_only_real_colour(toy_data, tint, targets, channels):
    pairs = [example.read() for example in open_dataset(toy_data).train]
    tinted = [make_pair(i, p, np.uint8(s * [1, 1, tint])) for i, (p, s) in enumerate(pairs)]
    assert (
        make_splits(Dataset(tinted, []), targets=targets).training[0].images()[1].shape[2:]
        == channels
    )


def make_unaligned_pairs(shift=0):
    """Photos of one face at six positions, each with a grey copy that is `shift` pixels lower."""
    positions = [Eyes(60 + 9 * i, 90 + 8 * i, 100 + 12 * i, 95 + 6 * i) for i in range(6)]
    photos = [align_image(*make_portrait(2), target=eyes) for eyes in positions]
    return [make_pair(i, x, np.roll(x[..., 1], shift, 0)) for i, x in enumerate(photos)]


def test_unaligned_pairs_are_aligned_together():
    result, expected = (
        make_splits(Dataset(make_unaligned_pairs(), []), validation_share=0),
        align_image(*make_portrait(2)),
    )
    assert result.template == AlignmentTemplate.make_standard()
    for photo, sketch in (example.images() for example in result.training):
        assert measure_difference(photo[90:180, 60:140], expected[90:180, 60:140]) < 8
        assert measure_difference(photo[..., 1], sketch) < 1


def test_unregistered_pairs_are_rejected_by_name():
    dataset = Dataset(make_unaligned_pairs()[:4] + make_unaligned_pairs(30)[4:], [])
    with pytest.raises(InputError, match="sketch of 4, 5 have their eyes"):
        make_splits(dataset, validation_share=0)
    assert len(make_splits(dataset, validation_share=0, aligned=True).training) == 6


@pytest.mark.slow
def test_cufsf_keeps_its_own_alignment(real_data):
    result = make_splits(dataclasses.replace(open_dataset(real_data / "cufsf"), test=[]))
    assert (len(result.training), len(result.validation)) == (230, 20)
    assert not any(example.alignment for example in result.training)
    assert result.template.eyes.compute_error(Eyes(65, 113, 139, 112)) < 0.05


def test_real_duplicates_are_detected_and_other_people_are_not(real_data):
    examples = open_dataset(real_data / "cufs/cuhk").train
    hash_bits = duplicates.compute_hash_bits(
        fingerprints := duplicates.compute_fingerprints(examples, faces=True)
    )
    np.testing.assert_array_equal(
        duplicates.find_duplicates(fingerprints, hash_bits), np.eye(len(examples))
    )
    names = [example.name for example in examples]
    for file in sorted((real_data / "unaligned/photos").iterdir())[::3]:
        photo = read_photo(file)
        forms = photo, reencode_image(photo, 0.5), align_faces(photo)[0]
        form_fingerprints = np.stack(
            [duplicates.compute_fingerprint(form, face=True) for form in forms]
        )
        assert (
            np.argwhere(duplicates.find_duplicates(form_fingerprints, hash_bits))[:, 1].tolist()
            == [names.index(file.stem)] * 3
        )

import dataclasses
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from c2f_jax import InputError
from c2f_jax.data.dataset import Example, get_common_size, open_dataset, split_validation
from c2f_jax.data.pairing import index_by_identity, parse_identity


def write_pairs(directory, photos, sketches, size=(8, 6)):
    """Writes constant images. `photos` and `sketches` map file names to grey levels."""
    for kind, files in (("photos", photos), ("sketches", sketches)):
        for name, level in files.items():
            (directory / kind / name).parent.mkdir(parents=True, exist_ok=True)
            Image.new("L", size, level).save(directory / kind / name)
    return directory


def test_cuhk_file_names_are_paired(tmp_path):
    photos = {"f-005-01.jpg": 10, "f1-005-01.jpg": 60, "m-008-01.jpg": 110, "m1-041-01.JPG": 160}
    sketches = {"F2-005-01-sz1.jpg": 10, "f1-005-01-sz1.jpg": 60, "M2-008-01-sz1.jpg": 110}
    dataset = open_dataset(write_pairs(tmp_path, photos, sketches | {"m1-041-01-sz1.jpg": 160}))
    assert [e.name for e in dataset.train] == ["f-005-01", "f1-005-01", "m-008-01", "m1-041-01"]
    for photo, sketch in (example.images() for example in dataset.train):
        np.testing.assert_array_equal(photo[..., 0], sketch)


def test_identity_ignores_only_case_extension_and_unicode_form():
    composed, decomposed = Path("A/Zo\u00eb v1.2.JPG"), Path("a/zoe\u0308 v1.2.png")
    assert parse_identity(composed) == parse_identity(decomposed)
    assert len({parse_identity(Path(n)) for n in ("1.png", "01.png", "a/1.png", "1.2.png")}) == 4


def test_identity_ignores_the_kind_of_space():
    names = ("a b/Anna B.png", "a\xa0b/Anna\xa0B.png", "a b/Anna\u202fB\u200b.png")
    assert {parse_identity(Path(name)) for name in names} == {"a b/anna b"}


@pytest.mark.parametrize("side", ["photos", "sketches"])
def test_file_replaced_after_its_digest_is_rejected_by_every_copy(tmp_path, side):
    (example,) = open_dataset(write_pairs(tmp_path, {"a.png": 0}, {"a.png": 9})).train
    copy = dataclasses.replace(example, style="line")
    summary = example.summary
    write_pairs(tmp_path, {"a.png": 0}, {"a.png": 9})  # Equal pixels are accepted.
    assert (copy.images()[1] == 9).all()
    Image.new("L", (8, 6), 10).save(tmp_path / side / "a.png")
    for read in (example.read, copy.images, dataclasses.replace(copy, reverse=True).images):
        with pytest.raises(InputError, match=rf"{side}.a\.png changed"):
            read()
    assert open_dataset(tmp_path).train[0].summary != summary


def test_copy_with_another_reader_is_verified_separately(tmp_path):
    (example,) = open_dataset(write_pairs(tmp_path, {"a.png": 0}, {"a.png": 9})).train
    summary, (photo, sketch) = example.summary, map(np.copy, example.read())
    swapped = dataclasses.replace(example, read=lambda: (sketch, photo))
    assert swapped.summary != summary
    photo[0, 0] = 1
    with pytest.raises(InputError, match="the sketch of a changed"):
        swapped.images()


def test_index_by_identity_removes_the_suffix(tmp_path):
    files = [tmp_path / "a/1.2_fake_B.png", tmp_path / "F2-005-01_fake_B.png"]
    expected = {"a/1.2": files[0], "f-005-01": files[1]}
    assert index_by_identity(files, tmp_path, "_fake_B") == expected


def test_unpaired_files_are_listed(tmp_path):
    write_pairs(
        tmp_path, {"a.png": 0, "b.png": 1, "c.png": 2}, {"a.png": 0, "c.png": 2, "d.png": 3}
    )
    with pytest.raises(
        InputError, match=r"no sketch for photos.b\.png.*no photo for sketches.d\.png"
    ):
        open_dataset(tmp_path)


def test_ambiguous_files_are_listed(tmp_path):
    with pytest.raises(InputError, match=r"ambiguous.*a\.jpg and a\.png"):
        open_dataset(write_pairs(tmp_path, {"a.png": 0, "a.jpg": 1}, {"a.png": 0}))


def test_equal_names_in_different_subsets_are_distinct(tmp_path, toy_data):
    for subset in ("ar", "xm2vts"):
        shutil.copytree(toy_data, tmp_path / subset)
    (tmp_path / "notes").mkdir()
    dataset = open_dataset(tmp_path)
    assert (len({e.name for e in dataset.train}), len(dataset.test)) == (24, 8)
    assert {e.subset for e in dataset.test} == {"ar", "xm2vts"}


def test_empty_directory_error_names_the_expected_layout(tmp_path):
    with pytest.raises(InputError, match="photos/ and sketches/"):
        open_dataset(tmp_path)


def test_mismatched_sizes_are_listed(tmp_path):
    write_pairs(tmp_path, {"a.png": 0, "b.png": 1}, {"a.png": 0, "b.png": 1})
    write_pairs(tmp_path, {"c.png": 2}, {"c.png": 2}, size=(9, 9))
    with pytest.raises(InputError, match="8x6, but not c;"):
        get_common_size(open_dataset(tmp_path).train)
    write_pairs(tmp_path, {}, {"a.png": 0}, size=(9, 9))
    with pytest.raises(InputError, match="photo of a is 8x6 and its sketch 9x9"):
        get_common_size(open_dataset(tmp_path).train)


def test_validation_is_stable_and_shares_no_photo_with_training(tmp_path):
    files = {f"{n}.png": n // 2 for n in range(20)}  # every photo is there twice
    examples = open_dataset(write_pairs(tmp_path, files, files)).train
    train, validation = split_validation(examples, 0.2)
    assert 4 <= len(validation) == 20 - len(train) <= 8
    assert not {e.photo_digest for e in train} & {e.photo_digest for e in validation}
    assert set(split_validation(examples[::-1], 0.2)[1]) == set(validation)
    assert split_validation(examples[:1], 0.5) == (examples[:1], [])


def test_cufs_split_sizes(real_data):
    dataset = open_dataset(real_data / "cufs")
    assert (len(dataset.train), len(dataset.test)) == (268, 338)


def test_misnamed_splits_are_rejected(tmp_path):
    for split in ("training", "testing"):
        write_pairs(tmp_path / split, {"a.png": 0}, {"a.png": 0})
    with pytest.raises(InputError, match="name its splits train/ and test/"):
        open_dataset(tmp_path)
    write_pairs(tmp_path / "training" / "train", {"b.png": 0}, {"b.png": 0})
    with pytest.raises(InputError, match="in itself and in train/"):
        open_dataset(tmp_path / "training")


def test_person_is_the_identity_of_the_full_stem():
    identities = [Example(name, "", None).identity for name in ("ar/J.Smith", "cuhk/F2-005-01-sz1")]
    assert identities == [parse_identity(Path("j.smith.jpg")), parse_identity(Path("f-005-01.jpg"))]
    assert identities[0] == "j.smith"

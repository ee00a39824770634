"""pix2pix's layouts give the same dataset as the same pairs in photos/ and sketches/."""

import shutil

import numpy as np
import pytest

from c2f_jax.data.dataset import open_dataset, open_photos, split_validation
from c2f_jax.errors import InputError
from tests.portraits import save_image

SPLITS = {"train": ["10", "2", "B", "a", "x/1.5", "a-1"], "val": ["3"], "test": ["2", "4"]}
PATTERNS = {
    "native": ("{split}/photos", "{split}/sketches"),
    "suffixed": ("{split}A", "{split}B"),
    "nested": ("A/{split}", "B/{split}"),
    "combined": ("{split}",),
}


def write_dataset(root, form, splits=SPLITS):
    """Writes the same random pairs in the directories of `PATTERNS[form]`."""
    rng = np.random.default_rng(0)
    for split, names in splits.items():
        for name in names:
            pair = rng.integers(0, 256, (2, 6, 8, 3), np.uint8)
            images = [np.hstack(pair)] if form == "combined" else pair
            for pattern, image in zip(PATTERNS[form], images, strict=True):
                save_image(root / pattern.format(split=split) / f"{name}.png", image)
    return root


@pytest.mark.parametrize("subsets", [[""], ["ar", "cuhk"]])
@pytest.mark.parametrize(
    ("form", "layout"),
    [
        ("suffixed", "auto"),
        ("nested", "auto"),
        ("combined", "side_by_side"),
        ("native", "side_by_side"),
        ("suffixed", "side_by_side"),
    ],
)
def test_layout_equals_the_native_one(tmp_path, form, layout, subsets):
    for subset in subsets:
        write_dataset(tmp_path / "expected" / subset, "native")
        write_dataset(tmp_path / "actual" / subset, form)
    expected = open_dataset(tmp_path / "expected")
    actual = open_dataset(tmp_path / "actual", layout)
    assert actual == expected
    assert [len(x) // len(subsets) for x in vars(actual).values()] == [6, 2, 1, 0]
    assert split_validation(actual.train, 0.3) == split_validation(expected.train, 0.3)
    for split, examples in vars(actual).items():
        for first, second in zip(examples, vars(expected)[split], strict=True):
            assert first.summary == second.summary
            np.testing.assert_equal(first.read(), second.read())


def test_subsets_named_a_and_b_are_not_sides(tmp_path):
    for subset in "AB":
        write_dataset(tmp_path / subset, "native")
    assert [e.name for e in open_dataset(tmp_path).validation] == ["A/3", "B/3"]


def test_side_by_side_files_without_splits_are_all_training(tmp_path):
    write_dataset(tmp_path, "combined")
    dataset = open_dataset(tmp_path / "train", "side_by_side")
    assert (dataset.train, dataset.test) == (open_dataset(tmp_path, "side_by_side").train, [])


def test_side_by_side_files_without_the_setting_name_it(tmp_path):
    with pytest.raises(InputError, match=r"data\.layout=side_by_side.*--layout=side_by_side"):
        open_dataset(write_dataset(tmp_path, "combined"))
    with pytest.raises(InputError, match="choose one of auto, side_by_side"):
        open_dataset(tmp_path, "aligned")


def test_odd_width_is_rejected(tmp_path):
    save_image(tmp_path / "a.png", np.zeros((4, 9), np.uint8))
    with pytest.raises(InputError, match=r"a\.png is 9 pixels wide"):
        open_dataset(tmp_path, "side_by_side").train[0].read()


@pytest.mark.parametrize("form", PATTERNS)
def test_misnamed_split_is_rejected(tmp_path, form):
    write_dataset(tmp_path, form, {"train": ["1"], "testing": ["2"]})
    with pytest.raises(InputError, match="has a split testing"):
        open_dataset(tmp_path, "side_by_side")


def test_unpaired_files_and_missing_sides_are_named(tmp_path):
    write_dataset(tmp_path, "suffixed")
    (tmp_path / "valB/3.png").rename(tmp_path / "valB/5.png")
    with pytest.raises(InputError, match=r"no sketch for valA.3\.png, and no photo for valB.5"):
        open_dataset(tmp_path)
    shutil.rmtree(tmp_path / "valA")
    with pytest.raises(InputError, match="valA is not a directory"):
        open_dataset(tmp_path)


def test_unpaired_photos_exclude_the_sketches_and_the_test_split(tmp_path):
    assert open_photos(write_dataset(tmp_path, "nested")).photos == open_dataset(tmp_path).train

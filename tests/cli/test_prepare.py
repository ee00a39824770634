import numpy as np
import pytest
from PIL import Image

from c2f_jax.data.dataset import open_dataset
from c2f_jax.data.eyes import read_eyes
from c2f_jax.data.images import read_photo
from c2f_jax.data.sample import load_sample_portrait
from c2f_jax.image.geometry import Eyes, align_image
from tests.portraits import make_group_photo, make_portrait, measure_difference, save_image

HEADER = "file;left_x;left_y;right_x;right_y\n"
GRADIENT = np.arange(90, dtype=np.uint8) + np.zeros((80, 1), np.uint8)


@pytest.fixture
def source(tmp_path):
    exif = Image.Exif()
    exif[274] = 6
    save_image(tmp_path / "raw/photos/a.JPG", np.rot90(make_portrait(2, 10)[0]), exif=exif)
    save_image(tmp_path / "raw/sketches/a.png", make_portrait()[0][..., 1])
    return tmp_path / "raw"


def test_raw_pairs_become_a_dataset(c2f, source, tmp_path):
    assert c2f("prepare", input=source, output=tmp_path / "data").status == 0
    (example,) = open_dataset(tmp_path / "data").train
    photo, sketch = example.images()
    table = read_eyes(tmp_path / "data/eyes.csv")
    for name, result, (image, truth) in (
        ("photos/a.JPG", photo[..., 1], make_portrait(2, 10)),
        ("sketches/a.png", sketch, make_portrait()),
    ):
        assert table[name].compute_error(truth) < 0.06
        assert measure_difference(result, align_image(image, table[name])[..., 1]) < 2
    sheet = read_photo(tmp_path / "data/contact-sheet.jpg")
    assert measure_difference(sheet[:187, :150], Image.fromarray(photo).resize((150, 187))) < 6


@pytest.mark.parametrize("sides", [("trainA", "trainB"), ("A/train", "B/train")])
def test_pix2pix_directories_are_paired(c2f, source, tmp_path, sides):
    for old, new in zip(("photos", "sketches"), sides, strict=True):
        (source / new).parent.mkdir(exist_ok=True)
        (source / old).rename(source / new)
    save_image(source / sides[1] / "b.png", make_portrait()[0])
    outcome = c2f("prepare", input=source, output=tmp_path / "data")
    assert outcome.status == 0
    assert f"Unpaired (1): {sides[1]}/b.png" in outcome.err
    assert "Complete pairs: 1." in outcome.err


def test_side_by_side_halves_equal_separate_files(c2f, tmp_path):
    pair = make_portrait(angle=10)[0], make_portrait()[0][..., [1, 1, 1]]
    for side, image in zip(("photos", "sketches"), pair, strict=True):
        save_image(tmp_path / "separate/train" / side / "a.png", image)
    save_image(tmp_path / "combined/train/a.png", np.hstack(pair))
    for name in ("separate", "combined"):
        paths = {"input": tmp_path / name, "output": tmp_path / f"{name}-aligned"}
        outcome = c2f("prepare", **paths, layout="side_by_side")
        assert (outcome.status, "Complete pairs: 1." in outcome.err) == (0, True)
    (expected,) = open_dataset(tmp_path / "separate-aligned").train
    (actual,) = open_dataset(tmp_path / "combined-aligned", "side_by_side").train
    assert (actual, actual.summary) == (expected, expected.summary)
    outcome = c2f("prepare", input=tmp_path / "combined", output=tmp_path / "cropped")
    assert "--layout=side_by_side" in outcome.err


def test_eyes_table_fixes_one_half(c2f, tmp_path):
    ramp = np.tile(np.arange(256, dtype=np.uint8), (256, 1))
    save_image(tmp_path / "raw/a.png", np.hstack([make_portrait()[0][..., 1], ramp]))
    flags = {"input": tmp_path / "raw", "output": tmp_path / "data", "layout": "side_by_side"}
    assert c2f("prepare", **flags).is_rejected("a.png/right", "no face")
    table = tmp_path / "data/eyes.csv"
    table.write_text(table.read_text().replace("a.png/right,,,,", "a.png/right,90,99,150,101"))
    assert c2f("prepare", **flags, eyes=table).status == 0
    expected = align_image(ramp, Eyes(90, 99, 150, 101))
    np.testing.assert_array_equal(read_photo(tmp_path / "data/a.png")[:, 200:, 0], expected)


def test_prepare_is_idempotent(c2f, tmp_path):
    save_image(tmp_path / "raw/a.png", make_portrait()[0])
    save_image(tmp_path / "raw/b.png", load_sample_portrait())
    assert c2f("prepare", input=tmp_path / "raw", output=tmp_path / "1").status == 0
    assert c2f("prepare", input=tmp_path / "1", output=tmp_path / "2").status == 0
    np.testing.assert_array_equal(*(read_photo(tmp_path / n / "a.png") for n in "12"))
    np.testing.assert_array_equal(read_photo(tmp_path / "2/b.png"), load_sample_portrait())


def test_eyes_table_fixes_failed_detection(c2f, source):
    save_image(source / "ramp.png", GRADIENT)
    output = source / "data"
    assert c2f("prepare", input=source, output=output).is_rejected("ramp.png", "no face", "--eyes")
    table = output / "eyes.csv"
    corrected = table.read_text().replace("ramp.png,,,,", "ramp.png,30,40,60,41")
    table.write_text(corrected)
    outcome = c2f("prepare", input=source, output=output, eyes=table)
    assert (outcome.status, len(outcome.out.splitlines())) == (0, 3)
    expected = align_image(GRADIENT, Eyes(30, 40, 60, 41))
    np.testing.assert_array_equal(read_photo(output / "ramp.png")[..., 0], expected)
    assert table.read_text() == corrected
    c2f("prepare", input=source, output=output)
    assert (output / "eyes.1.csv").read_text() == corrected


def test_table_in_input_directory_is_used_and_validated(c2f, source, tmp_path):
    rows = HEADER + "Photos\\A.jpg;10,5;20;90;20\n"
    (source / "eyes.csv").write_text(rows + "missing.jpg;1;2;30;4")
    assert c2f("prepare", input=source, output=tmp_path / "data").is_rejected("missing.jpg")
    (source / "eyes.csv").write_text(rows)
    assert c2f("prepare", input=source, output=tmp_path / "data").status == 0
    table = read_eyes(tmp_path / "data/eyes.csv")
    assert table["photos/a.JPG"] == Eyes(10.5, 20, 90, 20)
    assert table["sketches/a.png"].compute_error(make_portrait()[1]) < 0.06


def test_copies_manifest_and_preserves_user_contact_sheet(c2f, source, tmp_path):
    (source / "manifest.csv").write_text("File;Identity\n./photos/a.jpg;Ann\n")
    user_file = save_image(tmp_path / "data/contact-sheet.jpg", GRADIENT).read_bytes()
    for _ in range(2):
        assert "contact-sheet-2.jpg" in c2f("prepare", input=source, output=tmp_path / "data").err
    assert (tmp_path / "data/manifest.csv").read_text() == "file,identity\nphotos/a.png,ann\n"
    assert (tmp_path / "data/contact-sheet.jpg").read_bytes() == user_file


def test_aligns_largest_face_at_custom_size(c2f, tmp_path):
    image, eyes = make_group_photo(0.8, 1.3)
    file = save_image(tmp_path / "two.png", image)
    outcome = c2f("prepare", input=file, output=tmp_path / "data", size="96x120")
    assert "2 faces" in outcome.err
    expected = align_image(image, eyes[1], (120, 96))
    assert measure_difference(read_photo(tmp_path / "data/two.png"), expected) < 8


def test_rejects_invalid_flags(c2f, source, tmp_path):
    assert c2f("prepare", input=source, output=source).is_rejected("originals")
    assert c2f("prepare", input=source, output=tmp_path / "data", size="big").is_rejected("--size")
    assert c2f("prepare", input=source, output=tmp_path / "data", eyes="1,2,3,4").is_rejected(
        "--eyes"
    )
    assert not (tmp_path / "data").exists()

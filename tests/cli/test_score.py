import json
import os
import shutil

import numpy as np
import pytest
from PIL import Image

from c2f_jax.data.images import write_image
from c2f_jax.experiments.directories import compute_mean_sketch, match_files
from c2f_jax.io.failures import FailureLog
from c2f_jax.metrics.nlda import best_rate, nlda
from c2f_jax.metrics.suite import METRICS, score
from tests.metrics.samples import SIZE, make_sample_pairs


@pytest.fixture
def directories(tmp_path):
    for directory, images in zip(("input", "reference"), make_sample_pairs(), strict=True):
        for index, image in enumerate(images):
            write_image(tmp_path / directory / f"{index}.png", image)
    return {"input": tmp_path / "input", "reference": tmp_path / "reference"}


def test_reports_what_the_functions_compute(c2f, directories, monkeypatch):
    monkeypatch.setattr("c2f_jax.experiments.scoring._MAX_CHUNK_SIZE", 2)
    images, references = make_sample_pairs()
    result = c2f("score", "--json", **directories)
    record = json.loads(result.out)
    assert (result.status, record["pairs"], record["failed"]) == (0, 5, [])
    heading, _, row = c2f("score", **directories).out.splitlines()[:3]
    cells = dict(zip(*(map(str.strip, line.split("|")) for line in (heading, row)), strict=True))
    for name, values in score(images, references).items():
        assert [record["images"][f"{index}.png"][name] for index in range(5)] == pytest.approx(
            values
        )
        assert record["means"][name] == pytest.approx(values.mean())
        label = next(metric.label for metric in METRICS if metric.name == name)
        assert cells[label] == f"{values.mean():.4f}"
    assert record["nlda"]["rate"] == pytest.approx(best_rate(nlda(references, images))[0])


def test_pairs_by_name_regardless_of_format(c2f, directories):
    before = json.loads(c2f("score", "--json", **directories).out)["means"]
    sketches, references = directories.values()
    (sketches / "0.png").rename(sketches / "f-005-01.png")
    Image.open(references / "0.png").convert("RGB").save(references / "F2-005-01-sz1.BMP")
    (references / "0.png").unlink()
    assert json.loads(c2f("score", "--json", **directories).out)["means"] == pytest.approx(before)


def test_references_with_no_sketch_are_counted(c2f, directories):
    for name in ("1.png", "3.png"):
        (directories["input"] / name).unlink()
    result = c2f("score", **directories)
    assert result.status == 0
    assert "Pairs scored: 3\nReferences that a directory lacks: 2" in result.out
    assert "No NLDA: it needs 4" in result.out
    record = json.loads(c2f("score", "--json", **directories).out)
    assert record["references_without_sketch"] == ["1.png", "3.png"]


def resize_files(*files):
    for file in files:
        Image.open(file).resize((80, 90)).save(file)


@pytest.mark.parametrize(
    ("corrupt", "fragments"),
    [
        (
            lambda sketch, _: resize_files(sketch),
            ["input/2.png is 80x90", "reference/2.png is 86x101"],
        ),
        (resize_files, ["input/2.png is 80x90", "most are 86x101"]),
        (lambda sketch, _: sketch.unlink() or sketch.symlink_to("missing"), ["input/2.png"]),
        (lambda _, reference: reference.unlink(), ["input/2.png has no reference"]),
        (lambda sketch, _: sketch.write_text("no image"), ["input/2.png cannot be read"]),
        (lambda _, reference: reference.write_bytes(b""), ["reference/2.png cannot be read"]),
        (
            lambda _, reference: Image.new("L", (86, 101)).save(reference),
            ["reference/2.png is blank"],
        ),
    ],
)
def test_an_invalid_pair_is_named_counted_and_fails_the_command(
    c2f, directories, corrupt, fragments
):
    corrupt(*(directory / "2.png" for directory in directories.values()))
    result = c2f("score", **directories)
    assert result.is_rejected(*fragments)
    assert "are in no mean: 1" in result.out
    record = json.loads(c2f("score", "--json", **directories).out)
    assert (record["pairs"], record["failed"]) == (4, ["2.png"])
    expected = np.delete(score(*make_sample_pairs(), metrics=METRICS[:1])["ssim"], 2).mean()
    assert record["means"]["ssim"] == pytest.approx(expected)


@pytest.mark.parametrize("side", ["input", "reference"])
def test_an_empty_or_missing_directory_is_named(c2f, directories, side):
    shutil.rmtree(directories[side])
    assert c2f("score", **directories).is_rejected(directories[side], "is not a")
    directories[side].mkdir()
    assert c2f("score", **directories).is_rejected(directories[side], "no images")


def test_nothing_is_printed_when_nothing_can_be_scored(c2f, directories):
    resize_files(*directories["input"].iterdir())
    result = c2f("score", **directories)
    assert (result.status, result.out, result.err.count("save both at one size")) == (1, "", 5)
    for file in list(directories["input"].iterdir()):
        file.rename(file.with_stem(f"fake_{file.stem}"))
    assert c2f("score", **directories).is_rejected("no reference for fake_0.png", "fake_4.png")


def test_small_images_list_the_skipped_metrics(c2f, tmp_path):
    directories = {side: tmp_path / side for side in ("input", "reference")}
    for directory in directories.values():
        write_image(directory / "a.png", np.eye(12))
    record = json.loads(c2f("score", "--json", **directories).out)
    assert record["means"]["ssim"] == pytest.approx(1)
    assert record["skipped"].keys() == {"vif", "vifp", "scoot", "nlda"}


@pytest.mark.parametrize("flag", ["input", "photos"])
def test_the_reference_directory_is_rejected_as_an_input(c2f, directories, tmp_path, flag):
    (tmp_path / "link").symlink_to(directories["reference"])
    for path in (directories["reference"], tmp_path / "input/../reference", tmp_path / "link"):
        result = c2f("score", **directories | {flag: path})
        assert result.is_rejected(path / "0.png", "same file", "--reference")
        assert not result.out


@pytest.mark.parametrize("make_link", [os.symlink, os.link])
def test_a_link_to_its_reference_is_rejected(c2f, directories, make_link):
    sketch, reference = (directory / "2.png" for directory in directories.values())
    sketch.unlink()
    make_link(reference, sketch)
    assert c2f("score", **directories).is_rejected(sketch, "same file")


@pytest.fixture
def pix2pix_results(directories, tmp_path):
    """The files of `directories` in the layout of pix2pix's test.py, with inverted photos."""
    for side, suffix in {"input": "fake_B", "reference": "real_B"}.items():
        for file in directories[side].iterdir():
            image = Image.open(file).convert("RGB")
            write_image(tmp_path / f"images/{file.stem}_{suffix}.png", np.asarray(image))
    for index, image in enumerate(make_sample_pairs()[1]):
        write_image(tmp_path / f"images/{index}_real_A.png", 1 - image)
    return tmp_path / "images"


def test_pix2pix_results_score_as_separate_directories_do(c2f, directories, pix2pix_results):
    expected = json.loads(c2f("score", "--json", **directories).out)
    for flags in ({}, {"reference": pix2pix_results}, {"reference": directories["reference"]}):
        result = c2f("score", "--json", input=pix2pix_results, **flags)
        record = json.loads(result.out)
        assert result.status == 0
        assert list(record["images"]) == [f"{index}_fake_B.png" for index in range(5)]
        assert list(record["images"].values()) == list(expected["images"].values())
        assert record | {"images": None} == expected | {"images": None}


def test_pix2pix_results_supply_the_photos_and_the_training_sketches(pix2pix_results):
    files = match_files([pix2pix_results], pix2pix_results, pix2pix_results, FailureLog())
    assert files.groups == {
        pix2pix_results / f"{index}_real_B.png": {
            "images": pix2pix_results / f"{index}_fake_B.png",
            "grey-photo": pix2pix_results / f"{index}_real_A.png",
        }
        for index in range(5)
    }
    expected = make_sample_pairs()[1].mean(0) * 255
    np.testing.assert_allclose(compute_mean_sketch(pix2pix_results, SIZE), expected, atol=0.5)


def test_incomplete_pix2pix_results_are_reported(c2f, pix2pix_results):
    for name in ("1_real_B.png", "2_fake_B.png"):
        (pix2pix_results / name).unlink()
    result = c2f("score", "--json", input=pix2pix_results)
    record = json.loads(result.out)
    assert result.is_rejected("1_fake_B.png has no reference")
    assert (record["pairs"], record["references_without_sketch"]) == (3, ["2_real_B.png"])
    for file in list(pix2pix_results.glob("*_real_A.png")):
        file.unlink()
    assert c2f("score", input=pix2pix_results, photos=pix2pix_results).is_rejected("*_real_A")
    for file in list(pix2pix_results.glob("*_real_B.png")):
        file.unlink()
    assert c2f("score", input=pix2pix_results).is_rejected("needs --reference", pix2pix_results)


def test_a_missing_weights_file_is_named(c2f, directories, tmp_path):
    pytest.importorskip("safetensors")
    assert c2f("score", vgg=tmp_path, **directories).is_rejected(tmp_path / "model.safetensors")


@pytest.mark.slow
@pytest.mark.usefixtures("optimised")
def test_published_sketches_get_their_known_scores(c2f, real_data):
    reference = real_data / "cufs/cuhk/test/sketches"
    result = c2f("score", "--json", input=real_data / "published/sca-gan", reference=reference)
    record = json.loads(result.out)
    assert (record["pairs"], len(record["references_without_sketch"])) == (54, 46)
    expected = {"ssim": 0.608, "fsim": 0.758, "scoot": 0.664}
    assert {name: record["means"][name] for name in expected} == pytest.approx(expected, abs=0.003)

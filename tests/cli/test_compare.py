"""`score` with several directories."""

import base64
import json
import shutil
from xml.etree import ElementTree

import numpy as np
import pytest
from scipy import stats

from c2f_jax.data.images import read_sketch, write_image
from tests.experiments.test_evaluate import MARKUP_NAME, ReportParser
from tests.metrics.oracles import compute_ssim
from tests.synthetic import make_faces

MATHTEXT_NAME = "_$x^$[1]画"  # Matplotlib would hide it, parse it, and lack its last glyph.


@pytest.fixture
def root(tmp_path):
    photos, sketches = make_faces(12, (18, 16))
    noise = np.random.default_rng(0).normal(0, 0.1, sketches.shape)
    sets = {"artist": sketches, "photos": photos, "others": make_faces(3, (18, 16), seed=1)[1]}
    sets |= {"a/out": sketches + noise / 3, "b/out": sketches + noise}
    for directory, images in sets.items():
        for index, image in enumerate(images):
            write_image(tmp_path / directory / f"{index}.png", image.clip(0, 1))
    return tmp_path


def run_score(c2f, root, *inputs, **flags):
    input_flags = (f"--input={root / name}" for name in inputs)
    return c2f("score", *input_flags, reference=root / "artist", **flags)


def read_images(directory, indices):
    return np.array([read_sketch(directory / f"{index}.png") for index in indices])


def test_rows_are_paired_on_the_identities_that_all_directories_have(c2f, root):
    (root / "b/out/0.png").unlink()
    flags = {"photos": root / "photos", "train_sketches": root / "others"}
    result = run_score(c2f, root, "a/out", "b/out", json=True, **flags)
    record = json.loads(result.out)
    assert (result.status, record["references_without_sketch"]) == (0, ["0.png"])
    directories = {"a/out": "a/out", "b/out": "b/out", "grey-photo": "photos"}
    sketches = {row: read_images(root / name, range(1, 12)) for row, name in directories.items()}
    sketches["mean-sketch"] = np.rint([read_images(root / "others", range(3)).mean(0)] * 11)
    targets = read_images(root / "artist", range(1, 12)) / 255
    expected = {k: np.array(list(map(compute_ssim, x / 255, targets))) for k, x in sketches.items()}
    assert list(record["rows"]) == list(expected)
    for row, values in expected.items():
        assert record["rows"][row]["means"]["ssim"] == pytest.approx(values.mean(), abs=1e-4)
    changes = expected["b/out"] - expected["a/out"]
    interval = stats.bootstrap([changes], np.mean, method="percentile", rng=1).confidence_interval
    change = record["rows"]["b/out"]["change_from_first"]["ssim"]
    assert list(change.values()) == pytest.approx(
        [changes.mean(), *interval], abs=changes.std() / 10
    )
    assert record["rows"]["grey-photo"]["means"]["rank_1"] == 1
    assert f"{change['mean']:+.4f} ±" in run_score(c2f, root, "a/out", "b/out").out


@pytest.mark.filterwarnings("error:Glyph")
@pytest.mark.parametrize("with_photos", [False, True])
def test_the_report_shows_every_directory_and_keeps_its_name_as_text(c2f, root, with_photos):
    names = [MARKUP_NAME, MATHTEXT_NAME, "photo"]
    for name in names:
        shutil.copytree(root / "a/out", root / name)
    flags = {"photos": root / "photos"} if with_photos else {}
    assert run_score(c2f, root, *names, output=root / "report", **flags).status == 0
    page, text = (
        ReportParser(root / "report/report.html"),
        (root / "report/report.html").read_text(),
    )
    assert all(f"{name}" in page.text for name in (*names, f"Paired changes from {MARKUP_NAME}"))
    assert all(source.startswith("data:image/") for source in page.sources)
    assert ("<th>photo</th>" in text, "grey-photo" in text) == (with_photos, with_photos)
    (curves,) = (source for source in page.sources if "svg" in source[:20])
    legend = "".join(ElementTree.fromstring(base64.b64decode(curves.split(",")[1])).itertext())
    assert MARKUP_NAME in legend
    assert MATHTEXT_NAME in legend
    methods = json.loads((root / "report/metrics.json").read_text())["methods"]
    assert list(methods)[:3] == [MARKUP_NAME, MATHTEXT_NAME, f"{root.name}/photo"]


def test_an_invalid_file_removes_its_identity_from_every_row(c2f, root):
    (root / "b/out/3.png").write_text("no image")
    result = run_score(c2f, root, "a/out", "b/out", json=True)
    assert result.is_rejected("b/out/3.png")
    assert [len(row["images"]) for row in json.loads(result.out)["rows"].values()] == [11, 11]


def test_invalid_inputs_and_outputs_are_rejected(c2f, root):
    assert run_score(c2f, root, "a/out", "b/../a/out").is_rejected("twice")
    (root / "report.html").write_text("user data")
    assert run_score(c2f, root, "a/out", output=root).is_rejected("report.html", "overwritten")
    for index in range(12):
        (root / "ab"[index % 2] / f"out/{index}.png").unlink()
    assert run_score(c2f, root, "a/out", "b/out").is_rejected("no identity is in all")

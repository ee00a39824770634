import csv
import html.parser
import json
import shutil

import numpy as np
import pytest
from scipy import stats

from c2f_jax.data.dataset import open_dataset
from c2f_jax.data.images import read_sketch, write_image
from c2f_jax.experiments.statistics import estimate_mean
from tests.metrics.oracles import compute_ssim

MARKUP_NAME = "=<img src=x onerror=alert(1)>&"


class ReportParser(html.parser.HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.sources, self.text = [], ""
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.sources += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def test_the_files_agree_with_the_saved_sketches_and_keep_names_as_text(
    c2f, toy_run, toy_data, tmp_path
):
    data, out = shutil.copytree(toy_data, tmp_path / "data"), tmp_path / "out"
    for side in ("photos", "sketches"):
        (data / "test" / side / "12.png").rename(data / "test" / side / f"{MARKUP_NAME}.png")
    status, stdout, _ = c2f("evaluate", workdir=toy_run, data=data, output=out)
    assert status == 0
    record = json.loads((out / "metrics.json").read_text())
    assert (record["split"], record["pairs"]) == ("test", 4)
    assert list(record["methods"]) == ["coarse", "c2f", "mean-sketch", "grey-photo"]
    targets = {file.name: read_sketch(file) / 255 for file in (data / "test/sketches").iterdir()}
    for method, means in record["methods"].items():
        sketches = [read_sketch(out / "drawn" / method / name) / 255 for name in targets]
        expected = list(map(compute_ssim, sketches, targets.values()))
        assert means["ssim"] == pytest.approx(np.mean(expected), abs=1e-4)
        assert f"{means['ssim']:.4f}" in stdout

    rows = list(csv.DictReader((out / "scores.csv").read_text().splitlines()))
    assert len(rows) == 16
    assert f"'{MARKUP_NAME}" in {row["name"] for row in rows}
    page = ReportParser(out / "report.html")
    assert MARKUP_NAME in page.text
    assert len(page.sources) > 20
    assert all(source.startswith("data:image/") for source in page.sources)


def test_pix2pix_layouts_give_the_same_scores(c2f, toy_run, toy_data, tmp_path):
    for example in open_dataset(toy_data).test:
        photo, sketch = example.read()
        images = {"split/testA": photo, "split/testB": sketch}
        for directory, image in (images | {"combined/test": np.hstack([photo, sketch])}).items():
            write_image(tmp_path / directory / f"{example.name}.png", image)
    flags = {"workdir": toy_run, "method": "coarse"}
    result = c2f("evaluate", data=tmp_path / "combined", output=tmp_path / "out", **flags)
    assert result.is_rejected("--layout=side_by_side")
    sources = [(toy_data, "auto"), (tmp_path / "split", "auto")]
    tables = set()
    for index, (data, layout) in enumerate([*sources, (tmp_path / "combined", "side_by_side")]):
        output = tmp_path / str(index)
        assert c2f("evaluate", data=data, layout=layout, output=output, **flags).status == 0
        tables.add((output / "scores.csv").read_text())
    assert len(tables) == 1


def test_only_pairs_that_were_not_trained_on_are_scored(c2f, toy_run, toy_data, tmp_path):
    assert c2f("evaluate", workdir=toy_run, data=toy_data / "train", output=tmp_path).status == 0
    record = json.loads((tmp_path / "metrics.json").read_text())
    assert (record["split"], record["pairs"]) == ("held-out", 1)
    shutil.copytree(toy_data / "train", tmp_path / "leaky" / "test")
    result = c2f("evaluate", workdir=toy_run, data=tmp_path / "leaky", output=tmp_path)
    assert result.is_rejected("trained on the photos")


@pytest.mark.slow
def test_training_photos_that_were_realigned_are_rejected(c2f, real_data, tmp_path):
    assert c2f("prepare", input=real_data / "unaligned", output=tmp_path / "p").status == 0
    result = c2f("evaluate", data=tmp_path / "p", output=tmp_path / "out")
    assert result.is_rejected("copies", "and 15 more")


@pytest.mark.slow
@pytest.mark.usefixtures("optimised")
def test_unaligned_test_pairs_are_aligned(c2f, real_data, tmp_path):
    for index, example in enumerate(open_dataset(real_data / "cufs/cuhk").test[:4]):
        for side, image in zip(("photos", "sketches"), example.images(), strict=True):
            padding = [(60 * index, 0), (0, 40 * index), (0, 0)][: image.ndim]
            write_image(
                tmp_path / "moved/test" / side / f"{index}.png", np.pad(image, padding, "edge")
            )
            write_image(tmp_path / "plain/test" / side / f"{index}.png", image)
    scores = []
    for data in (tmp_path / "plain", tmp_path / "moved"):
        assert c2f("evaluate", "--nobaselines", data=data, method="coarse", output=data).status == 0
        scores.append(json.loads((data / "metrics.json").read_text())["methods"]["coarse"])
    assert scores[1]["ssim"] == pytest.approx(scores[0]["ssim"], abs=0.05)


@pytest.mark.parametrize("name", ["scores.csv", "report.html", "drawn/c2f/12.png"])
def test_a_file_of_another_origin_is_not_overwritten(c2f, toy_run, toy_data, tmp_path, name):
    (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / name).write_text("user data")
    assert c2f("evaluate", workdir=toy_run, data=toy_data, output=tmp_path).is_rejected(name)
    assert [file.read_text() for file in tmp_path.rglob("*.*")] == ["user data"]


def test_intervals_agree_with_scipys_bootstrap():
    values = np.random.default_rng(0).exponential(size=200)
    expected = stats.bootstrap([values], np.mean, method="percentile", rng=1).confidence_interval
    assert estimate_mean(values) == pytest.approx((values.mean(), *expected), abs=0.015)

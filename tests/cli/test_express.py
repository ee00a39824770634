import csv
import json
import shutil
import signal
import time

import numpy as np
import pytest
from PIL import Image

from c2f_jax.data.images import read_photo, read_sketch, write_image
from c2f_jax.express import database
from c2f_jax.express.canvas import jitter_bytes, sketch_bytes
from c2f_jax.express.jitter import BOUNDARIES
from tests.portraits import make_portrait, save_image
from tests.synthetic import make_faces
from tests.training.processes import start_process, wait_for_process

NAMES = ("a.png", "b.jpg", "deep/=c.png", "f-005-01.png")


@pytest.fixture
def photos(tmp_path):
    for index, name in enumerate(NAMES):
        size = (50 + 10 * index, 40 + 8 * index)
        write_image(tmp_path / "photos" / name, make_faces(1, size, seed=index)[0][0])
    return tmp_path / "photos"


def read_manifest(directory):
    with (directory / "manifest.csv").open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def read_files(directory, pattern="*.png"):
    return {file.relative_to(directory): file.read_bytes() for file in directory.rglob(pattern)}


@pytest.mark.parametrize("filtered", [True, False])
def test_manifest_reproduces_each_file(c2f, photos, tmp_path, filtered):
    out = tmp_path / "out"
    result = c2f("express", input=photos, output=out, d=3, seed=7, filter=filtered)
    assert (result.status, result.out) == (0, f"{out / 'manifest.csv'}\n")
    assert (
        len(read_manifest(out)) == len(read_files(out)) == len(set(read_files(out).values())) == 36
    )
    assert {row["identity"] for row in read_manifest(out)} == {"a", "b", "deep/=c", "f-005-01"}
    for row in read_manifest(out):
        source = photos / row["source"]
        sketch = sketch_bytes(read_photo(source)) if filtered else read_sketch(source)
        displacements = np.int32([row[name] for name in BOUNDARIES])
        np.testing.assert_array_equal(
            read_sketch(out / row["file"]), jitter_bytes(sketch, displacements)
        )
        assert (row["seed"], row["d"], bool(row["blur"])) == ("7", "3", filtered)


def test_file_depends_only_on_its_photo_and_the_seed(c2f, photos, tmp_path):
    def build_database(name, **flags):
        c2f("express", **{"input": photos, "output": tmp_path / name, "variants": 3} | flags)
        return read_files(tmp_path / name)

    expected = build_database("first")
    assert build_database("second", batch_size=1) == expected
    assert read_manifest(tmp_path / "second") == read_manifest(tmp_path / "first")
    alone = build_database("alone", input=photos / "b.jpg", variants=2)
    assert len(alone) == 2
    assert alone.items() <= expected.items()
    assert not build_database("other", seed=1).items() & expected.items()


@pytest.mark.usefixtures("optimised")
def test_recognize_reads_the_database(c2f, photos, tmp_path):
    shutil.copy(photos / "a.png", photos / "a.bmp")
    assert c2f("express", input=photos, output=tmp_path / "out").is_rejected("a.bmp, a.png")
    assert not (tmp_path / "out").exists()
    (photos / "manifest.csv").write_text("file,identity\na.png,a\na.bmp,a\n")
    c2f("express", input=photos, output=tmp_path / "out", variants=2)
    record = json.loads(c2f("recognize", "--json", gallery=photos, probes=tmp_path / "out").out)
    assert record["probes"] == {"images": 10, "known": 10}
    assert record["gallery"] == {"images": 5, "people": 4}
    assert record["accuracy"]["1"] == 1


def test_bad_files_are_reported_and_the_rest_are_processed(c2f, photos, tmp_path):
    (photos / "broken.jpg").write_text("no")
    Image.new("RGB", (9, 9)).save(photos / "tiny.png")
    result = c2f("express", input=photos, output=tmp_path / "out", variants=1)
    assert result.status == 1
    assert "broken.jpg" in result.err
    assert "tiny.png: d = 2 could fold" in result.err
    assert len(read_manifest(tmp_path / "out")) == 4


def test_second_run_keeps_earlier_rows_and_skips_its_own_outputs(c2f, photos):
    out = photos / "database"
    c2f("express", input=photos, output=out, variants=2)
    earlier = [row for row in read_manifest(out) if row["variant"] == "2"]
    assert c2f("express", input=photos, output=out, variants=1, seed=5).status == 0
    assert read_manifest(out)[:4] == earlier
    assert [row["seed"] for row in read_manifest(out)[4:]] == ["5"] * 4
    assert len(read_files(out)) == 8


def test_interrupted_run_lists_what_it_wrote(c2f, photos, tmp_path, monkeypatch):
    def sketch_or_interrupt(photo, **options):
        if len(photo) == 70:
            raise KeyboardInterrupt
        return sketch_bytes(photo, **options)

    monkeypatch.setattr(database, "sketch_bytes", sketch_or_interrupt)
    assert c2f("express", input=photos, output=tmp_path / "out", variants=2).status == 130
    assert len(read_manifest(tmp_path / "out")) == len(read_files(tmp_path / "out")) == 4


@pytest.mark.slow
def test_two_jobs_share_a_database_and_a_sigterm_loses_no_row(tmp_path):
    for job in "ab":
        for index, photo in enumerate(make_faces(30, seed=ord(job))[0]):
            write_image(tmp_path / job / f"{job}{index}.png", photo)
    out = tmp_path / "out"
    first, second = (
        start_process(
            "express", f"--input={tmp_path / job}", f"--output={out}", f"--variants={count}"
        )
        for job, count in (("a", 20), ("b", 1000))
    )
    while second.poll() is None and not (out / "v50/b0.png").exists():
        time.sleep(0.01)
    second.terminate()
    wait_for_process(first)
    wait_for_process(second, 128 + signal.SIGTERM)
    assert {row["file"] for row in read_manifest(out)} == set(map(str, read_files(out)))
    assert len(read_manifest(out)) > 600


def test_unaligned_faces_are_aligned_first(c2f, tmp_path):
    save_image(tmp_path / "in/me.png", make_portrait(2, 10)[0])
    for arguments, size in (((), (250, 200)), (("--aligned",), (512, 512))):
        assert (
            c2f("express", *arguments, input=tmp_path / "in", output=tmp_path / "out").status == 0
        )
        assert read_sketch(tmp_path / "out/v1/me.png").shape == size


def test_user_files_are_not_overwritten(c2f, photos, tmp_path):
    out = tmp_path / "out"
    shutil.copytree(photos, out / "v2")
    (tmp_path / "manifest.csv").write_text("file,identity\na.png,Ann\n")
    before = read_files(tmp_path, "*.*")
    assert c2f("express", input=out / "v2", output=out).is_rejected("overwritten")
    assert c2f("express", input=photos, output=tmp_path).is_rejected("manifest.csv", "overwritten")
    assert read_files(tmp_path, "*.*") == before


@pytest.mark.parametrize("flag", ["d=1", "variants=0", "gain=nan", "blur=nan", "batch_size=0"])
def test_invalid_flags_are_rejected(c2f, photos, tmp_path, flag):
    result = c2f("express", f"--{flag}", input=photos, output=tmp_path / "out")
    assert result.is_rejected(flag.split("=")[0])
    assert not (tmp_path / "out").exists()

import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from c2f_jax.data.images import read_sketch, write_image
from c2f_jax.express.manifest import resolve_identities
from c2f_jax.recognition import enrol, learn_metric
from tests.synthetic import make_faces

pytestmark = pytest.mark.usefixtures("optimised")


@pytest.fixture
def inputs(tmp_path):
    """Six photos, and low-contrast copies of four. One is mislabelled, and one is not enrolled."""
    photos = make_faces(6, (50, 40))[0]
    for name, photo in zip(("=a", "b", "f-005-01", "d", "e", "f"), photos, strict=True):
        write_image(tmp_path / "gallery" / f"{name}.png", photo)
    for name, photo in zip(("=A", "e", "F2-005-01-sz1", "who"), photos, strict=False):
        write_image(tmp_path / "probes" / f"{name}.png", 0.4 + 0.5 * photo[..., 0])
    return {"gallery": tmp_path / "gallery", "probes": tmp_path / "probes"}


def index_results(run):
    return {result["file"]: result for result in json.loads(run.out)["results"]}


def test_accuracy_counts_the_probes_whose_identity_is_known(c2f, inputs):
    run = c2f("recognize", "--json", top=9, **inputs)
    record, results = json.loads(run.out), index_results(run)
    assert record["probes"] == {"images": 4, "known": 3}
    assert record["accuracy"]["1"] == pytest.approx(2 / 3)
    assert (results["who.png"]["rank"], results["who.png"]["matches"][0]["file"]) == (None, "d.png")
    assert results["e.png"]["matches"][results["e.png"]["rank"] - 1]["file"] == "e.png"
    text = c2f("recognize", **inputs)
    assert "rank 1    66.7%" in text.out
    assert "who.png  rank ?  d.png" in text.out
    assert "no evidence of identity" in text.err


@pytest.mark.parametrize("method", ["default", "paper"])
def test_result_does_not_depend_on_other_probes(c2f, inputs, method):
    batched = index_results(c2f("recognize", "--json", method=method, **inputs))
    inputs["probes"] /= "who.png"
    alone = index_results(c2f("recognize", "--json", method=method, **inputs))
    assert alone == {"who.png": batched["who.png"]}


def test_manifest_in_spreadsheet_dialects_assigns_identities(c2f, inputs):
    manifest = inputs["probes"] / "manifest.csv"
    manifest.write_bytes("\ufefffile,identity\r\nwho.png,D\r\ne.png,b\r\n".encode())
    assert {r["rank"] for r in index_results(c2f("recognize", "--json", **inputs)).values()} == {1}
    manifest.write_text("file,identity\nwho.png,d\nwho.png,b\n")
    assert c2f("recognize", **inputs).is_rejected("manifest.csv", "listed twice")
    manifest.write_text("File;Identity\n./who.PNG;d\n.\\e.png;b\n")
    assert {r["rank"] for r in index_results(c2f("recognize", "--json", **inputs)).values()} == {1}
    manifest.write_text("file,identity\ngone.png,d\n")
    assert c2f("recognize", **inputs).is_rejected("manifest.csv", "gone.png")
    manifest.write_text("name\n")
    assert c2f("recognize", **inputs).is_rejected("manifest.csv", "no header")


@pytest.mark.parametrize("flag", ["gallery", "probes"])
@pytest.mark.parametrize(
    "names",
    [
        ("Anna.jpg", "anna.png"),
        ("v1/anna.jpg", "v1/anna.png"),
        ("M2-001-01-sz1.png", "m-001-01.png"),
        ("ann lee.png", "ann\xa0lee.png"),
        ("anna .png", "anna.png"),
    ],
)
def test_names_that_parse_to_one_identity_are_rejected(c2f, inputs, flag, names):
    for name, photo in zip(names, make_faces(2, (50, 40))[0], strict=True):
        write_image(inputs[flag] / name, photo)
    run = c2f("recognize", "--aligned", **inputs)
    assert run.is_rejected(*names, inputs[flag] / "manifest.csv")
    assert not run.out


def test_manifest_or_variant_directories_may_merge_files(tmp_path):
    names = ("Anna.jpg", "anna.png", "ANNA.bmp", "b.png", "v1/b.png", "v2/B.jpg")
    inputs = {tmp_path / name: Path(name) for name in names}
    (tmp_path / "manifest.csv").write_text("file,identity\nAnna.jpg,anna\nanna.png,other\n")
    identities = resolve_identities(tmp_path, inputs)
    assert [identities[file] for file in inputs] == ["anna", "other", "anna", "b", "b", "b"]


def test_output_has_a_table_a_contact_sheet_and_a_plot(c2f, inputs, tmp_path):
    out = tmp_path / "out"
    assert c2f("recognize", output=out, top=2, **inputs).status == 0
    table = list(csv.DictReader((out / "matches.csv").read_text().splitlines()))
    assert len(table) == 8
    assert (table[0]["probe"], table[0]["match"], table[0]["place"]) == ("'=A.png", "'=a.png", "1")
    sheet = np.asarray(Image.open(out / "matches.png"))
    is_green = sheet[:: len(sheet) // 4, sheet.shape[1] // 3, 0] < 255
    assert is_green.tolist() == [False, True, True, False]  # The worst rank is first.
    assert np.asarray(Image.open(out / "cmc.png")).std() > 0


def test_output_cannot_overlap_the_inputs(c2f, inputs, tmp_path):
    assert c2f("recognize", output=inputs["gallery"] / "out", **inputs).is_rejected("inside")
    inputs["probes"] = shutil.copy(inputs["probes"] / "who.png", tmp_path / "cmc.png")
    assert c2f("recognize", output=tmp_path, **inputs).is_rejected("overwritten")


@pytest.mark.slow
def test_unaligned_faces_have_the_accuracy_of_prepared_ones(c2f, real_data, tmp_path):
    raw = real_data / "unaligned"
    assert c2f("prepare", input=raw, output=tmp_path).status == 0
    records = [
        json.loads(c2f("recognize", "--json", gallery=x / "photos", probes=x / "sketches").out)
        for x in (raw, tmp_path)
    ]
    assert records[0]["accuracy"]["1"] == records[1]["accuracy"]["1"] == 1


def test_bad_blank_and_unaligned_files_are_reported(c2f, inputs):
    (inputs["gallery"] / "broken.png").write_text("no")
    Image.new("L", (40, 50), 255).save(inputs["probes"] / "empty.png")
    write_image(inputs["probes"] / "wide.png", make_faces(1, (40, 90))[0][0])
    run = c2f("recognize", "--json", **inputs)
    assert run.status == 1
    assert all(
        fragment in run.err for fragment in ("broken.png", "empty.png is blank", "wide.png: ")
    )
    assert index_results(run)["=A.png"]["rank"] == 1


@pytest.mark.parametrize("flag", ["crop=1,2", "crop=0,0,300,300", "d=500", "top=0"])
def test_invalid_flags_are_rejected(c2f, inputs, flag):
    assert c2f("recognize", f"--{flag}", method="paper", **inputs).is_rejected(flag.split("=")[0])


def test_flags_of_the_other_method_are_rejected(c2f, inputs):
    assert c2f("recognize", d=20, **inputs).is_rejected("--d", "--method=paper")
    assert c2f("recognize", method="paper", pairs=".", **inputs).is_rejected("--pairs", "no effect")


def test_pairs_flag_equals_learn_metric(c2f, inputs, tmp_path):
    root, pairs = tmp_path / "pairs", make_faces(3, (50, 40), seed=1)
    for index, (photo, sketch) in enumerate(zip(*pairs, strict=True)):
        write_image(root / "photos" / f"{index}.png", photo)
        write_image(root / "sketches" / f"{index}.png", sketch)
    sketches, photos = (
        [read_sketch(root / kind / f"{index}.png") for index in range(3)]
        for kind in ("sketches", "photos")
    )
    gallery = map(read_sketch, sorted(inputs["gallery"].iterdir()))
    expected = enrol(gallery, learn_metric(sketches, photos)).search(sketches[:1]).distances[0]
    (root / "photos" / "lone.png").write_text("no sketch")
    inputs["probes"] = root / "sketches" / "0.png"
    run = c2f("recognize", "--json", pairs=root, **inputs)
    assert run.is_rejected("lone.png", "same name")
    assert "1 of the probes are among --pairs" in run.err
    assert json.loads(run.out)["recognizer"] == {"pairs": 3}
    distances = [match["distance"] for match in index_results(run)["0.png"]["matches"]]
    assert distances == pytest.approx(expected, abs=1e-4)
    assert c2f("recognize", pairs=tmp_path, **inputs).is_rejected(tmp_path, "photos/ and sketches/")

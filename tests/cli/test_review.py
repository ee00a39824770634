"""The warnings and contact sheets of `prepare`, and its `--zoom` flag."""

from pathlib import Path

import numpy as np
from PIL import Image

from c2f_jax.data.images import read_photo, write_image
from c2f_jax.data.sample import load_sample_portrait
from c2f_jax.experiments import review
from c2f_jax.faces.aligner import Aligner
from c2f_jax.faces.detection import find_eyes
from c2f_jax.faces.template import AlignmentTemplate
from c2f_jax.image.geometry import Eyes
from tests.portraits import make_group_photo, make_portrait, measure_difference, save_image
from tests.synthetic import make_faces


def test_records_are_paired_and_sorted_by_severity(tmp_path):
    indices = {"photos/a": 0, "photos/b": 1, "photos/c": 2, "photos/d": 3, "photos/z": None}
    indices |= {"sketches/A": 0, "sketches/b": 2, "sketches/c": 2, "sketches/z": 4}
    records, images = [], make_faces(5, (50, 40))[0]
    for row, (name, face) in enumerate(indices.items()):
        records.append(review.Record(Path(f"train/{name}.jpg"), row))
        if face is not None:
            records[-1].output_path = tmp_path / f"{row}.png"
            write_image(records[-1].output_path, images[face])
    groups = review.check_records(records)
    assert [[(p.name.stem, p.warning) for p in group] for group in groups] == [
        [("z", ""), ("z", "")],
        [("b", ""), ("b", "closer to another photo")],
        [("d", "unpaired")],
        [("a", ""), ("A", "")],
        [("c", ""), ("c", "")],
    ]
    counts = "Images: 9. Aligned: 8. Failed: 1. Warnings: 2. Complete pairs: 3."
    assert review.format_summary(groups).endswith(counts)


def test_contact_sheet_and_summary_list_warnings_first(c2f, tmp_path):
    raw, data = tmp_path / "raw", tmp_path / "data"
    save_image(raw / "photos/a.png", make_portrait()[0])
    save_image(raw / "sketches/a.png", make_portrait()[0][..., 1])
    save_image(raw / "photos/b.png", make_group_photo(0.8, 1.3)[0])
    save_image(raw / "photos/c.png", make_portrait()[0])
    (raw / "eyes.csv").write_text("file,left_x,left_y,right_x,right_y\nphotos/c.png,20,200,60,200")
    outcome = c2f("prepare", input=raw, output=data)
    assert outcome.err.splitlines()[-3:] == [
        f"Several faces (1): {Path('photos/b.png')}.",
        f"No face at the given eyes (1): {Path('photos/c.png')}.",
        "Images: 4. Aligned: 4. Failed: 0. Warnings: 2. Complete pairs: 1.",
    ]
    sheet = read_photo(data / "contact-sheet.jpg")
    columns = {"photos/b": 0, "photos/c": 2, "photos/a": 4, "sketches/a": 5}
    for name, column in columns.items():
        face = Image.fromarray(read_photo(data / f"{name}.png")).resize((150, 187))
        assert measure_difference(sheet[:187, 156 * column :][:, :150], face) < 6


def test_zoom_crops_margins_of_aligned_scan(c2f, tmp_path):
    scan = np.pad(load_sample_portrait()[8:-8, 8:-8].clip(30), ((8, 8), (8, 8), (0, 0)))
    file = save_image(tmp_path / "raw/scan.png", scan)
    assert c2f("prepare", input=file, output=tmp_path / "data", zoom=1.2).status == 0
    result = read_photo(tmp_path / "data/scan.png")
    assert min(edge.min() for edge in (result[[0, -1]], result[:, [0, -1]])) > 10
    assert find_eyes(result)[0].compute_error(Eyes(70, 125, 130, 125)) < 0.04
    default = AlignmentTemplate.make_standard()
    aligner = Aligner.estimate_alignment(lambda face: face, [result] * 4, default)
    assert aligner.template.eyes.compute_error(Eyes(70, 125, 130, 125)) < 0.04
    outcome = c2f("prepare", input=file, output=tmp_path / "data", zoom=0.5)
    assert outcome.is_rejected("--zoom", "1 to")

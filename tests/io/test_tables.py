import csv
import itertools
from pathlib import Path

import pytest

from c2f_jax.errors import InputError
from c2f_jax.io.tables import index_by_file, read_table, unescape_cell, write_csv

WESTERN = ["Søren", "Nuño", "Þórður", "Jääskeläinen", "Conceição", "Éloïse", "O\u2019Brien", "Ann"]
CYRILLIC = ["Иван", "Ольга", "Пётр", "Ян"]
CHINESE = ["张伟", "王芳", "李娜", "欧阳修"]


def write_manifest(path, names, encoding):
    rows = "".join(f"{index}.jpg,{name}\r\n" for index, name in enumerate(names))
    path.write_bytes(f"file,identity\r\n{rows}".encode(encoding))
    return path


def read_identities(path):
    return [row.cells["identity"] for row in read_table(path, ("file", "identity"))]


def list_tables(names):
    """Returns every table of 2 rows, and one of 200."""
    return [*itertools.product(names, repeat=2), (names * 200)[:200]]


@pytest.mark.parametrize(
    ("names", "encoding"),
    [
        *itertools.product([WESTERN, CYRILLIC, CHINESE], ["utf-8", "utf-8-sig", "utf-16"]),
        (WESTERN, "cp1252"),
    ],
)
def test_supported_encodings_give_the_same_rows(tmp_path, names, encoding):
    for table in list_tables(names):
        assert read_identities(write_manifest(tmp_path / "t.csv", table, encoding)) == list(table)


@pytest.mark.parametrize(
    ("names", "encoding"),
    [
        (CYRILLIC, "cp1251"),
        (CYRILLIC, "koi8-r"),
        (CHINESE, "gbk"),
        (["Łukasz", "Małgorzata"], "cp1250"),
        (["Søren", "Müller"], "mac-roman"),
        (["Ann"], "utf-16-le"),
        (["Ann"], "utf-32"),
    ],
)
def test_other_encodings_are_rejected_with_the_cause(tmp_path, names, encoding):
    for table in list_tables(names):
        with pytest.raises(InputError, match=r"t\.csv is not text in UTF-8.*CSV UTF-8"):
            read_identities(write_manifest(tmp_path / "t.csv", table, encoding))


def test_file_cells_ignore_case_and_the_kind_of_space_unless_ambiguous():
    names = ["Anna B.jpg", "9.41\u202fAM.png", "c.jpg", "C.jpg"]
    inputs = {Path("in", name): Path(name) for name in names}
    table = {"anna\xa0b.jpg": 0, "9.41 AM.png": 1, "c.jpg": 2, "C.jpg": 3}
    assert index_by_file(Path("t.csv"), table, inputs) == dict(zip(inputs, range(4), strict=True))
    with pytest.raises(InputError, match=r"c\.JPG matches in.c\.jpg, in.C\.jpg"):
        index_by_file(Path("t.csv"), {"c.JPG": 0}, inputs)


def test_formulas_stay_text_and_can_be_read_back(tmp_path):
    names = ["=1+1", "@a", "-b", "'c", "plain, with comma"]
    write_csv(tmp_path / "t.csv", ["name", "value"], [[name, -1.5] for name in names])
    _, *rows = csv.reader((tmp_path / "t.csv").read_text().splitlines())
    assert not any(name.startswith(("=", "@", "-")) for name, _ in rows)
    assert [(unescape_cell(name), value) for name, value in rows] == [(n, "-1.5") for n in names]

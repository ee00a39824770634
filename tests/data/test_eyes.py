from pathlib import Path

import pytest

from c2f_jax.data.eyes import read_eyes, write_eyes
from c2f_jax.errors import InputError
from c2f_jax.image.geometry import Eyes

HEADER = "file,left_x,left_y,right_x,right_y\n"
TABLE = HEADER + "photos/Zoë.jpg,10.5,20,1030,21\n"


@pytest.mark.parametrize(
    "data",
    [
        TABLE.encode(),
        TABLE.replace("\n", "\r\n").encode("utf-8-sig"),
        TABLE.replace("\n", "\r").encode(),
        TABLE.encode("cp1252"),
        TABLE.replace(",", "\t").encode("utf-16"),
        ("sep=;\n" + TABLE.replace(",", ";").replace("10.5", "10,5")).encode(),
        ("Eye positions,,,,\n,,,,\n" + TABLE + ",,,,\n\nother.jpg,,,,\n").encode(),
        TABLE.replace("/", "\\").replace("ë", "e\u0308").encode(),
        'Right X, right_y,id,File,left_x,left_y\n1030, 21,"a, b",./photos/Zoë.jpg,10.5,20'.encode(),
    ],
)
def test_reads_spreadsheet_dialects(tmp_path, data):
    (tmp_path / "eyes.csv").write_bytes(data)
    assert read_eyes(tmp_path / "eyes.csv") == {"photos/Zoë.jpg": Eyes(10.5, 20, 1030, 21)}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a.jpg,1,2,3,4", "no header"),
        ("", "no header"),
        (HEADER + "a.jpg,1,2,3", "line 2: right_y is ''"),
        (HEADER + "a.jpg,1,2,nan,4", "right_x is 'nan'"),
        (HEADER + "a.jpg,1,5,2,3,4", "more cells"),
        (HEADER + 'a.jpg,"1,030",2,3,4', "thousands"),
        (HEADER.replace(",", ";") + "a.jpg;1.030;2;3;4", "thousands"),
        (HEADER + "a.jpg,1,2,3,4\na.jpg,1,2,3,5", "line 3: a.jpg is listed twice"),
        (HEADER + ",1,2,3,4", "name is missing"),
    ],
)
def test_rejects_invalid_table(tmp_path, text, message):
    (tmp_path / "eyes.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        read_eyes(tmp_path / "eyes.csv")


def test_write_read_round_trip(tmp_path):
    table = {name: Eyes(1.25, 2, 3, 4) for name in ("=1+1.jpg", "a, b;.png", "#照片.jpg", "'x.png")}
    write_eyes(tmp_path / "eyes.csv", {Path(n): e for n, e in table.items()} | {Path("no"): None})
    assert "\n'=1+1.jpg" in (tmp_path / "eyes.csv").read_text(encoding="utf-8")
    assert read_eyes(tmp_path / "eyes.csv") == table

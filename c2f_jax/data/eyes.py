"""`eyes.csv`: the eye positions of each image in a directory."""

import re
from collections.abc import Mapping
from pathlib import Path

from c2f_jax.errors import require
from c2f_jax.image.geometry import Eyes
from c2f_jax.io.tables import Row, index_by_name, read_table, write_csv

EYES_FILE = "eyes.csv"
COLUMNS = ("file", *Eyes._fields)

_NUMBER_PATTERN = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?", re.IGNORECASE)
_THOUSANDS_PATTERN = re.compile(r"[1-9]\d?([.,])\d{3}")


def write_eyes(path: Path, rows: Mapping[Path, Eyes | None]) -> None:
    """Writes one row per file. None gives empty cells, for the user to fill in."""
    cells = (
        [name.as_posix(), *([round(n, 2) for n in eyes] if eyes else [""] * 4)]
        for name, eyes in rows.items()
    )
    write_csv(path, COLUMNS, cells)


def read_eyes(path: Path) -> dict[str, Eyes]:
    """Returns the eyes by file name, skipping rows with no coordinates."""
    require(path.is_file(), f"{path} is not a file; check --eyes.")
    return index_by_name(
        (row, Eyes(*(_parse_number(row, column) for column in Eyes._fields)))
        for row in read_table(path, COLUMNS)
        if any(row.cells[column] for column in Eyes._fields)
    )


def _parse_number(row: Row, column: str) -> float:
    cell, location = row.cells[column], f"{row.location} {column}"
    require(bool(_NUMBER_PATTERN.fullmatch(cell)), f"{location} is {cell!r}; expected a number.")
    # A point is unambiguously a decimal separator only in a comma-delimited file.
    grouped = _THOUSANDS_PATTERN.fullmatch(cell)
    require(
        not grouped or (grouped[1], row.delimiter) == (".", ","),
        f"{location} is {cell}, which may mean thousands; omit the separator, or use 2 decimals.",
    )
    return float(cell.replace(",", "."))

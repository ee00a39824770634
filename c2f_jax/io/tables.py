"""CSV tables with a row per file: reads spreadsheets' dialects, and escapes formulas on writing."""

import collections
import csv
import io
import math
import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import charset_normalizer

from c2f_jax.errors import InputError, format_names, require
from c2f_jax.io.files import normalize_spaces

# In order of precedence. UTF-16 needs a byte order mark, and Windows-1252 decodes almost any bytes.
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
# What Western text does not contain, but other code pages give when decoded as Windows-1252: a word
# with no ASCII letter, 4 non-ASCII characters in a row, or a symbol inside a word.
_MOJIBAKE = re.compile(r"\b[À-ÿ]{2,}\b|[^\0-\x7f]{4}|[A-Za-zÂÃ][¡-¬¯-³¶\xb8¹¼-¿ŽŸ][a-z]|£[a-z]")
# A spreadsheet evaluates a cell with one of these prefixes as a formula. The escape character, an
# apostrophe, is escaped too, so that `unescape_cell` is an exact inverse.
_ESCAPED_PREFIXES = ("=", "+", "-", "@", "\t", "\r", "'")


class Row(NamedTuple):
    """A row of a table.

    Attributes:
        location: "PATH, line N:", the prefix for an error message.
        cells: The text of each cell, by column name.
        delimiter: The table's field separator.
    """

    location: str
    cells: dict[str, str]
    delimiter: str


def read_table(
    path: Path, columns: Sequence[str], fix_hint: str = "add them, as CSV"
) -> Iterator[Row]:
    """Yields the rows below the header, skipping empty rows and `#` comments.

    Args:
        path: UTF-8, UTF-16 or Windows-1252 text, delimited by commas, semicolons, tabs or `|`.
        columns: The required columns. The header is the first line that names them all, ignoring
            case, and with spaces and hyphens read as underscores.
        fix_hint: Ends the error message if there is no such line.
    """
    text = _read_text(path)
    for delimiter in ",;\t|":
        lines = io.StringIO(text, newline="")
        reader, header = csv.reader(lines, delimiter=delimiter, skipinitialspace=True), None
        try:
            for row in reader:
                location, cells = f"{path}, line {reader.line_num}:", [cell.strip() for cell in row]
                names = ["_".join(cell.lower().replace("-", " ").split()) for cell in cells]
                if set(names) >= set(columns):
                    require(
                        all(names.count(column) == 1 for column in columns),
                        f"{location} a column is named twice; keep one.",
                    )
                    header = names
                elif header and any(cells) and not (len(cells) == 1 and cells[0].startswith("#")):
                    require(
                        not any(cells[len(header) :]),
                        f"{location} there are more cells than columns; put quotes around a cell "
                        f"that contains {delimiter!r}.",
                    )
                    by_column = dict(zip(header, map(unescape_cell, cells), strict=False))
                    yield Row(location, dict.fromkeys(header, "") | by_column, delimiter)
        except csv.Error as error:
            raise InputError(f"{path}, line {reader.line_num}: {error}; save it as CSV.") from error
        if header:
            return
    raise InputError(f"{path} has no header with columns {format_names(columns, 5)}; {fix_hint}.")


def index_by_name[Value](rows: Iterable[tuple[Row, Value]]) -> dict[str, Value]:
    """Returns each row's value, keyed by `normalize_path_key` of its `file` cell."""
    table: dict[str, Value] = {}
    for row, value in rows:
        require(
            bool(name := row.cells["file"]), f"{row.location} the file's name is missing; add it."
        )
        require(
            table.setdefault(normalize_path_key(name), value) == value,
            f"{row.location} {name} is listed twice with different values; keep one row.",
        )
    return table


def index_by_file[Value](
    path: Path, table: Mapping[str, Value], inputs: Mapping[Path, Path]
) -> dict[Path, Value]:
    """Returns the values of `table`, keyed by the input files that its keys name.

    Args:
        path: The table's file, for error messages.
        table: The result of `index_by_name`. Every key must name an input.
        inputs: The result of `files.find_inputs`.
    """
    exact, similar = collections.defaultdict(list), collections.defaultdict(list)
    for file, name in inputs.items():
        exact[key := normalize_path_key(name)].append(file)
        similar[normalize_spaces(key).casefold()].append(file)
    # Case and the kind of space matter only between files that differ in nothing else.
    matches = {key: exact[key] or similar[normalize_spaces(key).casefold()] for key in table}
    unknown = format_names(key for key, files in matches.items() if not files)
    require(not unknown, f"{path} lists {unknown}, not among the images; correct or remove them.")
    values: dict[Path, Value] = {}
    for key, (file, *others) in matches.items():
        require(not others, f"{path}: {key} matches {format_names([file, *others])}; rename one.")
        require(
            values.setdefault(file, table[key]) == table[key],
            f"{path}: {key} is listed twice with different values; keep one row.",
        )
    return values


def normalize_path_key(name: str | Path) -> str:
    """Returns the relative path `name` in a portable form: NFC, with forward slashes."""
    text = re.sub(r"[\\/]+", "/", str(name).encode(errors="backslashreplace").decode().strip())
    return unicodedata.normalize("NFC", str(PurePosixPath(text)))


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Writes a UTF-8 CSV file. A string that could be read as a formula gets an apostrophe."""
    with path.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(map(_escape_cell, header))
        writer.writerows(map(_escape_cell, row) for row in rows)


def unescape_cell(cell: str) -> str:
    """Returns `cell` without the apostrophe that `write_csv` added, if any."""
    return cell[1:] if cell.startswith("'") and cell[1:].startswith(_ESCAPED_PREFIXES) else cell


def _read_text(path: Path) -> str:
    """Returns the text of `path` in the first of `_ENCODINGS` that decodes it."""
    # The library's ranking is unreliable on a few rows, so its threshold and `best` are not used.
    matches = charset_normalizer.from_path(path, cp_isolation=_ENCODINGS, threshold=math.inf)
    match = min(matches, key=lambda match: _ENCODINGS.index(match.encoding), default=None)
    text = str(match)
    require(
        match is not None
        and "\0" not in text
        and not (match.encoding == "cp1252" and _MOJIBAKE.search(text)),
        f'{path} is not text in UTF-8, UTF-16 or Windows-1252; save it as "CSV UTF-8".',
    )
    return text


def _escape_cell(value: object) -> object:
    return f"'{value}" if isinstance(value, str) and value.startswith(_ESCAPED_PREFIXES) else value

"""A directory's manifest.csv: the identity of each file, and how `c2f express` made it."""

import collections
import contextlib
import itertools
import json
import re
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import filelock

from c2f_jax.data.pairing import parse_identity
from c2f_jax.errors import format_names, require
from c2f_jax.express.jitter import BOUNDARIES
from c2f_jax.io import tables
from c2f_jax.io.files import write_atomically
from c2f_jax.io.tables import normalize_path_key

FORMAT = 1
MANIFEST = "manifest.csv"
KEY_COLUMNS = ("file", "identity")
HEADER = (*KEY_COLUMNS, "source", "variant", "seed", "d", *BOUNDARIES, "blur", "gain", "format")
Entry = dict[str, object]  # A row's values by column.


def read_listed_identities(directory: Path, inputs: dict[Path, Path]) -> dict[Path, str]:
    """Returns the identities that the manifest in `directory`, if any, assigns to `inputs`."""
    rows = _read_rows(directory / MANIFEST, KEY_COLUMNS, "correct its header or move the file")
    identities = tables.index_by_name(
        (row, parse_identity(Path(f"{row.cells['identity']}.png")))
        for row in rows
        if row.cells["identity"]
    )
    return tables.index_by_file(directory / MANIFEST, identities, inputs)


def resolve_identities(path: Path, inputs: dict[Path, Path]) -> dict[Path, str]:
    """Returns the identity of each of `find_inputs(path)`, from the manifest or else its name.

    Only the manifest, or directories v1/, v2/ and so on, may give two files one identity. Names
    that merely parse alike, such as Anna.jpg and anna.png, raise `InputError`.
    """
    listed = read_listed_identities(path, inputs)
    keys = {f: normalize_path_key(parse_identity(inputs[f])) for f in inputs if f not in listed}
    counts = collections.Counter(keys.values())
    ambiguous = sorted((key, inputs[file]) for file, key in keys.items() if counts[key] > 1)
    require(
        not ambiguous,
        f"{path} has ambiguous names: {format_names(name for _, name in ambiguous)}; rename them, "
        f"or list their identities in {path / MANIFEST}, with the columns file and identity.",
    )
    parsed = {file: re.sub(r"^v\d+/", "", key) for file, key in keys.items()}
    return {file: normalize_path_key(identity) for file, identity in (parsed | listed).items()}


@contextlib.contextmanager
def open_manifest(directory: Path) -> Iterator[Callable[[Entry], None]]:
    """Yields a function that adds a row to the manifest in `directory`.

    The file is written on exit, even after an exception. It keeps the rows of other runs, including
    concurrent ones, as long as their files exist.
    """
    path, added_files = directory / MANIFEST, set()
    for _ in _read_rewritable_rows(path):  # Rejects a user's own table before any work is done.
        pass
    with tempfile.TemporaryFile("w+") as spool:

        def add_entry(entry: Entry) -> None:
            added_files.add(normalize_path_key(str(entry["file"])))
            print(json.dumps([(entry | {"format": FORMAT}).get(x, "") for x in HEADER]), file=spool)

        try:
            yield add_entry
        finally:
            spool.seek(0)
            kept_rows = (
                row
                for row in _read_rewritable_rows(path)
                if (name := normalize_path_key(str(row[0]))) not in added_files
                and (directory / name).exists()
            )
            if added_files:
                rows = itertools.chain(kept_rows, map(json.loads, spool))
                lock = filelock.FileLock(directory / f".{MANIFEST}.lock")
                with lock, write_atomically(path) as temporary:
                    tables.write_csv(temporary, HEADER, rows)


def _read_rewritable_rows(path: Path) -> Iterator[list[object]]:
    """Yields a manifest's rows. Raises `InputError` if rewriting them would lose anything."""
    fix_hint = "choose another --output directory, or it would be overwritten"
    for location, cells, _ in _read_rows(path, HEADER, fix_hint):
        require(cells.keys() == set(HEADER), f"{path} has additional columns; {fix_hint}.")
        require(
            all(re.fullmatch(r"-?\d+", cells[name]) for name in BOUNDARIES),
            f"{location} a displacement is not an integer; {fix_hint}.",
        )
        yield [int(cells[name]) if name in BOUNDARIES else cells[name] for name in HEADER]


def _read_rows(path: Path, columns: Sequence[str], fix_hint: str) -> Iterator[tables.Row]:
    for row in tables.read_table(path, columns, fix_hint) if path.is_file() else ():
        location, cells, _ = row
        version = cells.get("format", "") if "variant" in cells else ""
        message = f"{location} expected format {FORMAT}; got {version}; upgrade c2f_jax."
        require(version in ("", str(FORMAT)), message)
        yield row

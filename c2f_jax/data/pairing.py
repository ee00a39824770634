"""Matches the images of two directories by name."""

import collections
import re
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from c2f_jax.errors import format_names, require
from c2f_jax.io.files import find_images, normalize_filename, normalize_spaces

# CUHK names a photo f-005-01 and its sketch f-005-01-sz1 or F2-005-01-sz1. f1-005 is someone else.
_CUHK_PATTERN = re.compile(r"([fm])(?:2|(1))?(-\d{3}-\d{2})(?:-sz1)?")


class Matching(NamedTuple):
    """The files of two directories: the pairs with equal identities, and the unmatched of each."""

    pairs: list[tuple[Path, Path]]
    only_first: list[Path]
    only_second: list[Path]


def parse_identity(name: Path) -> str:
    """Returns the identity of the file at relative path `name`.

    It ignores the extension, case, Unicode form and the kind of space, such as a no-break space.
    """
    parts = name.parent.as_posix(), name.stem
    parent, stem = (normalize_spaces(normalize_filename(part)) for part in parts)
    if match := _CUHK_PATTERN.fullmatch(stem):
        stem = "".join(match.groups(""))
    return stem if parent == "." else f"{parent}/{stem}"


def match_directories(first: Path, second: Path) -> Matching:
    """Returns the images of two directories, paired by `parse_identity` and sorted by it."""
    first_files, second_files = (index_by_identity(find_images(x), x) for x in (first, second))
    return Matching(
        [
            (first_files[key], second_files[key])
            for key in sorted(first_files.keys() & second_files)
        ],
        [file for key, file in first_files.items() if key not in second_files],
        [file for key, file in second_files.items() if key not in first_files],
    )


def index_by_identity(files: Iterable[Path], directory: Path, suffix: str = "") -> dict[str, Path]:
    """Returns `files` keyed by the identity of their paths relative to `directory`.

    `suffix`, such as "_fake_B", is first removed from each stem. Raises `InputError` if two files
    have the same identity.
    """
    groups = collections.defaultdict(list)
    for name in (file.relative_to(directory) for file in files):
        stem = name.stem.removesuffix(suffix)
        groups[parse_identity(name.with_name(stem + name.suffix))].append(str(name))
    clashes = format_names(" and ".join(names) for names in groups.values() if len(names) > 1)
    require(not clashes, f"{directory} has ambiguous names: {clashes}; keep one file per person.")
    return {key: directory / names[0] for key, names in groups.items()}

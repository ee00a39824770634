"""Checks on a prepared dataset: pairing of photos with sketches, warnings, and a summary."""

import collections
import dataclasses
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from c2f_jax.data.contact import make_blank_cell, make_contact_cell
from c2f_jax.data.images import convert_mode, read_photo, read_side_by_side
from c2f_jax.data.layouts import parse_side
from c2f_jax.errors import format_names
from c2f_jax.image.geometry import Eyes
from c2f_jax.recognition import enrol


@dataclasses.dataclass
class Record:
    """The outcome of `prepare` for one input image, or one half of a side-by-side file.

    Attributes:
        name: Its path relative to the input directory.
        row: Its row number in `eyes.csv`.
        half: 0 for the left half of a side-by-side file, 1 for the right, and otherwise None.
        output_path: The aligned file, or None if alignment failed.
        warning: Why the user should inspect it, or an empty string.
    """

    name: Path
    row: int
    half: int | None = None
    output_path: Path | None = None
    warning: str = ""

    def read_output(self, mode: str) -> np.ndarray:
        """Returns the aligned image in `mode`, "RGB" or "L". Requires an `output_path`."""
        assert self.output_path is not None
        if self.half is None:
            return convert_mode(read_photo(self.output_path), mode)
        return convert_mode(read_side_by_side(self.output_path)[self.half], mode)


Group = list[Record]  # a photo and its sketch, or one unpaired image


def check_records(records: Sequence[Record]) -> list[Group]:
    """Pairs `records` as training does, and sets `warning` on unpaired and mismatched ones.

    Returns the groups with a failure first, then those with a warning, then the rest.
    """
    by_key, sides = collections.defaultdict(list), {}
    for record in records:
        if record.half is None:
            sides[record.row], key = parse_side(record.name) or (-1, record.name.parts)
        else:
            sides[record.row], key = record.half, record.name.parent.parts
        by_key[key].append(record)
    has_both_sides = {0, 1} <= set(sides.values())
    groups: list[Group] = []
    for members in by_key.values():
        members.sort(key=lambda record: sides[record.row])
        if [sides[record.row] for record in members] == [0, 1]:
            groups.append(members)
            continue
        for record in members:
            if has_both_sides and sides[record.row] >= 0 and not record.warning:
                record.warning = "unpaired" if len(members) == 1 else "duplicate name"
            groups.append([record])
    _warn_about_mismatches([group for group in groups if len(group) == 2])
    groups.sort(key=lambda g: (all(r.output_path for r in g), not any(r.warning for r in g)))
    return groups


def iterate_cells(groups: Sequence[Group], eyes: Eyes | None) -> Iterator[Image.Image]:
    """Yields the contact sheets' cells. Blank cells pad the groups to equal length."""
    group_size = max(map(len, groups))
    for group in groups:
        for record in group:
            face = None if record.output_path is None else record.read_output("RGB")
            yield make_contact_cell(record.row, record.name, face, eyes, record.warning)
        yield from [make_blank_cell()] * (group_size - len(group))


def format_summary(groups: Sequence[Group]) -> str:
    """Returns one line of file names per warning, and a last line of counts."""
    records = [record for group in groups for record in group]
    lines = []
    for warning in dict.fromkeys(record.warning for record in records if record.warning):
        names = [record.name for record in records if record.warning == warning]
        lines.append(f"{warning.capitalize()} ({len(names)}): {format_names(names, 5)}.\n")
    aligned = [record for record in records if record.output_path]
    pair_count = sum(len(group) == 2 and all(r.output_path for r in group) for group in groups)
    return "".join(lines) + (
        f"Images: {len(records)}. Aligned: {len(aligned)}. Failed: {len(records) - len(aligned)}. "
        f"Warnings: {sum(bool(r.warning) for r in aligned)}. Complete pairs: {pair_count}."
    )


def _warn_about_mismatches(pairs: Sequence[Group]) -> None:
    """Sets `warning` on each sketch whose own photo is not its first match in recognition."""
    pairs = [pair for pair in pairs if all(record.output_path for record in pair)]
    if len(pairs) < 2:
        return
    gallery = enrol(photo.read_output("L") for photo, _ in pairs)
    probes = (sketch.read_output("L") for _, sketch in pairs)
    ranks = gallery.search(probes, truth=range(len(pairs)), top=1).ranks
    for (_, record), rank in zip(pairs, ranks, strict=True):
        if rank > 1 and not record.warning:
            record.warning = "closer to another photo"

"""The results of a gallery search: as a record, text, a CSV table, a contact sheet and a plot."""

import functools
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Int
from PIL import Image, ImageDraw

from c2f_jax.data.images import read_photo, write_image
from c2f_jax.data.outputs import Origin
from c2f_jax.errors import require
from c2f_jax.experiments.identification import FaceFiles
from c2f_jax.image.geometry import resize_image
from c2f_jax.io.tables import write_csv
from c2f_jax.recognition.ranking import Matches, compute_accuracy

FILE_NAMES = ("matches.csv", "matches.png", "cmc.png")
_HEADER = "probe", "probe_identity", "probe_rank", "place", "match", "match_identity", "distance"
_REPORTED_RANKS = (1, 2, 5, 10, 50)
_MAX_SHEET_PROBES, _MAX_SHEET_MATCHES = 20, 10
_FACE_HEIGHT, _FACE_WIDTH, _BORDER, _CAPTION_HEIGHT = 150, 120, 5, 16
Record = dict[str, Any]


def make_record(
    method: str, settings: Record, gallery: FaceFiles, probes: FaceFiles, matches: Matches
) -> Record:
    """Returns the results in the format of `c2f recognize --json`."""

    def describe_file(faces: FaceFiles, index: int) -> Record:
        file = faces.files[index]
        return {"file": faces.names[file].as_posix(), "identity": faces.identities[file]}

    def describe_probe(index: int) -> Record:
        nearest = zip(matches.faces[index], matches.distances[index].tolist(), strict=True)
        return describe_file(probes, index) | {
            "rank": int(matches.ranks[index]) or None,
            "matches": [describe_file(gallery, i) | {"distance": round(x, 4)} for i, x in nearest],
        }

    ranks = matches.ranks[matches.ranks > 0]
    identity_count = len({gallery.identities[file] for file in gallery.files})
    max_ranks = [k for k in _REPORTED_RANKS if k <= identity_count and len(ranks)]
    return {
        "format": 2,
        "method": method,
        "recognizer": settings,
        "gallery": {"images": len(gallery.files), "people": identity_count},
        "probes": {"images": len(probes.files), "known": len(ranks)},
        "accuracy": {k: compute_accuracy(ranks, k) for k in max_ranks},
        "results": [describe_probe(index) for index in range(len(probes.files))],
    }


def format_record(record: Record) -> str:
    """Returns a line for each probe in `record`, and then the accuracies."""
    lines, digits = [], 1 if record["method"] == "paper" else 3
    for result in record["results"]:
        nearest = ", ".join(f"{m['file']} ({m['distance']:.{digits}f})" for m in result["matches"])
        lines.append(f"{result['file']}  rank {result['rank'] or '?'}  {nearest}")
    lines.append(
        f"\n{record['probes']['known']} of {record['probes']['images']} probes have an identity "
        f"that is among the gallery's {record['gallery']['people']} people."
    )
    return "\n".join(lines + [f"rank {k:<3}{v:7.1%}" for k, v in record["accuracy"].items()])


def check_output_directory(directory: Path, *inputs: FaceFiles) -> Origin:
    """Returns the report's origin. Raises `InputError` if it may not be written to `directory`."""
    origin = Origin.from_paths("recognize", directory, *(faces.path for faces in inputs))
    for faces in inputs:
        require(
            not directory.resolve().is_relative_to(faces.path.resolve()),
            f"{directory} is inside {faces.path}, whose images are read; choose another --output.",
        )
    origin.check_writable(directory / name for name in FILE_NAMES)
    return origin


def write_report(
    directory: Path,
    origin: Origin,
    record: Record,
    gallery: FaceFiles,
    probes: FaceFiles,
    matches: Matches,
) -> None:
    """Writes `FILE_NAMES` to `directory`. The plot needs a probe whose identity is enrolled."""
    table_path, sheet_path, plot_path = (directory / name for name in FILE_NAMES)
    rows = (
        (result["file"], result["identity"], result["rank"], position, *match.values())
        for result in record["results"]
        for position, match in enumerate(result["matches"], 1)
    )
    with origin.write_file(table_path) as temporary:
        write_csv(temporary, _HEADER, rows)
    sheet = _render_sheet(gallery, probes, matches)
    with origin.write_file(sheet_path) as temporary:
        write_image(temporary, sheet)
    if len(ranks := matches.ranks[matches.ranks > 0]):
        with origin.write_file(plot_path) as temporary:
            plot_cmc(temporary, {f"{len(ranks):,} probes": ranks}, record["gallery"]["people"])
    else:
        plot_path.unlink(missing_ok=True)  # It passed `check_writable`, so it is a stale result.


def plot_cmc(path: Path, curves: Mapping[str, Int[np.ndarray, " P"]], identity_count: int) -> None:
    """Saves the cumulative match characteristic of each labelled array of ranks in `curves`."""
    from matplotlib.figure import Figure  # Slow to import, and most runs plot nothing.

    figure = Figure(figsize=(6.4, 4), dpi=120, layout="constrained")
    max_rank = max(identity_count, 2)
    axes = figure.add_subplot(xscale="log", xlabel=f"Rank among {identity_count:,} people")
    for name, ranks in curves.items():
        steps, label = np.unique([1, *ranks, max_rank]), f"{compute_accuracy(ranks):.1%} at rank 1"
        percents = 100 * np.searchsorted(np.sort(ranks), steps, side="right") / len(ranks)
        axes.step(steps, percents, where="post", label=f"{name}: {label}")
    axes.set(ylabel="Probes matched by this rank (%)", xlim=(1, max_rank))
    axes.set_ylim(min(90, 100 * min(map(compute_accuracy, curves.values())) - 2), 100.5)
    axes.xaxis.set_major_formatter("{x:,.0f}")
    axes.xaxis.set_minor_formatter("{x:g}" if identity_count < 10 else "")
    axes.grid(alpha=0.3)
    axes.legend(loc="lower right")
    figure.savefig(path)


def _render_sheet(gallery: FaceFiles, probes: FaceFiles, matches: Matches) -> np.ndarray:
    """Returns a row for each of the worst-ranked probes: the probe, and then its matches."""
    rows, read_match = [], functools.cache(lambda file: gallery.read_face(file, read_photo))
    for index in np.argsort(-matches.ranks, kind="stable")[:_MAX_SHEET_PROBES]:
        probe = probes.files[index]
        caption = f"rank {matches.ranks[index] or '?'}: {probe.stem}"
        cells = [_render_cell(probes.read_face(probe, read_photo), caption)]
        for file in (gallery.files[i] for i in matches.faces[index, :_MAX_SHEET_MATCHES]):
            is_correct = gallery.identities[file] == probes.identities[probe]
            cells.append(_render_cell(read_match(file), file.stem, is_correct))
        rows.append(np.hstack(cells))
    return np.vstack(rows)


def _render_cell(face: np.ndarray, caption: str, is_correct: bool = False) -> np.ndarray:
    size = _FACE_WIDTH + 2 * _BORDER, _FACE_HEIGHT + 2 * _BORDER + _CAPTION_HEIGHT
    cell = Image.new("RGB", size, "mediumseagreen" if is_correct else "white")
    cell.paste(Image.fromarray(resize_image(face, (_FACE_HEIGHT, _FACE_WIDTH))), (_BORDER, _BORDER))
    text = caption.encode("ascii", "replace").decode()  # The built-in font has little else.
    ImageDraw.Draw(cell).text((_BORDER, _FACE_HEIGHT + _BORDER + 3), text, fill="black")
    return np.asarray(cell)

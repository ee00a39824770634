"""Aligning a directory of raw photos and sketches into a dataset."""

import filecmp
import itertools
from collections.abc import Callable
from pathlib import Path

import numpy as np

from c2f_jax.data.contact import CELLS_PER_PAGE, iterate_page_paths, write_contact_sheet
from c2f_jax.data.eyes import EYES_FILE, read_eyes, write_eyes
from c2f_jax.data.images import read_photo, read_side_by_side
from c2f_jax.data.layouts import parse_side
from c2f_jax.data.output_plan import OutputPlan
from c2f_jax.data.outputs import Origin
from c2f_jax.errors import prefix_errors, require
from c2f_jax.experiments.review import Group, Record, check_records, iterate_cells
from c2f_jax.express.manifest import MANIFEST, read_listed_identities
from c2f_jax.faces.detection import find_faces
from c2f_jax.faces.template import AlignmentTemplate, validate_eyes
from c2f_jax.image.geometry import Eyes, get_standard_eyes
from c2f_jax.io.failures import FailureLog
from c2f_jax.io.files import CONTACT_SHEET, write_atomically
from c2f_jax.io.tables import index_by_file, write_csv
from c2f_jax.runtime.threads import prefetch

_MIN_PAIR_ASPECT_RATIO = 1.5  # Two 3:4 portraits, side by side.


def prepare_dataset(
    source: Path,
    directory: Path,
    size: tuple[int, int],
    zoom: float,
    eyes_path: Path | None,
    log: FailureLog,
    on_write: Callable[[Path], None],
    layout: str = "auto",
) -> list[Group]:
    """Writes each image's largest face, contact sheets, `eyes.csv` and any manifest.

    Args:
        source: An image, or a directory tree of images.
        directory: The output directory, which gets the same tree.
        size: The height and width of the aligned images.
        zoom: The ratio of their interocular distance to the standard one.
        eyes_path: A table that overrides detection. If None, any `eyes.csv` in `source`.
        log: Receives notes, and the error of each image that fails.
        on_write: Called with the path of each aligned image.
        layout: As in `open_dataset`. The halves of a side-by-side file are written side by side.

    Returns:
        The result of `check_records`.
    """
    require(
        directory.resolve() != (source if source.is_dir() else source.parent).resolve(),
        f"{directory} contains the originals; choose another --output directory.",
    )
    points = get_standard_eyes(size).points
    target_eyes = Eyes.from_points(points.mean() + zoom * (points - points.mean()))
    template, plan = AlignmentTemplate(size, target_eyes), OutputPlan("prepare", source, directory)
    inputs, origin = plan.inputs, Origin.from_paths("prepare", directory, source)
    if identities := read_listed_identities(source, inputs):
        origin.check_writable([directory / MANIFEST])
    # Beside a contact sheet, `eyes.csv` is an output of `prepare`, and describes the originals.
    if (source / EYES_FILE).is_file() and not (source / f"{CONTACT_SHEET}.jpg").exists():
        eyes_path = eyes_path or source / EYES_FILE
    is_separate = any(map(parse_side, inputs.values()))
    is_combined = layout == "side_by_side" and not is_separate
    # Each half of a side-by-side file is aligned separately, as the image FILE/left or FILE/right.
    halves: dict[str, int | None] = {"left": 0, "right": 1} if is_combined else {"": None}
    records = {
        file / suffix: Record(inputs[file] / suffix, row, halves[suffix])
        for row, (file, suffix) in enumerate(itertools.product(inputs, halves), start=2)
    }
    names = {key: record.name for key, record in records.items()}
    overrides = index_by_file(eyes_path, read_eyes(eyes_path), names) if eyes_path else {}
    if eyes_path:
        log.print_note(f"{eyes_path} gives the eyes of {len(overrides)} of {len(names)} images.")
    used_eyes = {name: overrides.get(key) for key, name in names.items()}
    read_images = prefetch(read_side_by_side if is_combined else lambda x: [read_photo(x)], inputs)
    aspect_ratios = []

    def align_face(key: Path, image: np.ndarray) -> np.ndarray:
        aspect_ratios.append(image.shape[1] / image.shape[0])
        with prefix_errors(key):
            if key in overrides:
                anchors = [validate_eyes(image, overrides[key])]
            elif zoom == 1:
                anchors = template.find_anchors(image)
            else:  # A small zoom is within the tolerance of `find_anchors`, which would skip it.
                anchors = [face.anchors for face in find_faces(image)]
            require(bool(anchors), "no face found; fill in its row of eyes.csv, and pass --eyes.")
            face = template.align_face(image, anchors[0])
        if len(anchors) > 1:
            log.print_note(f"{key} has {len(anchors)} faces; the largest is used.")
            records[key].warning = "several faces"
        elif key in overrides and not template.is_aligned(face):
            records[key].warning = "no face at the given eyes"
        used_eyes[names[key]] = anchors[0]
        return face

    def align_file(file: Path) -> Path:
        images = zip(halves, read_images(file), strict=True)
        result = np.hstack([align_face(file / suffix, image) for suffix, image in images])
        path, is_grey = plan.reserve_paths(file)[0], (result == result[..., :1]).all()
        plan.get_origin(file).write_image(path, result[..., 0] if is_grey else result)
        on_write(path)
        return path

    output_paths = dict(log.map_all(align_file, inputs))
    for file, path in output_paths.items():
        for record in (records[file / suffix] for suffix in halves):
            record.output_path = path
            record.warning = record.warning if path else "not aligned"
    if (
        not (is_combined or is_separate)
        and min(aspect_ratios, default=0) >= _MIN_PAIR_ASPECT_RATIO
        and ((source / "train").is_dir() or any(record.warning for record in records.values()))
    ):
        log.print_note(f"If the images in {source} are pairs, give --layout=side_by_side.")
    groups, pages = check_records(list(records.values())), iterate_page_paths(directory, origin)
    for cells in itertools.batched(iterate_cells(groups, target_eyes), CELLS_PER_PAGE):
        with origin.write_file(page := next(pages)) as temporary:
            write_contact_sheet(temporary, cells)
        log.print_note(f"Check the faces in {page}.")
    if identities:
        files = [file for file in identities if output_paths[file]]
        rows = [(plan.names[file].as_posix(), identities[file]) for file in files]
        with origin.write_file(directory / MANIFEST) as temporary:
            write_csv(temporary, ("file", "identity"), rows)
    output_table = directory / EYES_FILE
    if not (eyes_path and output_table.exists() and output_table.samefile(eyes_path)):
        _write_eyes_with_backup(output_table, used_eyes, log)
    return groups


def _write_eyes_with_backup(path: Path, eyes: dict[Path, Eyes | None], log: FailureLog) -> None:
    """Writes `eyes`. A different table at `path` may contain corrections, so it is renamed."""
    with write_atomically(path) as temporary:
        write_eyes(temporary, eyes)
        if path.exists() and not filecmp.cmp(path, temporary, shallow=False):
            candidates = (path.with_suffix(f".{index}.csv") for index in itertools.count(1))
            backup = path.rename(next(itertools.filterfalse(Path.exists, candidates)))
            log.print_note(f"The previous {path.name} is now {backup}.")

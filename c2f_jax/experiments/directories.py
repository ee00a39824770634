"""Scoring directories of sketches against a directory of references."""

import dataclasses
import functools
import os
import statistics
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from c2f_jax.data.dataset import Example, Images, format_size
from c2f_jax.data.images import read_photo, read_sketch
from c2f_jax.data.pairing import index_by_identity
from c2f_jax.errors import format_names, require
from c2f_jax.experiments import scoring
from c2f_jax.experiments.results import Results
from c2f_jax.experiments.scoring import GREY_PHOTO, MEAN_SKETCH, ResultDirectory
from c2f_jax.image.geometry import resize_and_crop
from c2f_jax.io.failures import FailureLog
from c2f_jax.io.files import find_images
from c2f_jax.metrics.lpips import LpipsWeights
from c2f_jax.metrics.suite import score_methods, select_metrics

_RESERVED_NAMES = (*scoring.TRIVIAL_BASELINES, "photo", "artist")  # column headings in the report
# pix2pix's test.py writes each example's input, output and target to one directory.
_PHOTO_SUFFIX, _OUTPUT_SUFFIX, _TARGET_SUFFIX = "_real_A", "_fake_B", "_real_B"

_FileGroups = dict[Path, dict[str, Path]]  # each method's file, by reference file


class MatchedFiles(NamedTuple):
    """The result of `match_files`. Names are paths relative to their directories.

    Attributes:
        groups: The valid references that every directory has, with each method's file.
        names: The example name of each reference in `groups`.
        size: The height and width of all images in `groups`.
        failed: The names of the sketches that were reported as failures.
        unmatched: The names of the references that some directory lacks.
    """

    groups: _FileGroups
    names: dict[Path, str]
    size: tuple[int, int]
    failed: list[str]
    unmatched: list[str]


@dataclasses.dataclass(frozen=True)
class _ExternalSketches(ResultDirectory):
    """A `ResultDirectory` that reads its sketches from the input directories."""

    files: Mapping[str, Mapping[str, Path]]  # by example name, then by method
    mean_sketch: np.ndarray | None

    def read_sketch(self, method: str, example: Example, *, colour: bool = False) -> np.ndarray:
        if method == MEAN_SKETCH and self.mean_sketch is not None:
            return self.mean_sketch
        return read_sketch(self.files[example.name][method])


def has_pix2pix_results(directory: Path) -> bool:
    """Returns whether `directory` holds both `*_fake_B` and `*_real_B` images."""
    stems = [file.stem for file in find_images(directory)]
    return all(any(x.endswith(end) for x in stems) for end in (_OUTPUT_SUFFIX, _TARGET_SUFFIX))


def match_files(
    inputs: Sequence[Path], references: Path, photos: Path | None, failures: FailureLog
) -> MatchedFiles:
    """Matches the files of these directories by identity. Invalid ones go to `failures`."""
    directories = dict(zip(_make_method_names(inputs), inputs, strict=True))
    directories |= {GREY_PHOTO: photos} if photos else {}
    targets = _index_images(references, _TARGET_SUFFIX)
    files_by_method = {
        method: _index_images(directory, _PHOTO_SUFFIX if method == GREY_PHOTO else _OUTPUT_SUFFIX)
        for method, directory in directories.items()
    }
    for method, files in files_by_method.items():
        _check_pairing(files, directories[method], targets, references)
    # The examples are sorted by identity, because NLDA's splits depend on their order.
    groups: _FileGroups = {targets[identity]: {} for identity in sorted(targets)}
    failed, first = [], next(iter(directories))
    for method, files in files_by_method.items():
        for identity, file in files.items():
            if identity in targets:
                groups[targets[identity]][method] = file
            elif method != GREY_PHOTO:
                failures.report_failure(
                    f"{file} has no reference in {references}; rename or remove it."
                )
                failed.append(_get_name(file, directories[method]))
    complete = {key: files for key, files in groups.items() if len(files) == len(directories)}
    directory_names = format_names(directories.values())
    require(bool(complete), f"no identity is in all of {directory_names}; score them separately.")
    names = {key: _get_name(files[first], inputs[0]) for key, files in complete.items()}
    valid, size = _select_valid_groups(complete, failures)
    failed += [names[reference] for reference in complete if reference not in valid]
    unmatched = [_get_name(key, references) for key in groups if key not in complete]
    return MatchedFiles(valid, names, size, sorted(failed), unmatched)


def score_files(
    files: MatchedFiles,
    train_sketches: Path | None,
    lpips: LpipsWeights | None,
    output: ResultDirectory,
) -> Results:
    """Scores each method's files, and the mean of `train_sketches` if given. Writes nothing."""
    groups = {files.names[reference]: group for reference, group in files.groups.items()}
    references = {name: reference for reference, name in files.names.items()}
    mean_sketch = compute_mean_sketch(train_sketches, files.size) if train_sketches else None
    directory = _ExternalSketches(output.path, output.origin, groups, mean_sketch)
    methods = [*next(iter(groups.values()))] + [MEAN_SKETCH] * bool(train_sketches)
    examples = [
        Example(name, "", functools.partial(_read_pair, group.get(GREY_PHOTO), references[name]))
        for name, group in groups.items()
    ]
    tables = []
    for chunk in scoring.iterate_chunks(examples, files.size):
        sketches = {m: np.stack([directory.read_sketch(m, e) for e in chunk]) for m in methods}
        targets = np.stack([read_sketch(references[example.name]) for example in chunk])
        tables.append(score_methods(sketches, targets, lpips))
    table = scoring.concatenate_tables(tables)
    return Results("scored", examples, files.size, table, directory, GREY_PHOTO in methods)


def _index_images(directory: Path, pix2pix_suffix: str) -> dict[str, Path]:
    """Returns the images by identity; of pix2pix results, only those with `pix2pix_suffix`."""
    suffix = pix2pix_suffix if has_pix2pix_results(directory) else ""
    files = [file for file in find_images(directory) if file.stem.endswith(suffix)]
    require(bool(files), f"{directory} has no *{suffix} images; check the path.")
    return index_by_identity(files, directory, suffix)


def _check_pairing(
    files: dict[str, Path], directory: Path, targets: dict[str, Path], references: Path
) -> None:
    """Raises `InputError` if none of `files` has a target, or if one is its own target."""
    pairs = [(file, targets[identity]) for identity, file in files.items() if identity in targets]
    names = format_names(_get_name(file, directory) for file in files.values())
    require(
        bool(pairs),
        f"{references} has no reference for {names}; give the directory that holds the reference "
        "files, and name each sketch as its reference.",
    )
    for file, target in pairs:
        require(
            not (file.exists() and target.exists() and file.samefile(target)),
            f"{file} and its reference {target} are the same file; give --reference a separate "
            "directory of reference sketches.",
        )


def _make_method_names(directories: Sequence[Path]) -> list[str]:
    """Returns the shortest suffix of each directory's path that is unique and not reserved."""
    paths = [directory.resolve() for directory in directories]
    repeated = [x for index, x in enumerate(directories) if paths[index] in paths[:index]]
    require(not repeated, f"{format_names(repeated)} is given twice; give each --input once.")
    paths = [Path(os.path.abspath(x)) for x in directories]  # A symlink keeps its own name.

    def find_unique_suffix(path: Path) -> str:
        for depth in range(1, len(path.parts)):
            others = [Path(*other.parts[-depth:]).as_posix() for other in paths if other != path]
            if (suffix := Path(*path.parts[-depth:]).as_posix()) not in (*_RESERVED_NAMES, *others):
                return suffix
        return path.as_posix()

    return [find_unique_suffix(path).encode(errors="backslashreplace").decode() for path in paths]


def _select_valid_groups(
    groups: _FileGroups, failures: FailureLog
) -> tuple[_FileGroups, tuple[int, int]]:
    """Returns the valid groups of the most common size, and that size. Reports the others."""

    def validate_group(reference: Path) -> tuple[int, int]:
        target = read_sketch(reference)
        size = format_size(target.shape)
        for file in groups[reference].values():
            shape = read_sketch(file).shape
            require(
                shape == target.shape,
                f"{file} is {format_size(shape)} and its reference {reference} is {size}; save "
                "both at one size.",
            )
        require(bool(select_metrics(shape)), f"no metric supports {file} at {size}; resize it.")
        # VIF divides by the reference's information, which is 0 for a constant image.
        require(target.min() < target.max(), f"{reference} is blank; replace it, or remove {file}.")
        return shape[0], shape[1]

    sizes = dict(failures.map_successful(validate_group, groups))
    common_size = statistics.mode(sizes.values()) if sizes else (0, 0)
    for reference, size in sizes.items():
        if size != common_size:
            failures.report_failure(
                f"{next(iter(groups[reference].values()))} is {format_size(size)} and most are "
                f"{format_size(common_size)}; scores depend on size, so save all at one size."
            )
    return {key: groups[key] for key, size in sizes.items() if size == common_size}, common_size


def compute_mean_sketch(directory: Path, size: tuple[int, int]) -> np.ndarray:
    """Returns the uint8 mean of the reference sketches in `directory`, each resized to `size`."""
    suffix = _TARGET_SUFFIX if has_pix2pix_results(directory) else ""
    files = [file for file in find_images(directory) if file.stem.endswith(suffix)]
    total = sum(resize_and_crop(read_sketch(file), size).astype(np.float64) for file in files)
    return np.asarray(np.rint(total / len(files)), np.uint8)


def _read_pair(photo: Path | None, reference: Path) -> Images:
    """Without a `photo`, the reference is a placeholder that `Results.has_photos` hides."""
    return read_photo(photo or reference), read_sketch(reference)


def _get_name(file: Path, directory: Path) -> str:
    return file.relative_to(directory).as_posix()

"""Assigns collision-free output names to input images."""

import collections
import functools
from collections.abc import Collection, Sequence
from pathlib import Path

from c2f_jax.data.images import read_mark
from c2f_jax.data.outputs import Origin, is_result, reject_overwrites
from c2f_jax.errors import format_names, require
from c2f_jax.io.files import find_inputs, is_image_name, normalize_filename, require_directory


class OutputPlan:
    """The input images under `source`, and an output name under `directory` for each.

    An output is `<stem>.png`, at its input's relative path. Inputs that share a stem keep their
    extensions: `a.jpg.png` and `a.png.png`. The constructor raises `InputError` if an output, in
    any of `subdirectories`, would still overwrite a file of another `Origin`.

    Attributes:
        inputs: Maps each input file to its path relative to `source`.
        names: Maps each input file to its output's path, relative to each of `subdirectories`.
        get_origin: Returns an input file's `Origin`, cached.
    """

    def __init__(
        self, command: str, source: Path, directory: Path, subdirectories: Sequence[str] = ("",)
    ) -> None:
        require_directory(directory, "--output")
        self._directory, self.inputs = directory, find_source_images(command, source, directory)
        self.get_origin = functools.cache(functools.partial(Origin.from_file, command))
        self._sibling_stems = _find_sibling_stems(self.inputs)
        roots = [directory / name for name in subdirectories if (directory / name).exists()]

        def find_conflicts(file: Path, name: Path) -> list[Path]:
            existing = (root / name for root in roots if (root / name).exists())
            return [path for path in existing if not self.get_origin(file).is_writable(path)]

        stem_counts = collections.Counter(map(_normalize_stem, self.inputs.values()))
        self.names = {}
        for file, name in self.inputs.items():
            default_name = Path(f"{name.with_suffix('')}.png")
            keep_suffix = stem_counts[_normalize_stem(name)] > 1 or (
                _normalize_stem(file) in self._sibling_stems and find_conflicts(file, default_name)
            )
            self.names[file] = Path(f"{name}.png") if keep_suffix else default_name
        keys = {file: normalize_filename(name) for file, name in self.names.items()}
        self._name_counts = collections.Counter(keys.values())
        colliding = format_names(file for file, key in keys.items() if self._name_counts[key] > 1)
        require(not colliding, f"{colliding} would have the same output name; rename one of them.")
        reject_overwrites([path for item in self.names.items() for path in find_conflicts(*item)])

    def reserve_paths(self, file: Path, count: int = 1) -> list[Path]:
        """Reserves and returns `count` output paths for `file`: `a.png`, `a-2.png` and so on.

        If `a-2.png` belongs to another input, the name is `a.jpg-2.png`.
        """
        names = [first := self.names[file]]
        for index in range(2, count + 1):
            candidates = [
                first.with_name(f"{stem}-{index}.png") for stem in (first.stem, file.name)
            ]
            available = [name for name in candidates if self._is_available(file, name)]
            require(bool(available), f"{file} has no free name for its output {index}; rename it.")
            names.append(available[0])
            self._name_counts[normalize_filename(available[0])] += 1
        return [self._directory / name for name in names]

    def _is_available(self, file: Path, name: Path) -> bool:
        return (
            normalize_filename(name) not in self._name_counts
            and normalize_filename(file.with_name(name.stem)) not in self._sibling_stems
            and self.get_origin(file).is_writable(self._directory / name)
        )


def find_source_images(command: str, source: Path, output_directory: Path) -> dict[Path, Path]:
    """Returns `find_inputs(source)`, without `command`'s earlier outputs in `output_directory`."""
    inputs, root = find_inputs(source), output_directory.resolve()
    if source.is_dir() and not source.resolve().parent.is_relative_to(root):
        inputs = {
            file: name
            for file, name in inputs.items()
            if not (file.parent.resolve().is_relative_to(root) and is_result(file, command))
        }
        require(bool(inputs), f"{source} contains only results; choose another --output directory.")
    return inputs


def _find_sibling_stems(inputs: Collection[Path]) -> set[str]:
    """Returns the stems of the user's other images, beside `inputs`, that an output could take."""
    input_stems = set(map(_normalize_stem, inputs))
    siblings = (
        (_normalize_stem(file), file)
        for directory in {file.parent for file in inputs}
        for file in directory.glob("*")
        if is_image_name(file.name) and file not in inputs
    )
    # The name is tested first, so that few files are opened.
    return {
        stem
        for stem, file in siblings
        if input_stems & {stem, stem.rpartition("-")[0], stem.rpartition(".")[0]}
        and read_mark(file) is None
    }


def _normalize_stem(path: Path) -> str:
    return normalize_filename(path.with_suffix(""))

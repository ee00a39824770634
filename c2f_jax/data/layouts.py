"""The directory layouts of paired datasets: which files form the pairs of each split."""

import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from c2f_jax.data.pairing import index_by_identity, match_directories, parse_identity
from c2f_jax.errors import format_names, require, require_choice
from c2f_jax.io.files import find_images

LAYOUTS = ("auto", "side_by_side")

# Maps a split's name on disk to its name in `Dataset`.
_SPLITS = {"train": "train", "test": "test"}
_SPLITS |= dict.fromkeys(("val", "valid", "validation", "dev"), "validation")
_SPLIT_REGEX = re.compile(r"(train(ing)?|test(ing)?|val(id(ation)?)?|dev)([ _-]?(set|data))?", re.I)


class PairFiles(NamedTuple):
    """The files of one example. `sketch` is None if `photo` has both images, side by side."""

    split: str
    name: str
    subset: str
    style: str
    photo: Path
    sketch: Path | None


class _SplitDirectories(NamedTuple):
    """One split: `sketches` is keyed by style, and is empty for side-by-side files."""

    root: Path
    photos: Path
    sketches: dict[str, Path]


type _Splits = dict[str, _SplitDirectories]


def has_dataset(directory: Path) -> bool:
    """Returns whether `directory` has a layout that is recognised without a setting."""
    return bool(_find_subsets(directory, _find_separate_splits))


def find_pair_files(directory: Path, layout: str) -> Iterator[PairFiles]:
    """Yields the pairs in `directory`, ordered by subset, split, style and identity.

    A `layout` of "side_by_side" applies only if `directory` has no separate files for the two
    sides, so that one setting serves a list of datasets in different layouts.
    """
    require_choice("layout", layout, LAYOUTS)
    subsets = _find_subsets(directory, _find_separate_splits)
    if not subsets and layout == "side_by_side":
        subsets = _find_subsets(directory, _find_combined_splits)
        subsets = subsets or {"": {"train": _SplitDirectories(directory, directory, {})}}
    require(
        bool(subsets),
        f"{directory} has no dataset; expected photos/ and sketches/ (there or in train/), trainA/ "
        "and trainB/, or A/train/ and B/train/. If each file is a pair, side by side, give "
        "--config.data.layout=side_by_side, or --layout=side_by_side where there is no config.",
    )
    # A misnamed split would be read as a subset, and so be trained on.
    misnamed = format_names(name for name in subsets if _SPLIT_REGEX.fullmatch(name))
    require(not misnamed, f"{directory} contains {misnamed}; name its splits train/ and test/.")
    for subset, splits in subsets.items():
        unknown = format_names(name for name in splits if name not in _SPLITS)
        require(not unknown, f"{directory / subset} has a split {unknown}; use train, val or test.")
        for split, directories in splits.items():
            for style, photo, sketch in _match_files(directories):
                name = Path(subset, style, photo.relative_to(directories.photos).with_suffix(""))
                yield PairFiles(_SPLITS[split], name.as_posix(), subset, style, photo, sketch)


def parse_side(name: Path) -> tuple[int, tuple[str, ...]] | None:
    """Returns the side of the file at relative path `name`, and a key that its pair shares.

    The side is 0 for a photo and 1 for a sketch. Returns None if `name` is in no paired layout.
    """
    parts = name.parent.parts
    matches = [(i, "", x == "sketches") for i, x in enumerate(parts) if x in ("photos", "sketches")]
    for index, part in enumerate(parts):  # The split's name precedes A or B, or is the next part.
        if part.endswith(("A", "B")) and _SPLIT_REGEX.fullmatch(part[:-1] or name.parts[index + 1]):
            matches.append((index, part[:-1], part.endswith("B")))
    if not matches:
        return None
    index, split, is_sketch = matches[0]
    return int(is_sketch), (*parts[:index], split, parse_identity(Path(*name.parts[index + 1 :])))


def _find_subsets(directory: Path, find_splits: Callable[[Path], _Splits]) -> dict[str, _Splits]:
    """Returns the splits of `directory`, as the subset "", or else those of its subdirectories."""
    if splits := find_splits(directory):
        return {"": splits}
    children = filter(lambda path: path.is_dir(), sorted(directory.iterdir()))
    return {path.name: splits for path in children if (splits := find_splits(path))}


def _find_separate_splits(root: Path) -> _Splits:
    """Returns the splits in `train/photos`, `trainA` or `A/train` form, or {} if there are none."""
    if any(_has_photos_or_sketches(root / name) for name in ("", "train", "test")):
        paths = {n: root / n for n in _list_splits(root) if _has_photos_or_sketches(root / n)}
        if _has_photos_or_sketches(root):
            require("train" not in paths, f"{root} has pairs in itself and in train/; move them.")
            paths["train"] = root
        return {name: _find_style_directories(path) for name, path in paths.items()}

    def has_both_sides(pattern: str) -> bool:
        sides = ([root / pattern.format(name, side) for side in "AB"] for name in ("train", "test"))
        # Subsets named A and B may have photos/ and sketches/ of their own.
        return any(all(x.is_dir() and not _has_photos_or_sketches(x) for x in xs) for xs in sides)

    if has_both_sides(pattern := "{0}{1}"):
        names = _list_splits(root, "A") + _list_splits(root, "B")
    elif has_both_sides(pattern := "{1}/{0}"):
        names = _list_splits(root / "A") + _list_splits(root / "B")
    else:
        return {}
    sides = {name: [root / pattern.format(name, side) for side in "AB"] for name in sorted(names)}
    return {name: _SplitDirectories(root, a, {"": b}) for name, (a, b) in sides.items()}


def _find_combined_splits(root: Path) -> _Splits:
    return {name: _SplitDirectories(root, root / name, {}) for name in _list_splits(root)}


def _list_splits(directory: Path, suffix: str = "") -> list[str]:
    """Returns the split-like names N for which `directory` has a subdirectory N + `suffix`."""
    paths = (path for path in sorted(directory.iterdir()) if path.name.endswith(suffix))
    names = {path.name.removesuffix(suffix): path for path in paths}
    return [name for name, path in names.items() if _SPLIT_REGEX.fullmatch(name) and path.is_dir()]


def _has_photos_or_sketches(directory: Path) -> bool:
    return (directory / "photos").is_dir() or (directory / "sketches").is_dir()


def _find_style_directories(root: Path) -> _SplitDirectories:
    paths = [path for path in sorted(root.glob("sketches-*")) if path.is_dir()]
    styles = {path.name.removeprefix("sketches-"): path for path in paths}
    if not styles or (root / "sketches").is_dir():
        styles = {"": root / "sketches"} | styles
    return _SplitDirectories(root, root / "photos", styles)


def _match_files(split: _SplitDirectories) -> list[tuple[str, Path, Path | None]]:
    """Returns each pair's style, photo and sketch. Raises `InputError` for unmatched files."""
    if not split.sketches:
        files = index_by_identity(find_images(split.photos), split.photos)
        return [("", files[identity], None) for identity in sorted(files)]
    matchings = {style: match_directories(split.photos, x) for style, x in split.sketches.items()}
    # A photo needs a sketch in only one style.
    photos = sorted(set.intersection(*(set(match.only_first) for match in matchings.values())))
    sketches = [file for match in matchings.values() for file in match.only_second]
    errors = ", and ".join(
        f"no {missing} for {format_names((file.relative_to(split.root) for file in files), 50)}"
        for missing, files in (("sketch", photos), ("photo", sketches))
        if files
    )
    require(not errors, f"{split.root} has {errors}; give each photo and its sketch the same name.")
    return [(style, *pair) for style, matching in matchings.items() for pair in matching.pairs]

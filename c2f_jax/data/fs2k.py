"""FS2K (Fan et al. 2022) in its official layout: `photo/`, `sketch/` and two JSON annotations."""

import json
import re
from pathlib import Path
from typing import NamedTuple

from c2f_jax.errors import InputError, format_names, require
from c2f_jax.io.files import find_images

STYLES = ("line", "bold", "hatched")

# The label for each value of each annotation. FS2K encodes "yes" as 0 for hair and earrings.
_ATTRIBUTES = {
    "hair": ("with hair", "without hair"),
    "hair_color": ("brown hair", "black hair", "red hair", "without hair", "golden hair"),
    "gender": ("male", "female"),
    "earring": ("with earrings", "without earrings"),
    "smile": ("smiling", "not smiling"),
    "frontal_face": ("frontal", "not frontal"),
}


class Pair(NamedTuple):
    """One entry of an annotation file."""

    name: str
    photo: Path
    sketch: Path
    style: str
    attributes: tuple[str, ...]


def is_fs2k(directory: Path) -> bool:
    """Returns whether `directory` has FS2K's layout."""
    return (directory / "anno_train.json").is_file()


def read_split(directory: Path, split: str) -> list[Pair]:
    """Returns the pairs of `split`, "train" or "test", in the order of its annotation file."""
    path = directory / f"anno_{split}.json"
    require(path.is_file(), f"{path} is missing; unpack FS2K again.")
    photos, sketches = (
        {file.relative_to(root).with_suffix("").as_posix(): file for file in find_images(root)}
        for root in (directory / "photo", directory / "sketch")
    )
    try:
        entries = {entry["image_name"]: entry for entry in json.loads(path.read_bytes())}
        sketch_names = {name: re.sub("photo|image", "sketch", name) for name in entries}
        missing = [f"photo/{name}" for name in entries if name not in photos]
        missing += [f"sketch/{name}" for name in sketch_names.values() if name not in sketches]
        require(not missing, f"{directory} lacks {format_names(missing)}; unpack FS2K again.")
        return [
            Pair(n, photos[n], sketches[sketch_names[n]], STYLES[e["style"]], _get_attributes(e))
            for n, e in entries.items()
        ]
    except InputError:
        raise
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise InputError(f"{path} is damaged ({error!r}); unpack FS2K again.") from error


def _get_attributes(entry: dict[str, int]) -> tuple[str, ...]:
    keys = (key for key, labels in _ATTRIBUTES.items() if entry.get(key) in range(len(labels)))
    return tuple(dict.fromkeys(_ATTRIBUTES[key][entry[key]] for key in keys))

"""Datasets of photo and sketch pairs, and their splits."""

import collections
import dataclasses
import functools
import hashlib
import statistics
import zlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import cast

import numpy as np
from jaxtyping import UInt8

from c2f_jax.data import fs2k
from c2f_jax.data.images import convert_mode, read_photo, read_side_by_side
from c2f_jax.data.layouts import LAYOUTS as LAYOUTS
from c2f_jax.data.layouts import find_pair_files, has_dataset
from c2f_jax.data.pairing import parse_identity
from c2f_jax.errors import format_names, require
from c2f_jax.image.geometry import Eyes, align_image, crop_window, resize_and_crop
from c2f_jax.image.paper import set_paper_tone
from c2f_jax.io.files import find_images

# A target is in colour if the channels of 1% of its pixels differ by more than this many levels.
# A scanner's tint and JPEG noise stay below it.
_CHROMA_THRESHOLD = 32
_COLOUR_SAMPLE_SIZE = 16

Images = tuple[UInt8[np.ndarray, "*B H W 3"], UInt8[np.ndarray, "..."]]  # grey or colour


class _VerifiedReader:
    """Calls `read`, and raises `InputError` if the pixels differ from those of its first call.

    The copies of an `Example` share one instance, so alignment, digests and training batches all
    come from the same pixels. `sources` names the photo and the sketch in the error.
    """

    def __init__(self, read: Callable[[], Images], sources: tuple[object, object]) -> None:
        self._read, self._sources = read, sources
        self._checksums: dict[int, object] = {}
        self.summary: tuple[tuple[int, int], str, str] | None = None

    def __call__(self) -> Images:
        images = self._read()
        for index, image in enumerate(images):
            checksum = image.shape, zlib.crc32(image.tobytes())  # Far faster than `summary`.
            require(
                self._checksums.setdefault(index, checksum) == checksum,
                f"{self._sources[index]} changed after this command first read it; restore it, or "
                "start a new run.",
            )
        return images


@dataclasses.dataclass(frozen=True)
class Example:
    """One photo and its sketch, read lazily.

    Attributes:
        name: Unique in its split, such as "cuhk/f-005-01".
        subset: Its source database, such as "cuhk", or "" if the dataset has only one.
        read: Returns the stored photo and sketch. Raises `InputError` if either has changed since
            the first call.
        reverse: Whether the sketch is the input, and the photo the target.
        colour: Whether the target is RGB, not grey.
        alignment: The `eyes`, `size` and `target` of `align_image` for both images, or None.
        style: The name of the sketch's style, or "" if the dataset has only one.
        whole: Whether the pair is never aligned or resized, as in FS2K. It is scored at its own
            size, and training takes crops of it.
        paper: If above 0, the paper tone to which the target is normalised.
        attributes: Labels to group scores by, such as "smiling".
        repeats: How many times it occurs in a training epoch.
    """

    name: str
    subset: str
    read: Callable[[], Images] = dataclasses.field(compare=False, repr=False)
    reverse: bool = False
    colour: bool = False
    alignment: tuple[Eyes, tuple[int, int], Eyes | None] | None = None
    style: str = ""
    whole: bool = False
    paper: float = 0.0
    attributes: tuple[str, ...] = ()
    repeats: int = 1

    def __post_init__(self) -> None:
        if not isinstance(self.read, _VerifiedReader):
            sources = f"the photo of {self.name}", f"the sketch of {self.name}"
            object.__setattr__(self, "read", _VerifiedReader(self.read, sources))

    def read_originals(self) -> Images:
        """Returns the stored photo and sketch. Raises `InputError` if their sizes differ."""
        photo, sketch = self.read()
        require(
            photo.shape[:2] == sketch.shape[:2],
            f"the photo of {self.name} is {format_size(photo.shape)} and its sketch "
            f"{format_size(sketch.shape)}; align them with `c2f prepare`.",
        )
        return photo, sketch

    def images(self, size: tuple[int, int] | None = None) -> Images:
        """Returns the input and the target, aligned, and resized or cropped to any given `size`."""
        source, target = self.read_originals()[:: -1 if self.reverse else 1]
        pair = [convert_mode(source, "RGB"), convert_mode(target, "RGB" if self.colour else "L")]
        pair[1] = set_paper_tone(pair[1], self.paper) if self.paper else pair[1]
        if self.alignment:
            pair = [
                align_image(image, *self.alignment[:2], target=self.alignment[2]) for image in pair
            ]
        if size is not None and pair[0].shape[:2] != size:
            pair = [(crop_window if self.whole else resize_and_crop)(image, size) for image in pair]
        return pair[0], pair[1]

    def with_alignment(self, eyes: Eyes, size: tuple[int, int], target: Eyes | None) -> "Example":
        """Returns a copy whose `images` are aligned by `align_image` with these arguments."""
        return dataclasses.replace(self, alignment=(eyes, size, target))

    @property
    def summary(self) -> tuple[tuple[int, int], str, str]:
        """The stored (height, width), and digests of the photo's and the grey sketch's pixels."""
        reader = cast(_VerifiedReader, self.read)
        if reader.summary is None:
            photo, sketch = self.read_originals()
            pair = photo, convert_mode(sketch, "L")
            digests = (hashlib.sha256(image.tobytes()).hexdigest()[:16] for image in pair)
            reader.summary = (sketch.shape[0], sketch.shape[1]), next(digests), next(digests)
        return reader.summary

    @property
    def size(self) -> tuple[int, int]:
        """The (height, width) of `images()`."""
        return self.alignment[1] if self.alignment else self.summary[0]

    @property
    def photo_digest(self) -> str:
        """A digest of the photo's pixels, which detects exact duplicates under any name."""
        return self.summary[1]

    @property
    def identity(self) -> str:
        """`parse_identity` of its file name, without the subset, style or directory."""
        return parse_identity(Path(f"{Path(self.name).name}.png"))


@dataclasses.dataclass(frozen=True)
class Dataset:
    """The examples of each split. A directory without splits is all `train`.

    `photos` are unpaired: the sketch of each of those examples is a placeholder.
    """

    train: list[Example]
    test: list[Example]
    validation: list[Example] = dataclasses.field(default_factory=list)
    photos: list[Example] = dataclasses.field(default_factory=list)

    def __add__(self, other: "Dataset") -> "Dataset":
        splits = {name: examples + vars(other)[name] for name, examples in vars(self).items()}
        for examples in splits.values():
            counts = collections.Counter(example.name for example in examples)
            duplicates = format_names((name for name, count in counts.items() if count > 1), 3)
            require(not duplicates, f"two datasets have pairs named {duplicates}; rename them.")
        return Dataset(**splits)


def open_dataset(directory: Path, layout: str = "auto") -> Dataset:
    """Returns the dataset in `directory`, without reading its images.

    Args:
        directory: Contains `photos/` and `sketches/`, or `train/`, `val/` and `test/` of those;
            or pix2pix's `trainA/` and `trainB/`, or `A/train/` and `B/train/`, where A is the
            photo; or subsets in any of these layouts; or FS2K. Sketches in several styles are in
            `sketches-NAME/`.
        layout: One of `LAYOUTS`. "side_by_side" also reads pix2pix's combined files, in `directory`
            or in its splits: the left half of each is the photo, and the right half the sketch.
    """
    require(directory.is_dir(), f"{directory} is not a directory; check --data.")
    if fs2k.is_fs2k(directory):
        return Dataset(*(_list_fs2k_examples(directory, split) for split in ("train", "test")))
    dataset = Dataset([], [])
    for split, name, subset, style, photo, sketch in find_pair_files(directory, layout):
        vars(dataset)[split].append(Example(name, subset, _make_reader(photo, sketch), style=style))
    return dataset


def open_photos(directory: Path) -> Dataset:
    """Returns unpaired `photos`: a dataset's training photos, or else all images in `directory`."""
    if fs2k.is_fs2k(directory) or (directory.is_dir() and has_dataset(directory)):
        return Dataset([], [], photos=open_dataset(directory).train)
    files = {file.relative_to(directory).as_posix(): file for file in find_images(directory)}
    photos = [Example(name, "", _make_reader(file, file)) for name, file in files.items()]
    return Dataset([], [], photos=photos)


def split_validation(
    examples: Sequence[Example], fraction: float
) -> tuple[list[Example], list[Example]]:
    """Returns training and validation examples, holding out `fraction` of each subset and style.

    The split depends only on the names, so runs with different seeds are validated on the same
    people. Each subset keeps at least one training example.
    """
    held_out: list[Example] = []
    for group in {(example.subset, example.style) for example in examples}:
        members = [example for example in examples if (example.subset, example.style) == group]
        members.sort(key=lambda e: hashlib.sha256(ascii(Path(e.name).name).encode()).digest())
        held_out += members[: min(int(np.ceil(fraction * len(members))), len(members) - 1)]
    # Selecting by digest also holds out the duplicates of a held-out photo.
    digests = {example.photo_digest for example in held_out}
    validation = [example for example in examples if example.photo_digest in digests]
    train = [example for example in examples if example.photo_digest not in digests]
    return (train, validation) if train else (validation, [])


def has_colour_targets(examples: Sequence[Example], *, reverse: bool) -> bool:
    """Returns whether at least 25% of an evenly spaced sample of the targets are in colour."""
    sample = examples[:: -(-len(examples) // _COLOUR_SAMPLE_SIZE)]
    targets = (convert_mode(example.read_originals()[not reverse], "RGB") for example in sample)
    chromas = np.array([np.quantile(np.ptp(target, axis=-1), 0.99) for target in targets])
    return bool(np.mean(chromas > _CHROMA_THRESHOLD) >= 0.25)


def get_common_size(examples: Sequence[Example]) -> tuple[int, int]:
    """Returns the (height, width) of all `examples`. Raises `InputError` if they differ."""
    size = statistics.mode(example.size for example in examples)
    outliers = format_names(example.name for example in examples if example.size != size)
    require(
        not outliers,
        f"most pairs are {format_size(size)}, but not {outliers}; save all at one size, or set "
        "--config.data.height and --config.data.width to have them resized.",
    )
    return size


def stack_examples(examples: Sequence[Example], size: tuple[int, int] | None = None) -> Images:
    """Returns `example.images(size)` for all `examples`, stacked into two arrays."""
    photos, sketches = zip(*(example.images(size) for example in examples), strict=True)
    return np.stack(photos), np.stack(sketches)


def format_size(shape: Sequence[int]) -> str:
    """Returns "WIDTHxHEIGHT" for an image whose `shape` starts with (height, width)."""
    return f"{shape[1]}x{shape[0]}"


def _list_fs2k_examples(directory: Path, split: str) -> list[Example]:
    return [
        Example(name, "fs2k", _make_reader(photo, sketch), style=style, whole=True, attributes=tags)
        for name, photo, sketch, style, tags in fs2k.read_split(directory, split)
    ]


def _make_reader(photo: Path, sketch: Path | None) -> Callable[[], Images]:
    return _VerifiedReader(functools.partial(_read_files, photo, sketch), (photo, sketch or photo))


def _read_files(photo: Path, sketch: Path | None) -> Images:
    if sketch is None:
        return read_side_by_side(photo)
    pixels = read_photo(photo)
    return pixels, pixels if sketch == photo else read_photo(sketch)

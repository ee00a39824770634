"""Path parsing, file discovery and atomic writes."""

import contextlib
import dataclasses
import io
import os
import re
import secrets
import tempfile
import unicodedata
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, cast

from c2f_jax.errors import InputError, require
from c2f_jax.io.decoders import get_image_suffixes

CONTACT_SHEET = "contact-sheet"
_CONTACT_SHEET_PATTERN = re.compile(rf"{CONTACT_SHEET}(-\d+)?\.jpg")


@dataclasses.dataclass(frozen=True)
class InMemoryFile:
    """A file's `content`, which image readers accept in place of a path. Errors show `name`."""

    content: bytes = dataclasses.field(repr=False)
    name: str

    def __str__(self) -> str:
        return self.name

    def open(self, mode: str = "rb") -> io.BytesIO:
        """Returns a new binary stream of `content`, as `Path.open("rb")` does."""
        return io.BytesIO(self.content)


def parse_local_path(name: str | os.PathLike[str]) -> Path:
    """Returns `name` as a local path. Raises `InputError` for a URL or a bucket address.

    A leading `~` is expanded, because shells do not expand it in `--flag=~/path`.
    """
    text = os.fspath(name)
    # `Path` turns gs://bucket into the relative path gs:/bucket. Orbax and TFDS read /gs/ as gs://.
    require(
        not re.match(r"\w{2,}:/|/(gs|s3|az)/", text),
        f"{text} names a server or a bucket; give a local path. Runs and datasets may also be "
        "gs://BUCKET/DIRECTORY.",
    )
    return Path(os.path.expanduser(text))


def parse_path(name: str | os.PathLike[str]) -> Path:
    """Like `parse_local_path`, but also accepts a gs:// address, as runs and datasets do."""
    if not re.match(r"gs://[^/]", text := os.fspath(name)):
        return parse_local_path(name)
    from c2f_jax.io.buckets import open_bucket_path  # Its libraries are slow to import.

    return open_bucket_path(text)


def is_bucket_path(path: Path) -> bool:
    """Returns whether `path` is a `buckets.BucketPath`, which has a subset of `Path`'s methods."""
    return not isinstance(path, Path)


def list_files(directory: Path) -> Iterator[Path]:
    """Yields the files under `directory`, recursively, skipping hidden subdirectories."""
    if is_bucket_path(directory):
        yield from cast(Any, directory).files()
        return
    for parent, subdirectories, names in directory.walk(
        on_error=_raise_error, follow_symlinks=True
    ):
        # A symlink to an ancestor would recurse without end.
        subdirectories[:] = [
            name
            for name in subdirectories
            if not name.startswith(".")
            and not parent.resolve().is_relative_to((parent / name).resolve())
        ]
        yield from (parent / name for name in names)


def find_images(directory: Path) -> list[Path]:
    """Returns the sorted image files under `directory`. Raises `InputError` if there are none."""
    require(directory.is_dir(), f"{directory} is not a directory; check the path.")
    files = sorted(file for file in list_files(directory) if is_image_name(file.name))
    require(bool(files), f"{directory} has no images; expected JPEG, PNG or similar files in it.")
    return files


def find_inputs(path: Path) -> dict[Path, Path]:
    """Maps each image under the directory `path` to its relative path, or one file to its name."""
    require(path.exists(), f"{path} does not exist; check the path.")
    if not path.is_dir():
        return {path: Path(path.name)}
    return {file: file.relative_to(path) for file in find_images(path)}


def require_directory(path: Path, flag: str) -> None:
    """Raises `InputError`, naming `flag`, if `path` or one of its ancestors is a file."""
    for part in (path,) if is_bucket_path(path) else (path, *path.parents):
        require(not part.is_file(), f"{part} is a file; {flag} must name a directory.")


@contextlib.contextmanager
def write_atomically(
    path: Path, before_replace: Callable[[Path], None] = lambda _: None
) -> Iterator[Path]:
    """Yields a temporary path, which atomically replaces `path` if the block succeeds.

    It overwrites unconditionally, so results go through `data.outputs.Origin`, which checks first.

    Args:
        path: The destination, local or in a bucket. Missing parent directories are created.
        before_replace: Called with the finished temporary file. It may raise to cancel the write.
    """
    name = f".{secrets.token_hex(8)}.partial{path.suffix}"
    temporary = Path(tempfile.gettempdir(), name) if is_bucket_path(path) else path.with_name(name)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield temporary
            before_replace(temporary)
            if is_bucket_path(path):  # An upload to a bucket is atomic.
                path.write_bytes(temporary.read_bytes())
            else:
                temporary.replace(path)
        finally:
            temporary.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(
            f"{path} could not be written ({error.strerror or error}); choose a writable "
            "directory with free space."
        ) from error


def is_image_name(name: str) -> bool:
    """Returns whether `name` has an image's extension, and is not hidden or a contact sheet."""
    is_skipped = name.startswith(".") or _CONTACT_SHEET_PATTERN.fullmatch(name)
    return not is_skipped and Path(name).suffix.lower() in get_image_suffixes()


def normalize_filename(path: Path | str) -> str:
    """Returns `path` in NFC and case-folded, as a case-insensitive file system compares names."""
    return unicodedata.normalize("NFC", str(path)).casefold()


def normalize_spaces(name: str) -> str:
    """Returns `name` with no-break and other Unicode spaces as U+0020, and no zero-width ones."""
    return re.sub(r"\s", " ", re.sub("[\u200b\u2060\ufeff]", "", name))


def _raise_error(error: OSError) -> None:
    raise error

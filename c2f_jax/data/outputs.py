"""Overwrite protection: an output replaces only the same command's output for the same input.

Each output is marked with its `Origin`. A PNG stores the mark in a private chunk, which image
editors drop. Any other file gets an empty, hidden sidecar file, whose name is a digest of the mark
and the contents. In both cases an edited output loses its mark, and is never overwritten.
"""

import contextlib
import dataclasses
import functools
import glob
import hashlib
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from jax.typing import ArrayLike

from c2f_jax.data.images import read_mark, write_image
from c2f_jax.errors import format_names, require
from c2f_jax.io.files import require_directory, write_atomically


@dataclasses.dataclass(frozen=True)
class Origin:
    """The owner of output files: a `command`'s name, and a digest of its input, `source`."""

    command: str
    source: str

    @classmethod
    def from_file(cls, command: str, file: Path) -> "Origin":
        """Returns the origin for one input `file`, identified by its contents and not its name."""
        return cls(command, _compute_digest(file))

    @classmethod
    def from_paths(cls, command: str, directory: Path, *inputs: Path | str) -> "Origin":
        """Returns the origin for outputs in `directory` that aggregate whole input directories.

        `inputs` are identified by their paths relative to `directory`, so their contents may
        change, and all may move together.
        """
        require_directory(directory, "--output")
        root = directory.resolve()
        names = [
            os.path.relpath(x.resolve(), root)
            if isinstance(x, Path) and x.resolve().anchor == root.anchor
            else str(x)
            for x in inputs
        ]
        return cls(command, hashlib.sha256(ascii(names).encode()).hexdigest()[:16])

    def is_writable(self, path: Path) -> bool:
        """Returns whether `path` does not exist, or is an unmodified output of this origin."""
        if not os.path.lexists(path):
            return True
        return path.is_file() and (
            read_mark(path) == self._mark or self._get_sidecar_path(path, path).exists()
        )

    def check_writable(self, paths: Iterable[Path]) -> None:
        """Raises `InputError` unless all `paths` are writable. Commands call it before any work."""
        reject_overwrites([path for path in paths if not self.is_writable(path)])

    def write_image(self, path: Path, image: ArrayLike) -> None:
        """Writes `image` to `path` as a marked PNG, atomically."""
        with write_atomically(path, functools.partial(self._claim_path, path)) as temporary:
            write_image(temporary, image, self._mark)

    def write_text(self, path: Path, text: str) -> None:
        """Writes `text` to `path` as UTF-8, atomically."""
        with self.write_file(path) as temporary:
            temporary.write_text(text, encoding="utf-8", errors="backslashreplace")

    @contextlib.contextmanager
    def write_file(self, path: Path) -> Iterator[Path]:
        """Yields a temporary path, which atomically replaces `path` and gets a sidecar."""

        def claim_path(temporary: Path) -> None:
            self.check_writable([path])
            self._get_sidecar_path(path, temporary).touch()
            self._claim_path(path, temporary)

        old_sidecars = list(path.parent.glob(f".{glob.escape(path.name[:50])}.*.c2f"))
        with write_atomically(path, claim_path) as temporary:
            yield temporary
        for sidecar in set(old_sidecars) - {self._get_sidecar_path(path, path)}:
            sidecar.unlink(missing_ok=True)

    def _claim_path(self, path: Path, temporary: Path) -> None:
        # `os.link` fails if `path` exists, so only one of two racing processes can create it.
        with contextlib.suppress(OSError):
            os.link(temporary, path)
        self.check_writable([path])

    @property
    def _mark(self) -> str:
        return f"{self.command} {self.source}"

    def _get_sidecar_path(self, path: Path, contents: Path) -> Path:
        key = hashlib.sha256(f"{self._mark} {_compute_digest(contents)}".encode()).hexdigest()[:16]
        return path.with_name(f".{path.name[:50]}.{key}.c2f")


def reject_overwrites(paths: list[Path]) -> None:
    """Raises `InputError` if there are any `paths`, which `Origin.is_writable` rejected."""
    require(
        not paths,
        f"{format_names(paths)} would be overwritten, and did not come from this command on this "
        "input; choose another output directory, or delete what you no longer need.",
    )


def is_result(path: Path, command: str) -> bool:
    """Returns whether `command` wrote the image at `path`. Before 0.4, all marks were empty."""
    mark = read_mark(path)
    return mark is not None and mark.partition(" ")[0] in (command, "")


def _compute_digest(file: Path) -> str:
    with file.open("rb") as contents:
        return hashlib.file_digest(contents, "sha256").hexdigest()[:16]

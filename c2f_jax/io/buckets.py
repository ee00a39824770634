"""Paths in a Cloud Storage bucket, through `etils.epath`, which Orbax and TFDS also use."""

import functools
import inspect
import io
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Self, cast

from etils.epath import backend
from etils.epath.gpath import PosixGPath

from c2f_jax.errors import InputError


def _translate_errors(method: Callable[..., Any]) -> Callable[..., Any]:
    """Makes a failed request raise an `OSError` that names the path, as a failed disk does.

    The client raises its own `HttpError`, and even `ValueError`, which callers take for damage.
    """

    @functools.wraps(method)
    def call_method(path: PosixGPath, *args: Any, **kwargs: Any) -> Any:
        try:
            result = method(path, *args, **kwargs)
            return iter(list(result)) if inspect.isgenerator(result) else result
        except (FileNotFoundError, FileExistsError, ImportError):
            raise
        except Exception as error:
            cause = " ".join(f"{type(error).__name__}: {error}".split())[:200]
            raise OSError(
                f"{path} cannot be reached ({cause}); check its name, your credentials and the "
                "connection, and run the command again."
            ) from error

    return call_method


class BucketPath(PosixGPath):
    """An `epath` path with the parts of `pathlib`'s behaviour that runs and datasets need."""

    exists = _translate_errors(PosixGPath.exists)
    is_dir = _translate_errors(PosixGPath.is_dir)
    iterdir = _translate_errors(PosixGPath.iterdir)
    glob = _translate_errors(PosixGPath.glob)
    stat = _translate_errors(PosixGPath.stat)
    mkdir = _translate_errors(PosixGPath.mkdir)
    rmtree = _translate_errors(PosixGPath.rmtree)
    unlink = _translate_errors(PosixGPath.unlink)
    write_bytes = _translate_errors(PosixGPath.write_bytes)
    write_text = _translate_errors(PosixGPath.write_text)

    def is_file(self) -> bool:
        """Returns whether an object has this name. `epath` returns True for a missing one."""
        return self.exists() and not self.is_dir()

    def resolve(self, strict: bool = False) -> Self:
        """Returns the path, which is already absolute."""
        return self

    def open(self, mode: str = "r", **options: Any) -> Any:
        """Opens the object. Reading fetches all of it in one request, since decoders seek."""
        if "r" not in mode:
            return super().open(mode, **options)
        file = io.BytesIO(self.read_bytes())
        return file if "b" in mode else io.TextIOWrapper(file, options.get("encoding") or "utf-8")

    @_translate_errors
    def read_bytes(self) -> bytes:
        """Returns the object's contents."""
        with super().open("rb") as file:
            return cast(bytes, file.read())

    def files(self) -> Iterator[Self]:
        """Yields the files below this directory, except those in hidden directories."""
        directories, names = self._list_entries()
        yield from (self / name for name in names if name)  # "" is a directory's marker object.
        for name in directories:
            if not name.startswith("."):
                yield from (self / name).files()

    @_translate_errors
    def _list_entries(self) -> tuple[list[str], list[str]]:
        """Returns the names of subdirectories and of files, with one request for all of them."""

        def raise_error(error: OSError) -> None:
            raise error

        return next(self.walk(on_error=raise_error))[1:]


def open_bucket_path(address: str) -> Path:
    """Returns the path of a gs:// `address`. Raises `InputError` if its bucket does not respond."""
    path = BucketPath(address)
    try:
        path.exists()
    except ImportError as error:
        raise InputError(
            f'{address} needs the gcs extra; run pip install ".[gcs]" in the checkout.'
        ) from error
    except OSError as error:
        raise InputError(str(error)) from error
    # gcsfs caches listings forever, which hides the writes of other hosts and of TensorStore.
    # Orbax shares this client. With TensorFlow installed, `epath` may use its client instead.
    if path._backend is backend.fsspec_backend:
        backend.fsspec_backend.fs(address).dircache.use_listings_cache = False
    return cast(Path, path)

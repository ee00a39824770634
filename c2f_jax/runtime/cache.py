"""The command line's cache of compiled and traced programs. A failure in it costs only time."""

import contextlib
import glob
import os
import re
from pathlib import Path

import jax
import platformdirs

from c2f_jax.runtime import traces

MAX_BYTES = 2**30


def enable_cache() -> None:
    """Caches programs in the user's cache directory, unless JAX has been given another."""
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        with contextlib.suppress(OSError):
            directory = platformdirs.user_cache_path("c2f_jax", appauthor=False)
            # The cache holds machine code, so no other user may write to it.
            directory.mkdir(mode=0o700, parents=True, exist_ok=True)
            jax.config.update("jax_compilation_cache_dir", str(directory))
            traces.directory = directory
            trim_cache(directory, MAX_BYTES)
    if "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS" not in os.environ:
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)


def trim_cache(directory: Path, max_bytes: int) -> None:
    """Deletes the least recently used programs past `max_bytes`. JAX's own limit needs `flock`."""
    stats = {file: file.stat() for file in (*directory.glob("*-cache"), *directory.glob("*.trace"))}
    for file in sorted(stats, key=lambda file: -stats[file].st_atime):
        if (max_bytes := max_bytes - stats[file].st_size) < 0:
            file.unlink(missing_ok=True)


def handle_cache_warning(message: str) -> bool:
    """Returns whether `message` is about the cache, and deletes the entry if it is unreadable."""
    match = re.match(r"Error (\w+) persistent compilation cache entry for '([^']+)'", message)
    if match and match[1] == "reading" and traces.directory:
        with contextlib.suppress(OSError):
            for file in traces.directory.glob(f"{glob.escape(match[2])}-*-cache"):
                file.unlink()
    return bool(match)

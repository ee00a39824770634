"""Mutual exclusion of jobs in one directory, with no lock on its file system.

A job holds the lease while its `.job-ID` file exists, and periodically replaces a heartbeat file
`.job-ID.TOKEN` by one with a new name. A job whose heartbeat stops changing is dead, and the next
job deletes its files. No clocks are compared, so hosts may disagree about the time.

Only directory listings are read: a mounted bucket caches each file's metadata and contents for a
minute or more, and does not cache listings.
"""

import contextlib
import hashlib
import secrets
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import filelock

from c2f_jax.errors import require
from c2f_jax.io.files import require_directory

HEARTBEAT_SECONDS = 3.0
_MAX_MISSED_HEARTBEATS = 10
_POLLS_PER_HEARTBEAT = 5


@contextlib.contextmanager
def acquire_lease(workdir: Path) -> Iterator[Callable[[], None]]:
    """Holds `workdir`. Yields a function that raises if another job has since taken it over."""
    require_directory(workdir, "--workdir")
    workdir.mkdir(parents=True, exist_ok=True)
    job, released = workdir / f".job-{secrets.token_hex(8)}", threading.Event()

    def send_heartbeats() -> None:
        while not released.wait(HEARTBEAT_SECONDS):
            with contextlib.suppress(OSError):  # The next heartbeat is the retry.
                if job in (paths := _list_job_files(job)):
                    job.with_suffix(f".{secrets.token_hex(8)}").write_bytes(b"")
                    _delete_files(paths - {job})

    def check_lease() -> None:
        require(
            job in _list_job_files(job),
            f"another run took over {workdir} while this one was paused; let that one continue.",
        )

    with contextlib.ExitStack() as stack:
        stack.callback(_get_lock_path(job).unlink, missing_ok=True)
        stack.enter_context(filelock.FileLock(_get_lock_path(job)))
        job.write_bytes(b"")
        stack.callback(lambda: _delete_files(_list_job_files(job)))
        (thread := threading.Thread(target=send_heartbeats, daemon=True)).start()
        stack.callback(thread.join)
        stack.callback(released.set)
        jobs = {path.with_suffix("") for path in workdir.iterdir() if path.name.startswith(".job-")}
        for other_job in jobs - {job}:
            require(
                not _is_alive(other_job),
                f"another run is using {workdir}; wait for it, or choose another --workdir.",
            )
            _delete_files(_list_job_files(other_job))
        yield check_lease


def _is_alive(job: Path) -> bool:
    """Returns whether `job` sends a heartbeat before the timeout."""
    if (lock_path := _get_lock_path(job)).exists():
        with contextlib.suppress(filelock.Timeout, PermissionError):
            filelock.FileLock(lock_path).acquire(blocking=False).lock.release()
            lock_path.unlink(missing_ok=True)
            return False
    initial_paths = _list_job_files(job)
    for _ in range(_POLLS_PER_HEARTBEAT * _MAX_MISSED_HEARTBEATS):
        if job not in (paths := _list_job_files(job)) or paths - initial_paths:
            return job in paths
        time.sleep(HEARTBEAT_SECONDS / _POLLS_PER_HEARTBEAT)
    return False


def _get_lock_path(job: Path) -> Path:
    """Returns the file that `job` locks on its host, where its exit is thus detected at once."""
    digest = hashlib.sha256(ascii(str(job.parent.resolve() / job.name)).encode()).hexdigest()
    return Path(tempfile.gettempdir(), f"c2f-{digest[:16]}.lock")


def _list_job_files(job: Path) -> set[Path]:
    with contextlib.suppress(FileNotFoundError):  # A bucket has no empty directories.
        return {path for path in job.parent.iterdir() if path.stem == job.name}
    return set()


def _delete_files(paths: set[Path]) -> None:
    for path in paths:
        path.unlink(missing_ok=True)

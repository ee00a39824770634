import functools
import tempfile
from pathlib import Path

import pytest

from c2f_jax import InputError
from c2f_jax.training import lease


class MountedPath(Path):
    """A path on one host's mount of a bucket. It caches all it reads, except listings."""

    exists = functools.cache(Path.exists)
    stat = functools.cache(Path.stat)
    read_bytes = functools.cache(Path.read_bytes)
    read_text = functools.cache(Path.read_text)


@pytest.mark.parametrize("path_type", [Path, MountedPath])
def test_a_live_job_on_another_host_keeps_its_lease(tmp_path, monkeypatch, path_type):
    monkeypatch.setattr(lease, "HEARTBEAT_SECONDS", 0.2)
    with lease.acquire_lease(tmp_path / "run") as check_lease:
        monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
        with pytest.raises(InputError, match="another run is using"):
            lease.acquire_lease(path_type(tmp_path / "run")).__enter__()
        check_lease()
    assert not list((tmp_path / "run").iterdir())


@pytest.mark.parametrize("path_type", [Path, MountedPath])
def test_a_paused_job_loses_its_lease_and_detects_it(tmp_path, monkeypatch, path_type):
    monkeypatch.setattr(lease, "HEARTBEAT_SECONDS", 100)
    with lease.acquire_lease(path_type(tmp_path)) as check_old_lease:
        check_old_lease()
        monkeypatch.setattr(lease, "HEARTBEAT_SECONDS", 0.02)
        with lease.acquire_lease(tmp_path) as check_new_lease:
            check_new_lease()
            with pytest.raises(InputError, match="took over"):
                check_old_lease()

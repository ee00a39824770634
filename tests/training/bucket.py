"""A stand-in for Cloud Storage and its client, in a local directory. gs:// then uses no network.

Like a bucket, it has no empty directories, renames, appends or locks, and an object appears
atomically. Like gcsfs, it caches listings until it writes below them, answers `info` from that
cache, and lets the errors of failed requests through `exists`.

As a program it is `c2f`, with the bucket in $C2F_BUCKET. It is killed just before it writes an
object whose name ends with $C2F_DIE_AT. With $C2F_SCRIPTED it trains `scripted.ScriptedPhase`.
"""

import io
import os
import signal
import sys
from pathlib import Path

import fsspec
from etils.epath import backend
from orbax.checkpoint._src.path import gcs_utils


def get_local_path(address):
    return Path(os.environ["C2F_BUCKET"], os.fspath(address).removeprefix("gs://").strip("/"))


class Upload(io.BytesIO):
    def __init__(self, client, name):
        super().__init__()
        self.client, self.name = client, name

    def close(self):
        if self.closed:
            return
        content, path = self.getvalue(), get_local_path(self.name)
        super().close()
        if self.name.endswith(os.environ.get("C2F_DIE_AT", "\0")):
            os.kill(os.getpid(), signal.SIGKILL)
        self.client.send_request("put", self.name)
        path.parent.mkdir(parents=True, exist_ok=True)
        (staged_path := get_local_path(f"upload-{os.getpid()}-{id(self)}")).write_bytes(content)
        staged_path.replace(path)
        self.client.invalidate_cache(self.name)


class Client(fsspec.AbstractFileSystem):
    protocol = ("gs", "gcs")
    cachable = False

    def send_request(self, method, name):
        """Is called before each request. A test replaces it to raise the client's errors."""

    def invalidate_cache(self, path=None):
        while path:
            self.dircache.pop(path, None)
            path = self._parent(path)

    def exists(self, path, **_):
        try:
            return bool(self.info(path))
        except FileNotFoundError:
            return False

    def info(self, path, **_):
        name = self._strip_protocol(path)
        if cached := self._ls_from_cache(name):
            return cached[0] if cached[0]["name"] == name else make_directory_info(name)
        self.send_request("info", name)
        if info := read_info(name):
            return info
        raise FileNotFoundError(path)

    def ls(self, path, detail=True, **_):
        name = self._strip_protocol(path)
        if not (entries := self.dircache.get(name)):
            self.send_request("list", name)
            names = (f"{name}/{entry.name}" for entry in get_local_path(name).glob("*"))
            if entries := list(filter(None, map(read_info, names))):
                self.dircache[name] = entries
        entries = entries or [self.info(name)]
        return entries if detail else [entry["name"] for entry in entries]

    def _open(self, path, mode="rb", **_):
        if mode == "wb":
            return Upload(self, path)
        assert mode == "rb"
        self.info(path)
        self.send_request("get", path)
        return get_local_path(path).open("rb")

    def _rm(self, path):
        self.send_request("delete", path)
        if not get_local_path(path).is_dir():
            get_local_path(path).unlink()
        self.invalidate_cache(path)

    def mv(self, *_, **__):
        raise OSError("a bucket cannot rename")


def make_directory_info(name):
    return {"name": name, "type": "directory", "size": 0}


def read_info(name):
    path = get_local_path(name)
    if path.is_file():
        return {"name": name, "type": "file", "size": 0}
    return make_directory_info(name) if any(map(Path.is_file, path.rglob("*"))) else None


def install(set_attribute=setattr):
    """Points epath and Orbax's TensorStore at the stand-in, with a new client."""
    for name in Client.protocol:
        fsspec.register_implementation(name, Client, clobber=True)
    backend.fsspec_backend._get_filesystem.cache_clear()

    def get_kvstore(path):
        return {"driver": "file", "path": str(get_local_path(path)) + "/" * str(path).endswith("/")}

    set_attribute(gcs_utils, "get_kvstore_for_gcs", get_kvstore)
    set_attribute(gcs_utils, "_get_bucket_info", lambda _: gcs_utils._BucketInfo())


if __name__ == "__main__":
    from c2f_jax.cli.main import main

    if "C2F_SCRIPTED" in os.environ:
        import pytest

        from tests.training import scripted

        scripted.install(pytest.MonkeyPatch())
    install()
    sys.exit(main())

import os
import subprocess
import sys

import pytest

from c2f_jax.runtime import cache

PROGRAM = """
import warnings, jax
from c2f_jax.runtime import cache
cache.enable_cache()
warnings.showwarning = lambda text, *_: cache.handle_cache_warning(str(text)) or print(text)
jax.jit(lambda x: 2 * x)(1.0)
"""


def test_the_least_recently_used_entries_are_deleted_first(tmp_path):
    names = ["a-cache", "b.trace", "c-cache", "notes.txt"]
    for age, name in enumerate(names):
        (tmp_path / name).write_bytes(bytes(100))
        os.utime(tmp_path / name, (1000 - age, 0))
    cache.trim_cache(tmp_path, 250)
    assert sorted(file.name for file in tmp_path.iterdir()) == ["a-cache", "b.trace", "notes.txt"]


@pytest.mark.slow
def test_a_truncated_entry_is_rewritten(tmp_path):
    environment = os.environ | {"XDG_CACHE_HOME": str(tmp_path), "HOME": str(tmp_path)}
    del environment["JAX_COMPILATION_CACHE_DIR"]

    def run_program():
        return subprocess.check_output([sys.executable, "-c", PROGRAM], env=environment)

    run_program()
    (entry,) = tmp_path.rglob("*lambda*-cache")
    entry.write_bytes(entry.read_bytes()[:50])
    assert run_program() == b""
    assert entry.stat().st_size > 500

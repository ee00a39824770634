"""Runs and models of every stored format must open and resume.

Each archive contains synthetic faces, a run trained on them through both phases, and the sketch
that its model drew then. Commit d86b145 wrote run format 1, a648794 format 2, ccb8d99 format 3,
53ab43d format 4 and b0cf10a format 5, with model format 4. The third run has the keys that are now
schedules, and an upgraded config.py. The commit files are emptied, since they name a path.
"""

import functools
import tarfile
from pathlib import Path

import jax
import numpy as np
import pytest

import c2f_jax
from c2f_jax.data.images import read_photo
from c2f_jax.training import phases


@pytest.mark.parametrize("version", [1, 2, 3, 4, pytest.param(5, marks=pytest.mark.slow)])
def test_a_stored_run_sketches_as_before_and_resumes(c2f, tmp_path, monkeypatch, version):
    if version < 5:  # The QP's gradient is slow to compile, and does not depend on the format.
        monkeypatch.setattr(phases, "refine", lambda photos, coarse, *_, **__: coarse)
    with tarfile.open(Path(__file__).with_name(f"format{version}.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    run, photo = tmp_path / "run", read_photo(tmp_path / "data/photos/0.png")
    stored = c2f_jax.load(run)
    np.testing.assert_allclose(stored.sketch(photo), np.load(tmp_path / "sketch.npy"), atol=1 / 255)

    flags = {"config": tmp_path / "config.py", "data": tmp_path / "data", "workdir": run}
    status, _, err = c2f("train", "--config.joint.steps=3", **flags)
    assert status == 0
    assert "at step 32" in err
    assert "damaged" not in err
    assert_close = functools.partial(np.testing.assert_allclose, atol=5e-3)
    jax.tree.map(assert_close, c2f_jax.load(run).params, stored.params)

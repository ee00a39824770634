"""A model is replaced only by a continuation of its run, whatever happens to the run's files."""

import errno
import json
import re
import shutil
from pathlib import Path

import orbax.checkpoint as ocp
import pytest

import c2f_jax
from c2f_jax.inference import serialization
from c2f_jax.training import loop, model_store
from tests.training import scripted

DAMAGE = {
    "truncate": lambda path: path.write_bytes(path.read_bytes()[: path.stat().st_size // 2]),
    "empty": lambda path: path.write_bytes(b""),
    "delete": Path.unlink,
}


@pytest.fixture
def train(c2f, toy_data, monkeypatch):
    scripted.install(monkeypatch)

    def run_train(workdir, *settings):
        overrides = (f"--config.{setting}" for setting in ("train.checkpoint_every=10", *settings))
        return c2f("train", *overrides, config="smoke", data=toy_data, workdir=workdir)

    return run_train


@pytest.fixture
def run(train, build_once, tmp_path):
    """A finished run with the checkpoints 20, 30 and 40. The best is 20."""
    return shutil.copytree(build_once("scripted-run", train), tmp_path / "run")


def load_model_step(run):
    return scripted.get_model_step(c2f_jax.load(run))


def read_files(run):
    return {path: path.read_bytes() for path in run.rglob("*") if path.is_file()}


def list_checkpoints(run):
    return sorted(path.name for path in (run / "checkpoints/coarse").iterdir())


def remove_progress(run):
    """Makes `run` like those of releases that recorded no run_id and no progress."""
    serialization.save_model(c2f_jax.load(run), run)
    record = json.loads((run / "run.json").read_text())
    del record["run_id"]
    (run / "run.json").write_text(json.dumps(record))


def raise_interrupt_at(step, monkeypatch, owner, name, get_step):
    """Makes the first call of `owner.name` whose `get_step(*args)` is `step` raise Ctrl-C."""
    original = getattr(owner, name)

    def call_or_interrupt(*args):
        if get_step(*args) == step:
            monkeypatch.setattr(owner, name, original)
            raise KeyboardInterrupt
        return original(*args)

    monkeypatch.setattr(owner, name, call_or_interrupt)


@pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize("damage", DAMAGE)
def test_damage_to_any_kind_of_file_keeps_the_best_weights(train, run, tmp_path, damage):
    # The same file is damaged in the best checkpoint and in the latest.
    names = (path.relative_to(run).as_posix() for path in read_files(run))
    patterns = {re.sub(r"/\d0/", "/[24]0/", re.sub(r"/d/\w+", "/d/*", name)) for name in names}
    assert len(patterns) > 12
    for index, pattern in enumerate(sorted(patterns)):
        copy = shutil.copytree(run, tmp_path / str(index))
        for path in list(copy.glob(pattern)):
            DAMAGE[damage](path)
        files = read_files(copy)
        for settings in (["fine.alpha=4"], ["fine.alpha=4", "train.steps=50"]):
            result = train(copy, *settings)
            if pattern == "run.json":
                assert result.is_rejected("run.json")
                assert read_files(copy) == files
                continue
            assert result.status == 0, (pattern, result.err)
            model = c2f_jax.load(copy)
            assert (scripted.get_model_step(model), model.fine.alpha) == (20, 4), pattern
            assert model.bank is not None


@pytest.mark.parametrize("has_progress", [True, False])
def test_without_checkpoints_only_the_fine_settings_can_change(train, run, has_progress):
    if not has_progress:
        remove_progress(run)
    shutil.rmtree(run / "checkpoints")
    files = read_files(run)
    for setting in ("train.steps=50", "joint.steps=1", "train.keep=last"):
        assert train(run, setting).is_rejected("no checkpoint", f"--init={run}")
    assert train(run, "train.steps=30").is_rejected("already at step 40")
    assert read_files(run) == files
    assert train(run, "fine.alpha=4").status == 0
    assert (load_model_step(run), c2f_jax.load(run).fine.alpha) == (20, 4)
    assert not (run / "checkpoints").exists()


@pytest.mark.parametrize("name", ["metrics/metrics", "state/manifest.ocdbt"])
def test_a_model_without_progress_outlives_its_damaged_checkpoint(train, run, name):
    remove_progress(run)
    DAMAGE["empty"](run / "checkpoints/coarse/20" / name)
    assert (train(run).status, load_model_step(run)) == (0, 20)
    assert (train(run, "train.steps=60").status, load_model_step(run)) == (0, 60)


def test_repeated_steps_do_not_replace_a_later_model(train, run, monkeypatch):
    assert (train(run, "train.keep=last").status, load_model_step(run)) == (0, 40)
    for step in (30, 40):
        shutil.rmtree(run / f"checkpoints/coarse/{step}")
    raise_interrupt_at(40, monkeypatch, loop, "_check_finite", lambda _, step: step)
    assert train(run, "train.keep=last", "train.steps=50").status == 130
    assert (list_checkpoints(run), load_model_step(run)) == (["20", "30"], 40)
    assert (train(run, "train.keep=last", "train.steps=50").status, load_model_step(run)) == (0, 50)


def test_another_runs_model_is_not_replaced(train, run, tmp_path):
    assert train(tmp_path / "other", "train.seed=1").status == 0
    shutil.copy(tmp_path / "other/model.npz", run)
    files = read_files(run)
    assert train(run, "train.steps=50").is_rejected(run / "model.npz", "another run")
    assert read_files(run) == files


def test_a_damaged_model_without_checkpoints_is_not_replaced(train, run):
    shutil.rmtree(run / "checkpoints")
    DAMAGE["truncate"](run / "model.npz")
    files = read_files(run)
    assert train(run).is_rejected("model.npz is damaged")
    assert read_files(run) == files


@pytest.mark.parametrize("step", [20, 40])
def test_one_failed_restore_is_not_damage(train, run, monkeypatch, step):
    restore = ocp.PyTreeCheckpointHandler.restore

    def fail_once(handler, directory, **kwargs):
        if directory.parent.name == str(step):
            monkeypatch.setattr(ocp.PyTreeCheckpointHandler, "restore", restore)
            raise Exception("Encountered error while reading array")
        return restore(handler, directory, **kwargs)

    monkeypatch.setattr(ocp.PyTreeCheckpointHandler, "restore", fail_once)
    (run / "model.npz").unlink()
    assert (train(run).status, load_model_step(run)) == (0, 20)
    assert ocp.PyTreeCheckpointHandler.restore is restore
    assert [path.name for path in (run / "checkpoints").iterdir()] == ["coarse"]
    assert list_checkpoints(run) == ["20", "30", "40"]


@pytest.mark.parametrize(
    "name", ["model.npz", "run.json", "20/metrics/metrics", "40/checksum/metadata", "coarse/40"]
)
def test_a_persistent_read_error_stops_the_run_and_changes_no_result(train, run, monkeypatch, name):
    def make_failing(read):
        def read_or_fail(path):
            if path.match(name):
                raise OSError(errno.EIO, "Input/output error", str(path))
            return read(path)

        return read_or_fail

    files = read_files(run)
    with monkeypatch.context() as patch:
        for method in ("read_bytes", "iterdir"):
            patch.setattr(Path, method, make_failing(getattr(Path, method)))
        result = train(run, "train.steps=50")
    assert result.is_rejected(name, "Input/output error")
    assert "damaged" not in result.err
    assert {path.name for path, _ in read_files(run).items() ^ files.items()} <= {"run.json"}


@pytest.mark.parametrize("step", [10, 20, 40])
@pytest.mark.parametrize("before", ["checkpoint", "model"])
def test_the_best_checkpoint_is_the_model_after_a_resume(
    train, tmp_path, monkeypatch, step, before
):
    if before == "checkpoint":
        raise_interrupt_at(step, monkeypatch, loop.Checkpoints, "save", lambda *args: args[1])
    else:
        raise_interrupt_at(
            step, monkeypatch, model_store.ModelStore, "update_model", lambda *args: args[3]
        )
    assert [train(tmp_path).status, train(tmp_path).status] == [130, 0]
    assert (load_model_step(tmp_path), list_checkpoints(tmp_path)) == (20, ["20", "30", "40"])


def test_divergence_stops_the_run_and_keeps_the_checkpoints(train, run):
    assert train(run, "train.steps=70", "train.checkpoint_every=70").is_rejected("diverged")
    assert (load_model_step(run), list_checkpoints(run)) == (20, ["20", "30", "40"])


def test_a_failed_save_keeps_the_previous_checkpoint(train, run, monkeypatch):
    def raise_disk_full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(ocp.JsonCheckpointHandler, "_save_fn", raise_disk_full)
        assert train(run, "train.steps=50").is_rejected("step 50 could not be saved", "No space")
    result = train(run, "train.steps=50")
    assert (result.status, list_checkpoints(run)) == (0, ["20", "40", "50"])
    assert "at step 40." in result.err
    assert "damaged" not in result.err


def test_orbax_reads_the_checkpoints(run):
    options = ocp.CheckpointManagerOptions(best_fn=lambda metrics: metrics["score"])
    manager = ocp.CheckpointManager(run / "checkpoints/coarse", options=options)
    assert (manager.best_step(), manager.latest_step()) == (20, 40)

import shutil
import signal

import jax
import numpy as np
import pytest
from etils import epath

import c2f_jax
from c2f_jax.io.files import list_files, parse_path
from c2f_jax.training import checkpoints, lease
from tests.training import bucket, scripted
from tests.training.processes import run_on_two_hosts, start_process, wait_for_process

RUN, DATA = "gs://stand-in/runs/a", "gs://stand-in/faces"


@pytest.fixture(autouse=True)
def local_run(tmp_path, toy_data, monkeypatch):
    """Installs the stand-in bucket, and returns the local directory behind `RUN`."""
    monkeypatch.setenv("C2F_BUCKET", str(tmp_path / "bucket"))
    bucket.install(monkeypatch.setattr)
    shutil.copytree(toy_data, bucket.get_local_path(DATA))
    return bucket.get_local_path(RUN)


@pytest.mark.slow
@pytest.mark.skipif(jax.default_backend() != "cpu", reason="only a CPU is deterministic")
def test_a_run_killed_during_a_save_resumes_on_another_node(
    c2f, local_run, toy_run, tmp_path, monkeypatch
):
    flags = ("--config=smoke", f"--data={DATA}", f"--workdir={RUN}")
    (other_tmp := tmp_path / "node").mkdir()
    environment = {"C2F_DIE_AT": "coarse/40/commit_success.txt", "TMPDIR": str(other_tmp)}
    program = ("-m", "tests.training.bucket")
    process = start_process("train", *flags, program=program, environment=environment)
    wait_for_process(process, -signal.SIGKILL)
    assert any((local_run / "checkpoints/coarse/40").rglob("*.ocdbt"))

    monkeypatch.setattr(lease, "HEARTBEAT_SECONDS", 0.05)
    status, out, err = c2f("train", *flags)
    assert (status, out) == (0, f"{RUN}/model.npz\n")
    assert "Resuming" in err
    assert "damaged" not in err
    assert len(list(local_run.glob("logs/events*"))) == 2
    assert not list(local_run.glob(".job-*"))
    resumed, expected = (c2f_jax.load(run).params for run in (RUN, toy_run))
    jax.tree.map(np.testing.assert_array_equal, resumed, expected)

    assert c2f("evaluate", workdir=RUN, data=DATA).is_rejected("--output")
    assert c2f("evaluate", workdir=RUN, data=DATA, output=tmp_path / "scores").status == 0


@pytest.mark.slow
def test_two_hosts_resume_past_an_incomplete_and_a_damaged_checkpoint(c2f, local_run, monkeypatch):
    scripted.install(monkeypatch)
    arguments = ("train", "--config=smoke", f"--data={DATA}", f"--workdir={RUN}")
    arguments += ("--config.train.batch_size=2", "--config.train.checkpoint_every=10")
    assert c2f(*arguments).status == 0
    (local_run / "checkpoints/coarse/40/commit_success.txt").unlink()
    (local_run / "checkpoints/coarse/30/state/manifest.ocdbt").write_bytes(b"")

    def start_host(*flags):
        options = {"program": ("-m", "tests.training.bucket"), "environment": {"C2F_SCRIPTED": "1"}}
        return start_process(*arguments, "--config.train.steps=60", *flags, **options)

    primary_err, _ = run_on_two_hosts(start_host)
    assert "Checkpoint 30 is damaged; using 20" in primary_err
    assert scripted.get_model_step(c2f_jax.load(RUN)) == 60
    assert sorted(checkpoints.list_steps(local_run / "checkpoints/coarse")) == [50, 60]


def test_errors_name_the_address(c2f):
    bucket.get_local_path(f"{DATA}/train/photos/3.png").write_text("not an image")
    result = c2f("train", config="smoke", data=DATA, workdir=RUN)
    assert result.is_rejected(f"{DATA}/train/photos/3.png")
    result = c2f("sketch", workdir=RUN, output="unused")
    assert result.is_rejected(f"{RUN}/model.npz does not exist")
    assert c2f("sketch", output=RUN).is_rejected("bucket")


def test_a_host_sees_another_host_complete_a_checkpoint(local_run):
    (local_run / "40/state").mkdir(parents=True)
    (local_run / "40/state/manifest.ocdbt").touch()
    default_client, address = bucket.Client(), f"{RUN}/40/commit_success.txt"
    default_client.ls(f"{RUN}/40")
    assert checkpoints.list_steps(run := parse_path(RUN)) == []
    bucket.get_local_path(address).touch()
    assert not default_client.exists(address)  # The stand-in's listing is stale, as gcsfs's is.
    assert checkpoints.list_steps(run) == [40]
    assert epath.Path(address).exists()  # Orbax's view.


def test_listing_a_dataset_takes_one_request_for_each_directory(monkeypatch):
    directory, methods = parse_path(f"{DATA}/train"), []
    monkeypatch.setattr(bucket.Client, "send_request", lambda _, method, __: methods.append(method))
    assert len(list(list_files(directory))) == 24
    assert methods == ["list"] * 3


@pytest.mark.parametrize(
    ("status", "method", "name"),
    [
        (503, "info", "runs/a"),
        (429, "list", "train/photos"),
        (500, "get", "photos/3.png"),
        (400, "get", "model.npz"),
        (400, "get", "run.json"),
        (502, "list", "checkpoints/coarse"),
        (503, "get", "checksum/metadata"),
        (429, "put", "coarse/30/checksum/metadata"),
        (503, "put", "model.npz"),
        (500, "delete", "coarse/10/commit_success.txt"),
    ],
)
def test_a_failed_request_gives_one_line_and_the_run_resumes(
    c2f, local_run, build_once, monkeypatch, status, method, name
):
    validate_response = pytest.importorskip("gcsfs.retry").validate_response
    scripted.install(monkeypatch)

    def train(steps, workdir=RUN):
        settings = (f"--config.train.steps={steps}", "--config.train.checkpoint_every=10")
        return c2f("train", *settings, config="smoke", data=DATA, workdir=workdir)

    def fail_request(_, request_method, path):
        if request_method == method and path.endswith(name):
            validate_response(status, "invalid request" if status == 400 else "try later", path)

    shutil.copytree(build_once("scripted-half-run", lambda run: train(20, run)), local_run)
    with monkeypatch.context() as patch:
        patch.setattr(bucket.Client, "send_request", fail_request)
        result = train(30)
    assert result.is_rejected("gs://stand-in/", "cannot be reached")
    assert "damaged" not in result.err
    assert train(30).status == 0
    assert scripted.get_model_step(c2f_jax.load(RUN)) == 20
    assert not list(local_run.glob("checkpoints/unreadable*"))

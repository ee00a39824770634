import functools
import os
import re
import shutil
import socket
import time

import jax
import numpy as np
import pytest

import c2f_jax
from c2f_jax.data.images import read_photo, read_sketch
from c2f_jax.training.lease import acquire_lease
from tests.training.processes import run_on_two_hosts, start_process, wait_for_process

pytestmark = pytest.mark.slow

# Several processes compile with no cache, so the networks and the search are minimal.
SETTINGS = {
    "generator": {"width": 4, "depth": 2},
    "discriminator": {"width": 2, "depth": 1},
    "fine": {"search_radius": 1, "candidates": 2},
    "optimizer": {"learning_rate": 3e-4},
    "train": {"batch_size": 8, "steps": 6, "keep": "last"},
}
START_DELAY = int(os.environ.get("C2F_LATE", 0))  # Seconds between the starts of two processes.


def start_training(data, workdir, *flags, **options):
    flags += tuple(
        f"--config.{section}.{key}={value}"
        for section, values in SETTINGS.items()
        for key, value in values.items()
    )
    paths = (f"--data={data}", f"--workdir={workdir}")
    return start_process("train", "--config=smoke", *paths, *flags, **options)


def parse_last_losses(err):
    names = ("l1", "adversarial", "discriminator")
    return [float(re.findall(rf"{name}=([\d.]+)", err)[-1]) for name in names]


def assert_same_weights(run, reference_run):
    params = (c2f_jax.load(workdir).params for workdir in (run, reference_run))
    jax.tree.map(functools.partial(np.testing.assert_allclose, atol=2e-5), *params)


@pytest.fixture(scope="module")
def one_device(toy_data, build_once):
    """A run on one device, and its last losses."""

    def train_model(run):
        (run / "stderr.txt").write_text(wait_for_process(start_training(toy_data, run)))

    run = build_once("one-device", train_model)
    return run, parse_last_losses((run / "stderr.txt").read_text())


def test_eight_devices_train_and_sketch_as_one_does(one_device, toy_data, tmp_path):
    run, losses = one_device
    assert parse_last_losses(
        wait_for_process(start_training(toy_data, tmp_path / "run", devices=8))
    ) == pytest.approx(losses, abs=1e-3)
    assert_same_weights(tmp_path / "run", run)

    photos = toy_data / "train/photos"
    wait_for_process(
        start_process(
            "sketch", f"--workdir={run}", f"--input={photos}", f"--output={tmp_path}", devices=8
        )
    )
    model = c2f_jax.load(run)
    for photo in photos.iterdir():
        expected = model.sketch(read_photo(photo))
        np.testing.assert_allclose(read_sketch(tmp_path / photo.name) / 255, expected, atol=1 / 255)


def test_a_checkpoint_restores_on_another_device_count(one_device, toy_data, tmp_path):
    run = shutil.copytree(one_device[0], tmp_path / "run")
    (run / "model.npz").unlink()
    assert "step/s" not in wait_for_process(start_training(toy_data, run, devices=8))
    assert_same_weights(run, one_device[0])


def test_a_coordinator_port_in_use_is_rejected(c2f, toy_data, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        flags = {"coordinator": address, "processes": 2, "process_id": 0}
        outcome = c2f("train", config="smoke", data=toy_data, workdir=tmp_path, **flags)
    assert outcome.is_rejected("cannot listen")


def test_two_processes_share_a_directory_and_sketch_as_one_does(one_device, toy_data, tmp_path):
    photos, model = toy_data / "test/photos", c2f_jax.load(one_device[0])

    def start_sketch(*flags):
        directory = tmp_path / flags[-1][-1]  # Separate, to show each process's share.
        arguments = (f"--workdir={one_device[0]}", f"--input={photos}", f"--output={directory}")
        return start_process("sketch", *arguments, *flags)

    run_on_two_hosts(start_sketch)
    outputs = sorted(tmp_path.glob("*/*.png"), key=lambda file: file.name)
    assert [(file.parent.name, file.stem) for file in outputs] == list(
        zip("0101", ("12", "13", "14", "15"), strict=True)
    )
    for file in outputs:
        expected = model.sketch(read_photo(photos / file.name))
        np.testing.assert_allclose(read_sketch(file) / 255, expected, atol=1 / 255)


def test_a_host_that_cannot_write_reports_it_and_the_other_finishes(toy_data, tmp_path):
    for directory in "ab":
        (tmp_path / "in" / directory).mkdir(parents=True)
        shutil.copy(toy_data / "test/photos/12.png", tmp_path / "in" / directory)
    (tmp_path / "out").mkdir()
    (tmp_path / "out/b").touch()
    arguments = ("--method=express", f"--input={tmp_path}/in", f"--output={tmp_path}/out")
    _, err = run_on_two_hosts(lambda *flags: start_process("sketch", *arguments, *flags), (0, 1))
    assert "out/b" in err
    assert (tmp_path / "out/a/12.png").exists()


def test_two_processes_take_a_sigterm_and_resume_to_the_weights_of_one(
    one_device, toy_data, tmp_path
):
    run, hosts = tmp_path / "run", []

    def start_host(*flags):
        time.sleep(START_DELAY * (len(hosts) == 1))
        home = {name: str(tmp_path / flags[-1]) for name in ("HOME", "XDG_CACHE_HOME")}
        every = "--config.train.checkpoint_every=3"
        hosts.append(start_training(toy_data, run, every, *flags, environment=home))
        if len(hosts) == 2:
            while not any(run.glob("logs/*")) and hosts[0].poll() is None:
                time.sleep(0.1)
            time.sleep(0.5)
            hosts[0].terminate()  # While the first step compiles.
        return hosts[-1]

    for err in run_on_two_hosts(start_host, (143, 143)):
        assert "Stopped at step 3" in err
    leader, follower = run_on_two_hosts(start_host)
    assert "Training on 2 of 2 devices (cpu), in 2 processes." in leader
    assert parse_last_losses(leader) == pytest.approx(one_device[1], abs=1e-3)
    assert "l1=" not in follower
    assert_same_weights(run, one_device[0])


def test_when_the_first_process_is_rejected_the_other_exits_too(toy_data, tmp_path):
    with acquire_lease(tmp_path):
        leader, follower = run_on_two_hosts(
            lambda *flags: start_training(toy_data, tmp_path, *flags), (1, 1)
        )
    assert "another run is using" in leader
    assert "another process has failed" in follower

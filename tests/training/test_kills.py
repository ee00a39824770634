import os
import re
import signal
import time

import jax
import numpy as np
import pytest

from tests.training.processes import start_process, wait_for_process

# Each kill costs a start-up. For more: C2F_KILLS=20 pytest tests/training/test_kills.py
KILL_COUNT = int(os.environ.get("C2F_KILLS", 2))
STEPS = max(40, 12 + 6 * KILL_COUNT)  # `toy_run` has 40.


def make_arguments(data, workdir):
    # With saves this frequent, a run spends most of its time in one.
    settings = (f"--config.train.steps={STEPS}", "--config.train.checkpoint_every=3")
    return "train", "--config=smoke", f"--data={data}", f"--workdir={workdir}", *settings


def wait_for_save(process, run):
    """Waits until `process` has replaced the model of `run` once."""

    def get_mtime():
        return (run / "model.npz").stat().st_mtime_ns if (run / "model.npz").exists() else None

    initial_mtime, deadline = get_mtime(), time.monotonic() + 200
    while get_mtime() == initial_mtime and process.poll() is None and time.monotonic() < deadline:
        time.sleep(0.005)


@pytest.mark.slow
@pytest.mark.skipif(jax.default_backend() != "cpu", reason="only a CPU is deterministic")
def test_kills_at_random_times_and_a_sigterm_lose_nothing(c2f, toy_data, toy_run, tmp_path):
    run, rng = tmp_path / "run", np.random.default_rng(0)
    arguments = make_arguments(toy_data, run)
    for index in range(KILL_COUNT):
        process = start_process(*arguments)
        if index % 5:
            wait_for_save(process, run)
        time.sleep(rng.uniform(0, 0.1 if index % 5 else 3))  # One kill in five is at start-up.
        process.kill()
        assert "damaged" not in wait_for_process(process, -signal.SIGKILL)

    process = start_process(*arguments)
    for _ in range(2):  # The first is written on resuming, before SIGTERM is handled.
        wait_for_save(process, run)
    process.terminate()
    step = re.search(r"Stopped at step (\d+)", wait_for_process(process, 128 + signal.SIGTERM))[1]
    assert f"at step {step}." in c2f(*arguments, "--config.train.checkpoint_every=20").err

    reference_run = toy_run
    if STEPS != 40:
        assert c2f(*make_arguments(toy_data, reference_run := tmp_path / "reference")).status == 0
    # These are the checksums of every array of the training state.
    checksums = f"checkpoints/coarse/{STEPS}/checksum/metadata"
    assert (run / checksums).read_text() == (reference_run / checksums).read_text()

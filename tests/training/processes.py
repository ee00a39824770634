"""Running the command line in subprocesses."""

import os
import socket
import subprocess
import sys
from pathlib import Path

LAUNCH = Path(__file__).parents[2] / "launch.py"


def start_process(*arguments, devices=1, program=(LAUNCH,), environment=None, **options):
    """Starts a command with `devices` virtual CPU devices."""
    defaults = os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": str(devices)}
    return subprocess.Popen(
        [sys.executable, *program, *map(str, arguments)],
        env=defaults | (environment or {}),
        cwd=LAUNCH.parent,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
        **options,
    )


def wait_for_process(process, status=0):
    """Waits for a command, checks its exit status, and returns its stderr."""
    try:
        _, err = process.communicate(timeout=300)
    finally:
        process.kill()
    assert process.returncode == status, err
    return err


def run_on_two_hosts(start_host, statuses=(0, 0)):
    """Runs `start_host(*flags)` twice, joined over loopback, and returns each one's stderr."""
    with socket.socket() as server:
        server.bind(("127.0.0.1", 0))
        flags = (f"--coordinator=127.0.0.1:{server.getsockname()[1]}", "--processes=2")
    hosts = [start_host(*flags, f"--process_id={index}") for index in range(2)]
    try:
        return list(map(wait_for_process, hosts, statuses))
    finally:
        for host in hosts:
            host.kill()

"""Multi-process runs: initialisation, error propagation, and sharding of input files."""

import contextlib
import ipaddress
import itertools
import json
import os
import signal
import socket
import sys
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax._src import distributed  # JAX has no public access to its key-value store.
from jax.experimental import multihost_utils

from c2f_jax.errors import InputError, require
from c2f_jax.io.files import normalize_filename
from c2f_jax.runtime.gpus import assign_gpus, list_gpu_uuids

# The environment variables for the rank and the process count in Open MPI, MPICH and Slurm. MPI has
# priority, because it may run inside a Slurm job.
_LAUNCHER_VARIABLES = (
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),
    ("SLURM_PROCID", "SLURM_NTASKS"),
)
_TIMEOUT_SECONDS = 1800  # for the last process to start


def join_cluster() -> None:
    """Initialises `jax.distributed` from the environment of Slurm, Open MPI or a TPU slice."""
    try:
        _initialize_distributed()
    except (ValueError, RuntimeError, ImportError) as error:  # The last two come from mpi4py.
        cause = " ".join(str(error).split()).rstrip(".")
        raise InputError(
            f"--distributed could not join a Slurm job, Open MPI job or TPU slice ({cause}); give "
            "--coordinator=HOST:PORT instead, and without a launcher --processes and --process_id."
        ) from error
    _connect_devices()


def join_coordinator(coordinator: str, processes: int | None, process_id: int | None) -> None:
    """Initialises `jax.distributed`. Process 0 binds only to `coordinator`, which is HOST:PORT.

    If `processes` and `process_id` are None, they come from the launcher's environment.
    """
    host, _, port = coordinator.rpartition(":")
    require(
        bool(host) and port.isdecimal() and 0 < int(port) < 2**16,
        f"--coordinator is {coordinator}; expected HOST:PORT, with a port from 1 to 65535.",
    )
    if processes is None and process_id is None:
        process_id, processes = _read_launcher_environment()
    require(
        processes is not None and process_id is not None and 0 <= process_id < processes,
        "--coordinator needs --processes, and a --process_id in [0, processes).",
    )
    if process_id == 0:
        _check_address(host.strip("[]"), int(port))
    print(f"Waiting for {processes} processes to connect to {coordinator}.", file=sys.stderr)
    _initialize_distributed(
        coordinator_address=coordinator,
        num_processes=processes,
        process_id=process_id,
        coordinator_bind_address=coordinator,
        cluster_detection_method="deactivate",
    )
    _connect_devices()


def _read_launcher_environment() -> tuple[int | None, int | None]:
    """Returns this process's rank and the process count, or Nones if there is no launcher."""
    for rank, count in _LAUNCHER_VARIABLES:
        if rank in os.environ and count in os.environ:
            return int(os.environ[rank]), int(os.environ[count])
    return None, None


def _initialize_distributed(**options: Any) -> None:
    # Only process 0 writes the cache. If it alone has a hit, the others deadlock in autotuning.
    jax.config.update("jax_enable_compilation_cache", False)
    # JAX's preemption service would intercept SIGTERM, and Python handlers cannot run in a barrier.
    jax.config.update("jax_enable_preemption_service", False)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    jax.distributed.initialize(initialization_timeout=_TIMEOUT_SECONDS, **options)


def _connect_devices() -> None:
    """Restricts JAX to this process's GPUs, and then initialises the backend and its collectives.

    A local rank cannot select GPUs, because a launcher may show each process all of a node's GPUs
    or only its own, renumbered from 0. So the processes compare the UUIDs that they see.
    """
    uuids = [] if os.environ.get("JAX_LOCAL_DEVICE_IDS") else list_gpu_uuids()
    assignment = assign_gpus(_all_gather_strings(uuids))
    if uuids:
        indices = map(uuids.index, assignment[distributed.global_state.process_id])
        jax.config.update("jax_cuda_visible_devices", ",".join(map(str, indices)))
    assigned = list(itertools.chain(*assignment))
    require(
        len(set(assigned)) == len(assigned) or jax.default_backend() != "gpu",
        "two processes would share a GPU; start at most one process per GPU, or give each its "
        "own GPUs with CUDA_VISIBLE_DEVICES.",
    )
    all_reduce_any(False)  # CPU collectives connect on first use, with a timeout of only 30 s.


def _all_gather_strings(values: list[str]) -> list[list[str]]:
    """Returns every process's `values`, by rank. Unlike a collective, it initialises no backend."""
    state = distributed.global_state
    assert state.client is not None
    state.client.key_value_set(f"c2f/gather/{state.process_id}", json.dumps(values))
    keys = (f"c2f/gather/{rank}" for rank in range(state.num_processes))
    timeout_ms = 1000 * _TIMEOUT_SECONDS
    return [json.loads(state.client.blocking_key_value_get(key, timeout_ms)) for key in keys]


def _check_address(host: str, port: int) -> None:
    """Raises `InputError` if binding fails, which aborts JAX, or other hosts cannot connect."""
    with contextlib.suppress(socket.gaierror):
        for family, *_, address in socket.getaddrinfo(host, port, type=socket.SOCK_STREAM):
            require(
                host in ("localhost", address[0])
                or not ipaddress.ip_address(address[0]).is_loopback,
                f"{host} resolves to {address[0]}, which other hosts cannot reach; give "
                "--coordinator its network address, or 127.0.0.1 if all processes are local.",
            )
            with contextlib.suppress(OSError), socket.create_server(address, family=family):
                return
    raise InputError(
        f"process 0 cannot listen at {host}:{port}; give --coordinator this host's address and a "
        "free port, and each process its own --process_id."
    )


def all_reduce_any(flag: bool) -> bool:
    """Returns the logical OR of `flag` across processes. Blocks until all call it."""
    if jax.process_count() == 1:
        return flag
    return bool(multihost_utils.process_allgather(np.int32(flag)).any())


@contextlib.contextmanager
def propagate_errors() -> Iterator[None]:
    """Ends the block with a barrier. If any process raised, all raise, so that none deadlocks."""
    try:
        yield
    except Exception:
        all_reduce_any(True)
        raise
    require(not all_reduce_any(False), "another process has failed; see its error message.")


@contextlib.contextmanager
def shard_files(files: Collection[Path]) -> Iterator[list[Path]]:
    """Yields this process's shard of `files`, between two barriers.

    Files whose names match up to the first dot share a shard, since their output names may collide.
    The first barrier keeps outputs from being listed as inputs by a slower process.
    """
    if jax.process_count() == 1:
        yield list(files)
        return
    keys = {file: normalize_filename(file.parent / file.name.partition(".")[0]) for file in files}
    shard = set(sorted(set(keys.values()))[jax.process_index() :: jax.process_count()])
    multihost_utils.sync_global_devices("listed")
    try:
        yield [file for file in files if keys[file] in shard]
    finally:  # Also after an error, because the exit of process 0 would terminate the others.
        multihost_utils.sync_global_devices("done")

"""Multi-process initialisation, with mocks of the launcher, the CUDA driver and the coordinator."""

import ctypes
import json
import os
import signal
import socket
import sys
import types

import jax
import pytest
from jax._src import clusters, distributed

from c2f_jax import InputError
from c2f_jax.runtime import gpus, hosts

SLURM = {
    "SLURM_JOB_ID": "7",
    "SLURM_STEP_NODELIST": "127.0.0.1",
    "SLURM_PROCID": "3",
    "SLURM_NTASKS": "4",
    "SLURM_LOCALID": "3",
}
OPEN_MPI_5 = {
    "OMPI_COMM_WORLD_RANK": "5",
    "OMPI_COMM_WORLD_SIZE": "8",
    "OMPI_COMM_WORLD_LOCAL_RANK": "1",
}


def mock_cuda_driver(monkeypatch, names):
    """Makes one GPU visible for each letter of `names`. Its UUID is that letter, repeated."""

    def write_integer(pointer, value):
        pointer[0] = value

    def write_uuid(buffer, device):
        buffer.raw = 16 * names[device.value].encode()

    driver = types.SimpleNamespace(
        cuInit=lambda flags: 0 if names else 100,  # CUDA_ERROR_NO_DEVICE
        cuDeviceGetCount=lambda pointer: write_integer(pointer, len(names)),
        cuDeviceGet=write_integer,
        cuDeviceGetUuid_v2=write_uuid,
    )
    monkeypatch.setattr(ctypes, "CDLL", lambda name: driver)


@pytest.fixture
def mock_cluster(monkeypatch):
    """`mock_cluster(environment, visible, rank)` returns a dict that records JAX's settings.

    `visible` has one string of GPU names per rank. JAX's own argument handling and its detection of
    Slurm and Open MPI run, but it opens no socket, and its cloud detectors are removed.
    """

    def install_mocks(environment, visible, rank, backend="gpu"):
        settings, state = {}, distributed.State()
        store = {
            f"c2f/gather/{index}": json.dumps([(16 * name).encode().hex() for name in names])
            for index, names in enumerate(visible)
            if index != rank
        }
        client = types.SimpleNamespace(
            connect=lambda: None,
            key_value_set=store.__setitem__,
            blocking_key_value_get=lambda key, timeout_ms: store[key],
        )
        runtime = types.SimpleNamespace(
            get_distributed_runtime_service=lambda *_, **__: None,
            get_distributed_runtime_client=lambda *_, **__: client,
        )
        detectors = [clusters.OmpiCluster, clusters.SlurmCluster]
        mock_cuda_driver(monkeypatch, visible[rank])
        monkeypatch.setattr(os, "environ", dict(environment))
        monkeypatch.setattr(clusters.ClusterEnv, "_cluster_types", detectors)
        monkeypatch.setattr(distributed, "_jax", runtime)
        monkeypatch.setattr(distributed, "global_state", state)
        monkeypatch.setattr(distributed.config, "update", settings.__setitem__)
        monkeypatch.setattr(state, "initialize_preemption_sync_manager", lambda: None)
        monkeypatch.setattr(jax.config, "update", settings.__setitem__)
        monkeypatch.setattr(jax.distributed, "initialize", state.initialize)
        monkeypatch.setattr(jax, "default_backend", lambda: backend)
        monkeypatch.setattr(signal, "signal", lambda *_: None)
        monkeypatch.setattr(hosts, "_check_address", lambda *_: None)
        monkeypatch.setattr(hosts, "all_reduce_any", bool)
        return settings

    return install_mocks


@pytest.mark.parametrize(
    ("environment", "expected"),
    [
        (SLURM, (3, 4)),
        (OPEN_MPI_5, (5, 8)),
        (SLURM | OPEN_MPI_5, (5, 8)),
        ({"PMI_RANK": "1", "PMI_SIZE": "2"}, (1, 2)),
    ],
)
def test_launcher_environment_sets_rank_and_process_count(mock_cluster, environment, expected):
    mock_cluster(environment, [""] * expected[1], rank=expected[0])
    hosts.join_coordinator("127.0.0.1:1234", None, None)
    assert (distributed.global_state.process_id, distributed.global_state.num_processes) == expected


@pytest.mark.parametrize(
    ("visible", "expected"),
    [
        pytest.param(["ab", "cd", "ef", "gh"], "0,1", id="two GPUs per task"),
        pytest.param(["a", "b", "c", "d"], "0", id="one GPU per task"),
        pytest.param(["abcd"] * 4, "3", id="one node"),
        pytest.param(["abcd", "abcd", "efgh", "efgh"], "2,3", id="two tasks per node"),
        pytest.param(["ab", "cd", "ab", "cd"], "1", id="cyclic distribution"),
    ],
)
def test_slurm_task_3_selects_its_gpus(mock_cluster, visible, expected):
    settings = mock_cluster(SLURM, visible, rank=3)
    hosts.join_cluster()
    assert settings["jax_cuda_visible_devices"] == expected


@pytest.mark.parametrize(
    ("visible", "expected"),
    [
        pytest.param(["abcd", "abcd"], ["0,1", "2,3"], id="one node"),
        pytest.param(["ab", "cd"], ["0,1", "0,1"], id="two nodes"),
        pytest.param(["ab", "ba"], ["0", "0"], id="permuted ordinals"),
        pytest.param(["abc", "abc"], ["0", "1"], id="remainder"),
        pytest.param(["", ""], [None, None], id="no GPU"),
    ],
)
def test_manually_launched_processes_select_disjoint_gpus(mock_cluster, visible, expected):
    for rank in range(2):
        settings = mock_cluster({}, visible, rank)
        hosts.join_coordinator("127.0.0.1:1234", 2, rank)
        assert settings.get("jax_cuda_visible_devices") == expected[rank]


def test_jax_local_device_ids_overrides_assignment(mock_cluster):
    settings = mock_cluster(SLURM | {"JAX_LOCAL_DEVICE_IDS": "0,2"}, ["", "", "", "abcd"], rank=3)
    hosts.join_cluster()
    assert settings["jax_cuda_visible_devices"] == "0,2"


@pytest.mark.parametrize("visible", [["a", "a", "b"], ["ab", "bc", "d"]])
@pytest.mark.parametrize("rank", range(3))
def test_all_processes_reject_shared_gpu_unless_backend_is_cpu(mock_cluster, visible, rank):
    mock_cluster({}, visible, rank)
    with pytest.raises(InputError, match="two processes would share a GPU"):
        hosts.join_coordinator("127.0.0.1:1234", 3, rank)
    mock_cluster({}, visible, rank, backend="cpu")
    hosts.join_coordinator("127.0.0.1:1234", 3, rank)


@pytest.mark.parametrize(
    ("environment", "cause"), [(OPEN_MPI_5, "requires mpi4py"), ({}, "coordinator_address")]
)
def test_failed_cluster_detection_is_one_line(c2f, mock_cluster, monkeypatch, environment, cause):
    monkeypatch.setitem(sys.modules, "mpi4py", None)
    mock_cluster(environment, [""], rank=0)
    outcome = c2f("sketch", "--distributed", input="photos", output="sketches")
    assert outcome.is_rejected(cause, "--coordinator=HOST:PORT")
    assert len(outcome.err.splitlines()) == 1


def test_no_gpus_without_cuda_driver(monkeypatch):
    load_library = ctypes.CDLL
    monkeypatch.setattr(ctypes, "CDLL", lambda name: load_library(f"missing-{name}"))
    assert gpus.list_gpu_uuids() == []


def test_rejects_hostname_that_resolves_to_loopback(monkeypatch):
    debian = [(socket.AF_INET, socket.SOCK_STREAM, 6, "", ("127.0.1.1", 1234))]
    monkeypatch.setattr(socket, "getaddrinfo", lambda *_, **__: debian)
    with pytest.raises(InputError, match=r"node1 resolves to 127\.0\.1\.1"):
        hosts.join_coordinator("node1:1234", 2, 0)

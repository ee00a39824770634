"""Dividing NVIDIA GPUs among the processes that can see them."""

import collections
import ctypes
from collections.abc import Sequence


def list_gpu_uuids() -> list[str]:
    """Returns the UUIDs of the visible GPUs by CUDA ordinal, without creating a CUDA context.

    The driver applies `CUDA_VISIBLE_DEVICES` and cgroups. With no driver or no GPU, returns [].
    """
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return []
    count, device, uuid = ctypes.c_int(), ctypes.c_int(), ctypes.create_string_buffer(16)
    if driver.cuInit(0) != 0:
        return []
    driver.cuDeviceGetCount(ctypes.pointer(count))
    uuids = []
    for ordinal in range(count.value):
        driver.cuDeviceGet(ctypes.pointer(device), ordinal)
        driver.cuDeviceGetUuid_v2(uuid, device)  # Unlike v1, it distinguishes MIG instances.
        uuids.append(uuid.raw.hex())
    return uuids


def assign_gpus(visible_uuids: Sequence[Sequence[str]]) -> list[list[str]]:
    """Returns the GPUs of each rank, given the GPUs that are visible to each rank.

    Ranks that see the same set of GPUs get equal slices of it, and any remainder is unused. If
    they outnumber the GPUs, or two sets overlap only partly, the result may contain duplicates.
    """
    ranks_by_gpu_set = collections.defaultdict(list)
    for rank, uuids in enumerate(visible_uuids):
        if uuids:
            ranks_by_gpu_set[frozenset(uuids)].append(rank)
    assignment: list[list[str]] = [[] for _ in visible_uuids]
    for ranks in ranks_by_gpu_set.values():
        uuids = visible_uuids[ranks[0]]
        count = max(len(uuids) // len(ranks), 1)
        for index, rank in enumerate(ranks):
            start = index * count % len(uuids)
            assignment[rank] = list(uuids[start : start + count])
    return assignment

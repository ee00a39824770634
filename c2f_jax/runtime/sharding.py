"""Data parallelism over a one-axis mesh. One device is the smallest case of the same code."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

_SHARDED, _REPLICATED = PartitionSpec("batch"), PartitionSpec()


def make_mesh(devices: Sequence[Any]) -> Mesh:
    """Returns a mesh of `devices` with the one axis "batch"."""
    return Mesh(np.array(devices), ("batch",))


def describe_devices(mesh: Mesh) -> str:
    """Returns text such as "8 of 8 devices (NVIDIA H100), in 2 processes"."""
    kinds = ", ".join(sorted({device.device_kind for device in mesh.devices.flat}))
    processes = f", in {jax.process_count()} processes" * (jax.process_count() > 1)
    return f"{mesh.size} of {jax.device_count()} devices ({kinds}){processes}"


def replicate_tree(tree: Any, mesh: Mesh) -> Any:
    """Copies arrays that are equal in every process to all devices of `mesh`.

    `jax.device_put` would first gather every process's copy, to compare them.
    """
    sharding = make_replicated_sharding(mesh)
    return jax.tree.map(
        lambda x: jax.make_array_from_callback(np.shape(x), sharding, lambda _: x),
        jax.device_get(tree),
    )


def make_batch_sharding(mesh: Mesh) -> NamedSharding:
    """Returns the sharding that splits the leading axis over the devices."""
    return NamedSharding(mesh, _SHARDED)


def make_replicated_sharding(mesh: Mesh) -> NamedSharding:
    """Returns the sharding that gives each device a full copy."""
    return NamedSharding(mesh, _REPLICATED)


def shard_over_batch(function: Callable[..., Any], mesh: Mesh) -> Callable[..., Any]:
    """Returns `function(shared, *batches)` run on each device's shard of the batches.

    The compiler would not partition the fine stage by itself, since that loops over its batch.
    """

    def run_sharded(shared: Any, *batches: Any) -> Any:
        specs = (_REPLICATED, *[_SHARDED] * len(batches))
        return jax.shard_map(
            function, mesh=mesh, in_specs=specs, out_specs=_SHARDED, check_vma=False
        )(shared, *batches)

    return run_sharded

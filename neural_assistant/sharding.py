"""The mesh, the partition specs, and all collective operations.

A batch's rows are split over both axes, so no device repeats another's encoder or decoder.
Shared triples are split over the KB axis: the devices along it all-gather their queries and
scatter the partial results. The size of these collectives does not depend on the KB's.
"""

import collections
import math
import re
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.experimental import multihost_utils
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

from neural_assistant.errors import InputError

DATA, KB = "data", "kb"
REPLICATED = PartitionSpec()
ROWS = PartitionSpec((DATA, KB))
TRIPLES = PartitionSpec(KB)
ROWS_BY_TRIPLES = PartitionSpec(DATA, KB)

# Below this, projecting the shared triples on every device is cheaper than the collectives.
_MIN_SHARDED_TRIPLES = 1024


def make_mesh(shape: str | None, shared_triple_count: int = 0) -> Mesh:
    """Builds the mesh of the data and KB axes.

    Devices are sorted by host, so the KB axis stays within a host if its size divides the host's
    device count. `jax.make_mesh` is not used, since it rejects several GPU hosts as "multi-slice".

    Args:
        shape: The sizes of the two axes, as in "2x4". None uses all devices.
        shared_triple_count: The number of triples that a batch's rows share. If it is large and
            `shape` is None, the KB axis spans each host's devices.

    Returns:
        The mesh.

    Raises:
        InputError: If `shape` is malformed, or does not fit the devices.
    """
    devices = sorted(jax.devices(), key=lambda device: (_get_host(device), device.id))
    if shape is None:
        host_size = math.gcd(*collections.Counter(map(_get_host, devices)).values())
        kb_size = host_size if shared_triple_count >= _MIN_SHARDED_TRIPLES else 1
        data_size = len(devices) // kb_size
    elif match := re.fullmatch(r"\s*([1-9][0-9]*)\s*[x,]\s*([1-9][0-9]*)\s*", shape):
        data_size, kb_size = map(int, match.groups())
    else:
        raise InputError(f"mesh is {shape!r}; give the sizes of the data and KB axes, as in 2x4")
    if data_size * kb_size > len(devices):
        raise InputError(
            f"mesh {shape} needs {data_size * kb_size} devices, but JAX has {len(devices)}"
        )
    if data_size * kb_size < len(devices) and jax.process_count() > 1:
        raise InputError(f"mesh {shape} must use all {len(devices)} devices of the processes")
    grid = np.reshape(devices[: data_size * kb_size], (data_size, kb_size))
    return Mesh(grid, (DATA, KB), (AxisType.Auto,) * 2)


def _get_host(device: Any) -> tuple[int, int]:
    """Returns the slice and the process. A GPU host is a slice, and may run several processes."""
    if device.platform == "gpu" and hasattr(device, "slice_index"):
        return device.slice_index, 0
    return getattr(device, "slice_index", 0), device.process_index


def get_state_specs(tree: Any, mesh: Mesh, sharded: bool) -> Any:
    """Returns the partition spec of each array in the weights or the optimizer state.

    Args:
        tree: Arrays, or their shapes.
        mesh: The devices.
        sharded: Whether to split each matrix on its first axis that the device count divides.
            All other arrays are replicated.
    """

    def select_spec(array: Any) -> PartitionSpec:
        is_divisible = [length % mesh.size == 0 for length in array.shape]
        if not sharded or len(is_divisible) < 2 or not any(is_divisible):
            return REPLICATED
        return PartitionSpec(*[None] * is_divisible.index(True), (DATA, KB))

    return jax.tree.map(select_spec, tree)


def make_shardings(mesh: Mesh, specs: Any) -> Any:
    """Returns a `NamedSharding` on `mesh` for each partition spec in the pytree `specs`."""
    return jax.tree.map(lambda spec: NamedSharding(mesh, spec), specs)


def place_arrays(tree: Any, mesh: Mesh, specs: Any = REPLICATED) -> Any:
    """Transfers arrays to the mesh. A process reads only the shards of its own devices.

    Args:
        tree: NumPy or JAX arrays, with their global shapes.
        mesh: The devices.
        specs: Partition specs, as a prefix of `tree`.

    Returns:
        The global arrays.
    """

    def place_array(target: NamedSharding, array: Any) -> jax.Array:
        if target.is_fully_addressable or isinstance(array, jax.Array):
            return jax.device_put(array, target)
        return jax.make_array_from_callback(array.shape, target, array.__getitem__)

    return jax.tree.map(place_array, jax.tree.broadcast(make_shardings(mesh, specs), tree), tree)


def fetch_arrays(tree: Any) -> Any:
    """Returns whole NumPy arrays in every process. All processes must call this together."""

    def gather_array(array: Any) -> Any:
        if isinstance(array, jax.Array) and not array.is_fully_addressable:
            return multihost_utils.process_allgather(array, tiled=True)
        return array

    return jax.device_get(jax.tree.map(gather_array, tree))


def is_writer() -> bool:
    """Returns whether this is process 0, which alone writes to a run's directory."""
    return jax.process_index() == 0


def wait_for_processes(name: str) -> None:
    """Blocks until every process has reached the barrier `name`."""
    if jax.process_count() > 1:
        multihost_utils.sync_global_devices(name)


def map_over_devices(
    function: Callable[..., Any], mesh: Mesh, in_specs: Any, out_specs: Any
) -> Any:
    """Wraps `function` in `shard_map`, with full-precision float32 products on every platform.

    Args:
        function: Takes one device's shards. A gradient inside it is that of the devices' sum.
        mesh: The devices.
        in_specs: The partition specs of its arguments.
        out_specs: The partition specs of its results.

    Returns:
        A function of the global arrays.
    """

    def run_in_float32(*arguments: Any) -> Any:
        with jax.default_matmul_precision("float32"):
            return function(*arguments)

    return jax.shard_map(
        run_in_float32, mesh=mesh, in_specs=in_specs, out_specs=out_specs, check_vma=False
    )


def _is_mapped_axis(axis: str) -> bool:
    """Returns False outside `map_over_devices`, where a collective is the identity."""
    return axis in jax.sharding.get_abstract_mesh().manual_axes


def all_reduce_sum(tree: Any) -> Any:
    """Returns the sum of `tree` over all devices."""
    return lax.psum(tree, (DATA, KB)) if _is_mapped_axis(KB) else tree


def take_device_rows(array: jax.Array) -> jax.Array:
    """Returns this device's block of the first axis: the inverse of `all_gather_devices`."""
    by_device = array.reshape(lax.axis_size((DATA, KB)), -1, *array.shape[1:])
    return by_device[lax.axis_index((DATA, KB))]


def get_kb_shard_count() -> int:
    """Returns the size of the KB axis, or 1 outside `map_over_devices`."""
    return lax.axis_size(KB) if _is_mapped_axis(KB) else 1


def take_kb_shard(vector: jax.Array, shard_length: int) -> jax.Array:
    """Returns this device's part of `vector`, which is padded with zeros at its end."""
    padded = jnp.pad(vector, (0, get_kb_shard_count() * shard_length - len(vector)))
    return padded.reshape(-1, shard_length)[lax.axis_index(KB) if _is_mapped_axis(KB) else 0]


def join_kb_shards(shard: jax.Array) -> jax.Array:
    """Sums `shard` over the data axis, and concatenates the KB shards with their padding."""
    return lax.all_gather(lax.psum(shard, DATA), KB, tiled=True)


def all_gather_devices(array: jax.Array) -> jax.Array:
    """Concatenates the rows of all devices."""
    return lax.all_gather(array, (DATA, KB), tiled=True)


def all_gather_rows(array: jax.Array) -> jax.Array:
    """Concatenates the rows of the devices along the KB axis."""
    return lax.all_gather(array, KB, tiled=True) if _is_mapped_axis(KB) else array


def scatter_rows(array: jax.Array) -> list[jax.Array]:
    """Returns this device's rows of each KB shard's result for the rows of `all_gather_rows`."""
    if not _is_mapped_axis(KB):
        return [array]
    by_device = array.reshape(lax.axis_size(KB), -1, *array.shape[1:])
    return list(lax.all_to_all(by_device, KB, 0, 0))

"""The mesh and every collective. One device is a mesh of size one."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import Bool, Float, Int, Shaped

from spherecluster.core import precision
from spherecluster.core.compilation import jit_bounded
from spherecluster.core.rows import Rows

T = TypeVar("T")

_AXIS = "rows"
BY_ROW = PartitionSpec(_AXIS)
REPLICATED = PartitionSpec()


def make_mesh(n_devices: int) -> Mesh:
    """Builds a one-axis mesh.

    Args:
        n_devices: The number of this process's devices to use, or -1 for all.

    Returns:
        The mesh.
    """
    devices = jax.local_devices()
    if n_devices != -1 and not 1 <= n_devices <= len(devices):
        raise ValueError(f"n_devices={n_devices}, but JAX has {len(devices)}; -1 uses them all.")
    return Mesh(np.array(devices if n_devices == -1 else devices[:n_devices]), (_AXIS,))


def get_target(mesh: Mesh) -> precision.Target:
    """Classifies a mesh's devices.

    Args:
        mesh: A mesh of devices of one kind.

    Returns:
        The kind that programs on it are compiled for.
    """
    return precision.get_target(mesh.devices.flat[0])


def shard_rows(arrays: Any, mesh: Mesh) -> Any:
    """Shards arrays along their first axis.

    Args:
        arrays: A pytree of arrays.
        mesh: A mesh from `make_mesh`.

    Returns:
        The arrays on the mesh.
    """
    return jax.device_put(arrays, NamedSharding(mesh, BY_ROW))


def jit_over_rows(
    out_specs: Any = REPLICATED, static_names: tuple[str, ...] = ()
) -> Callable[[Callable[..., T]], Callable[..., T]]:
    """Compiles `function(rows, ...)` to run on each device's rows, with other arguments replicated.

    Args:
        out_specs: BY_ROW or REPLICATED, for all results or for each.
        static_names: The keyword arguments whose values are compiled into the program.

    Returns:
        The decorator.
    """

    def decorate_function(function: Callable[..., T]) -> Callable[..., T]:
        def run_sharded(rows: Rows, *args: Any, **kwargs: Any) -> T:
            static_kwargs = {name: kwargs.pop(name) for name in static_names if name in kwargs}
            return jax.shard_map(
                lambda rows, args, kwargs: function(rows, *args, **kwargs, **static_kwargs),
                mesh=rows.mesh,
                in_specs=(BY_ROW, REPLICATED, REPLICATED),
                out_specs=out_specs,
                check_vma=False,  # Inner loops run a different number of times on each device.
            )(rows, args, kwargs)

        run_sharded.__name__ = function.__name__
        compiled = jit_bounded(run_sharded, static_names)

        @functools.wraps(function)
        def call_compiled(rows: Rows, *args: Any, **kwargs: Any) -> T:
            use_float64 = rows.target != "tpu" and np.float64 in (
                rows.dtype,
                precision.get_accumulator_dtype(),
            )
            with jax.enable_x64(use_float64):
                return compiled(rows, *args, **kwargs)

        return call_compiled

    return decorate_function


def all_reduce_sum(local: T) -> T:
    """Sums over devices.

    Args:
        local: A pytree of this device's terms.

    Returns:
        The sums, on every device.
    """
    return local if jax.lax.axis_size(_AXIS) == 1 else jax.lax.psum(local, _AXIS)


def all_gather_rows(local: Shaped[Array, " N"]) -> Shaped[Array, " devices*N"]:
    """Concatenates a per-row array over devices.

    Args:
        local: This device's shard.

    Returns:
        The whole array, on every device.
    """
    return jax.lax.all_gather(local, _AXIS, tiled=True)


def get_row_offset(rows: Rows) -> Int[Array, ""]:
    """Locates this device's shard.

    Args:
        rows: This device's rows.

    Returns:
        The global index of its first row.
    """
    return jax.lax.axis_index(_AXIS) * len(rows)


def localize_indices(
    rows: Rows, index: Int[Array, " B"]
) -> tuple[Int[Array, " B"], Bool[Array, " B"]]:
    """Converts global row indices to this device's.

    Args:
        rows: This device's rows.
        index: Global indices.

    Returns:
        The local indices, which are `len(rows)` for other devices' rows, and a mask of the local
        rows.
    """
    local = index.astype(jnp.int32) - get_row_offset(rows)
    is_local = (local >= 0) & (local < len(rows))
    return jnp.where(is_local, local, len(rows)), is_local


def fetch_rows(rows: Rows, index: Int[Array, " B"]) -> Float[Array, "B D"]:
    """Reads rows from all devices.

    Args:
        rows: This device's rows.
        index: Global indices.

    Returns:
        The rows as a dense array, on every device.
    """
    local, is_local = localize_indices(rows, index)
    zeros = jnp.zeros((len(index), rows.dim), rows.dtype)
    slots = jnp.arange(len(index), dtype=jnp.int32)
    return all_reduce_sum(
        rows.add_by_label(zeros, local, slots[None], is_local[None].astype(rows.dtype))
    )

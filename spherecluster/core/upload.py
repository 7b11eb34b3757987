"""Copies a large dense matrix to accelerators, and normalises it there."""

import itertools
import math
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding
from jaxtyping import Float, Shaped

from spherecluster.core import blocks, buckets, sharding
from spherecluster.core.compilation import jit_bounded
from spherecluster.core.precision import enable_float64
from spherecluster.core.validation import Matrix

_UPLOAD_PARTS = 16  # For each device. One thread's copy to pinned memory is slower than the bus.


def upload_rows(X: Shaped[np.ndarray, "N D"], dtype: np.dtype, mesh: Mesh) -> list[jax.Array]:
    """Copies a matrix to a mesh in concurrent parts, and normalises it there.

    Args:
        X: A dense matrix.
        dtype: The working dtype.
        mesh: The destination.

    Returns:
        The padded unit rows, and their lengths.
    """
    rows_per_device = count_rows_per_device(X, mesh)
    part_count = math.gcd(rows_per_device, _UPLOAD_PARTS)
    part_rows = rows_per_device // part_count
    starts = np.arange(0, rows_per_device * mesh.size, part_rows).reshape(mesh.size, part_count)
    # A part that would pass the end of X starts earlier, which avoids a padded copy on the host.
    overlaps = np.maximum(starts + part_rows - len(X), 0).astype(np.int32)

    @enable_float64
    def upload_part(start: int, device: jax.Device) -> jax.Array:
        with np.errstate(over="ignore"):  # `measure_rows` handles the infinities.
            return jax.device_put(X[start : start + part_rows].astype(dtype, copy=False), device)

    with ThreadPoolExecutor(part_count) as pool:
        parts = [
            pool.map(upload_part, device_starts, itertools.repeat(device))
            for device_starts, device in zip(starts - overlaps, mesh.devices.flat, strict=True)
        ]
        shards = list(map(_normalize_parts, map(list, parts), overlaps))
    return [
        jax.make_array_from_single_device_arrays(
            (rows_per_device * mesh.size, *arrays[0].shape[1:]),
            NamedSharding(mesh, sharding.BY_ROW),
            list(arrays),
        )
        for arrays in zip(*shards, strict=True)
    ]


def normalize_rows(
    X: Float[jax.Array, "N D"],
) -> tuple[Float[jax.Array, "N D"], Float[jax.Array, " N"]]:
    """Normalises rows on a device.

    Args:
        X: Dense rows.

    Returns:
        The unit rows, in which all-zero rows stay zero, and the lengths.
    """
    lengths = jnp.linalg.norm(X, axis=1)
    return X / jnp.where(lengths > 0, lengths, 1)[:, None], lengths


@jit_bounded
def _normalize_parts(parts: list[jax.Array], overlaps: np.ndarray) -> tuple[jax.Array, jax.Array]:
    """Drops each part's overlap, pads it with zeros, and normalises the parts' concatenation."""
    index = jnp.arange(len(parts[0]), dtype=jnp.int32)
    shifted = [blocks.take_or_zero(part, index + overlaps[i]) for i, part in enumerate(parts)]
    return normalize_rows(jnp.concatenate(shifted))


def count_rows_per_device(X: Matrix, mesh: Mesh) -> int:
    """Computes the bucketed size of a shard.

    Args:
        X: The input matrix.
        mesh: The mesh that will hold its rows.

    Returns:
        The number of rows on each device, including padding.
    """
    return buckets.round_up_length(-(-max(X.shape[0], min(256, 2**14 // X.shape[1])) // mesh.size))

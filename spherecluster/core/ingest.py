"""Converts a caller's matrix to `Rows`: validated, normalised and padded in one copy."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse as sp
from jax.sharding import Mesh
from jaxtyping import Float
from numpy.typing import DTypeLike

from spherecluster.core import buckets, sharding
from spherecluster.core.compilation import jit_bounded
from spherecluster.core.precision import enable_float64
from spherecluster.core.rows import CHUNK_SIZE, DenseRows, Rows, SparseRows
from spherecluster.core.upload import count_rows_per_device, normalize_rows, upload_rows
from spherecluster.core.validation import (
    Matrix,
    canonicalize_matrix,
    check_shape,
    compute_row_lengths,
    compute_row_weights,
    find_unreliable_lengths,
    get_working_dtype,
    limit_dtype,
)

_ALIGNMENT = 64  # JAX's CPU client uses a buffer with this alignment without copying it.
_MAX_ENTRIES = 2**31 - 2**27
_MIN_UPLOAD_ENTRIES = 2**18  # Below this, normalising on the host is faster than a transfer.


def as_rows(X: Any, sample_weight: Any = None, *, n_devices: int = 1) -> Rows:
    """Normalises the rows of a matrix, and shards them over devices.

    Args:
        X: A NumPy array, a SciPy sparse matrix or a JAX array, of shape [N, D]. A JAX array may be
            traced, so its values are not validated.
        sample_weight: A non-negative weight for each row, or None for 1.
        n_devices: The number of devices, or -1 for all.

    Returns:
        The rows, padded with rows of weight 0. Keep the first N entries of each per-row result.
    """
    mesh = sharding.make_mesh(n_devices)
    X = X if isinstance(X, jax.Array) else canonicalize_matrix(X)
    check_shape(X.shape)
    dtype = limit_dtype(get_working_dtype(X), mesh)
    if isinstance(X, jax.Array):
        weights = jnp.asarray(1 if sample_weight is None else sample_weight)
        return _convert_jax_array(X, weights, mesh, dtype)
    lengths, values = measure_rows(X, dtype, mesh)
    return build_rows(X, lengths, compute_row_weights(sample_weight, lengths), mesh, dtype, values)


@enable_float64
def measure_rows(
    X: Matrix, dtype: np.dtype, mesh: Mesh
) -> tuple[Float[np.ndarray, " N"], Float[jax.Array, "padded_N D"] | None]:
    """Computes row lengths: on the accelerator for large dense input, and otherwise on the host.

    Args:
        X: A canonical matrix.
        dtype: The working dtype.
        mesh: The mesh that will hold the rows.

    Returns:
        The lengths, and the unit rows for `build_rows` if they were uploaded.
    """
    if sharding.get_target(mesh) == "cpu" or sp.issparse(X) or X.size < _MIN_UPLOAD_ENTRIES:
        return compute_row_lengths(X, dtype), None
    values, device_lengths = upload_rows(X, dtype, mesh)
    lengths = np.asarray(device_lengths)[: len(X)]
    if any(X[index].any() for index in np.array_split(find_unreliable_lengths(lengths, dtype), 16)):
        # X has NaN, infinity, or squares outside the dtype's range.
        return compute_row_lengths(X, dtype), None
    return lengths.astype(np.float64), values


@enable_float64
def build_rows(
    X: Matrix,
    lengths: Float[np.ndarray, " N"],
    weights: Float[np.ndarray, " N"],
    mesh: Mesh,
    dtype: DTypeLike,
    uploaded: Float[jax.Array, "padded_N D"] | None = None,
) -> Rows:
    """Puts a matrix's normalised rows on a mesh.

    Args:
        X: A canonical matrix.
        lengths: Its row lengths.
        weights: Its row weights.
        mesh: The destination.
        dtype: The working dtype.
        uploaded: The unit rows from `measure_rows`, if it returned any.

    Returns:
        The padded, sharded rows.
    """
    (row_count, dim), target = X.shape, sharding.get_target(mesh)
    rows_per_device = count_rows_per_device(X, mesh)
    padded_weights = _allocate_aligned((rows_per_device * mesh.size,), dtype)
    padded_weights[:row_count] = weights
    if uploaded is not None:
        return DenseRows(uploaded, sharding.shard_rows(padded_weights, mesh), dim, mesh, target)
    divisors = np.where(lengths > 0, lengths, 1)
    if np.finfo(dtype).tiny < divisors.min() and divisors.max() < np.finfo(dtype).max:
        divisors = divisors.astype(dtype)
    if sp.issparse(X):
        values, columns, starts = _split_csr(X, divisors, rows_per_device, mesh.size, dtype)
        values, padded_weights, columns, starts = sharding.shard_rows(
            (values, padded_weights, columns, starts), mesh
        )
        return SparseRows(values, padded_weights, dim, mesh, target, columns, starts)
    values = _allocate_aligned((len(padded_weights), dim), dtype)
    np.divide(X, divisors[:, None], out=values[:row_count], casting="same_kind")
    return DenseRows(
        sharding.shard_rows(values, mesh),
        sharding.shard_rows(padded_weights, mesh),
        dim,
        mesh,
        target,
    )


def copy_to_host(rows: Rows, row_count: int) -> Matrix:
    """Converts rows back to a matrix. From one CPU device, this shares their buffer.

    Args:
        rows: The sharded rows.
        row_count: The number of rows without padding.

    Returns:
        The unit rows, in a NumPy or CSR array.
    """
    if not isinstance(rows, SparseRows):
        return np.asarray(rows.values)[:row_count]
    shards = (
        np.split(np.asarray(array), rows.mesh.size)
        for array in (rows.values, rows.columns, rows.starts)
    )
    rows_per_device = len(rows) // rows.mesh.size
    parts = []
    for device, (values, columns, starts) in enumerate(zip(*shards, strict=True)):
        starts = starts[: np.clip(row_count - device * rows_per_device, 0, rows_per_device) + 1]
        parts.append(sp.csr_array((values, columns, starts), shape=(len(starts) - 1, rows.dim)))
    return parts[0] if len(parts) == 1 else sp.vstack(parts, format="csr")


def _split_csr(
    X: Matrix, divisors: np.ndarray, rows_per_device: int, n_devices: int, dtype: DTypeLike
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns the concatenated values, columns and row starts of one CSR matrix for each device."""
    rows = np.arange(n_devices)[:, None] * rows_per_device + np.arange(rows_per_device + 1)
    rows = np.minimum(rows, X.shape[0])
    starts = X.indptr[rows]
    max_entries = int((starts[:, -1] - starts[:, 0]).max())
    if max_entries > _MAX_ENTRIES:
        raise ValueError(
            f"X would put {max_entries} stored entries on one device; the limit is {_MAX_ENTRIES}. "
            "Raise n_devices, or use MiniBatchSphericalKMeans."
        )
    # A minimum capacity lets every small batch share one compiled program.
    shape = (n_devices, buckets.round_up_length(max(max_entries, 2**12) + CHUNK_SIZE))
    values, columns = _allocate_aligned(shape, dtype), _allocate_aligned(shape, np.int32)
    for device, (start, stop) in enumerate(starts[:, [0, -1]]):
        device_rows = slice(rows[device, 0], rows[device, -1])
        entry_divisors = np.repeat(divisors[device_rows], np.diff(X.indptr)[device_rows])
        np.divide(X.data[start:stop], entry_divisors, out=values[device, : stop - start])
        columns[device, : stop - start] = X.indices[start:stop]
    return values.ravel(), columns.ravel(), (starts - starts[:, :1]).astype(np.int32).ravel()


def _convert_jax_array(X: jax.Array, weights: Any, mesh: Mesh, dtype: np.dtype) -> Rows:
    arrays = _normalize_and_pad(X, weights, dtype=dtype, padding=-len(X) % mesh.size)
    values, weights = sharding.shard_rows(arrays, mesh)
    return DenseRows(values, weights, X.shape[1], mesh, sharding.get_target(mesh))


@functools.partial(jit_bounded, static_names=("dtype", "padding"))
def _normalize_and_pad(
    X: jax.Array, weights: jax.Array, *, dtype: np.dtype, padding: int
) -> tuple[jax.Array, jax.Array]:
    values, lengths = normalize_rows(X.astype(dtype))
    weights = weights.astype(values.dtype) * (lengths > 0)
    return jnp.pad(values, ((0, padding), (0, 0))), jnp.pad(weights, (0, padding))


def _allocate_aligned(shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
    byte_count = int(np.prod(shape)) * np.dtype(dtype).itemsize
    buffer = np.zeros(byte_count + _ALIGNMENT, np.uint8)
    offset = -buffer.ctypes.data % _ALIGNMENT
    return buffer[offset : offset + byte_count].view(dtype).reshape(shape)

"""Validates a caller's matrix and weights on the host, and selects the working dtype."""

from typing import Any

import numpy as np
import scipy.sparse as sp
from jax.sharding import Mesh
from jaxtyping import Float, Int
from numpy.typing import DTypeLike
from sklearn.utils import assert_all_finite
from sklearn.utils.extmath import row_norms

from spherecluster.core import sharding

Matrix = Any  # A two-dimensional NumPy array or SciPy sparse matrix.
_ENTRIES_PER_PART = 2**20  # Entries converted at a time.


def check_shape(shape: tuple[int, ...]) -> None:
    """Raises ValueError unless a matrix has two axes and at least two features.

    Args:
        shape: The matrix's shape.
    """
    if len(shape) != 2 or shape[1] < 2:
        raise ValueError(
            f"X has shape {shape}, but each row must be a direction: a vector of two or more "
            "coordinates, not n_features=1. Turn angles in radians into unit vectors with "
            "np.column_stack([np.cos(angles), np.sin(angles)]). Reshape your data with "
            "X.reshape(1, -1) if it is a single vector."
        )


def check_weights(
    weights: Any, length: int, name: str = "sample_weight"
) -> Float[np.ndarray, " length"]:
    """Validates finite, non-negative weights.

    Args:
        weights: An array, a scalar to repeat, or None for 1.
        length: The expected number of weights.
        name: The parameter's name, for error messages.

    Returns:
        The weights in float64.
    """
    if weights is None:
        return np.ones(length)
    weights = np.asarray(weights, np.float64)
    if weights.shape not in ((), (length,)):
        raise ValueError(f"{name} has shape {weights.shape}; expected ({length},).")
    assert_all_finite(weights, input_name=name)
    if (weights < 0).any():
        raise ValueError(f"{name} must not be negative; got {weights.min()}.")
    return np.broadcast_to(weights, length)


def compute_row_weights(
    sample_weight: Any, lengths: Float[np.ndarray, " N"]
) -> Float[np.ndarray, " N"]:
    """Validates `sample_weight`, and masks the all-zero rows.

    Args:
        sample_weight: As for `check_weights`.
        lengths: The rows' Euclidean lengths.

    Returns:
        The weights, with 0 for each row of length 0.
    """
    weights = 1.0 if sample_weight is None else check_weights(sample_weight, len(lengths))
    return weights * (lengths > 0)


def get_working_dtype(X: Matrix) -> np.dtype:
    """Selects the dtype of arithmetic on rows.

    Args:
        X: The input matrix.

    Returns:
        float32 if it represents the dtype of `X` exactly, and otherwise float64.
    """
    return np.dtype(np.float32 if np.can_cast(X.dtype, np.float32) else np.float64)


def limit_dtype(dtype: DTypeLike, mesh: Mesh) -> np.dtype:
    """Restricts a dtype to those of a mesh's devices.

    Args:
        dtype: float32 or float64.
        mesh: The mesh.

    Returns:
        `dtype`, or float32 on a TPU, which has no float64.
    """
    return np.dtype(np.float32 if sharding.get_target(mesh) == "tpu" else dtype)


def canonicalize_matrix(X: Any) -> Matrix:
    """Converts a matrix to one of two layouts, without changing it.

    Args:
        X: An array-like or a SciPy sparse matrix.

    Returns:
        A NumPy array, or a CSR array without duplicate entries.
    """
    if not sp.issparse(X):
        return np.asarray(X)
    X = sp.csr_array(X)
    if not X.has_canonical_format:
        X = X.copy()
        X.sum_duplicates()
    return X


def compute_row_lengths(X: Matrix, dtype: np.dtype) -> Float[np.ndarray, " N"]:
    """Computes Euclidean row lengths without overflow or underflow.

    Args:
        X: A canonical matrix.
        dtype: The precision to compute in.

    Returns:
        The lengths in float64.

    Raises:
        ValueError: If `X` contains NaN or infinity.
    """
    rows_per_part = max(1, _ENTRIES_PER_PART * X.shape[0] // max(1, X.size))
    parts = (
        [X]
        if X.dtype == dtype
        else (X[i : i + rows_per_part] for i in range(0, X.shape[0], rows_per_part))
    )
    with np.errstate(over="ignore"):
        lengths = np.concatenate([row_norms(part.astype(dtype, copy=False)) for part in parts])
    lengths = lengths.astype(np.float64)
    # Squares overflow or underflow long before the entries do, so those rows are rescaled.
    unreliable = find_unreliable_lengths(lengths, dtype)
    for i in range(0, len(unreliable), rows_per_part):
        part = sp.csr_array(X[unreliable[i : i + rows_per_part]].astype(np.float64))
        assert_all_finite(part, input_name="X")
        largest = abs(part).max(axis=1).toarray().ravel()
        part.data /= np.repeat(largest, np.diff(part.indptr))
        lengths[unreliable[i : i + rows_per_part]] = largest * row_norms(part)
    return lengths


def find_unreliable_lengths(
    lengths: Float[np.ndarray, " N"], dtype: np.dtype
) -> Int[np.ndarray, " count"]:
    """Finds the lengths whose sum of squares may have overflowed or underflowed.

    Args:
        lengths: Euclidean row lengths.
        dtype: The dtype that they were computed in.

    Returns:
        Their indices.
    """
    return np.flatnonzero(~np.isfinite(lengths) | (lengths < np.finfo(dtype).tiny ** 0.25))

"""Conversion between pytrees and the flat dictionaries that checkpoints and exports store."""

import zlib
from collections.abc import Mapping
from typing import TypeVar

import jax
import numpy as np

from neural_assistant.errors import InputError

FlatArrays = dict[str, np.ndarray]
TreeT = TypeVar("TreeT")


def flatten_tree(tree: object) -> FlatArrays:
    """Returns the leaves by path, as in `decoder.0.attention.query.kernel`."""
    leaves = jax.tree.leaves_with_path(tree)
    return {jax.tree_util.keystr(path, simple=True, separator="."): leaf for path, leaf in leaves}


def compute_checksum(arrays: Mapping[str, np.ndarray]) -> int:
    """Returns the CRC-32 of the arrays, in the sorted order of their keys."""
    checksum = 0
    for key in sorted(arrays):
        checksum = zlib.crc32(np.asarray(arrays[key]).tobytes(), checksum)
    return checksum


def list_mismatches(stored: FlatArrays, tree: object) -> dict[str, str]:
    """Returns each key that `stored` and `tree` do not have with one shape, and how they differ."""
    expected, mismatches = flatten_tree(tree), {}
    for key in expected | stored:
        if key not in stored:
            mismatches[key] = "is not stored"
        elif key not in expected:
            mismatches[key] = "is stored, but the model does not have it"
        elif (shape := np.shape(stored[key])) != expected[key].shape:
            mismatches[key] = (
                f"is stored with shape {shape}, but the model has {expected[key].shape}"
            )
    return mismatches


def restore_tree(stored: FlatArrays, abstract: TreeT, source: object) -> TreeT:
    """Returns `abstract` with the stored arrays as its leaves.

    Args:
        stored: The arrays, under the current format's keys.
        abstract: A pytree whose leaves have a `shape` and a `dtype`.
        source: Identifies `stored` in the error message.

    Raises:
        InputError: If a key or a shape differs.
    """
    if mismatches := list_mismatches(stored, abstract):
        key, cause = next(iter(mismatches.items()))
        raise InputError(
            f"{source} is of another architecture: parameter {key} {cause} "
            f"({len(mismatches)} in all differ). Register the model as it was when the run was "
            "trained, or give the run as start_from to load the parameters that match"
        )
    return merge_arrays(stored, abstract)


def merge_arrays(stored: FlatArrays, tree: TreeT) -> TreeT:
    """Returns `tree`, with each leaf replaced by the stored array of its key and shape, if any."""
    mismatches = list_mismatches(stored, tree)
    leaves = [
        leaf if key in mismatches else np.asarray(stored[key], leaf.dtype)
        for key, leaf in flatten_tree(tree).items()
    ]
    return jax.tree.unflatten(jax.tree.structure(tree), leaves)

"""Compiled loops over blocks of row indices, which avoid a full samples x clusters array.

Every block has the same length. Padding entries hold an index one past the end, which
`take_or_zero` reads as zero and `set_entries` ignores.
"""

from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Bool, Float, Int, Shaped

from spherecluster.core.precision import matmul

T = TypeVar("T")

_SEGMENT_LENGTH = 32


def take_or_zero(array: Shaped[Array, "N ..."], index: Int[Array, "*B"]) -> Array:
    """Gathers along the first axis.

    Args:
        array: The source.
        index: Non-negative indices.

    Returns:
        `array[index]`, with zeros where `index` is out of range.
    """
    return array.at[index].get(mode="fill", fill_value=0, wrap_negative_indices=False)


def take_clipped(array: Shaped[Array, "N ..."], index: Int[Array, "*B"]) -> Array:
    """Gathers along the first axis, without the mask that `take_or_zero` computes.

    Args:
        array: The source.
        index: Non-negative indices.

    Returns:
        `array[index]`, with the last entry where `index` is out of range.
    """
    return array.at[index].get(mode="clip", wrap_negative_indices=False)


def set_entries(
    array: Shaped[Array, " N"], index: Int[Array, " B"], values: ArrayLike
) -> Shaped[Array, " N"]:
    """Scatters values.

    Args:
        array: The destination.
        index: Non-negative indices. Those out of range are ignored.
        values: One value for each index, or a scalar.

    Returns:
        The updated array.
    """
    return array.at[index].set(values, mode="drop", wrap_negative_indices=False)


def compute_prefix_sum(counts: Shaped[Array, " N"]) -> Int[Array, " N"]:
    """Computes `cumsum` by a triangular matrix product, which is three times as fast on a CPU.

    Args:
        counts: Booleans, or integers below 2^19.

    Returns:
        The inclusive prefix sums.
    """
    segments = jnp.pad(counts.astype(jnp.float32), (0, -len(counts) % _SEGMENT_LENGTH)).reshape(
        -1, _SEGMENT_LENGTH
    )
    inner_sums = matmul(
        segments, np.triu(np.ones((_SEGMENT_LENGTH, _SEGMENT_LENGTH), np.float32))
    ).astype(jnp.int32)
    segment_offsets = jnp.cumsum(inner_sums[:, -1], dtype=jnp.int32) - inner_sums[:, -1]
    return (inner_sums + segment_offsets[:, None]).ravel()[: len(counts)]


def compact_indices(
    selected: Bool[Array, " N"], rank: Int[Array, " N"], capacity: int
) -> Int[Array, " capacity"]:
    """Computes `flatnonzero` in a static shape.

    Args:
        selected: A mask.
        rank: Its inclusive prefix sums.
        capacity: The length of the result.

    Returns:
        The first `capacity` indices where `selected` is true, padded with `len(selected)`.
    """
    return set_entries(
        jnp.full(capacity, len(selected), jnp.int32),
        jnp.where(selected, rank - 1, capacity),
        jnp.arange(len(selected), dtype=jnp.int32),
    )


def fold_blocks(step: Callable[[Array, T], T], state: T, length: int, block_size: int) -> T:
    """Folds a function over `range(length)` in blocks.

    Args:
        step: Maps a block of indices and the state to the next state.
        state: The initial state.
        length: The number of indices.
        block_size: The number of indices in a block.

    Returns:
        The final state.
    """

    def run_block(block: Array, state: T) -> T:
        index = block.astype(jnp.int32) * block_size + jnp.arange(block_size, dtype=jnp.int32)
        return step(jnp.minimum(index, length), state)

    return jax.lax.fori_loop(jnp.int32(0), jnp.int32(-(-length // block_size)), run_block, state)


def fold_selected(
    step: Callable[[Array, T], T], state: T, selected: Bool[Array, " N"], block_size: int
) -> T:
    """Folds a function over the true indices of a mask, in a loop with a run-time bound.

    Args:
        step: Maps a block of indices and the state to the next state.
        state: The initial state.
        selected: The mask.
        block_size: The maximum number of indices in a block.

    Returns:
        The final state.
    """
    length = len(selected)
    if length <= block_size:
        return step(jnp.where(selected, jnp.arange(length, dtype=jnp.int32), length), state)
    rank = compute_prefix_sum(selected)
    queue = compact_indices(selected, rank, length + block_size)

    def run_block(block: Array, state: T) -> T:
        return step(jax.lax.dynamic_slice_in_dim(queue, block * block_size, block_size), state)

    return jax.lax.fori_loop(
        jnp.int32(0), (rank[-1] + block_size - 1) // block_size, run_block, state
    )


def map_blocks(function: Callable[[Array], T], length: int, block_size: int) -> T:
    """Maps a function over `range(length)` in blocks.

    Args:
        function: Maps a block of indices to a pytree of arrays with one entry for each index.
        length: The number of indices.
        block_size: The number of indices in a block.

    Returns:
        The results, concatenated along their first axis.
    """
    index = jnp.minimum(jnp.arange(length + -length % block_size, dtype=jnp.int32), length)
    results = jax.lax.map(function, index.reshape(-1, block_size))
    return jax.tree.map(lambda result: result.reshape(-1, *result.shape[2:])[:length], results)


def find_column_max(scores: Float[Array, "K B"]) -> tuple[Int[Array, " B"], Float[Array, " B"]]:
    """Finds each column's maximum by two plain reductions, which are faster than XLA's argmax.

    Args:
        scores: Values selected from a matrix product. XLA may recompute other arithmetic for each
            reduction with different rounding, and then no score would equal the maximum.

    Returns:
        The first argmax and the maximum of each column.
    """
    maxima = scores.max(0)
    position = jnp.arange(len(scores), dtype=scores.dtype)[:, None]
    return jnp.where(scores == maxima, position, len(scores) - 1).min(0).astype(jnp.int32), maxima


def take_by_label(scores: Float[Array, "K B"], labels: Int[Array, " B"]) -> Float[Array, " B"]:
    """Selects one score from each column.

    Args:
        scores: The scores.
        labels: A row index for each column.

    Returns:
        `scores[labels[b], b]` for each column b.
    """
    return jnp.take_along_axis(scores, labels[None], 0, mode="clip")[0]

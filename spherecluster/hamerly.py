"""The assignment step of k-means on a CPU, and of sparse rows on any device.

It scores only the rows that might change cluster, and updates the clusters' sums from only the rows
that did. Each row stores its margin, by which its centre was nearer than any other when it was last
scored, and the centres' drift since. By the triangle inequality, it cannot move until the drift
reaches the margin (Hamerly's bound, on chords).
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Float, Int

from spherecluster.core import blocks, sharding
from spherecluster.core.blocks import set_entries, take_or_zero
from spherecluster.core.rows import Rows

_Totals = tuple[Array, Array]  # The clusters' sums and counts.
_MOVE_BATCHES = 16  # The number of updates that a block takes if all its rows move.
MAX_STALLS = 4


class Partition(NamedTuple):
    """The assignment of one device's rows, and their contribution to each cluster."""

    labels: Int[Array, " N"]
    margin: Float[Array, " N"]  # The chord to the second centre minus that to the row's own.
    drift: Float[Array, " N"]  # A bound on the centres' movement since the row was scored.
    cost: Float[Array, " N"]  # 1 - cos when the row was last scored.
    sums: Float[Array, "K D"]
    counts: Int[Array, " K"]


class HamerlyState(NamedTuple):
    """The loop state of `kmeans.fit_kmeans`."""

    partition: Partition
    centers: Float[Array, "K D"]
    lengths: Float[Array, " K"]  # The norms of the clusters' sums; k-means maximises their total.
    variance: Float[Array, ""]  # The mean over features.
    n_iter: Int[Array, ""]
    stall_count: Int[Array, ""]  # Iterations in which Hartigan's moves did not raise the objective.
    is_exhaustive: Bool[Array, ""]  # Whether the next iteration scores every row that could move.
    converged: Bool[Array, ""]


def reassign_rows(
    rows: Rows, state: HamerlyState, selected: Bool[Array, " N"], is_present: Bool[Array, " K"]
) -> Partition:
    """Scores the selected rows, and moves those whose move improves the objective.

    Args:
        rows: This device's rows.
        state: The state after the previous iteration.
        selected: The rows to score.
        is_present: False for placeholder centres.

    Returns:
        The updated partition.
    """
    n_clusters = len(state.centers)
    score_block, block_size = rows.build_scorer(state.centers), rows.get_block_size(n_clusters)
    lengths = state.lengths.astype(rows.dtype)
    is_first = state.n_iter == 0
    tolerance = 8 * jnp.finfo(rows.dtype).eps

    def reassign_block(index: Array, partition: Partition) -> Partition:
        cosines, weight = score_block(index), take_or_zero(rows.weights, index)
        label = jax.lax.cond(
            is_first,
            lambda: blocks.find_column_max(jnp.where(is_present[:, None], cosines, -2))[0],
            lambda: take_or_zero(partition.labels, index),
        )
        is_own = jnp.arange(n_clusters, dtype=jnp.int32)[:, None] == label
        runner_up, runner_up_cosine = blocks.find_column_max(
            jnp.where(is_own | ~is_present[:, None], -2, cosines)
        )
        own_cosine = blocks.take_by_label(cosines, label)

        # Simultaneous moves can cancel each other, so each stall halves the eligible rows.
        is_refining = (state.stall_count < MAX_STALLS) & ~is_first & (runner_up_cosine > -2)
        position = index + sharding.get_row_offset(rows) + state.n_iter
        is_eligible = position % (1 << state.stall_count) == 0
        stay_gain = jnp.where(
            is_refining,
            _compute_assignment_gain(own_cosine, take_or_zero(lengths, label), -weight),
            own_cosine,
        )
        move_gain = jnp.where(
            is_refining,
            _compute_assignment_gain(runner_up_cosine, take_or_zero(lengths, runner_up), weight),
            runner_up_cosine,
        )
        moves = (
            (runner_up_cosine > own_cosine) | (is_eligible & (move_gain > stay_gain + tolerance))
        ) & (weight > 0)
        margin = _compute_chord(move_gain + tolerance) - _compute_chord(stay_gain - tolerance)

        def add_initial_rows(_: Array, totals: _Totals) -> _Totals:
            return _add_to_totals(rows, totals, index, label[None], weight[None])

        def transfer_rows(positions: Array, totals: _Totals) -> _Totals:
            endpoints = jnp.stack([take_or_zero(array, positions) for array in (runner_up, label)])
            amount = take_or_zero(weight, positions)
            row = index.at[positions].get(mode="fill", fill_value=len(rows))
            return _add_to_totals(rows, totals, row, endpoints, jnp.stack([amount, -amount]))

        # A loop of zero or one iterations updates the sums in place; `cond` would copy them.
        totals = jax.lax.fori_loop(
            0, is_first.astype(int), add_initial_rows, (partition.sums, partition.counts)
        )
        batch_size = max(block_size // _MOVE_BATCHES, min(block_size, 256))
        return Partition(
            set_entries(partition.labels, index, jnp.where(moves, runner_up, label)),
            set_entries(partition.margin, index, jnp.where(moves, 0, margin)),
            set_entries(partition.drift, index, 0),
            set_entries(partition.cost, index, 1 - jnp.maximum(own_cosine, runner_up_cosine)),
            *blocks.fold_selected(transfer_rows, totals, moves, batch_size),
        )

    return blocks.fold_selected(reassign_block, state.partition, selected, block_size)


def _add_to_totals(
    rows: Rows, totals: _Totals, index: Array, labels: Array, amounts: Array
) -> _Totals:
    sums, counts = totals
    counts = counts.at[labels].add(jnp.sign(amounts).astype(jnp.int32))
    return rows.add_by_label(sums, index, labels, amounts), counts


def _compute_assignment_gain(cosine: Array, length: Array, weight: Array) -> Array:
    """Returns (|S + w x| - |S|) / w for a cluster's sum S, in a form without cancellation."""
    new_length = jnp.sqrt(jnp.maximum(length**2 + 2 * weight * length * cosine + weight**2, 0))
    return (2 * length * cosine + weight) / (length + new_length)


def _compute_chord(cosine: Array) -> Array:
    return jnp.sqrt(jnp.maximum(2 - 2 * cosine, 0))

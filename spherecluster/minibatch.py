"""One step of mini-batch spherical k-means, as a pure, compiled function."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float, Int, PRNGKeyArray

from spherecluster import kmeans, seeding
from spherecluster.core import blocks, sharding
from spherecluster.core.precision import get_accumulator_dtype, matmul
from spherecluster.core.rows import Rows, normalize_vectors

_CANDIDATE_COUNT = 16  # Rows that are tried as a new centre.
_MERGE_CANDIDATE_COUNT = 16  # The smallest clusters, which are tried as the one to merge away.


class RunningCenters(NamedTuple):
    """The direction and norm of the weighted sum of all rows assigned to each centre."""

    centers: Float[Array, "K D"]
    lengths: Float[Array, " K"]  # Initially zero.


class _SwapState(NamedTuple):
    running: RunningCenters
    labels: Int[Array, " N"]
    cosines: Float[Array, " N"]
    swap_count: Array
    swapped: Array


@sharding.jit_over_rows()
def update_centers(
    rows: Rows, running: RunningCenters, key: PRNGKeyArray
) -> tuple[RunningCenters, Float[Array, ""]]:
    """Adds a batch to the running means.

    A batch may contain a cluster that earlier ones lacked, as in a sorted file. So first, while it
    improves the objective, two clusters are merged to free a centre for such rows.

    Args:
        rows: The batch, from `as_rows`.
        running: The centres after the previous batch.
        key: A PRNG key.

    Returns:
        The updated centres, and the batch's inertia before it was added.
    """
    n_clusters = len(running.centers)

    def try_swap(state: _SwapState) -> _SwapState:
        labels, cosines = rows.find_nearest(state.running.centers)
        gain, new_center = _find_best_new_center(
            rows, cosines, jax.random.fold_in(key, state.swap_count)
        )
        batch_lengths = jax.ops.segment_sum(
            rows.weights * jnp.maximum(cosines, 0), labels, n_clusters
        )
        centers, lengths = state.running
        loss, source, target = _find_cheapest_merge(
            centers, lengths + sharding.all_reduce_sum(batch_lengths)
        )

        def swap_centers() -> RunningCenters:
            merged = lengths[source] * centers[source] + lengths[target] * centers[target]
            direction, length = normalize_vectors(merged[None], centers[target][None])
            return RunningCenters(
                centers.at[target].set(direction[0]).at[source].set(new_center),
                lengths.at[target].set(length[0]).at[source].set(0),
            )

        is_improvement = (gain > loss) & (state.swap_count < n_clusters)
        updated = jax.lax.cond(is_improvement, swap_centers, lambda: state.running)
        return _SwapState(updated, labels, cosines, state.swap_count + 1, is_improvement)

    running = RunningCenters(
        rows.normalize_centers(running.centers), running.lengths.astype(get_accumulator_dtype())
    )
    labels = jnp.zeros(len(rows), jnp.int32)
    initial_state = _SwapState(running, labels, rows.weights, jnp.int32(0), jnp.bool_(True))
    (centers, lengths), labels, cosines, _, _ = jax.lax.while_loop(
        lambda state: state.swapped, try_swap, initial_state
    )
    sums = centers * lengths[:, None] + seeding.sum_by_label(rows, labels, n_clusters)
    inertia = sharding.all_reduce_sum(
        (2 * rows.weights * (1 - cosines)).sum(dtype=get_accumulator_dtype())
    )
    return RunningCenters(*normalize_vectors(sums, centers)), inertia


def _find_best_new_center(rows: Rows, cosines: Array, key: Array) -> tuple[Array, Array]:
    """Returns the largest gain in summed cosine from one more centre, and that centre."""
    cost = rows.weights * jnp.maximum(1 - cosines, 0)
    candidates = sharding.fetch_rows(
        rows, seeding.sample_indices(key, sharding.all_gather_rows(cost), _CANDIDATE_COUNT)
    )
    score_block, tolerance = rows.build_scorer(candidates), 8 * jnp.finfo(rows.dtype).eps

    def add_gains(index: Array, gains: Array) -> Array:
        increase = jnp.maximum(
            score_block(index) - blocks.take_or_zero(cosines, index) - tolerance, 0
        )
        return gains + matmul(increase, blocks.take_or_zero(rows.weights, index))

    gains = jnp.zeros(_CANDIDATE_COUNT, rows.dtype)
    gains = sharding.all_reduce_sum(
        blocks.fold_blocks(add_gains, gains, len(rows), rows.get_block_size(_CANDIDATE_COUNT))
    )
    return gains.max(), candidates[gains.argmax()]


def _find_cheapest_merge(centers: Array, lengths: Array) -> tuple[Array, Array, Array]:
    """Returns the minimum loss from merging a small cluster into another, and both indices."""
    _, smallest = jax.lax.top_k(-lengths, min(_MERGE_CANDIDATE_COUNT, len(centers)))
    gaps = jnp.maximum(1 - matmul(centers[smallest], centers.T), 0)
    losses = kmeans.compute_merge_loss(lengths[smallest, None], lengths, gaps)
    losses = losses.at[jnp.arange(len(smallest)), smallest].set(jnp.inf)
    row, target = jnp.unravel_index(losses.argmin(), losses.shape)
    return losses.min(), smallest[row], target

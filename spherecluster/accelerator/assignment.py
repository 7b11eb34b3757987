"""The two halves of Lloyd's iteration for dense rows on an accelerator, in static shapes.

Assignment ranks the centres in half precision, with a bound on the rounding error. A row whose
two best scores are within the bound has those two recomputed in the rows' own precision; a row
whose third is too has all of them recomputed. The labels are therefore those of full precision.

The functions operate on one device's rows, and are called inside `sharding.jit_over_rows`.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Float, Int

from spherecluster.accelerator import hopper
from spherecluster.core import blocks
from spherecluster.core.blocks import set_entries, take_clipped, take_or_zero
from spherecluster.core.precision import get_accumulator_dtype
from spherecluster.core.rows import Rows

_MIN_RANKED_CLUSTERS = 32  # With fewer, reading the rows costs more than the exact product.
# The fraction of rows that every assignment has capacity to rescore, for each ranking dtype.
_RESCORED_FRACTIONS = {jnp.float16: 1 / 128, jnp.bfloat16: 1 / 8}
_TILE_ROWS = 32  # Rows of one cluster that are summed before the first atomic addition.


def build_assigner(
    rows: Rows,
) -> Callable[[Float[Array, "K D"]], tuple[Int[Array, " N"], Bool[Array, " N"]]]:
    """Prepares the assignment step, which ignores all-zero centres and labels all-zero rows 0.

    Args:
        rows: This device's rows.

    Returns:
        A function from unit centres to labels and a `pending` mask. A label is the row's nearest
        centre unless it is pending: a near tie beyond the static capacity, left for `rescore_rows`.
    """
    half_dtype = jnp.bfloat16 if rows.target == "tpu" else jnp.float16
    half_values, is_nonzero = rows.values.astype(half_dtype), rows.values.any(1)
    row_errors = _measure_rounding(rows.values, half_dtype)

    def assign_rows(centers: Array) -> tuple[Array, Array]:
        if len(centers) < _MIN_RANKED_CLUSTERS:
            return jnp.where(is_nonzero, rows.find_nearest(centers)[0], 0), jnp.zeros_like(
                is_nonzero
            )
        labels, scores, ranking_error = _rank_centers(rows, half_values, centers.astype(half_dtype))
        # By Cauchy-Schwarz, rounding either unit vector moves a score by at most the error's norm.
        error = row_errors + _measure_rounding(centers, half_dtype).max() + ranking_error
        threshold = scores[0] - 2.02 * error  # Two scores, and the errors' second-order term.
        best = _compare_pairs(rows, centers, labels, is_nonzero & (scores[1] >= threshold))
        # All-zero centres score 0, so they can outrank the others only if the threshold is <= 0.
        unresolved = is_nonzero & (jnp.maximum(scores[2], 0) >= threshold)
        best, fraction = jnp.where(is_nonzero, best, 0), _RESCORED_FRACTIONS[half_dtype]
        return _rescore_first(rows, centers, best, unresolved, _compute_capacity(rows, fraction))

    return assign_rows


def rescore_rows(
    rows: Rows, centers: Float[Array, "K D"], labels: Int[Array, " N"], pending: Bool[Array, " N"]
) -> Int[Array, " N"]:
    """Recomputes the pending labels, with a branch on their number.

    Args:
        rows: This device's rows.
        centers: Unit vectors.
        labels: The labels from the assigner.
        pending: The mask from the assigner.

    Returns:
        The index of each row's nearest centre.
    """
    capacity, count = _compute_capacity(rows, 1 / 8), pending.sum(dtype=jnp.int32)
    return jax.lax.switch(
        jnp.where(count > capacity, 2, jnp.sign(count)),
        [
            lambda: labels,
            lambda: _rescore_first(rows, centers, labels, pending, capacity)[0],
            lambda: jnp.where(pending, rows.find_nearest(centers)[0], labels),
        ],
    )


def compute_cosines(
    rows: Rows, centers: Float[Array, "K D"], labels: Int[Array, " N"]
) -> Float[Array, " N"]:
    """Scores rows against their assigned centres.

    Args:
        rows: This device's rows.
        centers: Unit vectors.
        labels: Each row's centre.

    Returns:
        The cosine between each row and its centre.
    """
    return (rows.values * take_clipped(centers, labels)).sum(1)


def sum_clusters(
    rows: Rows, labels: Int[Array, " N"], n_clusters: int
) -> tuple[Float[Array, "K D"], Int[Array, " K"]]:
    """Sums this device's rows by cluster.

    The row indices are sorted by label and split into tiles of one cluster each. That reads every
    row once, and leaves few enough atomic additions to make them in the accumulator dtype, where
    their order does not change a float32 result.

    Args:
        rows: This device's rows.
        labels: Each row's cluster.
        n_clusters: The number of clusters.

    Returns:
        Each cluster's weighted sum, and its count of rows with positive weight.
    """
    key_dtype = jnp.uint16 if n_clusters < 2**16 else jnp.uint32
    keys = jnp.where(rows.weights > 0, labels, n_clusters).astype(key_dtype)
    keys, order = jax.lax.sort_key_val(keys, jnp.arange(len(rows), dtype=jnp.int32))
    clusters = jnp.arange(n_clusters + 1, dtype=key_dtype)
    starts = jnp.searchsorted(keys, clusters, method="scan_unrolled")
    counts = jnp.diff(starts)

    tile_counts = (counts + _TILE_ROWS - 1) // _TILE_ROWS
    tile_ends = jnp.cumsum(tile_counts, dtype=jnp.int32)
    tiles = jnp.arange(len(rows) // _TILE_ROWS + n_clusters, dtype=jnp.int32)
    owners = jnp.searchsorted(tile_ends, tiles, side="right", method="compare_all")
    origins = starts[:-1] - (tile_ends - tile_counts) * _TILE_ROWS
    offsets = jnp.arange(_TILE_ROWS, dtype=jnp.int32)
    positions = (take_clipped(origins, owners) + tiles * _TILE_ROWS)[:, None] + offsets
    is_member = positions < take_or_zero(starts[1:], owners)[:, None]
    index = jnp.where(is_member, take_clipped(order, positions), 0)
    weights = jnp.where(is_member, take_clipped(rows.weights, index), 0)

    partial_sums = _sum_tiles(rows.values, *jax.lax.optimization_barrier((index, weights)))
    return jax.ops.segment_sum(
        partial_sums.astype(get_accumulator_dtype()), owners, n_clusters
    ), counts


def _sum_tiles(values: Array, index: Array, weights: Array) -> Array:
    return (weights[..., None] * take_clipped(values, index)).sum(1)


def _measure_rounding(vectors: Array, dtype: type) -> Array:
    """Returns the norm of each vector's error when it is rounded to `dtype`."""
    # XLA may remove a pair of conversions, but never `reduce_precision`.
    rounded = jax.lax.reduce_precision(vectors, jnp.finfo(dtype).nexp, jnp.finfo(dtype).nmant)
    return jnp.linalg.norm(vectors - rounded, axis=1).astype(jnp.float32)


def _rank_centers(
    rows: Rows, values: Array, centers: Array
) -> tuple[list[Array], list[Array], float]:
    """Returns each row's two best centres, its three best scores, and their arithmetic error."""
    n_clusters, epsilon = len(centers), float(jnp.finfo(jnp.float32).eps)
    if rows.target == "hopper" and n_clusters <= hopper.MAX_CLUSTERS and rows.dim <= hopper.MAX_DIM:
        error = (rows.dim + 2 ** hopper.get_index_bits(n_clusters)) * epsilon
        return *hopper.rank_centers(values, centers), error

    def rank_block(index: Array) -> tuple[list[Array], list[Array]]:
        scores = jnp.matmul(
            centers, take_clipped(values, index).T, preferred_element_type=jnp.float32
        )
        clusters, labels, best = jnp.arange(n_clusters, dtype=jnp.int32)[:, None], [], []
        for _ in range(2):
            labels.append(jax.lax.argmax(scores, 0, jnp.int32))
            best.append(scores.max(0))
            scores = jnp.where(clusters == labels[-1], -jnp.inf, scores)
        return labels, [*best, scores.max(0)]

    return *blocks.map_blocks(
        rank_block, len(rows), rows.get_block_size(n_clusters)
    ), rows.dim * epsilon


def _compare_pairs(rows: Rows, centers: Array, labels: list[Array], is_close: Array) -> Array:
    """Returns the first of two `labels`, or where `is_close` the nearer; in a tie, the lower."""
    # The other rows all read index 0, which stays in the cache.
    pair = jnp.minimum(*labels), jnp.maximum(*labels)
    index, low, high = jax.lax.optimization_barrier(
        [
            jnp.where(is_close, indices, 0)
            for indices in (jnp.arange(len(rows), dtype=jnp.int32), *pair)
        ]
    )
    gain = (
        take_clipped(rows.values, index)
        * (take_clipped(centers, high) - take_clipped(centers, low))
    ).sum(1)
    return jnp.where(is_close, jnp.where(gain > 0, high, low), labels[0])


def _compute_capacity(rows: Rows, fraction: float) -> int:
    return min(max(int(len(rows) * fraction), 256), len(rows))


def _rescore_first(
    rows: Rows, centers: Array, labels: Array, selected: Array, capacity: int
) -> tuple[Array, Array]:
    """Recomputes the first `capacity` selected labels; returns all, and a mask of those left."""
    rank = jnp.cumsum(selected, dtype=jnp.int32)
    index = blocks.compact_indices(selected, rank, capacity)
    return set_entries(labels, index, rows.find_nearest(centers, index)[0]), selected & (
        rank > capacity
    )

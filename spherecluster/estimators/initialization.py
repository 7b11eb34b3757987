"""Initial centres near a good optimum, found on a sample of the rows.

K-means cannot move a centre from a cluster that has two to a cluster that has none, and two centres
in one cluster converge slowly. So an eighth more centres than needed are seeded and iterated
briefly, and then the pairs with the lowest merge loss are merged.
"""

import dataclasses

import jax
import numpy as np
from jaxtyping import Float, PRNGKeyArray
from sklearn.metrics import pairwise_distances_chunked

from spherecluster import kmeans, seeding
from spherecluster.core import sharding
from spherecluster.estimators.data import InputData

_SAMPLE_ROWS_PER_CLUSTER = 128
_MIN_SAMPLE_ROWS = 2**14
_MAX_ITERATIONS = 20
_SHIFT_TOLERANCE = 1e-3  # The mean squared shift of a centre, as a fraction of the rows' variance.


def search_centers(
    data: InputData, key: PRNGKeyArray, n_clusters: int
) -> Float[np.ndarray, "padded_K D"]:
    """Finds initial centres.

    Args:
        data: The input.
        key: A PRNG key.
        n_clusters: The number of centres.

    Returns:
        The centres, followed by all-zero placeholders.
    """
    rows, weighted_count = data.rows, int(np.count_nonzero(data.weights))
    seed_count = min(n_clusters + n_clusters // 8, weighted_count)
    seeds, index = seeding.select_kmeans_plus_plus_rows(
        rows, key, n_clusters=data.count_padded_clusters(seed_count)
    )
    centers = data.pad_clusters(np.asarray(seeds)[:seed_count])

    sample_size = max(_SAMPLE_ROWS_PER_CLUSTER * n_clusters, _MIN_SAMPLE_ROWS)
    inclusion_rates = sample_size / data.weights.sum() * data.weights
    if np.minimum(inclusion_rates, 1).sum() < weighted_count / 2:
        inclusion_rates[np.asarray(index)[:seed_count]] = 1  # A seed may be a cluster's only row.
        rng = np.random.default_rng(np.asarray(jax.random.key_data(key)))
        uniform_samples = rng.random(len(data))
        weights = np.zeros(len(rows), data.dtype)
        np.divide(
            data.weights / data.weight_scale,
            inclusion_rates.clip(max=1),
            weights[: len(data)],
            where=uniform_samples < inclusion_rates,
        )
        rows = dataclasses.replace(rows, weights=sharding.shard_rows(weights, rows.mesh))
    elif seed_count == n_clusters:
        return centers

    tol = _SHIFT_TOLERANCE * seed_count * rows.dim
    fit = kmeans.fit_kmeans(rows, centers, max_iter=_MAX_ITERATIONS, tol=tol, refine=True)
    centers, lengths = np.array(fit.centers), np.asarray(fit.lengths)
    centers[:n_clusters] = _merge_centers(
        centers[:seed_count], lengths[:seed_count], seed_count - n_clusters
    )
    centers[n_clusters:] = 0
    return centers


def _merge_centers(centers: np.ndarray, lengths: np.ndarray, merge_count: int) -> np.ndarray:
    """Returns the centres that remain after the `merge_count` merges of lowest loss."""

    def find_cheapest_merges(gaps: np.ndarray, start: int) -> tuple[np.ndarray, np.ndarray]:
        losses = kmeans.compute_merge_loss(lengths[start : start + len(gaps), None], lengths, gaps)
        np.fill_diagonal(losses[:, start:], np.inf)
        return losses.min(1), losses.argmin(1)

    while merge_count:
        chunks = pairwise_distances_chunked(
            centers, reduce_func=find_cheapest_merges, metric="cosine"
        )
        losses, partners = map(np.concatenate, zip(*chunks, strict=True))
        sums, is_merged = centers * lengths[:, None], np.zeros(len(centers), bool)
        is_kept = ~is_merged
        # Each pair is listed twice, so these supply at least half of the merges.
        for source in np.argsort(losses, kind="stable")[:merge_count]:
            pair = [source, partners[source]]
            if not is_merged[pair].any():
                sums[pair[1]] += sums[source]
                is_merged[pair], is_kept[source], merge_count = True, False, merge_count - 1
        centers, lengths = centers[is_kept], np.linalg.norm(sums[is_kept], axis=1)
        np.divide(sums[is_kept], lengths[:, None], centers, where=lengths[:, None] > 0)
    return centers

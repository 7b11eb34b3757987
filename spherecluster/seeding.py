"""Initial centres for k-means and mixtures."""

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float, Int, PRNGKeyArray

from spherecluster.core import blocks, sharding
from spherecluster.core.precision import get_accumulator_dtype
from spherecluster.core.rows import Rows, normalize_vectors

_MAX_CENTERS_PER_ROUND = 64
_CANDIDATES_PER_CENTER = 12


def kmeans_plus_plus(rows: Rows, key: PRNGKeyArray, *, n_clusters: int) -> Float[Array, "K D"]:
    """Selects rows by greedy k-means++.

    Args:
        rows: From `as_rows`.
        key: A PRNG key.
        n_clusters: The number of centres.

    Returns:
        Unit vectors.
    """
    return select_kmeans_plus_plus_rows(rows, key, n_clusters=n_clusters)[0]


@sharding.jit_over_rows(static_names=("n_clusters",))
def select_kmeans_plus_plus_rows(
    rows: Rows, key: PRNGKeyArray, *, n_clusters: int
) -> tuple[Float[Array, "K D"], Int[Array, " K"]]:
    """Runs greedy k-means++ in about one pass over the rows.

    A round samples a pool of rows in proportion to their cost, 1 - cos to the nearest centre so
    far. The mean fraction by which a candidate reduces the pool's costs is an unbiased estimate of
    its reduction over all rows. One product of candidates and pool therefore serves a whole round
    of greedy choices, whereas plain k-means++ reads every row for each centre.

    Args:
        rows: From `as_rows`.
        key: A PRNG key.
        n_clusters: The number of centres.

    Returns:
        The centres, and their global row indices.
    """
    centers_per_round = min(
        -(-n_clusters // (8 if n_clusters <= 32 else 5)), _MAX_CENTERS_PER_ROUND
    )
    candidate_count = _CANDIDATES_PER_CENTER * centers_per_round
    pool_size = min(max(6 * n_clusters, 256), 8192)

    def choose_centers(costs: Array, key: Array, is_first: Array) -> tuple[Array, Array]:
        costs = sharding.all_gather_rows(costs)
        pool = sample_indices(key, costs * sharding.all_gather_rows(rows.weights), pool_size)
        candidates = sharding.fetch_rows(rows, pool[:candidate_count])
        local, is_local = sharding.localize_indices(rows, pool)
        cosines = sharding.all_reduce_sum(
            jnp.where(is_local, rows.build_scorer(candidates)(local), 0)
        )
        ratios = (1 - cosines) / costs[pool]

        def choose_candidate(remaining_ratios: Array, is_random: Array) -> tuple[Array, Array]:
            best = jnp.where(is_random, 0, jnp.minimum(ratios, remaining_ratios).sum(1).argmin())
            return jnp.minimum(ratios[best], remaining_ratios), best

        is_random = is_first & (jnp.arange(centers_per_round) == 0)
        _, chosen = jax.lax.scan(choose_candidate, jnp.ones(pool_size, rows.dtype), is_random)
        return candidates[chosen], pool[chosen]

    def update_costs(costs: Array, centers: Array) -> Array:
        _, cosines = rows.find_nearest(centers)
        # The lower bound keeps the sampling weights positive when every row is a centre.
        return jnp.clip(1 - cosines, jnp.finfo(rows.dtype).eps ** 2, costs)

    def run_round(costs: Array, round_index: Array) -> tuple[Array, tuple[Array, Array]]:
        centers, index = choose_centers(
            costs, jax.random.fold_in(key, round_index), round_index == 0
        )
        is_last = round_index == rounds[-1]
        costs = jax.lax.cond(is_last, lambda costs, _: costs, update_costs, costs, centers)
        return costs, (centers, index)

    rounds = jnp.arange(-(-n_clusters // centers_per_round))
    _, chosen = jax.lax.scan(run_round, jnp.full(len(rows), 2, rows.dtype), rounds)
    centers, index = chosen
    return centers.reshape(-1, rows.dim)[:n_clusters], index.ravel()[:n_clusters]


def sample_indices(
    key: PRNGKeyArray, weights: Float[Array, " N"], count: int
) -> Int[Array, " count"]:
    """Samples indices with replacement.

    Args:
        key: A PRNG key.
        weights: Unnormalised probabilities.
        count: The number of samples.

    Returns:
        Indices into `weights`.
    """
    return jax.random.choice(key, len(weights), (count,), p=weights.astype(get_accumulator_dtype()))


@sharding.jit_over_rows(static_names=("n_clusters",))
def random_rows(rows: Rows, key: PRNGKeyArray, *, n_clusters: int) -> Float[Array, "K D"]:
    """Samples distinct rows in proportion to their weights.

    Args:
        rows: From `as_rows`.
        key: A PRNG key.
        n_clusters: The number of centres.

    Returns:
        Unit vectors.
    """
    weights = sharding.all_gather_rows(rows.weights).astype(jnp.float32)
    index = jax.random.choice(key, len(weights), (n_clusters,), replace=False, p=weights)
    return sharding.fetch_rows(rows, index)


@sharding.jit_over_rows(static_names=("n_clusters",))
def random_directions(rows: Rows, key: PRNGKeyArray, *, n_clusters: int) -> Float[Array, "K D"]:
    """Samples directions uniformly from the sphere.

    Args:
        rows: From `as_rows`; it supplies the dimension and dtype.
        key: A PRNG key.
        n_clusters: The number of centres.

    Returns:
        Unit vectors.
    """
    return rows.normalize_centers(jax.random.normal(key, (n_clusters, rows.dim), rows.dtype))


@sharding.jit_over_rows(static_names=("n_clusters",))
def random_orthonormal(rows: Rows, key: PRNGKeyArray, *, n_clusters: int) -> Float[Array, "K D"]:
    """Samples mutually orthogonal directions.

    Args:
        rows: From `as_rows`; it supplies the dimension and dtype.
        key: A PRNG key.
        n_clusters: The number of centres, at most the number of features.

    Returns:
        Unit vectors.
    """
    if n_clusters > rows.dim:
        raise ValueError(
            f'init="random-orthonormal" needs n_clusters={n_clusters} <= n_features={rows.dim}.'
        )
    return jnp.linalg.qr(jax.random.normal(key, (rows.dim, n_clusters), rows.dtype))[0].T


@sharding.jit_over_rows(static_names=("n_clusters",))
def random_classes(rows: Rows, key: PRNGKeyArray, *, n_clusters: int) -> Float[Array, "K D"]:
    """Computes the mean directions of a random partition. An empty class gets a random row.

    Args:
        rows: From `as_rows`.
        key: A PRNG key.
        n_clusters: The number of centres.

    Returns:
        Unit vectors.
    """
    label_key, fallback_key = jax.random.split(key)
    labels = jax.random.randint(label_key, (len(rows) * rows.mesh.size,), 0, n_clusters, jnp.int32)
    labels = jax.lax.dynamic_slice_in_dim(labels, sharding.get_row_offset(rows), len(rows))
    fallbacks = sharding.fetch_rows(
        rows, sample_indices(fallback_key, sharding.all_gather_rows(rows.weights), n_clusters)
    )
    return normalize_vectors(sum_by_label(rows, labels, n_clusters), fallbacks)[0]


def sum_by_label(rows: Rows, labels: Int[Array, " N"], n_clusters: int) -> Float[Array, "K D"]:
    """Sums the weighted rows of each cluster over all devices, inside `sharding.jit_over_rows`.

    Args:
        rows: This device's rows.
        labels: Their clusters.
        n_clusters: The number of clusters.

    Returns:
        The sums, in the accumulator dtype.
    """

    def add_block(index: Array, sums: Array) -> Array:
        block_labels, weights = (
            blocks.take_or_zero(labels, index),
            blocks.take_or_zero(rows.weights, index),
        )
        return rows.add_by_label(sums, index, block_labels[None], weights[None])

    sums = jnp.zeros((n_clusters, rows.dim), get_accumulator_dtype())
    return sharding.all_reduce_sum(
        blocks.fold_blocks(add_block, sums, len(rows), rows.get_block_size(n_clusters))
    )

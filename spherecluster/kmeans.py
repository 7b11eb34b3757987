"""Spherical k-means as pure, compiled functions.

Iterations skip the rows that cannot change cluster (`hamerly`). That needs loops with run-time
bounds, which stall an accelerator, so dense rows there run plain Lloyd iterations (`accelerator`).
"""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Bool, Float, Int

from spherecluster.accelerator import assignment, lloyd
from spherecluster.accelerator.lloyd import LloydState
from spherecluster.core import sharding
from spherecluster.core.blocks import take_or_zero
from spherecluster.core.precision import get_accumulator_dtype, matmul
from spherecluster.core.rows import DenseRows, Rows, normalize_vectors
from spherecluster.core.sharding import BY_ROW, REPLICATED
from spherecluster.hamerly import MAX_STALLS, HamerlyState, Partition, reassign_rows

ArrayT = TypeVar("ArrayT", Array, np.ndarray)


class KMeansResult(NamedTuple):
    """The result of `fit_kmeans`."""

    centers: Float[Array, "K D"]
    labels: Int[Array, " N"]  # The nearest centre where the bounds prove it, and otherwise -1.
    lengths: Float[Array, " K"]  # The norm of each cluster's weighted sum.
    inertia: Float[Array, ""]  # The weighted sum of 2 (1 - cos) over the last partition.
    n_iter: Int[Array, ""]
    converged: Bool[Array, ""]


def _is_accelerated(rows: Rows) -> bool:
    return rows.target != "cpu" and isinstance(rows, DenseRows)


@sharding.jit_over_rows(out_specs=BY_ROW)
def nearest_centers(
    rows: Rows, centers: Float[Array, "K D"]
) -> tuple[Int[Array, " N"], Float[Array, " N"]]:
    """Assigns rows to centres.

    Args:
        rows: From `as_rows`.
        centers: Directions of any length. All-zero ones are ignored.

    Returns:
        The index of each row's nearest centre, and the cosine to it.
    """
    centers = rows.normalize_centers(centers)
    if not _is_accelerated(rows):
        return rows.find_nearest(centers)
    labels = assignment.rescore_rows(rows, centers, *assignment.build_assigner(rows)(centers))
    return labels, assignment.compute_cosines(rows, centers, labels)


@sharding.jit_over_rows(out_specs=KMeansResult._make([REPLICATED, BY_ROW, *4 * [REPLICATED]]))
def fit_kmeans(
    rows: Rows,
    centers: Float[Array, "K D"],
    *,
    max_iter: ArrayLike = 300,
    tol: ArrayLike = 1e-4,
    refine: ArrayLike = False,
) -> KMeansResult:
    """Runs spherical k-means until the centres converge.

    Args:
        rows: From `as_rows`.
        centers: The initial directions. An all-zero one is a placeholder that never gets a row, so
            one compiled program serves several numbers of clusters.
        max_iter: The maximum number of iterations.
        tol: The centres have converged when their summed squared shift is at most `tol` times the
            mean variance of the features.
        refine: If false, the iterations are exactly Lloyd's. If true, a row also moves when that
            improves the objective after counting its influence on both centres (Hartigan's rule),
            and rows that are unlikely to move are skipped until the others converge. This reaches
            better fixed points of Lloyd's iteration in less time. It has no effect on dense rows on
            an accelerator.

    Returns:
        The centres, labels and convergence statistics.
    """
    if _is_accelerated(rows):
        return _fit_lloyd(rows, rows.normalize_centers(centers), max_iter, tol)
    n_clusters, is_present = len(centers), centers.any(1)
    total_weight = sharding.all_reduce_sum(rows.weights.sum(dtype=get_accumulator_dtype()))
    # A drift of s in a random direction changes a cosine by about s / sqrt(D), not the bound s.
    # D is capped because real data have a lower intrinsic dimension.
    typical_fraction = min(1.0, 2 / float(np.sqrt(min(rows.dim, 1024))))

    def compute_mean_variance(sums: Array) -> Array:
        return _compute_variance(matmul(jnp.full(n_clusters, 1 / total_weight), sums))

    def run_iteration(state: HamerlyState) -> HamerlyState:
        previous = state.partition
        fraction = jnp.where(state.is_exhaustive, 1, typical_fraction).astype(rows.dtype)
        selected = (rows.weights > 0) & (previous.drift * fraction >= previous.margin)
        partition = reassign_rows(rows, state, selected, is_present)

        sums, counts = sharding.all_reduce_sum((partition.sums, partition.counts))
        centers, lengths = normalize_vectors(sums, state.centers, counts > 0)
        centers, relocated = _relocate_empty_centers(
            rows, centers, is_present & (counts == 0), lambda: partition.cost
        )
        shifts = jnp.sqrt(jnp.square(centers - state.centers).sum(1))
        partition = partition._replace(
            drift=partition.drift + take_or_zero(shifts, partition.labels) + shifts.max()
        )
        # The first margins precede the sums, so subtract each row's influence on its own centre.
        is_unrefined = (state.n_iter == 0) & refine
        own_lengths = take_or_zero(lengths.astype(rows.dtype), partition.labels)
        self_influence = 2 * rows.weights / jnp.maximum(own_lengths, 1e-30)
        partition = partition._replace(
            margin=jnp.where(is_unrefined, partition.margin - self_influence, partition.margin)
        )

        variance = jax.lax.cond(
            state.n_iter == 0, compute_mean_variance, lambda _: state.variance, sums
        )
        is_settled = (jnp.square(shifts).sum() <= tol * variance) & ~relocated
        is_stalled = ~is_settled & (lengths.sum() <= state.lengths.sum())
        return HamerlyState(
            partition,
            centers,
            lengths,
            variance,
            n_iter=state.n_iter + 1,
            stall_count=state.stall_count + is_stalled,
            is_exhaustive=is_settled | ~jnp.asarray(refine) | (typical_fraction == 1),
            converged=is_settled & state.is_exhaustive & ~is_unrefined,
        )

    zeros = jnp.zeros(len(rows), rows.dtype)
    unassigned = Partition(
        jnp.zeros(len(rows), jnp.int32),
        margin=zeros,
        drift=zeros,
        cost=zeros,
        sums=jnp.zeros(centers.shape, get_accumulator_dtype()),
        counts=jnp.zeros(n_clusters, jnp.int32),
    )
    initial_state = HamerlyState(
        unassigned,
        rows.normalize_centers(centers),
        lengths=jnp.zeros(n_clusters, get_accumulator_dtype()),
        variance=jnp.zeros((), get_accumulator_dtype()),
        n_iter=jnp.int32(0),
        stall_count=jnp.where(refine, 0, MAX_STALLS).astype(jnp.int32),
        is_exhaustive=jnp.bool_(True),
        converged=jnp.bool_(False),
    )
    final = jax.lax.while_loop(
        lambda state: ~state.converged & (state.n_iter < max_iter), run_iteration, initial_state
    )
    inertia = 2 * jnp.maximum(total_weight - final.lengths.sum(), 0)
    labels = jnp.where(final.partition.drift < final.partition.margin, final.partition.labels, -1)
    return KMeansResult(
        final.centers, labels, final.lengths, inertia, final.n_iter, final.converged
    )


def _fit_lloyd(rows: Rows, centers: Array, max_iter: ArrayLike, tol: ArrayLike) -> KMeansResult:
    """Runs Lloyd's iteration on all rows. The labels and inertia are of the final centres."""
    total, total_weight = sharding.all_reduce_sum(
        ((rows.weights[:, None] * rows.values).sum(0), rows.weights.sum())
    )
    run_step = lloyd.build_step(rows, tol * _compute_variance(total / total_weight))

    def compute_costs(state: LloydState) -> Array:
        cosines = assignment.compute_cosines(rows, state.centers, state.labels)
        return jnp.where(rows.weights > 0, jnp.maximum(1 - cosines, 0), 0)

    def is_running(state: LloydState) -> Array:
        return ~state.converged & (state.n_iter < max_iter)

    def run_until_event(state: LloydState) -> LloydState:
        state = jax.lax.while_loop(
            lambda state: is_running(state) & ~state.has_pending & ~state.empty.any(),
            run_step,
            state,
        )
        state = jax.lax.cond(
            state.has_pending,
            lambda state: lloyd.resolve_pending(rows, state),
            lambda state: state,
            state,
        )
        centers, moved = _relocate_empty_centers(
            rows, state.next_centers, state.empty, lambda: compute_costs(state)
        )
        empty = jnp.zeros_like(state.empty)
        return state._replace(next_centers=centers, relocated=moved, empty=empty)

    final = jax.lax.while_loop(is_running, run_until_event, lloyd.init_state(rows, centers))
    inertia = 2 * sharding.all_reduce_sum(
        (rows.weights * compute_costs(final)).sum(dtype=get_accumulator_dtype())
    )
    return KMeansResult(
        final.centers, final.labels, final.lengths, inertia, final.n_iter, final.converged
    )


def _compute_variance(mean: Array) -> Array:
    """Returns the mean variance of the features of unit rows whose mean is `mean` [D]."""
    return jnp.maximum(1 - jnp.square(mean).sum(), 0) / len(mean)


def compute_merge_loss(length: ArrayT, other_length: ArrayT, gap: ArrayT) -> ArrayT:
    """Computes the objective lost by merging two clusters with sums S and T, in NumPy or JAX.

    Args:
        length: |S|.
        other_length: |T|.
        gap: 1 - cos between S and T.

    Returns:
        |S| + |T| - |S + T|, broadcast over the arguments.
    """
    length_sum, cross_term = length + other_length, 2 * length * other_length * gap
    return cross_term / (length_sum + abs(length_sum**2 - cross_term) ** 0.5 + (length_sum == 0))


def _relocate_empty_centers(
    rows: Rows, centers: Array, empty: Array, get_costs: Callable[[], Array]
) -> tuple[Array, Array]:
    """Moves empty clusters' centres to the highest-cost rows, and returns whether any moved."""
    tolerance = 16 * jnp.finfo(rows.dtype).eps

    def move_centers(centers: Array) -> tuple[Array, Array]:
        costs = sharding.all_gather_rows(get_costs())
        worst_costs, worst_rows = jax.lax.top_k(costs, min(len(centers), len(costs)))
        rank = jnp.cumsum(empty, dtype=jnp.int32) - 1
        moves = empty & (take_or_zero(worst_costs, rank) > tolerance)
        targets = sharding.fetch_rows(rows, take_or_zero(worst_rows, rank))
        return jnp.where(moves[:, None], targets, centers), moves.any()

    return jax.lax.cond(
        empty.any(), move_centers, lambda unchanged: (unchanged, jnp.bool_(False)), centers
    )

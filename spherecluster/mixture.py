"""Mixtures of von Mises-Fisher distributions, fitted by EM, as pure, compiled functions."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Float, Int

from spherecluster import vmf
from spherecluster.core import blocks, buckets, sharding
from spherecluster.core.precision import AnyArray, get_accumulator_dtype
from spherecluster.core.rows import Rows, normalize_vectors

MAX_CONCENTRATION = 1e10  # The likelihood of identical points grows without bound in kappa.
_MIN_MASS_FRACTION = 1e-10  # A component with less of the total weight keeps its mean and kappa.


class Mixture(NamedTuple):
    """The parameters of a mixture."""

    centers: Float[AnyArray, "K D"]
    concentrations: Float[AnyArray, " K"]
    weights: Float[AnyArray, " K"]


class MixtureResult(NamedTuple):
    """The result of `fit_mixture`."""

    mixture: Mixture
    log_likelihood: Array  # Per unit of weight; for hard EM, the joint one of rows and labels.
    history: AnyArray  # `log_likelihood` at the start and after each iteration, then NaN.
    n_iter: Array
    converged: Array


class Assignment(NamedTuple):
    """The result of `assign`."""

    labels: Int[Array, " N"]  # The most probable component.
    cosines: Float[Array, " N"]  # The cosine to that component's mean direction.
    log_densities: Float[Array, " N"]  # Against the sphere's surface measure.


class _Statistics(NamedTuple):
    """The E-step's sufficient statistics: sums over rows, weighted by weight times posterior."""

    sums: Float[Array, "K D"]
    masses: Float[Array, " K"]
    gaps: Float[Array, " K"]  # Sums of 1 - cos to the current mean direction.
    log_likelihood: Array


def _cast_mixture(rows: Rows, mixture: Mixture) -> Mixture:
    centers, concentrations, weights = mixture
    return Mixture(
        rows.normalize_centers(centers),
        concentrations.astype(get_accumulator_dtype()),
        weights.astype(get_accumulator_dtype()),
    )


def _build_log_joint(
    rows: Rows, mixture: Mixture
) -> tuple[Callable[[Array], tuple[Array, Array]], Array]:
    """Returns a function from row indices to cosines and log p(row, k) - offset, and the offset.

    In high dimensions, kappa cos and log C are each far larger than their sum. Subtracting the
    expected value from the cosine, and the offset from log p, avoids that cancellation.
    """
    kappa = jnp.asarray(mixture.concentrations)
    moments = vmf.compute_moments(rows.dim, kappa, unroll=rows.target != "cpu")
    expected_cosine = moments.resultant.astype(rows.dtype)
    log_joint_at_mean = (
        jnp.log(mixture.weights)
        + moments.log_peak
        - kappa * (1 - expected_cosine.astype(get_accumulator_dtype()))
    )
    offset = log_joint_at_mean.max()
    slope, intercept = kappa.astype(rows.dtype), (log_joint_at_mean - offset).astype(rows.dtype)
    score_block = rows.build_scorer(mixture.centers)

    def compute_log_joint(index: Array) -> tuple[Array, Array]:
        cosines = score_block(index)
        return cosines, slope[:, None] * (cosines - expected_cosine[:, None]) + intercept[:, None]

    return compute_log_joint, offset


def _compute_softmax(logits: Array) -> tuple[Array, Array]:
    """Returns each column's probabilities and log-sum-exp. Subnormals are slow, and become 0."""
    peak = logits.max(0)
    exponentials = jnp.where(logits - peak > -60, jnp.exp(logits - peak), 0)
    total = exponentials.sum(0)
    return exponentials * (1 / total), peak.astype(get_accumulator_dtype()) + jnp.log(total)


@sharding.jit_over_rows(out_specs=sharding.BY_ROW)
def assign(rows: Rows, mixture: Mixture) -> Assignment:
    """Assigns rows to components.

    Args:
        rows: From `as_rows`.
        mixture: The parameters.

    Returns:
        Each row's most probable component, its cosine to it, and its log density.
    """
    compute_log_joint, offset = _build_log_joint(rows, _cast_mixture(rows, mixture))

    def assign_block(index: Array) -> Assignment:
        cosines, logits = compute_log_joint(index)
        labels = jax.lax.argmax(logits, 0, jnp.int32)
        return Assignment(
            labels, blocks.take_by_label(cosines, labels), _compute_softmax(logits)[1] + offset
        )

    return blocks.map_blocks(assign_block, len(rows), rows.get_block_size(len(mixture.centers)))


@sharding.jit_over_rows(out_specs=sharding.BY_ROW)
def posterior(rows: Rows, mixture: Mixture) -> Float[Array, "N K"]:
    """Computes posterior probabilities.

    Args:
        rows: From `as_rows`.
        mixture: The parameters.

    Returns:
        The probability of each component given each row.
    """
    compute_log_joint, _ = _build_log_joint(rows, _cast_mixture(rows, mixture))
    block_size = rows.get_block_size(len(mixture.centers))
    return blocks.map_blocks(
        lambda index: _compute_softmax(compute_log_joint(index)[1])[0].T, len(rows), block_size
    )


def _run_e_step(rows: Rows, mixture: Mixture, hard: bool) -> _Statistics:
    n_clusters = len(mixture.centers)
    compute_log_joint, offset = _build_log_joint(rows, mixture)

    def add_hard_block(index: Array, statistics: _Statistics) -> _Statistics:
        (cosines, logits), weight = (
            compute_log_joint(index),
            blocks.take_or_zero(rows.weights, index),
        )
        labels, best = jax.lax.argmax(logits, 0, jnp.int32), logits.max(0)
        return _Statistics(
            rows.add_by_label(statistics.sums, index, labels[None], weight[None]),
            statistics.masses.at[labels].add(weight),
            statistics.gaps.at[labels].add(weight * (1 - blocks.take_by_label(cosines, labels))),
            statistics.log_likelihood + (weight * best.astype(get_accumulator_dtype())).sum(),
        )

    def add_soft_block(index: Array, statistics: _Statistics) -> _Statistics:
        (cosines, logits), weight = (
            compute_log_joint(index),
            blocks.take_or_zero(rows.weights, index),
        )
        probabilities, log_density = _compute_softmax(logits)
        amounts = probabilities * weight
        return _Statistics(
            rows.add_to_all_clusters(statistics.sums, index, amounts),
            statistics.masses + amounts.sum(1),
            statistics.gaps + (amounts * (1 - cosines)).sum(1),
            statistics.log_likelihood + (weight * log_density).sum(),
        )

    sums = jnp.zeros(
        (n_clusters, rows.dim) if hard else (rows.dim, n_clusters), get_accumulator_dtype()
    )
    zeros = jnp.zeros(n_clusters, get_accumulator_dtype())
    initial = _Statistics(sums, zeros, zeros, jnp.zeros((), get_accumulator_dtype()))
    add_block = add_hard_block if hard else add_soft_block
    totals = sharding.all_reduce_sum(
        blocks.fold_blocks(add_block, initial, len(rows), rows.get_block_size(n_clusters))
    )
    mean = (
        totals.log_likelihood
        / sharding.all_reduce_sum(rows.weights.sum(dtype=get_accumulator_dtype()))
        + offset
    )
    return totals._replace(sums=totals.sums if hard else totals.sums.T, log_likelihood=mean)


def _estimate_kappa(rows: Rows, resultant: Array, spread: Array) -> Array:
    spread = jnp.maximum(spread, 4 * jnp.finfo(rows.dtype).eps)
    resultant = jnp.maximum(resultant, 0)
    kappa = vmf.solve_concentration(rows.dim, resultant, spread, unroll=rows.target != "cpu")
    return jnp.minimum(kappa, MAX_CONCENTRATION)


def _run_m_step(
    rows: Rows, current: Mixture, statistics: _Statistics, shared_kappa: ArrayLike
) -> Mixture:
    total = statistics.masses.sum()
    is_active = statistics.masses > _MIN_MASS_FRACTION * total
    centers, lengths = normalize_vectors(statistics.sums, current.centers, is_active)
    # mass - |sum| would cancel in a tight cluster; this equal expression has small terms.
    gaps = statistics.gaps - lengths * jnp.square(centers - current.centers).sum(1) / 2
    resultant = jnp.where(shared_kappa, lengths.sum() / total, lengths / statistics.masses)
    spread = jnp.where(shared_kappa, gaps.sum() / total, gaps / statistics.masses)
    kappa = _estimate_kappa(rows, resultant, spread)
    kappa = jnp.where(is_active | shared_kappa, kappa, current.concentrations)
    return Mixture(centers, kappa, statistics.masses / total)


@sharding.jit_over_rows()
def start_mixture(rows: Rows, centers: Float[Array, "K D"]) -> Mixture:
    """Builds initial parameters from centres.

    Args:
        rows: From `as_rows`.
        centers: The mean directions. An all-zero one is a placeholder, whose weight stays zero.

    Returns:
        A mixture with equal weights, and one kappa fitted to the rows' cosines to their nearest
        centres.
    """
    centers, is_present = (
        rows.normalize_centers(centers),
        centers.any(1).astype(get_accumulator_dtype()),
    )
    _, cosines = rows.find_nearest(centers)
    weights = rows.weights.astype(get_accumulator_dtype())
    gap, total = sharding.all_reduce_sum(((weights * (1 - cosines)).sum(), weights.sum()))
    spread = jnp.minimum(gap / total, 1 - 1 / rows.dim)  # At kappa = 0, components never separate.
    kappa = _estimate_kappa(rows, 1 - spread, spread)
    return Mixture(centers, jnp.full(len(centers), kappa), is_present / is_present.sum())


def fit_mixture(
    rows: Rows,
    start: Mixture,
    *,
    hard: bool = False,
    max_iter: int = 300,
    tol: ArrayLike = 1e-6,
    shared_kappa: ArrayLike = False,
    fixed_kappa: ArrayLike = False,
    fixed_weights: ArrayLike = False,
    growth: ArrayLike = jnp.inf,
    n_done: ArrayLike = 0,
) -> MixtureResult:
    """Runs EM until the log-likelihood per unit of weight increases by at most `tol`.

    Args:
        rows: From `as_rows`.
        start: The initial parameters, as from `start_mixture`.
        hard: Whether each row belongs wholly to its most probable component.
        max_iter: The maximum number of iterations.
        tol: The increase at which to stop.
        shared_kappa: Whether all components have one concentration.
        fixed_kappa: Whether to keep the concentrations of `start`.
        fixed_weights: Whether to keep the weights of `start`.
        growth: The annealing rate. Concentrations have an upper limit that starts at their maximum
            and is multiplied by `growth` each iteration. The M-step's feasible set only grows, so
            the likelihood still never decreases.
        n_done: The iterations of a run that this one continues; they count against `max_iter`.

    Returns:
        The fitted parameters, the log-likelihood's history and convergence statistics.
    """
    return _run_em(
        rows,
        start,
        max_iter - n_done,
        tol,
        shared_kappa,
        fixed_kappa,
        fixed_weights,
        growth,
        hard=hard,
        history_length=buckets.round_up_iterations(max_iter),
    )


@sharding.jit_over_rows(static_names=("hard", "history_length"))
def _run_em(
    rows: Rows,
    start: Mixture,
    max_iter: ArrayLike,
    tol: ArrayLike,
    shared_kappa: ArrayLike,
    fixed_kappa: ArrayLike,
    fixed_weights: ArrayLike,
    growth: ArrayLike,
    *,
    hard: bool,
    history_length: int,
) -> MixtureResult:
    start = _cast_mixture(rows, start)

    def run_iteration(
        state: tuple[MixtureResult, Mixture, Array],
    ) -> tuple[MixtureResult, Mixture, Array]:
        previous, mixture, is_capped = state
        statistics, n_iter = _run_e_step(rows, mixture, hard), previous.n_iter + 1
        updated = _run_m_step(rows, mixture, statistics, shared_kappa)
        kappa_limit = jnp.maximum(start.concentrations.max(), 1) * growth ** (n_iter + 1.0)
        kappa = jnp.minimum(updated.concentrations, kappa_limit)
        kappa = jnp.where(fixed_kappa, start.concentrations, kappa)
        weights = jnp.where(fixed_weights, start.weights, updated.weights)
        result = MixtureResult(
            mixture,
            statistics.log_likelihood,
            jnp.asarray(previous.history).at[n_iter].set(statistics.log_likelihood),
            n_iter,
            converged=(statistics.log_likelihood - previous.log_likelihood <= tol) & ~is_capped,
        )
        return result, Mixture(updated.centers, kappa, weights), (kappa == kappa_limit).any()

    initial_result = MixtureResult(
        start,
        jnp.array(-jnp.inf, get_accumulator_dtype()),
        jnp.full(history_length, jnp.nan, get_accumulator_dtype()),
        n_iter=jnp.int32(-1),
        converged=jnp.bool_(False),
    )
    return jax.lax.while_loop(
        lambda state: ~state[0].converged & (state[0].n_iter < max_iter),
        run_iteration,
        (initial_result, start, jnp.bool_(False)),
    )[0]

"""One step of plain Lloyd's iteration on an accelerator, with no branch and no run-time bound.

A GPU copies each branch's predicate to the host, so a step only flags its two rare events: more
near ties than it has capacity for, and empty clusters. `kmeans` handles those between steps.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Bool, Float, Int

from spherecluster.accelerator import assignment
from spherecluster.core import sharding
from spherecluster.core.precision import get_accumulator_dtype
from spherecluster.core.rows import Rows, normalize_vectors


class LloydState(NamedTuple):
    """The loop state of Lloyd's iteration."""

    centers: Float[Array, "K D"]
    lengths: Float[Array, " K"]  # The norms of the sums whose directions are `centers`.
    labels: Int[Array, " N"]  # The nearest of `centers`, except where `pending`.
    pending: Bool[Array, " N"]  # Near ties beyond the capacity. They keep their previous labels.
    has_pending: Array  # On any device.
    next_centers: Float[Array, "K D"]  # Computed from `labels`.
    next_lengths: Float[Array, " K"]
    empty: Bool[Array, " K"]  # Clusters without rows, other than placeholders.
    relocated: Array  # Whether one of `next_centers` was moved to a row.
    stable: Array  # Whether `centers` were computed from the same labels.
    n_iter: Array
    converged: Array


def init_state(rows: Rows, centers: Float[Array, "K D"]) -> LloydState:
    """Builds the state before iteration 0, which assigns the rows to `centers`.

    Args:
        rows: This device's rows.
        centers: Unit vectors.

    Returns:
        The initial state.
    """
    lengths, false = jnp.zeros(len(centers), get_accumulator_dtype()), jnp.bool_(False)
    return LloydState(
        centers,
        lengths,
        labels=jnp.zeros(len(rows), jnp.int32),
        pending=jnp.zeros(len(rows), bool),
        has_pending=false,
        next_centers=centers,
        next_lengths=lengths,
        empty=jnp.zeros(len(centers), bool),
        relocated=jnp.bool_(True),  # Like relocated centres, these are not their clusters' means.
        stable=false,
        n_iter=jnp.int32(-1),
        converged=false,
    )


def build_step(rows: Rows, max_shift: ArrayLike) -> Callable[[LloydState], LloydState]:
    """Prepares one iteration.

    Args:
        rows: This device's rows.
        max_shift: The summed squared shift of the centres at which the iteration has converged.

    Returns:
        A function from a state to the next.
    """
    assign_rows = assignment.build_assigner(rows)

    def run_step(state: LloydState) -> LloydState:
        is_settled = state.stable | (
            jnp.square(state.next_centers - state.centers).sum() <= max_shift
        )
        labels, pending = assign_rows(state.next_centers)
        state = state._replace(
            centers=state.next_centers,
            lengths=state.next_lengths,
            stable=~state.relocated,
            n_iter=state.n_iter + 1,
            converged=is_settled & ~state.relocated,
        )
        return _apply_labels(rows, state, jnp.where(pending, state.labels, labels), pending)

    return run_step


def resolve_pending(rows: Rows, state: LloydState) -> LloydState:
    """Completes a step that left rows pending.

    Args:
        rows: This device's rows.
        state: The result of that step.

    Returns:
        The state with exact labels, and next centres computed from them.
    """
    labels = assignment.rescore_rows(rows, state.centers, state.labels, state.pending)
    return _apply_labels(rows, state, labels, jnp.zeros_like(state.pending))


def _apply_labels(rows: Rows, state: LloydState, labels: Array, pending: Array) -> LloydState:
    moved = (rows.weights > 0) & (labels != state.labels)
    (sums, counts), move_count, pending_count = sharding.all_reduce_sum(
        (
            assignment.sum_clusters(rows, labels, len(state.centers)),
            moved.sum(dtype=jnp.int32),
            pending.sum(dtype=jnp.int32),
        )
    )
    next_centers, next_lengths = normalize_vectors(sums, state.centers, counts > 0)
    return state._replace(
        labels=labels,
        pending=pending,
        has_pending=pending_count > 0,
        next_centers=next_centers,
        next_lengths=next_lengths,
        empty=state.centers.any(1) & (counts == 0),
        relocated=jnp.bool_(False),
        stable=state.stable & (move_count == 0),
    )

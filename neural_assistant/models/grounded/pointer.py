"""Scores the records for a read: an output position that takes its value from a column."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from neural_assistant import hardware
from neural_assistant.batching.batch import Batch
from neural_assistant.kb.values import Kind
from neural_assistant.models.grounded.arrays import KBArrays, Links
from neural_assistant.models.grounded.matching import (
    CONSTRAINT_GATE_THRESHOLD,
    FLAG_GATE_THRESHOLD,
    PENALTY,
    ConstraintViolations,
)
from neural_assistant.nn.kernel_inputs import MASKED_SCORE

PREVIOUS_VALUE_COUNT = 6  # Axis E: the latest values of the output, with which a read may agree.
_NO_VALUE = -2  # Equals no cell; an empty cell is -1.
_AGREEMENT_THRESHOLD = 2.0  # Agreement with a previous value is active above this weight.
# In decoding, active terms are multiplied by these priorities. An active constraint then weighs
# 36 to 90, a name 270 to 540 and agreement over 600, so each outranks one term of the tier below.
_CONSTRAINT_PRIORITY, _NAME_PRIORITY, _AGREEMENT_PRIORITY = 10, 30, 300
_SCORE_MARGIN = 6.0  # Records further than this below the best do not lower a read's confidence.


class Pointer(NamedTuple):
    """The weights of the terms of equation 5 in docs/grounded.md, for each read."""

    constraint_weights: Float[Array, "B A J"]
    distance_weights: Float[Array, "B A J"]
    flag_weights: Float[Array, "B A U"]
    feature_weights: Float[Array, "B A G+F"]
    agreement_weights: Float[Array, "B A E"]
    previous_values: Int[Array, "B A E"]

    def compute_scores(self, violations: ConstraintViolations) -> Float[Array, "B A R"]:
        """Equation 5: returns each record's score for each read."""
        records = violations.records
        scores = (
            self.feature_weights @ jnp.concatenate([records.features, records.flags], axis=1)
            - self.constraint_weights @ violations.constraints
            - self.distance_weights @ violations.distances
            - self.flag_weights @ violations.flags
        )
        cells_by_slot = list(records.cells.swapaxes(0, 1))
        for lag in range(PREVIOUS_VALUE_COUNT):
            has_value = jnp.zeros((), bool)
            for cells in cells_by_slot:
                has_value |= cells[:, None] == self.previous_values[..., lag, None]
            scores += self.agreement_weights[..., lag, None] * has_value
        return scores

    def apply_priorities(self) -> "Pointer":
        """Scales the weights to rank records by agreement, then names, then active constraints.

        Unscaled, a preference could outweigh a constraint among the many records of a large KB.
        """
        constraints, flags = self.constraint_weights, self.flag_weights
        is_name = constraints > PENALTY  # No other constraint's weight can be as large.
        is_active = constraints > CONSTRAINT_GATE_THRESHOLD * PENALTY
        is_active_flag = flags > FLAG_GATE_THRESHOLD * PENALTY
        is_agreeing = self.agreement_weights > _AGREEMENT_THRESHOLD
        priorities = jnp.select([is_name, is_active], [_NAME_PRIORITY, _CONSTRAINT_PRIORITY], 1)
        agreement_priorities = jnp.where(is_agreeing, _AGREEMENT_PRIORITY, 1)
        return self._replace(
            constraint_weights=constraints * priorities,
            flag_weights=flags * jnp.where(is_active_flag, _CONSTRAINT_PRIORITY, 1),
            agreement_weights=self.agreement_weights * agreement_priorities,
        )


class ReadResult(NamedTuple):
    values: Int[Array, "B W"]  # -1 if the cell is empty.
    records: Int[Array, "B W"]
    confidences: Float[Array, "B W"]  # The value's fraction of the weight of the near-best records.


def find_previous_values(
    kb: KBArrays, values: Int[Array, "... T"], mask: Bool[Array, "..."]
) -> Int[Array, "... E"]:
    """Selects the values with which a read may agree.

    Args:
        kb: Values that it does not contain are skipped, as are bare numbers, which are ambiguous.
        values: The value index of each output token, or -1.
        mask: True for the tokens before the read. It broadcasts against `values`.

    Returns:
        The latest values first, then a filler that equals no cell.
    """
    mask = mask & kb.contains_values(values) & (kb.value_kinds[values] != Kind.NUMBER)
    ranks = lax.cumsum(jnp.int32(mask), mask.ndim - 1, reverse=True) * mask
    is_selected = ranks[..., None, :] == 1 + jnp.arange(PREVIOUS_VALUE_COUNT)[:, None]
    return jnp.where(is_selected, values[..., None, :], _NO_VALUE).max(-1)


def read_columns(
    pointer: Pointer,
    violations: ConstraintViolations,
    batch: Batch[Links],
    kb: KBArrays,
    columns: Int[Array, "B W"],
    mask: Bool[Array, "B W"],
) -> ReadResult:
    """Reads a cell of the best record for each beam.

    Args:
        pointer: Has one read for each beam.
        violations: From `compute_violations`.
        batch: Gives each row's records if dialogues have their own KBs.
        kb: The KB.
        columns: The column that each beam reads.
        mask: True for the beams that read.

    Returns:
        The reads. Where `mask` is false, the value and record are -1 and the confidence is 1.
    """

    def read_cell(row: Array, beam: Array) -> ReadResult:
        row_violations, column = violations.select_row(row), columns[row, beam]
        beam_pointer = jax.tree.map(lambda x: x[row, beam][None, None], pointer)
        scores = beam_pointer.compute_scores(row_violations)[0, 0]
        records = batch.kb_subset.ids[row] if batch.kb_subset else jnp.arange(len(scores))
        is_in_table = row_violations.records.tables[0] == kb.label_tables[column]
        scores = jnp.where(is_in_table, scores, MASKED_SCORE)
        best, cells = scores.argmax(), row_violations.records.cells[0, kb.column_slots[column]]
        is_near_best = scores >= scores[best] - _SCORE_MARGIN
        weights = jnp.where(is_near_best, jnp.exp(scores - scores[best]), 0)
        confidence = (weights * (cells == cells[best])).sum() / weights.sum()
        return ReadResult(jnp.where(is_in_table[best], cells[best], -1), records[best], confidence)

    defaults = ReadResult(jnp.full(mask.shape, -1), jnp.full(mask.shape, -1), jnp.ones(mask.shape))
    if hardware.get_target_device().is_accelerator:
        read_all = jax.vmap(jax.vmap(read_cell, (None, 0)), (0, None))
        reads = read_all(*map(jnp.arange, mask.shape))
        return jax.tree.map(functools.partial(jnp.where, mask), reads, defaults)

    # Few beams read in one step, so a CPU computes only those.
    order = jnp.argsort(~mask.ravel())

    def store_read(index: Array, results: ReadResult) -> ReadResult:
        row, beam = jnp.divmod(order[index], mask.shape[1])
        return jax.tree.map(lambda x, y: x.at[row, beam].set(y), results, read_cell(row, beam))

    return lax.fori_loop(0, mask.sum(), store_read, defaults)

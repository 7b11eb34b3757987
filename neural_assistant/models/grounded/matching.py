"""Evaluates a query's constraints on the records: softly for gradients, and exactly for counts.

Nothing here has parameters. Equation numbers refer to docs/grounded.md. An axis `b` has length B if
each dialogue has its own KB, and otherwise 1.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, Shaped, UInt32

from neural_assistant.batching.batch import Batch
from neural_assistant.config import Config
from neural_assistant.kb.index import ColumnType
from neural_assistant.models.grounded.arrays import (
    Comparison,
    Constraints,
    KBArrays,
    Links,
    RecordArrays,
)

PENALTY = 9.0  # For violating a constraint whose gate is 1. A name's penalty is twice this.
CONSTRAINT_GATE_THRESHOLD = 0.4  # A constraint is active if its gate is above this.
FLAG_GATE_THRESHOLD = 0.25  # Lower, since a flag has no mention and its gate is less decisive.
_HALF_DISTANCE = 0.3  # A record this many standard deviations from a bound has distance 0.5.
_GATE_TEMPERATURE = 0.5
# Matches rank by the position of their last mention by name, and then by distance from the bounds.
_MATCH_RANK, _RANK_PER_POSITION = 1e3, 10


class ConstraintViolations(NamedTuple):
    """A batch's candidate constraints, evaluated on every record."""

    records: RecordArrays  # With a leading axis b.
    table_members: Float[Array, "b X R"]  # 1 where a record is in the table.
    constraints: Float[Array, "B J R"]  # 1 where a record of the constraint's table violates it.
    distances: Float[Array, "B J R"]  # From the bound of a satisfied inequality, from 0 to 1.
    flags: Float[Array, "b U R"]  # 1 where a record of the flag's table lacks it.

    def select_row(self, row: Int[Array, ""]) -> "ConstraintViolations":
        """Returns the violations of one row, as a batch of size 1."""
        return jax.tree.map(lambda x: x if len(x) == 1 else x[row][None], self)


class ExactMatches(NamedTuple):
    """The result of each turn's query with its gates rounded to 0 or 1."""

    active_constraints: Float[Array, "B N J"]
    active_flags: Float[Array, "B N U"]
    records: Float[Array, "B N R"]  # 1 where a record matches.
    counts: Float[Array, "B N X"]


def gather_rows(array: Shaped[Array, "b I ..."], indices: Int[Array, "B ..."]) -> Array:
    """Returns `array[row, indices[row]]` for each row. `array` may have one row for all."""
    return array[jnp.arange(len(array)).reshape(-1, *[1] * (indices.ndim - 1)), indices]


def compute_violations(batch: Batch[Links], kb: KBArrays, config: Config) -> ConstraintViolations:
    """Compares every candidate constraint and gated flag with every record.

    Args:
        batch: Gives the constraints, and each row's records if dialogues have their own KBs.
        kb: The KB, or the union of those KBs.
        config: If `without` has "order", inequalities have no violations.

    Returns:
        The violations, which do not depend on the network's weights.
    """
    records = jax.tree.map(lambda x: x[None], kb.records)
    if subset := batch.kb_subset:
        records = jax.tree.map(lambda x: jnp.moveaxis(x[..., subset.ids], -2, 0), kb.records)
        records = records._replace(tables=jnp.where(subset.mask, records.tables, -1))
    _, columns, comparisons, bounds = batch.links.constraints
    keys = gather_rows(records.keys, kb.column_slots[columns])
    comparisons, bounds = comparisons[..., None], bounds[..., None]
    lower = jnp.where(comparisons == Comparison.AT_MOST, -jnp.inf, bounds)
    upper = jnp.where(comparisons == Comparison.AT_LEAST, jnp.inf, bounds)
    is_satisfied = ((keys >= lower) & (keys <= upper)) ^ (comparisons == Comparison.NOT_EQUAL)
    is_inequality = comparisons >= Comparison.AT_LEAST
    applies = records.tables[:, None] == kb.label_tables[columns][..., None]
    if "order" in config.without:
        applies &= ~is_inequality
    gaps = jnp.where(applies & is_satisfied & is_inequality, jnp.abs(keys - bounds), 0)
    members = jnp.float32(records.tables[:, None] == kb.table_indices[:, None])
    return ConstraintViolations(
        records,
        members,
        constraints=jnp.float32(applies & ~is_satisfied),
        distances=gaps / (gaps + _HALF_DISTANCE * kb.column_deviations[columns][..., None]),
        flags=members[:, kb.gated_flag_tables] - records.flags[:, kb.gated_flag_indices],
    )


def build_name_mask(constraints: Constraints, kb: KBArrays) -> Bool[Array, "B J"]:
    """Returns true for the constraints that select a record by its name."""
    is_name_column = kb.label_types[constraints.columns] == ColumnType.NAME
    return is_name_column & (constraints.comparisons == Comparison.EQUAL)


def build_override_matrix(constraints: Constraints) -> Float[Array, "B J J"]:
    """Returns 1 at [k, j] if constraint k is later than j, with the same column and comparison.

    `NOT_EQUAL` constraints accumulate, and are never overridden.
    """
    positions, columns, comparisons, _ = constraints
    is_same = columns[:, None] == columns[..., None]
    is_same &= comparisons[:, None] == comparisons[..., None]
    is_later = positions[..., None] > positions[:, None]
    return jnp.float32(is_same & is_later & (comparisons[:, None] != Comparison.NOT_EQUAL))


def compute_gates(
    logits: Float[Array, "B N J"], overrides: Float[Array, "B J J"]
) -> Float[Array, "B N J"]:
    """Equation 2: the probability that a constraint is relevant and no later one overrides it."""
    return jnp.exp(jax.nn.log_sigmoid(logits) + jax.nn.log_sigmoid(-logits) @ overrides)


def compute_soft_matches(
    violations: ConstraintViolations,
    constraint_logits: Float[Array, "B N J"],
    flag_logits: Float[Array, "B N U"],
    overrides: Float[Array, "B J J"],
    penalties: Float[Array, "B J"],
    seeds: UInt32[Array, " B"] | None,
) -> Float[Array, "B N R"]:
    """Equation 3: each record's degree of match, from 0 to 1.

    Args:
        violations: From `compute_violations`.
        constraint_logits: The relevance of each constraint to each turn.
        flag_logits: The logits of the flags' gates.
        overrides: From `build_override_matrix`.
        penalties: For violating each constraint.
        seeds: In training, each row's seed for sampling the gates.

    Returns:
        The exponential of minus each record's total penalty.
    """
    if seeds is not None:
        logits = _add_logistic_noise(jnp.concatenate([constraint_logits, flag_logits], -1), seeds)
        constraint_logits, flag_logits = jnp.split(logits, [penalties.shape[1]], axis=-1)
    constraint_weights = compute_gates(constraint_logits, overrides) * penalties[:, None]
    flag_weights = PENALTY * jax.nn.sigmoid(flag_logits)
    return jnp.exp(-constraint_weights @ violations.constraints - flag_weights @ violations.flags)


def _add_logistic_noise(logits: Float[Array, "B N I"], seeds: UInt32[Array, " B"]) -> Array:
    """Samples nearly binary gates. Without noise, gates near 0.5 would minimise the loss too."""
    noise = jax.vmap(lambda seed: jax.random.logistic(jax.random.key(seed), logits.shape[1:]))
    return (logits + noise(seeds)) / _GATE_TEMPERATURE


def find_exact_matches(
    violations: ConstraintViolations,
    constraints: Constraints,
    kb: KBArrays,
    constraint_logits: Float[Array, "B N J"],
    flag_gates: Float[Array, "B N U"],
    overrides: Float[Array, "B J J"],
) -> ExactMatches:
    """Equation 4: the records that violate no active constraint or flag.

    Args:
        violations: From `compute_violations`.
        constraints: The batch's candidate constraints.
        kb: The KB.
        constraint_logits: The relevance of each constraint to each turn.
        flag_gates: The probability that each turn requires each flag.
        overrides: From `build_override_matrix`.

    Returns:
        What is active, the matching records, and their number in each table.
    """
    is_relevant = jnp.float32(jax.nn.sigmoid(constraint_logits) > CONSTRAINT_GATE_THRESHOLD)
    active = is_relevant * (is_relevant @ overrides == 0)
    active_flags = jnp.float32(flag_gates > FLAG_GATE_THRESHOLD)
    # An active name suspends its table's other constraints: "is it cheap?" is then a question.
    is_name = build_name_mask(constraints, kb)[:, None]
    tables = kb.label_tables[constraints.columns]
    has_no_name = (active * is_name) @ jax.nn.one_hot(tables, kb.table_count) == 0
    is_binding = is_name | jnp.take_along_axis(has_no_name, tables[:, None], axis=2)
    violation_counts = (active * is_binding) @ violations.constraints
    violation_counts += (active_flags * has_no_name[..., kb.gated_flag_tables]) @ violations.flags
    matches = jnp.float32(violation_counts == 0)
    return ExactMatches(active, active_flags, matches, matches @ violations.table_members.mT)


def select_records(
    violations: ConstraintViolations, constraints: Constraints, kb: KBArrays, matches: ExactMatches
) -> Int[Array, "B N X"]:
    """Returns each table's only match, or else the match that was named last, or else -1."""
    members = violations.table_members
    name_positions = build_name_mask(constraints, kb) * constraints.positions
    is_in_table = gather_rows(members, kb.label_tables[constraints.columns])
    is_satisfied = is_in_table * (1 - violations.constraints)
    last_mentions = (name_positions[..., None] * is_satisfied).max(1)[:, None]
    distances = matches.active_constraints @ violations.distances
    ranks = matches.records * (_MATCH_RANK + _RANK_PER_POSITION * last_mentions - distances)
    best = (ranks[:, :, None] * members[:, None]).argmax(-1)
    is_named = (matches.records * last_mentions) @ members.mT > 0
    return jnp.where(is_named | (matches.counts == 1), best, -1)

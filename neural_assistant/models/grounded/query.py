"""The latent query: which mentions constrain which columns in each turn.

The constraints have no labels. They are learned from the values and counts in the responses.
Equation numbers refer to docs/grounded.md.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from jax import lax
from jaxtyping import Array, Float, Int, UInt32

from neural_assistant.batching.batch import Batch
from neural_assistant.config import Config
from neural_assistant.models.grounded import matching
from neural_assistant.models.grounded.arrays import Comparison, KBArrays, Links
from neural_assistant.models.grounded.matching import PENALTY, ConstraintViolations, gather_rows
from neural_assistant.models.grounded.pointer import PREVIOUS_VALUE_COUNT, Pointer
from neural_assistant.nn.layers import apply_rotary, make_history_mask, make_linear

KEY_WIDTH = 64
_CONSTRAINT_BIAS, _FLAG_BIAS = -2, -3  # Of the gates' logits: most gates should be near 0.
_MASKED_LOGIT = -60
_FLAG_GRADIENT_GAIN = 10.0
_DISTANCE_BIAS = _AGREEMENT_BIAS = 4  # A read's weights for these terms before training.
_COUNT_BIN_EDGES = (1, 2, 3, 4, 6, 11, 31, 101)


class QueryResult(NamedTuple):
    """Each turn's query, and its result."""

    constraint_keys: Float[Array, "B J K"]
    overrides: Float[Array, "B J J"]
    penalties: Float[Array, "B J"]
    constraint_logits: Float[Array, "B N J"]
    flag_gates: Float[Array, "B N U"]
    table_log_probabilities: Float[Array, "B N X"]  # Of the table that the turn is about.
    soft_matches: Float[Array, "B N R"]
    soft_counts: Float[Array, "B N X"]
    counts: Float[Array, "B N X"]  # Of the exact matches.
    selected_records: Int[Array, "B N X"]  # From `matching.select_records`.
    embedding: Float[Array, "B N D"]  # The query and its result, for the decoder.


class Query(nnx.Module):
    """The parameters that predict each turn's query, and that adjust it for each read."""

    def __init__(self, config: Config, rngs: nnx.Rngs) -> None:
        self.config, width = config, config.width
        initializer, bin_count = nnx.initializers.normal(0.3), len(_COUNT_BIN_EDGES) + 1
        self.comparison_embedding = nnx.Param(initializer(rngs.params(), (len(Comparison), width)))
        self.lag_embedding = nnx.Param(initializer(rngs.params(), (PREVIOUS_VALUE_COUNT, width)))
        self.count_embedding = nnx.Param(initializer(rngs.params(), (bin_count, width)))
        (
            self.mention_projection,
            self.predicate_projection,
            self.flag_projection,
            self.table_projection,
            self.preference_projection,
            self.agreement_projection,
        ) = (make_linear(config, width, width, rngs) for _ in range(6))
        self.constraint_key_projection, self.turn_projection, self.adjustment_projection = (
            make_linear(config, width, KEY_WIDTH, rngs, True) for _ in range(3)
        )
        self.relevance_projection, self.distance_projection = (
            make_linear(config, width, 1, rngs, True) for _ in range(2)
        )
        self.result_projection = make_linear(config, 5 * width, width, rngs)

    def __call__(
        self,
        batch: Batch[Links],
        kb: KBArrays,
        violations: ConstraintViolations,
        states: Float[Array, "B P D"],
        labels: Float[Array, "L D"],
        flags: Float[Array, "B F D"],
        seeds: UInt32[Array, " B"] | None,
    ) -> QueryResult:
        """Predicts each turn's query, and evaluates it.

        Args:
            batch: Gives the candidate constraints and the turns.
            kb: The KB.
            violations: From `matching.compute_violations`.
            states: The encoder's states.
            labels: The embeddings of the columns and flags.
            flags: The flags' embeddings after each row's dropout.
            seeds: In training, each row's seed for sampling the gates.

        Returns:
            The gates, the matches and their embedding.
        """
        constraints = batch.links.constraints
        turn_states = gather_rows(states, batch.links.history_ends)
        predicates = (
            labels[constraints.columns] + self.comparison_embedding[constraints.comparisons]
        )
        keys, logits = self._compute_constraint_logits(batch, states, turn_states, predicates)
        flag_logits = self._compute_flag_logits(kb, turn_states, labels)
        flag_gates = jax.nn.sigmoid(flag_logits)
        table_logits = self._score_labels(
            self.table_projection(turn_states), labels[kb.table_indices]
        )
        table_log_probabilities = jax.nn.log_softmax(table_logits)

        overrides = matching.build_override_matrix(constraints)
        penalties = jnp.where(matching.build_name_mask(constraints, kb), 2 * PENALTY, PENALTY)
        soft = matching.compute_soft_matches(
            violations, logits, flag_logits, overrides, penalties, seeds
        )
        exact = matching.find_exact_matches(
            violations, constraints, kb, logits, flag_gates, overrides
        )
        tables = jnp.exp(table_log_probabilities)
        embeddings = [
            *_embed_query(kb, constraints.columns, exact, tables, labels, predicates),
            *self._embed_matches(kb, violations, exact, tables, flags),
        ]
        return QueryResult(
            constraint_keys=keys,
            overrides=overrides,
            penalties=penalties,
            constraint_logits=logits,
            flag_gates=flag_gates,
            table_log_probabilities=table_log_probabilities,
            soft_matches=soft,
            soft_counts=soft @ violations.table_members.mT,
            counts=exact.counts,
            selected_records=matching.select_records(violations, constraints, kb, exact),
            embedding=self.result_projection(jnp.concatenate(embeddings, axis=-1))
            + turn_states / 2,
        )

    def _score_labels(self, queries: Float[Array, "B N D"], labels: Float[Array, "I D"]) -> Array:
        return queries @ labels.T * self.config.width**-0.5

    def _compute_constraint_logits(
        self,
        batch: Batch[Links],
        states: Float[Array, "B P D"],
        turn_states: Float[Array, "B N D"],
        predicates: Float[Array, "B J D"],
    ) -> tuple[Float[Array, "B J K"], Float[Array, "B N J"]]:
        """Equation 1: returns each constraint's key, and its relevance to each turn."""
        positions, ends = batch.links.constraints.positions, batch.links.history_ends
        mentions = gather_rows(states, positions)
        hidden = jax.nn.gelu(self.mention_projection(mentions) + predicates)
        hidden += mentions * self.predicate_projection(predicates) / 2
        keys = apply_rotary(self.constraint_key_projection(hidden), positions) / KEY_WIDTH**0.5
        logits = (
            apply_rotary(self.turn_projection(turn_states), ends) @ keys.mT / 2
            + self.relevance_projection(hidden).mT
        )
        mention_turns = gather_rows(batch.history.turns, positions) * (positions > 0)
        mask = make_history_mask(gather_rows(batch.history.turns, ends), mention_turns)
        mask &= "query" not in self.config.without
        return keys, jnp.where(mask, logits + _CONSTRAINT_BIAS, _MASKED_LOGIT)

    def _compute_flag_logits(
        self, kb: KBArrays, turn_states: Float[Array, "B N D"], labels: Float[Array, "L D"]
    ) -> Float[Array, "B N U"]:
        """Returns the logits of the flags' gates."""
        logits = self._score_labels(self.flag_projection(turn_states), labels[kb.gated_flag_labels])
        # Few turns require a flag, and a flag has no mention, so its gradient alone is too weak.
        logits += _FLAG_GRADIENT_GAIN * (logits - lax.stop_gradient(logits))
        mask = (kb.gated_flag_tables >= 0) & ("query" not in self.config.without)
        return jnp.where(mask, logits + _FLAG_BIAS, _MASKED_LOGIT)

    def _embed_matches(
        self,
        kb: KBArrays,
        violations: ConstraintViolations,
        matches: matching.ExactMatches,
        table_probabilities: Float[Array, "B N X"],
        flags: Float[Array, "B F D"],
    ) -> list[Float[Array, "B N D"]]:
        """Embeds the number of matches, and the fraction of them that has each flag."""
        flag_tables = kb.label_tables[kb.column_count :]
        flag_counts = matches.records @ violations.records.flags.mT
        fractions = flag_counts / jnp.maximum(matches.counts[..., flag_tables], 1)
        counts = self.count_embedding[jnp.digitize(matches.counts, jnp.array(_COUNT_BIN_EDGES))]
        embeddings = [
            (table_probabilities[..., None] * counts).sum(2) * 3,
            (fractions * table_probabilities[..., flag_tables]) @ flags,
        ]
        return [embedding * ("reading" not in self.config.without) for embedding in embeddings]

    def build_pointer(
        self,
        result: QueryResult,
        kb: KBArrays,
        labels: Float[Array, "L D"],
        states: Float[Array, "B A D"],
        turn_indices: Int[Array, "B A"],
        history_ends: Int[Array, "B A"],
        previous_values: Int[Array, "B A E"],
        previous_embeddings: Float[Array, "B A E D"],
    ) -> Pointer:
        """Adjusts the turn's query for each read.

        Args:
            result: The turns' queries.
            kb: The KB.
            labels: The embeddings of the columns and flags.
            states: The decoder's state at each read.
            turn_indices: Each read's turn.
            history_ends: The last position of that turn's history.
            previous_values: From `find_previous_values`.
            previous_embeddings: The embeddings of those values.

        Returns:
            The weights of equation 5.
        """
        adjustments = (
            apply_rotary(self.adjustment_projection(states), history_ends)
            @ result.constraint_keys.mT
            / 4
        )
        logits = gather_rows(result.constraint_logits, turn_indices) + adjustments
        gates = matching.compute_gates(logits, result.overrides)
        features = jnp.concatenate([labels[kb.feature_columns], labels[kb.column_count :]])
        previous = previous_embeddings + self.lag_embedding[...]
        agreement = (self.agreement_projection(states)[:, :, None] * previous).sum(-1)
        agreement *= self.config.width**-0.5
        return Pointer(
            gates * result.penalties[:, None],
            gates * (_DISTANCE_BIAS + 2 * self.distance_projection(states)),
            PENALTY * gather_rows(result.flag_gates, turn_indices),
            self._score_labels(self.preference_projection(states), features)
            * kb.feature_scales
            / 4,
            (_AGREEMENT_BIAS + 2 * agreement) * ("agreement" not in self.config.without),
            previous_values,
        )


def _embed_query(
    kb: KBArrays,
    columns: Int[Array, "B J"],
    matches: matching.ExactMatches,
    table_probabilities: Float[Array, "B N X"],
    labels: Float[Array, "L D"],
    predicates: Float[Array, "B J D"],
) -> list[Float[Array, "B N D"]]:
    """Embeds the turn's table, and that table's active constraints and flags."""
    by_constraint = jnp.take_along_axis(table_probabilities, kb.label_tables[columns][:, None], 2)
    by_flag = table_probabilities[..., kb.gated_flag_tables]
    return [
        table_probabilities @ labels[kb.table_indices],
        (matches.active_constraints * by_constraint) @ predicates / 2,
        (matches.active_flags * by_flag) @ labels[kb.gated_flag_labels] / 2,
    ]

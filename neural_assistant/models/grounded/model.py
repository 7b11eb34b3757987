"""The grounded network's interface to the trainer and the decoder: its loss and its decode step."""

from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from neural_assistant.batching.batch import Batch
from neural_assistant.dialogue.vocabulary import END, RESPONSE, UNKNOWN
from neural_assistant.kb.values import Kind
from neural_assistant.models.grounded.arrays import KBArrays, Links, TokenLinks
from neural_assistant.models.grounded.losses import compute_losses
from neural_assistant.models.grounded.matching import gather_rows
from neural_assistant.models.grounded.network import Context, GroundedLayers
from neural_assistant.models.grounded.pointer import find_previous_values, read_columns
from neural_assistant.models.grounded.tokens import FIRST_KIND_ID
from neural_assistant.nn.layers import Dropout, KeysAndValues, make_empty_cache
from neural_assistant.nn.losses import Losses


class DecodedTokens(NamedTuple):
    """Output tokens. For a count, `columns` has the table and `records` has the count."""

    ids: Int[Array, "B W T"]
    values: Int[Array, "B W T"]
    records: Int[Array, "B W T"]
    columns: Int[Array, "B W T"]  # The column that the value was read from, or -1.
    confidences: Float[Array, "B W T"]  # As in `ReadResult`; 1 if the token is not a read.


class Result(NamedTuple):
    choices: Int[Array, "B W T"]
    tokens: DecodedTokens
    records: Int[Array, "B X"]  # The record that the turn's query selects, or -1.
    counts: Float[Array, "B X"]  # Of the records that match it.
    table_log_probabilities: Float[Array, "B X"]  # Of the table that the turn is about.


class _Cache(NamedTuple):
    layers: list[KeysAndValues]
    states: Float[Array, "B W D"]  # The states that made the latest choice.
    tokens: DecodedTokens  # The decoder's inputs so far.


class GroundedNetwork(GroundedLayers):
    """Implements `Network`."""

    shards_kb: ClassVar[bool] = False

    def compute_loss(self, batch: Batch[Links], kb: KBArrays, key: Array, training: bool) -> Losses:
        """Returns the batch's summed losses. All noise is from the batch's seeds, not `key`."""
        dropout = Dropout(self.config.dropout, batch.dropout_seeds) if training else Dropout()
        context = self.encode_history(batch, kb, dropout)
        return compute_losses(self, context, self.run_teacher_forcing(context, dropout)[0])

    def refresh_kb(self, batch: Batch[Links], kb: KBArrays) -> KBArrays:
        """Returns `kb`, no part of which depends on the weights."""
        return kb

    def encode_kb(self, kb: KBArrays) -> None:
        """Returns nothing: a record's score depends on the dialogue."""

    def encode_batch(
        self, batch: Batch[Links], kb: KBArrays, key: Array, encoded_kb: None = None
    ) -> Context:
        """Encodes the history and evaluates the query, without dropout."""
        return self.encode_history(batch, kb, Dropout())

    def compute_attention(
        self, batch: Batch[Links], context: Context
    ) -> tuple[Float[Array, "B P"], Float[Array, "B R"]]:
        """Returns the attention on the history, and the query's weights on the records."""
        query = context.query
        tables = jnp.exp(query.table_log_probabilities) / jnp.maximum(query.soft_counts, 1)
        records = query.soft_matches * (tables @ context.violations.table_members)
        return self.run_teacher_forcing(context, Dropout())[1], records[:, 0]

    def init_cache(self, row_count: int, beam_count: int) -> _Cache:
        """Returns the cache before the first step."""
        shape = row_count, beam_count, self.config.max_target
        tokens = DecodedTokens._make([*[jnp.full(shape, -1)] * 4, jnp.ones(shape)])
        states = jnp.zeros((row_count, beam_count, self.config.width))
        return _Cache(make_empty_cache(self.config, row_count, beam_count), states, tokens)

    def decode_step(
        self,
        context: Context,
        cache: _Cache,
        previous: Int[Array, "B W"],
        position: Int[Array, ""],
        active_mask: Bool[Array, "B W"],
    ) -> tuple[Float[Array, "B W V+C+P"], _Cache]:
        """Decodes one position.

        Args:
            context: From `encode_batch`.
            cache: From `init_cache` or the previous step.
            previous: Each beam's choice at the previous position.
            position: The position to decode.
            active_mask: False for beams that have ended.

        Returns:
            The log-probability of each choice, and the updated cache.
        """
        turn_indices, links = jnp.zeros_like(previous), context.batch.links
        token = self._resolve_choices(context, cache, previous, active_mask)
        tokens = jax.tree.map(lambda x, y: x.at[..., position].set(y), cache.tokens, token)
        token_links = TokenLinks(token.values, token.records)
        x = self.embed_decoder_inputs(context, token.ids, token_links, position, turn_indices)
        layers, ends = [], links.history_ends[:, :1]
        for layer, old, memory in zip(self.decoder, cache.layers, context.memories, strict=True):
            x, new = layer.decode_step(x, old, position, active_mask, [memory], ends)
            layers.append(new)
        states = self.decoder_norm(x)

        logits = jnp.concatenate(self.compute_logits(context, states, turn_indices), axis=-1)
        probabilities = _merge_copies(context.batch, jax.nn.softmax(logits))
        must_end = links.stop_after_actions[:, None] & (previous == RESPONSE) & (position > 1)
        is_end = jnp.arange(logits.shape[-1]) == END
        probabilities = jnp.where(must_end[..., None], is_end, probabilities)
        return jnp.log(probabilities + 1e-30), _Cache(layers, states, tokens)

    def _resolve_choices(
        self,
        context: Context,
        cache: _Cache,
        choices: Int[Array, "B W"],
        active_mask: Bool[Array, "B W"],
    ) -> DecodedTokens:
        """Returns the token that each beam's choice produces. The arrays have no T axis."""
        kb, batch, first_column = context.kb, context.batch, len(self.embedding[...])
        first_copy = first_column + kb.column_count
        is_copy = choices >= first_copy
        columns = jnp.where((choices < first_column) | is_copy, -1, choices - first_column)
        is_count, is_read = (columns >= 0) & (columns < kb.table_count), columns >= kb.table_count

        previous = find_previous_values(kb, cache.tokens.values, jnp.ones((), bool))
        pointer = self.build_pointer(context, cache.states, jnp.zeros_like(choices), previous)
        pointer = pointer.apply_priorities()
        reads = read_columns(pointer, context.violations, batch, kb, columns, is_read & active_mask)
        read_ids = jnp.where(
            reads.values >= 0, FIRST_KIND_ID + kb.value_kinds[reads.values], UNKNOWN
        )

        sources = jnp.where(is_copy, choices - first_copy, 0)
        copies = jax.tree.map(lambda x: gather_rows(x, sources), batch.links.history)
        # The copy of an inexact mention has the KB's spelling, so `INEXACT` becomes a text.
        copy_ids = jnp.maximum(gather_rows(batch.history.ids, sources), FIRST_KIND_ID)
        counts = gather_rows(context.query.counts[:, 0], jnp.where(is_count, columns, 0))
        cases = [is_copy, is_count, is_read]
        return DecodedTokens(
            jnp.select(cases, [copy_ids, FIRST_KIND_ID + Kind.NUMBER, read_ids], choices),
            jnp.select(cases, [copies.values, -1, reads.values], -1),
            jnp.select(cases, [copies.records, jnp.int32(counts), reads.records], -1),
            columns,
            reads.confidences,
        )

    def finalize_output(
        self, context: Context, choices: Int[Array, "B W T"], cache: _Cache
    ) -> Result:
        """Returns the finished sequences with their tokens, and the result of the turn's query."""
        tokens = jax.tree.map(lambda x: jnp.roll(x, -1, axis=-1), cache.tokens)
        query, records = context.query, context.query.selected_records[:, 0]
        if subset := context.batch.kb_subset:
            records = jnp.where(records >= 0, gather_rows(subset.ids, records), -1)
        table_log_probabilities = query.table_log_probabilities[:, 0]
        return Result(choices, tokens, records, query.counts[:, 0], table_log_probabilities)


def _merge_copies(
    batch: Batch[Links], probabilities: Float[Array, "B W V+C+P"]
) -> Float[Array, "B W V+C+P"]:
    """Moves each copy's probability to its subword, or to the first mention of its value."""
    first_copy = probabilities.shape[-1] - batch.history.ids.shape[1]
    values, by_choice = batch.links.history.values, probabilities.mT
    first_mentions = first_copy + (values[:, None] == values[..., None]).argmax(-1)
    destinations = jnp.where(values >= 0, first_mentions, batch.history.ids)
    rows, copies = jnp.arange(len(values))[:, None], by_choice[:, first_copy:]
    return by_choice.at[:, first_copy:].set(0).at[rows, destinations].add(copies).mT

"""The grounded network. Each output token is a subword, a cell, a count or a copy from the history.

A choice is an index into the V subwords, then the C columns (a table's own column gives its count
of matches), then the P positions of the history.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float, Int

from neural_assistant.batching.batch import Batch
from neural_assistant.config import Config
from neural_assistant.dialogue.vocabulary import START
from neural_assistant.kb.index import ColumnType
from neural_assistant.kb.values import Kind
from neural_assistant.models.grounded.arrays import KBArrays, Links, TokenLinks
from neural_assistant.models.grounded.matching import (
    ConstraintViolations,
    compute_violations,
    gather_rows,
)
from neural_assistant.models.grounded.pointer import Pointer
from neural_assistant.models.grounded.query import KEY_WIDTH, Query, QueryResult
from neural_assistant.models.grounded.tokens import FIRST_KIND_ID, FIRST_WORD_ID
from neural_assistant.nn.attention import PerExampleMemory
from neural_assistant.nn.kernel_inputs import MASKED_SCORE
from neural_assistant.nn.layers import (
    DecoderLayer,
    Dropout,
    EncoderLayer,
    FeedForward,
    apply_rotary,
    compute_sinusoids,
    make_history_mask,
    make_linear,
    make_target_masks,
)
from neural_assistant.nn.products import apply_kernel

_FLAG_DROPOUT = 0.1  # So that a KB need not have every column that the training KB had.
_FLAG_DIVISOR = 3  # A name's embedding sums several flags, so each is scaled down.


class Context(NamedTuple):
    """The encoder's outputs, and the inputs that the decoder also needs."""

    batch: Batch[Links]
    kb: KBArrays
    labels: Float[Array, "L D"]
    flags: Float[Array, "B F D"]
    violations: ConstraintViolations
    query: QueryResult
    memories: list[PerExampleMemory]
    copy_keys: Float[Array, "B P K"]


class Logits(NamedTuple):
    words: Float[Array, "B T V"]
    columns: Float[Array, "B T C"]
    copies: Float[Array, "B T P"]


class GroundedLayers(nnx.Module):
    """The parameters, and the parts of the forward pass that training and decoding share."""

    def __init__(self, config: Config, vocab_size: int, rngs: nnx.Rngs) -> None:
        self.config, width = config, config.width
        initializer = nnx.initializers.normal(width**-0.5)
        self.embedding = nnx.Param(initializer(rngs.params(), (vocab_size, width)))
        self.type_embedding = nnx.Param(initializer(rngs.params(), (len(ColumnType), width)))
        self.label_projection = make_linear(config, 4 * width, width, rngs)
        self.label_feed_forward = FeedForward(config, rngs)
        self.encoder = nnx.List(EncoderLayer(config, rngs) for _ in range(config.encoder_layers))
        self.decoder = nnx.List(DecoderLayer(config, rngs) for _ in range(config.decoder_layers))
        self.label_norm, self.encoder_norm, self.decoder_norm = (
            nnx.LayerNorm(width, rngs=rngs) for _ in range(3)
        )
        self.query = Query(config, rngs)
        self.column_projection = make_linear(config, width, width, rngs, bias=True)
        self.copy_query, self.copy_key = (
            make_linear(config, width, KEY_WIDTH, rngs, True) for _ in range(2)
        )

    def _embed_labels(self, kb: KBArrays) -> Float[Array, "L D"]:
        """Embeds each column and flag from its type and the subwords of its names."""
        mask = (kb.label_tokens > 0)[..., None]
        names = (self.embedding[kb.label_tokens] * mask).sum(2) / jnp.maximum(mask.sum(2), 1) ** 0.5
        parts = jnp.hstack([names.reshape(len(names), -1), self.type_embedding[kb.label_types]])
        x = self.label_projection(parts * self.config.width**0.5)
        return self.label_norm(x + self.label_feed_forward(x, Dropout()))

    def _embed_tokens(
        self,
        ids: Int[Array, "B T"],
        links: TokenLinks,
        kb: KBArrays,
        labels: Float[Array, "L D"],
        flags: Float[Array, "B F D"],
    ) -> Float[Array, "B T D"]:
        """A value adds its columns' labels, a name its record's flags, and a category its flag."""
        is_in_kb = kb.contains_values(links.values)
        kinds, columns = kb.value_kinds[links.values], kb.value_columns[links.values]
        has_columns = is_in_kb & ((kinds == Kind.TEXT) | (kinds == Kind.AMOUNT))
        column_weights = jax.nn.one_hot(columns, kb.column_count).sum(-2) * has_columns[..., None]
        column_weights /= jnp.maximum(column_weights.sum(-1, keepdims=True), 1)
        is_name = (
            is_in_kb & (links.records >= 0) & (kb.label_types[columns[..., 0]] == ColumnType.NAME)
        )
        is_name &= "reading" not in self.config.without
        flag_weights = jnp.moveaxis(kb.records.flags[:, links.records], 0, -1) * is_name[..., None]
        categories = jnp.where(is_in_kb, kb.value_flags[links.values], -1)
        flag_weights += _FLAG_DIVISOR * jax.nn.one_hot(categories, flag_weights.shape[-1])
        return (
            self.embedding[ids] * self.config.width**0.5
            + apply_kernel(column_weights, labels[: kb.column_count], self.config.precision)
            + flag_weights @ flags
        )

    def encode_history(self, batch: Batch[Links], kb: KBArrays, dropout: Dropout) -> Context:
        """Encodes every turn in one pass: a token attends to its own turn and to earlier ones.

        Args:
            batch: The histories and their links.
            kb: The KB.
            dropout: Its seeds, if any, also sample the query's gates and drop flags.

        Returns:
            What the decoder needs, including each turn's query.
        """
        history, labels = batch.history, self._embed_labels(kb)
        flags = jnp.tile(labels[kb.column_count :] / _FLAG_DIVISOR, (len(history.ids), 1, 1))
        if dropout.seeds is not None:
            flags *= Dropout(_FLAG_DROPOUT, ~dropout.seeds)(jnp.ones_like(flags[..., :1])) > 0
        x = dropout(self._embed_tokens(history.ids, batch.links.history, kb, labels, flags))
        token_mask = history.turns > 0
        attention_mask = make_history_mask(history.turns, history.turns)
        for encoder_layer in self.encoder:
            x = encoder_layer(x, token_mask, dropout, attention_mask, history.positions)
        x = self.encoder_norm(x)
        violations = compute_violations(batch, kb, self.config)
        query = self.query(batch, kb, violations, x, labels, flags, dropout.seeds)
        memories = [
            PerExampleMemory(
                *layer.cross_attention.project_per_example(x, history.positions),
                token_mask[:, None],
            )
            for layer in self.decoder
        ]
        copy_keys = apply_rotary(self.copy_key(x), history.positions) / KEY_WIDTH**0.5
        return Context(batch, kb, labels, flags, violations, query, memories, copy_keys)

    def embed_decoder_inputs(
        self,
        context: Context,
        ids: Int[Array, "B T"],
        links: TokenLinks,
        positions: Int[Array, "..."],
        turn_indices: Int[Array, "B T"],
    ) -> Float[Array, "B T D"]:
        """Returns the sum of each token's embedding, its position's and its turn's query's."""
        tokens = self._embed_tokens(ids, links, context.kb, context.labels, context.flags)
        sinusoids = jnp.asarray(compute_sinusoids(self.config.max_target, self.config.width))
        queries = context.query.embedding
        return (
            tokens + sinusoids[positions] + jax.nn.one_hot(turn_indices, queries.shape[1]) @ queries
        )

    def run_teacher_forcing(
        self, context: Context, dropout: Dropout
    ) -> tuple[Float[Array, "B T D"], Float[Array, "B P"]]:
        """Returns the decoder's final states, and its last layer's attention on the history."""
        batch, links = context.batch, context.batch.links

        def shift_tokens(array: Array, fill: int = -1) -> Array:
            return jnp.where(batch.target.positions == 0, fill, jnp.roll(array, 1, axis=1))

        inputs = shift_tokens(batch.target.ids, START), jax.tree.map(shift_tokens, links.target)
        x = self.embed_decoder_inputs(context, *inputs, batch.target.positions, links.turn_indices)
        x = dropout(x)
        causal_mask, history_mask = make_target_masks(batch.history, batch.target)
        mask, ends = batch.target.turns > 0, gather_rows(links.history_ends, links.turn_indices)
        for layer, memory in zip(self.decoder, context.memories, strict=True):
            queries, keys_and_values = layer.project_self_attention(x)
            history = memory._replace(mask=history_mask)
            memories = PerExampleMemory(*keys_and_values, causal_mask), [history]
            x, (queries, log_sum_exp) = layer(x, mask, queries, *memories, dropout, ends)
        return self.decoder_norm(x), history.compute_mass(queries, mask, log_sum_exp, self.config)

    def compute_logits(
        self, context: Context, states: Float[Array, "B T D"], turn_indices: Int[Array, "B T"]
    ) -> Logits:
        """Returns the logit of every choice for each of the decoder's `states`."""
        kb, links, history = context.kb, context.batch.links, context.batch.history
        labels, types, tables = (
            x[: kb.column_count] for x in (context.labels, kb.label_types, kb.label_tables)
        )
        precision, scale = self.config.precision, self.config.width**-0.5
        columns = apply_kernel(self.column_projection(states), labels.T, precision) * scale
        columns += gather_rows(context.query.table_log_probabilities[..., tables], turn_indices)
        ends = gather_rows(links.history_ends, turn_indices)
        copies = apply_rotary(self.copy_query(states), ends) @ context.copy_keys.mT
        is_copyable = (history.ids >= FIRST_WORD_ID) | (links.history.values >= 0)
        is_copyable &= "copying" not in self.config.without
        history_mask = make_history_mask(gather_rows(history.turns, ends), history.turns)
        return Logits(
            apply_kernel(states, self.embedding[...].T, precision),
            jnp.where(types == ColumnType.FLAG, MASKED_SCORE, columns),
            jnp.where(is_copyable[:, None] & history_mask, copies, MASKED_SCORE),
        )

    def build_pointer(
        self,
        context: Context,
        states: Float[Array, "B A D"],
        turn_indices: Int[Array, "B A"],
        previous_values: Int[Array, "B A E"],
    ) -> Pointer:
        """Embeds `previous_values` and calls `Query.build_pointer`."""
        kb, labels, values = context.kb, context.labels, previous_values.reshape(len(states), -1)
        ids = FIRST_KIND_ID + kb.value_kinds[values]
        links = TokenLinks(values, jnp.full_like(values, -1))
        embeddings = self._embed_tokens(ids, links, kb, labels, context.flags)
        embeddings = embeddings.reshape(*previous_values.shape, -1)
        ends = gather_rows(context.batch.links.history_ends, turn_indices)
        return self.query.build_pointer(
            context.query, kb, labels, states, turn_indices, ends, previous_values, embeddings
        )

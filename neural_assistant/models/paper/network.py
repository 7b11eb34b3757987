"""The Neural Assistant of section 2: a Transformer whose decoder also attends to triples."""

import dataclasses
import operator
from collections.abc import Callable, Sequence
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from neural_assistant import hardware, sharding
from neural_assistant.batching.batch import Batch
from neural_assistant.config import Config
from neural_assistant.dialogue.vocabulary import START
from neural_assistant.models.paper.sampling import (
    Selection,
    SharedTriples,
    count_chunks,
    find_members,
    reads_whole_kb,
    select_triples,
    select_whole_kb,
)
from neural_assistant.models.paper.strata import build_importance_strata
from neural_assistant.models.paper.triples import (
    TripleTable,
    compute_mean_embeddings,
    sum_phrase_embeddings,
)
from neural_assistant.nn import losses
from neural_assistant.nn.attention import FactoredMemory, Memory, PerExampleMemory, SharedMemory
from neural_assistant.nn.kernel_inputs import Factorization
from neural_assistant.nn.layers import (
    DecoderLayer,
    Dropout,
    EncoderLayer,
    KeysAndValues,
    compute_sinusoids,
    make_empty_cache,
    make_target_masks,
)
from neural_assistant.nn.losses import Losses, Term
from neural_assistant.nn.products import apply_kernel

# Maps one of a layer's memories to the probability [B, M] that the layer gave each of its keys.
MassFunction = Callable[[Memory], Array]

# With fewer, factored attention saves less in products than it spends on gathers and scatters.
_MIN_TRIPLES_PER_PHRASE = 3


class Context(NamedTuple):
    """The memories of one decoder layer: the history, and the triples of a `Selection`."""

    history: PerExampleMemory
    per_example: PerExampleMemory | None
    shared: SharedMemory | FactoredMemory | None

    def list_memories(self) -> list[Memory]:
        """Returns the memories that are not None."""
        return [memory for memory in self if memory is not None]


class PaperNetwork(nnx.Module):
    """Implements `Network`. A subclass can override `embed_triples` to encode triples otherwise."""

    shards_kb: ClassVar[bool] = True

    def __init__(self, config: Config, vocab_size: int, rngs: nnx.Rngs) -> None:
        self.config = config
        initializer = nnx.initializers.normal(config.width**-0.5)
        self.embedding = nnx.Param(initializer(rngs.params(), (vocab_size, config.width)))
        self.encoder = nnx.List(EncoderLayer(config, rngs) for _ in range(config.encoder_layers))
        self.decoder = nnx.List(DecoderLayer(config, rngs) for _ in range(config.decoder_layers))
        self.encoder_norm = nnx.LayerNorm(config.width, rngs=rngs)
        self.decoder_norm = nnx.LayerNorm(config.width, rngs=rngs)

    def embed_triples(
        self, kb: TripleTable, ids: Int[Array, "*batch M"], mask: Bool[Array, "*batch M"]
    ) -> Float[Array, "*batch M D"]:
        """Embeds each triple as the mean of its tokens' embeddings.

        Args:
            kb: The tokenised KB.
            ids: Indices into `kb`. The unmasked ones are distinct along the last axis.
            mask: False for padding, whose embeddings must be finite and are otherwise ignored.

        Returns:
            The vectors that each decoder layer projects to keys and values.
        """
        embedding = self.embedding[...] * self.config.width**0.5
        return compute_mean_embeddings(embedding, kb, ids, mask)

    def _embed_words(
        self, ids: Int[Array, "B T"], positions: Int[Array, "..."]
    ) -> Float[Array, "B T D"]:
        config = self.config
        sinusoids = jnp.asarray(
            compute_sinusoids(max(config.max_history, config.max_target), config.width)
        )
        return self.embedding[ids] * config.width**0.5 + sinusoids[positions]

    def _project_shared(
        self, kb: TripleTable, shared: SharedTriples | None
    ) -> list[SharedMemory] | None:
        if shared is None:
            return None
        triples = self.embed_triples(kb, shared.ids, shared.weights > 0)
        projections = lax.map(
            lambda chunk: [layer.cross_attention.project_shared(chunk) for layer in self.decoder],
            triples.reshape(count_chunks(len(triples)), -1, self.config.width),
        )
        return [
            SharedMemory(lax.collapse(keys, 0, 2), lax.collapse(values, 0, 2), shared.weights)
            for keys, values in projections
        ]

    def _project_phrases(self, batch: Batch[None], kb: TripleTable) -> list[FactoredMemory] | None:
        """Returns each layer's memory of the whole KB by phrase, or None if that is not faster."""
        if (
            self.config.attention != "auto"
            or type(self).embed_triples is not _EMBED_MEANS  # An override need not be linear.
            or hardware.get_target_device().is_accelerator
            or batch.positives is not None  # Equation 3 needs each triple's probability.
            or not 0 < _MIN_TRIPLES_PER_PHRASE * len(kb.phrase_starts) <= len(kb.phrases)
        ):
            return None
        phrases = sum_phrase_embeddings(self.embedding[...] * self.config.width**0.5, kb)
        factorization = Factorization(kb.phrases.T, kb.phrase_lengths.astype(jnp.float32))
        return [
            FactoredMemory(
                *layer.cross_attention.project_shared(phrases),
                factorization,
                jnp.ones(len(kb.phrases)),
            )
            for layer in self.decoder
        ]

    def encode_kb(self, kb: TripleTable) -> list[SharedMemory] | None:
        """Returns each layer's memory of the whole KB, which serves any number of batches."""
        if self.config.kb_mode != "all":
            return None
        return self._project_shared(kb, select_whole_kb(kb))

    def encode_batch(
        self,
        batch: Batch[None],
        kb: TripleTable,
        key: Array,
        encoded_kb: list[SharedMemory] | None = None,
    ) -> list[Context]:
        """Encodes the history, and gives each decoder layer its memories."""
        selection = select_triples(self.config, batch, kb, key, training=False)
        return self._build_contexts(batch, kb, selection, Dropout(), encoded_kb)

    def _build_contexts(
        self,
        batch: Batch[None],
        kb: TripleTable,
        selection: Selection,
        dropout: Dropout,
        shared: Sequence[SharedMemory | FactoredMemory] | None = None,
    ) -> list[Context]:
        history, mask = batch.history, batch.history.turns > 0
        x = dropout(self._embed_words(history.ids, history.positions))
        for encoder_layer in self.encoder:
            x = encoder_layer(x, mask, dropout, mask[:, None])
        x = self.encoder_norm(x)

        shared = shared or self._project_shared(kb, selection.shared)
        per_example = (
            self.embed_triples(kb, *selection.per_example) if selection.per_example else None
        )
        contexts = []
        for index, layer in enumerate(self.decoder):
            project, per_example_memory = layer.cross_attention.project_per_example, None
            if selection.per_example and per_example is not None:
                per_example_memory = PerExampleMemory(
                    *project(per_example), selection.per_example.mask[:, None]
                )
            history_memory = PerExampleMemory(*project(x), mask[:, None])
            contexts.append(
                Context(history_memory, per_example_memory, shared[index] if shared else None)
            )
        return contexts

    def run_teacher_forcing(
        self, batch: Batch[None], contexts: list[Context], dropout: Dropout | None = None
    ) -> tuple[Float[Array, "B T D"], list[MassFunction]]:
        """Runs the decoder on the batch's targets.

        Args:
            batch: Gives the targets.
            contexts: Each layer's memories.
            dropout: The forward pass's dropout, if any.

        Returns:
            The final states, and for each layer a function that computes its attention on a memory.
        """
        dropout = dropout or Dropout()
        target, mask = batch.target, batch.target.turns > 0
        previous = jnp.where(target.positions == 0, START, jnp.roll(target.ids, 1, axis=1))
        x = dropout(self._embed_words(previous, target.positions))
        causal_mask, history_mask = make_target_masks(batch.history, target)
        mass_functions: list[MassFunction] = []
        for layer, context in zip(self.decoder, contexts, strict=True):
            context = context._replace(history=context.history._replace(mask=history_mask))
            queries, projections = layer.project_self_attention(x)
            memories = PerExampleMemory(*projections, causal_mask), context.list_memories()
            x, (queries, log_sum_exp) = layer(x, mask, queries, *memories, dropout)
            mass_functions.append(
                operator.methodcaller("compute_mass", queries, mask, log_sum_exp, self.config)
            )
        return self.decoder_norm(x), mass_functions

    def compute_attention(
        self, batch: Batch[None], context: list[Context]
    ) -> tuple[Float[Array, "B P"], Float[Array, "B M"] | None]:
        """Returns the last layer's weights on the history's tokens and on the shared triples."""
        _, (*_, compute_mass) = self.run_teacher_forcing(batch, context)
        history, _, shared = context[-1]
        return compute_mass(history), compute_mass(shared) if shared else None

    def refresh_kb(self, batch: Batch[None], kb: TripleTable) -> TripleTable:
        """Returns `kb` with the strata of `kb_samples`, from the batch's attention over it."""
        attention = sharding.join_kb_shards(self._sum_triple_attention(batch, kb))
        strata = build_importance_strata(attention[: len(kb.phrases)], self.config.kb_samples)
        return dataclasses.replace(kb, strata=strata)

    def _sum_triple_attention(self, batch: Batch[None], kb: TripleTable) -> Float[Array, " M"]:
        """Returns the attention on this device's shard of the KB, summed over rows and layers."""
        selection = Selection(None, select_whole_kb(kb))
        contexts = self._build_contexts(batch, kb, selection, Dropout())
        layers = zip(self.run_teacher_forcing(batch, contexts)[1], contexts, strict=True)
        masses = [compute(context.shared).sum(0) for compute, context in layers if context.shared]
        return jnp.stack(masses).sum(0)

    def compute_loss(
        self, batch: Batch[None], kb: TripleTable, key: Array, training: bool
    ) -> Losses:
        """Returns equations 2 and 3, summed. `key` draws the negatives."""
        config = self.config
        dropout = Dropout(config.dropout if training else 0.0, batch.dropout_seeds)
        per_example, shared = selection = select_triples(config, batch, kb, key, training)
        is_exact = reads_whole_kb(config, training)
        factored = self._project_phrases(batch, kb) if is_exact else None
        contexts = self._build_contexts(batch, kb, selection, dropout, factored)
        states, (*_, compute_mass) = self.run_teacher_forcing(batch, contexts, dropout)
        generation = losses.compute_generation_loss(
            states, self.embedding[...], batch.target.ids, batch.weights, config
        )
        terms = [Term(jnp.zeros(()), jnp.zeros(()))]
        row_mask, last = (batch.target.turns > 0).any(1, keepdims=True), contexts[-1]
        if batch.positives is not None and per_example and last.per_example:
            labels = jax.vmap(find_members)(batch.positives, per_example.ids)
            terms.append(
                losses.compute_distant_loss(
                    compute_mass(last.per_example), labels, row_mask * per_example.mask
                )
            )
        if batch.positives is not None and shared and last.shared:
            labels = jax.vmap(find_members, (0, None))(
                sharding.all_gather_rows(batch.positives), shared.ids
            )
            weights = sharding.all_gather_rows(row_mask) * shared.weights
            terms.append(losses.compute_distant_loss(compute_mass(last.shared), labels, weights))
        return Losses(generation, jax.tree.map(lambda *parts: sum(parts), *terms))

    def init_cache(self, row_count: int, beam_count: int) -> list[KeysAndValues]:
        """Returns the self-attention cache before the first step."""
        return make_empty_cache(self.config, row_count, beam_count)

    def decode_step(
        self,
        context: list[Context],
        cache: list[KeysAndValues],
        previous: Int[Array, "B W"],
        position: Int[Array, ""],
        active_mask: Bool[Array, "B W"],
    ) -> tuple[Float[Array, "B W V"], list[KeysAndValues]]:
        """Returns the logits of each beam's token at `position`, and the updated cache."""
        x, updated = self._embed_words(previous, position), []
        for layer, memories, old in zip(self.decoder, context, cache, strict=True):
            x, new = layer.decode_step(x, old, position, active_mask, memories.list_memories())
            updated.append(new)
        states = self.decoder_norm(x)
        return apply_kernel(states, self.embedding[...].T, self.config.precision), updated

    def finalize_output(
        self, context: list[Context], choices: Int[Array, "B W T"], cache: list[KeysAndValues]
    ) -> Int[Array, "B W T"]:
        """Returns `choices`, which are already token ids."""
        return choices


# Stored outside the class, so that assigning to the method also counts as an override.
_EMBED_MEANS = PaperNetwork.embed_triples

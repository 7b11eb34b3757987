"""A tokenised KB, and the embeddings of its triples. No triple is padded or truncated."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Bool, Float, Int

from neural_assistant import hardware
from neural_assistant.batching.buckets import pad_axis, round_up_to_bucket, round_up_to_power_of_two
from neural_assistant.batching.ragged import HostOrDeviceArray as Array
from neural_assistant.dialogue.vocabulary import Vocabulary
from neural_assistant.kb.knowledge_base import KnowledgeBase
from neural_assistant.models.paper.strata import Strata
from neural_assistant.nn.kernel_inputs import pad_to_multiple

# Tokens whose embeddings are gathered at once.
_CPU_CHUNK, _ACCELERATOR_CHUNK = 2**15, 2**21
# Of padded tokens and phrases. In a small KB, their number per triple changes with every row.
_MIN_CAPACITY = 4096


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class TripleTable:
    """A KB's triples as token ids. Each distinct phrase is stored once."""

    tokens: Int[Array, " token"]  # The tokens of all phrases, end to end.
    token_phrases: Int[Array, " token"]  # The phrase of each of those tokens.
    phrase_starts: Int[Array, " phrase"]
    phrase_lengths: Int[Array, " phrase"]
    phrases: Int[Array, "M 3"]  # The subject, relation and object of each triple; -1 for padding.
    # Element i is the mean token count of the 2**i longest triples, rounded up. A padded table
    # has none: they are static, and would differ from KB to KB.
    length_bounds: tuple[int, ...] = dataclasses.field(metadata={"static": True})
    strata: Strata | None = None  # For `kb_mode="sampled"` and `kb_samples`.

    @classmethod
    def from_kb(cls, kb: KnowledgeBase, vocabulary: Vocabulary) -> "TripleTable":
        """Tokenises the distinct phrases of `kb`, into NumPy arrays."""
        indices: dict[str, int] = {}
        phrases = [indices.setdefault(part, len(indices)) for triple in kb for part in triple]
        encoded = [vocabulary.encode_text(phrase) for phrase in indices]
        return cls.from_arrays(
            np.array([token for tokens in encoded for token in tokens], np.int32),
            np.array([len(tokens) for tokens in encoded], np.int32),
            np.array(phrases, np.int32).reshape(-1, 3),
        )

    @classmethod
    def from_arrays(
        cls, tokens: np.ndarray, phrase_lengths: np.ndarray, phrases: np.ndarray
    ) -> "TripleTable":
        """Builds a table of NumPy arrays, deriving the other fields from these three."""
        totals = np.cumsum(np.sort(phrase_lengths[phrases].sum(1))[::-1])
        counts = 2 ** np.arange(len(phrases).bit_length())
        arrays = (
            tokens,
            np.repeat(np.arange(len(phrase_lengths)), phrase_lengths),
            np.cumsum(phrase_lengths) - phrase_lengths,
            phrase_lengths,
            phrases,
        )
        bounds = tuple((-(-totals[counts - 1] // counts)).tolist())
        return cls(*(array.astype(np.int32) for array in arrays), bounds)  # type: ignore[arg-type, call-arg]

    @property
    def triple_mask(self) -> Bool[Array, " M"]:
        """False for padding."""
        return self.phrases[:, 0] >= 0

    def pad_to_buckets(self) -> "TripleTable":
        """Returns a table for decoding with the whole KB, whose shapes similar KBs share."""
        if not (triple_count := len(self.phrases)):
            return self
        triple_capacity = round_up_to_bucket(triple_count)
        # As multiples of the triples' bucket, all axes change together and cost one compilation.
        ratios = (-(-len(array) // triple_count) for array in (self.tokens, self.phrase_starts))
        token_capacity, phrase_capacity = (
            max(triple_capacity * round_up_to_power_of_two(ratio), _MIN_CAPACITY)
            for ratio in ratios
        )
        return TripleTable(
            pad_axis(self.tokens, token_capacity),
            pad_axis(self.token_phrases, token_capacity, phrase_capacity),  # Out of range: dropped.
            pad_axis(self.phrase_starts, phrase_capacity),
            pad_axis(self.phrase_lengths, phrase_capacity),
            pad_axis(self.phrases, triple_capacity, -1),
            length_bounds=(),
        )

    def get_max_token_count(self, triple_count: int) -> int:
        """Returns an upper bound on the tokens of any `triple_count` distinct triples."""
        index = min(triple_count.bit_length(), len(self.length_bounds)) - 1
        return triple_count * self.length_bounds[index]


def compute_mean_embeddings(
    embedding: Float[Array, "V D"],
    kb: TripleTable,
    ids: Int[Array, "*batch M"],
    mask: Bool[Array, "*batch M"],
) -> Float[Array, "*batch M D"]:
    """Computes the mean of each triple's token embeddings.

    It embeds every distinct phrase of the KB or only the tokens of `ids`, whichever gathers fewer
    rows. The choice depends only on static shapes.

    Args:
        embedding: The token embeddings.
        kb: The tokenised KB.
        ids: Triple indices. The unmasked ones must be distinct along the last axis.
        mask: False for padding.

    Returns:
        The means, which are arbitrary where `mask` is false.
    """
    kb = jax.tree.map(jnp.asarray, kb)
    phrases = kb.phrases[ids.ravel()]
    lengths = kb.phrase_lengths[phrases] * mask.reshape(-1, 1)
    row_count, triple_count = ids.size // ids.shape[-1], ids.shape[-1]
    capacity = row_count * kb.get_max_token_count(triple_count) if kb.length_bounds else None
    if capacity is None or len(kb.tokens) + phrases.size <= capacity:
        by_phrase = sum_phrase_embeddings(embedding, kb)
        sums = by_phrase[phrases[:, 0]] + by_phrase[phrases[:, 1]] + by_phrase[phrases[:, 2]]
    else:
        ends = jnp.cumsum(lengths.ravel())
        # Past the last token, the phrase is out of range and nothing is added.
        parts = jnp.cumsum(jnp.zeros(capacity, jnp.int32).at[ends].add(1, mode="drop"))
        shifts = kb.phrase_starts[phrases.ravel()] - (ends - lengths.ravel())
        tokens = kb.tokens[jnp.arange(capacity) + shifts[parts]]
        sums = _sum_rows(embedding, tokens, parts // 3, ids.size)
    means = sums / jnp.maximum(lengths.sum(1, keepdims=True), 1)
    return means.reshape(*ids.shape, embedding.shape[1])


def sum_phrase_embeddings(
    embedding: Float[Array, "V D"], kb: TripleTable
) -> Float[Array, "phrase D"]:
    """Returns the sum of each distinct phrase's token embeddings."""
    return _sum_rows(embedding, kb.tokens, kb.token_phrases, len(kb.phrase_starts))


def _sum_rows(
    embedding: Float[Array, "V D"],
    tokens: Int[Array, " token"],
    segments: Int[Array, " token"],
    segment_count: int,
) -> Float[Array, "segment D"]:
    """Returns the sum of the tokens' embeddings in each of the sorted `segments`."""

    def add_chunk(sums: Array, chunk: tuple[Array, Array]) -> tuple[Array, None]:
        tokens, segments = chunk
        return sums.at[segments].add(embedding[tokens], mode="drop", indices_are_sorted=True), None

    sums = jnp.zeros((segment_count, embedding.shape[1]), embedding.dtype)
    size = _ACCELERATOR_CHUNK if hardware.get_target_device().is_accelerator else _CPU_CHUNK
    if len(tokens) <= size:
        return add_chunk(sums, (tokens, segments))[0]
    chunks = (
        pad_to_multiple(tokens, size).reshape(-1, size),
        pad_to_multiple(segments, size, segment_count).reshape(-1, size),
    )
    return lax.scan(add_chunk, sums, chunks)[0]

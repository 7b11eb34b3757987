"""What a model implements for the trainer, the decoder and the assistant.

A `ModelFamily` builds a `Codec`, which converts between text and arrays on the host, and names a
`Network`, which computes on those arrays. The shared code passes these types through unread:

    ExampleT    One row of a batch, on the host.
    LinksT      The model's own arrays in a `Batch`.
    KBArraysT   The KB, as a pytree that every device holds.
    EncodedKBT  What the network computes from the KB alone. Its arrays are split on the KB axis.
    ContextT    What it computes from a batch's histories.
    CacheT      Its state between decoding steps.
    ResultT     A prompt's decoded sequences.
"""

from collections.abc import Mapping, Sequence
from typing import ClassVar, Protocol, TypeVar

import numpy as np
from flax import nnx
from jaxtyping import Array, Bool, Float, Int

from neural_assistant.batching.batch import Batch, Dataset, Row, Shape
from neural_assistant.config import Config
from neural_assistant.dialogue.actions import Reply, Signature
from neural_assistant.dialogue.types import Corpus, Dialogue, Output, Reference
from neural_assistant.dialogue.vocabulary import Vocabulary
from neural_assistant.kb.index import Schema
from neural_assistant.kb.knowledge_base import KnowledgeBase
from neural_assistant.nn.losses import Losses

ExampleT = TypeVar("ExampleT", bound=Row)
LinksT = TypeVar("LinksT")
KBArraysT = TypeVar("KBArraysT")
EncodedKBT = TypeVar("EncodedKBT")
ContextT = TypeVar("ContextT")
CacheT = TypeVar("CacheT")
ResultT = TypeVar("ResultT")
_Example_contra = TypeVar("_Example_contra", bound=Row, contravariant=True)
_Links_co = TypeVar("_Links_co", covariant=True)
_Links_contra = TypeVar("_Links_contra", contravariant=True)
_Result_co = TypeVar("_Result_co", covariant=True)
_Result_contra = TypeVar("_Result_contra", contravariant=True)


class Codec(Protocol[ExampleT, _Links_co, KBArraysT, _Result_contra]):
    """Converts dialogues about one KB to examples, and decoded sequences to outputs."""

    config: Config
    vocabulary: Vocabulary
    kb: KnowledgeBase
    kb_arrays: KBArraysT
    kb_item_count: int  # The triples or records that `Network.compute_attention` reports on.
    kb_bytes_per_row: int  # The memory that the KB adds to each row of a decoding batch.
    min_refresh_interval: int | None  # Steps between calls of `Network.refresh_kb`; None is never.

    def build_decoding_arrays(self) -> KBArraysT:
        """Returns `kb_arrays`, padded so that KBs of similar size share a compiled program."""

    def encode_dialogues(self, dialogues: Sequence[Dialogue]) -> list[ExampleT]:
        """Returns training examples in which each labelled turn is a target once."""

    def encode_prompts(
        self, dialogues: Sequence[Dialogue]
    ) -> tuple[list[ExampleT], list[Reference]]:
        """Returns a prompt and its reference output for each labelled turn."""

    def encode_prompt(self, messages: Sequence[str]) -> ExampleT:
        """Returns the prompt for `messages`, which end with the user's."""

    def encode_answer(self, messages: Sequence[str], output: Output) -> ExampleT:
        """Returns the prompt for `messages`, with `output` as its target."""

    def group_by_shape(self, prompts: Sequence[ExampleT]) -> dict[Shape, np.ndarray]:
        """Returns the prompts' indices by padded shape. Each shape is compiled once."""

    def build_dataset(
        self, examples: Sequence[ExampleT], decoding: bool = False
    ) -> Dataset[_Links_co]:
        """Returns `examples` as arrays, without training's labels if `decoding`."""

    def decode_output(self, prompt: ExampleT, result: _Result_contra) -> Output:
        """Selects one of a prompt's sequences, and returns its actions and response."""

    def get_history_labels(self, example: ExampleT) -> list[str]:
        """Returns the text of each history token."""

    def get_kb_label(self, index: int) -> str:
        """Returns the text of the triple or record at `index`."""


class Network(Protocol[_Links_contra, KBArraysT, EncodedKBT, ContextT, CacheT, _Result_co]):
    """An `nnx.Module`. Its methods run under `shard_map`, on one device's rows."""

    shards_kb: ClassVar[bool]  # Whether triples are split over the KB axis of the mesh.
    config: Config

    def __init__(self, config: Config, vocab_size: int, rngs: nnx.Rngs) -> None: ...

    def compute_loss(
        self, batch: Batch[_Links_contra], kb: KBArraysT, key: Array, training: bool
    ) -> Losses:
        """Returns the batch's summed losses. `key` is the same on every device."""

    def refresh_kb(self, batch: Batch[_Links_contra], kb: KBArraysT) -> KBArraysT:
        """Returns `kb`, with any part that depends on the current weights recomputed."""

    def encode_kb(self, kb: KBArraysT) -> EncodedKBT:
        """Returns what every batch of prompts can reuse."""

    def encode_batch(
        self, batch: Batch[_Links_contra], kb: KBArraysT, key: Array, encoded_kb: EncodedKBT
    ) -> ContextT:
        """Encodes the histories, without dropout."""

    def init_cache(self, row_count: int, beam_count: int) -> CacheT:
        """Returns the cache before the first step. Its arrays start with the axes [B, W]."""

    def decode_step(
        self,
        context: ContextT,
        cache: CacheT,
        previous: Int[Array, "B W"],
        position: Int[Array, ""],
        active_mask: Bool[Array, "B W"],
    ) -> tuple[Float[Array, "B W V"], CacheT]:
        """Returns the logits of the token at `position`, and the updated cache."""

    def finalize_output(
        self, context: ContextT, choices: Int[Array, "B W T"], cache: CacheT
    ) -> _Result_co:
        """Returns a pytree whose first axis is the row, for `Codec.decode_output`."""

    def compute_attention(
        self, batch: Batch[_Links_contra], context: ContextT
    ) -> tuple[Float[Array, "B P"], Float[Array, "B M"] | None]:
        """Returns the target's attention on the history's tokens, and on the KB's items."""


class PromptDecoder(Protocol[_Example_contra, _Result_co]):
    """Runs a network with trained weights."""

    def generate_sequences(self, prompts: Sequence[_Example_contra]) -> Sequence[_Result_co]:
        """Returns the network's result for each prompt."""

    def compute_attention(self, example: _Example_contra) -> tuple[np.ndarray, np.ndarray]:
        """Returns `Network.compute_attention` of one example, without padding."""


class Responder(Protocol):
    """Answers histories. If it is also an `ActionModel`, conversations can take handlers."""

    def generate_replies(self, histories: Sequence[Sequence[str]]) -> list[Reply]:
        """Returns a reply to each history, with every action pending."""

    def generate_responses(self, histories: Sequence[Sequence[str]]) -> list[str]:
        """Returns only the text of `generate_replies`."""


class ModelFamily(Protocol[ExampleT, LinksT, KBArraysT, EncodedKBT, ContextT, CacheT, ResultT]):
    """Everything that differs between models. `register_model` gives one a name."""

    @property
    def network_class(
        self,
    ) -> type[Network[LinksT, KBArraysT, EncodedKBT, ContextT, CacheT, ResultT]]:
        """The network."""

    def check_config(self, config: Config) -> None:
        """Raises `InputError` for a setting that this model does not support."""

    def prepare_corpus(self, corpus: Corpus, config: Config) -> Corpus:
        """Returns the corpus to train on, with any augmentation."""

    def learn_vocabulary(self, corpus: Corpus, config: Config) -> Vocabulary:
        """Learns subwords from the train split."""

    def build_codec(
        self,
        config: Config,
        vocabulary: Vocabulary,
        kb: KnowledgeBase,
        dialogues: Sequence[Dialogue],
        training_schema: Schema | None,
    ) -> Codec[ExampleT, LinksT, KBArraysT, ResultT]:
        """Returns the codec of `kb`, and of the KBs that `dialogues` have of their own."""

    def build_responder(
        self,
        codec: Codec[ExampleT, LinksT, KBArraysT, ResultT],
        decoder: PromptDecoder[ExampleT, ResultT],
        signatures: Mapping[str, Signature],
    ) -> Responder:
        """Returns the responder of a codec from `build_codec`."""


# The shared code's view of a registered model, in which its own types are opaque.
OpaqueCodec = Codec[Row, object, object, object]
OpaqueNetwork = Network[object, object, object, object, object, object]
OpaqueFamily = ModelFamily[Row, object, object, object, object, object, object]

"""The paper's model as a `ModelFamily`."""

import dataclasses
from collections.abc import Mapping, Sequence

from jax import Array

from neural_assistant.config import Config
from neural_assistant.decoding.decoder import select_top_weights
from neural_assistant.dialogue.actions import Reply, Signature
from neural_assistant.dialogue.types import Corpus, Dialogue, Fact, Output
from neural_assistant.dialogue.vocabulary import Vocabulary
from neural_assistant.errors import InputError
from neural_assistant.kb.index import Schema
from neural_assistant.kb.knowledge_base import KnowledgeBase
from neural_assistant.models.paper import examples
from neural_assistant.models.paper.codec import PaperCodec
from neural_assistant.models.paper.examples import Example
from neural_assistant.models.paper.network import PaperNetwork
from neural_assistant.models.paper.triples import TripleTable
from neural_assistant.protocols import Codec, PromptDecoder

_FACT_COUNT = 5


@dataclasses.dataclass(frozen=True)
class PaperResponder:
    """Implements `Responder`. The facts are the last decoder layer's most attended triples."""

    codec: Codec[Example, None, TripleTable, Array]
    decoder: PromptDecoder[Example, Array]

    def generate_replies(self, histories: Sequence[Sequence[str]]) -> list[Reply]:
        return list(map(self._add_facts, histories, self._decode_outputs(histories)))

    def generate_responses(self, histories: Sequence[Sequence[str]]) -> list[str]:
        return [output.response for output in self._decode_outputs(histories)]

    def _decode_outputs(self, histories: Sequence[Sequence[str]]) -> list[Output]:
        prompts = list(map(self.codec.encode_prompt, histories))
        return list(
            map(self.codec.decode_output, prompts, self.decoder.generate_sequences(prompts))
        )

    def _add_facts(self, history: Sequence[str], output: Output) -> Reply:
        facts = []
        if self.codec.config.kb_mode != "none":
            _, weights = self.decoder.compute_attention(self.codec.encode_answer(history, output))
            top_triples = select_top_weights(weights, _FACT_COUNT)
            facts = [Fact(*self.codec.kb.triples[index], weight) for index, weight in top_triples]
        return Reply(output.response, list(output.actions), facts)


@dataclasses.dataclass(frozen=True)
class PaperFamily:
    """Implements `ModelFamily`, with one example for each turn and the KB as triples.

    Attributes:
        network_class: `PaperNetwork`, or a subclass.
    """

    network_class: type[PaperNetwork] = PaperNetwork

    def check_config(self, config: Config) -> None:
        for name in ("without", "categories"):
            if value := getattr(config, name):
                raise InputError(
                    f"{name} requires the grounded model; got {name}={value!r} and "
                    f"model={config.model!r}"
                )

    def prepare_corpus(self, corpus: Corpus, config: Config) -> Corpus:
        return corpus

    def learn_vocabulary(self, corpus: Corpus, config: Config) -> Vocabulary:
        return examples.learn_vocabulary(corpus, config)

    def build_codec(
        self,
        config: Config,
        vocabulary: Vocabulary,
        kb: KnowledgeBase,
        dialogues: Sequence[Dialogue],
        training_schema: Schema | None,
    ) -> PaperCodec:
        return PaperCodec(config, vocabulary, kb, dialogues)

    def build_responder(
        self,
        codec: Codec[Example, None, TripleTable, Array],
        decoder: PromptDecoder[Example, Array],
        signatures: Mapping[str, Signature],
    ) -> PaperResponder:
        return PaperResponder(codec, decoder)

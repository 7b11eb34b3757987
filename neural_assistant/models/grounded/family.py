"""The grounded model as a `ModelFamily`."""

import dataclasses
from collections.abc import Mapping, Sequence

from neural_assistant.config import PARTS, Config
from neural_assistant.data.corpora import remove_dialogue_kbs
from neural_assistant.data.multiwoz import bookings
from neural_assistant.dialogue.actions import Signature
from neural_assistant.dialogue.types import Corpus, Dialogue
from neural_assistant.dialogue.vocabulary import Vocabulary
from neural_assistant.errors import InputError
from neural_assistant.kb.index import Schema
from neural_assistant.kb.knowledge_base import KnowledgeBase
from neural_assistant.models.grounded.arrays import KBArrays, Links
from neural_assistant.models.grounded.codec import GroundedCodec
from neural_assistant.models.grounded.examples import Example
from neural_assistant.models.grounded.model import GroundedNetwork, Result
from neural_assistant.models.grounded.replies import GroundedResponder
from neural_assistant.protocols import Codec, PromptDecoder
from neural_assistant.town.generator.dialogues import generate_practice_dialogues

_FIXED_SETTINGS = {"kb_mode": "all", "task": "response", "kb_samples": 0}


@dataclasses.dataclass(frozen=True)
class GroundedFamily:
    """Whole dialogues packed into rows, and the KB as records.

    Attributes:
        network_class: `GroundedNetwork`, or a subclass.
    """

    network_class: type[GroundedNetwork] = GroundedNetwork

    def check_config(self, config: Config) -> None:
        condition = f"when model={config.model!r}"
        for name, expected in _FIXED_SETTINGS.items():
            if (value := getattr(config, name)) != expected:
                raise InputError(
                    f"{name} must be {expected!r} {condition}; got {value!r}. "
                    "For kb_size, kb_mode, kb_samples or task, add preset=paper"
                )
        if config.label_smoothing:  # The outputs are sampled, so they must be calibrated.
            raise InputError(f"label_smoothing must be 0 {condition}; got {config.label_smoothing}")
        if config.width % (2 * config.heads):  # Rotary positions pair the features of a head.
            raise InputError(
                f"width must be a multiple of 2 * heads = {2 * config.heads} {condition}; "
                f"got {config.width}"
            )
        if unknown := set(filter(None, config.without.split(","))) - set(PARTS):
            raise InputError(f"without takes any of {', '.join(PARTS)}; got {min(unknown)!r}")

    def prepare_corpus(self, corpus: Corpus, config: Config) -> Corpus:
        """Adds copies without leaked KBs to a benchmark, and outcomes and practice to MultiWOZ."""
        splits = dict(corpus.splits)
        if config.whole_kb:
            return corpus
        if corpus.scorer and corpus.scorer.leak:
            # Per-dialogue KBs are filtered by the labels, so they alone would not teach retrieval.
            splits["train"] = [*splits["train"], *remove_dialogue_kbs(splits["train"])]
        elif corpus.name == config.data == "multiwoz":
            splits = {
                name: list(map(bookings.infer_calls, split)) for name, split in splits.items()
            }
            if count := round(config.practice * len(splits["train"])):
                practice = generate_practice_dialogues(corpus.kb, count, config.seed)
                splits["train"] = [*splits["train"], *practice]
        else:
            return corpus
        return dataclasses.replace(corpus, splits=splits)

    def learn_vocabulary(self, corpus: Corpus, config: Config) -> Vocabulary:
        return GroundedCodec.learn_vocabulary(corpus, config)

    def build_codec(
        self,
        config: Config,
        vocabulary: Vocabulary,
        kb: KnowledgeBase,
        dialogues: Sequence[Dialogue],
        training_schema: Schema | None,
    ) -> GroundedCodec:
        return GroundedCodec(config, vocabulary, kb, dialogues, training_schema)

    def build_responder(
        self,
        codec: Codec[Example, Links, KBArrays, Result],
        decoder: PromptDecoder[Example, Result],
        signatures: Mapping[str, Signature],
    ) -> GroundedResponder:
        assert isinstance(codec, GroundedCodec)
        return GroundedResponder(codec, decoder, signatures)

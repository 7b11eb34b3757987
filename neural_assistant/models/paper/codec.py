"""Converts a corpus and its KB to the paper model's arrays, and its sequences to outputs."""

import dataclasses
import functools
from collections.abc import Sequence

import numpy as np
from jaxtyping import Array, Int

from neural_assistant.batching.batch import Shape
from neural_assistant.batching.buckets import make_buckets
from neural_assistant.config import Config
from neural_assistant.decoding import mbr
from neural_assistant.dialogue.text import tokenize_words
from neural_assistant.dialogue.types import Dialogue, Output, Reference
from neural_assistant.dialogue.vocabulary import Vocabulary
from neural_assistant.errors import InputError
from neural_assistant.kb.knowledge_base import KnowledgeBase
from neural_assistant.metrics.responses import EntityMatcher
from neural_assistant.models.paper import examples
from neural_assistant.models.paper.dataset import PaperDataset
from neural_assistant.models.paper.examples import Example
from neural_assistant.models.paper.strata import build_uniform_strata
from neural_assistant.models.paper.triples import TripleTable

_PROMPTS_PER_BUCKET = 2000  # With fewer, compiling another shape costs more than it saves.


class PaperCodec:
    """Implements `Codec`, with an example for each turn."""

    kb_bytes_per_row = 0  # The rows of a batch share the KB.

    def __init__(
        self,
        config: Config,
        vocabulary: Vocabulary,
        kb: KnowledgeBase,
        dialogues: Sequence[Dialogue] = (),
    ) -> None:
        if config.kb_mode != "none" and any(dialogue.kb is not None for dialogue in dialogues):
            raise InputError(
                "dialogues with their own KB require preset=grounded or whole_kb=True; "
                f"got model={config.model!r} and kb_mode={config.kb_mode!r}"
            )
        self.config, self.vocabulary, self.kb = config, vocabulary, kb
        self.kb_arrays, self.kb_item_count = TripleTable.from_kb(kb, vocabulary), len(kb)
        if size := config.kb_size if config.kb_mode == "sampled" else config.kb_samples:
            strata = build_uniform_strata(len(kb), size, config.seed)
            self.kb_arrays = dataclasses.replace(self.kb_arrays, strata=strata)
        # The interval grows with the KB, so the pass over it costs the same for each step.
        self.min_refresh_interval = (
            3 * -(-len(kb) // config.kb_samples) if config.kb_samples else None
        )

    def build_decoding_arrays(self) -> TripleTable:
        """Returns `kb_arrays`, padded unless `kb_mode` selects triples from it for each example."""
        return (
            self.kb_arrays.pad_to_buckets()
            if self.config.kb_mode in ("all", "none")
            else self.kb_arrays
        )

    def encode_dialogues(self, dialogues: Sequence[Dialogue]) -> list[Example]:
        """Returns an example for each labelled turn."""
        return examples.make_examples(dialogues, self.kb, self.vocabulary, self.config)[0]

    def encode_prompts(
        self, dialogues: Sequence[Dialogue]
    ) -> tuple[list[Example], list[Reference]]:
        """Returns a prompt and its reference output for each labelled turn."""
        rows, references = examples.make_examples(dialogues, self.kb, self.vocabulary, self.config)
        return [Example(row.history, items=row.items) for row in rows], references

    def encode_prompt(self, messages: Sequence[str]) -> Example:
        """Returns the prompt for `messages`, which end with the user's."""
        *_, history = examples.encode_histories(messages, self.vocabulary, self.config.max_history)
        return Example(history)

    def encode_answer(self, messages: Sequence[str], output: Output) -> Example:
        """Returns the prompt for `messages`, with `output` as its target."""
        target = self.vocabulary.encode_output(output)[: self.config.max_target]
        return self.encode_prompt(messages)._replace(target=np.asarray(target, np.int32))

    def get_history_labels(self, example: Example) -> list[str]:
        """Returns the text of each history token."""
        return list(map(self.vocabulary.get_piece, example.history.tolist()))

    def get_kb_label(self, index: int) -> str:
        """Returns the text of a triple."""
        return " | ".join(self.kb.triples[index])

    def group_by_shape(self, prompts: Sequence[Example]) -> dict[Shape, np.ndarray]:
        """Returns the prompts' indices by shape. A chat always has one shape, so compiles once."""
        if len(prompts) < _PROMPTS_PER_BUCKET and not any(len(prompt.items) for prompt in prompts):
            full_shape = Shape(self.config.max_history, self.config.max_target, items=0)
            return {full_shape: np.arange(len(prompts))}
        return make_buckets(prompts, 1 + len(prompts) // _PROMPTS_PER_BUCKET)

    def build_dataset(self, examples: Sequence[Example], decoding: bool = False) -> PaperDataset:
        """Returns `examples` as arrays. With `decoding`, the weak labels are left out."""
        return PaperDataset.from_examples(examples, labelled=self.config.alpha < 1 and not decoding)

    def decode_output(self, prompt: Example, result: Int[Array, "W T"]) -> Output:
        """Decodes the sequences of one prompt, and selects one by minimum Bayes risk."""
        outputs = list(map(self.vocabulary.decode_output, result.tolist()))
        if len(outputs) == 1:
            return outputs[0]
        candidates = []
        for actions, text in outputs:
            entities = self._entities.find_entities(tokenize_words(text))
            candidates.append(mbr.Candidate(actions, text, dict.fromkeys(entities, 1.0)))
        return outputs[mbr.select_candidate(candidates, self.config)]

    @functools.cached_property
    def _entities(self) -> EntityMatcher:
        return EntityMatcher(self.kb, self.config.uses_multiwoz_entities)

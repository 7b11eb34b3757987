"""Converts a corpus and its KB to the grounded model's arrays, and its results to outputs."""

import collections
from collections.abc import Callable, Sequence

import numpy as np

from neural_assistant.batching.batch import Shape
from neural_assistant.batching.buckets import round_up_to_bucket
from neural_assistant.config import Config
from neural_assistant.decoding import mbr
from neural_assistant.dialogue.types import Corpus, Dialogue, Output, Reference, Turn
from neural_assistant.dialogue.vocabulary import Vocabulary
from neural_assistant.errors import InputError
from neural_assistant.kb.index import Index, Schema
from neural_assistant.kb.knowledge_base import KnowledgeBase, Record
from neural_assistant.models.grounded import tokens
from neural_assistant.models.grounded.arrays import KBArrays
from neural_assistant.models.grounded.dataset import GroundedDataset
from neural_assistant.models.grounded.draft_parser import DraftParser
from neural_assistant.models.grounded.drafts import Draft, FilteredResponse, ResponseConstraints
from neural_assistant.models.grounded.examples import (
    MAX_CONSTRAINTS,
    MAX_TURNS,
    Example,
    ExampleEncoder,
)
from neural_assistant.models.grounded.model import Result
from neural_assistant.models.grounded.packing import pack_examples

_SHORT_SHAPES = ((64, 32), (160, 64))  # The lengths of the history and of the constraints.
_MIN_SEQUENCES_FOR_SHORT_SHAPES = 2000  # With fewer, compiling them costs more than it saves.


class GroundedCodec:
    """Implements `Codec`, with whole dialogues packed into each training example."""

    min_refresh_interval: int | None = None

    def __init__(
        self,
        config: Config,
        vocabulary: Vocabulary,
        kb: KnowledgeBase,
        dialogues: Sequence[Dialogue] = (),
        training_schema: Schema | None = None,
    ) -> None:
        """Indexes the KB.

        Args:
            config: The model's settings.
            vocabulary: The model's vocabulary.
            kb: The corpus's KB.
            dialogues: Their own KBs, if they have any, are indexed too.
            training_schema: The tables that the model was trained on.

        Raises:
            InputError: If the KBs have no value.
        """
        self.config, self.vocabulary = config, vocabulary
        self.kb, self._records_by_kb = _merge_kbs(kb, dialogues)
        self.index = Index(self.kb, training_schema, config.categories)
        if not self.index.values:
            raise InputError("the KB is empty; the grounded model needs at least one record")
        self.kb_arrays = KBArrays.from_kb(
            self.index, vocabulary, list(self._records_by_kb.values())
        )
        shared_records = self._records_by_kb.get(id(None), np.zeros(0, np.int32))
        self._encoder = ExampleEncoder(self.index, vocabulary, config, shared_records)
        self._parse_draft = DraftParser(self.index, vocabulary)
        self.tokenizer, self.kb_item_count = self._encoder.tokenizer, len(self.index.records)
        self._max_records = 0  # Of a dialogue's own KB.
        if self._records_by_kb:
            self._max_records = max(1, *(len(self._records_by_kb[id(d.kb)]) for d in dialogues))
        # A row has four float32 arrays of its constraints by the records.
        record_count = self._max_records or round_up_to_bucket(self.kb_item_count)
        self.kb_bytes_per_row = 16 * MAX_CONSTRAINTS * record_count

    @staticmethod
    def learn_vocabulary(corpus: Corpus, config: Config) -> Vocabulary:
        """Learns subwords from the train split's text, with the KB's values removed."""
        dialogues = corpus.get_split("train")
        turns = [turn for dialogue in dialogues for turn in dialogue.turns]
        index = Index(corpus.kb if len(corpus.kb) else _merge_kbs(corpus.kb, dialogues)[0])
        return tokens.learn_vocabulary(index, turns, config.vocab_size)

    def build_decoding_arrays(self) -> KBArrays:
        """Returns `kb_arrays`, padded so that KBs of similar size share a compiled program."""
        return self.kb_arrays.pad_to_buckets()

    def _get_records(self, dialogue: Dialogue) -> np.ndarray | None:
        return self._records_by_kb[id(dialogue.kb)] if self._records_by_kb else None

    def encode_dialogues(self, dialogues: Sequence[Dialogue]) -> list[Example]:
        """Returns packed examples in which each labelled turn is a target once."""
        examples = [
            example
            for dialogue in dialogues
            for example in self._encoder.encode_dialogue(
                dialogue.turns, self._get_records(dialogue)
            )
        ]
        return pack_examples(examples, self.config.max_history)

    def encode_prompts(
        self, dialogues: Sequence[Dialogue]
    ) -> tuple[list[Example], list[Reference]]:
        """Returns a prompt and its reference output for each labelled turn."""
        prompts, references = [], []
        for dialogue in dialogues:
            messages, records = list[str](), self._get_records(dialogue)
            for turn_index, turn in enumerate(dialogue.turns):
                if (output := turn.build_output(self.config.task)) is not None:
                    prompts.append(self._encoder.encode_prompt([*messages, turn.user], records))
                    references.append(Reference(dialogue.id, turn_index, output))
                messages += [turn.user, turn.response]
        return prompts, references

    def encode_prompt(self, messages: Sequence[str]) -> Example:
        """Returns the prompt for `messages`, which end with the user's."""
        return self._encoder.encode_prompt(messages)

    def encode_answer(self, messages: Sequence[str], output: Output) -> Example:
        """Returns the prompt for `messages`, with `output` as its target."""
        turn = Turn(messages[-1], output.response, output.actions)
        return self._encoder.encode_last_turn(messages, turn)

    def get_history_labels(self, example: Example) -> list[str]:
        """Returns the text of each history token."""
        return [
            example.history_values[value].spelling
            if value >= 0
            else self.vocabulary.get_piece(token)
            for token, value, *_ in example.history.tolist()
        ]

    def get_kb_label(self, index: int) -> str:
        """Returns the name and table of the record at `index`."""
        table = self.index.tables[self.index.record_tables[index]]
        return f"{self.index.get_record_name(index)} ({table})"

    def group_by_shape(self, prompts: Sequence[Example]) -> dict[Shape, np.ndarray]:
        """Returns the prompts' indices by shape. A chat always has one shape, so compiles once."""
        full_shape = self.config.max_history, MAX_CONSTRAINTS
        is_large = len(prompts) * self.config.samples > _MIN_SEQUENCES_FOR_SHORT_SHAPES
        shapes = [shape for shape in _SHORT_SHAPES if shape[0] < full_shape[0] and is_large]
        indices = collections.defaultdict(list)
        for index, prompt in enumerate(prompts):
            fitting = (
                s for s in shapes if len(prompt.history) <= s[0] and len(prompt.items) <= s[1]
            )
            history_length, constraint_count = next(fitting, full_shape)
            indices[Shape(history_length, self.config.max_target, constraint_count)].append(index)
        return {shape: np.array(members) for shape, members in indices.items()}

    def build_dataset(self, examples: Sequence[Example], decoding: bool = False) -> GroundedDataset:
        """Returns `examples` as arrays. With `decoding`, a row has one target turn."""
        return GroundedDataset.from_examples(
            examples, 1 if decoding else MAX_TURNS, self._max_records
        )

    def select_draft(
        self,
        prompt: Example,
        result: Result,
        get_constraints: Callable[[Draft], ResponseConstraints],
    ) -> tuple[Draft, FilteredResponse, float]:
        """Selects one of a prompt's sequences by minimum Bayes risk.

        Args:
            prompt: The prompt that was decoded.
            result: The decoder's result for it.
            get_constraints: Returns what a draft's response is allowed to state.

        Returns:
            The best draft, its filtered response, and the fraction of drafts with its actions.
        """
        beams = zip(*(array.tolist() for array in (result.choices, *result.tokens)), strict=True)
        counts = result.counts.tolist()
        drafts = [self._parse_draft(beam, prompt.history_values, counts) for beam in beams]
        responses = [draft.render_response(get_constraints(draft)) for draft in drafts]
        best = mbr.select_candidate(list(map(Draft.to_candidate, drafts, responses)), self.config)
        actions = [[decoded.action for decoded in draft.actions] for draft in drafts]
        return drafts[best], responses[best], actions.count(actions[best]) / len(actions)

    def decode_output(self, prompt: Example, result: Result) -> Output:
        """Returns the output for evaluation, in which the model predicts each action's outcome."""
        draft, filtered, _ = self.select_draft(prompt, result, _build_evaluation_constraints)
        return Output(tuple(a.action for a in draft.actions if a.is_scored), filtered.response)


def _build_evaluation_constraints(draft: Draft) -> ResponseConstraints:
    """Allows claims of success, and renders each outcome value as its name in capitals."""
    names = [name.upper() for action in draft.actions for name in action.expected_value_names]
    return ResponseConstraints(outcome_values=names, allows_success_claim=True)


def _merge_kbs(
    kb: KnowledgeBase, dialogues: Sequence[Dialogue]
) -> tuple[KnowledgeBase, dict[int, np.ndarray]]:
    """Returns the union of `kb` and the dialogues' KBs, and their records by `id(dialogue.kb)`."""
    if all(dialogue.kb is None for dialogue in dialogues):
        return kb, {}
    parts = {id(None): kb} | {id(d.kb): d.kb for d in dialogues if d.kb is not None}
    tables: dict[str, list[Record]] = {}
    indices: dict[int, list[int]] = {key: [] for key in parts}
    start = 0
    for name in dict.fromkeys(name for part in parts.values() for name in part.tables):
        for key, part in parts.items():
            records = part.tables.get(name, [])
            tables.setdefault(name, []).extend(records)
            indices[key] += range(start, start := start + len(records))
    return KnowledgeBase(tables), {key: np.asarray(rows, np.int32) for key, rows in indices.items()}

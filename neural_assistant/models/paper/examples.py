"""Encodes turns as token sequences, each with the triples selected for it."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from neural_assistant.config import Config
from neural_assistant.dialogue.types import Corpus, Dialogue, Reference
from neural_assistant.dialogue.vocabulary import Vocabulary
from neural_assistant.errors import InputError
from neural_assistant.kb.knowledge_base import KnowledgeBase
from neural_assistant.models.paper.selection import DEFAULT_ORACLE_SIZE, Oracle, WeakLabeller

_EMPTY = np.zeros(0, np.int32)


class Example(NamedTuple):
    """One turn: its history and target as token ids, and its triple indices."""

    history: np.ndarray
    target: np.ndarray = _EMPTY
    actions_known: bool = True
    items: np.ndarray = _EMPTY  # Triples that only this example attends to.
    positives: np.ndarray = _EMPTY  # Triples that distant supervision labels as relevant.


def learn_vocabulary(corpus: Corpus, config: Config) -> Vocabulary:
    """Learns subwords from the train split and the KB. Each phrase of the KB counts once."""

    def generate_texts() -> Iterator[str]:
        yield from dict.fromkeys(phrase for triple in corpus.kb for phrase in triple)
        for dialogue in corpus.get_split("train"):
            for turn in dialogue.turns:
                yield from (turn.user, turn.response)
                output = turn.build_output(config.task)
                for name, arguments in output.actions if output else ():
                    yield " ".join([name, *arguments, *arguments.values()])

    return Vocabulary.learn_subwords(generate_texts(), config.vocab_size)


def make_examples(
    dialogues: Sequence[Dialogue], kb: KnowledgeBase, vocabulary: Vocabulary, config: Config
) -> tuple[list[Example], list[Reference]]:
    """Encodes each turn that has labels for `config.task`.

    Args:
        dialogues: The dialogues of a split.
        kb: The KB from which `config.kb_mode` selects each example's triples.
        vocabulary: The model's vocabulary.
        config: The task, the KB setting and the maximum lengths.

    Returns:
        The examples, and their reference outputs.

    Raises:
        InputError: If no turn has labels for the task.
    """
    setting = config.kb
    attends_to_positives = setting.mode in ("weak", "sampled")
    labeller = WeakLabeller(kb) if attends_to_positives or config.alpha < 1 else None
    oracle = Oracle(kb, setting.size or DEFAULT_ORACLE_SIZE) if setting.mode == "oracle" else None
    examples, references = [], []
    for dialogue in dialogues:
        texts = [text for turn in dialogue.turns for text in (turn.user, turn.response)]
        histories = list(encode_histories(texts, vocabulary, config.max_history))
        selected = list(oracle(dialogue)) if oracle else [_EMPTY] * len(histories)
        for turn_index, turn in enumerate(dialogue.turns):
            output = turn.build_output(config.task)
            if output is None:
                continue
            target = np.array(vocabulary.encode_output(output)[: config.max_target], np.int32)
            positives = labeller(output) if labeller else _EMPTY
            items = positives[: setting.size] if attends_to_positives else selected[turn_index]
            actions_known = turn.actions is not None
            examples.append(Example(histories[turn_index], target, actions_known, items, positives))
            references.append(Reference(dialogue.id, turn_index, output))
    if not examples:
        raise InputError(f"no turn of the split has labels for task={config.task}")
    return examples, references


def encode_histories(
    messages: Sequence[str], vocabulary: Vocabulary, max_length: int
) -> Iterator[np.ndarray]:
    """Yields the last `max_length` tokens of the history up to each of the user's messages."""
    encoded = [vocabulary.encode_message(text, index) for index, text in enumerate(messages)]
    tokens = np.array([token for message in encoded for token in message], np.int32)
    for end in np.cumsum([len(message) for message in encoded], dtype=int)[::2]:
        yield tokens[max(end - max_length, 0) : end]

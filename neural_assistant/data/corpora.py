"""Loads the corpus that `--data` names, and prepares it for training or scoring."""

import dataclasses
from collections.abc import Collection, Sequence

from etils import epath

from neural_assistant.config import BENCHMARKS, CORPORA, Config
from neural_assistant.data import chats, multiwoz
from neural_assistant.data.benchmarks import corpus as benchmarks
from neural_assistant.dialogue.types import Corpus, Dialogue
from neural_assistant.errors import InputError
from neural_assistant.kb.knowledge_base import KnowledgeBase
from neural_assistant.town.generator import dialogues as town

# For each benchmark, the corpora whose train splits contain its test dialogues.
_CONTAMINATING_CORPORA = {"camrest": ("multiwoz", "multiwoz_single_domain")}


def load_corpus(config: Config) -> Corpus:
    """Loads or generates a corpus.

    Args:
        config: Supplies `data`, `data_dir`, `kb_path` and `encoding`.

    Returns:
        The corpus.
    """
    if config.data not in CORPORA:
        if not epath.Path(config.data).exists():
            known = ", ".join(CORPORA)
            raise InputError(
                f"data is {config.data!r}, which is neither a file nor one of: {known}"
            )
        kb = KnowledgeBase.load(config.kb_path, config.encoding) if config.kb_path else None
        return chats.load(config.data, kb, config.encoding)
    if config.data == "town":
        return town.generate_corpus()
    if config.data in BENCHMARKS:
        return benchmarks.load_benchmark(config.data, config.data_dir, config.encoding)
    if config.data_dir:
        return multiwoz.load_multiwoz(config.data_dir)
    from neural_assistant.data.multiwoz import builder  # TFDS takes seconds to import.

    return builder.download_corpus()


def check_contamination(data: str, trained_on: Collection[str], model: object) -> None:
    """Raises `InputError` if a model was trained on a corpus's test dialogues.

    Args:
        data: The name of the corpus to train on or to score.
        trained_on: The names of the corpora that the model was trained on.
        model: Identifies the model in the error message.
    """
    contaminating = [name for name in _CONTAMINATING_CORPORA.get(data, ()) if name in trained_on]
    if contaminating:
        raise InputError(
            f"{model} has trained on {contaminating[0]}, which holds the test dialogues of {data}; "
            f"train on {data} with no start_from"
        )


def select_scoring_dialogues(corpus: Corpus, split: str, config: Config) -> Sequence[Dialogue]:
    """Selects the dialogues to score.

    Args:
        corpus: The loaded corpus.
        split: The split's name.
        config: Supplies `whole_kb`.

    Returns:
        The split's dialogues, without their own KBs if `whole_kb` is set.
    """
    dialogues = corpus.get_split(split)
    return remove_dialogue_kbs(dialogues) if config.whole_kb else dialogues


def apply_whole_kb(corpus: Corpus, config: Config) -> Corpus:
    """Returns `corpus`, without its dialogues' own KBs if `config.whole_kb` is set."""
    if not config.whole_kb:
        return corpus
    splits = {name: remove_dialogue_kbs(dialogues) for name, dialogues in corpus.splits.items()}
    return dataclasses.replace(corpus, splits=splits)


def remove_dialogue_kbs(dialogues: Sequence[Dialogue]) -> list[Dialogue]:
    """Returns copies of `dialogues` that read the corpus's KB."""
    return [dialogue._replace(kb=None) for dialogue in dialogues]

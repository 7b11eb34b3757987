"""Generates whole dialogues and corpora from a KB with MultiWOZ's columns."""

import itertools
import random
from collections.abc import Sequence

from neural_assistant.dialogue.types import Corpus, Dialogue, Turn
from neural_assistant.kb.knowledge_base import KnowledgeBase, Record
from neural_assistant.town import tables
from neural_assistant.town.generator import bookings, enquiries, responses, searches
from neural_assistant.town.generator.conversation import Conversation
from neural_assistant.town.generator.record_index import RecordIndex

_SPLIT_SIZES = {"train": 3000, "dev": 60, "test": 150}
_TOPIC_WEIGHTS = {"restaurant": 27, "hotel": 33, "attraction": 16, "train": 19, "taxi": 5}
_MAX_TURNS = 6
_KB_COPY_COUNT = 12
_CATEGORICAL_COLUMNS = ("area", "food", "internet", "parking", "pricerange", "stars", "type")


def generate_dialogues(kb: KnowledgeBase, count: int, seed: int) -> list[Dialogue]:
    """Generates dialogues.

    Args:
        kb: A KB with MultiWOZ's restaurant, hotel, attraction and train tables.
        count: The number of dialogues.
        seed: The random seed.

    Returns:
        Dialogues whose sequences of user messages are distinct.
    """
    index, rng = RecordIndex(kb), random.Random(seed)
    distinct: dict[tuple[str, ...], tuple[Turn, ...]] = {}
    while len(distinct) < count:
        turns = _generate_turns(Conversation(index, rng))
        distinct.setdefault(tuple(turn.user for turn in turns), turns)
    return [Dialogue(f"town-{seed}-{n}", turns) for n, turns in enumerate(distinct.values())]


def generate_corpus(seed: int = 0) -> Corpus:
    """Generates a town and dialogues about it.

    Args:
        seed: The random seed.

    Returns:
        A corpus whose splits share the KB but no dialogue.
    """
    kb = tables.generate_town(seed)
    remaining = iter(generate_dialogues(kb, sum(_SPLIT_SIZES.values()), seed))
    splits = {
        split: list(itertools.islice(remaining, size)) for split, size in _SPLIT_SIZES.items()
    }
    return Corpus("town", splits, kb, synthetic=True)


def _generate_turns(conversation: Conversation) -> tuple[Turn, ...]:
    topics = dict(_TOPIC_WEIGHTS)
    while True:
        topic = conversation.rng.choices(list(topics), list(topics.values()))[0]
        del topics[topic]
        _add_topic_turns(conversation, topic)
        if not topics or len(conversation.turns) > 3 or not conversation.sample_bool(0.3):
            break
        conversation.opener = "also"
    if conversation.sample_bool(0.2):
        conversation.opener = ""
        conversation.add_turn(
            conversation.user.render_rule("farewell"),
            responses.render_rule(conversation.rng, "farewell"),
        )
    return tuple(conversation.turns[:_MAX_TURNS])


def _add_topic_turns(conversation: Conversation, topic: str) -> None:
    if topic == "taxi":
        bookings.add_taxi_booking(conversation)
        return
    if topic == "train" or conversation.sample_bool(0.52):
        searches.add_search(conversation, topic)
    elif topic in bookings.ARGUMENTS and conversation.sample_bool(0.13):
        bookings.add_named_booking(conversation, topic)
    else:
        enquiries.add_named_questions(conversation, topic)
    if topic in conversation.focus and conversation.sample_bool(0.45):
        enquiries.add_follow_up_questions(conversation, topic)
    bookable = topic in bookings.ARGUMENTS and topic not in conversation.bookings
    if bookable and topic in conversation.focus and conversation.sample_bool(0.3):
        bookings.add_booking(conversation, topic)


def generate_practice_dialogues(kb: KnowledgeBase, count: int, seed: int) -> list[Dialogue]:
    """Generates dialogues over copies of `kb` whose categorical values are resampled uniformly.

    In MultiWOZ nearly every hotel has parking, so a model could answer without reading the KB.

    Args:
        kb: A KB with MultiWOZ's restaurant, hotel, attraction and train tables.
        count: The number of dialogues.
        seed: The random seed.

    Returns:
        The dialogues, each with its copy of the KB.
    """
    rng, dialogues = random.Random(seed), []
    for copy_index in range(_KB_COPY_COUNT):
        kb_copy = KnowledgeBase(
            {name: _resample_categories(rows, rng) for name, rows in kb.tables.items()}
        )
        generated = generate_dialogues(
            kb_copy, (count + copy_index) // _KB_COPY_COUNT, seed * _KB_COPY_COUNT + copy_index
        )
        dialogues += [dialogue._replace(kb=kb_copy) for dialogue in generated]
    return dialogues


def _resample_categories(rows: Sequence[Record], rng: random.Random) -> list[Record]:
    column_values = {c: sorted({row[c] for row in rows if c in row}) for c in _CATEGORICAL_COLUMNS}
    return [
        {**row, **{c: rng.choice(column_values[c]) for c in column_values if c in row}}
        for row in rows
    ]

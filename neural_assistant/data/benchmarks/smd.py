"""Converts SMD's original JSON (Eric et al. 2017) to the GLMP format."""

import itertools
import re
from collections.abc import Iterator, Mapping, Set
from typing import Any

from neural_assistant.data.benchmarks import tokenization
from neural_assistant.data.benchmarks.glmp import Entry, Exchange, FactLine
from neural_assistant.errors import InputError
from neural_assistant.formats.files import Readable, read_json
from neural_assistant.kb.values import DAYS

_FORECAST = re.compile(r"(.+), low of (\w+), high of (\w+)")
_SUBJECT_COLUMNS = {"navigate": "poi", "schedule": "event", "weather": "location"}


def read_entries(path: Readable, split: str, entities: Set[str]) -> list[Entry]:
    """Reads a split, omitting unanswered last messages and dialogues with no response.

    Args:
        path: The JSON file.
        split: The prefix of the dialogue ids.
        entities: The global entity list.

    Returns:
        One entry per dialogue.
    """
    tokenizer = tokenization.EntityTokenizer(tokenization.normalize_smd_text, entities)
    entries = []
    for index, raw in enumerate(read_json(path)):
        try:
            entries.append(_build_entry(f"{split}-{index}", raw, tokenizer, entities))
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise InputError(f"{path}: item {index} is not an SMD dialogue ({error!r})") from error
    return [entry for entry in entries if entry.exchanges]


def _build_entry(
    dialogue_id: str, raw: Any, tokenizer: tokenization.EntityTokenizer, entities: Set[str]
) -> Entry:
    domain = raw["scenario"]["task"]["intent"]
    items = raw["scenario"]["kb"]["items"] or ()
    facts = [
        fact for item in items for fact in _extract_facts(item, _SUBJECT_COLUMNS[domain], tokenizer)
    ]
    entry = Entry(dialogue_id, domain, list(dict.fromkeys(facts)), [])
    tokenizer = tokenizer.extend_entities(entry.collect_values())
    known_entities = entities | entry.collect_values()
    messages = [
        tokenizer(" ".join(turn["data"]["utterance"] for turn in speaker_turns))
        for _, speaker_turns in itertools.groupby(raw["dialogue"], lambda turn: turn["turn"])
    ]
    exchanges = [
        Exchange(user, system, frozenset(system.split()).intersection(known_entities))
        for user, system in zip(messages[::2], messages[1::2], strict=False)
        if user and system
    ]
    return entry._replace(exchanges=exchanges)


def _extract_facts(
    item: Mapping[str, str], subject_column: str, tokenizer: tokenization.EntityTokenizer
) -> Iterator[FactLine]:
    def tokenize_value(value: str) -> str:
        return tokenization.join_words(tokenizer(value))

    subject = tokenize_value(item[subject_column])
    if "today" in item:
        yield "today", item["today"]
    for day in filter(item.__contains__, DAYS):
        _, forecast, low, high, _ = _FORECAST.split(item[day])
        yield subject, day, tokenize_value(forecast)
        yield from ((subject, day, "low", low.lower()), (subject, day, "high", high.lower()))
    for column, value in item.items():
        if column not in (subject_column, "today", *DAYS) and value != "-":
            yield subject, column, tokenize_value(value)

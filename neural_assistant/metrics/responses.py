"""BLEU, Action F1, Entity F1 and invented codes. docs/metrics.md defines each."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

from neural_assistant.dialogue.text import tokenize_words
from neural_assistant.dialogue.types import Action, Output
from neural_assistant.kb.index import Index
from neural_assistant.kb.knowledge_base import KnowledgeBase
from neural_assistant.metrics.statistics import (
    Tally,
    tally_bleu,
    tally_count,
    tally_micro_f1,
    tally_percentage,
)

Entity = tuple[str, ...]

_LOOKUP_COLUMNS = ("address", "phone", "postcode", "trainID")
_DESCRIPTIVE_COLUMNS = (
    *("name", "type", "area", "food", "pricerange", "entrance fee", "department"),
    *("departure", "destination", "day", "leaveAt", "arriveBy", "duration", "price"),
)
_STOP_WORDS = ("?", "free", "hotel", "restaurant")
# A train id, postcode or landline. Numbers that start with 07 belong to taxis, which have no table.
_MULTIWOZ_CODE = re.compile(r"tr\d+|[a-z]{2}\d{2,3}[a-z]{2}|(?!07)\d{9,12}")
_GENERIC_CODE = re.compile(r"^(?=\w{5})\w*(?:[a-z]\d|\d[a-z]|\d{7})\w*$")


class EntityMatcher:
    """Finds a KB's values in text, left to right, by longest match."""

    def __init__(self, kb: KnowledgeBase, use_multiwoz_entities: bool = True) -> None:
        """Indexes the KB's entities.

        Args:
            kb: The KB.
            use_multiwoz_entities: Whether to use MultiWOZ's fixed columns, or else every KB value.
        """

        def collect_entities(columns: Sequence[str]) -> set[Entity]:
            cells = (row.get(c) for rows in kb.tables.values() for row in rows for c in columns)
            return set(map(tokenize_words, {cell for cell in cells if isinstance(cell, str)}))

        if use_multiwoz_entities:
            self.lookups = collect_entities(_LOOKUP_COLUMNS)
            ratings = {tokenize_words(f"{stars} star") for stars in range(6)}
            self.values = self.lookups | collect_entities(_DESCRIPTIVE_COLUMNS) | ratings
        else:
            index = Index(kb)
            texts = [value for value in index.values if value.key not in index.unlinked_keys]
            self.values = {tokenize_words(value.spelling) for value in texts}
            self.lookups = {
                tokenize_words(v.spelling) for v in texts if _GENERIC_CODE.search(v.key)
            }
        self.values -= {(word,) for word in _STOP_WORDS}
        self._prefixes = {entity[: n + 1] for entity in self.values for n in range(len(entity))}

    def find_entities(self, tokens: tuple[str, ...]) -> set[Entity]:
        """Finds the entities in a text.

        Args:
            tokens: The text's words.

        Returns:
            The words of each entity found.
        """
        matches, start = set(), 0
        while start < len(tokens):
            longest: Entity = ()
            end = start + 1
            while end <= len(tokens) and (phrase := tokens[start:end]) in self._prefixes:
                longest, end = phrase if phrase in self.values else longest, end + 1
            matches.add(longest)
            start += len(longest) or 1
        return matches - {()}


def tally_metrics(
    task: str,
    predictions: Sequence[Output],
    references: Sequence[Output],
    kb: KnowledgeBase,
    use_multiwoz_entities: bool = True,
) -> dict[str, Tally]:
    """Computes the per-turn statistics of a task's metrics.

    Args:
        task: "response" or "belief".
        predictions: A model's output for each turn.
        references: The expected output for each turn.
        kb: The source of the entities.
        use_multiwoz_entities: As in `EntityMatcher`.

    Returns:
        Statistics by metric name. All are percentages except the counts `turns` and `codes_said`.
    """
    pairs = list(zip(predictions, references, strict=True))
    turns = tally_count(1 for _ in pairs)
    slots_f1 = tally_micro_f1(
        (_collect_slots(predicted.actions), _collect_slots(expected.actions))
        for predicted, expected in pairs
    )
    if task == "belief":
        return {"turns": turns, "belief_f1": slots_f1}

    entities = EntityMatcher(kb, use_multiwoz_entities)
    token_pairs = [
        (tokenize_words(predicted.response), tokenize_words(expected.response))
        for predicted, expected in pairs
    ]
    entity_pairs = [
        (entities.find_entities(predicted), entities.find_entities(expected))
        for predicted, expected in token_pairs
    ]
    code_pattern = _MULTIWOZ_CODE if use_multiwoz_entities else _GENERIC_CODE
    codes = [list(filter(code_pattern.fullmatch, predicted)) for predicted, _ in token_pairs]
    code_sources = (e for e in entities.values if not use_multiwoz_entities or len(e) == 1)
    known_codes = {word for entity in code_sources for word in entity}
    lookups = entities.lookups
    return {
        "turns": turns,
        "bleu": tally_bleu(
            (predicted.response, expected.response) for predicted, expected in pairs
        ),
        "action_f1": slots_f1,
        "entity_f1": tally_micro_f1(entity_pairs),
        "entity_f1_entity_turns": tally_micro_f1(
            (predicted if expected else expected, expected) for predicted, expected in entity_pairs
        ),
        "lookup_f1": tally_micro_f1(
            (predicted & lookups, expected & lookups) for predicted, expected in entity_pairs
        ),
        "codes_said": tally_count(map(len, codes)),
        "invented_percent": tally_percentage(
            (sum(c not in known_codes for c in turn_codes), len(turn_codes)) for turn_codes in codes
        ),
    }


def _collect_slots(actions: Iterable[Action]) -> set[Any]:
    """Returns (action, slot, value) items. An action with no arguments counts as one item."""
    return {
        (name.lower(), slot.lower(), tokenize_words(value))
        for name, arguments in actions
        for slot, value in arguments.items() or [("", "")]
    }

"""Selects triples with a turn's labels: weak positives, and the oracle's records. Both leak."""

import collections
from collections.abc import Iterator

import numpy as np

from neural_assistant.dialogue.text import tokenize_words
from neural_assistant.dialogue.types import Dialogue, Output
from neural_assistant.kb.knowledge_base import KnowledgeBase, find_name_column, format_value

MAX_TRIPLES_PER_WORD = 50
DEFAULT_ORACLE_SIZE = 48
# Slots that bound a time, with the sign of an acceptable record's distance from the bound.
_BOUND_SIGNS = {"leaveat": 1, "arriveby": -1}
_EMPTY = np.zeros(0, np.int32)


class WeakLabeller:
    """Section 2.2: a triple is positive if a word of its subject or object is in the target.

    Words in more than `MAX_TRIPLES_PER_WORD` triples are ignored, or "minutes" would make every
    train positive.
    """

    def __init__(self, kb: KnowledgeBase) -> None:
        index = collections.defaultdict(list)
        for triple_index, triple in enumerate(kb):
            for word in {*tokenize_words(triple.subject), *tokenize_words(triple.object)}:
                index[word].append(triple_index)
        self._index = {
            word: indices
            for word, indices in index.items()
            if len(indices) <= MAX_TRIPLES_PER_WORD and word[0].isalnum()
        }

    def __call__(self, target: Output) -> np.ndarray:
        """Returns the indices of the positive triples, those of the rarest words first."""
        values = [value for action in target.actions for value in action.arguments.values()]
        shared_words = self._index.keys() & tokenize_words(" , ".join([*values, target.response]))
        by_rarity = sorted(shared_words, key=lambda word: (len(self._index[word]), word))
        unique = dict.fromkeys(
            triple_index for word in by_rarity for triple_index in self._index[word]
        )
        return np.fromiter(unique, np.int32, len(unique))


class Oracle:
    """Selects records with the gold belief state. It does not use the response.

    The turn's domain is the one whose slots changed last. Its booked and named records come
    first, then those that satisfy every constraint, the nearest in time first.
    """

    def __init__(self, kb: KnowledgeBase, max_triples: int) -> None:
        self._spans, self._max_triples = kb.spans, max_triples
        self._columns: dict[str, dict[str, np.ndarray]] = {}
        self._name_columns = {
            name: find_name_column(rows).lower() for name, rows in kb.tables.items()
        }
        for name, rows in kb.tables.items():
            self._columns[name] = {
                field.lower(): np.array(
                    [_normalise_value(field, format_value(r.get(field))) for r in rows]
                )
                for field in {field for row in rows for field in row}
            }

    def __call__(self, dialogue: Dialogue) -> Iterator[np.ndarray]:
        """Yields the indices of each turn's triples."""
        domain = ""
        previous: dict[str, dict[str, str]] = {}
        for turn in dialogue.turns:
            state = dict(turn.state or ())
            changed = [name for name in state if state[name] != previous.get(name)]
            domain, previous = changed[-1] if changed else domain, state
            if not self._columns.get(domain):
                yield _EMPTY
                continue
            rows = self._select_rows(domain, state.get(domain, {}), turn.booked)
            triples = [triple_index for row in rows for triple_index in self._spans[domain][row]]
            yield np.array(triples[: self._max_triples], np.int32)

    def _select_rows(self, table: str, slots: dict[str, str], booked: tuple[str, ...]) -> list[int]:
        columns, name_column = self._columns[table], self._name_columns[table]
        matches = np.ones(len(columns[name_column]), bool)
        distance = np.zeros(len(matches))
        for slot, text in slots.items():
            if slot not in columns or text == "dontcare":
                continue
            value = _normalise_value(slot, text)
            if slot not in _BOUND_SIGNS:
                matches &= columns[slot] == value
            elif not np.isnan(value):
                margin = _BOUND_SIGNS[slot] * (columns[slot] - value)
                matches &= margin >= 0
                distance += margin
        names = [*reversed(booked), *filter(None, [slots.get(name_column)])]
        named_rows = [
            np.flatnonzero(columns[name_column] == _normalise_value(name_column, name))
            for name in names
        ]
        matching_rows = np.flatnonzero(matches)
        matching_rows = matching_rows[np.argsort(distance[matching_rows], kind="stable")][
            : self._max_triples
        ]
        return list(dict.fromkeys(np.concatenate([*named_rows, matching_rows]).tolist()))


def _normalise_value(field: str, text: str) -> str | float:
    """Returns a time bound in minutes, or NaN; other text without spaces or a leading "the"."""
    if field.lower() not in _BOUND_SIGNS:
        return "".join(tokenize_words(text.lower().removeprefix("the ")))
    hours, _, minutes = text.partition(":")
    return 60.0 * int(hours) + int(minutes) if hours.isdecimal() and minutes.isdecimal() else np.nan

"""Parses decoded tokens into a draft: its actions, and a response template with slots."""

import itertools
from collections.abc import Container, Mapping, Sequence
from typing import NamedTuple

from neural_assistant.dialogue.types import Action, Fact
from neural_assistant.dialogue.vocabulary import (
    ACTION,
    ARGUMENT,
    END,
    PAD,
    RESPONSE,
    VALUE,
    Vocabulary,
)
from neural_assistant.kb.index import Index
from neural_assistant.kb.values import Kind, Value
from neural_assistant.models.grounded.drafts import (
    FIRST_SLOT,
    SLOT_PATTERN,
    DecodedAction,
    Draft,
    Slot,
)
from neural_assistant.models.grounded.tokens import (
    FAILED,
    FIRST_WORD_ID,
    INEXACT,
    OUTCOME_VALUE,
    PENDING,
    SUCCEEDED,
    UNSCORED,
)

HistoryValues = Mapping[int, Value]


class _Token(NamedTuple):
    choice: int
    id: int
    value: int
    record: int
    column: int
    confidence: float


class DraftParser:
    """Parses the model's output, dropping parts that are misplaced or unfinished."""

    def __init__(self, index: Index, vocabulary: Vocabulary) -> None:
        self._index, self._vocabulary = index, vocabulary

    def __call__(
        self,
        decoded: Sequence[Sequence[float]],
        history_values: HistoryValues,
        counts: Sequence[float],
    ) -> Draft:
        """Parses one sequence.

        Args:
            decoded: The sequence's choices, and then each field of its decoded tokens.
            history_values: The history's values by index.
            counts: The number of matching records in each table.

        Returns:
            The draft.
        """
        tokens = list(
            itertools.takewhile(
                lambda token: token.choice not in (END, PAD),
                map(_Token._make, list(zip(*decoded, strict=True))[:-1]),
            )
        )
        split = next((n for n, token in enumerate(tokens) if token.id == RESPONSE), len(tokens))
        actions = [
            action
            for part in _split_before(tokens[:split], (ACTION, UNSCORED))[1:]
            if (action := self._parse_action(part, history_values))
        ]
        response, columns = tokens[split + 1 :], self._index.columns
        tables_read = [columns[t.column].table for t in response if t.column >= len(counts)]
        # An action has each time on the 24-hour clock, and a response as the KB writes it.
        kb_values = self._index.values
        times = {
            n: kb_values[n]
            for n, v in history_values.items()
            if v.kind == Kind.TIME and n < len(kb_values)
        }
        template, slots = self._build_template(response, {**history_values, **times})
        return Draft(actions, template, slots, not all(counts[table] for table in tables_read))

    def _parse_action(
        self, tokens: list[_Token], history_values: HistoryValues
    ) -> DecodedAction | None:
        call, *outcomes = _split_before(tokens, (PENDING, FAILED, SUCCEEDED))
        name, *pairs = _split_before(call, (ARGUMENT,))
        arguments, filled = {}, list[Slot]()
        for slot, *values in (_split_before(pair, (VALUE,)) for pair in pairs):
            template, slots = self._build_template(values[0] if values else [], history_values)
            if template and all(slot.value for slot in slots):
                filled += slots
                spellings = {
                    FIRST_SLOT + n: s.value.spelling for n, s in enumerate(slots) if s.value
                }
                arguments[self._decode_words(slot)] = template.translate(spellings)
        value_names = _split_before(outcomes[0], (ARGUMENT,))[1:] if outcomes else []
        return (
            DecodedAction(
                Action(self._decode_words(name), arguments),
                call[0].id == ACTION,
                [token.choice for token in call],
                list(map(self._decode_words, value_names)),
                [slot.value.key for slot in filled if slot.value and not slot.fact],
                any(slot.fact.weight < 0.9 for slot in filled if slot.fact),
            )
            if self._decode_words(name)
            else None
        )

    def _decode_words(self, tokens: Sequence[_Token]) -> str:
        return self._vocabulary.decode_tokens(
            token.id for token in tokens if token.id >= FIRST_WORD_ID
        )

    def _build_template(
        self, tokens: Sequence[_Token], history_values: HistoryValues
    ) -> tuple[str, list[Slot]]:
        ids: list[int] = []
        slots: list[Slot] = []
        for token in tokens:
            if token.id >= FIRST_WORD_ID:
                ids.append(token.id)
            elif token.id >= OUTCOME_VALUE or token.column >= 0:
                ids += self._vocabulary.encode_text(chr(FIRST_SLOT + len(slots)))
                slots.append(self._parse_slot(token, history_values))
        template = self._vocabulary.decode_tokens(ids)
        # Reject byte tokens that decode to a slot's character.
        return (template, slots) if len(SLOT_PATTERN.findall(template)) == len(slots) else ("", [])

    def _parse_slot(self, token: _Token, history_values: HistoryValues) -> Slot:
        index = self._index
        if OUTCOME_VALUE <= token.id < INEXACT:
            return Slot(outcome_index=token.id - OUTCOME_VALUE)
        if 0 <= token.column < len(index.tables):
            count = str(token.record)
            fact = Fact(index.tables[token.column], "matches", count, 1.0)
            return Slot(Value(Kind.NUMBER, f"#{float(count)}", count), fact=fact, is_count=True)
        if token.value < 0:
            return Slot()
        if token.record < 0:  # A copy. The 3 of "3 tickets" is not spelled as a price of 3.00 is.
            value = history_values[token.value]
            keeps_user_spelling = value.kind != Kind.AMOUNT or token.value >= len(index.values)
            return Slot(value if keeps_user_spelling else index.values[token.value])
        value = index.values[token.value]
        name_column = index.name_columns[index.record_tables[token.record]]
        column = index.columns[token.column].name if token.column >= 0 else name_column
        value = value._replace(spelling=index.get_cell_text(token.record, column))
        fact = Fact(index.get_record_name(token.record), column, value.spelling, token.confidence)
        return Slot(value, fact=fact, is_new=token.value not in history_values)


def _split_before(tokens: Sequence[_Token], markers: Container[int]) -> list[list[_Token]]:
    parts: list[list[_Token]] = [[]]
    for token in tokens:
        if token.id in markers:
            parts.append([])
        parts[-1].append(token)
    return parts

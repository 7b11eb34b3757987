"""Tokenizes messages and outputs. Each linked value is one token that masks its text."""

import collections
import functools
import re
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from neural_assistant.dialogue.types import Outcome, Turn
from neural_assistant.dialogue.vocabulary import ACTION, ARGUMENT, END, RESPONSE, VALUE, Vocabulary
from neural_assistant.errors import InputError
from neural_assistant.kb.index import Index
from neural_assistant.kb.linking import Linker
from neural_assistant.kb.values import Kind, Value, split_folded_words

MAX_OUTCOME_VALUES = 6  # For each turn.
_CONTROL_TOKENS = (
    *("<unscored>", "<pending>", "<failed>", "<succeeded>"),
    *(f"<given {n}>" for n in range(MAX_OUTCOME_VALUES)),
    "<inexact>",
    *(f"<{kind.name.lower()}>" for kind in Kind),
)
UNSCORED, PENDING, FAILED, SUCCEEDED, OUTCOME_VALUE = range(RESPONSE + 1, RESPONSE + 6)
INEXACT = OUTCOME_VALUE + MAX_OUTCOME_VALUES  # A KB value that is misspelled or truncated.
FIRST_KIND_ID = INEXACT + 1  # A value's token ID is FIRST_KIND_ID + its kind.
FIRST_WORD_ID = FIRST_KIND_ID + len(Kind)

_COMMON_WORD_COUNT = 700
_SAMPLE_SIZE = 20_000  # Messages sampled to find the common words.


class Token(NamedTuple):
    """A token ID, and the value that it masks."""

    id: int
    value: Value | None = None


class Tokenizer:
    """Encodes text with a vocabulary, masking the values that `linker` finds."""

    def __init__(self, index: Index, vocabulary: Vocabulary) -> None:
        if vocabulary.get_piece(UNSCORED) != _CONTROL_TOKENS[0]:
            raise InputError("the grounded model requires start_from to be a grounded run too")
        self._vocabulary = vocabulary
        self.linker = Linker(index, lambda word: len(vocabulary.encode_text(word)) == 1)
        self.encode_text = functools.lru_cache(2**12)(self._encode_text)

    def _encode_text(self, text: str, allowed: frozenset[int] | None) -> list[Token]:
        tokens: list[Token] = []
        offset = 0
        for start, end, value, exact in self.linker(text, allowed):
            tokens += self._encode_subwords(text[offset:start], joined=offset > 0)
            tokens.append(Token(FIRST_KIND_ID + value.kind if exact else INEXACT, value))
            offset = end
        return tokens + self._encode_subwords(text[offset:], joined=offset > 0)

    def _encode_subwords(self, text: str, joined: bool = False) -> list[Token]:
        return list(map(Token, self._vocabulary.encode_text(text, joined))) if text else []

    def encode_output(
        self, turn: Turn, history_keys: Container[str], allowed: frozenset[int] | None
    ) -> list[Token]:
        """Encodes a turn's calls, and then its response.

        Args:
            turn: The turn.
            history_keys: The keys of the values in the history, which the model can copy.
            allowed: The indices of the KB values to link. None allows all.

        Returns:
            The target tokens.
        """
        tokens: list[Token] = []
        outcome_values: list[str] = []
        for action, outcome, is_scored in turn.get_calls():
            tokens += [
                Token(ACTION if is_scored else UNSCORED),
                *self._encode_subwords(action.name),
            ]
            for slot, text in action.arguments.items():
                value = self.encode_text(text, allowed)
                if any(v and v.kind != Kind.TEXT and v.key not in history_keys for _, v in value):
                    value = self._encode_subwords(text)  # Not copyable, like the 1 of "just me".
                tokens += [Token(ARGUMENT), *self._encode_subwords(slot), Token(VALUE), *value]
            tokens += map(Token, self._encode_outcome(outcome, outcome_values))
        tokens.append(Token(RESPONSE))
        for part_index, part in enumerate(_split_at_outcome_values(turn.response, outcome_values)):
            if part_index % 2:
                tokens.append(Token(OUTCOME_VALUE + outcome_values.index(part)))
            else:
                joined = part_index > 0 and not part[:1].isalnum() and not part[:1].isspace()
                tokens += self._encode_subwords(part[:1], True) if joined else []
                tokens += self.encode_text(part[joined:], allowed)
        exact = [
            Token(FIRST_KIND_ID + Kind.TEXT, t.value) if t.id == INEXACT else t for t in tokens
        ]
        return [*exact, Token(END)]

    def _encode_outcome(self, outcome: Outcome | None, outcome_values: list[str]) -> list[int]:
        """Encodes the status and the value names, and appends the values to `outcome_values`."""
        if outcome is None:
            return [PENDING]
        ids = [SUCCEEDED if outcome.succeeded else FAILED]
        capacity = MAX_OUTCOME_VALUES - len(outcome_values)
        for name, text in sorted(outcome.values.items())[:capacity]:
            ids += [ARGUMENT, *self._vocabulary.encode_text(name)]
            outcome_values.append(text)
        return ids


def _split_at_outcome_values(text: str, outcome_values: Sequence[str]) -> list[str]:
    """Splits `text` into parts, of which those at odd indices are in `outcome_values`."""
    pattern = "|".join(map(re.escape, sorted(filter(None, outcome_values), key=len, reverse=True)))
    return re.split(rf"(?<!\w)({pattern})(?!\w)", text) if pattern else [text]


def learn_vocabulary(index: Index, turns: Sequence[Turn], size: int) -> Vocabulary:
    """Learns subwords from the text that remains when values are removed.

    Args:
        index: The KB's index.
        turns: The training turns.
        size: The maximum vocabulary size.

    Returns:
        The vocabulary.
    """
    messages = [text for turn in turns for text in (turn.user, turn.response)]
    sample = _remove_values(
        messages[:: 1 + len(messages) // _SAMPLE_SIZE], index, common_words=None
    )
    counts = collections.Counter(word for text in sample for word in split_folded_words(text))
    common_words = dict(counts.most_common(_COMMON_WORD_COUNT))
    names = [
        " ".join([action.name, *action.arguments, *(outcome.values if outcome else ())])
        for turn in turns
        for action, outcome, _ in turn.get_calls()
    ]
    texts = _remove_values(
        messages[:: 1 + len(messages) // (3 * _SAMPLE_SIZE)], index, common_words
    )
    return Vocabulary.learn_subwords([*texts, *names], size, _CONTROL_TOKENS)


def _remove_values(
    messages: Iterable[str], index: Index, common_words: Mapping[str, int] | None
) -> Iterator[str]:
    linker = Linker(index, lambda word: common_words is None or word in common_words)
    for text in messages:
        boundaries = [
            0,
            *(boundary for mention in linker(text) for boundary in mention[:2]),
            len(text),
        ]
        yield " ".join(
            text[start:end] for start, end in zip(boundaries[::2], boundaries[1::2], strict=True)
        )

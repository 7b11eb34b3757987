"""Encodes dialogues as examples for the grounded model."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from neural_assistant.config import Config
from neural_assistant.dialogue.types import Turn
from neural_assistant.dialogue.vocabulary import RESPONSE, SYSTEM, USER, Vocabulary
from neural_assistant.kb.index import ColumnType, Index
from neural_assistant.kb.values import Kind, Value
from neural_assistant.models.grounded.arrays import MAX_COLUMNS_PER_VALUE, Comparison
from neural_assistant.models.grounded.tokens import Token, Tokenizer

MAX_TURNS = 16  # Target turns in a row.
MAX_CONSTRAINTS = 96  # The latest are kept.
_NO_TARGET = np.zeros((0, 8), np.int32)

_Constraint = tuple[int, Comparison, float]  # The column, the comparison and the bound.


def compute_max_targets(max_history: int) -> int:
    """Returns the limit on a row's target tokens. A row of one turn may exceed it."""
    return max_history * 13 // 20


def compute_max_reads(target_length: int) -> int:
    """Returns the limit on the reads of a row with `target_length` target tokens."""
    return 4 + target_length // 6


class Example(NamedTuple):
    """Consecutive turns of a dialogue, whose history is encoded once.

    Attributes:
        history: Each token's id, value, record and turn.
        items: Each candidate constraint's position, column, comparison and bound.
        history_ends: The last position of each target turn's history.
        history_values: The history's values by index, with the spelling of their last mention.
        records: The indices of the records of the dialogue's KB, or None for the corpus's KB.
        target: Each token's id, value, record, turn, position, turn index, count and loss weight.
        reads: Each candidate read's target position and column.
        stop_after_actions: Whether an output with actions ends after them.
    """

    history: Int[np.ndarray, "P 4"]
    items: Float[np.ndarray, "J 4"]
    history_ends: Int[np.ndarray, " N"]
    history_values: Mapping[int, Value]
    records: Int[np.ndarray, " R"] | None
    target: Int[np.ndarray, "T 8"] = _NO_TARGET
    reads: Int[np.ndarray, "A 2"] = _NO_TARGET[:, :2]
    stop_after_actions: bool = False

    def force_prefix(self, choices: Sequence[int]) -> "Example":
        """Returns this prompt with an output that must start with `choices`."""
        target = np.zeros((len(choices), _NO_TARGET.shape[1]), np.int32)
        target[:, 0], target[:, 3] = choices, 1
        return self._replace(target=target, stop_after_actions=False)


class _Scope(NamedTuple):
    """The part of the index that a dialogue can refer to. None means all of it."""

    records: np.ndarray | None
    values: frozenset[int] | None
    record_by_name: dict[int, int]


class _ValueTable:
    """Assigns indices to one example's values. Those that are not in the KB follow the KB's."""

    def __init__(self, index: Index, scope: _Scope) -> None:
        self._index, self._scope, self._unknown = index, scope, dict[str, int]()

    def link_token(self, token: Token) -> tuple[int, int, int]:
        """Returns the token's id, its value's index and the record that the value names."""
        if not token.value:
            return token.id, -1, -1
        value = self._index.value_indices.get(token.value.key)
        if value is None:
            next_index = len(self._index.values) + len(self._unknown)
            value = self._unknown.setdefault(token.value.key, next_index)
        return token.id, value, self._scope.record_by_name.get(value, -1)


class ExampleEncoder:
    """Builds examples. `records` is always a dialogue's own KB, or None for the whole index."""

    def __init__(
        self, index: Index, vocabulary: Vocabulary, config: Config, shared_records: np.ndarray
    ) -> None:
        """The values of `shared_records` are linked in every dialogue, whatever its own KB."""
        self._index, self._config = index, config
        self._shared_values = frozenset(index.cells[:, shared_records].ravel().tolist())
        self.tokenizer = Tokenizer(index, vocabulary)
        self._full_scope = _Scope(None, None, index.map_names(np.arange(len(index.records))))
        self._scopes: dict[int, _Scope] = {}
        self._constraints_by_key: dict[str, list[_Constraint]] = {}

    def _get_scope(self, records: np.ndarray | None) -> _Scope:
        if records is None:
            return self._full_scope
        if id(records) not in self._scopes:
            values = self._shared_values.union(self._index.cells[:, records].ravel().tolist())
            self._scopes[id(records)] = _Scope(records, values, self._index.map_names(records))
        return self._scopes[id(records)]

    def encode_prompt(self, messages: Sequence[str], records: np.ndarray | None = None) -> Example:
        """Returns an example with no target, for `messages` that end with the user's."""
        scope = self._get_scope(records)
        return self._build_example(self._tokenize_latest(messages, scope), [[]], [], scope)

    def encode_last_turn(self, messages: Sequence[str], turn: Turn) -> Example:
        """Returns the example of `encode_prompt`, with the output of `turn` as its target."""
        blocks = self._tokenize_latest(messages, self._full_scope)
        history_keys = {value.key for block in blocks for _, value in block if value}
        target = self.tokenizer.encode_output(turn, history_keys, None)[: self._config.max_target]
        return self._build_example(blocks, [target], [turn], self._full_scope)

    def encode_dialogue(
        self, turns: Sequence[Turn], records: np.ndarray | None
    ) -> Iterator[Example]:
        """Yields examples in which each turn is a target once. A short dialogue makes one."""
        scope, max_history = self._get_scope(records), self._config.max_history
        blocks = self._tokenize_turns([text for t in turns for text in (t.user, t.response)], scope)
        history_keys: set[str] = set()
        targets = []
        for block, turn in zip(blocks, turns, strict=True):
            history_keys.update(value.key for _, value in block if value)
            output = self.tokenizer.encode_output(turn, history_keys, scope.values)
            targets.append(output[: self._config.max_target] if turn.is_target else [])
        history_lengths, start = np.cumsum([len(block) for block in blocks]), 0
        while start < len(turns):
            # After the first example, half of the history is reserved for earlier turns.
            history_limit = history_lengths[start] + max_history // 2 if start else max_history
            target_lengths = np.cumsum(list(map(len, targets[start : start + MAX_TURNS])))
            turn_count = min(
                (history_lengths[start:] <= history_limit).sum(),
                (target_lengths <= compute_max_targets(max_history)).sum(),
            )
            stop = start + max(turn_count, 1)
            if any(targets[start:stop]):
                span = slice(start, stop)
                yield self._build_example(blocks[:stop], targets[span], turns[span], scope)
            start = stop

    def _tokenize_latest(self, messages: Sequence[str], scope: _Scope) -> list[list[Token]]:
        """Skips messages that cannot fit `max_history`. The count stays odd."""
        return self._tokenize_turns(messages[-(self._config.max_history | 1) :], scope)

    def _tokenize_turns(self, messages: Sequence[str], scope: _Scope) -> list[list[Token]]:
        """Returns each turn's block: the previous response, the user's message and `RESPONSE`."""
        tokens = [self.tokenizer.encode_text(text, scope.values) for text in messages]
        blocks = []
        for index in range(0, len(tokens), 2):
            response = [Token(SYSTEM), *tokens[index - 1]] if index else []
            blocks.append([*response, Token(USER), *tokens[index], Token(RESPONSE)])
        return blocks

    def _build_example(
        self,
        blocks: Sequence[list[Token]],
        targets: Sequence[list[Token]],
        turns: Sequence[Turn],
        scope: _Scope,
    ) -> Example:
        """`targets` and `turns` correspond to the last of `blocks`. A prompt has no `turns`."""
        values = _ValueTable(self._index, scope)
        tokens = [(token, turn) for turn, block in enumerate(blocks, 1) for token in block]
        if len(tokens) > self._config.max_history:
            tokens = tokens[-self._config.max_history :]
            tokens[0] = Token(USER), tokens[0][1]  # Position 0 marks padding, never a mention.
        history = np.array([(*values.link_token(token), turn) for token, turn in tokens], np.int32)
        constraints = [
            (position, *constraint)
            for position, (token, _) in enumerate(tokens)
            if token.value
            for constraint in self._list_constraints(token.value)
        ]
        turn_numbers = len(blocks) - len(targets) + 1 + np.arange(len(targets))
        if turns:  # A turn that is only history gets no query, and so no loss of any kind.
            turn_numbers = turn_numbers[[turn.is_target for turn in turns]]
            targets = [t for t, turn in zip(targets, turns, strict=True) if turn.is_target]
            turns = [turn for turn in turns if turn.is_target]
        return Example(
            history,
            np.asarray(constraints[-MAX_CONSTRAINTS:], np.float32).reshape(-1, 4),
            np.maximum(np.searchsorted(history[:, 3], turn_numbers, "right") - 1, 0),
            {values.link_token(token)[1]: token.value for token, _ in tokens if token.value},
            scope.records,
            *self._encode_targets(targets, turns, turn_numbers, values),
        )

    def _encode_targets(
        self,
        targets: Sequence[list[Token]],
        turns: Sequence[Turn],
        turn_numbers: np.ndarray,
        values: _ValueTable,
    ) -> tuple[Int[np.ndarray, "T 8"], Int[np.ndarray, "A 2"]]:
        """Returns `Example.target` and `Example.reads`."""
        rows: list[tuple[int, ...]] = []
        reads: list[tuple[int, int]] = []
        for turn_index, (tokens, turn) in enumerate(zip(targets, turns, strict=False)):
            for position, token in enumerate(tokens):
                link, value = values.link_token(token), token.value
                if 0 <= link[1] < len(self._index.values):
                    columns = self._index.columns_by_value[link[1]][:MAX_COLUMNS_PER_VALUE]
                    reads += [(len(rows), column) for column in columns]
                is_integer = value and value.kind == Kind.NUMBER and value.spelling.isdigit()
                count = int(value.spelling) if value and is_integer else -1
                # The first token encodes whether there is an action, which may be unlabelled.
                weight = position > 0 or turn.actions is not None
                rows.append((*link, turn_numbers[turn_index], position, turn_index, count, weight))
        return (
            np.asarray(rows, np.int32).reshape(-1, _NO_TARGET.shape[1]),
            np.asarray(reads, np.int32).reshape(-1, 2),
        )

    def _list_constraints(self, value: Value) -> list[_Constraint]:
        """Returns every constraint that a mention of `value` might express."""
        if value.key in self._constraints_by_key:
            return self._constraints_by_key[value.key]
        index, constraints = self._index, list[_Constraint]()
        if (value_index := index.value_indices.get(value.key)) is not None:
            for column in index.columns_by_value[value_index][:MAX_COLUMNS_PER_VALUE]:
                if not index.columns[column].is_ordered:
                    constraints.append((column, Comparison.EQUAL, value_index))
                if index.columns[column].type == ColumnType.NAME:
                    constraints.append((column, Comparison.NOT_EQUAL, value_index))
        if value.number is not None:
            constraints += [
                (column, comparison, value.number)
                for column, spec in enumerate(index.columns)
                if spec.is_ordered and spec.unit == value.unit
                for comparison in (Comparison.EQUAL, Comparison.AT_LEAST, Comparison.AT_MOST)
            ]
        self._constraints_by_key[value.key] = constraints
        return constraints

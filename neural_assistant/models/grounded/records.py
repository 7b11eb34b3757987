"""Resolves the record that an action applies to, from the names in the dialogue.

The network's choice is only a candidate: an absent or ambiguous name gives a question.
"""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from neural_assistant.dialogue import statements
from neural_assistant.dialogue.actions import Proposal
from neural_assistant.dialogue.arguments import REJECTION_PREFIX
from neural_assistant.dialogue.claims import contains_phrase
from neural_assistant.dialogue.types import Action
from neural_assistant.kb.index import ColumnType, Index, normalize_table_name, split_label
from neural_assistant.kb.linking import Linker, Mention
from neural_assistant.kb.values import Kind, split_folded_words
from neural_assistant.models.grounded.unknown_names import UnknownNameDetector

_MAX_MESSAGES = 65  # Older messages are not searched. It is odd, so that the first is the user's.
_MAX_LISTED_CANDIDATES = 5
_MASK = "\N{FULL BLOCK}"  # Replaces each character of a linked value.
_ARGUMENT_BY_PREPOSITION = {"from": "departure", "to": "destination"}


class _Message(NamedTuple):
    text: str
    is_from_user: bool
    mentions: Sequence[Mention]
    masked_text: str


class RecordResolver:
    """Finds the record of each action that is proposed for one history."""

    def __init__(self, index: Index, linker: Linker, history: Sequence[str]) -> None:
        self._index = index
        self._messages = [
            _link_message(linker, text, position % 2 == 0)
            for position, text in enumerate(history[-_MAX_MESSAGES:])
        ]
        labels = [*index.training_table_names, *(column.name for column in index.columns)]
        nouns = " ".join(map(split_label, labels))
        self._detector = UnknownNameDetector(linker.is_common_word, nouns.split())

    def resolve_record(
        self, action: Action, query_records: Sequence[int] = (), query_table: int = -1
    ) -> Proposal:
        """Returns `action` with its record, or with a question if that is absent or ambiguous.

        An action needs a record if its name has a table's, as "hotel-book" does. Any other has the
        record that its arguments name, or else the query's, or none.

        Args:
            action: A proposed action.
            query_records: For each table, the record that the network selects, or -1.
            query_table: The table that the network takes the turn to be about.

        Returns:
            The proposal.
        """
        index = self._index
        words = set(map(normalize_table_name, split_label(action.name).split()))
        tables = [
            table
            for table, name in enumerate(index.training_table_names)
            if normalize_table_name(name) in words
        ]
        named = self._find_named_records(action, tables or None)
        if len(named) == 1:
            ((argument, records),) = named.items()
            proposal = self._select_record(action, [int(index.record_tables[records[0]])], records)
            if proposal.record is None:
                return proposal
            values = action.arguments | {argument: proposal.record_key[0]}  # "C#", not "C".
            return proposal._replace(action=Action(action.name, values))
        selected = [record for record in query_records if record >= 0]
        if tables:
            return self._select_record(action, tables, [], selected)
        name = self._find_replaced_name(action, [action.arguments[key] for key in named])
        if name and not contains_phrase(" ".join(action.arguments.values()), name):
            question = statements.render_record_question("one", unknown_name=name)
            return Proposal(action, clarification=question)
        if not named and not name and query_table in index.record_tables[selected]:
            return self._select_record(action, [query_table], [], selected)
        return Proposal(action)

    def _find_replaced_name(self, action: Action, names: Sequence[str]) -> str:
        """Returns an unknown name that one of `names`, copied from an older turn, may stand for."""
        keys = {"".join(split_folded_words(name)) for name in names}
        for message in reversed(self._messages[::2]):
            mentioned = keys & {mention.value.key for mention in message.mentions}
            name = self._find_unknown_name(message, action, bool(keys) and mentioned == keys)
            if name or mentioned or not keys:
                return name
        return ""

    def correct_names(self, action: Action) -> Action:
        """Returns `action` with the record, or the ends of a route, that the last message names."""
        message, values = self._messages[-1], dict(action.arguments)
        if (
            len(named := self._find_named_records(action, None)) == 1
            and "destination" not in values
        ):
            ((argument, records),) = named.items()
            names, _ = self._find_names(
                message, action, [int(self._index.record_tables[records[0]])]
            )
            if len(names) == 1:
                values[argument] = names[0].value.spelling
        for mention in message.mentions:
            preposition = message.text[: mention.start].lower().split()[-1:]
            argument = _ARGUMENT_BY_PREPOSITION.get("".join(preposition), "")
            if argument in values and mention.value.kind == Kind.TEXT:
                values[argument] = mention.value.spelling
        return Action(action.name, values)

    def _select_record(
        self,
        action: Action,
        tables: Sequence[int],
        required: Sequence[int],
        selected: Sequence[int] = (),
    ) -> Proposal:
        """Takes the last record named. It must be in `required`, if that is not empty."""
        index, messages = self._index, self._messages
        table_label = split_label(index.training_table_names[tables[0]]).removesuffix("s")
        noun = table_label.split()[-1:] or ["one"]

        def ask_user(records: Sequence[int] = (), unknown_name: str = "") -> Proposal:
            listed = records if len(records) <= _MAX_LISTED_CANDIDATES else ()
            candidates = [self._make_proposal(action, record) for record in listed]
            question = statements.render_record_question(noun[0], candidates, unknown_name)
            return Proposal(action, clarification=question)

        names: list[Mention] = []
        rejected: set[int] = set()
        for position in reversed(range(len(messages))):
            message = messages[position]
            names, negated = self._find_names(message, action, tables)
            rejected.update(r for m in negated for r in self._find_records(m.value.key, tables))
            if name := self._find_unknown_name(message, action, has_known_name=bool(names)):
                return ask_user(unknown_name=name)
            if names:
                break
            if message.is_from_user and self._is_relative_reference(message, action, tables):
                return ask_user()

        candidates = [r for mention in names for r in self._match_name(message, mention, tables)]
        candidates = [record for record in dict.fromkeys(candidates) if record not in rejected]
        if required and message.is_from_user:  # Each of several actions names its own record.
            candidates = [record for record in candidates if record in required] or candidates
        # Cells from any message distinguish equal names; only later ones select among others.
        has_one_name = len({mention.value.key for mention in names}) == 1
        for other in reversed(messages if has_one_name else messages[position + 1 :]):
            if len(candidates) > 1:
                candidates = [
                    r for r in candidates if self._matches_value(r, other, action)
                ] or candidates
        if len({str(index.records[record]) for record in candidates}) > 1:
            return ask_user(candidates)

        selected = [r for r in selected if index.record_tables[r] in tables and r not in rejected]
        later = messages[position + 1 :] if names else messages
        if candidates:
            record = candidates[0]
            # The network's agreement outweighs a mismatch in a message about something else.
            checked = later[-1:] if record in [*selected, *required] else later
            if all(self._matches_value(record, other, action) for other in checked):
                if required and record not in required:
                    return ask_user()
                is_guess = not all(mention.exact for mention in names)
                is_guess |= not self._matches_value(record, message, action)
                return self._make_proposal(action, record)._replace(is_uncertain=is_guess)
        # The user has described a record without naming it, and the query has selected one.
        for record in [*required[:1], *selected]:
            if self._matches_value(record, messages[-1], action) and record not in rejected:
                return self._make_proposal(action, record)._replace(is_uncertain=True)
        return ask_user()

    def _find_named_records(
        self, action: Action, tables: Sequence[int] | None
    ) -> dict[str, list[int]]:
        """Returns the records that each argument names, for the arguments that name any."""
        return {
            argument: records
            for argument, text in action.arguments.items()
            if (records := self._find_records("".join(split_folded_words(text)), tables))
        }

    def _find_records(self, key: str, tables: Sequence[int] | None) -> list[int]:
        """Returns the records of `tables`, or of any table, whose name has this value key."""
        index, records = self._index, []
        if (value := index.value_indices.get(key)) is None:
            return []
        for column_index in index.columns_by_value[value]:
            column = index.columns[column_index]
            if column.type == ColumnType.NAME and (tables is None or column.table in tables):
                is_in_table = index.record_tables == column.table
                has_name = is_in_table & (index.cells[column.slot] == value)
                records += np.flatnonzero(has_name).tolist()
        return records

    def _match_name(self, message: _Message, mention: Mention, tables: Sequence[int]) -> list[int]:
        """Of names that differ only in marks, as "C" and "C#" do, prefers the one typed."""
        records = self._find_records(mention.value.key, tables)
        names = {record: self._index.get_record_name(record).casefold() for record in records}
        typed = message.text[mention.start :].casefold()
        longest = max(filter(typed.startswith, names.values()), key=len, default=None)
        return [record for record, name in names.items() if longest in (None, name)]

    def _find_names(
        self, message: _Message, action: Action, tables: Sequence[int]
    ) -> tuple[list[Mention], list[Mention]]:
        """Returns the mentions of names, and apart from them those that the user rejects."""
        mentions = [
            mention
            for mention in message.mentions
            if self._find_records(mention.value.key, tables)
            and (mention.value.kind == Kind.TEXT or not _is_argument(mention, action))
        ]
        if mentions and not message.is_from_user:
            # In "We have A and B. I recommend A.", the last sentence with a name counts.
            ends = re.finditer(r"[.!?] ", message.masked_text[: mentions[-1].start])
            start = max((end.end() for end in ends), default=0)
            return [mention for mention in mentions if mention.start >= start], []
        negated = [m for m in mentions if REJECTION_PREFIX.search(message.text[: m.start][-40:])]
        return [mention for mention in mentions if mention not in negated], negated

    def _matches_value(self, record: int, message: _Message, action: Action) -> bool:
        """Returns whether `record` has one of the mentioned values of each column mentioned."""
        index, matches = self._index, dict[int, bool]()
        cells = set(index.cells[:, record].tolist())
        for mention in message.mentions:
            value = index.value_indices.get(mention.value.key)
            if value is None or mention.value.kind == Kind.NUMBER or _is_argument(mention, action):
                continue
            for column_index in index.columns_by_value[value]:
                column = index.columns[column_index]
                if column.table == index.record_tables[record] and column.type != ColumnType.NAME:
                    matches[column_index] = matches.get(column_index, False) or value in cells
        return all(matches.values())

    def _is_relative_reference(
        self, message: _Message, action: Action, tables: Sequence[int]
    ) -> bool:
        """Returns whether `message` has "the other one", or "the first one" among several."""
        table_names = [
            re.escape(normalize_table_name(self._index.training_table_names[table]))
            for table in tables
        ]
        noun = rf" (?:\S+ )?(?:{'|'.join(['one', 'place', 'option', *table_names])})\b"
        text = message.masked_text.lower()
        if re.search(rf"\b(?:(?:an)?other|different|second|third){noun}|somewhere else", text):
            return True
        keys = {
            mention.value.key
            for other in self._messages
            for mention in other.mentions
            if self._find_records(mention.value.key, tables) and not _is_argument(mention, action)
        }
        pattern = rf"\b(?:first|previous|earlier|original){noun}|\bthe former\b"
        return len(keys) > 1 and re.search(pattern, text) is not None

    def _find_unknown_name(self, message: _Message, action: Action, has_known_name: bool) -> str:
        text = message.masked_text if message.is_from_user else ""
        return self._detector.find_name(text, action, has_known_name)

    def _make_proposal(self, action: Action, record: int) -> Proposal:
        """Keys the record by its name, and by the columns that distinguish equal names."""
        index, table = self._index, int(self._index.record_tables[record])
        name, key_columns = index.get_record_name(record), [index.name_columns[table]]
        duplicates = self._find_records("".join(split_folded_words(name)), [table])
        duplicates = [other for other in duplicates if index.get_record_name(other) == name]
        for column in index.records[record]:
            cell = index.get_cell_text(record, column)
            same = [other for other in duplicates if index.get_cell_text(other, column) == cell]
            if len(same) < len(duplicates):
                duplicates = same
                key_columns.append(column)
        return Proposal(action, index.records[record], key_columns)


def _link_message(linker: Linker, text: str, is_from_user: bool) -> _Message:
    mentions, characters = linker(text), list(text)
    for mention in mentions:
        characters[mention.start : mention.end] = _MASK * (mention.end - mention.start)
    return _Message(text, is_from_user, mentions, "".join(characters))


def _is_argument(mention: Mention, action: Action) -> bool:
    return mention.value.spelling.casefold() in map(str.casefold, action.arguments.values())

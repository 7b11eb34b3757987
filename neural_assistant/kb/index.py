"""Indexes a KB: its typed columns, its distinct values, and its cells as arrays."""

import collections
import enum
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from neural_assistant.kb.knowledge_base import KnowledgeBase, Record, find_name_column, format_value
from neural_assistant.kb.values import Kind, Value, parse_cell, split_folded_words

Schema = Mapping[str, Sequence[str]]

_MISSING_TEXTS = ("", "?", "-", "n/a", "unknown")
_BOOLEAN_TEXTS = {"yes": "yes", "true": "yes", "y": "yes", "no": "no", "false": "no", "n": "no"}
# Values that are too frequent in ordinary text to be linked. They stay subwords.
_UNLINKED_VALUES = ("yes", "no", "free", "none", "any", "all", "other", "always", "one")


class ColumnType(enum.IntEnum):
    """A column's type, which determines its constraints and features."""

    ROWS = 0  # Represents the table itself: its row order, and its count of matches.
    NAME = 1
    TEXT = 2
    FLAG = 3
    NUMBER = 4
    TIME = 5


class Column(NamedTuple):
    table: int
    name: str
    type: ColumnType
    slot: int  # Its row of `Index.cells`.
    unit: str = ""

    @property
    def is_ordered(self) -> bool:
        return self.type in (ColumnType.NUMBER, ColumnType.TIME)


class Flag(NamedTuple):
    """The records whose column has an unlinked value such as "yes", a category, or no value."""

    column: int
    word: str  # Empty for empty cells.
    records: np.ndarray
    category: int = -1  # The value's index, if it is also linked.

    @property
    def is_gated(self) -> bool:
        """Whether the query has a gate for it. A category is constrained by its mentions."""
        return bool(self.word) and self.category < 0


class Index:
    """Record indices run through the tables in order. Column t represents table t.

    Attributes:
        record_tables: Each record's table index.
        value_indices: Each value's index, by its key.
        columns_by_value: The columns that contain each value, name columns first.
        training_table_names: For each table, the training table that it corresponds to.
        unlinked_keys: The keys of the values that are not linked.
        cells: The value index at [slot, record], or -1 for an empty cell.
        keys: What constraints compare at [slot, record]: a quantity, a value index, or NaN.
        name_columns: The name column of each table.
    """

    def __init__(
        self, kb: KnowledgeBase, training_schema: Schema | None = None, categories: str = ""
    ) -> None:
        """Indexes the tables that have records.

        Args:
            kb: The KB.
            training_schema: The tables that a model was trained on, with their columns.
            categories: Comma-separated columns whose values are also flags, visible to the model.
        """
        self._categories = set(map(split_label, filter(None, categories.split(","))))
        tables = {name: records for name, records in kb.tables.items() if records}
        self.tables = list(tables)
        self.records = [record for records in tables.values() for record in records]
        sizes = [len(records) for records in tables.values()]
        self.record_tables = np.repeat(np.arange(len(sizes), dtype=np.int32), sizes)
        self.columns = [Column(table, "", ColumnType.ROWS, 0) for table in range(len(tables))]
        self.flags: list[Flag] = []
        self.values: list[Value] = []
        self.value_indices: dict[str, int] = {}
        self.columns_by_value: list[list[int]] = []
        headers = list(extract_schema(kb).values())
        self.training_table_names = [
            _match_table(*pair, training_schema or {}) for pair in zip(tables, headers, strict=True)
        ]
        self.unlinked_keys = {
            *_UNLINKED_VALUES,
            *map(normalize_table_name, self.training_table_names),
        }
        shape = max(map(len, headers), default=1), len(self.records)
        self.cells = np.full(shape, -1, np.int32)
        self.keys = np.full(shape, np.nan, np.float32)
        self.name_columns = [find_name_column(records) for records in tables.values()]
        for table, records in enumerate(tables.values()):
            for slot, name in enumerate(headers[table]):
                self._add_column(table, slot, name, records)

    def _add_column(self, table: int, slot: int, name: str, records: Sequence[Record]) -> None:
        texts = [format_value(record.get(name)) for record in records]
        distinct = [text for text in dict.fromkeys(texts) if text.lower() not in _MISSING_TEXTS]
        is_flag = bool(distinct) and all(text.lower() in _BOOLEAN_TEXTS for text in distinct)
        allows_numbers = split_label(name).split()[-1:] != ["id"]
        values = {
            t: parse_cell(_BOOLEAN_TEXTS[t.lower()] if is_flag else t, allows_numbers)
            for t in distinct
        }
        linked = [value for value in values.values() if value.key not in self.unlinked_keys]
        units = collections.Counter(value.unit for value in linked if value.number is not None)
        unit, quantity_count = units.most_common(1)[0] if units else ("", 0)
        if is_flag:
            type_ = ColumnType.FLAG
        elif name == self.name_columns[table]:
            type_ = ColumnType.NAME
        elif 2 * quantity_count > len(linked):
            type_ = ColumnType.TIME if unit == ":" else ColumnType.NUMBER
        else:
            type_ = ColumnType.TEXT
        column = Column(table, name, type_, slot, unit)

        indices = {text: self._add_value(value, type_) for text, value in values.items()}
        rows = np.flatnonzero(self.record_tables == table)
        self.cells[slot, rows] = cells = np.array([indices.get(text, -1) for text in texts])
        keys = {
            text: value.number if column.is_ordered else indices[text]
            for text, value in values.items()
            if not column.is_ordered or (value.number is not None and value.unit == unit)
        }
        self.keys[slot, rows] = [keys.get(text, np.nan) for text in texts]
        unlinked = {
            v.key: indices[text] for text, v in values.items() if v.key in self.unlinked_keys
        }
        for word, index in {**unlinked, "": -1}.items():
            if (cells == index).any():
                self.flags.append(Flag(len(self.columns), word, rows[cells == index]))
        if split_label(name) in self._categories:
            categories = {
                indices[t]: t for t, v in values.items() if v.key not in self.unlinked_keys
            }
            self.flags += [
                Flag(len(self.columns), text, rows[cells == index], index)
                for index, text in categories.items()
            ]
        self.columns.append(column)

    def _add_value(self, value: Value, type_: ColumnType) -> int:
        """Records that the column being added contains `value`, and returns the value's index."""
        index = self.value_indices.setdefault(value.key, len(self.values))
        if index == len(self.values):
            self.values.append(value)
            self.columns_by_value.append([])
        columns = self.columns_by_value[index]
        if len(self.columns) not in columns:
            columns.insert(0 if type_ == ColumnType.NAME else len(columns), len(self.columns))
        return index

    def is_linked(self, value: Value) -> bool:
        """Returns whether the linker searches messages for the text of `value`."""
        return value.kind == Kind.TEXT and value.key not in self.unlinked_keys

    def map_names(self, records: np.ndarray) -> dict[int, int]:
        """Returns the first of `records` with each name, by the name's value index."""
        record_by_name: dict[int, int] = {}
        for column in self.columns:
            if column.type == ColumnType.NAME:
                rows = records[self.record_tables[records] == column.table][::-1]
                names = self.cells[column.slot, rows]
                record_by_name |= zip(names.tolist(), rows.tolist(), strict=True)
        return record_by_name

    def get_cell_text(self, record: int, column: str) -> str:
        """Returns a cell's text as the KB spells it."""
        return format_value(self.records[record].get(column))

    def get_record_name(self, record: int) -> str:
        """Returns the text of a record's name column."""
        return self.get_cell_text(record, self.name_columns[self.record_tables[record]])


def extract_schema(kb: KnowledgeBase) -> Schema:
    """Returns the columns of each table that has records."""
    tables = kb.tables.items()
    return {name: list(dict.fromkeys(c for r in rows for c in r)) for name, rows in tables if rows}


def _match_table(table: str, columns: Sequence[str], training_schema: Schema) -> str:
    """Returns the training table with a matching name, or with most of `columns`, or `table`."""
    words = set(map(normalize_table_name, split_label(table).split()))
    labels = set(map(split_label, columns))
    if table in training_schema or not training_schema:
        return table
    if matches := [name for name in training_schema if normalize_table_name(name) in words]:
        return matches[0]
    shared = {
        name: len(labels & set(map(split_label, header)))
        for name, header in training_schema.items()
    }
    best = max(shared, key=lambda name: (shared[name], -len(training_schema[name])))
    return best if 2 * shared[best] > len(labels) else table


def split_label(name: str) -> str:
    """Splits the name of a table or column into words: "leaveAt" gives "leave at"."""
    return re.sub(r"(?<=[a-z])(?=[A-Z])|[\W_]+", " ", name).lower().strip()


def normalize_table_name(name: str) -> str:
    """Returns `name` case-folded, without separators or a final "s"."""
    return "".join(split_folded_words(name)).removesuffix("s")

"""The grounded model's inputs besides tokens: the KB as arrays, and a batch's links to it.

Axes, in addition to those of `batching.batch`: R records, S slots of a record, C columns, F flags,
U gated flags, G ordered features, L labels (C + F), X tables, Y values, J constraints, A reads,
N turns of a row.
"""

import enum
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from neural_assistant.batching.buckets import pad_axis, round_up_to_bucket
from neural_assistant.batching.ragged import HostOrDeviceArray as Array
from neural_assistant.dialogue.vocabulary import UNKNOWN, Vocabulary
from neural_assistant.kb.index import Column, ColumnType, Index, split_label

MAX_COLUMNS_PER_VALUE = 4
_MAX_LABEL_TOKENS = 6
_MIN_FLAG_BUCKET = 16
_CATEGORY_SCALE = 4.0  # A category has no gate, so only a read's preference can select it.


class Comparison(enum.IntEnum):
    """How a constraint compares a column with its bound."""

    EQUAL = 0
    NOT_EQUAL = 1
    AT_LEAST = 2
    AT_MOST = 3


class RecordArrays(NamedTuple):
    """The arrays that have a record axis, which is last."""

    tables: Int[Array, "*b R"]  # Each record's table index; -1 for padding.
    cells: Int[Array, "*b S R"]  # As `Index.cells`.
    keys: Float[Array, "*b S R"]  # As `Index.keys`.
    flags: Float[Array, "*b F R"]  # 1 where a record has the flag.
    features: Float[Array, "*b G R"]  # The row's position and each ordered column, standardised.


class KBArrays(NamedTuple):
    """A KB. Its labels are those of the columns and then those of the flags, gated flags first."""

    records: RecordArrays
    label_tokens: Int[Array, "L 3 token"]  # Of the table's name, the column's and the flag's.
    label_types: Int[Array, " L"]
    label_tables: Int[Array, " L"]  # -1 for padding.
    column_slots: Int[Array, " C"]
    column_deviations: Float[Array, " C"]  # The standard deviation of an ordered column.
    table_indices: Int[Array, " X"]  # Also the indices of the columns that represent the tables.
    gated_flag_indices: Int[Array, " U"]
    feature_columns: Int[Array, " G"]
    feature_scales: Float[Array, " G+F"]  # Multiply a read's preferences for features and flags.
    value_columns: Int[Array, "Y column"]  # The columns that contain each value, then -1.
    value_kinds: Int[Array, " Y"]
    value_flags: Int[Array, " Y"]  # The flag of a value that is a category, or -1.
    value_count: Int[Array, ""]  # Y before padding.

    @classmethod
    def from_kb(
        cls, index: Index, vocabulary: Vocabulary, record_groups: Sequence[np.ndarray]
    ) -> "KBArrays":
        """Converts an index to NumPy arrays.

        Args:
            index: A KB with at least one value.
            vocabulary: Encodes the names of tables, columns and flags.
            record_groups: The record indices of each per-dialogue KB; empty if there is one KB.

        Returns:
            The arrays, without padding.
        """
        columns, flags = index.columns, sorted(index.flags, key=lambda flag: not flag.is_gated)
        labels = [(c, None) for c in columns] + [(columns[f.column], f.word) for f in flags]
        has_flag = np.zeros((len(flags), len(index.records)), np.float32)
        value_flags = np.full(len(index.values), -1, np.int32)
        for flag_index, flag in enumerate(flags):
            has_flag[flag_index, flag.records] = 1
            if flag.category >= 0:
                value_flags[flag.category] = flag_index
        feature_columns, features, deviations = _build_features(index, record_groups)
        flag_scales = [_CATEGORY_SCALE if flag.category >= 0 else 1 for flag in flags]
        padding = [-1] * MAX_COLUMNS_PER_VALUE
        value_columns = [
            (found + padding)[:MAX_COLUMNS_PER_VALUE] for found in index.columns_by_value
        ]
        return cls(
            RecordArrays(index.record_tables, index.cells, index.keys, has_flag, features),
            label_tokens=_encode_labels(labels, index, vocabulary),
            label_types=np.asarray([column.type for column, _ in labels], np.int32),
            label_tables=np.asarray([column.table for column, _ in labels], np.int32),
            column_slots=np.asarray([column.slot for column in columns], np.int32),
            column_deviations=deviations,
            table_indices=np.arange(len(index.tables), dtype=np.int32),
            gated_flag_indices=np.arange(sum(flag.is_gated for flag in flags), dtype=np.int32),
            feature_columns=np.asarray(feature_columns, np.int32),
            feature_scales=np.asarray([1] * len(feature_columns) + flag_scales, np.float32),
            value_columns=np.asarray(value_columns, np.int32),
            value_kinds=np.asarray([value.kind for value in index.values], np.int32),
            value_flags=value_flags,
            value_count=np.asarray(len(index.values), np.int32),
        )

    @property
    def column_count(self) -> int:
        return len(self.column_slots)

    @property
    def table_count(self) -> int:
        return len(self.table_indices)

    @property
    def gated_flag_labels(self) -> Int[Array, " U"]:
        return self.column_count + self.gated_flag_indices

    @property
    def gated_flag_tables(self) -> Int[Array, " U"]:
        """The table of each gated flag; -1 for padding."""
        return self.label_tables[self.gated_flag_labels]

    def contains_values(self, values: Int[Array, "..."]) -> Bool[Array, "..."]:
        """Returns whether each value index is the KB's, and not negative or a dialogue's alone."""
        return (values >= 0) & (values < self.value_count)

    def pad_to_buckets(self) -> "KBArrays":
        """Pads the axes that grow with the records, so that similar KBs share a compiled program.

        Padding records and flags have table index -1, and do not change the network's results.
        """
        records, flag_count = self.records, len(self.records.flags)
        record_capacity = round_up_to_bucket(len(records.tables))
        # There is always a padding flag, for the padding gates to refer to.
        flag_capacity = round_up_to_bucket(flag_count + 1, _MIN_FLAG_BUCKET)
        gate_capacity = round_up_to_bucket(len(self.gated_flag_indices), _MIN_FLAG_BUCKET)
        label_capacity = self.column_count + flag_capacity
        value_capacity = len(records.cells) * record_capacity  # A cell has at most one value.
        return self._replace(
            records=RecordArrays(
                pad_axis(records.tables, record_capacity, -1),
                pad_axis(records.cells, record_capacity, -1, axis=1),
                pad_axis(records.keys, record_capacity, np.nan, axis=1),
                pad_axis(pad_axis(records.flags, flag_capacity), record_capacity, axis=1),
                pad_axis(records.features, record_capacity, axis=1),
            ),
            label_tokens=pad_axis(self.label_tokens, label_capacity),
            label_types=pad_axis(self.label_types, label_capacity, ColumnType.FLAG),
            label_tables=pad_axis(self.label_tables, label_capacity, -1),
            gated_flag_indices=pad_axis(self.gated_flag_indices, gate_capacity, flag_count),
            feature_scales=pad_axis(self.feature_scales, len(self.feature_columns) + flag_capacity),
            value_columns=pad_axis(self.value_columns, value_capacity, -1),
            value_kinds=pad_axis(self.value_kinds, value_capacity),
            value_flags=pad_axis(self.value_flags, value_capacity, -1),
        )


def _encode_labels(
    labels: Sequence[tuple[Column, str | None]], index: Index, vocabulary: Vocabulary
) -> Int[np.ndarray, "L 3 token"]:
    """Each label is a column and a flag's word, which is None for the column itself."""
    tokens = np.zeros((len(labels), 3, _MAX_LABEL_TOKENS), np.int32)
    for parts, (column, word) in zip(tokens, labels, strict=True):
        for part, text in zip(
            parts, (index.training_table_names[column.table], column.name, word), strict=True
        ):
            ids = [] if text is None else vocabulary.encode_text(split_label(text)) or [UNKNOWN]
            part[: len(ids)] = ids[:_MAX_LABEL_TOKENS]
    return tokens


def _build_features(
    index: Index, record_groups: Sequence[np.ndarray]
) -> tuple[list[int], Float[np.ndarray, "G R"], Float[np.ndarray, " C"]]:
    """Returns the feature columns, their standardised values, and the standard deviations."""
    columns, record_count = index.columns, len(index.records)
    row_positions = np.zeros(record_count)  # From 0 to 1 within each table of each KB.
    for group in record_groups or [np.arange(record_count)]:
        for rows in np.split(group, np.flatnonzero(np.diff(index.record_tables[group])) + 1):
            row_positions[rows] = (np.arange(len(rows)) + 0.5) / max(len(rows), 1)
    feature_columns = [
        i for i, c in enumerate(columns) if c.is_ordered or c.type == ColumnType.ROWS
    ]
    features = np.zeros((len(feature_columns), record_count), np.float32)
    deviations = np.ones(len(columns), np.float32)
    for feature, column_index in zip(features, feature_columns, strict=True):
        column = columns[column_index]
        keys = index.keys[column.slot] if column.is_ordered else row_positions
        mask = (index.record_tables == column.table) & np.isfinite(keys)
        deviations[column_index] = keys[mask].std() or 1
        feature[mask] = (keys[mask] - keys[mask].mean()) / deviations[column_index]
    return feature_columns, features, deviations


class TokenLinks(NamedTuple):
    """For each token, the index of its value and of the record that the value names, or -1.

    Values that are not in the KB have indices from `KBArrays.value_count` on.
    """

    values: Int[Array, "B token"]
    records: Int[Array, "B token"]


class Constraints(NamedTuple):
    """Every constraint that a mention might put on a column, in the order of the mentions."""

    positions: Int[Array, "B J"]  # Of the mention in the history; 0 for padding.
    columns: Int[Array, "B J"]
    comparisons: Int[Array, "B J"]
    bounds: Float[Array, "B J"]


class Reads(NamedTuple):
    """The columns from which each value of the target might have been read."""

    positions: Int[Array, "B A"]  # In the target; 0 for padding.
    columns: Int[Array, "B A"]


class Links(NamedTuple):
    """The part of a `Batch` that only the grounded model has."""

    history: TokenLinks
    target: TokenLinks
    history_ends: Int[Array, "B N"]  # The last position of each target turn's history.
    turn_indices: Int[Array, "B T"]  # Each target token's index into `history_ends`.
    counts: Int[Array, "B T"]  # A token's integer value, if it may be a count; else -1.
    constraints: Constraints
    reads: Reads
    stop_after_actions: Bool[Array, " B"]  # Whether an output with actions has no response.

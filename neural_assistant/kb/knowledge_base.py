"""A knowledge base: tables of records, and their view as triples."""

import json
import math
import os
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from etils import epath

from neural_assistant.errors import InputError
from neural_assistant.formats.limits import MAX_NESTING_DEPTH, check_cell
from neural_assistant.formats.tables import TABLE_RELATION, read_tables
from neural_assistant.formats.text_files import prefix_errors

Record = Mapping[str, Any]
DEFAULT_TABLE = "item"
_NAME_HEADER = re.compile(r"(?i:(?:^|[\W_])(?:name|title)$)|[a-z](?:Name|Title)$")
_PROSE_HEADER = re.compile(r"description|summary|comment|notes?$|details", re.IGNORECASE)
_MIN_PROSE_WORDS = 8
_CODE = re.compile(r"\S*[\d@/_]\S*|[\W\d]*")  # A word with a digit or symbol, or no letters.


class Triple(NamedTuple):
    subject: str
    relation: str
    object: str


class KnowledgeBase:
    """Tables of records. Each field of a record is a triple, and one more triple names its table.

    A record is identified by its row index, since names can repeat. `spans[table][row]` is its
    range in `triples`.
    """

    def __init__(self, tables: Mapping[str, Sequence[Record]] | Sequence[Record]) -> None:
        """Validates the records and builds their triples.

        Args:
            tables: Records by table name, or a list of records, which becomes the table "item".
        """
        self.tables: dict[str, list[Record]] = {}
        self.triples: list[Triple] = []
        self.spans: dict[str, list[range]] = {}
        if not isinstance(tables, Mapping):
            tables = {DEFAULT_TABLE: tables}
        for name, records in tables.items():
            self._add_table(name, records)

    def _add_table(self, name: str, records: Sequence[Record]) -> None:
        if (
            isinstance(records, str)
            or not isinstance(records, Sequence)
            or not all(isinstance(record, Mapping) for record in records)
        ):
            raise InputError(f"table {name!r} must be a list of records (JSON objects)")
        with prefix_errors(f"table {name!r}"):
            for key in {name}.union(*records):
                if not isinstance(key, str):
                    raise InputError(f"table and column names must be strings; got {key!r}")
                check_cell(key)
        self.tables[name] = [dict(record) for record in records]
        self.spans[name] = []
        name_column = find_name_column(records)
        for number, record in enumerate(records, 1):
            with prefix_errors(f"table {name!r}, record {number}"):
                texts = {
                    field_name: check_cell(format_value(value))
                    for field_name, value in record.items()
                    if not _is_missing(value)
                }
            start, subject = len(self.triples), texts.get(name_column, "")
            self.triples += [Triple(subject, field, text) for field, text in texts.items()]
            self.triples.append(Triple(subject, TABLE_RELATION, name))
            self.spans[name].append(range(start, len(self.triples)))

    @classmethod
    def load(cls, path: str | os.PathLike[str], encoding: str | None = None) -> "KnowledgeBase":
        """Reads a KB by the rules in docs/files.md.

        Args:
            path: A CSV, TSV, JSON or JSON Lines file of records or triples, or a directory of them.
            encoding: The text encoding; UTF-8 if None.

        Returns:
            The KB.
        """
        root = epath.Path(path)
        tables = read_tables(root, encoding)
        with prefix_errors(root):
            return cls(tables)

    def serialize_tables(self) -> bytes:
        """Serialises the tables. A value with no JSON type, such as a date, becomes text.

        Returns:
            The content of a file that `load` reads.
        """
        return json.dumps(self.tables, default=format_value).encode()

    def __len__(self) -> int:
        return len(self.triples)

    def __iter__(self) -> Iterator[Triple]:
        return iter(self.triples)

    def __repr__(self) -> str:
        return f"<KnowledgeBase of {len(self):,} triples in {', '.join(self.tables) or 'no table'}>"


def find_name_column(records: Sequence[Record]) -> str:
    """Selects the column whose values are the subjects of a table's triples.

    The order of preference is "name", a header such as "product name" or "title" whose values are
    mostly distinct, and then the column with the most distinct texts: words, codes, prose.

    Args:
        records: The table's records.

    Returns:
        The column's name.
    """
    columns = dict.fromkeys(column for record in records for column in record)
    for column in columns:
        if column.strip().lower() == "name":
            return column
    texts: dict[str, set[str]] = {column: set() for column in columns}
    for record in records:
        for column, value in record.items():
            if isinstance(value, str):
                texts[column].add(value)
    short_text_counts = {
        c: len(distinct)
        for c, distinct in texts.items()
        if distinct and not _is_prose_column(c, distinct)
    }
    counts = short_text_counts or {column: len(values) for column, values in texts.items()}
    max_count = max(counts.values(), default=0)
    name_headers = [
        c for c in counts if _NAME_HEADER.search(c.strip()) and counts[c] > max_count / 2
    ]
    word_columns = [
        c for c in counts if counts[c] >= 0.9 * max_count and not _is_code_column(texts[c])
    ]
    return max(name_headers or word_columns or counts, key=counts.__getitem__, default="name")


def _is_prose_column(column: str, texts: Collection[str]) -> bool:
    if _NAME_HEADER.search(column.strip()):
        return False
    space_count = sum(text.count(" ") for text in texts)
    return bool(_PROSE_HEADER.search(column)) or space_count >= _MIN_PROSE_WORDS * len(texts)


def _is_code_column(texts: Collection[str]) -> bool:
    return 2 * sum(bool(_CODE.fullmatch(text[:40])) for text in texts) >= len(texts)


def format_fields(fields: Mapping[str, Any]) -> dict[str, str]:
    """Converts the values of a mapping to text.

    Args:
        fields: An action's arguments or a result's values.

    Returns:
        The fields whose text is not empty.
    """
    return {key: text for key, value in fields.items() if (text := check_cell(format_value(value)))}


def format_value(value: Any, depth: int = 0) -> str:
    """Converts a field's value to one line of text.

    Args:
        value: A scalar, or nested mappings and lists.
        depth: The number of containers that enclose `value`.

    Returns:
        The text, which is empty for None and NaN.
    """
    # A fixed limit: a value near the interpreter's would load, and overflow a deeper stack later.
    if depth > MAX_NESTING_DEPTH:
        raise InputError(f"a value is nested too deeply; the limit is {MAX_NESTING_DEPTH} levels")
    if isinstance(value, str):
        return " ".join(value.split())
    if isinstance(value, Mapping):
        return ", ".join(f"{key} {format_value(item, depth + 1)}" for key, item in value.items())
    if isinstance(value, list | tuple):
        return ", ".join(format_value(item, depth + 1) for item in value)
    if isinstance(value, float) and value.is_integer():  # As data frames export whole numbers.
        value = int(value)
    return "" if _is_missing(value) else format_value(str(value))


def _is_missing(value: Any) -> bool:
    return value is None or (isinstance(value, float) and math.isnan(value))

"""Reads tables of records or triples from a file or a directory."""

from collections.abc import Iterable
from typing import Any

from etils import epath

from neural_assistant.errors import InputError
from neural_assistant.formats.delimited import normalize_column_name, read_sheet
from neural_assistant.formats.text_files import (
    parse_json,
    prefix_errors,
    read_json_lines,
    read_text,
)

TABLE_RELATION = "table"
_TRIPLE_COLUMNS = ("subject", "relation", "object")
_JSON_LINES_SUFFIXES = (".jsonl", ".ndjson")
_TABLE_SUFFIXES = (".csv", ".tsv", ".json", *_JSON_LINES_SUFFIXES)
_WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods", ".numbers")


def read_tables(root: epath.Path, encoding: str | None) -> dict[str, Any]:
    """Reads every table at a path.

    Args:
        root: A file or a directory.
        encoding: The text encoding; UTF-8 if None.

    Returns:
        Unvalidated records by table name.
    """
    if not root.exists():
        raise InputError(f"there is no knowledge base at {root}")
    tables: dict[str, Any] = {}
    for file in _list_table_files(root, encoding) if root.is_dir() else [root]:
        content = _read_file(file, encoding)
        if duplicates := tables.keys() & content.keys():
            raise InputError(f"{file} repeats the table {min(duplicates)!r}; rename or remove one")
        tables |= content
    return tables


def _read_file(file: epath.Path, encoding: str | None) -> dict[str, Any]:
    name, suffix = file.stem.removesuffix("_db"), file.suffix.lower()
    rows: list[tuple[int, Any]]
    if suffix == ".json":
        content = _read_json(file, encoding)
        if isinstance(content, dict):
            return content
        if not isinstance(content, list) or not all(isinstance(row, dict) for row in content):
            raise InputError(f"{file} must hold a list of records, or an object of such lists")
        row_label, rows = "record", list(enumerate(content, 1))
    elif suffix in _JSON_LINES_SUFFIXES:
        row_label, rows = "line", list(read_json_lines(file, encoding))
    elif suffix in (".csv", ".tsv", ".txt"):
        row_label, rows = "row", read_sheet(file, encoding)
    elif suffix in _WORKBOOK_SUFFIXES:
        raise InputError(f"{file} is a workbook; save each of its sheets as CSV (UTF-8)")
    else:
        raise InputError(f"{file} has an unsupported extension; use {', '.join(_TABLE_SUFFIXES)}")
    if not rows:
        raise InputError(f"{file} has no records; add some, or remove the file")
    keys = {key for _, record in rows for key in record}
    if set(map(normalize_column_name, keys)) != set(_TRIPLE_COLUMNS):
        return {name: [record for _, record in rows]}
    with prefix_errors(file):
        return _group_triples(rows, row_label, name)


def _read_json(file: epath.Path, encoding: str | None) -> Any:
    text = read_text(file, encoding)
    with prefix_errors(file):
        return parse_json(text)


def _group_triples(rows: Iterable[tuple[int, Any]], row_label: str, table: str) -> dict[str, Any]:
    """Builds a record for each subject. A repeated relation gives a list of distinct objects."""
    subjects: dict[str, dict[str, dict[str, Any]]] = {}
    for number, row in rows:
        triple = {normalize_column_name(key): value for key, value in row.items()}
        subject, relation, value = map(triple.get, _TRIPLE_COLUMNS)
        if subject in (None, "") or relation in (None, ""):
            raise InputError(
                f"{row_label} {number}: a triple needs a subject and a relation; add them"
            )
        fields = subjects.setdefault(str(subject), {})
        if value is not None:
            fields.setdefault(normalize_column_name(str(relation)), {})[str(value)] = value
    tables: dict[str, Any] = {}
    for subject, fields in subjects.items():
        table_names = fields.pop(TABLE_RELATION, [table])
        if subject not in fields.get("name", ()):
            subject_column = "subject" if "name" in fields else "name"
            fields = {subject_column: {subject: subject} | fields.pop(subject_column, {})} | fields
        object_lists = ((relation, list(objects.values())) for relation, objects in fields.items())
        record = {
            relation: values if values[1:] else values[0] for relation, values in object_lists
        }
        for name in table_names:
            tables.setdefault(name, []).append(record)
    return tables


def _list_table_files(directory: epath.Path, encoding: str | None) -> list[epath.Path]:
    visible = [
        file for file in sorted(directory.iterdir()) if not file.name.startswith((".", "~$"))
    ]
    files = {file.name: file for file in visible if file.suffix.lower() in _TABLE_SUFFIXES}
    # A workbook with no exported copy is kept, so that it raises an error and is not skipped.
    stems = {file.stem for file in files.values()}
    workbooks = [
        f for f in visible if f.suffix.lower() in _WORKBOOK_SUFFIXES and f.stem not in stems
    ]
    if not files and not workbooks:
        raise InputError(f"{directory} holds no tables ({', '.join(_TABLE_SUFFIXES)})")
    # Two files of MultiWOZ's db/ are not tables: a copy of the trains, and lists of car types.
    bus, train, taxi = (files.get(f"{name}_db.json") for name in ("bus", "train", "taxi"))
    if bus and train and _read_json(bus, encoding) == _read_json(train, encoding):
        del files[bus.name]
    if taxi and '"taxi_colors"' in read_text(taxi, encoding):
        del files[taxi.name]
    return [*workbooks, *files.values()]

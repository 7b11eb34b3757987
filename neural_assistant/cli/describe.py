"""A summary of a KB's tables and inferred column types."""

from collections.abc import Iterator

import numpy as np

from neural_assistant.kb.index import Column, ColumnType, Index
from neural_assistant.kb.knowledge_base import KnowledgeBase

_TYPE_NAMES = {
    ColumnType.NAME: "name",
    ColumnType.TEXT: "text",
    ColumnType.FLAG: "yes or no",
    ColumnType.NUMBER: "number",
    ColumnType.TIME: "time",
}


def describe_kb(kb: KnowledgeBase) -> Iterator[str]:
    """Yields lines with each table's size and name column, and each column's type and counts."""
    index = Index(kb)
    yield f"{len(index.records):,} records, which make {len(kb):,} triples"
    for table_index, table in enumerate(index.tables):
        yield ""
        name_column = index.name_columns[table_index]
        yield f"{table}: {len(kb.tables[table]):,} records, named by {name_column!r}"
        columns = [c for c in index.columns if c.table == table_index and c.type != ColumnType.ROWS]
        width = max((len(column.name) for column in columns), default=0)
        for column in columns:
            yield f"  {column.name:{width}}  {_summarize_column(index, column)}"


def _summarize_column(index: Index, column: Column) -> str:
    rows = np.flatnonzero((index.record_tables == column.table) & (index.cells[column.slot] >= 0))
    distinct_count = len(np.unique(index.cells[column.slot, rows]))
    unit = f" ({column.unit})" if column.type == ColumnType.NUMBER and column.unit else ""
    example = f"  e.g. {index.get_cell_text(rows[0], column.name)[:40]}" if len(rows) else ""
    counts = f"{len(rows):7,} filled{distinct_count:7,} distinct"
    return f"{_TYPE_NAMES[column.type] + unit:16}{counts}{example}"

"""Reads CSV and TSV files, detecting the separator and the header row."""

import csv
import functools
import io
import itertools
import re
import statistics
from collections.abc import Iterator
from typing import NamedTuple

from etils import epath

from neural_assistant.errors import InputError
from neural_assistant.formats.limits import MAX_CELL_CHARACTERS, check_cell
from neural_assistant.formats.text_files import prefix_errors, read_text

_Record = dict[str, str | None]

_SEPARATORS = ",;\t|"
_SAMPLE_ROW_COUNT = 200
_DECLARED_SEPARATOR = re.compile(r'"?sep=(.)"?[,;\t]*\n', re.IGNORECASE)  # Excel's convention.
_TEXT_FORMULA = re.compile(r'="([^"]*)"')  # Preserves leading zeros in Excel.
_NUMBER = re.compile(r"(?!(?:19|20)\d\d$)[-+$£€]?\d[\d.,:/ -]*")  # A year may name a column.
_UNIT = re.compile(r"[(\[].*[)\]]|[$£€¥%]|[kcm]?[gml]|min|USD|EUR|GBP")
_TOTAL = re.compile(r"(?:grand )?totals?:?|sum", re.IGNORECASE)


class _Row(NamedTuple):
    number: int  # From 1, counting blank rows.
    cells: list[str]

    @property
    def filled_count(self) -> int:
        return sum(map(bool, self.cells))


class _RowError(InputError):
    def __init__(self, row_number: int, problem: str) -> None:
        super().__init__(f"row {row_number}: {problem}")


@functools.lru_cache(maxsize=1024)  # A file of triples repeats a few names millions of times.
def normalize_column_name(header: str) -> str:
    """Normalises a column's name.

    Args:
        header: A header cell.

    Returns:
        The name in lower case, with single spaces.
    """
    return " ".join(header.lower().split())


def read_sheet(path: epath.Path, encoding: str | None) -> list[tuple[int, _Record]]:
    """Reads a CSV or TSV file by the rules in docs/files.md.

    Args:
        path: The file.
        encoding: The text encoding; UTF-8 if None.

    Returns:
        Each row's number and record. Cells are text, or None if empty.
    """
    text = read_text(path, encoding)
    with prefix_errors(path):
        if declared := _DECLARED_SEPARATOR.match(text):
            separator, text = declared[1], text[declared.end() - 1 :]
        else:
            separator = _detect_separator(text, prefer_tab=path.suffix.lower() == ".tsv")
        rows = list(_parse_rows(text, separator))
        if not rows:
            raise InputError("the file is empty; it needs a header row, and a row for each record")
        header, *body = rows[_find_header_index(rows[:_SAMPLE_ROW_COUNT]) :]
        if body:
            _check_first_and_last_rows(body[0], body[-1])
        return list(_build_records(header, body))


def _parse_rows(text: str, separator: str, strict: bool = True) -> Iterator[_Row]:
    """Yields the rows that are not blank."""
    row_number = 1
    try:
        lines = io.StringIO(text)
        for cells in csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict):
            cells = [" ".join(cell.split()) for cell in cells]
            if any(cells):
                yield _Row(row_number, cells)
            row_number += 1
    except csv.Error as error:
        if strict:
            problem = (
                f"a cell is over the limit of {MAX_CELL_CHARACTERS:,} characters; shorten it, or "
                "close its quotation marks"
                if "limit" in str(error)
                else 'a quotation mark is not closed, or text follows it; write a " in a cell as ""'
                ", and put the whole cell in quotation marks"
            )
            raise _RowError(row_number, problem) from error


def _detect_separator(text: str, prefer_tab: bool) -> str:
    """Ranks separators by how many rows they split evenly, and then by the number of columns."""
    scores, first_row_number = {}, 1
    for separator in _SEPARATORS:
        rows = list(itertools.islice(_parse_rows(text, separator, strict=False), _SAMPLE_ROW_COUNT))
        table = list(itertools.dropwhile(lambda row: len(row.cells) < 2, rows))
        widths = [len(row.cells) for row in table if len(row.cells) > 1]
        # A character that occurs in only a few cells of a single column is not a separator.
        if len(widths) >= min(2, len(rows)) and 2 * len(widths) > len(table):
            width = statistics.mode(widths)
            consistency = 2 * len(widths) - len(table) + widths.count(width)
            scores[separator] = consistency, prefer_tab and separator == "\t", width
            first_row_number = table[0].number
    best = [separator for separator in scores if scores[separator] == max(scores.values())]
    if len(best) > 1:
        raise _RowError(
            first_row_number,
            f"both {best[0]!r} and {best[1]!r} could separate the cells; add a first line that "
            f"says which, such as sep={best[0]}",
        )
    return best[0] if best else "\t" if prefer_tab else ","


def _find_header_index(rows: list[_Row]) -> int:
    """Skips titles: single cells, and narrower rows with a blank row before the table."""
    index = next((i for i, row in enumerate(rows) if row.filled_count > 1), 0)
    if index == len(rows) - 1 and len(rows[0].cells) == 1:
        return 0  # One column with an unquoted separator, not titles above an empty table.
    for i in range(index + 1, len(rows) - 1):
        if rows[i].filled_count > max(row.filled_count for row in rows[:i]):
            follows_blank_row = rows[i].number > rows[i - 1].number + 1
            is_widest = rows[i].filled_count >= max(row.filled_count for row in rows[i:])
            return i if follows_blank_row and is_widest and not _find_number(rows[i]) else index
    return index


def _find_number(row: _Row) -> str | None:
    return next(filter(_NUMBER.fullmatch, row.cells), None)


def _check_first_and_last_rows(first: _Row, last: _Row) -> None:
    """Rejects a row of units or totals, which would otherwise be read as a record."""
    if not first.cells[0] and all(map(_UNIT.fullmatch, filter(None, first.cells))):
        raise _RowError(first.number, "this looks like units; move them into the header's names")
    label, *sums = filter(None, last.cells)
    if _TOTAL.fullmatch(label) and all(map(_NUMBER.search, sums)):
        raise _RowError(
            last.number, "this looks like totals; delete it, or move it up if it is not"
        )


def _build_records(header: _Row, rows: list[_Row]) -> Iterator[tuple[int, _Record]]:
    if number := _find_number(header):
        raise _RowError(
            header.number,
            f"{number!r} looks like a value and not a column's name; start the table with a row "
            "that names each column in words",
        )
    names = list(map(normalize_column_name, header.cells))
    columns: dict[str, int] = {}
    for index, name in enumerate(names):
        if name and columns.setdefault(name, index) != index:
            raise _RowError(header.number, f"two columns are called {name!r}; rename one")
    named_indices = set(columns.values())
    for record_index, (row_number, cells) in enumerate(rows):
        if (
            normalize_column_name(cells[0]) == names[0]
            and list(map(normalize_column_name, cells)) == names
        ):
            continue  # Concatenated files repeat their header.
        for index, cell in enumerate(cells):
            # A data frame exports its index as an unnamed first column.
            if (
                cell
                and index not in named_indices
                and not (index == 0 and cell == str(record_index))
            ):
                raise _RowError(
                    row_number,
                    f"{cell[:40]!r} is in column {index + 1}, which has no name in row "
                    f"{header.number}; name the column, quote any cell that holds the separator, "
                    "or delete the rows above the header",
                )
        cells += [""] * (len(names) - len(cells))
        try:
            yield row_number, {name: _parse_cell(cells[index]) for name, index in columns.items()}
        except InputError as error:
            raise _RowError(row_number, str(error)) from error


def _parse_cell(cell: str) -> str | None:
    formula = _TEXT_FORMULA.fullmatch(cell)
    return check_cell(formula[1] if formula else cell) or None

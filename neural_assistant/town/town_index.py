"""The examiner's ground truth: exact search over a generated town."""

import collections
import operator
from collections.abc import Mapping

from neural_assistant.errors import InputError
from neural_assistant.kb.knowledge_base import KnowledgeBase, Record
from neural_assistant.town import names

Constraints = Mapping[str, str]

SEARCH_COLUMNS = {
    "restaurant": ("food", "area", "pricerange"),
    "hotel": ("area", "pricerange", "stars", "parking", "internet", "type"),
    "attraction": ("type", "area"),
}
ROUTE_COLUMNS = ("departure", "destination", "day")
_TIME_COMPARISONS = {"leaveAt": operator.ge, "arriveBy": operator.le}


class TownIndex:
    """A town's records, indexed by name or train id, and by searchable value."""

    def __init__(self, kb: KnowledgeBase) -> None:
        """Builds the indexes.

        Args:
            kb: A town from `tables.generate_town`.
        """
        if missing := [table for table in (*SEARCH_COLUMNS, "train") if not kb.tables.get(table)]:
            raise InputError(f"the examiner needs a generated town; this KB has no {missing[0]}")
        self.tables = kb.tables
        self.record_by_name: dict[tuple[str, ...], Record] = {}
        self._row_indices: dict[tuple[str, str, str], set[int]] = collections.defaultdict(set)
        for table, columns in (*SEARCH_COLUMNS.items(), ("train", ROUTE_COLUMNS)):
            for n, row in enumerate(kb.tables[table]):
                self.record_by_name[names.normalize_name(get_record_name(row))] = row
                for column in columns:
                    self._row_indices[table, column, row[column]].add(n)
        self.name_prefixes = {
            name[:n] for name in self.record_by_name for n in range(1, len(name) + 1)
        }

    def find_matches(self, table: str, constraints: Constraints) -> list[Record]:
        """Searches a table.

        Args:
            table: The table's name.
            constraints: Required values by column. Times are inclusive bounds.

        Returns:
            The records that meet every constraint.
        """
        rows = self.tables[table]
        bounds = {c: constraints[c] for c in constraints.keys() & _TIME_COMPARISONS}
        index_sets = [
            self._row_indices[table, c, value]
            for c, value in constraints.items()
            if c not in bounds
        ]
        candidates = (
            [rows[n] for n in sorted(set.intersection(*index_sets))] if index_sets else rows
        )
        return (
            [row for row in candidates if not find_violated_constraints(row, bounds)]
            if bounds
            else candidates
        )


def find_violated_constraints(row: Record, constraints: Constraints) -> list[str]:
    """Checks a record against constraints.

    Args:
        row: The record.
        constraints: Required values by column. Times are inclusive bounds.

    Returns:
        The columns whose constraints the record does not meet.
    """
    return [
        c
        for c, v in constraints.items()
        if c not in row or not _TIME_COMPARISONS.get(c, operator.eq)(row[c], v)
    ]


def get_record_name(row: Record) -> str:
    """Identifies a record.

    Args:
        row: The record.

    Returns:
        Its name or train id.
    """
    return str(row.get("name") or row["trainID"])

"""The GLMP text format, in which an entity is one token, with its words joined by underscores."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from neural_assistant.data.archives import File
from neural_assistant.data.benchmarks.tokenization import detokenize_text
from neural_assistant.errors import InputError
from neural_assistant.formats.text_files import parse_python_literal, prefix_errors, read_text
from neural_assistant.kb.knowledge_base import KnowledgeBase
from neural_assistant.kb.values import DAYS, parse_cell

FactLine = tuple[str, ...]

# Columns that describe a dialogue and not a record: a count and a booking reference. A count such
# as "several" has its own column, or the inferred type of `choice` would vary between splits.
DIALOGUE_COLUMNS = ("choice", "worded choice", "ref")
_UNKNOWN = "<dontknow>"
_LINE_FORMATS = "#domain#, '0 subject column value', or 'turn user<TAB>system<TAB>[entities]'"


class Exchange(NamedTuple):
    """One tokenised turn."""

    user: str
    system: str
    gold_entities: frozenset[str]


class Entry(NamedTuple):
    """One dialogue in the GLMP format."""

    id: str
    domain: str
    facts: Sequence[FactLine]  # (subject, column, value), or (location, day, column, value).
    exchanges: Sequence[Exchange]

    def collect_values(self) -> frozenset[str]:
        """Collects the tokens of the dialogue's KB.

        Returns:
            The subject and the value of every fact.
        """
        return frozenset(token for fact in self.facts for token in (fact[0], fact[-1]))

    def build_records(self) -> list[dict[str, str]]:
        """Groups the facts into records.

        Returns:
            A detokenised record for each subject, or for each day of a forecast.
        """
        records: dict[FactLine, dict[str, str]] = {}
        shared = {}  # The files omit these from exactly the records that the system names.
        for subject, *path, value in self.facts:
            if path and path[0] in DIALOGUE_COLUMNS:
                is_worded = (
                    path[0] == "choice" and parse_cell(detokenize_text(value)).number is None
                )
                shared["worded " * is_worded + path[0]] = value
            elif path and path[0] in DAYS:
                # A location has one record per day, so it cannot be the record's name.
                initial_fields = {"name": self.domain, "location": subject, "day": path[0]}
                record = records.setdefault((subject, path[0]), initial_fields)
                record[path[1] if path[1:] else "forecast"] = value
            elif path and value != _UNKNOWN:
                column = "name" if path == ["poi"] else " ".join(path)
                key: FactLine = (subject,)
                while records.get(key, {}).get(column, value) != value:  # A duplicate name.
                    key += ("",)
                records.setdefault(key, {"name": subject})[column] = value
        return [{c: detokenize_text(v) for c, v in (r | shared).items()} for r in records.values()]

    def build_kb(self) -> KnowledgeBase:
        """Builds the dialogue's KB.

        Returns:
            A KB with one table, named after the domain.
        """
        return KnowledgeBase({self.domain: self.build_records()})


def read_entries(
    path: File, encoding: str | None = None, default_domain: str = "item"
) -> list[Entry]:
    """Reads a GLMP file.

    Args:
        path: The file.
        encoding: The text encoding; UTF-8 if None.
        default_domain: The domain of a dialogue with no `#domain#` line.

    Returns:
        The dialogues, with ids such as "dev-0".
    """
    entries: list[Entry] = []
    for block in _split_blocks(read_text(path, encoding)):
        domain, facts, exchanges = default_domain, [], []
        for number, line in block:
            with prefix_errors(f"{path}, line {number}"):
                turn, _, rest = line.partition(" ")
                if line[0] == line[-1] == "#":
                    domain = line.strip("#")
                elif turn == "0" and len(fact := tuple(rest.split())) > 1:
                    # A long line only repeats the record that follows it.
                    facts += [] if fact[3:] and fact[-2] in ("poi", "name") else [fact]
                elif turn.isdecimal() and rest.count("\t") == 2:
                    user, system, gold_entities = rest.split("\t")
                    exchanges.append(
                        Exchange(user.strip(), system.strip(), _parse_gold_entities(gold_entities))
                    )
                else:
                    raise InputError(f"expected {_LINE_FORMATS}")
        if not exchanges:
            raise InputError(f"{path}, line {block[0][0]}: a dialogue with no turns")
        entries.append(Entry(f"{path.stem}-{len(entries)}", domain, facts, exchanges))
    return entries


def _split_blocks(text: str) -> Iterator[list[tuple[int, str]]]:
    block: list[tuple[int, str]] = []
    for number, line in enumerate([*map(str.strip, text.split("\n")), ""], 1):
        if line:
            block.append((number, line))
        elif block:
            yield block
            block = []


def _parse_gold_entities(text: str) -> frozenset[str]:
    entities = parse_python_literal(text)
    if not isinstance(entities, list) or not all(isinstance(e, str) for e in entities):
        raise InputError("the gold entities must be a list such as ['north', 'otter_lodge']")
    return frozenset(entities)

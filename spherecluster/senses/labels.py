"""The three labels, the mention records, and validation of labelled rows."""

from collections.abc import Iterable, Mapping
from itertools import pairwise
from numbers import Real
from typing import Any, NamedTuple

ADMISSIBLE = "admissible"
INADMISSIBLE = "inadmissible"
OTHER = "other"
LABELS = (ADMISSIBLE, INADMISSIBLE, OTHER)

NO_DATETIMES_MESSAGE = (
    'found no datetimes: the corpus needs English text such as "I am out on Friday"'
)


class Mention(NamedTuple):
    """A datetime at `text[start:end]`, its label, and the probability of that label."""

    start: int
    end: int
    label: str
    probability: float


class Labelled(NamedTuple):
    """A text and its mentions."""

    text: str
    mentions: list[Mention]


def check_spans(text: str, spans: Iterable[tuple[Any, Any]]) -> list[tuple[int, int]]:
    """Validates character spans.

    Args:
        text: The text that the spans index.
        spans: (start, end) pairs, in any order.

    Returns:
        The spans as sorted pairs of integers.

    Raises:
        ValueError: If a span is not integral, is empty or out of range, or overlaps another.
    """
    checked = []
    for start, end in spans:
        if not all(isinstance(offset, Real) and offset % 1 == 0 for offset in (start, end)):
            raise ValueError(f"start and end must be integers; got {start!r} and {end!r}")
        if not 0 <= start < end <= len(text) or text[int(start) : int(end)].isspace():
            raise ValueError(
                f"the span {start}:{end} is empty or outside its text of {len(text)} characters"
            )
        checked.append((int(start), int(end)))
    checked.sort()
    for first, second in pairwise(checked):
        if second[0] < first[1]:
            raise ValueError(f"the spans {first} and {second} overlap")
    return checked


def parse_label(label: object) -> str:
    """Normalises a label's case and whitespace.

    Args:
        label: A label as read from a file.

    Returns:
        A member of `LABELS`.
    """
    if (name := str(label).strip().lower()) not in LABELS:
        raise ValueError(f"the label {name!r} is not one of {', '.join(LABELS)}")
    return name


def _get_mention_fields(row: Mapping[str, Any], *names: str) -> list[tuple[Any, ...]]:
    try:
        if isinstance(row["text"], str):
            return [tuple(mention[name] for name in names) for mention in row["mentions"]]
    except (KeyError, TypeError):
        pass
    raise ValueError(f'expected "text", and "mentions" that each have {", ".join(names)}')


def parse_spans(row: Mapping[str, Any]) -> list[tuple[int, int]]:
    """Validates the spans of a row.

    Args:
        row: A `{"text", "mentions": [{"start", "end"}]}` mapping.

    Returns:
        The sorted (start, end) pairs.
    """
    spans = _get_mention_fields(row, "start", "end")
    return check_spans(row["text"], spans)


def parse_row(row: Mapping[str, Any]) -> Labelled:
    """Validates a labelled row.

    Args:
        row: A `{"text", "mentions": [{"start", "end", "label"}]}` mapping.

    Returns:
        The text and its sorted mentions, each with probability 1.
    """
    mentions = _get_mention_fields(row, "start", "end", "label")
    parse_spans(row)
    return Labelled(
        row["text"],
        sorted(
            Mention(int(start), int(end), parse_label(label), 1.0) for start, end, label in mentions
        ),
    )

"""Summaries of senses, and the review file in which a user labels them."""

import dataclasses
import math
import random
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

from spherecluster.senses.formats.corpus import read_lines
from spherecluster.senses.formats.render import escape_controls, render_text
from spherecluster.senses.labels import (
    INADMISSIBLE,
    LABELS,
    NO_DATETIMES_MESSAGE,
    Labelled,
    Mention,
    parse_label,
)
from spherecluster.senses.parsing.phrases import DATETIME, Phrase, Slot

_TOP_WORD_COUNT, _EXAMPLE_COUNT = 8, 4
_WINDOW = 5  # Words counted on each side of a datetime.
_EXAMPLE_MARGIN = 90  # Characters shown on each side of a datetime.
_MODEL_LINE = re.compile(r"model (\w+)", re.IGNORECASE)
_SENSE_LINE = re.compile(r"sense\s+(\d+)\s*:(.*)", re.IGNORECASE)


class Occurrence(NamedTuple):
    """One datetime of a corpus, with its sense and predicted label."""

    text: str
    phrase: Phrase
    slot: Slot
    sense: int
    label: str
    probability: float


class Sense(NamedTuple):
    """A sense of `size` datetimes, of which the fraction `share` has the most frequent `label`."""

    number: int
    size: int
    label: str
    share: float
    words: list[str]
    examples: list[Labelled]


@dataclasses.dataclass
class _SenseStatistics:
    labels: Counter[str] = dataclasses.field(default_factory=Counter)
    words: Counter[str] = dataclasses.field(default_factory=Counter)
    examples: list[Labelled] = dataclasses.field(default_factory=list)


def _build_example(occurrence: Occurrence) -> Labelled:
    start, end = occurrence.slot.span
    offset = max(occurrence.phrase.span[0], start - _EXAMPLE_MARGIN)
    text = occurrence.text[offset : min(occurrence.phrase.span[1], end + _EXAMPLE_MARGIN)]
    mention = Mention(start - offset, end - offset, occurrence.label, occurrence.probability)
    return Labelled(re.sub(r"\s", " ", text), [mention])


def summarize_senses(occurrences: Iterable[Occurrence]) -> list[Sense]:
    """Summarises each sense by its most distinctive words and a few random examples.

    Args:
        occurrences: The datetimes of a corpus.

    Returns:
        The senses that occur, in descending order of their inadmissible fraction.
    """
    statistics_by_sense: dict[int, _SenseStatistics] = defaultdict(_SenseStatistics)
    rng = random.Random(0)
    for occurrence in occurrences:
        statistics, position = statistics_by_sense[occurrence.sense], occurrence.slot.position
        statistics.labels[occurrence.label] += 1
        statistics.words.update(
            dict.fromkeys(
                occurrence.phrase.words[max(position - _WINDOW, 0) : position + _WINDOW + 1], 1
            )
        )
        # Reservoir sampling.
        if len(statistics.examples) < _EXAMPLE_COUNT:
            statistics.examples.append(_build_example(occurrence))
        elif (index := rng.randrange(statistics.labels.total())) < _EXAMPLE_COUNT:
            statistics.examples[index] = _build_example(occurrence)
    if not statistics_by_sense:
        raise ValueError(NO_DATETIMES_MESSAGE)

    total_counts: Counter[str] = Counter()
    for statistics in statistics_by_sense.values():
        total_counts.update(statistics.words)
    senses = []
    for number, statistics in statistics_by_sense.items():
        size = statistics.labels.total()
        word_scores = Counter(
            {
                word: count * math.log(count / size * total_counts[DATETIME] / total_counts[word])
                for word, count in statistics.words.items()
                if word != DATETIME and word[-1].isalnum()
            }
        )
        [(label, count)] = statistics.labels.most_common(1)
        words = [word for word, _ in word_scores.most_common(_TOP_WORD_COUNT)]
        senses.append(Sense(number, size, label, count / size, words, statistics.examples))
    return sorted(
        senses,
        key=lambda sense: (
            -statistics_by_sense[sense.number].labels[INADMISSIBLE] / sense.size,
            -sense.size,
        ),
    )


def format_review(senses: Iterable[Sense], marks: Mapping[int, str], identity: str) -> str:
    """Renders a review file.

    Args:
        senses: The senses to list.
        marks: The existing marks, by sense number.
        identity: The model's checksum, which `read_review` verifies.

    Returns:
        The file's content.
    """
    lines = [
        f"# To relabel a whole sense, type one of these after its colon: {', '.join(LABELS)}.",
        "# A sense left blank keeps the model's own labels.",
        f"model {identity}",
    ]
    for sense in senses:
        lines += [
            "",
            f"sense {sense.number}: {marks.get(sense.number, '')}",
            f"  # {sense.size} datetimes, {sense.share:.0%} {sense.label}",
            f"  # words: {escape_controls(' '.join(sense.words))}",
            *(f"  # - {render_text(example)}" for example in sense.examples),
        ]
    return "\n".join(lines) + "\n"


def read_review(path: Path, identity: str, n_senses: int) -> dict[int, str]:
    """Parses a review file.

    Args:
        path: The file.
        identity: The checksum of the model that must have written it.
        n_senses: That model's number of senses.

    Returns:
        The mark of each listed sense, or "" if it has none.
    """
    marks: dict[int, str] = {}
    review_identity = None
    for number, line in read_lines(path):
        if not (line := line.partition("#")[0].strip()):
            continue
        try:
            if model_match := _MODEL_LINE.fullmatch(line):
                review_identity = model_match[1].lower()
            elif not (sense_match := _SENSE_LINE.fullmatch(line)):
                raise ValueError(f"expected 'sense NUMBER: LABEL'; got {line[:60]!r}")
            elif review_identity != identity:
                raise ValueError("this review was written for another model; write a new one")
            elif (sense := int(sense_match[1])) >= n_senses or sense in marks:
                raise ValueError(f"sense {sense} is {'repeated' if sense in marks else 'unknown'}")
            else:
                marks[sense] = parse_label(sense_match[2]) if sense_match[2].strip() else ""
        except ValueError as error:
            raise ValueError(f"{path}, line {number}: {error}") from None
    if not marks:
        raise ValueError(f"{path} lists no senses")
    return marks

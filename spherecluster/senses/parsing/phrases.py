"""The methods' input: sentences in which each datetime is replaced by the token DATETIME."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable
from typing import NamedTuple

from spherecluster.senses.labels import check_spans
from spherecluster.senses.parsing.finder import find_token_spans
from spherecluster.senses.parsing.tokens import Span, Tokens, find_sentence_ends, tokenize_text

DATETIME = "DATETIME"  # Tokens are lower-case, so no input token equals this.

_SCHEDULING_WORDS = frozenset(
    """appointment attend availability available away booked busy calendar call cancel canceled
    cancelled conference conflict dinner free holiday interview lunch meet meeting meetings office
    ooo postpone postponed reschedule rescheduled schedule scheduled travel traveling travelling
    trip unavailable vacation work works""".split()  # noqa: SIM905
)
# A caller's span may begin with one of these. They affect the label, so they stay in the context.
_PREPOSITIONS = frozenset(
    "after at before by for from on since through thru til till to until".split()  # noqa: SIM905
)


class Slot(NamedTuple):
    """One datetime of a phrase."""

    position: int  # The index of its DATETIME in `Phrase.words`.
    span: Span  # Character offsets in the whole text.
    words: list[str]  # The tokens that DATETIME replaces.


class Phrase(NamedTuple):
    """One sentence: its tokens, its datetimes, and its character span in the text."""

    words: list[str]
    slots: list[Slot]
    span: Span


def split_sentences(text: str) -> list[Span]:
    """Splits a text into sentences.

    Args:
        text: English text.

    Returns:
        The (start, end) character offsets of each sentence.
    """
    return [phrase.span for phrase in split_phrases(text)]


def is_scheduling(sentence: str) -> bool:
    """Applies the default sentence filter of `DatetimeSenses`.

    Args:
        sentence: English text.

    Returns:
        Whether it has a datetime or a scheduling word.
    """
    return any(map(is_scheduling_phrase, split_phrases(sentence)))


def is_scheduling_phrase(phrase: Phrase) -> bool:
    """Applies the filter of `is_scheduling` to a parsed sentence.

    Args:
        phrase: A result of `split_phrases`.

    Returns:
        Whether it has a datetime or a scheduling word.
    """
    return bool(phrase.slots) or not _SCHEDULING_WORDS.isdisjoint(phrase.words)


def _locate_spans(text: str, tokens: Tokens, spans: Iterable[Span]) -> list[tuple[Span, Span]]:
    located: list[tuple[Span, Span]] = []
    for start, end in check_spans(text, spans):
        first, last = bisect_right(tokens.ends, start), bisect_left(tokens.starts, end)
        if first >= last:
            raise ValueError(f"the span {start}:{end} contains no token")
        while last - first > 1 and tokens.words[first] in _PREPOSITIONS:
            first += 1
        located.append(((first, last), (start, end)))
    return located


def split_phrases(text: str, spans: Iterable[Span] | None = None) -> list[Phrase]:
    """Parses a text into sentences with datetime slots.

    Args:
        text: English text.
        spans: The character spans of the datetimes. If None, the finder locates them.

    Returns:
        One phrase for each sentence.
    """
    words, starts, ends = tokens = tokenize_text(text)
    if spans is None:
        located = [((i, j), (starts[i], ends[j - 1])) for i, j in find_token_spans(tokens)]
    else:
        located = _locate_spans(text, tokens, spans)
    located.reverse()

    phrases = []
    consumed_count = 0
    first_token = 0
    phrase_words: list[str] = []
    slots: list[Slot] = []
    for sentence_end in find_sentence_ends(tokens):
        while located and (located[-1][0][0] < sentence_end or sentence_end == len(words)):
            (i, j), span = located.pop()
            phrase_words += words[consumed_count:i]
            slots.append(Slot(len(phrase_words), span, words[i:j]))
            phrase_words.append(DATETIME)
            consumed_count = j
        if sentence_end < len(words) and consumed_count > sentence_end:  # The stop in "Oct. 3".
            continue
        phrase_words += words[consumed_count:sentence_end]
        if words:
            last_token = sentence_end - 1 - words[sentence_end - 1].isspace()
            phrases.append(Phrase(phrase_words, slots, (starts[first_token], ends[last_token])))
        first_token, consumed_count, phrase_words, slots = sentence_end, sentence_end, [], []
    return phrases

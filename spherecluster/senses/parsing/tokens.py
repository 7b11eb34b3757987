"""Tokens with character offsets, and sentence boundaries.

Later stages read only normalised tokens, so case, curly apostrophes, line endings and a byte-order
mark cannot change a label.
"""

import re
from itertools import accumulate
from typing import NamedTuple

# Each replacement is one character, so offsets are the same in the normalised and original text.
_NORMALIZATION_TABLE = str.maketrans(
    dict.fromkeys("\u2018\u2019\u02bc\u00b4\u2032", "'")
    | dict.fromkeys("\u201c\u201d", '"')
    | dict.fromkeys("\u2010\u2011\u2012\u2013\u2014\u2212", "-")
    | dict.fromkeys("\ufeff\u200b\u200e\u200f", " ")
    | {"\u0130": "i"}  # The only letter that lower() makes longer.
)
_TOKEN = re.compile(
    r"""(?![ ])(
      [a-z]++(?=[ ,])  # Most tokens; the alternatives below would give the same.
    | [ap]\.m\b\.?
    | (?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)(?=\d)
    | [^\W\d][\w\u0300-\u036f]*(?:'t\b)?
    | \d{1,4}-\d\d?-\d{2,4}(?![\d/:]|\s?[ap]m)
    | [$#£€]?\d+(?:[:/.]\d+|,\d{3}\b)*(?:(?:st|nd|rd|th)\b|%)?
    | '(?:s|m|re|ll|ve|d)\b
    | \n(?:[^\S\n]*\n)*
    | \S
    )""",
    re.VERBOSE,
)
_ABBREVIATION = re.compile(r"[a-z]|mrs?|ms|dr|prof|st|vs|appt|conf|mtg|approx|dept|ext|inc|corp")
# The sentence continues in "The Wed. call" and "Wed. is bad", but not in "I'm out Wed. Lunch?".
_SHORT_DATE = re.compile(
    r"mon|tues?|weds?|thu(rs?)?|fri|sat|sun|jan|feb|mar|apr|aug|sept?|oct|nov|dec"
)
_DETERMINER = re.compile(r"the|my|y?our")
_CONTINUATION = re.compile(r"and|or|to|as|at|for|in|is|has|will|works|doesn't|meeting|call|off")
_MIN_WRAPPED_LINE_LENGTH = 50  # A break after a line this long is taken as automatic wrapping.

LINE_BREAK = "\n"
PARAGRAPH_BREAK = "\n\n"
_TERMINALS = frozenset([".", "!", "?", PARAGRAPH_BREAK])

Span = tuple[int, int]


class Tokens(NamedTuple):
    """Normalised words, and their character offsets in the original text."""

    words: list[str]
    starts: list[int]
    ends: list[int]


def tokenize_text(text: str) -> Tokens:
    """Splits text into lower-case words, numbers, punctuation and significant line breaks.

    Args:
        text: Any text.

    Returns:
        The tokens, with offsets into `text`.
    """
    normalized = (text if text.isascii() else text.translate(_NORMALIZATION_TABLE)).lower()
    parts = _TOKEN.split(normalized)
    offsets = list(accumulate(map(len, parts)))
    tokens = Tokens(parts[1::2], offsets[:-1:2], offsets[1::2])
    return _unwrap_lines(tokens) if "\n" in normalized else tokens


def _unwrap_lines(tokens: Tokens) -> Tokens:
    """Drops the line breaks that wrap a paragraph or follow the end of a sentence."""
    unwrapped = Tokens([], [], [])
    line_start = None
    for word, start, end in zip(*tokens, strict=True):
        if word[0] == "\n":
            line_length = 0 if line_start is None else unwrapped.ends[-1] - line_start
            line_start = None
            previous_word = unwrapped.words[-1] if unwrapped.words else "."
            if previous_word in _TERMINALS or (
                word == LINE_BREAK and line_length >= _MIN_WRAPPED_LINE_LENGTH
            ):
                continue
            word = LINE_BREAK if word == LINE_BREAK or previous_word == ":" else PARAGRAPH_BREAK
        elif line_start is None:
            line_start = start
        unwrapped.words.append(word)
        unwrapped.starts.append(start)
        unwrapped.ends.append(end)
    return unwrapped


def _match_abbreviation(words: list[str], period_index: int) -> re.Match[str] | None:
    if _SHORT_DATE.fullmatch(words[period_index - 1]):
        return _DETERMINER.fullmatch(words[period_index - 2]) or _CONTINUATION.fullmatch(
            words[period_index + 1]
        )
    return _ABBREVIATION.fullmatch(words[period_index - 1])


def find_sentence_ends(tokens: Tokens) -> list[int]:
    """Finds candidate sentence boundaries.

    Args:
        tokens: The result of `tokenize_text`.

    Returns:
        The index after each token that can end a sentence. The last is the token count.
    """
    words, starts, ends = tokens
    sentence_ends = []
    for i in [i for i, word in enumerate(words[:-1]) if word in _TERMINALS]:
        if words[i] != PARAGRAPH_BREAK and ends[i] == starts[i + 1]:
            continue
        if words[i] == "." and i and _match_abbreviation(words, i):
            continue
        sentence_ends.append(i + 1)
    return [*sentence_ends, len(words)]

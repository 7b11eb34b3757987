"""Finds dates and times. A date with its time, a range, or a list is one mention."""

import functools
import re

from spherecluster.senses.parsing import datetime_grammar
from spherecluster.senses.parsing.patterns import UNKNOWN, Grammar
from spherecluster.senses.parsing.tokens import (
    LINE_BREAK,
    PARAGRAPH_BREAK,
    Span,
    Tokens,
    tokenize_text,
)

_LOOKBEHIND_WORDS = 14  # Words searched for the verb that governs a mention.


class _Finder:
    def __init__(self) -> None:
        self.grammar = grammar = Grammar(datetime_grammar.CLASSES, datetime_grammar.RULES)
        self.shapes = re.compile(
            "|".join(f"({shape})" for shape in datetime_grammar.SHAPES.values())
        )
        self.shape_codes = [grammar.codes.get(name, UNKNOWN) for name in datetime_grammar.SHAPES]
        self.codes = grammar.codes | dict.fromkeys(
            [LINE_BREAK, PARAGRAPH_BREAK], grammar.codes["<break>"]
        )
        self.search_anchor = grammar.compile_pattern("ANCHOR").search
        self.iterate_datetimes = grammar.compile_pattern("DATETIME").finditer
        self.match_join = grammar.compile_pattern("JOIN").fullmatch
        self.match_list = grammar.compile_pattern("LIST").fullmatch
        self.match_predicate = grammar.compile_pattern("PREDICATE").match
        self.search_open_clause = grammar.compile_pattern("OPEN_CLAUSE").search
        self.search_moved_from = grammar.compile_pattern("MOVED_FROM").search
        self.search_moved_to = grammar.compile_pattern("MOVED_TO").search
        self.search_dash = grammar.compile_pattern("DASH").search

    def _encode_number(self, word: str) -> str:
        shape = self.shapes.fullmatch(word)
        return self.shape_codes[shape.lastindex - 1] if shape and shape.lastindex else UNKNOWN

    def find_spans(self, words: list[str]) -> list[Span]:
        get_code = self.codes.get
        codes = "".join(
            [
                get_code(word) or (self._encode_number(word) if word[0] <= "9" else UNKNOWN)
                for word in words
            ]
        )
        if not self.search_anchor(codes):
            return []
        spans: list[Span] = []
        for match in self.iterate_datetimes(codes):
            start, end = match.span()
            if spans and self._is_same_mention(words, codes, spans[-1], (start, end)):
                start = spans.pop()[0]
            spans.append((start, end))
        return [part for span in spans for part in self._split_move(words, codes, span)]

    def _is_same_mention(self, words: list[str], codes: str, first: Span, second: Span) -> bool:
        if not self.match_join(codes, first[1], second[0]):
            return False
        # "I'm out Monday and Tuesday works": the second is the subject of a separate clause.
        return not (
            (self.match_list(codes, first[1], second[0]) or words[second[0] - 1][-1] == ".")
            and self.match_predicate(codes, second[1])
            and self.search_open_clause(codes, max(first[0] - _LOOKBEHIND_WORDS, 0), first[0])
        )

    def _split_move(self, words: list[str], codes: str, span: Span) -> list[Span]:
        """Splits "Monday to Tuesday" into an old and a new time if a MOVE verb precedes it."""
        start, end = span
        inner_words, context_start = words[start + 1 : end - 1], max(start - _LOOKBEHIND_WORDS, 0)
        if "to" in inner_words and self.search_moved_from(codes, context_start, start):
            candidates = (i for i, word in enumerate(inner_words, start + 1) if word == "to")
            split_index = min(candidates, key=lambda i: abs(2 * i + 1 - start - end))
        elif "from" in inner_words and self.search_moved_to(codes, context_start, start):
            split_index = start + 1 + inner_words.index("from")
            if self.search_dash(codes, split_index, end):  # "Moved to Monday from 2 to 3".
                return [span]
        else:
            return [span]
        return [(start, split_index - (words[split_index - 1] == ",")), (split_index + 1, end)]


_get_finder = functools.cache(_Finder)  # Compiled on first use, to keep imports fast.


def find_token_spans(tokens: Tokens) -> list[Span]:
    """Finds the datetimes in tokenised text.

    Args:
        tokens: The result of `tokenize_text`.

    Returns:
        The (start, end) token indices of each datetime, in order. `end` is exclusive.
    """
    words = tokens.words
    spans = []
    for start, end in _get_finder().find_spans(words):
        inner_words = words[start:end]
        if words[end : end + 1] == [")"] and inner_words.count("(") > inner_words.count(")"):
            end += 1
        spans.append((start, end - (words[end - 1] == ".")))
    return spans


def find_datetimes(text: str) -> list[Span]:
    """Finds the datetimes in a text.

    Args:
        text: English text.

    Returns:
        The (start, end) character offsets of each datetime, in order. `end` is exclusive.
    """
    tokens = tokenize_text(text)
    return [(tokens.starts[i], tokens.ends[j - 1]) for i, j in find_token_spans(tokens)]

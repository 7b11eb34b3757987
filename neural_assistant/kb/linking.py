"""Entity linking: finds a message's KB values by longest match, and its quantities and codes."""

import bisect
import collections
import functools
import itertools
import string
from collections.abc import Callable, Container, Iterator, Sequence
from typing import NamedTuple

from neural_assistant.kb.index import ColumnType, Index, split_label
from neural_assistant.kb.values import (
    WORD,
    Kind,
    Value,
    fold_word,
    parse_quantity,
    split_folded_words,
)

_SUFFIXES = ("s", "es", "ly", "ern")  # As in "museums", "moderately" and "northern".
_MAX_PHRASE_WORDS = 8  # A longer value is prose, and is only matched in full.
_MAX_VALUES_PER_WORD = 20  # A word that occurs in more values identifies none of them.


class Mention(NamedTuple):
    """A value, and its character range in a message."""

    start: int
    end: int
    value: Value
    exact: bool = True  # False for a misspelling or a partial match.


class _Match(NamedTuple):
    first: int  # Word indices.
    stop: int
    value: Value
    exact: bool = True
    suffix: int = 0  # The last word's trailing letters that stay text.


def _rank_match(match: _Match) -> tuple[int, bool]:
    return match.stop, match.exact


class Linker:
    """Links mentions to an index. A common word is never a misspelling or a partial match."""

    def __init__(self, index: Index, is_common_word: Callable[[str], bool]) -> None:
        self._index, self.is_common_word = index, functools.lru_cache(2**16)(is_common_word)
        self._units = {column.unit for column in index.columns if column.is_ordered}
        self._units |= {value.unit for value in index.values if value.kind == Kind.AMOUNT}
        self._values_by_key = {value.key: value for value in index.values if index.is_linked(value)}
        self._values_by_word: dict[str, list[Value]] = collections.defaultdict(list)
        last_word_counts: collections.Counter[str] = collections.Counter()
        for value in list(self._values_by_key.values()):
            if (
                value.key.isdigit()
                or len(words := split_folded_words(value.spelling)) > _MAX_PHRASE_WORDS
            ):
                continue
            for word in filter(str.isalpha, set(words)):
                self._values_by_word[word].append(value)
            if words[1:] and self._is_name(value):
                last_word_counts[words[-1]] += 1
            if words[:1] == ["the"] and words[1:] and (words[2:] or not is_common_word(words[1])):
                self._values_by_key.setdefault("".join(words[1:]), value)
        # Words that end several names, such as "hotel" and "college".
        self._head_nouns = {word for word, count in last_word_counts.items() if count > 1}
        # Words that may follow a name without changing it: "Otter Lodge hotel", "Otter Lodge area".
        labels = [*index.training_table_names, *(column.name for column in index.columns)]
        label_words = {word for text in labels for word in split_label(text).split()}
        self._category_words = label_words | index.unlinked_keys
        self._sorted_keys = sorted(self._values_by_key)
        self._correct_spelling = functools.lru_cache(2**16)(self._find_correction)
        self._can_start_mention = functools.lru_cache(2**16)(self._check_mention_start)

    def _is_name(self, value: Value) -> bool:
        index = self._index
        first_column = index.columns_by_value[index.value_indices[value.key]][0]
        return index.columns[first_column].type == ColumnType.NAME

    def __call__(self, text: str, allowed: Container[int] | None = None) -> list[Mention]:
        """Finds the values that `text` mentions.

        Args:
            text: A message.
            allowed: The indices of the KB values to link. None allows all.

        Returns:
            The mentions, in order and not overlapping.
        """
        spans = list(WORD.finditer(text))
        raw_words = [span[0] for span in spans]
        words = list(map(fold_word, raw_words))
        corrected = list(map(self._correct_spelling, words))

        def is_allowed(match: _Match) -> bool:
            return allowed is None or self._index.value_indices[match.value.key] in allowed

        matches: list[_Match] = []
        position = 0
        while position < len(words):
            candidates = []
            if words[position] and self._can_start_mention(words[position]):
                candidates = list(self._match_full_values(raw_words, words, corrected, position))
                if not candidates:
                    first_unmatched = matches[-1].stop if matches else 0
                    candidates = self._match_partial_value(
                        raw_words, corrected, position, first_unmatched
                    )
                if candidates and self._starts_longer_name(
                    raw_words, words, max(candidates, key=_rank_match)
                ):
                    candidates = []
                candidates = [
                    *filter(is_allowed, candidates),
                    *self._match_literal(raw_words, words, position),
                ]
            if candidates:
                matches.append(max(candidates, key=_rank_match))
            position = matches[-1].stop if candidates else position + 1
        return [
            Mention(spans[m.first].start(), spans[m.stop - 1].end() - m.suffix, m.value, m.exact)
            for m in matches
        ]

    def _starts_longer_name(
        self, raw_words: Sequence[str], words: Sequence[str], match: _Match
    ) -> bool:
        """Returns whether `match` starts a longer name that the KB lacks: "Otter Lodge Annexe"."""
        if match.stop == len(words) or match.suffix or not self._is_name(match.value):
            return False
        word = words[match.stop]
        if (
            len(word) < 3
            or word in self._category_words
            or self._starts_with_value(words[match.stop :])
        ):
            return False
        following = raw_words[match.stop + 1 : match.stop + 2]
        is_possessive = following in (["'"], ["\N{RIGHT SINGLE QUOTATION MARK}"])
        looks_like_name = raw_words[match.stop].istitle() or is_possessive
        return word in self._head_nouns or (looks_like_name and not self.is_common_word(word))

    def _starts_with_value(self, words: Sequence[str]) -> bool:
        keys = itertools.accumulate(words[:_MAX_PHRASE_WORDS])
        return parse_quantity(words[:1], ()) is not None or any(
            key in self._values_by_key for key in keys
        )

    def _match_literal(
        self, raw_words: Sequence[str], words: Sequence[str], position: int
    ) -> Iterator[_Match]:
        if found := parse_quantity(words[position : position + 2], self._units):
            yield _Match(position, position + found[1], found[0])
        elif any(map(str.isdigit, words[position])):
            yield _Match(
                position, position + 1, Value(Kind.CODE, f"?{words[position]}", raw_words[position])
            )

    def _match_full_values(
        self,
        raw_words: Sequence[str],
        words: Sequence[str],
        corrected: Sequence[str],
        position: int,
    ) -> Iterator[_Match]:
        """Yields the values that start at word `position`, ignoring spaces and punctuation."""
        key, exact = "", True
        for last in range(position, len(words)):
            if not words[last]:
                continue
            for suffix in filter(words[last].endswith, _SUFFIXES):
                stem = key + words[last].removesuffix(suffix)
                found = len(stem) > 3 and stem != key and self._values_by_key.get(stem)
                if found and stem + suffix not in self._values_by_key:
                    yield _Match(position, last + 1, found, exact, len(suffix))
            if self._is_key_prefix(key + words[last]):
                key += words[last]
            elif corrected[last] != words[last] and self._is_key_prefix(key + corrected[last]):
                key, exact = key + corrected[last], False
            else:
                return
            # A value as short as the size "M" must match the KB's case too.
            if (value := self._values_by_key.get(key)) and (
                len(key) > 2
                or not key.isascii()
                or (
                    raw_words[position] == value.spelling
                    and key not in ("a", "i")
                    and not key.isdigit()
                )
            ):
                yield _Match(position, last + 1, value, exact)

    def _check_mention_start(self, word: str) -> bool:
        """Returns False for a word at which no mention can start, as a fast path."""
        forms = [self._correct_spelling(word), word, *map(word.removesuffix, _SUFFIXES)]
        is_literal = not word.isalpha() or parse_quantity([word], ()) is not None
        return (
            is_literal
            or not self.is_common_word(word)
            or any(map(self._is_key_prefix, filter(None, forms)))
        )

    def _is_key_prefix(self, key: str) -> bool:
        index = bisect.bisect_left(self._sorted_keys, key)
        return index < len(self._sorted_keys) and self._sorted_keys[index].startswith(key)

    def _find_correction(self, word: str) -> str:
        """Returns the only KB word at edit distance 1 from `word`, or else `word`."""
        if not 5 < len(word) < 20 or not word.isalpha() or word in self._values_by_word:
            return word
        if self.is_common_word(word) or word.removesuffix("s") in self._values_by_word:
            return word
        edit_candidates = set()
        for split_index in range(1, len(word) + 1):
            head, tail = word[:split_index], word[split_index:]
            edit_candidates |= {head + tail[1:], head + tail[1:2] + tail[:1] + tail[2:]}
            edit_candidates |= {
                head + c + rest for c in string.ascii_lowercase for rest in (tail, tail[1:])
            }
        corrections = [edit for edit in edit_candidates if edit in self._values_by_word]
        return corrections[0] if len(corrections) == 1 else word

    def _match_partial_value(
        self, raw_words: Sequence[str], words: Sequence[str], position: int, first_unmatched: int
    ) -> list[_Match]:
        """Returns the only value that has the phrase around a rare word, as in "the Gonville"."""
        containing_values = self._values_by_word.get(words[position], ())
        if (
            not 0 < len(containing_values) <= _MAX_VALUES_PER_WORD
            or len(words[position]) < 4
            or self.is_common_word(words[position])
        ):
            return []

        def is_in_other_name(word_index: int) -> bool:
            if (
                not 0 <= word_index < len(words)
                or len(words[word_index]) < 3
                or words[word_index] == "the"
            ):
                return False
            is_capitalized = (
                raw_words[word_index][0].isupper()
                and word_index > 0
                and bool(words[word_index - 1])
            )
            is_category = (
                words[word_index] in self._head_nouns
                or "".join(words[word_index : word_index + 2]) in self._values_by_key
            )
            return is_capitalized or is_category or not self.is_common_word(words[word_index])

        parts = []
        for value in containing_values:
            value_words = split_folded_words(value.spelling)
            low = high = value_words.index(words[position])
            first = last = position
            while low and first > first_unmatched and words[first - 1] == value_words[low - 1]:
                low, first = low - 1, first - 1
            while (
                value_words[high + 1 :]
                and words[last + 1 : last + 2] == value_words[high + 1 : high + 2]
            ):
                high, last = high + 1, last + 1
            is_value_start = value_words[:low] in ([], ["the"])
            # A single word matches only if it is written like a name.
            looks_like_name = (
                raw_words[position][0].isupper()
                or len(words[position]) > 7
                or words[position - 1] == "the"
            )
            if last > first or (
                is_value_start and looks_like_name and words[position] not in self._head_nouns
            ):
                is_truncated = value_words[high + 1 :] and is_in_other_name(last + 1)
                has_conflict = is_truncated or (not is_value_start and is_in_other_name(first - 1))
                parts.append(
                    (last - first, not has_conflict, _Match(first, last + 1, value, False))
                )
        longest = [part for part in parts if part[0] == max(length for length, *_ in parts)]
        return [longest[0][2]] if len(longest) == 1 and longest[0][1] else []

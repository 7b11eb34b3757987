"""Reduces a sentence to its cues, and finds the rule that governs each datetime."""

import functools
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

from spherecluster.senses.labels import ADMISSIBLE, INADMISSIBLE
from spherecluster.senses.methods import lexicon, rules
from spherecluster.senses.parsing.patterns import Grammar
from spherecluster.senses.parsing.phrases import DATETIME, Phrase
from spherecluster.senses.parsing.tokens import LINE_BREAK, PARAGRAPH_BREAK, tokenize_text

CUE_WINDOW = 24  # Cues read on each side of a datetime. The bound keeps the total time linear.
_SEED_CUES = {ADMISSIBLE: "FREE", INADMISSIBLE: "AWAY"}

_PAST_PATTERN = re.compile(
    r"\b(yesterday|ago|past|earlier (this|today)|(?<!the )last(?! \w+ (of|in)))\b"
)
_CLOCK_PATTERN = re.compile(r"\d:\d|\d [ap]\.?m\b|noon\b(?<!afternoon)|clock|\bat \d|^\d\d?$")
_DAY_PATTERN = re.compile(
    r"\b(mon(?!th)|tue|wed|thu|fri|sat|sun|to[dmn]|we?e?k|morn|aftern|even|night|day|\d\d?(\b|[snrt]))"
)


def _classify_datetime(words: list[str]) -> str:
    text = " ".join(words)
    if _PAST_PATTERN.search(text):
        return "BYGONE"
    if _CLOCK_PATTERN.search(text):
        return "CLOCK"
    return "DAY" if _DAY_PATTERN.search(text) else "DISTANT"


class CueContext(NamedTuple):
    """The cues around one datetime, nearest first, and the rule that they match."""

    left: list[str]
    right: list[str]
    kind: str
    rule: rules.Rule


class _CompiledRules:
    def __init__(self) -> None:
        names = [*lexicon.CUES, *rules.KINDS, "TIME", "UNABLE", "UNBLOCKED"]
        grammar = Grammar(
            {name: name for name in names},
            rules.PHRASES
            | {f"rewrite {i}": pattern for i, (pattern, _) in enumerate(rules.REWRITES)}
            | {f"rule {rule.name}": rule.pattern for rule in rules.RULES},
        )
        self.code_by_cue = {name: grammar.codes[name] for name in names}
        self.cue_by_code = {code: name for name, code in self.code_by_cue.items()}
        self.rewrites = [
            (
                grammar.compile_pattern(f"rewrite {i}").sub,
                lambda match, code=self.code_by_cue[cue]: match[0][:-1] + code,
            )
            for i, (_, cue) in enumerate(rules.REWRITES)
        ]
        self.rules = [
            (grammar.compile_pattern(f"rule {rule.name}").search, rule) for rule in rules.RULES
        ]


_get_compiled_rules = functools.cache(_CompiledRules)


def _tokenize_entries(phrases: str) -> Iterator[list[str]]:
    for phrase in phrases.split(","):
        yield tokenize_text(" ".join(phrase.split())).words


class CueParser:
    """Parses phrases with the built-in lexicon and the user's seed words.

    Args:
        seeds: Words or phrases for each label. They take precedence over the lexicon.
    """

    def __init__(self, seeds: Mapping[str, Sequence[str]]) -> None:
        self._compiled = _get_compiled_rules()
        code_by_cue = self._compiled.code_by_cue
        table = {tuple(words): "" for words in _tokenize_entries(lexicon.IGNORED)}
        for cue, phrases in lexicon.CUES.items():
            table |= {tuple(words): code_by_cue[cue] for words in _tokenize_entries(phrases)}
        table |= {
            (separator,): code_by_cue["COMMA"] for separator in (",", LINE_BREAK, PARAGRAPH_BREAK)
        }
        table[(DATETIME,)] = code_by_cue["TIME"]
        for label, seed_phrases in seeds.items():
            table |= {
                tuple(tokenize_text(seed).words): code_by_cue[_SEED_CUES[label]]
                for seed in seed_phrases
            }

        self._code_by_word = {words[0]: cue for words, cue in table.items() if len(words) == 1}
        phrases_by_bigram = defaultdict(list)
        for words in sorted((words for words in table if len(words) > 1), key=len, reverse=True):
            phrases_by_bigram[words[:2]].append((list(words), table[words]))
        self._phrases_by_bigram = dict(phrases_by_bigram)

    def _encode_words(self, words: list[str]) -> str:
        get_code, word_code = self._code_by_word.get, self._compiled.code_by_cue["WORD"]
        codes = [get_code(word, word_code) for word in words]
        consumed_count = 0
        for i, candidates in enumerate(map(self._phrases_by_bigram.get, pairwise(words))):
            if candidates and i >= consumed_count:
                for phrase, code in candidates:
                    if words[i : i + len(phrase)] == phrase:
                        consumed_count = i + len(phrase)
                        codes[i:consumed_count] = [code] + [""] * (len(phrase) - 1)
                        break
        encoded = "".join(codes)
        for substitute, replacement in self._compiled.rewrites:
            encoded = substitute(replacement, encoded)
        return encoded

    def parse_phrase(self, phrase: Phrase) -> Iterator[CueContext]:
        """Finds the cues and the rule for each datetime.

        Args:
            phrase: A parsed sentence.

        Returns:
            An iterator with one context for each of `phrase.slots`.
        """
        compiled = self._compiled
        codes, get_cue = self._encode_words(phrase.words), compiled.cue_by_code.__getitem__
        position = -1
        for slot in phrase.slots:
            position = codes.index(compiled.code_by_cue["TIME"], position + 1)
            left, right = (
                codes[max(position - CUE_WINDOW, 0) : position],
                codes[position + 1 : position + 1 + CUE_WINDOW],
            )
            kind = _classify_datetime(slot.words)
            window = left + compiled.code_by_cue[kind] + right
            rule = next((rule for search, rule in compiled.rules if search(window)), rules.NO_RULE)
            yield CueContext(
                list(map(get_cue, reversed(left))), list(map(get_cue, right)), kind, rule
            )

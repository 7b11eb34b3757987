"""Samples sentences from templates.

In a template, `(a|b)` is a choice, `[a|b]` an optional choice, `<rule>` another template and
`{name}` a value. Each line is also a choice. "a/an" is resolved from the next word.
"""

import functools
import random
import re
from collections.abc import Iterator, Mapping, Sequence

Choices = tuple[tuple["str | Choices", ...], ...]

_TOKEN = re.compile(r"[()\[\]|\n]|<[\w. ]+>|[^()\[\]|\n<]+")
_SPACE_BEFORE_PUNCTUATION = re.compile(r" (?=[,.?!:])")
_ARTICLE_BEFORE_VOWEL = re.compile(r"a/an (?=[aiou]|e(?!u))", re.IGNORECASE)


class Grammar:
    """A set of named templates, parsed on first use."""

    def __init__(self, rules: Mapping[str, str]) -> None:
        """Stores the rules.

        Args:
            rules: Templates by name.
        """
        self.rules = rules
        self._get_choices = functools.cache(self._parse_rule)

    def sample_text(self, rng: random.Random, rule: str, /, **values: object) -> str:
        """Expands a rule.

        Args:
            rng: The random number generator.
            rule: The name of a grammar rule.
            **values: The values of the rule's `{name}` fields.

        Returns:
            The text, with "a/an" unresolved.
        """
        words: list[str] = []
        _expand_choices(rng, self._get_choices(rule), words)
        return _SPACE_BEFORE_PUNCTUATION.sub(
            "", " ".join("".join(words).format_map(values).split())
        )

    def _parse_rule(self, rule: str) -> Choices:
        return self._parse_choices(iter(_TOKEN.findall(self.rules[rule].strip())))

    def _parse_choices(self, tokens: Iterator[str]) -> Choices:
        choices: list[list[str | Choices]] = [[]]
        for token in tokens:
            if token in (")", "]"):
                break
            if token in ("|", "\n"):
                choices.append([])
            elif token == "(":
                choices[-1].append(self._parse_choices(tokens))
            elif token == "[":
                choices[-1].append(((self._parse_choices(tokens),), ()))
            else:
                choices[-1].append(self._get_choices(token[1:-1]) if token[0] == "<" else token)
        return tuple(map(tuple, choices))


def _expand_choices(rng: random.Random, choices: Choices, words: list[str]) -> None:
    for part in choices[int(rng.random() * len(choices))]:
        if isinstance(part, str):
            words.append(part)
        else:
            _expand_choices(rng, part, words)


def join_phrases(*parts: str) -> str:
    """Joins phrases and resolves "a/an".

    Args:
        *parts: Phrases with their values filled in. Empty ones are skipped.

    Returns:
        The text.
    """
    text = " ".join(filter(None, parts))
    return _ARTICLE_BEFORE_VOWEL.sub("an ", text).replace("a/an ", "a ") if "a/an" in text else text


def format_list(items: Sequence[str]) -> str:
    """Joins items as an English list.

    Args:
        items: The items.

    Returns:
        Text such as "a, b and c".
    """
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))

"""Converts between plain text, which the models use, and the benchmarks' tokens."""

import copy
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Self

from neural_assistant.dialogue.text import normalize_ratings

_TOKEN = re.compile(r"n't|'(?<= ')(?:[smd]|re|ve|ll)\b|\w+(?:(?:[-&/]|(?<=\d)[:.](?=\d))\w+)*|\S")
_WORD = re.compile(r"[^\W_]+")
_SMD_RULES = (
    (r"\b([ap])\.m\b", r"\1m"),
    (r"'re\b", " are"),
    (r"\b(doctor|dentist)'?s\b(?= appointment)", r"\1"),
    (r"[.']", " "),
    (r"(?<=\d) ([ap]m)\b", r"\1"),
    (r"(?<!room )(?<!:)\b([2-9]0|100)\b(?! conference)(?: f\b)?", r"\1f"),
    (r"[-:/]", r" \g<0> "),
    (r"(?<=\d )mile\b", "miles"),
    (r"(?<=\w )avenue\b", "ave"),
    (r"(?<=arbol )drive\b|(?<=alger )drive\b", "dr"),
    (r"\b((?:chinese|pizza) restaurant|gas station|shopping center|rest stop)s\b", r"\1"),
    (r"\b(grocery store|parking garage|appointment)s\b", r"\1"),
    (r"\bactivit(?:ie|y)s\b", "activity"),
)


def detokenize_text(tokens: str) -> str:
    """Removes underscores, and the spaces around apostrophes and before punctuation.

    Args:
        tokens: Space-separated tokens.

    Returns:
        Plain text.
    """
    text = tokens.replace("_", " ").replace(" ' ", "'")
    return re.sub(r" (?=[.,!?:;]|n't\b|'(?:[smd]|re|ve|ll)\b)", "", text)


def join_words(value: str) -> str:
    """Converts a value to a single token.

    Args:
        value: An entity's text.

    Returns:
        Its lower-case words, joined by underscores.
    """
    return "_".join(value.lower().split())


def normalize_smd_text(text: str) -> str:
    """Applies SMD's spelling rules.

    Args:
        text: Lower-case text.

    Returns:
        Text with no full stops or apostrophes, and one form of each time, temperature and category.
    """
    for pattern, replacement in _SMD_RULES:
        text = re.sub(pattern, replacement, text)
    return text


def normalize_camrest_text(text: str) -> str:
    """Applies CamRest's spelling rules.

    Args:
        text: Lower-case text.

    Returns:
        Text with Penn Treebank clitics, such as "do n't" and "it 's".
    """
    return re.sub(r"(?<=\w)(n't|'(?:[smd]|re|ve|ll))\b", r" \1", text)


def normalize_single_domain_text(text: str) -> str:
    """Applies single-domain MultiWOZ's spelling rules.

    Args:
        text: Lower-case text.

    Returns:
        Text with apostrophes as separate tokens, and one form of each rating.
    """
    return normalize_ratings(text).replace("'", " ' ")


class EntityTokenizer:
    """Tokenises text as a benchmark does, joining the words of each entity by longest match."""

    def __init__(self, normalize_text: Callable[[str], str], entities: Iterable[str]) -> None:
        """Indexes the entities.

        Args:
            normalize_text: The benchmark's spelling rules.
            entities: Entity tokens.
        """
        self._normalize_text, self._entity_indexes = normalize_text, [_index_entities(entities)]

    def extend_entities(self, entities: Iterable[str]) -> Self:
        """Copies the tokenizer with more entities.

        Args:
            entities: Entity tokens, whose spellings take precedence.

        Returns:
            The copy.
        """
        extended = copy.copy(self)
        extended._entity_indexes = [_index_entities(entities), *self._entity_indexes]
        return extended

    def __call__(self, text: str) -> str:
        """Tokenises text.

        Args:
            text: Plain text.

        Returns:
            Space-separated, lower-case tokens.
        """
        return " ".join(self._join_entities(_TOKEN.findall(self._normalize_text(text.lower()))))

    def _join_entities(self, tokens: list[str]) -> Iterator[str]:
        start = 0
        while start < len(tokens):
            words: tuple[str, ...] = ()
            token, stop = tokens[start], start + 1
            for end in range(start, len(tokens)):
                words += (new_words := tuple(_WORD.findall(tokens[end])))
                matches = [index[words] for index in self._entity_indexes if words in index]
                if not matches:
                    break
                if new_words and any(matches):
                    token, stop = next(filter(None, matches)), end + 1
            yield token
            start = stop


def _index_entities(entities: Iterable[str]) -> dict[tuple[str, ...], str]:
    """Maps each entity's words to the entity, and each proper prefix of them to ""."""
    entity_by_words = {tuple(_WORD.findall(entity)): entity for entity in sorted(entities)}
    prefixes = {words[:n]: "" for words in entity_by_words for n in range(1, len(words))}
    return prefixes | {words: entity for words, entity in entity_by_words.items() if words}

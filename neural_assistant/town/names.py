"""Samples and normalises the names of the town's records."""

import itertools
import random
import re
from collections.abc import Sequence

from neural_assistant.dialogue.text import tokenize_words
from neural_assistant.town.lexicon import (
    ADJECTIVES,
    ATTRACTION_TYPES,
    BRANCH_SUFFIXES,
    NAME_SUFFIXES,
    NOUNS,
    PSEUDOWORD_PARTS,
    TOPONYM_PREFIXES,
    TOPONYM_SUFFIXES,
)


def normalize_name(name: str) -> tuple[str, ...]:
    """Computes the key by which names are compared.

    Args:
        name: A record's name or train id.

    Returns:
        Its words, without a leading article.
    """
    tokens = tokenize_words(name)
    return tokens[1:] if tokens[:1] == ("the",) else tokens


def sample_name(rng: random.Random, kind: str) -> str:
    """Samples a name.

    Args:
        rng: The random number generator.
        kind: "restaurant", "hotel", "guesthouse" or an attraction type.

    Returns:
        The name, which may already be in use.
    """
    noun, second_noun = rng.sample(NOUNS, 2)
    pair, suffix = f"{rng.choice(ADJECTIVES)} {noun}", _sample_suffix(rng, kind)
    candidates = [
        f"{pair} {suffix}",
        f"The {pair} {suffix}",
        *[f"{sample_toponym(rng)} {suffix}"] * 2,
    ]
    if kind in NAME_SUFFIXES:
        candidates += [f"The {pair}", f"The {noun} and {second_noun}"]
    if kind == "restaurant":
        candidates += [
            _sample_pseudoword(rng),
            f"Casa {_sample_pseudoword(rng)}",
            f"{_sample_pseudoword(rng)} {suffix}",
        ]
    return rng.choice(candidates)


def sample_similar_name(rng: random.Random, name: str, kind: str) -> str:
    """Samples a name that shares a prefix with `name`, or differs from it by one word.

    Args:
        rng: The random number generator.
        name: An existing name.
        kind: "restaurant", "hotel", "guesthouse" or an attraction type.

    Returns:
        The name, which may already be in use.
    """
    parts = name.split()
    substitutions = [
        " ".join([*parts[:n], rng.choice(pool), *parts[n + 1 :]])
        for n, part in enumerate(parts)
        for pool in (ADJECTIVES, NOUNS)
        if part in pool
    ]
    stem = " ".join(itertools.takewhile(lambda part: part not in _SUFFIX_START_WORDS, parts))
    base_name = f"{stem} {_sample_suffix(rng, kind)}"
    candidates = [base_name, f"{base_name} {rng.choice(BRANCH_SUFFIXES)}"]
    if _is_name_compatible(name, stem, kind):
        candidates += substitutions * 2
        if not name.endswith(BRANCH_SUFFIXES):
            candidates.append(f"{name} {rng.choice(BRANCH_SUFFIXES)}")
    return rng.choice(candidates)


def _get_suffixes(kind: str) -> Sequence[str]:
    return NAME_SUFFIXES.get(kind) or (kind.title(),)


def _sample_suffix(rng: random.Random, kind: str) -> str:
    return rng.choice(_get_suffixes(kind))


_SUFFIX_START_WORDS = {
    text.split()[0]
    for text in itertools.chain(
        BRANCH_SUFFIXES, *map(_get_suffixes, (*NAME_SUFFIXES, *ATTRACTION_TYPES))
    )
}
# Matches a lower-case word that occurs only in generated names.
NAME_WORD = re.compile(
    "{0}|({1})({2})|({3})({3})({4})[aio]".format(
        *(
            "|".join(parts).lower()
            for parts in (NOUNS, TOPONYM_PREFIXES, TOPONYM_SUFFIXES, *PSEUDOWORD_PARTS)
        )
    )
)


def _is_name_compatible(name: str, stem: str, kind: str) -> bool:
    """Tests whether the suffix of `name` is valid for `kind`: a maze cannot end in "Museum"."""
    suffix = name.removeprefix(stem).strip()
    return suffix.startswith(tuple(_get_suffixes(kind))) or (not suffix and kind in NAME_SUFFIXES)


def sample_toponym(rng: random.Random) -> str:
    """Samples a fictional place name.

    Args:
        rng: The random number generator.

    Returns:
        One word, such as "Aldbourne".
    """
    return rng.choice(TOPONYM_PREFIXES) + rng.choice(TOPONYM_SUFFIXES)


def _sample_pseudoword(rng: random.Random) -> str:
    syllables, consonants = PSEUDOWORD_PARTS
    first, second = rng.sample(syllables, 2)
    return (first + second + rng.choice(consonants) + rng.choice("aio")).title()

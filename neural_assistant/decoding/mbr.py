"""Minimum Bayes risk decoding: selects the sample that agrees most with the others.

An output's utility is linear in its n-grams and values, so the cost is linear in the samples.
"""

import collections
import re
from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple

from neural_assistant.config import Config

_MAX_NGRAM_ORDER = 4
_NGRAM_THRESHOLD = 0.15  # An n-gram adds utility if more than this fraction of samples has it.
_WORD = re.compile(r"\w+(?:[:.']\w+)*|\S")


class Candidate(NamedTuple):
    """One sampled output."""

    actions: Sequence[object]
    text: str
    values: Mapping[Hashable, float]  # Each value in `text`, with the model's confidence in it.
    is_eligible: bool = True  # If false, it is selected only if no eligible one has its actions.


def select_candidate(candidates: Sequence[Candidate], config: Config) -> int:
    """Ranks candidates by having the most frequent actions, then eligibility, then utility.

    Args:
        candidates: The samples of one prompt.
        config: A value's utility is `value_weight` times its probability less `value_bar`.

    Returns:
        The index of the best candidate.
    """
    actions = [str(candidate.actions) for candidate in candidates]
    modal_actions = max(actions, key=actions.count)
    ngrams = [_extract_ngrams(candidate.text) for candidate in candidates]
    ngram_counts = collections.Counter(ngram for members in ngrams for ngram in members)
    probabilities: dict[Hashable, float] = collections.defaultdict(float)
    for candidate in candidates:
        for value, confidence in candidate.values.items():
            probabilities[value] += confidence / len(candidates)

    def compute_rank(index: int) -> tuple[bool, bool, float]:
        candidate = candidates[index]
        utility = sum(ngram_counts[ngram] / len(candidates) for ngram in ngrams[index])
        utility -= _MAX_NGRAM_ORDER * _NGRAM_THRESHOLD * len(_WORD.findall(candidate.text))
        value_utility = sum(probabilities[value] - config.value_bar for value in candidate.values)
        utility += config.value_weight * value_utility
        return actions[index] == modal_actions, candidate.is_eligible, utility

    return max(range(len(candidates)), key=compute_rank)


def _extract_ngrams(text: str) -> set[tuple[str, ...]]:
    words = _WORD.findall(text.lower())
    return {
        tuple(words[start : start + order])
        for order in range(1, _MAX_NGRAM_ORDER + 1)
        for start in range(len(words) - order + 1)
    }

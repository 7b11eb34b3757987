"""The default method's named, weighted features of one datetime.

Left and right contexts have separate features, and a word's weight decays with distance and at each
clause boundary. Word order therefore matters, and two datetimes of one sentence get different
features. Saved models refer to the features by name.
"""

from collections.abc import Iterator
from itertools import accumulate, repeat
from operator import mul
from typing import NamedTuple

from spherecluster.senses.methods.cues import CueParser
from spherecluster.senses.methods.rules import Rule
from spherecluster.senses.parsing.phrases import Phrase

_WINDOW = 10
_DECAY = 0.85
_BOUNDARY_DECAY = dict.fromkeys([",", "(", ")", "-", ":", "and", "or", "\n"], 0.6) | dict.fromkeys(
    [";", "but", "so", "however", "because", "if", "although", "though", "since"], 0.35
)
_CUE_WEIGHTS = [_DECAY**i for i in range(_WINDOW)]
_DIGITS_TO_ZERO = str.maketrans("123456789", "000000000")


class Features(NamedTuple):
    """Feature names and values. A name may repeat, and the first is the rule's feature."""

    names: list[str]
    values: list[float]
    rule: Rule


RULE_PREFIXES = ("rule:", "verdict:")


def format_rule_feature(rule: Rule) -> str:
    """Names the indicator feature of a rule.

    Args:
        rule: Any rule.

    Returns:
        The feature's name.
    """
    return "rule:" + rule.name


def _compute_decay_weights(words: list[str]) -> list[float]:
    return list(accumulate(map(_BOUNDARY_DECAY.get, words, repeat(_DECAY)), mul, initial=1.0))


def extract_features(phrase: Phrase, parser: CueParser) -> Iterator[Features]:
    """Computes the features of each datetime.

    Args:
        phrase: A parsed sentence.
        parser: Supplies the cues and rules.

    Returns:
        An iterator with one item for each of `phrase.slots`.
    """
    for (position, _, datetime_words), context in zip(
        phrase.slots, parser.parse_phrase(phrase), strict=True
    ):
        left = phrase.words[max(position - _WINDOW, 0) : position][::-1]
        right = phrase.words[position + 1 : position + 1 + _WINDOW]
        left_cues = [cue for cue in context.left if cue != "WORD"][:_WINDOW]
        right_cues = [cue for cue in context.right if cue != "WORD"][:_WINDOW]
        names = [
            format_rule_feature(context.rule),
            "verdict:" + context.rule.label,
            "kind:" + context.kind,
            "before:" + " ".join(left[:1]),
            "after:" + " ".join(right[:1]),
            "cues before:" + " ".join(left_cues[:2]),
            "cues after:" + " ".join(right_cues[:2]),
        ]
        values = [1.0] * len(names)
        datetime_words = " ".join(datetime_words[:_WINDOW]).translate(_DIGITS_TO_ZERO).split()
        for prefix, items, weights in (
            ("in:", datetime_words, [0.5] * len(datetime_words)),
            ("left:", left, _compute_decay_weights(left)),
            ("right:", right, _compute_decay_weights(right)),
            ("left cue:", left_cues, _CUE_WEIGHTS),
            ("right cue:", right_cues, _CUE_WEIGHTS),
        ):
            names += [prefix + item for item in items]
            values += weights[: len(items)]
        yield Features(names, values, context.rule)

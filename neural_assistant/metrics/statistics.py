"""Metrics as functions of additive per-turn counts, which allows bootstrap resampling."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from sacrebleu.metrics import BLEU

_RESAMPLE_COUNT = 1000


class Tally(NamedTuple):
    """The sufficient statistics of one metric."""

    counts: np.ndarray  # One row per turn.
    compute_metric: Callable[[np.ndarray], float]  # Takes a sum of rows of `counts`.

    def compute_total(self) -> float:
        """Computes the metric over all turns.

        Returns:
            Its value, rounded to two decimal places.
        """
        return round(self.compute_metric(self.counts.sum(0)), 2)


def tally_count(counts: Iterable[int]) -> Tally:
    """Builds the statistics of a sum.

    Args:
        counts: One count per turn.

    Returns:
        Statistics whose metric is the total count.
    """
    return Tally(np.fromiter(counts, int), int)


def tally_percentage(fractions: Iterable[tuple[int, int]]) -> Tally:
    """Builds the statistics of a percentage.

    Args:
        fractions: Each turn's numerator and denominator.

    Returns:
        Statistics whose metric is 0 if the total denominator is 0.
    """
    counts = np.array(list(fractions), int).reshape(-1, 2)
    return Tally(counts, lambda summed: float(100 * summed[0] / max(summed[1], 1)))


def tally_micro_f1(pairs: Iterable[tuple[set[Any], set[Any]]]) -> Tally:
    """Builds the statistics of micro-averaged F1.

    Args:
        pairs: Each turn's predicted and expected sets.

    Returns:
        Statistics whose metric is a percentage.
    """
    return tally_percentage(
        (2 * len(predicted & expected), len(predicted) + len(expected))
        for predicted, expected in pairs
    )


def tally_bleu(pairs: Iterable[tuple[str, str]], is_tokenized: bool = False) -> Tally:
    """Builds the statistics of lower-cased corpus BLEU.

    Args:
        pairs: Each turn's predicted and expected responses.
        is_tokenized: Whether the text is already tokenised, in which case the metric equals Moses's
            multi-bleu and not sacreBLEU's default.

    Returns:
        Statistics whose metric is from 0 to 100.
    """
    tokenize, smoothing = ("none", "none") if is_tokenized else ("13a", "exp")
    metric = BLEU(lowercase=True, force=True, tokenize=tokenize)
    scores = (metric.corpus_score([predicted], [[expected]]) for predicted, expected in pairs)
    counts = np.array([[*s.counts, *s.totals, s.sys_len, s.ref_len] for s in scores], int)

    def compute_metric(summed: np.ndarray) -> float:
        *ngrams, predicted_length, expected_length = summed.tolist()
        return BLEU.compute_bleu(
            ngrams[:4], ngrams[4:], predicted_length, expected_length, smoothing
        ).score

    return Tally(counts.reshape(-1, 10), compute_metric)


def compute_intervals(
    tallies: Mapping[str, Tally], dialogue_ids: Sequence[str]
) -> dict[str, list[float]]:
    """Computes 95% percentile bootstrap intervals by resampling dialogues.

    Args:
        tallies: Statistics by metric name.
        dialogue_ids: The dialogue of each turn.

    Returns:
        The lower and upper bound of each metric that is not a count.
    """
    unique_ids, dialogue_indices = np.unique(dialogue_ids, return_inverse=True)
    dialogue_count = len(unique_ids)
    resamples = np.random.default_rng(0).multinomial(
        dialogue_count, [1 / dialogue_count] * dialogue_count, _RESAMPLE_COUNT
    )
    bounds = {}
    for name, (counts, compute_metric) in tallies.items():
        if compute_metric is not int:
            summed = np.zeros((dialogue_count, counts.shape[1]), int)
            np.add.at(summed, dialogue_indices, counts)
            values = list(map(compute_metric, resamples @ summed))
            bounds[name] = np.percentile(values, [2.5, 97.5]).round(2).tolist()
    return bounds

"""The default method: a linear model over `features.py`, whose weights are a sum of three terms.

1. Each rule contributes the log of its confidence.
2. The rules label the corpus, and the context features are fitted to those labels. This generalises
   the rules to the corpus's wording.
3. The user's labelled mentions fit a correction with an L2 penalty.

Its senses are the rules, and clusters of the contexts that match no rule. They are used only for
review: no label depends on their number.
"""

from __future__ import annotations

import dataclasses
import math
from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import compress, count, repeat
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from spherecluster.senses.config import Config
from spherecluster.senses.labels import LABELS, NO_DATETIMES_MESSAGE
from spherecluster.senses.methods import rules
from spherecluster.senses.methods.cues import CueParser
from spherecluster.senses.methods.features import (
    RULE_PREFIXES,
    Features,
    extract_features,
    format_rule_feature,
)
from spherecluster.senses.parsing.phrases import Phrase

if TYPE_CHECKING:  # These imports would slow the start of `datetime-senses label`.
    from jaxtyping import Float, Int
    from scipy.sparse import csr_array

_RULES = (*rules.RULES, rules.NO_RULE)
_RULE_WEIGHT, _CORPUS_WEIGHT = 0.85, 0.5  # Below 1, because terms 1 and 2 are correlated.
_CORPUS_PENALTY, _LABEL_PENALTY = 10.0, 6.0
_MIN_FEATURE_COUNT = 3  # Rarer features of the unlabelled corpus are dropped.
_MIN_CLUSTERED_ROWS, _MAX_CLUSTERED_ROWS = 400, 10_000


def _compute_softmax(logits: np.ndarray) -> np.ndarray:
    exponentials = np.exp(logits - logits.max(axis=1, keepdims=True))
    return exponentials / exponentials.sum(axis=1, keepdims=True)


def _fit_regression(
    matrix: csr_array, targets: np.ndarray, offset: np.ndarray | float, penalty: float
) -> np.ndarray:
    """Fits L2-penalised softmax regression. scikit-learn's takes no offset or soft targets."""
    from scipy.optimize import minimize

    used_columns = np.flatnonzero(np.bincount(matrix.indices, minlength=matrix.shape[1]))
    used_matrix = matrix[:, used_columns]

    def compute_loss(flat_weights: np.ndarray) -> tuple[float, np.ndarray]:
        probabilities = _compute_softmax(
            used_matrix @ flat_weights.reshape(-1, len(LABELS)) + offset
        )
        value = penalty / 2 * (flat_weights @ flat_weights) - np.sum(
            targets * np.log(probabilities + 1e-300)
        )
        return value, (used_matrix.T @ (probabilities - targets)).ravel() + penalty * flat_weights

    start = np.zeros(len(used_columns) * len(LABELS))
    solution = minimize(compute_loss, start, jac=True, method="L-BFGS-B", options={"maxiter": 60}).x
    weights = np.zeros((matrix.shape[1], len(LABELS)))
    weights[used_columns] = solution.reshape(-1, len(LABELS))
    return weights


def _count_features(
    rows: Iterable[Features], leading_names: Iterable[str]
) -> tuple[csr_array, list[str]]:
    """Returns the feature matrix and its column names, which begin with `leading_names`."""
    from scipy.sparse import csr_array

    column_by_name = defaultdict(None, zip(leading_names, count()))
    column_by_name.default_factory = count(len(column_by_name)).__next__
    values, columns, offsets = array("f"), array("i"), array("i", [0])
    for row in rows:
        values.fromlist(row.values)
        columns.fromlist([*map(column_by_name.__getitem__, row.names)])
        offsets.append(len(values))
    matrix = csr_array((values, columns, offsets), shape=(len(offsets) - 1, len(column_by_name)))
    return matrix, list(column_by_name)


def _cluster_contexts(matrix: csr_array, seed: int) -> np.ndarray:
    """Returns a features x clusters matrix; a context's highest product is its nearest cluster."""
    if matrix.shape[0] < _MIN_CLUSTERED_ROWS:
        return np.zeros((matrix.shape[1], 1))
    from spherecluster.spherical_kmeans import SphericalKMeans

    matrix = matrix[np.random.default_rng(seed).permutation(matrix.shape[0])[:_MAX_CLUSTERED_ROWS]]
    counts = np.bincount(matrix.indices, minlength=matrix.shape[1])
    used_columns = np.flatnonzero(counts >= _MIN_FEATURE_COUNT)
    idf = np.log1p(matrix.shape[0] / counts[used_columns]).astype(np.float32)
    estimator = SphericalKMeans(
        math.isqrt(matrix.shape[0]) // 3, n_init=1, max_iter=20, random_state=seed
    )
    centers = np.zeros((matrix.shape[1], estimator.n_clusters))
    centers[used_columns] = (
        estimator.fit(matrix[:, used_columns].multiply(idf).tocsr()).cluster_centers_ * idf
    ).T
    return centers


@dataclasses.dataclass
class ContextClassifier:
    """A fitted model of the default method."""

    parser: CueParser
    columns: dict[str, int]
    weights: Float[np.ndarray, "features labels"]  # Row 0 is zero, for unknown features.
    centers: Float[np.ndarray, "features clusters"]  # Row 0 is zero.
    rule_names: list[str]  # The senses that are rules; the clusters are numbered after them.

    @classmethod
    def fit(cls, corpus: Iterable[Phrase], config: Config) -> Self:
        """Fits the rule and corpus terms, and clusters the contexts that match no rule.

        Args:
            corpus: The sentences, which are read once.
            config: Supplies `seeds` and `random_state`.

        Returns:
            The fitted model.
        """
        parser = CueParser(config.seeds)
        matrix, names = _count_features(
            _iterate_features(corpus, parser), map(format_rule_feature, _RULES)
        )
        if not matrix.shape[0]:
            raise ValueError(NO_DATETIMES_MESSAGE)
        rule_indices = matrix.indices[matrix.indptr[:-1]]
        is_kept = np.bincount(matrix.indices, minlength=len(names)) >= _MIN_FEATURE_COUNT
        is_kept[: len(_RULES)] = True
        matrix, names = matrix[:, np.flatnonzero(is_kept)], list(compress(names, is_kept))

        priors = np.array(
            [
                [
                    rule.confidence if label == rule.label else (1 - rule.confidence) / 2
                    for label in LABELS
                ]
                for rule in _RULES
            ]
        )
        context_columns = np.flatnonzero([not name.startswith(RULE_PREFIXES) for name in names])
        weights = np.zeros((len(names), len(LABELS)))
        weights[: len(_RULES)] = _RULE_WEIGHT * np.log(priors)
        weights[context_columns] = _CORPUS_WEIGHT * _fit_regression(
            matrix[:, context_columns], priors[rule_indices], 0.0, _CORPUS_PENALTY
        )
        centers = _cluster_contexts(matrix[rule_indices == len(rules.RULES)], config.random_state)
        header = {"features": names, "rules": [rule.name for rule in rules.RULES]}
        return cls.restore_state(header, {"weights": weights, "centres": centers}, config)

    def fit_labels(self, phrases: Sequence[Phrase], labels: list[int]) -> Self:
        """Fits the correction term.

        Args:
            phrases: Sentences with labelled datetimes.
            labels: An index into `LABELS` for each datetime.

        Returns:
            A corrected copy of the model.
        """
        matrix, names = _count_features(
            _iterate_features(phrases, self.parser), ["", *self.columns]
        )
        padding = [(0, len(names) - len(self.weights)), (0, 0)]
        weights = np.pad(self.weights, padding)
        weights += _fit_regression(
            matrix, np.eye(len(LABELS))[labels], matrix @ weights, _LABEL_PENALTY
        )
        columns = dict(zip(names[1:], count(1)))
        centers = np.pad(self.centers, padding)
        return dataclasses.replace(self, columns=columns, weights=weights, centers=centers)

    def get_state(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """Serialises the model.

        Returns:
            The JSON header and the arrays that `restore_state` takes.
        """
        header = {"features": list(self.columns), "rules": self.rule_names}
        return header, {"weights": self.weights[1:], "centres": self.centers[1:]}

    @classmethod
    def restore_state(
        cls, header: Mapping[str, Any], arrays: Mapping[str, np.ndarray], config: Config
    ) -> Self:
        """Deserialises a model.

        Args:
            header: The header from `get_state`.
            arrays: The arrays from `get_state`.
            config: The settings of the fit.

        Returns:
            The model.
        """
        columns = dict(zip(header["features"], count(1)))
        weights, centers = (
            np.pad(arrays[name].astype(np.float32), [(1, 0), (0, 0)])
            for name in ("weights", "centres")
        )
        if weights.shape != (len(columns) + 1, len(LABELS)) or len(centers) != len(weights):
            raise ValueError(
                f"weights {arrays['weights'].shape} and centres {arrays['centres'].shape} do not "
                f"match its {len(columns)} features"
            )
        return cls(CueParser(config.seeds), columns, weights, centers, header["rules"])

    @property
    def n_senses(self) -> int:
        return len(self.rule_names) + self.centers.shape[1]

    def _multiply_features(self, rows: list[Features], table: np.ndarray) -> np.ndarray:
        """Computes the sparse product in NumPy, so that labelling does not import SciPy."""
        columns, values, offsets = array("i"), array("f"), []
        for row in rows:
            offsets.append(len(values))
            columns.fromlist([*map(self.columns.get, row.names, repeat(0))])
            values.fromlist(row.values)
        return np.add.reduceat(table.take(columns, axis=0) * np.asarray(values)[:, None], offsets)

    def predict_probabilities(
        self, phrases: Sequence[Phrase]
    ) -> Float[np.ndarray, "datetimes labels"]:
        """Computes label probabilities.

        Args:
            phrases: Sentences with at least one datetime in total.

        Returns:
            A distribution over `LABELS` for each datetime.
        """
        return _compute_softmax(
            self._multiply_features(list(_iterate_features(phrases, self.parser)), self.weights)
        )

    def predict_senses(self, phrases: Sequence[Phrase]) -> Int[np.ndarray, " datetimes"]:
        """Assigns datetimes to senses.

        Args:
            phrases: Sentences with at least one datetime in total.

        Returns:
            The index of each datetime's rule, or of its nearest cluster if it matches none.
        """
        rows = list(_iterate_features(phrases, self.parser))
        cluster_senses = len(self.rule_names) + self._multiply_features(rows, self.centers).argmax(
            axis=1
        )
        sense_by_rule = dict(zip(self.rule_names, count()))
        return np.array(
            [
                sense_by_rule.get(row.rule.name, sense)
                for row, sense in zip(rows, cluster_senses, strict=True)
            ]
        )


def _iterate_features(phrases: Iterable[Phrase], parser: CueParser) -> Iterator[Features]:
    return (row for phrase in phrases if phrase.slots for row in extract_features(phrase, parser))

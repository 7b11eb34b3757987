"""The article's method: cluster the context vectors, and give each cluster one label."""

import dataclasses
import warnings
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self

import numpy as np
from jaxtyping import Float, Int
from scipy import sparse

from spherecluster.senses.config import Config
from spherecluster.senses.labels import ADMISSIBLE, INADMISSIBLE, LABELS, OTHER
from spherecluster.senses.methods.vectors import ContextSpace
from spherecluster.senses.parsing.phrases import Phrase
from spherecluster.senses.parsing.tokens import tokenize_text

_SEEDS = {
    ADMISSIBLE: "available free works fine good meet back return returning until",
    INADMISSIBLE: """unavailable busy booked tied ooo traveling travelling vacation out away off
        conflict cancel canceled cancelled can't cannot unable""",
}
_MIN_SENSE_SIZE = 3  # The minimum mean size; a small corpus gets fewer than n_senses.
_MAX_ITERATIONS = 15  # Each costs contexts x vocabulary x senses.
_UNSEEDED_VOTE = 0.2  # The article's default for a context with no seed word is admissible.
_SEED_VOTE_WEIGHT = 1.0  # The total weight of a sense's seed votes, in labelled mentions.


def _sample_contexts(space: ContextSpace, windows: sparse.csr_array, config: Config) -> np.ndarray:
    """Samples distinct context vectors. With duplicates, each boilerplate line would be a sense."""
    rng = np.random.default_rng(config.random_state)
    fingerprints = windows @ (space.word_vectors @ rng.standard_normal(space.word_vectors.shape[1]))
    _, first_indices = np.unique(fingerprints, return_index=True)
    sample_indices = rng.permutation(first_indices[fingerprints[first_indices] != 0])[
        : config.max_contexts
    ]
    return space.compute_contexts(windows[sample_indices])


def _cluster_contexts(contexts: np.ndarray, config: Config) -> np.ndarray:
    n_senses = min(config.n_senses, len(contexts) // _MIN_SENSE_SIZE)
    if n_senses < 2 or contexts.shape[1] < 2:
        return contexts.sum(axis=0, keepdims=True)

    from sklearn.exceptions import ConvergenceWarning

    from spherecluster.spherical_kmeans import SphericalKMeans
    from spherecluster.von_mises_fisher_mixture import VonMisesFisherMixture

    estimator_class = SphericalKMeans if config.clustering == "kmeans" else VonMisesFisherMixture
    estimator = estimator_class(
        n_senses,
        init="k-means++",
        n_init=1,
        max_iter=_MAX_ITERATIONS,
        random_state=config.random_state,
    )
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return np.asarray(estimator.fit(contexts).cluster_centers_)


def _count_seed_votes(space: ContextSpace, windows: sparse.csr_array, config: Config) -> np.ndarray:
    """Returns a contexts x labels matrix: one vote for each label with a seed in the window."""
    has_word = (windows > 0).astype(np.float32).tocsc()
    votes = np.zeros((windows.shape[0], len(LABELS)))
    for label, built_in in _SEEDS.items():
        for seed in [*built_in.split(), *config.seeds.get(label, ())]:
            word_ids = [space.index.get(word, -1) for word in set(tokenize_text(seed).words)]
            if -1 not in word_ids:
                votes[has_word[:, word_ids].sum(axis=1) == len(word_ids), LABELS.index(label)] = 1
    votes[~votes.any(axis=1), LABELS.index(ADMISSIBLE)] = _UNSEEDED_VOTE
    return votes


@dataclasses.dataclass
class SenseClusters:
    """A fitted model of the article's method."""

    space: ContextSpace  # Its word vectors are projected onto the senses' centres.
    votes: Float[np.ndarray, "senses labels"]

    @classmethod
    def fit(cls, corpus: Iterable[Phrase], config: Config) -> Self:
        """Clusters the contexts, and labels the clusters from seed words.

        Args:
            corpus: The sentences.
            config: The settings of the vectors, the clustering and the seeds.

        Returns:
            The fitted model.
        """
        phrases = list(corpus)
        space = ContextSpace.fit(phrases, config)
        windows = space.build_windows(phrases)
        centers = _cluster_contexts(_sample_contexts(space, windows, config), config)
        # A context is linear in its words, so this finds its nearest sense without forming it.
        space.word_vectors = np.asarray(space.word_vectors @ centers.T, np.float32)

        sense_indices = (windows @ space.word_vectors).argmax(axis=1)
        votes = np.zeros((len(centers), len(LABELS)))
        votes[:, LABELS.index(ADMISSIBLE)] = _UNSEEDED_VOTE
        np.add.at(votes, sense_indices, _count_seed_votes(space, windows, config))
        return cls(space, _SEED_VOTE_WEIGHT * votes / votes.sum(axis=1, keepdims=True))

    def fit_labels(self, phrases: Sequence[Phrase], labels: list[int]) -> Self:
        """Adds one vote for each labelled datetime to its sense.

        Args:
            phrases: Sentences with labelled datetimes.
            labels: An index into `LABELS` for each datetime.

        Returns:
            An updated copy of the model.
        """
        votes = self.votes.copy()
        np.add.at(votes, (self.predict_senses(phrases), np.array(labels)), 1)
        votes[:, LABELS.index(OTHER)] = 0  # The article has only the other two labels.
        return dataclasses.replace(self, votes=votes)

    def get_state(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """Serialises the model.

        Returns:
            The JSON header and the arrays that `restore_state` takes.
        """
        arrays = {"idf": self.space.idf, "scores": self.space.word_vectors, "votes": self.votes}
        return {"vocabulary": list(self.space.index)}, arrays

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
        index = {word: i for i, word in enumerate(header["vocabulary"])}
        if arrays["scores"].shape != (len(index), len(arrays["votes"])):
            raise ValueError(
                f"scores {arrays['scores'].shape} do not match its {len(index)} words and "
                f"{len(arrays['votes'])} senses"
            )
        space = ContextSpace(index, arrays["idf"], config.window, arrays["scores"])
        return cls(space, arrays["votes"])

    @property
    def n_senses(self) -> int:
        return len(self.votes)

    def predict_senses(self, phrases: Sequence[Phrase]) -> Int[np.ndarray, " datetimes"]:
        """Assigns datetimes to senses.

        Args:
            phrases: Parsed sentences.

        Returns:
            The index of each datetime's nearest cluster.
        """
        return (self.space.build_windows(phrases) @ self.space.word_vectors).argmax(axis=1)

    def predict_probabilities(
        self, phrases: Sequence[Phrase]
    ) -> Float[np.ndarray, "datetimes labels"]:
        """Computes label probabilities.

        Args:
            phrases: Parsed sentences.

        Returns:
            For each datetime, each label's fraction of its sense's votes.
        """
        votes = self.votes[self.predict_senses(phrases)]
        return votes / votes.sum(axis=1, keepdims=True)

"""One start of a mixture: seeding, EM, and reinitialisation of empty components."""

import dataclasses
from typing import Any, NamedTuple, TypeVar

import jax
import numpy as np
import scipy.sparse as sp
from jaxtyping import Bool, Int, PRNGKeyArray

from spherecluster import kmeans, mixture, seeding
from spherecluster.core.rows import Rows
from spherecluster.estimators.base import MIN_FLOAT32_SPREAD
from spherecluster.estimators.data import InputData
from spherecluster.estimators.initialization import search_centers
from spherecluster.mixture import Mixture, MixtureResult

T = TypeVar("T")

_SEEDINGS = {
    "annealed": seeding.random_classes,
    "random-class": seeding.random_classes,
    "k-means++": seeding.kmeans_plus_plus,
    "random": seeding.random_directions,
    "random-orthonormal": seeding.random_orthonormal,
}
INIT_NAMES = ("auto", "spherical-k-means", *_SEEDINGS)

_ANNEALING_GROWTH = 1.1
_ANNEALING_TOL = 1e-3
_FINAL_TOL_FRACTION = 0.01
_MAX_REINITIALIZATIONS = 3


class Rank(NamedTuple):
    """A sort key, best first. A singleton's likelihood is unbounded, so `loss` is compared last."""

    empty_count: int
    singleton_count: int
    loss: float


@dataclasses.dataclass(frozen=True)
class Restart:
    """The settings that every start of one fit shares."""

    data: InputData
    rows: Rows  # `data.rows`, built before the threads that share it start.
    n_clusters: int
    init: str | np.ndarray
    hard: bool
    max_iter: int
    tol: float
    shared_kappa: bool
    kappa: np.ndarray | None
    weights: np.ndarray | None

    def __call__(self, restart_index: int, key: jax.Array) -> tuple[Rank, str, MixtureResult]:
        init = self._choose_init(restart_index)
        start = self._trim_clusters(
            mixture.start_mixture(self.rows, self._initialize_centers(init, key))
        )
        if isinstance(init, str) and init == "annealed":
            start = self._anneal_mixture(start)
        attempts = []
        for _ in range(1 + _MAX_REINITIALIZATIONS):
            fit = self._run_em(start)
            labels, cosines, _ = self.data.unpad_rows(
                mixture.assign(self.rows, self.data.pad_clusters(fit.mixture))
            )
            counts = count_cluster_rows(self.data, labels, self.n_clusters)
            empty = np.flatnonzero((counts == 0) & (self.weights is None or self.weights > 0))
            is_singleton = (counts == 1) & is_tight(self.data, fit.mixture.concentrations)
            attempts.append((Rank(len(empty), is_singleton.sum(), -float(fit.log_likelihood)), fit))
            if not (
                len(empty)
                and (reinitialized := self._reinitialize_empty(fit.mixture, empty, labels, cosines))
            ):
                break
            start = reinitialized
        rank, best = min(attempts, key=lambda ranked: ranked[0])
        return rank, f"mean log-likelihood {-rank.loss:.8g} after {best.n_iter} iterations", best

    def refine_best_fit(self, fit: MixtureResult) -> MixtureResult:
        """Continues EM at a lower tolerance, because kappa converges later than the likelihood.

        Args:
            fit: The best start's result.

        Returns:
            The final result, whose history has no padding.
        """
        history = np.asarray(fit.history[: fit.n_iter + 1])
        if not fit.converged or history[-1] - history[-2] <= self.tol * _FINAL_TOL_FRACTION:
            return fit._replace(history=history)
        strict_restart = dataclasses.replace(self, tol=self.tol * _FINAL_TOL_FRACTION)
        continuation = strict_restart._run_em(fit.mixture, n_done=int(fit.n_iter))
        history = np.concatenate([history, continuation.history[1 : continuation.n_iter + 1]])
        return continuation._replace(
            history=history, n_iter=fit.n_iter + continuation.n_iter, converged=fit.converged
        )

    @property
    def screens_starts(self) -> bool:
        """Whether EM starts only from the best k-means optima.

        With fewer rows per cluster than features, each row's influence on its own mean keeps EM
        near its start, whereas k-means corrects for that influence. On such data a poor start can
        even reach a higher likelihood, by splitting one tight class and merging two others. With
        more rows, EM needs varied starts to find clusters of unequal spread.
        """
        has_few_rows = np.count_nonzero(self.data.weights) < self.n_clusters * self.rows.dim
        return isinstance(self.init, str) and self.init == "auto" and bool(has_few_rows)

    def compute_kmeans_inertia(self, _: int, key: PRNGKeyArray) -> float:
        """Scores a start by k-means alone.

        Args:
            _: The start's index, which is unused.
            key: The start's PRNG key.

        Returns:
            The inertia of its k-means optimum.
        """
        return float(self._run_kmeans(key).inertia)

    def _run_kmeans(self, key: jax.Array) -> kmeans.KMeansResult:
        centers = search_centers(self.data, key, self.n_clusters)
        return kmeans.fit_kmeans(self.rows, centers, max_iter=300, tol=1e-4, refine=True)

    def _choose_init(self, restart_index: int) -> str | np.ndarray:
        if not isinstance(self.init, str) or self.init != "auto":
            return self.init
        return "k-means++" if restart_index % 2 and not self.screens_starts else "spherical-k-means"

    def _initialize_centers(self, init: str | np.ndarray, key: jax.Array) -> np.ndarray:
        if not isinstance(init, str):
            return init
        if init in _SEEDINGS:
            return self.data.seed_centers(_SEEDINGS[init], key, self.n_clusters)
        return self.data.pad_clusters(
            self._trim_clusters(np.asarray(self._run_kmeans(key).centers))
        )

    def _anneal_mixture(self, start: Mixture) -> Mixture:
        # On text, this is slightly below the kappa at which the components first separate.
        initial_kappa = np.sqrt(self.rows.dim) / 4
        soft_restart = dataclasses.replace(self, hard=False, kappa=None, tol=_ANNEALING_TOL)
        start = start._replace(concentrations=np.minimum(start.concentrations, initial_kappa))
        return soft_restart._run_em(start, _ANNEALING_GROWTH).mixture

    def _trim_clusters(self, per_cluster: T) -> T:
        return jax.tree.map(lambda array: np.asarray(array)[: self.n_clusters], per_cluster)

    def _run_em(self, start: Mixture, growth: float = np.inf, n_done: int = 0) -> MixtureResult:
        if self.kappa is not None:
            start = start._replace(concentrations=self.kappa)
        if self.weights is not None:
            start = start._replace(weights=self.weights)
        fit = mixture.fit_mixture(
            self.rows,
            self.data.pad_clusters(start),
            hard=self.hard,
            max_iter=self.max_iter,
            tol=self.tol,
            shared_kappa=self.shared_kappa,
            fixed_kappa=self.kappa is not None,
            fixed_weights=self.weights is not None,
            growth=growth,
            n_done=n_done,
        )
        fit = jax.tree.map(np.asarray, fit)
        return fit._replace(mixture=self._trim_clusters(fit.mixture))

    def _reinitialize_empty(
        self, fitted: Mixture, empty: np.ndarray, labels: np.ndarray, cosines: np.ndarray
    ) -> Mixture | None:
        """Splits a high-cost component for each empty one. Returns None if every cost is zero."""
        gaps = (1 - cosines) * (self.data.weights > 0)
        gaps[gaps < 16 * np.finfo(self.data.dtype).eps] = 0
        costs = np.bincount(labels, gaps * self.data.weights, self.n_clusters)
        sources = np.argsort(-costs)[: np.count_nonzero(costs)]
        centers, kappa, weights = (np.array(array) for array in fitted)
        for target, source in zip(empty, sources, strict=False):
            # The two centres separate along the line from the mean to its farthest row.
            farthest = np.where(labels == source, gaps, 0).argmax()
            row = sp.csr_array(self.data.X[[farthest]]).toarray()[0] / self.data.lengths[farthest]
            step = (row - cosines[farthest] * centers[source]) / 4
            centers[[target, source]] = centers[source] + step, centers[source] - step
            kappa[target] = kappa[source]
            weights[[target, source]] = (weights[target] + weights[source]) / 2
        return Mixture(centers, kappa, weights) if len(sources) else None


def is_tight(data: InputData, concentrations: Any) -> Bool[np.ndarray, " K"]:
    """Finds the components whose spread is below the resolution of float32.

    Args:
        data: The input, which supplies the number of features.
        concentrations: Each component's kappa.

    Returns:
        A mask over the components.
    """
    return (data.X.shape[1] - 1) / 2 < MIN_FLOAT32_SPREAD * np.asarray(concentrations)


def count_cluster_rows(
    data: InputData, labels: Int[np.ndarray, " N"], n_clusters: int
) -> Int[np.ndarray, " K"]:
    """Counts the rows of positive weight in each cluster.

    Args:
        data: The input.
        labels: Each row's cluster.
        n_clusters: The number of clusters.

    Returns:
        The counts.
    """
    return np.bincount(labels[data.weights > 0], minlength=n_clusters)

"""Full-batch and mini-batch spherical k-means, as scikit-learn estimators."""

import dataclasses
from numbers import Integral
from typing import Any, Self

import jax
import numpy as np
from jaxtyping import Float, Int
from sklearn.utils import check_scalar, gen_batches

from spherecluster import kmeans, minibatch, seeding
from spherecluster.core import validation
from spherecluster.core.precision import enable_float64
from spherecluster.estimators.base import MIN_FLOAT32_SPREAD, SphereEstimator
from spherecluster.estimators.data import InputData
from spherecluster.estimators.initialization import search_centers

_DECAY_BETWEEN_PASSES = 0.1
_MAX_HOST_MULTIPLICATIONS = 2**22  # Up to this, NumPy is faster than a transfer to a device.


class _KMeans(SphereEstimator):
    _init_names = ("k-means++", "random")
    inertia_: float

    @enable_float64
    def predict(self, X: Any, sample_weight: Any = None) -> Int[np.ndarray, " N"]:
        """Assigns rows to centres.

        Args:
            X: A dense or SciPy sparse matrix.
            sample_weight: Ignored.

        Returns:
            The index of each row's nearest centre; 0 for an all-zero row.
        """
        return self._assign_rows(self._validate_input(X))[0]

    @enable_float64
    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Scores the centres on X.

        Args:
            X: A dense or SciPy sparse matrix.
            y: Ignored.
            sample_weight: A non-negative weight for each row, or None for 1.

        Returns:
            The negative inertia.
        """
        return -self._assign_rows(self._validate_input(X, sample_weight))[1]

    def transform(self, X: Any) -> Float[np.ndarray, "N K"]:
        """Computes distances to the centres.

        Args:
            X: A dense or SciPy sparse matrix.

        Returns:
            The Euclidean distance from each row to each centre.
        """
        data = self._validate_input(X, on_host=True)
        norms = self._get_row_norms(data).astype(data.dtype)[:, None]
        squares = self._compute_cosines(data)
        squares *= -2 * norms
        squares += norms**2 + 1
        np.sqrt(np.maximum(squares, 0, out=squares), out=squares)
        return squares.astype(validation.get_working_dtype(data.X), copy=False)

    def _get_row_norms(self, data: InputData) -> np.ndarray:
        return np.sign(data.lengths) if self.normalize else data.lengths

    def _weight_by_length(self, data: InputData) -> InputData:
        """Multiplies the weights by the row lengths if normalize=False."""
        if self.normalize:
            return data
        return dataclasses.replace(data, weights=data.weights * data.lengths)

    def _assign_rows(self, data: InputData) -> tuple[np.ndarray, float]:
        """Returns the labels and the inertia."""
        if max(data.X.size, len(data)) * len(self.cluster_centers_) <= _MAX_HOST_MULTIPLICATIONS:
            all_cosines = self._compute_cosines(data)
            labels = all_cosines.argmax(1).astype(np.int32)
            cosines = all_cosines[np.arange(len(all_cosines)), labels]
        else:
            centers = data.pad_clusters(self.cluster_centers_.astype(data.dtype, copy=False))
            labels, cosines = data.unpad_rows(kmeans.nearest_centers(data.rows, centers))
        norms = self._get_row_norms(data)
        squares = (norms - 1) ** 2 + 2 * norms * np.maximum(1 - cosines, 0)
        return labels, float((data.weights * squares).sum())

    def _is_tight(self, data: InputData) -> bool:
        return self._spread < MIN_FLOAT32_SPREAD

    def _run_restarts(
        self, data: InputData, seeds: np.ndarray, max_iter: int, tol: float
    ) -> kmeans.KMeansResult:
        weighted_data = self._weight_by_length(data)
        rows, is_seeded = weighted_data.rows, isinstance(self.init, str)

        def run_restart(_: int, key: jax.Array) -> tuple[float, str, kmeans.KMeansResult]:
            if not is_seeded:
                start = self._validate_init_centers(data)
            elif self.init == "random":
                start = weighted_data.seed_centers(seeding.random_rows, key, self.n_clusters)
            else:
                start = search_centers(weighted_data, key, self.n_clusters)
            fit = kmeans.fit_kmeans(rows, start, max_iter=max_iter, tol=tol, refine=is_seeded)
            inertia = float(fit.inertia) * weighted_data.weight_scale
            return inertia, f"inertia {inertia:.6g} after {int(fit.n_iter)} iterations", fit

        best = self._select_best_restart(data, run_restart, seeds)
        self._spread = (
            float(best.inertia) * weighted_data.weight_scale / weighted_data.weights.sum() / 2
        )
        self.cluster_centers_ = np.array(best.centers, validation.get_working_dtype(data.X))[
            : self.n_clusters
        ]
        return best


class SphericalKMeans(_KMeans):
    """K-means by cosine similarity: rows and centres are unit vectors.

    Args:
        n_clusters: The number of clusters.
        init: "k-means++", "random" (rows of X), or [n_clusters, n_features] centres. Given
            centres are run once, by exactly Lloyd's iteration.
        n_init: The number of starts. The one with the lowest inertia is kept.
        max_iter: The maximum number of iterations of one start.
        tol: Stops when the centres' summed squared shift is at most this times the mean variance
            of the features.
        n_jobs: The number of threads that run starts; -1 for one per core, and None for the same,
            or fewer on many rows. It does not change the result.
        verbose: Whether to print a line for each start.
        random_state: None for NumPy's global state, or an integer, RandomState or Generator.
        copy_x: Has no effect: X is never changed.
        normalize: Whether to scale rows to unit length. If false, each row is weighted by its
            length, and distances are from the unscaled rows.
        n_devices: The number of JAX devices to shard the rows over; -1 for all.

    Attributes:
        cluster_centers_: [n_clusters, n_features] unit vectors.
        labels_: The nearest centre to each row.
        inertia_: The weighted sum of squared distances to those centres, 2 (1 - cos).
        n_iter_: The number of iterations of the best start.
    """

    def __init__(
        self,
        n_clusters: int = 8,
        init: Any = "k-means++",
        n_init: int = 10,
        max_iter: int = 300,
        tol: float = 1e-4,
        n_jobs: int | None = None,
        verbose: int = 0,
        random_state: Any = None,
        copy_x: bool = True,
        normalize: bool = True,
        *,
        n_devices: int = 1,
    ) -> None:
        self.n_clusters = n_clusters
        self.init = init
        self.n_init = n_init
        self.max_iter = max_iter
        self.tol = tol
        self.n_jobs = n_jobs
        self.verbose = verbose
        self.random_state = random_state
        self.copy_x = copy_x
        self.normalize = normalize
        self.n_devices = n_devices

    def _fit_data(self, data: InputData, seeds: np.ndarray) -> None:
        best = self._run_restarts(data, seeds, int(self.max_iter), float(self.tol))
        self.n_iter_ = int(best.n_iter)
        labels = data.unpad_rows(best.labels)
        if self.normalize and labels.min() >= 0:
            self.labels_, self.inertia_ = labels, float(best.inertia) * data.weight_scale
        else:
            self.labels_, self.inertia_ = self._assign_rows(data)


class MiniBatchSphericalKMeans(_KMeans):
    """Spherical k-means for data larger than memory, from a memory map or `partial_fit`.

    Each centre is the direction of the running sum of its rows. Full k-means on the first batch
    initialises them. A cluster that appears only later gets a centre that a merge frees.

    Args:
        n_clusters, init, n_init, n_jobs, verbose, random_state, normalize, n_devices: As for
            `SphericalKMeans`, which clusters the first batch.
        batch_size: The number of rows that `fit` reads at a time.
        max_iter: The maximum number of passes of `fit` over X.
        tol: `fit` stops when a pass lowers the inertia by at most this fraction.

    Attributes:
        cluster_centers_: [n_clusters, n_features] unit vectors.
        labels_, inertia_: The values for the X last given to `fit` or `partial_fit`.
        n_iter_: The number of passes that `fit` made.
        n_steps_: The number of batches processed.
    """

    _reads_batches = True
    _lengths: np.ndarray

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        init: Any = "k-means++",
        n_init: int = 3,
        batch_size: int = 4096,
        max_iter: int = 100,
        tol: float = 1e-3,
        n_jobs: int | None = None,
        verbose: int = 0,
        random_state: Any = None,
        normalize: bool = True,
        n_devices: int = 1,
    ) -> None:
        self.n_clusters = n_clusters
        self.init = init
        self.n_init = n_init
        self.batch_size = batch_size
        self.max_iter = max_iter
        self.tol = tol
        self.n_jobs = n_jobs
        self.verbose = verbose
        self.random_state = random_state
        self.normalize = normalize
        self.n_devices = n_devices

    @enable_float64
    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Updates the centres from one batch.

        Args:
            X: A dense or SciPy sparse matrix. The first batch needs at least `n_clusters` rows.
            y: Ignored.
            sample_weight: A non-negative weight for each row, or None for 1.

        Returns:
            This estimator.
        """
        is_first = not hasattr(self, "cluster_centers_")
        data = self._validate_training_input(X, sample_weight, reset=is_first)
        if is_first:
            self._fit_with_float64_fallback(data, self._initialize_centers)
        self._update_centers(data)
        self.labels_, self.inertia_ = self._assign_rows(data)
        return self

    def _check_parameters(self) -> None:
        super()._check_parameters()
        check_scalar(self.batch_size, "batch_size", Integral, min_val=1)

    def _fit_data(self, data: InputData, seeds: np.ndarray) -> None:
        rng, order = np.random.default_rng(seeds), np.flatnonzero(data.weights)
        first_batch_size = min(len(order), max(self.batch_size, 10 * self.n_clusters))
        self._initialize_centers(
            data[np.sort(rng.choice(order, first_batch_size, replace=False))], seeds
        )
        previous_inertia, self.n_iter_ = np.inf, 0
        while self.n_iter_ < self.max_iter:
            # Every row is added again with a better assignment, so earlier passes are decayed.
            self._lengths = self._lengths * _DECAY_BETWEEN_PASSES
            batches = np.array_split(rng.permutation(order), -(-len(order) // self.batch_size))
            inertia = sum(self._update_centers(data[np.sort(batch)]) for batch in batches)
            self.n_iter_ += 1
            if inertia >= previous_inertia * (1 - self.tol):
                break
            previous_inertia = inertia
        parts = [self._assign_rows(data[part]) for part in gen_batches(len(data), self.batch_size)]
        self.labels_ = np.concatenate([labels for labels, _ in parts])
        self.inertia_ = sum(inertia for _, inertia in parts)

    def _initialize_centers(self, data: InputData, seeds: np.ndarray) -> None:
        self._run_restarts(data, seeds, max_iter=30, tol=1e-4)
        self._lengths, self.n_steps_ = np.zeros(self.n_clusters), 0
        self._seed = int(seeds[0])

    def _update_centers(self, data: InputData) -> float:
        """Adds a batch to the running sums, and returns its inertia before the update."""
        data = self._weight_by_length(data)
        running = minibatch.RunningCenters._make(
            [self.cluster_centers_, self._lengths / data.weight_scale]
        )
        key = jax.random.key(self._seed + self.n_steps_)
        running, inertia = minibatch.update_centers(data.rows, running, key)
        self.cluster_centers_ = np.array(running.centers, self.cluster_centers_.dtype)
        self._lengths = np.asarray(running.lengths) * data.weight_scale
        self.n_steps_ += 1
        return float(inertia) * data.weight_scale

"""The estimators' base class: input validation, restarts and the choice of precision."""

import inspect
import warnings
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from numbers import Integral, Real
from typing import Any, Self, TypeVar

import jax
import joblib
import numpy as np
from sklearn.base import (
    BaseEstimator,
    ClassNamePrefixFeaturesOutMixin,
    ClusterMixin,
    TransformerMixin,
)
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags, check_array, check_scalar
from sklearn.utils.validation import check_is_fitted, validate_data

from spherecluster.core import ingest, sharding, validation
from spherecluster.core.precision import enable_float64
from spherecluster.estimators.data import InputData
from spherecluster.sampling import draw_seeds

T = TypeVar("T")

# float32 rounds a cosine by about 1e-7. If the mean 1 - cos is below this, the fit uses float64.
MIN_FLOAT32_SPREAD = 1e-4
_MAX_CONCURRENT_ROWS = 2**19  # Summed over concurrent starts; each holds a few per-row arrays.


class SphereEstimator(
    ClassNamePrefixFeaturesOutMixin, TransformerMixin, ClusterMixin, BaseEstimator
):
    """A subclass defines `_init_names`, `_fit_data`, `_is_tight`, `predict` and `transform`.

    Pickles store the estimators' instance attributes, so renaming one needs a migration.
    """

    _init_names: Collection[str]
    _reads_batches = False  # If true, X may be too large for a device.
    n_clusters: int
    init: Any
    n_init: int
    n_jobs: int | None
    n_devices: int
    max_iter: int
    tol: float
    verbose: int
    random_state: Any
    normalize: bool
    cluster_centers_: np.ndarray
    labels_: np.ndarray

    @enable_float64
    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Clusters the rows of X.

        Args:
            X: A dense or SciPy sparse matrix of shape [n_samples, n_features].
            y: Ignored.
            sample_weight: A non-negative weight for each row, or None for 1.

        Returns:
            This estimator.
        """
        data = self._validate_training_input(X, sample_weight)
        self._fit_with_float64_fallback(data, self._fit_data)
        nonempty_count = np.count_nonzero(np.bincount(self.labels_, data.weights))
        if nonempty_count < self.n_clusters:
            warn_caller(
                f"Only {nonempty_count} of the n_clusters={self.n_clusters} clusters have rows. "
                "X may have fewer distinct directions, or fewer groups, than that.",
                ConvergenceWarning,
            )
        return self

    def _fit_data(self, data: InputData, seeds: np.ndarray) -> None:
        raise NotImplementedError

    def _is_tight(self, data: InputData) -> bool:
        """Returns whether the fitted clusters' spread is below the resolution of float32."""
        raise NotImplementedError

    def _fit_with_float64_fallback(
        self, data: InputData, fit: Callable[[InputData, np.ndarray], None]
    ) -> None:
        seeds = draw_seeds(self.random_state, self.n_init if isinstance(self.init, str) else 1)
        self._needs_float64 = False
        fit(data, seeds)
        self._needs_float64 = self._is_tight(data)
        if self._needs_float64 and data.dtype != validation.limit_dtype(np.float64, data.mesh):
            vars(data).pop("rows", None)
            data.dtype, data.uploaded = np.dtype(np.float64), None
            data.lengths = validation.compute_row_lengths(data.X, data.dtype)
            fit(data, seeds)

    def _validate_training_input(self, X: Any, sample_weight: Any, reset: bool = True) -> InputData:
        self._check_parameters()
        data = self._validate_input(X, sample_weight, reset)
        weighted_count = np.count_nonzero(data.weights)
        zero_count = np.count_nonzero(data.lengths == 0)
        if reset and weighted_count < self.n_clusters:
            raise ValueError(
                f"n_clusters={self.n_clusters} is more than the {weighted_count} rows to cluster "
                f"(n_samples={len(data)}, excluding all-zero and zero-weight rows)."
            )
        if zero_count:
            warn_caller(
                f"{zero_count} of the {len(data)} rows of X are all zero. They have no "
                "direction, and get weight 0 in the fit.",
                UserWarning,
            )
        return data

    def _validate_input(
        self, X: Any, sample_weight: Any = None, reset: bool = False, on_host: bool = False
    ) -> InputData:
        """Validates X. `on_host` is true if the caller does not need the rows on a device."""
        if not reset:
            check_is_fitted(self, "cluster_centers_")
        if getattr(X, "ndim", 2) == 1:
            validation.check_shape(X.shape)
        X = validate_data(self, X, reset=reset, accept_sparse="csr", ensure_all_finite=False)
        validation.check_shape(X.shape)
        X = validation.canonicalize_matrix(X)
        needs_float64 = not reset and self._needs_float64
        dtype = np.dtype(np.float64) if needs_float64 else validation.get_working_dtype(X)
        mesh = sharding.make_mesh(self.n_devices)
        dtype = dtype if on_host else validation.limit_dtype(dtype, mesh)
        if on_host or self._reads_batches:
            lengths, uploaded = validation.compute_row_lengths(X, dtype), None
        else:
            lengths, uploaded = ingest.measure_rows(X, dtype, mesh)
        weights = validation.compute_row_weights(sample_weight, lengths)
        return InputData(X, lengths, weights, dtype, mesh, uploaded)

    def _check_parameters(self) -> None:
        for name in ("n_clusters", "n_init", "max_iter"):
            check_scalar(getattr(self, name), name, Integral, min_val=1)
        if not check_scalar(self.tol, "tol", Real) >= 0:
            raise ValueError(f"tol={self.tol} must be at least 0.")
        if callable(self.init) or (
            isinstance(self.init, str) and self.init not in self._init_names
        ):
            raise ValueError(
                f"init={self.init!r} is not an array or one of {list(self._init_names)}."
            )

    def _validate_init_centers(self, data: InputData) -> np.ndarray:
        # This is wider than data.dtype only on a TPU.
        dtype = np.result_type(data.dtype, validation.get_working_dtype(data.X))
        centers = check_array(self.init, accept_sparse="csr", dtype=dtype, input_name="init")
        centers = centers if isinstance(centers, np.ndarray) else centers.toarray()
        shape = (self.n_clusters, data.X.shape[1])
        if centers.shape != shape:
            raise ValueError(f"init has shape {centers.shape}; expected {shape}.")
        lengths = validation.compute_row_lengths(centers, dtype)
        if not lengths.all():
            raise ValueError(f"Row {lengths.argmin()} of init is all zero, so it has no direction.")
        return data.pad_clusters((centers / lengths[:, None]).astype(data.dtype))

    def _select_best_restart(
        self,
        data: InputData,
        run: Callable[[int, jax.Array], tuple[Any, str, T]],
        seeds: np.ndarray,
    ) -> T:
        """Returns the lowest-ranked result; `run(index, key)` returns (rank, summary, result)."""

        def run_and_report(restart_index: int, key: jax.Array) -> tuple[Any, T]:
            rank, summary, result = run(restart_index, key)
            if self.verbose:
                print(f"Start {restart_index + 1} of {len(seeds)}: {summary}\n", end="")
            return rank, result

        return min(self._map_restarts(data, run_and_report, seeds), key=lambda ranked: ranked[0])[1]

    def _map_restarts(
        self, data: InputData, run: Callable[[int, jax.Array], T], seeds: np.ndarray
    ) -> Iterator[T]:
        thread_count = self.n_jobs or max(
            1, min(joblib.cpu_count(), _MAX_CONCURRENT_ROWS // len(data))
        )
        if thread_count < 0:
            thread_count = max(1, joblib.cpu_count() + 1 + thread_count)
        if data.mesh.size > 1:
            thread_count = 1  # Launched in different orders, collectives would deadlock.
        run_restart = enable_float64(
            lambda restart_index: run(restart_index, jax.random.key(seeds[restart_index]))
        )
        with ThreadPoolExecutor(thread_count) as pool:
            yield from pool.map(run_restart, range(len(seeds)))

    def _compute_cosines(self, data: InputData) -> np.ndarray:
        """Returns the [N, K] cosines between rows and centres; 0 for an all-zero row."""
        centers = self.cluster_centers_.astype(data.dtype)
        cosines = data.X @ (centers / np.linalg.norm(centers, axis=1, keepdims=True)).T
        cosines /= np.where(data.lengths > 0, data.lengths, 1).astype(cosines.dtype)[:, None]
        return np.clip(cosines, -1, 1, out=cosines)

    @property
    def _n_features_out(self) -> int:
        return len(self.cluster_centers_)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


def warn_caller(message: str, category: type[Warning]) -> None:
    """Issues a warning that is attributed to the first caller outside this package.

    Args:
        message: The warning's text.
        category: Its class.
    """
    stack_level, frame = 1, inspect.currentframe()
    while frame and frame.f_globals.get("__name__", "").startswith("spherecluster."):
        stack_level, frame = stack_level + 1, frame.f_back
    warnings.warn(message, category, stacklevel=stack_level)

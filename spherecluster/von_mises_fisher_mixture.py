"""A mixture of von Mises-Fisher distributions, as a scikit-learn estimator."""

from numbers import Integral
from typing import Any, Self

import numpy as np
import scipy.sparse as sp
from jaxtyping import Float, Int
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_scalar, gen_batches
from sklearn.utils.validation import check_is_fitted

from spherecluster import mixture, sampling, vmf
from spherecluster.core import validation
from spherecluster.core.precision import enable_float64
from spherecluster.estimators import mixture_restart
from spherecluster.estimators.base import SphereEstimator, warn_caller
from spherecluster.estimators.data import InputData
from spherecluster.mixture import MAX_CONCENTRATION, Assignment, Mixture


class VonMisesFisherMixture(SphereEstimator):
    """A mixture of von Mises-Fisher distributions on the unit sphere, fitted by EM.

    Args:
        n_clusters: The number of components.
        posterior_type: "soft", or "hard" to give each row wholly to one component while fitting.
        force_weights: Fixed mixing proportions, or None to estimate them.
        n_init: The number of starts. The one with the highest likelihood is kept, but starts
            with an empty component or a collapsed one-row component rank last.
        n_jobs: The number of threads that run starts; -1 for one per core, and None for the same,
            or fewer on many rows. It does not change the result.
        max_iter: The maximum number of EM iterations of one start.
        verbose: Whether to print a line for each start.
        init: "spherical-k-means"; "annealed", a random partition with kappa raised slowly;
            "random-class", a random partition; "k-means++"; "random" or "random-orthonormal"
            directions; or [n_clusters, n_features] centres. "auto" alternates the first with
            "k-means++"; but if clusters have fewer rows than X has features, it runs k-means
            from every start and EM from the best third of them.
        random_state: None for NumPy's global state, or an integer, RandomState or Generator.
        tol: A start stops when its mean log-likelihood increases by at most `tol` in an iteration.
            The best start then continues to `tol` / 100, within `max_iter`.
        copy_x: Has no effect: X is never changed.
        normalize: Whether to scale rows to unit length. If false, they must be unit vectors.
        kappa: None for a concentration for each component, "shared" for one for all, or one
            or `n_clusters` fixed values.
        n_devices: The number of JAX devices to shard the rows over; -1 for all.

    Attributes:
        cluster_centers_: [n_clusters, n_features] mean directions.
        concentrations_, weights_: [n_clusters] kappas and mixing proportions, in float64.
        labels_: The most probable component of each row.
        posterior_: [n_clusters, n_samples] probabilities, computed when read.
        inertia_: The weighted sum of 1 - cos between rows and their components' mean directions.
        log_likelihoods_: EM's objective, at its start and after each iteration: the mean log
            density of the rows, together with their labels for hard EM.
        n_iter_, converged_: The values for the best start.
    """

    _init_names = mixture_restart.INIT_NAMES
    weights_: np.ndarray
    _fitted_hard: bool
    _training: Any  # The soft fit's rows, until `posterior_` is read.
    _posterior: Any

    def __init__(
        self,
        n_clusters: int = 5,
        posterior_type: str = "soft",
        force_weights: Any = None,
        n_init: int = 10,
        n_jobs: int | None = None,
        max_iter: int = 300,
        verbose: int = False,
        init: Any = "auto",
        random_state: Any = None,
        tol: float = 1e-6,
        copy_x: bool = True,
        normalize: bool = True,
        *,
        kappa: Any = None,
        n_devices: int = 1,
    ) -> None:
        self.n_clusters = n_clusters
        self.posterior_type = posterior_type
        self.force_weights = force_weights
        self.n_init = n_init
        self.n_jobs = n_jobs
        self.max_iter = max_iter
        self.verbose = verbose
        self.init = init
        self.random_state = random_state
        self.tol = tol
        self.copy_x = copy_x
        self.normalize = normalize
        self.kappa = kappa
        self.n_devices = n_devices

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fits the mixture.

        Args:
            X: A dense or SciPy sparse matrix of shape [n_samples, n_features].
            y: Ignored.
            sample_weight: A non-negative weight for each row, or None for 1.

        Returns:
            This estimator.
        """
        super().fit(X, y, sample_weight)
        if not self.converged_:
            warn_caller(
                f"EM was still gaining more than tol={self.tol} after max_iter={self.max_iter} "
                "iterations. Raise either, or try fewer components.",
                ConvergenceWarning,
            )
        return self

    def predict(self, X: Any) -> Int[np.ndarray, " N"]:
        """Assigns rows to components.

        Args:
            X: A dense or SciPy sparse matrix.

        Returns:
            Each row's most probable component; for an all-zero row, the one with the largest
            weight.
        """
        return np.asarray(self._assign_rows(self._validate_input(X)).labels)

    def predict_proba(self, X: Any) -> Float[np.ndarray, "N K"]:
        """Computes posterior probabilities.

        Args:
            X: A dense or SciPy sparse matrix.

        Returns:
            The probability of each component given each row; `weights_` for an all-zero row.
        """
        data = self._validate_input(X)
        return self._compute_probabilities(data).astype(
            validation.get_working_dtype(data.X), copy=False
        )

    def score_samples(self, X: Any) -> Float[np.ndarray, " N"]:
        """Computes log densities against the sphere's surface measure.

        Args:
            X: A dense or SciPy sparse matrix.

        Returns:
            Each row's log density; that of the uniform distribution for an all-zero row.
        """
        return np.asarray(self._assign_rows(self._validate_input(X)).log_densities)

    log_likelihood = score_samples

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Scores the mixture on X.

        Args:
            X: A dense or SciPy sparse matrix.
            y: Ignored.
            sample_weight: A non-negative weight for each row, or None for 1.

        Returns:
            The weighted mean log density of the rows that are not all zero.
        """
        total, count = self._sum_log_densities(X, sample_weight)
        return total / count

    def bic(self, X: Any, sample_weight: Any = None) -> float:
        """Computes the Bayesian information criterion.

        Args:
            X: A dense or SciPy sparse matrix.
            sample_weight: The number of repeats of each row, or None for 1.

        Returns:
            The criterion; lower is better.
        """
        total, count = self._sum_log_densities(X, sample_weight)
        return self._count_parameters() * float(np.log(count)) - 2 * total

    def aic(self, X: Any, sample_weight: Any = None) -> float:
        """Computes Akaike's information criterion.

        Args:
            X: A dense or SciPy sparse matrix.
            sample_weight: The number of repeats of each row, or None for 1.

        Returns:
            The criterion; lower is better.
        """
        return 2 * self._count_parameters() - 2 * self._sum_log_densities(X, sample_weight)[0]

    def transform(self, X: Any, y: Any = None) -> Float[np.ndarray, "N K"]:
        """Computes distances to the mean directions.

        Args:
            X: A dense or SciPy sparse matrix.
            y: Ignored.

        Returns:
            The cosine distance from each row to each mean direction.
        """
        data = self._validate_input(X, on_host=True)
        cosines = self._compute_cosines(data)
        return np.subtract(1, cosines, out=cosines).astype(
            validation.get_working_dtype(data.X), copy=False
        )

    def sample(
        self, n_samples: int = 1, random_state: Any = None
    ) -> tuple[Float[np.ndarray, "N D"], Int[np.ndarray, " N"]]:
        """Draws from the fitted mixture.

        Args:
            n_samples: The number of rows.
            random_state: An integer, RandomState or Generator, or None for the estimator's.

        Returns:
            The rows and their components.
        """
        check_is_fitted(self, "cluster_centers_")
        check_scalar(n_samples, "n_samples", Integral, min_val=1)
        seeds = sampling.draw_seeds(self.random_state if random_state is None else random_state, 2)
        labels = np.random.default_rng(seeds[0]).choice(
            len(self.weights_), n_samples, p=self.weights_
        )
        means, kappa = self.cluster_centers_[labels], self.concentrations_[labels]
        return sampling.sample_rows(seeds[1], means, kappa, n_samples), labels

    @property
    def posterior_(self) -> Float[np.ndarray, "K N"]:
        check_is_fitted(self, "labels_")
        if self._fitted_hard:
            is_label = np.arange(len(self.weights_))[:, None] == self.labels_
            return is_label.astype(self.cluster_centers_.dtype)
        if self._training is not None:
            self._posterior, self._training = self._compute_probabilities(self._training), None
        elif sp.issparse(self._posterior):
            self._posterior = self._posterior.toarray()
        return self._posterior.T.astype(self.cluster_centers_.dtype, copy=False)

    def __getstate__(self) -> dict[str, Any]:
        """Returns the state to pickle: a sparse `posterior_` replaces the training rows."""
        state = dict(super().__getstate__())
        if state.get("_training") is not None:
            batches = gen_batches(len(self._training), max(1, 2**24 // len(self.weights_)))
            parts = (self._compute_probabilities(self._training[batch]) for batch in batches)
            sparse_posterior = sp.vstack([sp.csr_array(part * (part > 1e-12)) for part in parts])
            state |= {"_posterior": sparse_posterior, "_training": None}
        return state

    def _fit_data(self, data: InputData, seeds: np.ndarray) -> None:
        self._training = self._posterior = None
        self._fitted_hard = self.posterior_type == "hard"
        restart = mixture_restart.Restart(
            data,
            data.rows,
            self.n_clusters,
            self.init if isinstance(self.init, str) else self._validate_init_centers(data),
            self._fitted_hard,
            int(self.max_iter),
            float(self.tol),
            shared_kappa=isinstance(self.kappa, str),
            kappa=self._get_fixed_kappa(),
            weights=self._get_fixed_weights(),
        )
        if restart.screens_starts and len(seeds) > 1:
            inertias = list(self._map_restarts(data, restart.compute_kmeans_inertia, seeds))
            seeds = seeds[np.argsort(inertias)[: -(-len(seeds) // 3)]]
        best = restart.refine_best_fit(self._select_best_restart(data, restart, seeds))
        self.cluster_centers_ = np.array(best.mixture.centers, validation.get_working_dtype(data.X))
        self.concentrations_ = np.array(best.mixture.concentrations, np.float64)
        self.weights_ = np.array(best.mixture.weights, np.float64)
        if best.mixture.weights.dtype != np.float64:  # `sample` needs a sum of 1 in float64.
            self.weights_ /= self.weights_.sum()
        self.n_iter_, self.converged_ = int(best.n_iter), bool(best.converged)
        self.log_likelihoods_ = np.array(best.history)
        assignment = self._assign_rows(data)
        self.labels_ = np.asarray(assignment.labels)
        self.inertia_ = float((data.weights * np.maximum(1 - assignment.cosines, 0)).sum())
        self._training = None if self._fitted_hard else data.detach_input()

    def _is_tight(self, data: InputData) -> bool:
        has_several_rows = (
            mixture_restart.count_cluster_rows(data, self.labels_, self.n_clusters) > 1
        )
        return bool((mixture_restart.is_tight(data, self.concentrations_) & has_several_rows).any())

    def _validate_input(
        self, X: Any, sample_weight: Any = None, reset: bool = False, on_host: bool = False
    ) -> InputData:
        data = super()._validate_input(X, sample_weight, reset, on_host)
        is_not_unit = (np.abs(data.lengths - 1) > 1e-4) & (data.lengths > 0)
        if not self.normalize and is_not_unit.any():
            row = is_not_unit.argmax()
            raise ValueError(
                f"Row {row} of X has length {data.lengths[row]:.6g}, but normalize=False needs "
                "unit vectors. Pass normalize=True to scale them."
            )
        return data

    def _check_parameters(self) -> None:
        super()._check_parameters()
        if self.posterior_type not in ("soft", "hard"):
            raise ValueError(f'posterior_type={self.posterior_type!r} is not "soft" or "hard".')
        if isinstance(self.kappa, str) and self.kappa != "shared":
            raise ValueError(f'kappa={self.kappa!r} is not None, "shared" or numeric.')

    def _get_fixed_kappa(self) -> np.ndarray | None:
        if self.kappa is None or isinstance(self.kappa, str):
            return None
        kappa = validation.check_weights(self.kappa, self.n_clusters, "kappa")
        if kappa.max() > MAX_CONCENTRATION:
            raise ValueError(f"kappa={kappa.max():g} exceeds the limit of {MAX_CONCENTRATION:g}.")
        return kappa

    def _get_fixed_weights(self) -> np.ndarray | None:
        if self.force_weights is None:
            return None
        weights = validation.check_weights(self.force_weights, self.n_clusters, "force_weights")
        if not weights.any():
            raise ValueError("force_weights are all zero; at least one must be positive.")
        return weights / weights.sum()

    def _build_mixture(self, data: InputData) -> Mixture:
        centers = self.cluster_centers_.astype(data.dtype, copy=False)
        return Mixture._make(data.pad_clusters([centers, self.concentrations_, self.weights_]))

    @enable_float64
    def _compute_probabilities(self, data: InputData) -> np.ndarray:
        padded = np.asarray(mixture.posterior(data.rows, self._build_mixture(data)))
        probabilities = data.unpad_rows(padded[:, : len(self.weights_)])
        probabilities[data.lengths == 0] = self.weights_
        return probabilities

    @enable_float64
    def _assign_rows(self, data: InputData) -> Assignment:
        result = data.unpad_rows(mixture.assign(data.rows, self._build_mixture(data)))
        if not data.lengths.all():
            result.labels[data.lengths == 0] = self.weights_.argmax()
            result.log_densities[data.lengths == 0] = vmf.log_normalizer(data.X.shape[1], 0.0)
        return result

    def _sum_log_densities(self, X: Any, sample_weight: Any) -> tuple[float, float]:
        data = self._validate_input(X, sample_weight)
        if not data.weights.any():
            raise ValueError("Every row of X is all zero or has zero weight.")
        total = (data.weights * self._assign_rows(data).log_densities).sum()
        return float(total), float(data.weights.sum())

    def _count_parameters(self) -> int:
        n_clusters, dim = self.cluster_centers_.shape
        kappa_count = n_clusters if self.kappa is None else isinstance(self.kappa, str)
        weight_count = n_clusters - 1 if self.force_weights is None else 0
        return n_clusters * (dim - 1) + kappa_count + weight_count

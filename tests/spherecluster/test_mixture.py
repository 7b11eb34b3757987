import pickle

import numpy as np
import pytest
import scipy.sparse as sp
from scipy.special import logsumexp, softmax
from scipy.stats import vonmises_fisher
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import adjusted_rand_score
from sklearn.preprocessing import normalize

from spherecluster import VonMisesFisherMixture, concentration

INITS = [
    "auto",
    "annealed",
    "spherical-k-means",
    "k-means++",
    "random",
    "random-class",
    "random-orthonormal",
]


def compute_log_joint(model, X):
    parts = zip(model.cluster_centers_, model.concentrations_, strict=True)
    return np.log(model.weights_) + np.stack(
        [vonmises_fisher(*parameters).logpdf(X) for parameters in parts], 1
    )


@pytest.mark.parametrize("init", INITS)
def test_every_init_is_reproducible_and_recovers_planted_clusters(planted, init):
    X, labels = planted
    sequential, threaded = (
        VonMisesFisherMixture(3, init=init, n_jobs=n_jobs, random_state=3).fit(X)
        for n_jobs in (1, 3)
    )
    np.testing.assert_array_equal(sequential.cluster_centers_, threaded.cluster_centers_)
    np.testing.assert_array_equal(sequential.log_likelihoods_, threaded.log_likelihoods_)
    assert adjusted_rand_score(labels, sequential.labels_) == 1


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("posterior_type", ["soft", "hard"])
@pytest.mark.parametrize(
    "options", [{}, {"kappa": "shared"}, {"kappa": 7.0}, {"force_weights": [1, 2, 3, 4]}]
)
def test_likelihood_never_decreases(scattered, posterior_type, options):
    for seed in range(5):
        model = VonMisesFisherMixture(
            4, posterior_type, n_init=1, init="k-means++", tol=0, random_state=seed, **options
        ).fit(scattered)
        assert model.n_iter_ > 1
        assert np.diff(model.log_likelihoods_).min() > -1e-12
        joint = compute_log_joint(model, scattered)
        expected = logsumexp(joint, 1) if posterior_type == "soft" else joint.max(1)
        assert model.log_likelihoods_[-1] == pytest.approx(expected.mean())


def test_predictions_match_scipy_densities(scattered):
    X = scattered
    model = VonMisesFisherMixture(3, tol=1e-4, random_state=0).fit(X)
    joint = compute_log_joint(model, X)
    np.testing.assert_allclose(model.score_samples(4 * X), logsumexp(joint, 1))
    np.testing.assert_allclose(model.log_likelihood(X), logsumexp(joint, 1))
    np.testing.assert_allclose(model.predict_proba(X), softmax(joint, 1), atol=1e-12)
    np.testing.assert_allclose(model.posterior_, softmax(joint, 1).T, atol=1e-12)
    np.testing.assert_array_equal(model.predict(4 * X), joint.argmax(1))
    np.testing.assert_array_equal(model.labels_, joint.argmax(1))
    distances = 1 - X @ model.cluster_centers_.T
    np.testing.assert_allclose(model.transform(X), distances, atol=1e-12)
    assert (distances.argmin(1) != model.labels_).any()
    assert model.inertia_ == pytest.approx(distances[np.arange(len(X)), model.labels_].sum())
    assert model.score(X) == pytest.approx(logsumexp(joint, 1).mean())
    assert model.aic(X) == pytest.approx(2 * 11 - 2 * len(X) * model.score(X))


@pytest.mark.parametrize("posterior_type", ["soft", "hard"])
def test_parameters_are_maximum_likelihood(planted, posterior_type):
    X, labels = planted
    sums, counts = np.eye(3)[labels].T @ X, np.bincount(labels)
    lengths = np.linalg.norm(sums, axis=1)

    def fit_model(**options):
        return VonMisesFisherMixture(3, posterior_type, init=np.eye(3), **options).fit(X)

    free, shared = fit_model(), fit_model(kappa="shared")
    fixed = fit_model(kappa=[50, 60, 70], force_weights=[2, 1, 1])
    np.testing.assert_allclose(free.cluster_centers_, normalize(sums), atol=1e-9)
    np.testing.assert_allclose(free.weights_, counts / len(X))
    np.testing.assert_allclose(free.concentrations_, concentration(3, lengths / counts))
    np.testing.assert_allclose(free.posterior_, np.eye(3)[labels].T, atol=1e-9)
    np.testing.assert_allclose(shared.concentrations_, concentration(3, lengths.sum() / len(X)))
    np.testing.assert_array_equal(fixed.concentrations_, [50, 60, 70])
    np.testing.assert_array_equal(fixed.weights_, [0.5, 0.25, 0.25])
    for model, n_parameters in ((free, 11), (shared, 9), (fixed, 6)):
        expected = n_parameters * np.log(len(X)) - 2 * model.score_samples(X).sum()
        assert model.bic(X) == pytest.approx(expected)


def test_samples_refit_to_the_same_mixture(planted):
    model = VonMisesFisherMixture(3, init=np.eye(3)).fit(planted[0])
    X, labels = model.sample(250, random_state=0)
    refitted = VonMisesFisherMixture(3, init=np.eye(3)).fit(X)
    np.testing.assert_array_equal(refitted.labels_, labels)
    np.testing.assert_allclose(refitted.concentrations_, model.concentrations_, rtol=0.4)
    np.testing.assert_allclose(refitted.weights_, model.weights_, atol=0.1)


@pytest.mark.parametrize("layout", [np.array, sp.csr_array])
def test_lazy_posterior_is_unchanged_by_input_mutation_and_pickling(scattered, layout):
    X = layout(scattered)
    model = VonMisesFisherMixture(5, init=scattered[:5], tol=1e-3).fit(X)
    assert all(getattr(value, "size", 0) < 240 * 5 for value in vars(model).values())
    expected = model.predict_proba(X).T
    X *= -1
    pickled = pickle.dumps(model)
    assert b"spherecluster.estimators" not in pickled
    np.testing.assert_allclose(pickle.loads(pickled).posterior_, expected, atol=1e-11)
    np.testing.assert_allclose(model.posterior_, expected, atol=1e-11)


def test_warns_when_stopped_early(scattered):
    with pytest.warns(ConvergenceWarning, match="max_iter=300"):
        model = VonMisesFisherMixture(6, n_init=1, tol=0, random_state=0).fit(scattered)
    assert (model.n_iter_, model.converged_) == (300, False)

import jax
import numpy as np
import pytest
import scipy.sparse as sp
from scipy.spatial.distance import cdist
from sklearn.metrics import adjusted_rand_score
from sklearn.preprocessing import normalize

from spherecluster import SphericalKMeans, as_rows, kmeans, seeding


def run_numpy_lloyd(X, centers, weights, n_iter):
    for _ in range(n_iter):
        labels = (X @ centers.T).argmax(1)
        centers = normalize((np.eye(len(centers))[labels].T * weights) @ X)
    return centers


@pytest.fixture(scope="module")
def uneven():
    """More rows than a block, of 1 to 40 entries each, and their weights."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(2500, 40)) * (rng.random((2500, 40)) < rng.random((2500, 1)) ** 2)
    X[np.arange(2500), rng.integers(40, size=2500)] += 1 + rng.random(2500)
    return normalize(X), rng.uniform(0.5, 2, 2500)


@pytest.mark.parametrize("layout", [np.asarray, sp.csr_array])
def test_iterations_that_skip_rows_equal_lloyd(uneven, layout):
    X, weights = uneven
    rows, start = as_rows(layout(X), weights), normalize(X[:8] + 0.01 * X.mean(0))
    for max_iter in (1, 3, 300):
        fit = kmeans.fit_kmeans(rows, start, max_iter=max_iter, tol=0.0, refine=False)
        np.testing.assert_allclose(
            fit.centers, run_numpy_lloyd(X, start, weights, int(fit.n_iter)), atol=1e-10
        )
        proven = np.flatnonzero(np.asarray(fit.labels) >= 0)
        nearest = (X[proven] @ np.asarray(fit.centers).T).argmax(1)
        np.testing.assert_array_equal(np.asarray(fit.labels)[proven], nearest)
    assert len(proven) == len(X)
    assert fit.converged
    assert fit.n_iter > 10
    cosines = (X @ np.asarray(fit.centers).T).max(1)
    assert float(fit.inertia) == pytest.approx(2 * weights @ (1 - cosines))


def test_refining_ends_at_a_better_fixed_point_of_lloyd(uneven):
    X, weights = uneven
    rows = as_rows(X, weights)
    plain = kmeans.fit_kmeans(rows, X[:8], max_iter=300, tol=0.0, refine=False)
    start = np.asarray(plain.centers)
    refined = kmeans.fit_kmeans(rows, start, max_iter=300, tol=0.0, refine=True)
    assert refined.converged
    assert float(refined.inertia) < float(plain.inertia) - 0.01
    centers = np.asarray(refined.centers)
    np.testing.assert_allclose(run_numpy_lloyd(X, centers, weights, 1), centers, atol=1e-10)


@pytest.mark.parametrize("init", ["k-means++", "random"])
def test_recovers_planted_clusters(planted, init):
    X, labels = planted
    model = SphericalKMeans(3, init=init, random_state=0).fit(5 * X)
    assert adjusted_rand_score(labels, model.labels_) == 1
    distances = cdist(X, model.cluster_centers_)
    np.testing.assert_allclose(model.transform(2 * X), distances, atol=1e-12)
    np.testing.assert_array_equal(model.predict(X), distances.argmin(1))
    assert model.inertia_ == pytest.approx((distances.min(1) ** 2).sum())
    assert model.score(X) == pytest.approx(-model.inertia_)


def test_seeding_finds_a_single_outlier(planted):
    X = normalize(np.eye(3)[0] + planted[0] / 100)
    X[77] = [0, 0, 1]
    for seed in range(5):
        model = SphericalKMeans(2, n_init=1, max_iter=1, random_state=seed).fit(X)
        assert np.count_nonzero(model.labels_ == model.labels_[77]) == 1


def test_one_start_finds_every_cluster_of_a_large_input_and_its_outlier():
    rng = np.random.default_rng(0)
    labels = np.append(rng.integers(23, size=40_000), 23)
    X = np.eye(24)[labels] + rng.normal(size=(len(labels), 24)) / 1000
    for seed in range(3):
        model = SphericalKMeans(24, n_init=1, random_state=seed).fit(X)
        assert adjusted_rand_score(labels, model.labels_) == 1
        assert model.n_iter_ <= 3
    np.testing.assert_array_equal(model.predict(X), model.labels_)
    assert model.score(X) == pytest.approx(-model.inertia_)


def test_unnormalized_rows_are_weighted_by_length(planted):
    X, labels = planted
    X = X * np.random.default_rng(0).uniform(0.2, 5, (len(X), 1))
    model = SphericalKMeans(3, init=np.eye(3), normalize=False).fit(X)
    np.testing.assert_allclose(model.cluster_centers_, normalize(np.eye(3)[labels].T @ X))
    distances = cdist(X, model.cluster_centers_)
    np.testing.assert_allclose(model.transform(X), distances)
    assert model.inertia_ == pytest.approx((distances.min(1) ** 2).sum())


def test_functions_compose_under_jit(planted):
    @jax.jit
    def cluster_rows(X, key):
        rows = as_rows(X)
        start = seeding.kmeans_plus_plus(rows, key, n_clusters=3)
        return kmeans.nearest_centers(rows, kmeans.fit_kmeans(rows, start).centers)[0]

    X, labels = planted
    assert adjusted_rand_score(labels, cluster_rows(3 * X, jax.random.key(0))) == 1

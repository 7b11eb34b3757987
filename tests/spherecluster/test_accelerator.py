"""The accelerator path against the CPU path and float64 NumPy.

On a CPU the path is forced by overriding the device's target; on a GPU it runs as it is.
"""

import pickle

import jax
import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.metrics import adjusted_rand_score
from sklearn.preprocessing import normalize

from spherecluster import (
    MiniBatchSphericalKMeans,
    SphericalKMeans,
    VonMisesFisherMixture,
    as_rows,
    kmeans,
)
from spherecluster.core import ingest, precision

ROW_COUNT, DIM, CLUSTER_COUNT = 5000, 64, 40  # Large enough for every rescoring capacity.
DEVICE_TARGET = precision.get_target(jax.devices()[0])
ACCELERATOR = "gpu" if DEVICE_TARGET == "cpu" else DEVICE_TARGET


@pytest.fixture(autouse=True)
def set_target(monkeypatch):
    def set_target(target):
        monkeypatch.setattr(precision, "get_target", lambda _: target)

    set_target(ACCELERATOR)
    return set_target


def generate_clusters(noise=2.0, dtype=np.float32):
    rng = np.random.default_rng(0)
    labels = np.arange(ROW_COUNT) % CLUSTER_COUNT
    means = rng.normal(size=(CLUSTER_COUNT, DIM))
    return (means[labels] + noise * rng.normal(size=(ROW_COUNT, DIM))).astype(dtype), labels


def compute_cosines(X, centers):
    return normalize(X.astype(np.float64)) @ normalize(centers.astype(np.float64)).T


def find_nearest(X, centers):
    return [np.asarray(array)[: len(X)] for array in kmeans.nearest_centers(as_rows(X), centers)]


def run_numpy_lloyd(centers, X, weights=1):
    for _ in range(8):
        members = compute_cosines(X, centers).argmax(1) == np.arange(len(centers))[:, None]
        centers = normalize((members * weights) @ normalize(X.astype(np.float64)))
    return centers


def fit_from(start, X, sample_weight=None, **options):
    model = SphericalKMeans(len(start), init=start, max_iter=8, tol=0, **options)
    return model.fit(X, sample_weight=sample_weight)


@pytest.mark.parametrize("target", sorted({ACCELERATOR, "gpu", "tpu"}))
@pytest.mark.parametrize(("tied_centers", "tied_rows"), [(2, 5000), (5, 200), (5, 700), (5, 5000)])
def test_near_ties_are_resolved_as_in_float64(set_target, target, tied_centers, tied_rows):
    set_target(target)
    rng = np.random.default_rng(1)
    centers = normalize(rng.normal(size=(CLUSTER_COUNT, DIM)))
    X = centers[rng.integers(CLUSTER_COUNT, size=ROW_COUNT)]
    for row in range(tied_rows):
        tied = centers[rng.choice(CLUSTER_COUNT, tied_centers, replace=False)]
        X[row] = np.linalg.pinv(tied) @ (1 + 1e-5 * np.arange(tied_centers))
    X, centers = normalize(X).astype(np.float32), centers.astype(np.float32)
    expected = compute_cosines(X, centers)
    half_labels = compute_cosines(X.astype(np.float16), centers.astype(np.float16)).argmax(1)
    assert (half_labels != expected.argmax(1)).sum() > tied_rows / 4

    labels, cosines = find_nearest(X, centers)
    np.testing.assert_array_equal(labels, expected.argmax(1))
    np.testing.assert_allclose(cosines, expected.max(1), atol=1e-6)


def test_placeholders_duplicates_and_zero_rows_get_the_cpu_labels(set_target):
    X = np.abs(generate_clusters()[0])
    centers = X[:CLUSTER_COUNT].copy()
    centers[7], centers[-3:] = centers[2], 0
    X[100:200] *= -1  # Their cosines are all below a placeholder's 0.
    X[200:210] = 0
    labels, _ = find_nearest(X, centers)
    set_target("cpu")
    np.testing.assert_array_equal(labels, find_nearest(X, centers)[0])
    assert 2 in labels and 7 not in labels and labels.max() < CLUSTER_COUNT - 3


@pytest.mark.parametrize(("dtype", "n_devices"), [(np.float32, 1), (np.float64, -1)])
def test_weighted_fit_equals_lloyd_in_float64(dtype, n_devices):
    X, _ = generate_clusters(dtype=dtype)
    weights = np.random.default_rng(2).integers(4, size=ROW_COUNT)
    start = X[: 3 * CLUSTER_COUNT : 3] + X[1000 : 1000 + 2 * CLUSTER_COUNT : 2]
    centers = run_numpy_lloyd(start, X, weights)
    cosines = compute_cosines(X, centers)

    model = fit_from(start, X, weights, n_devices=n_devices)
    assert model.cluster_centers_.dtype == dtype
    np.testing.assert_allclose(model.cluster_centers_, centers, atol=10 * np.finfo(dtype).eps)
    np.testing.assert_array_equal(model.labels_, cosines.argmax(1))
    assert model.inertia_ == pytest.approx(2 * weights @ (1 - cosines.max(1)), rel=1e-6)


def test_relocation_and_convergence_equal_the_cpu_path(set_target):
    X, _ = generate_clusters(noise=0.5)
    start = X[:CLUSTER_COUNT].copy()
    start[[5, 9]] = start[0]
    model = fit_from(start, X)
    set_target("cpu")
    expected = fit_from(start, X)
    assert model.n_iter_ == expected.n_iter_ < 8
    assert len(set(model.labels_)) == CLUSTER_COUNT
    np.testing.assert_array_equal(model.labels_, expected.labels_)
    np.testing.assert_allclose(model.cluster_centers_, expected.cluster_centers_, atol=1e-6)


def test_fit_with_more_near_ties_than_a_step_rescores_equals_lloyd_in_float64():
    X = generate_clusters()[0].astype(np.float64) + 100  # Every cosine is within 1e-3 of 1.
    model = fit_from(X[:CLUSTER_COUNT], X, n_devices=-1)
    centers = run_numpy_lloyd(X[:CLUSTER_COUNT], X)
    np.testing.assert_array_equal(model.labels_, compute_cosines(X, centers).argmax(1))
    np.testing.assert_allclose(model.cluster_centers_, centers, atol=1e-12)


def test_seeded_fit_recovers_clusters_reproducibly():
    X, labels = generate_clusters(noise=0.5)
    model, repeated = (
        SphericalKMeans(CLUSTER_COUNT, n_init=2, random_state=0).fit(X) for _ in "ab"
    )
    assert adjusted_rand_score(labels, model.labels_) == 1
    np.testing.assert_array_equal(model.cluster_centers_, repeated.cluster_centers_)
    restored = pickle.loads(pickle.dumps(model))
    np.testing.assert_array_equal(restored.predict(X), model.labels_)
    np.testing.assert_array_equal(restored.transform(X).argmin(1), model.labels_)
    assert restored.score(X) == pytest.approx(-model.inertia_, rel=1e-5)


def test_sparse_fit_equals_dense_fit():
    X = np.maximum(generate_clusters(noise=0.5)[0], 0)
    dense, sparse = (fit_from(X[:CLUSTER_COUNT], array) for array in (X, sp.csr_array(X)))
    np.testing.assert_array_equal(sparse.labels_, dense.labels_)
    np.testing.assert_allclose(sparse.cluster_centers_, dense.cluster_centers_, atol=1e-6)


@pytest.mark.parametrize("scale", [0, 1e-30, 1, 1e30])
def test_rows_normalised_on_the_device_equal_numpy(scale):
    X, _ = generate_clusters()
    X[17] *= scale
    rows = as_rows(X, n_devices=-1)
    lengths = np.linalg.norm(X.astype(np.float64), axis=1, keepdims=True)
    np.testing.assert_allclose(rows.values[:ROW_COUNT], X / np.maximum(lengths, 1e-99), atol=2e-7)
    assert rows.weights.sum() == ROW_COUNT - (scale == 0)
    assert not rows.values[ROW_COUNT:].any()


@pytest.mark.parametrize(("value", "message"), [(np.nan, "NaN"), (np.inf, "infinity")])
def test_non_finite_rows_are_rejected(value, message):
    X, _ = generate_clusters()
    X[-1, 3] = value
    with pytest.raises(ValueError, match=message):
        SphericalKMeans(CLUSTER_COUNT).fit(X)


def test_minibatch_fit_never_uploads_the_whole_matrix(monkeypatch):
    monkeypatch.delattr(ingest, "upload_rows")
    X, labels = generate_clusters(noise=0.5)
    model = MiniBatchSphericalKMeans(CLUSTER_COUNT, init=X[:CLUSTER_COUNT], batch_size=ROW_COUNT)
    assert adjusted_rand_score(labels, model.fit(X).labels_) == 1


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_mixture_without_float64_equals_the_cpu_path(set_target):
    X, _ = generate_clusters(dtype=np.float64)
    models = []
    for target in ("tpu", "cpu"):
        set_target(target)
        model = VonMisesFisherMixture(CLUSTER_COUNT, init=X[:CLUSTER_COUNT], max_iter=4, tol=0)
        models.append(model.fit(X))
    model, expected = models
    assert model.concentrations_.dtype == model.weights_.dtype == np.float64
    np.testing.assert_allclose(model.cluster_centers_, expected.cluster_centers_, atol=1e-4)
    np.testing.assert_allclose(model.concentrations_, expected.concentrations_, rtol=1e-4)
    np.testing.assert_allclose(model.log_likelihoods_, expected.log_likelihoods_, atol=1e-3)
    assert model.sample(3, random_state=0)[0].shape == (3, DIM)

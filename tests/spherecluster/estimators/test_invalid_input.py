import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import adjusted_rand_score
from sklearn.preprocessing import normalize

from spherecluster import MiniBatchSphericalKMeans, SphericalKMeans, VonMisesFisherMixture

LAYOUTS = [np.array, sp.csr_array]


@pytest.fixture(params=["k-means", "mini-batch", "soft", "hard"])
def model(request):
    estimator_classes = {"k-means": SphericalKMeans, "mini-batch": MiniBatchSphericalKMeans}
    if request.param in estimator_classes:
        return estimator_classes[request.param](3, random_state=0)
    return VonMisesFisherMixture(3, request.param, random_state=0)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_zero_rows_have_no_weight_and_warn_once(model, layout, planted):
    X = planted[0]
    padded = layout(np.insert(X, [0, 0, 50, 240], 0, axis=0))
    unpadded = clone(model.set_params(init=np.eye(3))).fit(X)
    with pytest.warns(UserWarning, match="4 of the 244 rows") as records:
        model.fit(padded)
    assert [warning.filename for warning in records] == [__file__]
    np.testing.assert_allclose(model.cluster_centers_, unpadded.cluster_centers_, atol=1e-9)
    assert model.score(padded) == pytest.approx(unpadded.score(X))
    np.testing.assert_array_equal(model.predict(padded), model.labels_)
    assert np.isfinite(model.transform(padded)).all()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_identical_points_give_finite_parameters(model, dtype):
    with pytest.warns(ConvergenceWarning, match="Only 1 of"):
        model.fit(np.tile(np.array([1, 2, 3], dtype), (20, 1)))
    assert model.inertia_ == pytest.approx(0, abs=1e-9)
    assert np.isfinite(model.cluster_centers_).all()
    assert np.isfinite(getattr(model, "concentrations_", 0)).all()


@pytest.mark.parametrize("copies", [1, 5])
def test_single_point_clusters_are_recovered(model, copies):
    X = np.repeat(np.eye(3) + 0.1, copies, 0)
    assert adjusted_rand_score(np.repeat([0, 1, 2], copies), model.fit_predict(X)) == 1
    assert np.isfinite(getattr(model, "concentrations_", 0)).all()
    assert np.isfinite(model.score(X))


def test_opposite_points_have_a_direction_and_no_concentration():
    model = VonMisesFisherMixture(1).fit([[0, 0, 1], [0, 0, -1]])
    assert np.linalg.norm(model.cluster_centers_) == pytest.approx(1)
    assert model.concentrations_[0] == pytest.approx(0, abs=1e-9)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("kappa", [800, 1e5, 1e8])
def test_tight_neighbouring_clusters_are_recovered(model, dtype, kappa, planted):
    labels = planted[1]
    offsets = 15 * np.eye(3)[labels] + np.random.default_rng(0).normal(size=(240, 3))
    X = normalize(np.ones(3) / np.sqrt(3) + offsets / np.sqrt(kappa)).astype(dtype)
    assert adjusted_rand_score(labels, model.fit_predict(X)) == 1
    np.testing.assert_array_equal(model.predict(X), model.labels_)
    assert model.cluster_centers_.dtype == dtype
    if isinstance(model, VonMisesFisherMixture):
        units = normalize(X.astype(np.float64))
        spreads = [1 - np.linalg.norm(units[model.labels_ == k].mean(0)) for k in range(3)]
        np.testing.assert_allclose(model.concentrations_ * spreads, 1, rtol=1e-3)


@pytest.mark.parametrize("third_center", [[-1, -1, -1], [1, 0, 0]], ids=["opposite", "repeated"])
def test_empty_clusters_are_reinitialized(model, third_center, planted):
    X, labels = planted
    model.set_params(init=np.array([[1, 0, 0], [0, 1, 1], third_center])).fit(X)
    assert np.bincount(model.labels_, minlength=3).min() > 0
    if third_center[0] < 0:
        assert adjusted_rand_score(labels, model.labels_) == 1


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_extreme_magnitudes_are_clustered_and_not_modified(model, layout, scale, planted):
    X, init = layout(planted[0] * scale), np.eye(3) * scale
    model.set_params(init=init).fit(X)
    np.testing.assert_array_equal(model.labels_, planted[1])
    np.testing.assert_array_equal(sp.csr_array(X).toarray(), planted[0] * scale)
    np.testing.assert_array_equal(init, np.eye(3) * scale)


@pytest.mark.parametrize(
    ("X", "weights", "message"),
    [
        (np.arange(9.0)[:, None], None, r"unit vectors.*np\.cos"),
        (np.arange(9.0), None, r"unit vectors.*np\.cos"),
        (np.diag([1, 1, np.nan]), None, "NaN"),
        (sp.csr_array(np.diag([1, 1, np.inf])), None, "infinity"),
        (np.eye(2), None, "n_clusters=3 is more than the 2 rows"),
        (np.diag([1, 1, 0]), None, "n_clusters=3 is more than the 2 rows"),
        (np.eye(3), [1, 1], "sample_weight has shape"),
        (np.eye(3), [1, 1, -1], "sample_weight must not be negative"),
        (np.eye(3), [1, 1, np.nan], "sample_weight contains NaN"),
    ],
)
def test_invalid_data_raises_descriptive_errors(model, X, weights, message):
    with pytest.raises(ValueError, match=message):
        model.fit(X, sample_weight=weights)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_clusters": 0}, "n_clusters"),
        ({"tol": np.nan}, "tol"),
        ({"init": "kmeans"}, "init='kmeans'"),
        ({"init": np.eye(2)}, "init has shape"),
        ({"init": np.diag([1, 0, 1])}, "Row 1 of init"),
        ({"init": "random-orthonormal", "n_clusters": 4}, "n_features=3"),
        ({"posterior_type": "fuzzy"}, "posterior_type"),
        ({"force_weights": [1, 1]}, "force_weights has shape"),
        ({"force_weights": [0, 0, 0]}, "force_weights are all zero"),
        ({"kappa": "tied"}, "kappa='tied'"),
        ({"kappa": 1e11}, "exceeds the limit"),
        ({"normalize": False}, "Row 0 of X has length 2"),
        ({"n_devices": 99}, "n_devices=99"),
    ],
)
def test_invalid_parameters_raise_descriptive_errors(options, message, planted):
    with pytest.raises(ValueError, match=message):
        VonMisesFisherMixture(3).set_params(**options).fit(2 * planted[0])

"""Every estimator follows scikit-learn's protocol, and gives one result for any input layout."""

import contextlib
import os
import pickle
import re
from pathlib import Path
from unittest import SkipTest

import jax
import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, ShuffleSplit
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import Normalizer
from sklearn.utils.estimator_checks import estimator_checks_generator

import spherecluster
from spherecluster import MiniBatchSphericalKMeans, SphericalKMeans, VonMisesFisherMixture

MODELS = [
    SphericalKMeans(3, n_init=2, random_state=0),
    MiniBatchSphericalKMeans(3, n_init=2, random_state=0),
    VonMisesFisherMixture(3, n_init=2, tol=1e-4, random_state=0),
    VonMisesFisherMixture(3, "hard", n_init=2, random_state=0),
]
RANDOM_START_REASON = (
    "A random start differs between weighted and repeated rows, as it does for KMeans."
)
EXPECTED_FAILURES = {
    "check_sample_weight_equivalence_on_dense_data": RANDOM_START_REASON,
    "check_sample_weight_equivalence_on_sparse_data": RANDOM_START_REASON,
}
CLASSIFIER_TAGS_REASON = (
    "The check reads classifier tags from any estimator that has predict_proba."
)
MIXTURE_FAILURES = {
    "check_estimator_sparse_array": CLASSIFIER_TAGS_REASON,
    "check_estimator_sparse_matrix": CLASSIFIER_TAGS_REASON,
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("model", MODELS[:3], ids=lambda model: type(model).__name__)
def test_estimator_passes_scikit_learn_checks(model):
    model = clone(model).set_params(n_clusters=2)
    expected_failures = EXPECTED_FAILURES | (
        MIXTURE_FAILURES if hasattr(model, "predict_proba") else {}
    )
    # The checks beyond those of the API compile for a dozen shapes, which takes a minute.
    passed_count, run_all_checks = 0, "SPHERECLUSTER_ALL_CHECKS" in os.environ
    for estimator, check in estimator_checks_generator(
        model, legacy=run_all_checks, expected_failed_checks=expected_failures, mark="skip"
    ):
        with contextlib.suppress(SkipTest):
            check(estimator)
            passed_count += 1
    assert passed_count > (40 if run_all_checks else 10)


@pytest.mark.parametrize("layout", ["csr", "csc", "coo", "lil", "dok", "bsr"])
def test_mixture_accepts_every_sparse_format(layout, planted):
    X, labels = planted
    for matrix in (sp.csr_array(X).asformat(layout), sp.csr_matrix(X).asformat(layout)):
        model = VonMisesFisherMixture(3, init=np.eye(3)).fit(matrix)
        np.testing.assert_array_equal(model.predict_proba(matrix).argmax(1), labels)


def test_pipeline_supports_grid_search_and_pickling(planted):
    X, _ = planted
    search = GridSearchCV(
        make_pipeline(Normalizer(), VonMisesFisherMixture(n_init=2, random_state=0)),
        {"vonmisesfishermixture__n_clusters": [1, 2, 3]},
        cv=ShuffleSplit(2, test_size=0.3, random_state=0),
    ).fit(X)
    assert search.best_estimator_[-1].n_clusters == 3
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(search)).predict(X), search.predict(X))


@pytest.mark.parametrize("model", MODELS)
def test_sparse_equals_dense(model, scattered):
    X = scattered * (np.abs(scattered) > 0.2)
    # Each entry is stored as two halves, which SciPy allows.
    canonical = sp.csr_array(X)
    duplicated = sp.csr_array(
        (canonical.data.repeat(2) / 2, canonical.indices.repeat(2), canonical.indptr * 2)
    )
    dense, sparse = clone(model).fit(X), clone(model).fit(duplicated)
    np.testing.assert_allclose(sparse.cluster_centers_, dense.cluster_centers_, atol=1e-9)
    np.testing.assert_allclose(sparse.transform(duplicated), dense.transform(X), atol=1e-7)
    assert duplicated.nnz == 2 * canonical.nnz


@pytest.mark.parametrize(
    ("model", "layout"),
    [(MODELS[1], np.asarray), (clone(MODELS[2]).set_params(init=np.eye(3)), sp.csr_array)],
    ids=["dense", "csr"],
)
def test_sharded_equals_unsharded(model, layout, scattered):
    X = layout(scattered[:-1])
    unsharded, sharded = (clone(model).set_params(n_devices=count).fit(X) for count in (1, 4))
    np.testing.assert_allclose(sharded.cluster_centers_, unsharded.cluster_centers_, atol=1e-9)
    np.testing.assert_array_equal(sharded.labels_, unsharded.labels_)
    if isinstance(model, VonMisesFisherMixture):
        np.testing.assert_allclose(sharded.posterior_, sharded.predict_proba(X).T, atol=1e-9)


@pytest.mark.parametrize("model", [MODELS[0], *MODELS[2:]])
@pytest.mark.parametrize("scale", [1, 1e-200])
def test_weights_equal_repeats_from_given_centres(model, scale, scattered):
    X, repeats = scattered[:100], np.random.default_rng(0).integers(0, 4, 100)
    model = clone(model).set_params(init=scattered[-3:])
    weighted = clone(model).fit(X, sample_weight=scale * repeats)
    repeated = model.fit(X.repeat(repeats, 0))
    np.testing.assert_allclose(weighted.cluster_centers_, repeated.cluster_centers_, atol=1e-9)
    assert weighted.inertia_ / scale == pytest.approx(repeated.inertia_)


@pytest.mark.parametrize("model", MODELS[:3])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_dtype_is_kept_and_a_second_fit_compiles_nothing(model, dtype, planted, caplog):
    X = planted[0].astype(dtype)
    clone(model).fit(X)
    n_clusters = 3 if isinstance(model, MiniBatchSphericalKMeans) else 2
    with caplog.at_level("DEBUG", logger="jax"):
        settings = {"n_clusters": n_clusters, "max_iter": 77, "tol": 1e-3, "random_state": 5}
        refitted = clone(model).set_params(**settings).fit(X[:5:-1])
        assert "Compiling" not in caplog.text
        jax.jit(lambda x: x + 1)(0)
        assert "Compiling" in caplog.text
    assert refitted.cluster_centers_.dtype == dtype
    assert not jax.config.jax_enable_x64


def test_the_package_imports_none_of_the_dialogue_stack():
    source = "".join(path.read_text() for path in Path(spherecluster.__file__).parent.rglob("*.py"))
    imported = set(re.findall(r"^ *(?:from|import) (\w+)", source, re.MULTILINE))
    assert "jax" in imported
    assert not {"neural_assistant", "flax", "orbax", "tensorflow_datasets"} & imported

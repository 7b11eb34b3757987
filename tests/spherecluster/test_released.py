"""Estimators pickled by release 0.1.0 load, and give the results that it gave.

That release fitted them on the `scattered` rows and wrote the files in released/. Never regenerate
those files.
"""

import pickle
from pathlib import Path

import numpy as np
import pytest
from sklearn.base import clone

DIRECTORY = Path(__file__).with_name("released")

pytestmark = [
    pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning"),
    pytest.mark.parametrize(
        "name", ["kmeans", "minibatch", "soft", "hard", "random", "orthonormal"]
    ),
]


def load_estimator(name):
    return pickle.loads((DIRECTORY / f"{name}.pickle").read_bytes())


def test_unpickled_estimator_gives_the_stored_results(name, scattered):
    model, X = load_estimator(name), scattered[:20]
    results = {
        "predict": model.predict(X),
        "transform": model.transform(X),
        "score": model.score(X),
    }
    if hasattr(model, "predict_proba"):
        results |= {"predict_proba": model.predict_proba(X), "posterior_": model.posterior_[:, :20]}
    if hasattr(model, "partial_fit"):
        results["partial_fit"] = model.partial_fit(X).cluster_centers_
    with np.load(DIRECTORY / "expected.npz") as expected:
        for method, result in results.items():
            np.testing.assert_allclose(result, expected[f"{name}.{method}"], atol=1e-9)


def test_new_fit_equals_the_stored_fit(name, scattered):
    expected = load_estimator(name)
    model = clone(expected).fit(scattered)
    assert model.n_iter_ == expected.n_iter_
    np.testing.assert_array_equal(model.labels_, expected.labels_)
    np.testing.assert_allclose(model.cluster_centers_, expected.cluster_centers_, atol=1e-9)

"""Figures from Banerjee, Dhillon, Ghosh and Sra (2005) and from Hornik and Gruen (2014)."""

import numpy as np
import pytest
from scipy.optimize import linear_sum_assignment
from sklearn.metrics.cluster import contingency_matrix

from experiments.clustering.data import load_documents
from spherecluster import SphericalKMeans, VonMisesFisherMixture, concentration, sample_vMF


def test_concentrations_match_banerjee():
    kappas = concentration(
        np.array([10, 100, 500, 1000]), np.array([0.633668, 0.46945, 0.46859, 0.554386])
    )
    np.testing.assert_allclose(kappas, [10, 60, 300, 800], rtol=1e-5)


def test_simulated_mixture_is_recovered():
    kappas, sizes = [650.98, 266.83, 267.83, 612.88], [1255, 1245, 1250, 1250]
    means = np.linalg.qr(np.random.default_rng(0).normal(size=(1000, 4)))[0].T.astype(np.float32)
    X = np.vstack(list(map(sample_vMF, means, kappas, sizes, range(4))))
    model = VonMisesFisherMixture(4, n_init=1, random_state=0).fit(X)
    cosines = means @ model.cluster_centers_.T
    assert cosines.max(1).min() >= 0.99
    np.testing.assert_allclose(model.concentrations_[cosines.argmax(1)], kappas, rtol=0.02)


@pytest.mark.parametrize(("n_clusters", "bic"), [(1, -169.4291), (2, -200.3364), (3, -211.5490)])
def test_household_fit_matches_hornik_and_gruen(real_data, n_clusters, bic):
    path = real_data / "clustering" / "household.csv"
    X = np.loadtxt(path, delimiter=",", skiprows=1, usecols=(0, 1, 3))
    for seed in range(5):
        model = VonMisesFisherMixture(n_clusters, random_state=seed).fit(X)
        # Their density is against the uniform distribution, not the surface measure.
        assert model.bic(X) - 2 * len(X) * np.log(4 * np.pi) == pytest.approx(bic, abs=2e-4)
        if n_clusters == 2:
            np.testing.assert_allclose(np.sort(model.concentrations_), [17.96, 114.70], atol=0.04)


@pytest.mark.parametrize(
    "model",
    [
        SphericalKMeans(3, n_init=2, random_state=0),
        VonMisesFisherMixture(3, n_init=2, kappa="shared", random_state=0),
    ],
)
def test_classic3_error_count_matches_banerjee(real_data, model):
    X, classes = load_documents(real_data, "classic3", plain_idf=True)
    table = contingency_matrix(classes, model.fit_predict(X))
    assert len(classes) - table[linear_sum_assignment(-table)].sum() <= 35

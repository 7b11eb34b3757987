import numpy as np
import pytest
from scipy import integrate, stats

from spherecluster import sample_vMF
from spherecluster.util import sample_vMF as sample_from_util


@pytest.mark.parametrize("dim", [2, 3, 50])
@pytest.mark.parametrize("kappa", [0, 4, 800, 1e8])
def test_angles_follow_the_density(dim, kappa):
    mu = np.ones(dim) / np.sqrt(dim)
    X = sample_vMF(3 * mu, kappa, 5000, random_state=0)
    np.testing.assert_allclose(np.linalg.norm(X, axis=1), 1, atol=1e-12)

    grid = np.linspace(0, min(np.pi, 20 / np.sqrt(kappa + 1)), 20_000)
    density = np.exp(-2 * kappa * np.sin(grid / 2) ** 2) * np.sin(grid) ** (dim - 2)
    cdf = integrate.cumulative_trapezoid(density, grid, initial=0)
    angles = 2 * np.arcsin(np.linalg.norm(X - mu, axis=1) / 2)
    assert stats.kstest(angles, lambda x: np.interp(x, grid, cdf / cdf[-1])).pvalue > 1e-3

    tangents = X - np.outer(X @ mu, mu)
    assert np.abs(tangents.mean(0) / tangents.std(0)).max() < 4 / np.sqrt(len(X))


def test_random_state_determines_the_samples():
    def draw_samples(state):
        return sample_from_util([0, 0, 1], 5, 5000, state)

    assert draw_samples(1).shape == (5000, 3)
    np.testing.assert_array_equal(draw_samples(1), draw_samples(np.random.RandomState(1)))
    np.testing.assert_array_equal(
        draw_samples(np.random.default_rng(2)), draw_samples(np.random.default_rng(2))
    )
    assert not np.array_equal(draw_samples(1), draw_samples(2))


@pytest.mark.parametrize(
    ("mu", "kappa", "count", "message"),
    [
        ([1], 1, 1, "2 or more"),
        ([0, 0], 1, 1, "not all zero"),
        ([np.nan, 1], 1, 1, "NaN"),
        ([0, 1], -1, 1, "kappa"),
        ([0, 1], np.nan, 1, "kappa"),
        ([0, 1], 1, -1, "num_samples"),
    ],
)
def test_invalid_arguments_are_rejected(mu, kappa, count, message):
    with pytest.raises(ValueError, match=message):
        sample_vMF(mu, kappa, count)

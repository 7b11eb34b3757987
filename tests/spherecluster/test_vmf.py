import jax
import jax.numpy as jnp
import mpmath
import numpy as np
import pytest

from spherecluster import concentration, log_normalizer, mean_resultant_length

DIMS = [2, 3, 4, 7, 20, 51, 100, 1000, 10_000, 100_000]
KAPPAS = [0, 1e-8, 0.01, 1, 8, 30, 100, 710, 1e4, 1e5, 1e6, 1e8]
DIM, KAPPA = (grid.ravel() for grid in np.meshgrid(DIMS, KAPPAS))


def compute_exact_log_normalizer(dim, kappa):
    dim, kappa = mpmath.mpf(dim), mpmath.mpf(kappa)
    if kappa == 0:
        return mpmath.loggamma(dim / 2) - mpmath.log(2 * mpmath.pi ** (dim / 2))
    if dim <= 1002 or kappa <= 1000:
        bessel = mpmath.besseli(dim / 2 - 1, kappa, maxterms=10**5)
        return mpmath.log(kappa ** (dim / 2 - 1) / (2 * mpmath.pi) ** (dim / 2) / bessel)

    # Where besseli does not converge, integrate over the angle to the mean, around the peak.
    def compute_log_integrand(angle):
        return kappa * mpmath.cos(angle) + (dim - 2) * mpmath.log(mpmath.sin(angle))

    mode = mpmath.acos(2 * kappa / (dim - 2 + mpmath.hypot(dim - 2, 2 * kappa)))
    width = (kappa * mpmath.cos(mode) + (dim - 2) / mpmath.sin(mode) ** 2) ** -0.5
    peak = compute_log_integrand(mode)
    area = mpmath.quad(
        lambda angle: mpmath.exp(compute_log_integrand(angle) - peak),
        [mode + step * width for step in (-14, -4, 0, 4, 14)],
    )
    return compute_exact_log_normalizer(dim - 1, 0) - peak - mpmath.log(area)


@pytest.fixture(scope="module")
def exact():
    """log C and A on the grid, where A_d = kappa C_d / (2 pi C_{d+2})."""
    values = []
    with mpmath.workdps(30):
        for dim, kappa in zip(DIM.tolist(), KAPPA.tolist(), strict=True):
            log_c, next_log_c = (
                compute_exact_log_normalizer(dim, kappa),
                compute_exact_log_normalizer(dim + 2, kappa),
            )
            values.append((log_c, kappa / (2 * mpmath.pi) * mpmath.exp(log_c - next_log_c)))
    return np.array(values, float).T


def test_values_match_mpmath_without_enabling_x64(exact):
    np.testing.assert_allclose(log_normalizer(DIM, KAPPA), exact[0], rtol=1e-12)
    np.testing.assert_allclose(mean_resultant_length(DIM, KAPPA), exact[1], rtol=1e-12)
    assert not jax.config.jax_enable_x64


def test_concentration_inverts_the_resultant_length(exact):
    # At kappa = 1e8 a float64 resultant length fixes only eight digits of kappa.
    error = np.abs(concentration(DIM, exact[1]) - KAPPA)
    assert (error <= KAPPA * (1e-12 + 1e-15 / (1 - exact[1]))).all()


def test_derivatives_match_closed_forms(exact):
    with jax.enable_x64(True):
        slope = jax.jit(jax.vmap(jax.grad(log_normalizer, 1)))(DIM, KAPPA)
        curvature = jax.grad(jax.grad(log_normalizer, 1), 1)
        variance = -jax.vmap(curvature, (None, 0))(3, jnp.array([0, 2, 1e8]))
        inverse_slope = jax.grad(concentration, 1)(3, 1 / np.tanh(2) - 1 / 2)
    np.testing.assert_allclose(slope, -exact[1], rtol=1e-12)
    np.testing.assert_allclose(variance, [1 / 3, 1 / 4 - np.sinh(2) ** -2, 1e-16], rtol=1e-9)
    assert float(inverse_slope) == pytest.approx(1 / (1 / 4 - np.sinh(2) ** -2))


def test_jitted_float32_matches_mpmath(exact):
    values = jax.jit(log_normalizer)(DIM, KAPPA)
    assert values.dtype == np.float32
    np.testing.assert_allclose(values, exact[0], rtol=1e-5, atol=1e-4)


def test_outside_the_domain_is_nan():
    assert np.isnan(log_normalizer(np.ones_like(DIM), KAPPA)).all()
    assert np.isnan(log_normalizer(DIM, -1 - KAPPA)).all()
    assert np.isnan(concentration(DIM, 1.5 + KAPPA)).all()
    assert np.isposinf(concentration(DIM, np.ones_like(KAPPA))).all()

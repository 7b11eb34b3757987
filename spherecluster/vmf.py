"""The von Mises-Fisher normaliser, its derivative and that derivative's inverse.

The density on the unit sphere in d dimensions is C_d(kappa) exp(kappa mu.x), with

    C_d(kappa) = kappa^nu / ((2 pi)^(nu + 1) I_nu(kappa)),    nu = d / 2 - 1.

One method covers every d and kappa, with no branch to differentiate across. Debye's expansion
of I, which is uniform in kappa, is evaluated at an order high enough to be exact in float64,
and the three-term recurrence, which is stable downwards, reduces that order to nu.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Float
from numpy.polynomial import Polynomial

from spherecluster.core.compilation import jit_bounded
from spherecluster.core.precision import get_accumulator_dtype, matmul, preserve_numpy_precision

_RECURRENCE_STEPS = 24
_DEBYE_TERMS = 11
_NEWTON_STEPS = 4


class Moments(NamedTuple):
    """Functions of the dimension and the concentration, each to full relative precision."""

    log_peak: Float[Array, "*K"]  # log C + kappa, the log density at the mean direction
    resultant: Float[Array, "*K"]  # A = E[mu.x]
    spread: Float[Array, "*K"]  # 1 - A


@functools.cache
def _compute_debye_coefficients() -> np.ndarray:
    """Returns a table whose row k has the coefficients of Debye's polynomial U_k(p)."""
    p, u = Polynomial([0, 1]), Polynomial([1])
    table = np.zeros((_DEBYE_TERMS, 3 * _DEBYE_TERMS))
    for row in table:
        row[: len(u.coef)] = u.coef
        u = p**2 * (1 - p**2) * u.deriv() / 2 + ((1 - 5 * p**2) * u).integ() / 8
    return table


def compute_moments(dim: ArrayLike, kappa: Float[Array, "*K"], unroll: bool = False) -> Moments:
    """Evaluates the moments. kappa^nu is cancelled analytically, so kappa = 0 is regular.

    Args:
        dim: The number of features.
        kappa: Concentrations.
        unroll: Whether to unroll the recurrence, whose steps each launch kernels on an accelerator.

    Returns:
        The moments, in the dtype of `kappa`.
    """
    nu = jnp.asarray(dim, kappa.dtype) / 2 - 1
    high_order = nu + _RECURRENCE_STEPS
    table = jnp.asarray(_compute_debye_coefficients(), kappa.dtype)
    term, power = (np.arange(size, dtype=kappa.dtype) for size in table.shape)

    root = jnp.sqrt(high_order**2 + kappa**2)
    excess = high_order**2 / (root + kappa)  # root - kappa
    terms = matmul(high_order[..., None] ** -term, table) * (high_order / root)[..., None] ** power
    series = terms.sum(-1)
    correction = (0.5 + (terms * power).sum(-1) / series) / root**2
    # With I at `high_order`: log(I / kappa^top) - kappa, then its derivative in kappa two ways.
    log_scaled = (
        excess
        - high_order * jnp.log(high_order + root)
        + jnp.log(series / jnp.sqrt(2 * np.pi * root))
    )
    resultant = kappa * (1 / (high_order + root) - correction)
    spread = (high_order + excess) / (high_order + root) + kappa * correction

    def decrement_order(i: Array, state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        log_scaled, resultant, spread = state
        twice_order = 2 * (high_order - jnp.asarray(i, kappa.dtype))
        divisor = twice_order + kappa * resultant
        spread = (twice_order - kappa * spread) / divisor
        return log_scaled + jnp.log(divisor), kappa / divisor, spread

    log_scaled, resultant, spread = jax.lax.fori_loop(
        0, _RECURRENCE_STEPS, decrement_order, (log_scaled, resultant, spread), unroll=unroll
    )
    return Moments(-(nu + 1) * float(np.log(2 * np.pi)) - log_scaled, resultant, spread)


def solve_concentration(
    dim: ArrayLike, resultant: Float[Array, "*K"], spread: Float[Array, "*K"], unroll: bool = False
) -> Float[Array, "*K"]:
    """Solves A(kappa) = resultant.

    Newton's method starts from Banerjee's approximation, and runs on log(A / (1 - A)) as a function
    of log kappa, which is nearly linear.

    Args:
        dim: The number of features.
        resultant: Mean resultant lengths.
        spread: 1 - `resultant`, computed separately to avoid cancellation.
        unroll: As for `compute_moments`.

    Returns:
        The concentrations.
    """

    def compute_log_odds(log_kappa: Array) -> Array:
        moments = compute_moments(dim, jnp.exp(log_kappa), unroll)
        return jnp.log(moments.resultant / moments.spread)

    def apply_newton_step(_: Array, log_kappa: Array) -> Array:
        value, slope = jax.jvp(compute_log_odds, (log_kappa,), (jnp.ones_like(log_kappa),))
        return log_kappa - (value - jnp.log(resultant / spread)) / slope

    approximation = resultant * (dim - resultant**2) / (spread * (1 + resultant))
    kappa = jnp.exp(jax.lax.fori_loop(0, _NEWTON_STEPS, apply_newton_step, jnp.log(approximation)))
    return jnp.where((resultant == 0) | (spread == 0), approximation, kappa)


def _promote_arguments(dim: ArrayLike, value: ArrayLike) -> tuple[Array, Array, np.dtype]:
    """Returns both in the accumulator dtype, with NaN outside the domain, and the result dtype."""
    value = jnp.asarray(value)
    dtype = jnp.result_type(value, float)
    dim, value = jnp.asarray(dim, get_accumulator_dtype()), value.astype(get_accumulator_dtype())
    return dim, value * jnp.where((dim >= 2) & (value >= 0), 1.0, jnp.nan), dtype


@preserve_numpy_precision
@jit_bounded
def log_normalizer(dim: ArrayLike, kappa: ArrayLike) -> Float[Array, "..."]:
    """Computes the log normaliser of the density against the sphere's surface measure.

    Args:
        dim: The number of features, d.
        kappa: The concentration. It broadcasts with `dim`.

    Returns:
        log C_d(kappa), or NaN unless dim >= 2 and kappa >= 0.
    """
    dim, kappa, dtype = _promote_arguments(dim, kappa)
    return _compute_log_normalizer(dim, kappa).astype(dtype)


@preserve_numpy_precision
@jit_bounded
def mean_resultant_length(dim: ArrayLike, kappa: ArrayLike) -> Float[Array, "..."]:
    """Computes the expected cosine to the mean direction.

    Args:
        dim: The number of features, d.
        kappa: The concentration. It broadcasts with `dim`.

    Returns:
        A_d(kappa) = I_{d/2}(kappa) / I_{d/2-1}(kappa).
    """
    dim, kappa, dtype = _promote_arguments(dim, kappa)
    return _compute_resultant(dim, kappa).astype(dtype)


@preserve_numpy_precision
@jit_bounded
def concentration(dim: ArrayLike, resultant_length: ArrayLike) -> Float[Array, "..."]:
    """Computes the maximum-likelihood concentration, the inverse of `mean_resultant_length`.

    Args:
        dim: The number of features.
        resultant_length: A mean resultant length in [0, 1]. It broadcasts with `dim`.

    Returns:
        The concentration, kappa.
    """
    dim, resultant, dtype = _promote_arguments(dim, resultant_length)
    return _compute_concentration(dim, resultant).astype(dtype)


def _compute_resultant(dim: Array, kappa: Array) -> Array:
    # The smaller of A and 1 - A has the more accurate derivative.
    moments = compute_moments(dim, kappa)
    return jnp.where(moments.resultant < 0.5, moments.resultant, 1 - moments.spread)


@jax.custom_jvp
def _compute_log_normalizer(dim: Array, kappa: Array) -> Array:
    return compute_moments(dim, kappa).log_peak - kappa


_compute_log_normalizer.defjvps(
    None, lambda tangent, _, dim, kappa: -_compute_resultant(dim, kappa) * tangent
)


@jax.custom_jvp
def _compute_concentration(dim: Array, resultant: Array) -> Array:
    return solve_concentration(dim, resultant, 1 - resultant)


def _compute_concentration_tangent(tangent: Array, kappa: Array, dim: Array, _: Array) -> Array:
    _, slope = jax.jvp(
        functools.partial(_compute_resultant, dim), (kappa,), (jnp.ones_like(kappa),)
    )
    return tangent / slope


_compute_concentration.defjvps(None, _compute_concentration_tangent)

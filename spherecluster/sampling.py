"""Sampling from a von Mises-Fisher distribution, by Wood's (1994) rejection method."""

import functools
from numbers import Integral
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Float, Int, PRNGKeyArray
from sklearn.utils import check_random_state, check_scalar

from spherecluster.core import blocks, buckets, validation
from spherecluster.core.compilation import jit_bounded
from spherecluster.core.precision import enable_float64

_BLOCK_SIZE = 4096


def sample(
    key: PRNGKeyArray, mean: ArrayLike, kappa: ArrayLike, n_samples: int
) -> Float[Array, "n_samples D"]:
    """Draws from von Mises-Fisher distributions.

    Args:
        key: A PRNG key.
        mean: One unit vector [D], or one for each sample.
        kappa: One concentration, or one for each sample.
        n_samples: The number of vectors.

    Returns:
        Unit vectors.
    """
    return _draw_vectors(key, mean, kappa, n_samples=n_samples)


@functools.partial(jit_bounded, static_names=("n_samples",))
def _draw_vectors(key: Array, mean: ArrayLike, kappa: ArrayLike, *, n_samples: int) -> Array:
    mean = jnp.asarray(mean, jnp.result_type(mean, float))
    gap_key, tangent_key = jax.random.split(key)
    kappa = jnp.broadcast_to(jnp.asarray(kappa, mean.dtype), n_samples)
    gap = _draw_gaps(gap_key, mean.shape[-1], kappa)[:, None]
    tangent = jax.random.normal(tangent_key, (n_samples, mean.shape[-1]), mean.dtype)
    for _ in range(2):  # One projection is inaccurate for a draw almost parallel to the mean.
        tangent -= (tangent * mean).sum(1, keepdims=True) * mean
    tangent /= jnp.maximum(jnp.linalg.norm(tangent, axis=1, keepdims=True), 1e-30)
    return (1 - gap) * mean + jnp.sqrt(jnp.maximum(gap * (2 - gap), 0)) * tangent


def _draw_gaps(key: Array, dim: int, kappa: Array) -> Array:
    """Draws 1 - cos to the mean, in a form without cancellation for large kappa."""
    block_size = min(len(kappa), _BLOCK_SIZE)

    def propose_block(
        index: Array, state: tuple[Array, Array, Array]
    ) -> tuple[Array, Array, Array]:
        gaps, rejected, key = state
        key, block_key = jax.random.split(key)
        radial, angular, uniform_samples = jax.random.uniform(
            block_key, (3, block_size), kappa.dtype
        )
        # One coordinate of a uniform direction: 2 Beta((d - 1) / 2, (d - 1) / 2) - 1 (Ulrich).
        radius = jnp.sqrt(-jnp.expm1(jnp.log(radial) * 2 / (dim - 2))) if dim > 2 else 1
        t = radius * jnp.cos(np.pi * angular)
        block_kappa = blocks.take_or_zero(kappa, index)
        b = (dim - 1) / (2 * block_kappa + jnp.hypot(2 * block_kappa, dim - 1))
        gap, mode = 2 * b * (1 + t) / (1 - t + b * (1 + t)), 2 * b / (1 + b)
        ratio = (mode + gap - mode * gap) / (mode * (2 - mode))
        is_rejected = block_kappa * (mode - gap) + (dim - 1) * jnp.log(ratio) < jnp.log(
            uniform_samples
        )
        return (
            blocks.set_entries(gaps, index, gap),
            blocks.set_entries(rejected, index, is_rejected),
            key,
        )

    return jax.lax.while_loop(
        lambda state: state[1].any(),
        lambda state: blocks.fold_selected(propose_block, state, state[1], block_size),
        (jnp.zeros_like(kappa), jnp.ones(len(kappa), bool), key),
    )[0]


def draw_seeds(random_state: Any, count: int) -> Int[np.ndarray, " count"]:
    """Draws seeds for JAX keys.

    Args:
        random_state: None for NumPy's global state, or an integer, RandomState or Generator.
        count: The number of seeds.

    Returns:
        The seeds, as uint32.
    """
    if not isinstance(random_state, np.random.Generator):
        random_state = check_random_state(random_state)
    return np.frombuffer(random_state.bytes(4 * count), "<u4")


@enable_float64
def sample_rows(
    seed: int, means: Float[np.ndarray, "*count D"], kappa: Float[np.ndarray, "*count"], count: int
) -> Float[np.ndarray, "count D"]:
    """Calls `sample` on NumPy arrays, with a bucketed count.

    Args:
        seed: The seed of the PRNG key.
        means: One unit vector, or one for each sample.
        kappa: One concentration, or one for each sample.
        count: The number of vectors.

    Returns:
        Unit vectors.
    """
    padded_count = buckets.round_up_length(count)
    if means.ndim == 2:
        means, kappa = (
            np.resize(means, (padded_count, means.shape[1])),
            np.resize(kappa, padded_count),
        )
    return np.asarray(sample(jax.random.key(seed), means, kappa, padded_count))[:count].copy()


def sample_vMF(
    mu: Any, kappa: float, num_samples: int, random_state: Any = None
) -> Float[np.ndarray, "num_samples D"]:
    """Draws from the von Mises-Fisher distribution.

    Args:
        mu: The mean direction, of two or more coordinates. Its length is ignored.
        kappa: The concentration; 0 gives the uniform distribution.
        num_samples: The number of vectors.
        random_state: None for NumPy's global state, or an integer, RandomState or Generator.

    Returns:
        Unit vectors, in float32 if `mu` is and otherwise in float64.
    """
    mu = np.asarray(mu)
    if mu.ndim != 1 or len(mu) < 2:
        raise ValueError(f"mu has shape {mu.shape}, but must be a vector of 2 or more coordinates.")
    if not (np.isfinite(mu).all() and mu.any()):
        raise ValueError("mu must be a direction: not all zero, and without NaN or infinity.")
    if not 0 <= kappa < np.inf:
        raise ValueError(f"kappa must be finite and at least 0; got {kappa}.")
    check_scalar(num_samples, "num_samples", Integral, min_val=0)
    dtype = np.dtype(np.float32 if mu.dtype == np.float32 else np.float64)
    mean = (mu / validation.compute_row_lengths(mu[None], dtype)).astype(dtype)
    return sample_rows(draw_seeds(random_state, 1)[0], mean, np.array(kappa, dtype), num_samples)

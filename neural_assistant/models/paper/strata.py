"""Stratified samples of a KB's triples, drawn on the device in time independent of the KB's size.

The triples are partitioned into strata, and a sample has one triple of each. Weighted by its
stratum's size, it gives unbiased estimates of the numerator and denominator of attention.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int

# The uniform component of the priorities, which covers errors in the estimate of attention.
_UNIFORM_FRACTION = 0.5


class Strata(NamedTuple):
    """A partition of M triples into N strata."""

    order: Int[Array, " M"]  # A permutation of the triples.
    bounds: Int[Array, " N+1"]  # Stratum i is `order[bounds[i] : bounds[i + 1]]`.

    def draw_sample(
        self, key: Array, rotate: bool = False
    ) -> tuple[Int[Array, " N"], Int[Array, " N"]]:
        """Returns N distinct triples, and the size of each one's stratum.

        With `rotate`, the strata start at a random index of `order`, so that every triple is
        equally likely at every index of the sample.
        """
        offset_key, rotation_key = jax.random.split(key)
        sizes = jnp.diff(self.bounds)
        indices = self.bounds[:-1] + jax.random.randint(offset_key, sizes.shape, 0, sizes)
        if rotate:
            indices += jax.random.randint(rotation_key, (), 0, len(self.order))
        return self.order[indices % len(self.order)], sizes


def build_uniform_strata(triple_count: int, sample_size: int, seed: int) -> Strata:
    """Returns strata of equal size over a random order, as NumPy arrays."""
    order = np.random.default_rng(seed).permutation(triple_count)
    bounds = np.arange(sample_size + 1) * triple_count // sample_size
    return Strata._make([order.astype(np.int32), bounds.astype(np.int32)])


def build_importance_strata(attention: Float[Array, " M"], sample_size: int) -> Strata:
    """Returns `sample_size` strata that each have about the same fraction of `attention`.

    A triple that alone exceeds that fraction is a singleton stratum, and is in every sample.
    """
    triple_count, indices = len(attention), jnp.arange(sample_size + 1)
    fractions = attention / jnp.maximum(attention.sum(), 1e-30)
    priorities = (1 - _UNIFORM_FRACTION) * fractions + _UNIFORM_FRACTION / triple_count
    order = jnp.argsort(-priorities)
    priorities = priorities[order]
    remaining = lax.cumsum(priorities, reverse=True)
    strata_left = sample_size - indices
    is_certain = priorities[:sample_size] * strata_left[:-1] >= remaining[:sample_size]
    certain_count = jnp.argmin(is_certain)
    targets = remaining[certain_count] * strata_left / strata_left[certain_count]
    bounds = jnp.searchsorted(-remaining, -targets, method="scan_unrolled")
    bounds = jnp.where(indices <= certain_count, indices, bounds)
    # Whatever the rounding errors, every stratum is non-empty and together they cover the KB.
    slack = jnp.clip(lax.cummax(bounds - indices), 0, triple_count - sample_size)
    return Strata(order, (indices + slack).at[-1].set(triple_count))

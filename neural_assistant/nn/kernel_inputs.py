"""The contract between `compute_fused_attention` and its implementations.

Axes: Q packed queries, M keys, H heads, K head size. An implementation is a module with

    run_forward(inputs) -> (output [Q, H, K], log_sum_exp [Q, H])
    run_backward(inputs, cotangents) -> (d_queries, d_keys, d_values)

Its results for padding queries may hold any value, NaN included.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float, Int

# A masked score is far below the floor of the running maximum, so its weight is exactly zero
# even when every key is masked. Both are finite, which keeps NaN out of the gradients.
MASKED_SCORE, EMPTY_LOG_SUM_EXP = -1e30, -1e29
# The log-sum-exp that a backward pass gets for a padding query. It zeroes the probabilities.
PADDING_LOG_SUM_EXP = 1e30


class Factorization(NamedTuple):
    """Key or value m is the sum of the factors `indices[:, m]` over the sum of their `sizes`."""

    indices: Int[Array, "part M"]
    sizes: Float[Array, " N"]  # The number of vectors that each factor is the sum of.


class KernelInputs(NamedTuple):
    """`queries`, `keys` and `values` have the dtype of the products."""

    queries: Float[Array, "Q H K"]  # Scaled. Those from `query_count` on are zero padding.
    keys: Float[Array, "M H K"]
    values: Float[Array, "M H K"]
    key_bias: Float[Array, " M"]  # Added to the scores.
    query_count: Int[Array, ""]
    # Only for `factored_attention`, whose `keys` and `values` are the factors.
    factorization: Factorization | None = None


class KernelCotangents(NamedTuple):
    """A score's gradient is `exp(score - log_sum_exp) * (d_output . value + offset)`."""

    d_output: Float[Array, "Q H K"]
    log_sum_exp: Float[Array, "Q H"]
    offset: Float[Array, "Q H"]


def pad_to_multiple(array: Array, multiple: int, fill: float = 0) -> Array:
    """Pads the first axis to a multiple of `multiple`."""
    padding = [(0, -len(array) % multiple)] + [(0, 0)] * (array.ndim - 1)
    return jnp.pad(array, padding, constant_values=fill)


def pad_inputs(inputs: KernelInputs, query_block: int, key_block: int) -> KernelInputs:
    """Pads the queries with zeros and the keys with masked keys, to multiples of the blocks."""
    return KernelInputs(
        pad_to_multiple(inputs.queries, query_block),
        pad_to_multiple(inputs.keys, key_block),
        pad_to_multiple(inputs.values, key_block),
        pad_to_multiple(inputs.key_bias, key_block, MASKED_SCORE),
        inputs.query_count,
    )


def pad_cotangents(cotangents: KernelCotangents, query_block: int) -> KernelCotangents:
    """Pads the cotangents to a multiple of `query_block`, with queries that give no gradient."""
    return KernelCotangents(
        pad_to_multiple(cotangents.d_output, query_block),
        pad_to_multiple(cotangents.log_sum_exp, query_block, PADDING_LOG_SUM_EXP),
        pad_to_multiple(cotangents.offset, query_block),
    )

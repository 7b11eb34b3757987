"""Attention over keys and values that are each a scaled sum of a few shared factors.

A score is linear in its key, so the products cover only the N factors. Each of the M scores is
gathered from those results, and each probability is scattered back to its factors. A tile has the
axes [key, query] for one head, so that a gather or scatter moves whole vectors within the cache.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int

from neural_assistant.nn.kernel_inputs import (
    EMPTY_LOG_SUM_EXP,
    MASKED_SCORE,
    KernelCotangents,
    KernelInputs,
    pad_cotangents,
    pad_to_multiple,
)
from neural_assistant.nn.products import materialize_on_cpu, multiply_matrices

_QUERY_BLOCK, _KEY_BLOCK = 32, 2048
# The forward pass shifts the scores so that their upper bound is this. If a softmax denominator is
# then below `_MIN_DENOMINATOR`, terms may have underflowed, and the true maximum is used.
_SHIFTED_BOUND, _MIN_DENOMINATOR = 40.0, 1e-20


class _KeyBlock(NamedTuple):
    """Maps between arrays by factor [N, query] and by key [key, query]."""

    indices: Int[Array, "part key"]
    scales: Float[Array, "key 1"]
    bias: Float[Array, "key 1"]

    def gather_keys(self, by_factor: Array) -> Array:
        """Returns each key's scaled sum of its factors' rows."""
        first, *others = (by_factor.at[i].get(mode="promise_in_bounds") for i in self.indices)
        return sum(others, first) * self.scales

    def scatter_add(self, by_factor: Array, by_key: Array) -> Array:
        """Adds each key's row, which includes its scale, to its factors' rows."""
        for indices in self.indices:
            by_factor = by_factor.at[indices].add(by_key, mode="promise_in_bounds")
        return by_factor

    def compute_scaled_weights(self, factor_scores: Array, shift: Array) -> Array:
        """Returns each key's unnormalised softmax weight times its scale."""
        return jnp.exp(self.gather_keys(factor_scores) + self.bias - shift) * self.scales


def _split_keys(inputs: KernelInputs) -> _KeyBlock:
    """Returns all key blocks, stacked."""
    assert inputs.factorization
    indices, sizes = inputs.factorization
    size = min(_KEY_BLOCK, indices.shape[1])
    blocks = (
        pad_to_multiple(array, size, fill).reshape(-1, size, array.shape[1])
        for array, fill in (
            (indices.T, 0),
            (1 / jnp.maximum(sizes[indices].sum(0), 1)[:, None], 0),
            (inputs.key_bias[:, None], MASKED_SCORE),
        )
    )
    return _KeyBlock(next(blocks).mT, *blocks)


def _fold_keys(update: Callable[[Any, _KeyBlock], Any], state: Any, blocks: _KeyBlock) -> Any:
    return lax.scan(lambda state, block: (update(state, block), None), state, blocks)[0]


def _sweep_tiles(
    run_tile: Callable[..., tuple[Any, Any]],
    inputs: KernelInputs,
    by_query: Any,
    query_results: Any,
    key_results: Any,
) -> Any:
    """Runs `run_tile(keys, values, *by_query)` for each head and block of unpadded queries.

    It returns its block of each of `query_results` [Q, H, ...], and its terms of each of
    `key_results` [N, H, ...]. Q must be a multiple of the block size.
    """
    block_count = -(-inputs.query_count // _QUERY_BLOCK)

    def run_head(arrays: Any) -> Any:
        keys, values, by_query, results = arrays

        def run_block(index: Array, results: Any) -> Any:
            start = index * _QUERY_BLOCK
            blocks = (lax.dynamic_slice_in_dim(x, start, _QUERY_BLOCK) for x in by_query)
            query_blocks, key_terms = run_tile(keys, values, *blocks)
            return (
                jax.tree.map(
                    lambda x, block: lax.dynamic_update_slice_in_dim(x, block, start, 0),
                    results[0],
                    query_blocks,
                ),
                jax.tree.map(jnp.add, results[1], key_terms),
            )

        return lax.fori_loop(0, block_count, run_block, results)

    def swap_axes(tree: Any) -> Any:
        return jax.tree.map(lambda x: x.swapaxes(0, 1), tree)

    arrays = inputs.keys, inputs.values, by_query, (query_results, key_results)
    return swap_axes(lax.map(run_head, swap_axes(arrays)))


def run_forward(inputs: KernelInputs) -> tuple[Array, Array]:
    """Returns the output and the log-sum-exp, as `kernel_inputs` specifies."""

    def run_tile(keys: Array, values: Array, queries: Array) -> Any:
        def accumulate_weights(shift: Array) -> tuple[Array, Array, Array]:
            def add_weights(weights: Array, block: _KeyBlock) -> Array:
                return block.scatter_add(weights, block.compute_scaled_weights(scores, shift))

            weights = _fold_keys(add_weights, jnp.zeros_like(scores), blocks)
            return shift, weights, (sizes.T @ weights)[0]

        def accumulate_exactly() -> tuple[Array, Array, Array]:
            maxima = lax.map(lambda block: (block.gather_keys(scores) + block.bias).max(0), blocks)
            return accumulate_weights(jnp.maximum(maxima.max(0), EMPTY_LOG_SUM_EXP))

        # A key is a weighted mean of its factors' means, so the best of those bounds its score.
        scores = multiply_matrices(keys, queries.T, keys.dtype)
        bound = (scores / jnp.maximum(sizes, 1)).max(0) + max_bias
        state = accumulate_weights(bound - _SHIFTED_BOUND)
        is_safe = (state[2] > _MIN_DENOMINATOR).all()
        shift, weights, denominator = lax.cond(is_safe, lambda: state, accumulate_exactly)
        denominator = jnp.where(denominator == 0, 1, denominator)
        output = multiply_matrices(materialize_on_cpu(values.T), weights, keys.dtype) / denominator
        return (output.T, shift + jnp.log(denominator)), None

    assert inputs.factorization
    blocks, sizes = _split_keys(inputs), inputs.factorization.sizes[:, None]
    max_bias = jnp.maximum(inputs.key_bias.max(), 0)
    queries = pad_to_multiple(inputs.queries, _QUERY_BLOCK)
    zeros = jnp.zeros(queries.shape), jnp.zeros(queries.shape[:2])
    (output, log_sum_exp), _ = _sweep_tiles(run_tile, inputs, [queries], zeros, None)
    return output[: len(inputs.queries)], log_sum_exp[: len(inputs.queries)]


def run_backward(inputs: KernelInputs, cotangents: KernelCotangents) -> tuple[Array, Array, Array]:
    """Returns the gradients of the queries, the key factors and the value factors."""
    dtype, blocks = inputs.keys.dtype, _split_keys(inputs)

    def run_tile(keys: Array, values: Array, queries: Array, *cotangents: Array) -> Any:
        d_output, log_sum_exp, offset = cotangents
        scores = multiply_matrices(keys, queries.T, dtype)
        d_weights = multiply_matrices(values, d_output.T, dtype)

        def add_terms(sums: tuple[Array, Array], block: _KeyBlock) -> tuple[Array, Array]:
            weights = block.compute_scaled_weights(scores, log_sum_exp)
            d_scores = weights * (block.gather_keys(d_weights) + offset)
            return block.scatter_add(sums[0], weights), block.scatter_add(sums[1], d_scores)

        weights, d_scores = _fold_keys(add_terms, (jnp.zeros_like(scores),) * 2, blocks)
        d_values = multiply_matrices(weights, d_output, dtype)
        keys_t = materialize_on_cpu(keys.T)
        d_queries = materialize_on_cpu(multiply_matrices(keys_t, d_scores, dtype)).T
        return d_queries, (multiply_matrices(d_scores, queries, dtype), d_values)

    queries = pad_to_multiple(inputs.queries, _QUERY_BLOCK)
    by_query = queries, *pad_cotangents(cotangents, _QUERY_BLOCK)
    zeros = jnp.zeros(queries.shape), (jnp.zeros(inputs.keys.shape),) * 2
    d_queries, (d_keys, d_values) = _sweep_tiles(run_tile, inputs, by_query, *zeros)
    return d_queries[: len(inputs.queries)], d_keys.astype(dtype), d_values.astype(dtype)

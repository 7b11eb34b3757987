"""One softmax over several memories.

Attention over each memory gives an output and a log-sum-exp, and such parts merge exactly.
`jax.nn.dot_product_attention` cannot supply them: it stops the gradient of its log-sum-exp.
Queries are already scaled. `batching.batch` defines the axis letters.
"""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Bool, Float, Int

from neural_assistant import hardware, sharding
from neural_assistant.config import Config
from neural_assistant.nn.fused_attention import (
    AttentionOutput,
    compute_attention_mass,
    compute_factored_attention,
    compute_fused_attention,
)
from neural_assistant.nn.kernel_inputs import EMPTY_LOG_SUM_EXP, MASKED_SCORE, Factorization
from neural_assistant.nn.products import materialize_on_cpu, multiply_matrices, multiply_transposed


class PerExampleMemory(NamedTuple):
    """Keys that belong to one row: its history, its selected triples or its target."""

    keys: Float[Array, "B H M K"]
    values: Float[Array, "B H M K"]
    mask: Bool[Array, " B #T M"]

    def compute_parts(
        self, queries: Float[Array, "B H T K"], query_mask: Bool[Array, "B T"], config: Config
    ) -> list[AttentionOutput]:
        """Returns dense attention over these keys, as one part."""
        return [_attend_dense(hardware.resolve_product_dtype(config.precision), queries, *self)]

    def compute_mass(
        self,
        queries: Float[Array, "B H T K"],
        query_mask: Bool[Array, "B T"],
        log_sum_exp: Float[Array, "B H T"],
        config: Config,
    ) -> Float[Array, "B M"]:
        """Returns each key's probability, averaged over the heads and the unmasked queries."""
        dtype = hardware.resolve_product_dtype(config.precision)
        scores = _compute_scores(queries, self.keys, self.mask, dtype)
        probabilities = jnp.exp(scores - log_sum_exp[..., None])
        total = jnp.where(query_mask[:, None, :, None], probabilities, 0).sum((1, 2))
        return total / _count_terms(queries, query_mask)


class SharedMemory(NamedTuple):
    """Keys that all rows share. On a mesh, this device's shard of them."""

    keys: Float[Array, "M H K"]  # In the dtype of the products.
    values: Float[Array, "M H K"]
    weights: Float[Array, " M"]  # The number of keys that each key represents; 0 for padding.

    def compute_parts(
        self, queries: Float[Array, "B H T K"], query_mask: Bool[Array, "B T"], config: Config
    ) -> list[AttentionOutput]:
        """Returns attention over these keys, as one part for each KB shard."""
        result = compute_fused_attention(
            sharding.all_gather_rows(queries.swapaxes(1, 2)),
            self.keys,
            self.values,
            query_mask=sharding.all_gather_rows(query_mask),
            key_weights=self.weights,
            scale=1.0,
            implementation=config.attention,
        )
        shards = (sharding.scatter_rows(array.swapaxes(1, 2)) for array in result)
        return [AttentionOutput(*shard) for shard in zip(*shards, strict=True)]

    def compute_mass(
        self,
        queries: Float[Array, "B H T K"],
        query_mask: Bool[Array, "B T"],
        log_sum_exp: Float[Array, "B H T"],
        config: Config,
    ) -> Float[Array, "rows M"]:
        """Returns each key's mean probability, for the rows of all devices along the KB axis."""
        queries, query_mask, log_sum_exp = map(
            sharding.all_gather_rows, (queries, query_mask, log_sum_exp)
        )
        total = compute_attention_mass(
            queries.swapaxes(1, 2), self.keys, log_sum_exp.swapaxes(1, 2), query_mask, self.weights
        )
        return total / _count_terms(queries, query_mask)


class FactoredMemory(NamedTuple):
    """Keys that all rows share, stored as N factors. They are replicated on every device."""

    key_factors: Float[Array, "N H K"]  # In the dtype of the products.
    value_factors: Float[Array, "N H K"]
    factorization: Factorization
    weights: Float[Array, " M"]

    def compute_parts(
        self, queries: Float[Array, "B H T K"], query_mask: Bool[Array, "B T"], config: Config
    ) -> list[AttentionOutput]:
        """Returns factored attention over these keys, as one part."""
        result = compute_factored_attention(
            queries.swapaxes(1, 2), *self[:3], query_mask, self.weights
        )
        return [AttentionOutput(*(array.swapaxes(1, 2) for array in result))]


Memory = PerExampleMemory | SharedMemory | FactoredMemory


def attend_memories(
    queries: Float[Array, "B H T K"],
    query_mask: Bool[Array, "B T"],
    memories: Sequence[Memory],
    config: Config,
) -> AttentionOutput:
    """Computes attention with one softmax over the keys of all memories.

    Args:
        queries: The scaled queries.
        query_mask: False for padding queries, whose results are arbitrary.
        memories: The keys and values.
        config: Supplies `precision` and `attention`.

    Returns:
        The output [B, H, T, K] and the log-sum-exp [B, H, T]. From the latter, a memory's
        `compute_mass` gives the q of the paper's equation 3.
    """
    parts = [
        part for memory in memories for part in memory.compute_parts(queries, query_mask, config)
    ]
    if len(parts) == 1:
        return parts[0]
    log_sum_exp = jax.nn.logsumexp(jnp.stack([part.log_sum_exp for part in parts]), axis=0)
    outputs = [jnp.exp(part.log_sum_exp - log_sum_exp)[..., None] * part.output for part in parts]
    return AttentionOutput(sum(outputs[1:], outputs[0]), log_sum_exp)


def _count_terms(
    queries: Float[Array, "B H T K"], query_mask: Bool[Array, "B T"]
) -> Int[Array, "B 1"]:
    """Returns the number of heads times each row's number of unmasked queries."""
    return queries.shape[1] * jnp.maximum(query_mask.sum(1, keepdims=True), 1)


def _compute_scores(queries: Array, keys: Array, mask: Array, dtype: DTypeLike) -> Array:
    return jnp.where(mask[:, None], multiply_matrices(queries, keys.mT, dtype), MASKED_SCORE)


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _attend_dense(
    dtype: DTypeLike, queries: Array, keys: Array, values: Array, mask: Array
) -> AttentionOutput:
    return _attend_dense_forward(dtype, queries, keys, values, mask)[0]


def _attend_dense_forward(
    dtype: DTypeLike, queries: Array, keys: Array, values: Array, mask: Array
) -> tuple[AttentionOutput, tuple[Array, ...]]:
    queries, keys, values = (x.astype(dtype) for x in (queries, keys, values))
    scores = _compute_scores(queries, keys, mask, dtype)
    maximum = jnp.maximum(scores.max(-1, initial=-jnp.inf), EMPTY_LOG_SUM_EXP)
    weights = jnp.exp(scores - maximum[..., None]).astype(dtype)
    denominator = weights.sum(-1, dtype=jnp.float32)
    denominator = jnp.where(denominator == 0, 1, denominator)
    output = multiply_matrices(weights, values, dtype) / denominator[..., None]
    residuals = queries, keys, values, weights, denominator, output
    return AttentionOutput(output, maximum + jnp.log(denominator)), residuals


def _attend_dense_backward(
    dtype: DTypeLike, residuals: tuple[Array, ...], cotangents: AttentionOutput
) -> tuple[Array, Array, Array, None]:
    """Computes the gradients in one elementwise pass over the scores; autodiff makes several."""
    queries, keys, values, weights, denominator, output = residuals
    d_output = (cotangents.output / denominator[..., None]).astype(dtype)
    offset = materialize_on_cpu(cotangents.log_sum_exp / denominator - (d_output * output).sum(-1))
    d_scores = weights * (multiply_matrices(d_output, values.mT, dtype) + offset[..., None])
    return (
        multiply_matrices(d_scores, keys, dtype),
        multiply_transposed(d_scores, queries, dtype),
        multiply_transposed(weights, d_output, dtype),
        None,
    )


_attend_dense.defvjp(_attend_dense_forward, _attend_dense_backward)

"""Attention over shared keys as Pallas Mosaic GPU kernels for Hopper.

Each of the three kernels holds some rows of one side (queries or keys) in shared memory, and
streams the other side past them. A few hundred queries cannot occupy 132 multiprocessors, so a
stream of keys is split over thread blocks, whose partial results are merged afterwards. No kernel
uses atomics, so results are deterministic. Scores are in base 2 inside the kernels.
"""

import math
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.experimental import pallas as pl
from jax.experimental.pallas import mosaic_gpu as plgpu

from neural_assistant.nn.hopper_pipeline import Block, Tiling, launch_kernel
from neural_assistant.nn.kernel_inputs import (
    EMPTY_LOG_SUM_EXP,
    KernelCotangents,
    KernelInputs,
    pad_cotangents,
    pad_inputs,
)

_LOG2_E = math.log2(math.e)
_ROW_LAYOUT, _COLUMN_LAYOUT = plgpu.Layout.WGMMA.reduce(1), plgpu.Layout.WGMMA.reduce(0)
_MULTIPROCESSORS = 132
_load: Any = plgpu.load  # Its signature differs in the JAX versions that cannot run these kernels.


def _fill_registers(shape: tuple[int, ...], value: float = 0.0) -> Array:
    layout = plgpu.Layout.WGMMA if len(shape) == 2 else _ROW_LAYOUT
    return plgpu.layout_cast(jnp.full(shape, value, jnp.float32), layout)


def _broadcast_vector(vector: Array, like: Array, axis: int) -> Array:
    return lax.broadcast_in_dim(vector, like.shape, [axis])


def _multiply_transposed(*pairs: tuple[Any, Any]) -> list[Array]:
    """Returns `left @ right.T` for each pair of shared-memory blocks, issued together."""

    def issue_products(*accumulators: Any) -> list[Array]:
        for accumulator, (left, right) in zip(accumulators, pairs, strict=True):
            plgpu.wgmma(accumulator, left, right.transpose((1, 0)))
        return [accumulator[...] for accumulator in accumulators]

    shapes = [plgpu.ACC((left.shape[0], right.shape[0]), jnp.float32) for left, right in pairs]
    return pl.run_scoped(issue_products, *shapes)


def _multiply_add(*terms: tuple[Array, Array, Any]) -> list[Array]:
    """Returns `total + left @ right` for each term, where `right` is in shared memory."""
    lefts = [left.astype(right.dtype) for _, left, right in terms]

    def issue_products(accumulators: Any) -> None:
        for accumulator, left, (_, _, right) in zip(accumulators, lefts, terms, strict=True):
            plgpu.wgmma(accumulator, left, right)

    return pl.run_state(issue_products)([plgpu.ACC.init(total) for total, _, _ in terms])


def _load_rows(ref: Any) -> Array:
    return _load(ref, layout=_ROW_LAYOUT, optimized=False)


def _load_columns(*refs: Any) -> list[Array]:
    vectors = [_load(ref, layout=_COLUMN_LAYOUT) for ref in refs]
    plgpu.commit_smem()  # Orders these reads before the pipeline refills the buffers.
    return vectors


def _compute_output(tiling: Tiling, inputs: KernelInputs) -> tuple[Array, Array]:
    length, head_count, head_size = inputs.queries.shape

    def run_tile(resident: Any, keys: Any, values: Any, bias: Any, carry: Any) -> Any:
        output, maximum, denominator = carry
        (scores,) = _multiply_transposed((resident[0], keys))
        scores = scores * _LOG2_E + _broadcast_vector(_load_columns(bias)[0], scores, 1)
        new_maximum = jnp.maximum(maximum, scores.max(axis=1))
        weights = jnp.exp2(scores - _broadcast_vector(new_maximum, scores, 0))
        decay = jnp.exp2(maximum - new_maximum)
        denominator = denominator * decay + weights.sum(axis=1)
        (output,) = _multiply_add((output * _broadcast_vector(decay, output, 0), weights, values))
        return output, new_maximum, denominator

    def run_block(block: Block, outputs: Any, log_sum_exps: Any) -> None:
        floor = _fill_registers((tiling.rows,), EMPTY_LOG_SUM_EXP * _LOG2_E)
        carry = _fill_registers((tiling.rows, head_size)), floor, _fill_registers((tiling.rows,))
        output, maximum, denominator = block.fold(carry)
        denominator = jnp.maximum(denominator, 1e-30)  # It is 0 if every key is masked.
        index = block.split, block.head, block.rows
        outputs[index] = output * _broadcast_vector(1 / denominator, output, 0)
        log_sum_exps[index] = maximum * (1 / _LOG2_E) + jnp.log(denominator)

    outputs, log_sum_exps = launch_kernel(
        tiling,
        run_block,
        run_tile,
        resident=[inputs.queries],
        resident_count=inputs.query_count,
        streamed=[inputs.keys, inputs.values, inputs.key_bias * _LOG2_E],
        streamed_count=jnp.int32(len(inputs.keys)),
        others=[],
        get_out_type=lambda splits: [
            jax.ShapeDtypeStruct((splits, head_count, length, head_size), jnp.float32),
            jax.ShapeDtypeStruct((splits, head_count, length), jnp.float32),
        ],
    )
    log_sum_exp = jax.nn.logsumexp(log_sum_exps, axis=0)
    output = (jnp.exp(log_sum_exps - log_sum_exp)[..., None] * outputs).sum(0)
    return output.swapaxes(0, 1), log_sum_exp.T


def _compute_query_gradient(
    tiling: Tiling, inputs: KernelInputs, cotangents: KernelCotangents
) -> Array:
    length, head_count, head_size = inputs.queries.shape

    def run_tile(resident: Any, keys: Any, values: Any, bias: Any, carry: Any) -> Any:
        d_queries, log_sum_exp, offset = carry
        scores, d_probabilities = _multiply_transposed((resident[0], keys), (resident[1], values))
        scores = scores * _LOG2_E - _broadcast_vector(log_sum_exp, scores, 0)
        scores += _broadcast_vector(_load_columns(bias)[0], scores, 1)
        d_scores = jnp.exp2(scores) * (d_probabilities + _broadcast_vector(offset, scores, 0))
        return *_multiply_add((d_queries, d_scores, keys)), log_sum_exp, offset

    def run_block(block: Block, log_sum_exp: Any, offset: Any, d_queries: Any) -> None:
        statistics = (_load_rows(ref.at[block.head, block.rows]) for ref in (log_sum_exp, offset))
        carry = block.fold((_fill_registers((tiling.rows, head_size)), *statistics))
        d_queries[block.split, block.head, block.rows] = carry[0]

    partial_gradients = launch_kernel(
        tiling,
        run_block,
        run_tile,
        resident=[inputs.queries, cotangents.d_output],
        resident_count=inputs.query_count,
        streamed=[inputs.keys, inputs.values, inputs.key_bias * _LOG2_E],
        streamed_count=jnp.int32(len(inputs.keys)),
        others=[cotangents.log_sum_exp.T * _LOG2_E, cotangents.offset.T],
        get_out_type=lambda splits: jax.ShapeDtypeStruct(
            (splits, head_count, length, head_size), jnp.float32
        ),
    )
    return partial_gradients.sum(0).swapaxes(0, 1)


def _compute_key_gradients(
    tiling: Tiling, inputs: KernelInputs, cotangents: KernelCotangents
) -> list[Array]:
    """Returns the gradients of the keys and values, from tiles of keys by queries."""

    def run_tile(resident: Any, queries: Any, d_output: Any, *others: Any) -> Any:
        d_keys, d_values, bias = others[-1]
        log_sum_exp, offset = _load_columns(*others[:-1])
        scores, d_probabilities = _multiply_transposed(
            (resident[0], queries), (resident[1], d_output)
        )
        scores = scores * _LOG2_E - _broadcast_vector(log_sum_exp, scores, 1)
        probabilities = jnp.exp2(scores + _broadcast_vector(bias, scores, 0))
        d_scores = probabilities * (d_probabilities + _broadcast_vector(offset, scores, 1))
        terms = (d_keys, d_scores, queries), (d_values, probabilities, d_output)
        return *_multiply_add(*terms), bias

    def run_block(block: Block, bias: Any, *outputs: Any) -> None:
        zeros = _fill_registers((tiling.rows, inputs.keys.shape[-1]))
        *gradients, _ = block.fold((zeros, zeros, _load_rows(bias.at[block.rows])))
        for buffer, gradient in zip(block.resident, gradients, strict=True):
            buffer[...] = gradient.astype(buffer.dtype)
        plgpu.commit_smem()
        for buffer, output in zip(block.resident, outputs, strict=True):
            plgpu.copy_smem_to_gmem(buffer, output.at[block.rows, block.head])
        plgpu.wait_smem_to_gmem(0)

    return launch_kernel(
        tiling,
        run_block,
        run_tile,
        resident=[inputs.keys, inputs.values],
        resident_count=jnp.int32(len(inputs.keys)),
        streamed=[
            inputs.queries,
            cotangents.d_output,
            cotangents.log_sum_exp.T * _LOG2_E,
            cotangents.offset.T,
        ],
        streamed_count=inputs.query_count,
        others=[inputs.key_bias * _LOG2_E],
        get_out_type=lambda _: [jax.ShapeDtypeStruct(inputs.keys.shape, inputs.keys.dtype)] * 2,
    )


def _select_tilings(head_size: int) -> tuple[Tiling, Tiling, Tiling]:
    """Returns the tilings of the forward, query-gradient and key-gradient kernels."""
    return (
        Tiling(1, 64, 128, 3, 6 * _MULTIPROCESSORS),
        Tiling(1, 64, 64, 3, 6 * _MULTIPROCESSORS),
        Tiling(1, 64, 64),
    )


def _get_multiples(head_size: int) -> tuple[int, int]:
    """Returns the numbers that the padded query count and key count must be multiples of."""
    *by_query, by_key = _select_tilings(head_size)
    return (
        math.lcm(by_key.stream_block, *(tiling.resident_block for tiling in by_query)),
        math.lcm(by_key.resident_block, *(tiling.stream_block for tiling in by_query)),
    )


def run_forward(inputs: KernelInputs) -> tuple[Array, Array]:
    """Returns the output and the log-sum-exp, as `kernel_inputs` specifies."""
    length, _, head_size = inputs.queries.shape
    padded = pad_inputs(inputs, *_get_multiples(head_size))
    output, log_sum_exp = _compute_output(_select_tilings(head_size)[0], padded)
    return output[:length], log_sum_exp[:length]


def run_backward(inputs: KernelInputs, cotangents: KernelCotangents) -> tuple[Array, Array, Array]:
    """Returns the gradients of the queries, the keys and the values."""
    (length, _, head_size), key_count = inputs.queries.shape, len(inputs.keys)
    multiples, (_, by_query, by_key) = _get_multiples(head_size), _select_tilings(head_size)
    padded = pad_inputs(inputs, *multiples), pad_cotangents(cotangents, multiples[0])
    d_keys, d_values = _compute_key_gradients(by_key, *padded)
    d_queries = _compute_query_gradient(by_query, *padded)
    return d_queries[:length], d_keys[:key_count], d_values[:key_count]

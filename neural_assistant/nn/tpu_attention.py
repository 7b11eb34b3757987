"""Attention over shared keys as Pallas TPU kernels.

The grid is (head, resident block, streamed block), and an output block accumulates in VMEM along
the last axis. Tiles of padding queries are skipped. Arrays are [H, row, K] inside the kernels, and
a vector is a column [H, row, 1] or a row [H, 1, row], whichever broadcasts over the tile.
"""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu as pltpu

from neural_assistant.nn.kernel_inputs import (
    EMPTY_LOG_SUM_EXP,
    KernelCotangents,
    KernelInputs,
    pad_cotangents,
    pad_inputs,
)
from neural_assistant.nn.products import multiply_matrices

_QUERY_BLOCK, _KEY_BLOCK = 256, 1024


def _multiply_transposed(left: Array, right: Array) -> Array:
    precision = lax.Precision.DEFAULT if right.dtype == jnp.bfloat16 else None
    return lax.dot_general(left, right, (((1,), (1,)), ((), ())), precision, jnp.float32)


def _launch_kernel(
    run_tile: Callable[..., Sequence[Array]],
    query_count: Array,
    resident: Sequence[Array],
    streamed: Sequence[Array],
    outputs: Sequence[tuple[int, float]],
    keys_are_resident: bool = False,
) -> list[Array]:
    """Folds `run_tile(*resident blocks, *streamed blocks, *output blocks)` along the stream.

    Args:
        run_tile: Returns the new output blocks.
        query_count: The number of queries that are not padding.
        resident: Matrices [row, H, K], and vectors [row, H] or [row], which become columns.
        streamed: The same for the other side, whose vectors become rows.
        outputs: The width and the initial value of each float32 output.
        keys_are_resident: Whether the queries are the streamed side.

    Returns:
        The outputs, as [resident row, H, width].
    """
    sizes = (_KEY_BLOCK, _QUERY_BLOCK) if keys_are_resident else (_QUERY_BLOCK, _KEY_BLOCK)
    (length, head_count, _), input_count = resident[0].shape, len(resident) + len(streamed)

    def run_kernel(count: Any, *refs: Any) -> None:
        @pl.when(pl.program_id(2) == 0)
        def initialize_outputs() -> None:
            for ref, (_, initial) in zip(refs[input_count:], outputs, strict=True):
                ref[...] = jnp.full(ref.shape, initial, ref.dtype)

        @pl.when(pl.program_id(2 if keys_are_resident else 1) * _QUERY_BLOCK < count[0])
        def accumulate_tile() -> None:
            blocks = run_tile(*(ref[...] for ref in refs))
            for ref, block in zip(refs[input_count:], blocks, strict=True):
                ref[...] = block

    def make_spec(width: int, side: int) -> pl.BlockSpec:
        return pl.BlockSpec(
            (None, sizes[side], width), lambda *index: (index[0], index[1 + side], 0)
        )

    def arrange_operand(array: Array, side: int) -> tuple[Array, pl.BlockSpec]:
        if array.ndim == 3:
            return array.swapaxes(0, 1), make_spec(array.shape[-1], side)
        vectors = jnp.broadcast_to(array.T, (head_count, len(array)))
        if side == 0:
            return vectors[..., None], make_spec(1, side)
        spec = pl.BlockSpec((None, 1, sizes[1]), lambda *index: (index[0], 0, index[2]))
        return vectors[:, None], spec

    operands = [
        arrange_operand(x, side) for side, group in enumerate((resident, streamed)) for x in group
    ]
    results = pl.pallas_call(
        run_kernel,
        [jax.ShapeDtypeStruct((head_count, length, width), jnp.float32) for width, _ in outputs],
        grid_spec=pltpu.PrefetchScalarGridSpec(
            num_scalar_prefetch=1,
            grid=(head_count, length // sizes[0], len(streamed[0]) // sizes[1]),
            in_specs=[spec for _, spec in operands],
            out_specs=[make_spec(width, 0) for width, _ in outputs],
        ),
        compiler_params=pltpu.CompilerParams(
            dimension_semantics=("parallel", "parallel", "arbitrary")
        ),
    )(query_count[None], *(array for array, _ in operands))
    return [result.swapaxes(0, 1) for result in results]


def run_forward(inputs: KernelInputs) -> tuple[Array, Array]:
    """Returns the output and the log-sum-exp, as `kernel_inputs` specifies."""

    def run_tile(*blocks: Array) -> tuple[Array, Array, Array]:
        queries, keys, values, bias, output, maximum, denominator = blocks
        scores = _multiply_transposed(queries, keys) + bias
        new_maximum = jnp.maximum(maximum, scores.max(1, keepdims=True))
        weights, decay = jnp.exp(scores - new_maximum), jnp.exp(maximum - new_maximum)
        output = output * decay + multiply_matrices(weights, values, values.dtype)
        return output, new_maximum, denominator * decay + weights.sum(1, keepdims=True)

    length, _, head_size = inputs.queries.shape
    queries, *streamed, count = pad_inputs(inputs, _QUERY_BLOCK, _KEY_BLOCK)[:5]
    outputs = [(head_size, 0.0), (1, EMPTY_LOG_SUM_EXP), (1, 0.0)]
    output, maximum, denominator = _launch_kernel(run_tile, count, [queries], streamed, outputs)
    denominator = jnp.where(denominator == 0, 1, denominator)
    return (output / denominator)[:length], (maximum + jnp.log(denominator))[:length, :, 0]


def run_backward(inputs: KernelInputs, cotangents: KernelCotangents) -> tuple[Array, Array, Array]:
    """Returns the gradients of the queries, the keys and the values."""

    def run_query_tile(*blocks: Array) -> list[Array]:
        queries, d_output, log_sum_exp, offset, keys, values, bias, d_queries = blocks
        probabilities = jnp.exp(_multiply_transposed(queries, keys) + bias - log_sum_exp)
        d_scores = probabilities * (_multiply_transposed(d_output, values) + offset)
        return [d_queries + multiply_matrices(d_scores, keys, keys.dtype)]

    def run_key_tile(*blocks: Array) -> list[Array]:
        keys, values, bias, queries, d_output, log_sum_exp, offset, d_keys, d_values = blocks
        probabilities = jnp.exp(_multiply_transposed(keys, queries) + bias - log_sum_exp)
        d_scores = probabilities * (_multiply_transposed(values, d_output) + offset)
        return [
            d_keys + multiply_matrices(d_scores, queries, keys.dtype),
            d_values + multiply_matrices(probabilities, d_output, keys.dtype),
        ]

    queries, *by_key, count = pad_inputs(inputs, _QUERY_BLOCK, _KEY_BLOCK)[:5]
    by_query, zeros = [queries, *pad_cotangents(cotangents, _QUERY_BLOCK)], [(queries.shape[2], 0)]
    (d_queries,) = _launch_kernel(run_query_tile, count, by_query, by_key, zeros)
    d_keys, d_values = (
        gradient[: len(inputs.keys)].astype(inputs.keys.dtype)
        for gradient in _launch_kernel(run_key_tile, count, by_key, by_query, 2 * zeros, True)
    )
    return d_queries[: len(inputs.queries)], d_keys, d_values

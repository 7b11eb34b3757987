"""Attention over shared keys in plain XLA, one tile of scores at a time.

No array of queries by keys is stored: the backward passes recompute each tile from the
log-sum-exp. A tile has the axes [H, key, query], so that no product has a transposed left operand,
which is two to three times slower on a CPU.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from neural_assistant.nn.kernel_inputs import (
    EMPTY_LOG_SUM_EXP,
    MASKED_SCORE,
    KernelCotangents,
    KernelInputs,
    pad_cotangents,
    pad_to_multiple,
)
from neural_assistant.nn.products import materialize_on_cpu, multiply_matrices

# A softmax denominator above this is near enough to overflow that the fixed shift is rejected.
_MAX_DENOMINATOR = 1e30

_Reader = Callable[[Array], Array]  # Slices the current key block out of an array [M, ...].


def _multiply_blocks(left: Array, right: Array) -> Array:
    """Returns the float32 product, with `left` and `right` rounded to the narrower dtype."""
    return multiply_matrices(
        left, right, min(left.dtype, right.dtype, key=lambda dtype: dtype.itemsize)
    )


def _compute_block_size(length: int, max_size: int) -> int:
    """Returns the smallest size that covers `length` in as few blocks as `max_size` does."""
    return -(-length // -(-length // max_size))


@dataclasses.dataclass(frozen=True)
class TiledAttention:
    """An implementation with a given tile size.

    Attributes:
        max_queries: The maximum number of queries in a tile.
        max_scores: The maximum number of scores of one head in a tile.
        dynamic: Whether control flow may depend on the data. This skips tiles of padding queries
            and the running maximum, but on a GPU each decision would be a round trip to the host.
    """

    max_queries: int
    max_scores: int
    dynamic: bool

    def run_forward(self, inputs: KernelInputs) -> tuple[Array, Array]:
        """Returns the output and the log-sum-exp, as `kernel_inputs` specifies."""

        def accumulate_tiles(shift: Array, track_maximum: bool) -> tuple[Array, Array, Array]:
            def update_state(scores: Array, _: None, values_t: Array, state: Any, __: None) -> Any:
                shift, denominator, output = state
                if track_maximum:
                    previous, shift = shift, jnp.maximum(shift, scores.max(1, keepdims=True))
                    decay = jnp.exp(previous - shift)
                    denominator, output = denominator * decay, output * decay
                weights = jnp.exp(scores - shift)
                denominator += weights.sum(1, keepdims=True)
                return (shift, denominator, output + _multiply_blocks(values_t, weights)), None

            def load_values(read: _Reader, *_: Any) -> Array:
                return read(inputs.values).transpose(1, 2, 0)

            state = shift, jnp.zeros_like(shift), jnp.zeros(queries_t.shape, jnp.float32)
            return self._sweep_tiles(update_state, inputs, None, load_values, state, None)[0]

        queries_t = self._split_queries(inputs.queries)
        floor = jnp.full_like(queries_t[:, :, :1], EMPTY_LOG_SUM_EXP, jnp.float32)
        if self.dynamic:
            # The maximum over a few keys is at most the true one, so no term that matters
            # underflows. Only scores about 70 above it need the running maximum.
            keys, bias = inputs.keys[:8].swapaxes(0, 1), inputs.key_bias[:8, None]
            shift = jnp.maximum(
                floor, (_multiply_blocks(keys, queries_t) + bias).max(2, keepdims=True)
            )
            state = accumulate_tiles(shift, track_maximum=False)
            is_safe = (state[1] < _MAX_DENOMINATOR).all()
            state = lax.cond(
                is_safe, lambda: state, lambda: accumulate_tiles(floor, track_maximum=True)
            )
        else:
            state = accumulate_tiles(floor, track_maximum=True)
        shift, denominator, output = (_join_queries(x, len(inputs.queries)) for x in state)
        denominator = jnp.where(denominator == 0, 1, denominator)
        return output / denominator, (shift + jnp.log(denominator))[..., 0]

    def run_backward(
        self, inputs: KernelInputs, cotangents: KernelCotangents
    ) -> tuple[Array, Array, Array]:
        """Returns the gradients of the queries, the keys and the values."""

        def update_state(
            scores: Array, by_query: Any, by_key: Any, d_queries: Array, state: Any
        ) -> Any:
            queries, d_output, d_output_t, log_sum_exp, offset = by_query
            (keys_t, values), (d_keys, d_values) = by_key, state
            probabilities = jnp.exp(scores - log_sum_exp)
            d_scores = probabilities * (_multiply_blocks(values, d_output_t) + offset)
            return d_queries + _multiply_blocks(keys_t, d_scores), (
                d_keys + _multiply_blocks(d_scores, queries),
                d_values + _multiply_blocks(probabilities, d_output),
            )

        def load_keys(read: _Reader, keys: Array, key_state: Any) -> tuple[Array, Array]:
            return keys.mT, read(key_state[1]).swapaxes(0, 1)

        block_size = _compute_block_size(len(inputs.queries), self.max_queries)
        cotangents = pad_cotangents(cotangents, block_size)
        queries_t = self._split_queries(inputs.queries)
        d_output_t, *statistics = (_split_blocks(jnp.atleast_3d(x), block_size) for x in cotangents)
        by_query = queries_t.mT, d_output_t.mT, d_output_t, *statistics
        d_queries, (d_keys, d_values) = self._sweep_tiles(
            update_state,
            inputs,
            by_query,
            load_keys,
            jnp.zeros(queries_t.shape, jnp.float32),
            (inputs.keys, inputs.values),
            overwrites_keys=True,
        )
        return _join_queries(d_queries, len(inputs.queries)), d_keys, d_values

    def compute_mass(
        self, inputs: KernelInputs, log_sum_exp: Float[Array, "Q H"], members: Float[Array, "Q B"]
    ) -> Float[Array, "M B"]:
        """Returns each key's probability, summed over heads and over the queries of each row.

        `members` is 1 where a query is in a row. The result is differentiable with respect to the
        queries, the keys and `log_sum_exp`.
        """
        return _compute_mass(self, inputs, log_sum_exp, members)

    def _split_queries(self, array: Array) -> Array:
        return _split_blocks(array, _compute_block_size(len(array), self.max_queries))

    def _sweep_tiles(
        self,
        update_state: Callable[..., tuple[Any, Any]],
        inputs: KernelInputs,
        by_query: Any,
        load_by_key: Callable[[_Reader, Array, Any], Any],
        query_state: Any,
        key_state: Any,
        overwrites_keys: bool = False,
    ) -> tuple[Any, Any]:
        """Folds `update_state(scores, by_query, by_key, query_state, key_state)` over the tiles.

        Args:
            update_state: Returns the new states of the tile's query block and key block.
            inputs: What the scores are computed from.
            by_query: Arrays whose first axis is the query block.
            load_by_key: Maps a reader of the block, its keys [H, key, K] and `key_state` to the
                block's `by_key`.
            query_state: Arrays whose first axis is the query block.
            key_state: Arrays [M, H, ...] to overwrite. `update_state` accumulates each block
                from float32 zeros [H, key, ...].
            overwrites_keys: Whether to read the keys from `key_state[0]`. Their gradient then
                reuses their buffer.
        """
        queries_t, key_count = self._split_queries(inputs.queries), len(inputs.keys)
        query_size, query_blocks = queries_t.shape[-1], len(queries_t)
        key_size = _compute_block_size(key_count, self.max_scores // query_size)
        used_blocks = -(-inputs.query_count // query_size) if self.dynamic else query_blocks
        key_blocks = -(-key_count // key_size)

        def sweep_key_block(block_index: Array, states: tuple[Any, Any]) -> tuple[Any, Any]:
            # The last block overlaps the one before, so that the keys need no padded copy. The
            # overlap is masked and not written.
            first_key = block_index * key_size
            start = jnp.minimum(first_key, key_count - key_size)
            read = functools.partial(
                lax.dynamic_slice_in_dim, start_index=start, slice_size=key_size
            )
            is_new = start + jnp.arange(key_size) >= first_key
            bias = jnp.where(is_new, read(inputs.key_bias), MASKED_SCORE)[:, None]
            keys = read(states[1][0] if overwrites_keys else inputs.keys).swapaxes(0, 1)
            by_key = materialize_on_cpu(load_by_key(read, keys, states[1]))

            def update_tile(index: Array, states: tuple[Any, Any]) -> tuple[Any, Any]:
                queries, extras, old = jax.tree.map(
                    lambda x: x[index], (queries_t, by_query, states[0])
                )
                scores = _multiply_blocks(keys, queries) + bias
                new, block_state = update_state(scores, extras, by_key, old, states[1])
                write = functools.partial(lax.dynamic_update_index_in_dim, index=index, axis=0)
                return jax.tree.map(write, states[0], new), block_state

            def write_block(array: Array, block: Array) -> Array:
                block = block.swapaxes(0, 1).astype(array.dtype)
                block = jnp.where(is_new[:, None, None], block, read(array))
                return lax.dynamic_update_slice_in_dim(array, block, start, axis=0)

            zeros = jax.tree.map(
                lambda x: jnp.zeros((x.shape[1], key_size, *x.shape[2:]), jnp.float32), states[1]
            )
            query_state, block_state = lax.fori_loop(
                0, used_blocks, update_tile, (states[0], zeros)
            )
            return query_state, jax.tree.map(write_block, states[1], block_state)

        return lax.fori_loop(0, key_blocks, sweep_key_block, (query_state, key_state))


def _split_blocks(array: Float[Array, "Q H X"], size: int) -> Float[Array, "block H X query"]:
    blocks = pad_to_multiple(array, size).reshape(-1, size, *array.shape[1:])
    return jnp.moveaxis(blocks, 1, -1)


def _join_queries(blocks: Float[Array, "block H X query"], length: int) -> Float[Array, "Q H X"]:
    return jnp.moveaxis(blocks, -1, 1).reshape(-1, *blocks.shape[1:3])[:length]


def _compute_probabilities(scores: Array, log_sum_exp: Array) -> Array:
    """Returns the probabilities. The cap affects only padding, whose log-sum-exp is arbitrary."""
    return jnp.exp(jnp.minimum(scores - log_sum_exp, 1))


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _compute_mass(
    tiling: TiledAttention, inputs: KernelInputs, log_sum_exp: Array, members: Array
) -> Array:
    def update_state(
        scores: Array, by_query: Any, _: None, __: None, mass: Array
    ) -> tuple[None, Array]:
        log_sum_exp, members = by_query
        return None, mass + _compute_probabilities(scores, log_sum_exp).sum(0) @ members

    by_query = (
        tiling._split_queries(log_sum_exp[..., None]),
        tiling._split_queries(members[:, None]).mT,
    )
    zeros = jnp.zeros((len(inputs.keys), 1, members.shape[1]), jnp.float32)
    _, mass = tiling._sweep_tiles(update_state, inputs, by_query, lambda *_: None, None, zeros)
    return mass[:, 0]


def _compute_mass_forward(tiling: TiledAttention, *arguments: Any) -> tuple[Array, Any]:
    return _compute_mass(tiling, *arguments), arguments


def _compute_mass_backward(tiling: TiledAttention, residuals: Any, d_mass: Array) -> Any:
    inputs, log_sum_exp, members = residuals

    def update_state(scores: Array, by_query: Any, by_key: Any, state: Any, d_keys: Array) -> Any:
        (queries, log_sum_exp, members_t), (keys_t, d_mass) = by_query, by_key
        d_scores = _compute_probabilities(scores, log_sum_exp) * (d_mass @ members_t[0])
        d_queries = state[0] + _multiply_blocks(keys_t, d_scores)
        d_log_sum_exp = state[1] - d_scores.sum(1, keepdims=True)
        return (d_queries, d_log_sum_exp), d_keys + _multiply_blocks(d_scores, queries)

    queries_t, log_sum_exp_t, members_t = map(
        tiling._split_queries, (inputs.queries, log_sum_exp[..., None], members[:, None])
    )
    query_state, d_keys = tiling._sweep_tiles(
        update_state,
        inputs,
        (queries_t.mT, log_sum_exp_t, members_t),
        lambda read, keys, _: (keys.mT, read(d_mass)),
        (jnp.zeros(queries_t.shape, jnp.float32), jnp.zeros_like(log_sum_exp_t)),
        jnp.zeros_like(inputs.keys),
    )
    d_queries, d_log_sum_exp = (_join_queries(x, len(members)) for x in query_state)
    d_inputs = inputs._make([d_queries.astype(inputs.queries.dtype), d_keys, *[None] * 4])
    return d_inputs, d_log_sum_exp[..., 0], None


_compute_mass.defvjp(_compute_mass_forward, _compute_mass_backward)

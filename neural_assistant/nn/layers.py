"""Pre-norm Transformer layers. `batching.batch` defines the axis letters."""

import dataclasses
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax import lax
from jaxtyping import Array, Bool, Float, Int, UInt32

from neural_assistant import hardware
from neural_assistant.batching.batch import DIALOGUE_STRIDE, Tokens
from neural_assistant.config import Config
from neural_assistant.nn import attention
from neural_assistant.nn.attention import Memory, PerExampleMemory
from neural_assistant.nn.products import apply_kernel

KeysAndValues = tuple[Array, Array]


@dataclasses.dataclass
class Dropout:
    """Dropout for one forward pass, by hashing each row's seed with a counter.

    XLA fuses the hash with adjacent operations, and a row's mask does not depend on the sharding.
    """

    rate: float = 0.0
    seeds: UInt32[Array, " B"] | None = None
    _counter: int = 0

    def __call__(self, x: Float[Array, "B T D"]) -> Float[Array, "B T D"]:
        """Returns `x` with a new mask applied, or unchanged if there are no seeds."""
        if not self.rate or self.seeds is None:
            return x
        counter = self._counter + jnp.arange(x[0].size, dtype=jnp.uint32).reshape(x.shape[1:])
        self._counter += x[0].size
        bits = counter * np.uint32(0x9E3779B9) ^ self.seeds[:, None, None]
        for shift, multiplier in ((16, 0x85EBCA6B), (13, 0xC2B2AE35)):  # MurmurHash3's mixing.
            bits = (bits ^ bits >> shift) * np.uint32(multiplier)
        return jnp.where(bits >= np.uint32(self.rate * 2**32), x / (1 - self.rate), 0)


def compute_sinusoids(length: int, width: int) -> Float[np.ndarray, "T D"]:
    """Returns the sinusoidal encodings of the positions below `length`."""
    angles = np.arange(length)[:, None] * np.geomspace(1, 1e-4, width // 2)
    return np.hstack([np.sin(angles), np.cos(angles)]).astype(np.float32)


def apply_rotary(
    x: Float[Array, "B *heads T K"], positions: Int[Array, "B T"] | None
) -> Float[Array, "B *heads T K"]:
    """Applies rotary position encodings, so that dot products depend on relative position.

    Args:
        x: Queries or keys, with or without a head axis.
        positions: The position of each vector. With None, `x` is returned unchanged.

    Returns:
        The rotated vectors.
    """
    if positions is None:
        return x
    half = x.shape[-1] // 2
    angles = positions[..., None] * np.geomspace(1, 1e-4, half, dtype=np.float32)
    angles = angles if x.ndim == 3 else angles[:, None]
    # Without the barrier, XLA recomputes each sine for every head.
    cos, sin = lax.optimization_barrier((jnp.cos(angles), jnp.sin(angles)))
    first, second = x[..., :half], x[..., half:]
    return jnp.concatenate([first * cos - second * sin, first * sin + second * cos], axis=-1)


def make_target_masks(
    history: Tokens, target: Tokens
) -> tuple[Bool[Array, "B T T"], Bool[Array, "B T P"]]:
    """Returns each target token's causal mask over its own turn, and its mask over the history."""
    query_turns = target.turns[:, :, None]
    causal_mask = (query_turns == target.turns[:, None]) & jnp.tri(query_turns.shape[1], dtype=bool)
    return causal_mask, make_history_mask(target.turns, history.turns)


def make_history_mask(
    query_turns: Int[Array, "B T"], key_turns: Int[Array, "B P"]
) -> Bool[Array, "B T P"]:
    """Returns true where `key_turns` is in the same dialogue as `query_turns` and not later."""
    start = query_turns - query_turns % DIALOGUE_STRIDE
    return (key_turns[:, None] > start[..., None]) & (key_turns[:, None] <= query_turns[..., None])


def make_empty_cache(config: Config, row_count: int, beam_count: int) -> list[KeysAndValues]:
    """Returns zero keys [B, W, H, K, T] and values [B, W, H, T, K] for each decoder layer."""
    empty = jnp.zeros(
        (row_count, beam_count, config.heads, config.max_target, config.width // config.heads)
    )
    return [(empty.mT, empty)] * config.decoder_layers


def make_linear(
    config: Config, in_features: int, out_features: int, rngs: nnx.Rngs, bias: bool = False
) -> nnx.Linear:
    """Returns a linear layer whose products use `config.precision`."""
    return nnx.Linear(
        in_features,
        out_features,
        use_bias=bias,
        kernel_init=nnx.initializers.glorot_uniform(),
        dot_general=lambda x, kernel, *_, **__: apply_kernel(x, kernel, config.precision),
        rngs=rngs,
    )


class Attention(nnx.Module):
    """The projections around multi-head attention."""

    def __init__(self, config: Config, rngs: nnx.Rngs) -> None:
        self.config, self.heads = config, config.heads
        self.norm = nnx.LayerNorm(config.width, rngs=rngs)
        self.query, self.key, self.value, self.output = (
            make_linear(config, config.width, config.width, rngs) for _ in range(4)
        )

    def _split_heads(self, x: Array) -> Array:
        return x.reshape(*x.shape[:-1], self.heads, x.shape[-1] // self.heads)

    def project_queries(
        self, normalized: Float[Array, "B T D"], positions: Int[Array, "B T"] | None = None
    ) -> Float[Array, "B H T K"]:
        """Returns scaled queries, rotated by `positions` if they are given."""
        queries = apply_rotary(self._split_heads(self.query(normalized)).swapaxes(1, 2), positions)
        return queries * queries.shape[-1] ** -0.5

    def project_per_example(
        self, x: Float[Array, "B M D"], positions: Int[Array, "B M"] | None = None
    ) -> KeysAndValues:
        """Returns the keys and values of a `PerExampleMemory`. `positions` rotate the keys."""
        keys, values = (
            self._split_heads(project(x)).swapaxes(1, 2) for project in (self.key, self.value)
        )
        return apply_rotary(keys, positions), values

    def project_shared(self, x: Float[Array, "M D"]) -> KeysAndValues:
        """Returns the keys and values of a `SharedMemory`."""
        dtype = hardware.resolve_product_dtype(self.config.precision)
        keys, values = (
            self._split_heads(project(x)).astype(dtype) for project in (self.key, self.value)
        )
        return keys, values

    def __call__(
        self,
        queries: Float[Array, "B H T K"],
        query_mask: Bool[Array, "B T"],
        memories: Sequence[Memory],
    ) -> tuple[Float[Array, "B T D"], Float[Array, "B H T"]]:
        """Returns the projected output of attention over `memories`, and its log-sum-exp."""
        heads, log_sum_exp = attention.attend_memories(queries, query_mask, memories, self.config)
        return self.output(heads.swapaxes(1, 2).reshape(*query_mask.shape, -1)), log_sum_exp


class FeedForward(nnx.Module):
    """A layer norm, and two linear layers with a ReLU between them."""

    def __init__(self, config: Config, rngs: nnx.Rngs) -> None:
        self.norm = nnx.LayerNorm(config.width, rngs=rngs)
        self.expand = make_linear(config, config.width, config.feed_forward, rngs, bias=True)
        self.reduce = make_linear(config, config.feed_forward, config.width, rngs, bias=True)

    def __call__(self, x: Float[Array, "B T D"], dropout: Dropout) -> Float[Array, "B T D"]:
        return self.reduce(dropout(jax.nn.relu(self.expand(self.norm(x)))))


class EncoderLayer(nnx.Module):
    """Self-attention and a feed-forward block, each with a residual connection."""

    def __init__(self, config: Config, rngs: nnx.Rngs) -> None:
        self.attention = Attention(config, rngs)
        self.feed_forward = FeedForward(config, rngs)

    def __call__(
        self,
        x: Float[Array, "B P D"],
        query_mask: Bool[Array, "B P"],
        dropout: Dropout,
        mask: Bool[Array, " B #P P"],
        positions: Int[Array, "B P"] | None = None,
    ) -> Float[Array, "B P D"]:
        """Applies the layer.

        Args:
            x: The input states.
            query_mask: False for padding tokens.
            dropout: The forward pass's dropout.
            mask: True where a query may attend to a key.
            positions: Rotary positions, or None if `x` already encodes them.

        Returns:
            The output states.
        """
        normalized = self.attention.norm(x)
        memory = PerExampleMemory(*self.attention.project_per_example(normalized, positions), mask)
        queries = self.attention.project_queries(normalized, positions)
        x += dropout(self.attention(queries, query_mask, [memory])[0])
        return x + dropout(self.feed_forward(x, dropout))


class DecoderLayer(nnx.Module):
    """Self-attention, attention over memories, and a feed-forward block."""

    def __init__(self, config: Config, rngs: nnx.Rngs) -> None:
        self.attention = Attention(config, rngs)
        self.cross_attention = Attention(config, rngs)
        self.feed_forward = FeedForward(config, rngs)

    def project_self_attention(
        self, x: Float[Array, "B T D"]
    ) -> tuple[Float[Array, "B H T K"], KeysAndValues]:
        """Returns the queries, and the keys and values, of self-attention."""
        normalized = self.attention.norm(x)
        queries = self.attention.project_queries(normalized)
        return queries, self.attention.project_per_example(normalized)

    def __call__(
        self,
        x: Float[Array, "B T D"],
        query_mask: Bool[Array, "B T"],
        queries: Float[Array, "B H T K"],
        target_memory: PerExampleMemory,
        memories: Sequence[Memory],
        dropout: Dropout,
        positions: Int[Array, "B T"] | None = None,
    ) -> tuple[Float[Array, "B T D"], tuple[Float[Array, "B H T K"], Float[Array, "B H T"]]]:
        """Applies the layer to all target positions at once.

        Args:
            x: The input states.
            query_mask: False for padding tokens.
            queries: From `project_self_attention`.
            target_memory: The keys and values from `project_self_attention`, with a causal mask.
            memories: What cross-attention reads.
            dropout: The forward pass's dropout.
            positions: The rotary positions of the cross-attention queries, if any.

        Returns:
            The output states, and the queries and log-sum-exp of cross-attention.
        """
        x += dropout(self.attention(queries, query_mask, [target_memory])[0])
        return self._attend_memories(x, query_mask, memories, dropout, positions)

    def decode_step(
        self,
        x: Float[Array, "B W D"],
        cache: KeysAndValues,
        position: Int[Array, ""],
        active_mask: Bool[Array, "B W"],
        memories: Sequence[Memory],
        positions: Int[Array, " B #W"] | None = None,
    ) -> tuple[Float[Array, "B W D"], KeysAndValues]:
        """Applies the layer to one token of each beam.

        Args:
            x: The tokens' input states.
            cache: This layer's element of `make_empty_cache`, filled before `position`.
            position: The tokens' position in the target.
            active_mask: False for beams that have ended.
            memories: What cross-attention reads.
            positions: The rotary positions of the cross-attention queries, if any.

        Returns:
            The output states, and the cache with the tokens' keys and values.
        """
        queries, key, value = (
            array.swapaxes(1, 2) for array in jax.tree.leaves(self.project_self_attention(x))
        )
        keys = lax.dynamic_update_index_in_dim(cache[0], key, position, axis=4)
        values = lax.dynamic_update_index_in_dim(cache[1], value, position, axis=3)
        scores = jnp.einsum("bwhk,bwhkt->bwht", queries, keys)
        weights = jax.nn.softmax(scores, where=jnp.arange(keys.shape[4]) <= position)
        x += self.attention.output(jnp.einsum("bwht,bwhtk->bwhk", weights, values).reshape(x.shape))
        x, _ = self._attend_memories(x, active_mask, memories, Dropout(), positions)
        return x, (keys, values)

    def _attend_memories(
        self,
        x: Array,
        query_mask: Array,
        memories: Sequence[Memory],
        dropout: Dropout,
        positions: Array | None,
    ) -> tuple[Array, tuple[Array, Array]]:
        queries = self.cross_attention.project_queries(self.cross_attention.norm(x), positions)
        attended, log_sum_exp = self.cross_attention(queries, query_mask, memories)
        x += dropout(attended)
        return x + dropout(self.feed_forward(x, dropout)), (queries, log_sum_exp)

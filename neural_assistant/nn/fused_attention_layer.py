"""`compute_fused_attention` with its projections, as a layer for any Flax NNX model."""

import functools

import jax.numpy as jnp
from flax import nnx
from jax.typing import DTypeLike
from jaxtyping import Array, Bool, Float

from neural_assistant.errors import InputError
from neural_assistant.nn.fused_attention import compute_fused_attention


class FusedAttention(nnx.Module):
    """Multi-head attention from a batch of queries to one memory that the whole batch shares.

    The parameters have the names and shapes of `nnx.MultiHeadAttention`'s, so either layer loads
    the other's state. The memory has no batch axis, and the scores are never stored.

    Args:
        num_heads: The number of heads, which must divide `qkv_features`.
        in_features: The width of the queries.
        qkv_features: The total width of the heads. The default is `in_features`.
        out_features: The width of the output. The default is `in_features`.
        in_kv_features: The width of the memory. The default is `in_features`.
        dtype: The dtype of the products and of the output: float32 or bfloat16.
        use_bias: Whether the projections have a bias.
        implementation: As for `compute_fused_attention`.
        rngs: Initializes the parameters.
    """

    def __init__(
        self,
        num_heads: int,
        in_features: int,
        qkv_features: int | None = None,
        out_features: int | None = None,
        *,
        in_kv_features: int | None = None,
        dtype: DTypeLike = jnp.float32,
        use_bias: bool = True,
        implementation: str = "auto",
        rngs: nnx.Rngs,
    ) -> None:
        qkv_features, in_kv_features = qkv_features or in_features, in_kv_features or in_features
        if qkv_features % num_heads:
            raise InputError(
                f"qkv_features must be divisible by num_heads={num_heads}; got {qkv_features}"
            )
        head_shape = num_heads, qkv_features // num_heads
        project = functools.partial(nnx.LinearGeneral, dtype=dtype, use_bias=use_bias, rngs=rngs)
        self.query = project(in_features, head_shape)
        self.key = project(in_kv_features, head_shape)
        self.value = project(in_kv_features, head_shape)
        self.out = project(head_shape, out_features or in_features, axis=(-2, -1))
        self.implementation = implementation

    def __call__(
        self,
        inputs_q: Float[Array, "*batch D"],
        inputs_k: Float[Array, "M E"],
        inputs_v: Float[Array, "M E"] | None = None,
        *,
        query_mask: Bool[Array, "*batch"] | None = None,
        key_weights: Float[Array, " M"] | Bool[Array, " M"] | None = None,
    ) -> Float[Array, "*batch F"]:
        """Attends from each query to the whole memory.

        Args:
            inputs_q: The queries, with any leading axes.
            inputs_k: The memory that the keys are projected from.
            inputs_v: The memory that the values are projected from. The default is `inputs_k`.
            query_mask: False for padding queries, which are skipped.
            key_weights: The number of keys that each key represents; 0 or False masks it.

        Returns:
            The output projection of the heads.
        """
        heads, _ = compute_fused_attention(
            self.query(inputs_q),
            self.key(inputs_k),
            self.value(inputs_k if inputs_v is None else inputs_v),
            query_mask=query_mask,
            key_weights=key_weights,
            implementation=self.implementation,
        )
        return self.out(heads)

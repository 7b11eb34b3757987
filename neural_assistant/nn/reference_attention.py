"""The dense definition that every implementation of `compute_fused_attention` must equal."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from neural_assistant.nn.fused_attention import AttentionOutput
from neural_assistant.nn.kernel_inputs import EMPTY_LOG_SUM_EXP, MASKED_SCORE


def compute_dense_attention(
    queries: Float[Array, "*batch H K"],
    keys: Float[Array, "M H K"],
    values: Float[Array, "M H K"],
    *,
    query_mask: Bool[Array, "*batch"] | None = None,
    key_weights: Float[Array, " M"] | None = None,
    scale: float | None = None,
) -> AttentionOutput:
    """Computes `compute_fused_attention` with every score stored, and gradients by autodiff."""
    scores = jnp.einsum("...hk,mhk->...hm", queries, keys, preferred_element_type=jnp.float32)
    scores *= keys.shape[-1] ** -0.5 if scale is None else scale
    is_valid = jnp.ones(scores.shape[:-1], bool)
    if key_weights is not None:
        scores = jnp.where(key_weights > 0, scores + jnp.log(key_weights), MASKED_SCORE)
        is_valid &= (key_weights > 0).any()
    if query_mask is not None:
        is_valid &= query_mask[..., None]
    log_sum_exp = jax.nn.logsumexp(scores, axis=-1)
    probabilities = jnp.exp(scores - log_sum_exp[..., None]).astype(values.dtype)
    output = jnp.einsum(
        "...hm,mhk->...hk", probabilities, values, preferred_element_type=jnp.float32
    )
    return AttentionOutput(
        jnp.where(is_valid[..., None], output, 0),
        jnp.where(is_valid, log_sum_exp, EMPTY_LOG_SUM_EXP),
    )

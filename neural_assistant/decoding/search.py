"""Beam search and sampling, each as one compiled loop. With one beam, both are greedy."""

from collections.abc import Callable
from typing import Generic, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from neural_assistant import sharding
from neural_assistant.dialogue.vocabulary import END, PAD, START
from neural_assistant.protocols import CacheT

# Maps the cache, the previous tokens [B, W], the position and the mask [B, W] of unfinished beams
# to the logits [B, W, V] and the new cache. Each array of a cache starts with the axes B and W.
Step = Callable[[CacheT, Array, Array, Array], tuple[Array, CacheT]]

_TOP_K, _MIN_PROBABILITY = 12, 0.02  # Sampling is truncated by both.
_NOISE_WEIGHT = 0.001


class _State(NamedTuple, Generic[CacheT]):
    tokens: Int[Array, "B W T"]
    active_mask: Bool[Array, "B W"]
    cache: CacheT
    log_probability: Float[Array, "B W"] | None = None  # In beam search.
    arithmetic_code: Float[Array, "B W"] | None = None  # In sampling: a point in [0, 1).


def search_beams(
    step: Step[CacheT],
    cache: CacheT,
    row_mask: Bool[Array, " B"],
    beam_count: int,
    max_length: int,
    length_penalty: Float[ArrayLike, ""],
) -> tuple[Int[Array, "B 1 T"], CacheT]:
    """Runs beam search. A finished sequence stays in the beam while its score ranks there.

    Args:
        step: The model's decode step.
        cache: The cache before the first step, for `beam_count` beams.
        row_mask: False for padding rows, which are not decoded.
        beam_count: The beam size.
        max_length: The maximum number of tokens.
        length_penalty: A sequence's score is its log-probability / length ** `length_penalty`.

    Returns:
        Each row's best sequence, padded after its end, and that sequence's cache.
    """
    rows, is_first = jnp.arange(len(row_mask))[:, None], jnp.arange(beam_count) == 0

    def extend_beams(
        state: _State[CacheT], logits: Array, position: Array
    ) -> tuple[Array, _State[CacheT]]:
        assert state.log_probability is not None
        # Only a beam's top `beam_count` tokens can be selected. A finished beam has one extension.
        is_active = state.active_mask[..., None]
        top_logits, tokens = lax.top_k(logits.at[..., PAD].set(-jnp.inf), beam_count)
        increments = top_logits - jax.nn.logsumexp(logits, axis=-1, keepdims=True)
        increments = jnp.where(is_active, increments, jnp.where(is_first, 0, -jnp.inf))
        totals = state.log_probability[..., None] + increments
        lengths = (state.tokens != PAD).sum(-1, keepdims=True) + is_active
        scores = (totals / jnp.maximum(lengths, 1) ** length_penalty).reshape(len(rows), -1)
        parents, ranks = jnp.divmod(lax.top_k(scores, beam_count)[1], beam_count)
        state = jax.tree.map(lambda x: x[rows, parents], state) if beam_count > 1 else state
        selected = rows, parents, ranks
        return tokens[selected], state._replace(log_probability=totals[selected])

    shape = len(row_mask), beam_count
    log_probability = jnp.broadcast_to(jnp.where(is_first, 0.0, -jnp.inf), shape)
    tokens = jnp.full((*shape, max_length), PAD)
    state = _State(tokens, is_first & row_mask[:, None], cache, log_probability)
    return jax.tree.map(lambda x: x[:, :1], _run_loop(step, extend_beams, state))


def sample_sequences(
    step: Step[CacheT],
    cache: CacheT,
    row_mask: Bool[Array, " B"],
    sample_count: int,
    max_length: int,
    seed: Int[ArrayLike, ""],
) -> tuple[Int[Array, "B W T"], CacheT]:
    """Runs arithmetic sampling, which spreads the samples evenly over the model's distribution.

    Sequences partition the unit interval, the most probable token first, and the samples' codes
    are equally spaced in it. So the first sample is the greedy sequence.

    Args:
        step: The model's decode step.
        cache: The cache before the first step, for `sample_count` beams.
        row_mask: False for padding rows, which are not decoded.
        sample_count: The number of samples of each row.
        max_length: The maximum number of tokens.
        seed: Of the noise in the codes' low digits.

    Returns:
        The sequences, padded after their ends, and their cache.
    """
    codes, shape = jnp.arange(sample_count) / sample_count, (len(row_mask), sample_count)

    def extend_samples(
        state: _State[CacheT], logits: Array, position: Array
    ) -> tuple[Array, _State[CacheT]]:
        assert state.arithmetic_code is not None
        top_logits, tokens = lax.top_k(logits.at[..., PAD].set(-jnp.inf), _TOP_K)
        widths = jax.nn.softmax(top_logits)
        widths = jnp.where(widths >= _MIN_PROBABILITY, widths, 0)
        widths /= widths.sum(-1, keepdims=True)
        starts = jnp.cumsum(widths, -1) - widths
        is_reached = (starts <= state.arithmetic_code[..., None]) & (widths > 0)
        rank = is_reached.sum(-1, keepdims=True) - 1
        token, start, width = (
            jnp.take_along_axis(x, rank, -1)[..., 0] for x in (tokens, starts, widths)
        )
        # Each rescaling loses low digits of the code, which noise replaces in all but the first.
        noise = jax.random.uniform(jax.random.fold_in(jax.random.key(seed), position), codes.shape)
        code = (state.arithmetic_code - start) / width * (1 - _NOISE_WEIGHT)
        return token, state._replace(arithmetic_code=code + _NOISE_WEIGHT * noise * (codes > 0))

    tokens, mask = jnp.full((*shape, max_length), PAD), jnp.broadcast_to(row_mask[:, None], shape)
    state = _State(tokens, mask, cache, arithmetic_code=jnp.broadcast_to(codes, shape))
    return _run_loop(step, extend_samples, state)


def force_tokens(
    step: Step[CacheT], tokens: Int[Array, "B T"], mask: Bool[Array, "B T"]
) -> Step[CacheT]:
    """Returns a `step` that gives probability 1 to `tokens` wherever `mask` is true."""

    def run_forced_step(
        cache: CacheT, previous: Array, position: Array, active_mask: Array
    ) -> tuple[Array, CacheT]:
        logits, cache = step(cache, previous, position, active_mask)
        forced = jnp.where(jnp.arange(logits.shape[-1]) == tokens[:, position, None, None], 0, -1e9)
        return jnp.where(mask[:, position, None, None], forced, logits), cache

    return run_forced_step


def _run_loop(
    step: Step[CacheT],
    extend: Callable[[_State[CacheT], Array, Array], tuple[Array, _State[CacheT]]],
    state: _State[CacheT],
) -> tuple[Int[Array, "B W T"], CacheT]:
    """Decodes to the end. `extend` maps the state, logits and position to tokens and a state."""

    def decode_position(carry: tuple[Array, _State[CacheT]]) -> tuple[Array, _State[CacheT]]:
        position, state = carry
        previous = jnp.where(position == 0, START, state.tokens[..., position - 1])
        logits, cache = step(state.cache, previous, position, state.active_mask)
        token, state = extend(state._replace(cache=cache), logits, position)
        token = jnp.where(state.active_mask, token, PAD)
        return position + 1, state._replace(
            tokens=state.tokens.at[..., position].set(token),
            active_mask=(token != END) & (token != PAD),
        )

    def is_unfinished(carry: tuple[Array, _State[CacheT]]) -> Array:
        # All devices run the same iterations, since each may hold keys that the others need.
        position, state = carry
        return (position < state.tokens.shape[-1]) & (
            sharding.all_reduce_sum(state.active_mask.sum()) > 0
        )

    _, state = lax.while_loop(is_unfinished, decode_position, (jnp.array(0), state))
    return state.tokens, state.cache

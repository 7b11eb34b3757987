"""The grounded model's objective: equations 6 to 9 of docs/grounded.md."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from neural_assistant.batching.batch import Batch
from neural_assistant.kb.index import ColumnType
from neural_assistant.kb.values import Kind
from neural_assistant.models.grounded.arrays import Links, TokenLinks
from neural_assistant.models.grounded.matching import gather_rows
from neural_assistant.models.grounded.network import Context, GroundedLayers
from neural_assistant.models.grounded.pointer import find_previous_values
from neural_assistant.models.grounded.tokens import FIRST_KIND_ID, FIRST_WORD_ID
from neural_assistant.nn.kernel_inputs import MASKED_SCORE
from neural_assistant.nn.losses import Losses, Term
from neural_assistant.nn.products import round_input

# A kind's placeholder token explains a value that no other choice does, such as a typing error or a
# sum, with this prior probability. Rendering drops any sentence that has a placeholder.
_PLACEHOLDER_PRIORS = {
    Kind.TEXT: 1e-5,
    Kind.CODE: 1e-5,
    Kind.NUMBER: 0.03,
    Kind.AMOUNT: 3e-3,
    Kind.TIME: 1e-3,
    Kind.DAY: 0.03,
}
_COUNT_LOSS_WEIGHT, _SATURATION_LOSS_WEIGHT = 3.0, 0.01
_COUNT_SMOOTHING = 0.3  # Added to both counts of a ratio, since either may be 0.
_KERNEL_WIDTH, _KERNEL_WIDTH_PER_RECORD = 0.3, 0.02
_MIN_LOG_FLAG_GATE = -3.5
_MIN_NAME_WEIGHT = 0.5
# The prior that a response offers a record outside the query, which must not weaken the gates.
_ALTERNATIVE_PRIOR = 0.1


def compute_losses(
    network: GroundedLayers, context: Context, states: Float[Array, "B T D"]
) -> Losses:
    """Computes both losses of a batch.

    Args:
        network: The network that computed `context` and `states`.
        context: From `GroundedLayers.encode_history`.
        states: From `GroundedLayers.run_teacher_forcing`.

    Returns:
        The generation loss and the query's distant supervision, each summed over the batch.
    """
    batch, kb, links = context.batch, context.kb, context.batch.links
    logits = network.compute_logits(context, states, links.turn_indices)
    normaliser = jax.nn.logsumexp(jnp.stack([jax.nn.logsumexp(x, -1) for x in logits]), 0)
    by_column, by_copy = (jnp.exp(x - normaliser[..., None]) for x in logits[1:])
    by_table = by_column[..., kb.table_indices]

    positions, columns = links.reads
    is_in_table, has_value = _build_read_masks(context)
    reads = _select_along_last_axis(gather_rows(by_column, positions), columns) * (positions > 0)
    reads *= _compute_read_likelihoods(network, context, states, is_in_table, has_value)
    likelihoods = (  # Equation 6.
        _compute_word_likelihoods(network, states, batch.target.ids, normaliser)
        + (by_copy * _build_copy_mask(batch)).sum(-1)
        + (by_table * _compute_count_likelihoods(context)).sum(-1)
        + jnp.einsum("ba,bat->bt", reads, jax.nn.one_hot(positions, states.shape[1]))
        + 1e-18
    )
    posteriors = reads / gather_rows(likelihoods, positions)
    distant = (
        _compute_retrieval_loss(context, posteriors, is_in_table, has_value)
        + _COUNT_LOSS_WEIGHT * _compute_count_loss(context, by_table)
        + _SATURATION_LOSS_WEIGHT * _compute_saturation_loss(context)
    )
    generation, token_count = -(jnp.log(likelihoods) * batch.weights).sum(), batch.weights.sum()
    return Losses(Term(generation, token_count), Term(distant, token_count))


def _select_along_last_axis(
    array: Float[Array, "B A I"], indices: Int[Array, "B A"]
) -> Float[Array, "B A"]:
    return jnp.take_along_axis(array, indices[..., None], 2)[..., 0]


def _compute_word_likelihoods(
    network: GroundedLayers,
    states: Float[Array, "B T D"],
    ids: Int[Array, "B T"],
    normaliser: Float[Array, "B T"],
) -> Float[Array, "B T"]:
    """Returns the probability of each target's subword, or of its placeholder times the prior."""
    priors = np.ones(len(network.embedding[...]), np.float32)
    priors[FIRST_KIND_ID:FIRST_WORD_ID] = [_PLACEHOLDER_PRIORS[kind] for kind in Kind]
    # Rounded as the normaliser's logits are, so that no probability exceeds 1.
    states, targets = (
        round_input(x, network.config.precision) for x in (states, network.embedding[ids])
    )
    return jnp.exp((states * targets).sum(-1) - normaliser) * jnp.asarray(priors)[ids]


def _build_copy_mask(batch: Batch[Links]) -> Bool[Array, "B T P"]:
    """Returns true where a history token is the target's value, or else its subword."""

    def get_identities(ids: Array, links: TokenLinks) -> Array:
        return jnp.where(links.values >= 0, -1 - links.values, ids)

    targets = get_identities(batch.target.ids, batch.links.target)
    return targets[..., None] == get_identities(batch.history.ids, batch.links.history)[:, None]


def _compute_count_likelihoods(context: Context) -> Float[Array, "B T X"]:
    """Equation 7: the mean of an exact match and of a Cauchy kernel, which has a gradient."""
    links, query = context.batch.links, context.query
    exact, soft = (gather_rows(x, links.turn_indices) for x in (query.counts, query.soft_counts))
    targets = links.counts[..., None]
    width = _KERNEL_WIDTH + _KERNEL_WIDTH_PER_RECORD * jnp.abs(targets)
    kernel = jnp.tanh(jnp.pi * width) / (jnp.pi * width) / (1 + ((targets - soft) / width) ** 2)
    return jnp.where(targets >= 0, ((targets == exact) + kernel) / 2, 0)


def _build_read_masks(context: Context) -> tuple[Bool[Array, "B A R"], Bool[Array, "B A R"]]:
    """Returns the records of each read's table, and those of them that have the target's value."""
    kb, links, records = context.kb, context.batch.links, context.violations.records
    positions, columns = links.reads
    is_in_table = records.tables[:, None] == kb.label_tables[columns][..., None]
    cells = gather_rows(records.cells, kb.column_slots[columns])
    targets = gather_rows(links.target.values, positions)
    return is_in_table, is_in_table & (cells == targets[..., None])


def _compute_read_likelihoods(
    network: GroundedLayers,
    context: Context,
    states: Float[Array, "B T D"],
    is_in_table: Bool[Array, "B A R"],
    has_value: Bool[Array, "B A R"],
) -> Float[Array, "B A"]:
    """Returns the softmax of equation 5, summed over the records that have the target's value."""
    links, positions = context.batch.links, context.batch.links.reads.positions
    turn_indices = gather_rows(links.turn_indices, positions)
    is_previous = links.turn_indices[:, None] == turn_indices[..., None]
    is_previous &= jnp.arange(states.shape[1]) < positions[..., None]
    previous = find_previous_values(context.kb, links.target.values[:, None], is_previous)
    pointer = network.build_pointer(context, gather_rows(states, positions), turn_indices, previous)
    scores = jnp.where(is_in_table, pointer.compute_scores(context.violations), MASKED_SCORE)
    weights = jnp.exp(scores - lax.stop_gradient(scores.max(-1, keepdims=True)))
    return (weights * has_value).sum(-1) / weights.sum(-1)


def _compute_retrieval_loss(
    context: Context,
    posteriors: Float[Array, "B A"],
    is_in_table: Bool[Array, "B A R"],
    has_value: Bool[Array, "B A R"],
) -> Float[Array, ""]:
    """Equation 8: the turn's query alone must match a record with each value that was read."""
    kb, links, query = context.kb, context.batch.links, context.query
    positions, columns = links.reads
    turn_indices = gather_rows(links.turn_indices, positions)
    matches = jax.nn.one_hot(turn_indices, query.soft_matches.shape[1]) @ query.soft_matches
    counts, table_log_probabilities = (
        _select_along_last_axis(gather_rows(x, turn_indices), kb.label_tables[columns])
        for x in (query.soft_counts, query.table_log_probabilities)
    )
    by_query = (matches * has_value).sum(-1) / (counts + 1e-6)
    by_chance = (has_value.sum(-1) + 1e-3) / jnp.maximum(is_in_table.sum(-1), 1)
    likelihoods = (1 - _ALTERNATIVE_PRIOR) * by_query + _ALTERNATIVE_PRIOR * by_chance
    # A name has weight even if it was copied, so that the query selects the record of an action.
    weights = jnp.maximum(
        posteriors, _MIN_NAME_WEIGHT * (kb.label_types[columns] == ColumnType.NAME)
    )
    weights = lax.stop_gradient(weights) * (positions > 0)
    return -(weights * (table_log_probabilities + jnp.log(likelihoods))).sum()


def _compute_count_loss(context: Context, by_table: Float[Array, "B T X"]) -> Float[Array, ""]:
    """Equation 9. Unlike equation 7, it has a useful gradient however wrong the soft count is."""
    links = context.batch.links
    targets = links.counts[..., None]
    counts = gather_rows(context.query.soft_counts, links.turn_indices)
    ratios = (counts + _COUNT_SMOOTHING) / (jnp.abs(targets) + _COUNT_SMOOTHING)
    weights = lax.stop_gradient(by_table) * (targets >= 0)
    return (weights * jnp.log1p(2 * jnp.abs(jnp.log(ratios)))).sum()


def _compute_saturation_loss(context: Context) -> Float[Array, ""]:
    """Penalises flag gates near 0, which would never be sampled as 1 and so never be learned."""
    excess = jax.nn.relu(_MIN_LOG_FLAG_GATE - jnp.log(context.query.flag_gates + 1e-12))
    is_turn = context.batch.links.history_ends[..., None] > 0
    return excess.sum(where=is_turn & (context.kb.gated_flag_tables >= 0))

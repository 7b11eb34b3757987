"""Selects, on the device, the triples that a batch attends to."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from neural_assistant import hardware, sharding
from neural_assistant.batching.batch import Batch, KBSubset, round_up
from neural_assistant.config import Config
from neural_assistant.models.paper.triples import TripleTable

_CPU_CHUNK = 1024


class SharedTriples(NamedTuple):
    """This device's shard of the triples that every row attends to."""

    ids: Int[Array, " M"]
    weights: Float[Array, " M"]  # The number of triples that each represents; 0 for padding.


class Selection(NamedTuple):
    """A batch's triples: those of each row, and those that all rows share."""

    per_example: KBSubset | None
    shared: SharedTriples | None


def select_whole_kb(kb: TripleTable) -> SharedTriples | None:
    """Returns this device's shard of all triples, or None if `kb` is empty."""
    return _take_shard(jnp.arange(len(kb.phrases)), kb.triple_mask)


def reads_whole_kb(config: Config, training: bool) -> bool:
    """Returns whether a batch attends to every triple, and not to a sample."""
    return config.kb_mode == "all" and not (training and config.kb_samples)


def select_triples(
    config: Config, batch: Batch[None], kb: TripleTable, key: Array, training: bool
) -> Selection:
    """Selects a batch's triples according to `config.kb_mode`.

    Args:
        config: Supplies `kb_mode` and `kb_samples`.
        batch: Gives each row's positive or oracle triples.
        kb: The tokenised KB, with its strata if a sample is drawn.
        key: The sample's random key, which must be the same on every device.
        training: Whether `kb_samples` applies.

    Returns:
        The per-example and the shared triples.
    """
    if config.kb_mode not in ("all", "sampled"):
        return Selection(batch.kb_subset, None)
    if reads_whole_kb(config, training):
        return Selection(batch.kb_subset, select_whole_kb(kb))
    assert kb.strata is not None
    if config.kb_mode == "all":
        return Selection(batch.kb_subset, _take_shard(*kb.strata.draw_sample(key)))
    negatives, _ = kb.strata.draw_sample(key, rotate=True)
    if batch.kb_subset is None:
        return Selection(None, _take_shard(negatives, 1))
    shared, reserve = jnp.split(negatives, [len(negatives) - batch.kb_subset.ids.shape[1]])
    return Selection(_fill_row_triples(batch.kb_subset, shared, reserve), _take_shard(shared, 1))


def _fill_row_triples(
    positives: KBSubset, shared: Int[Array, " M"], reserve: Int[Array, " N"]
) -> KBSubset:
    """Gives each row `len(reserve)` distinct triples outside `shared`, its positives first.

    Every row then has exactly `kb_size` triples, and the shared ones need no per-row mask.
    """
    positive_ids = jnp.where(positives.mask, positives.ids, -1)
    is_kept = positives.mask & ~find_members(shared, positives.ids)
    is_new = ~jax.vmap(find_members, (0, None))(positive_ids, reserve)
    candidates = jnp.hstack([positives.ids, jnp.broadcast_to(reserve, is_new.shape)])
    is_usable = jnp.hstack([is_kept, is_new])
    slots = jnp.where(is_usable, jnp.cumsum(is_usable, axis=1) - 1, len(reserve))
    rows = jnp.arange(len(slots))[:, None]
    ids = jnp.zeros_like(positives.ids).at[rows, slots].set(candidates, mode="drop")
    return KBSubset(ids, jnp.ones_like(positives.mask))


def find_members(members: Int[Array, " N"], ids: Int[Array, "..."]) -> Bool[Array, "..."]:
    """Returns whether each of `ids` is in the vector `members`."""
    if not len(members):
        return jnp.zeros(ids.shape, bool)
    members = jnp.sort(members)
    return members[jnp.searchsorted(members, ids, method="scan_unrolled")] == ids


def _take_shard(ids: Array, weights: Array | int) -> SharedTriples | None:
    """Returns this device's padded shard of `ids` and `weights`, or None if `ids` is empty."""
    if not len(ids):
        return None
    weights = jnp.broadcast_to(weights, ids.shape).astype(jnp.float32)
    length = -(-len(ids) // sharding.get_kb_shard_count())
    length = round_up(length, count_chunks(length))
    return SharedTriples(*(sharding.take_kb_shard(vector, length) for vector in (ids, weights)))


def count_chunks(shard_length: int) -> int:
    """Returns the number of equal chunks in which a shard is projected to keys and values.

    On a CPU, a product keeps a packed copy of its operand, so a single one would double the memory.
    """
    return 1 if hardware.get_target_device().is_accelerator else -(-shard_length // _CPU_CHUNK)

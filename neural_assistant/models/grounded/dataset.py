"""The grounded model's examples as arrays that can stay on the device."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from neural_assistant.batching.batch import Batch, KBSubset, Shape, Tokens
from neural_assistant.batching.ragged import HostOrDeviceArray as Array
from neural_assistant.batching.ragged import RaggedArray
from neural_assistant.models.grounded.arrays import Constraints, Links, Reads, TokenLinks
from neural_assistant.models.grounded.examples import Example, compute_max_reads


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class GroundedDataset:
    """The columns of each ragged array are as in `Example`. The last example is padding."""

    history: RaggedArray
    target: RaggedArray
    constraints: RaggedArray
    history_ends: RaggedArray
    reads: RaggedArray
    records: RaggedArray | None
    stop_after_actions: Array
    max_turns: int = dataclasses.field(metadata={"static": True})
    max_records: int = dataclasses.field(metadata={"static": True})

    @classmethod
    def from_examples(
        cls, examples: Sequence[Example], max_turns: int, max_records: int
    ) -> "GroundedDataset":
        """Concatenates examples.

        Args:
            examples: Packed rows, or prompts.
            max_turns: The maximum number of target turns in an example.
            max_records: The size of the largest per-dialogue KB, or 0 if there are none.

        Returns:
            The data set, as NumPy arrays.
        """

        def build_ragged(field: str, fill: Any, dtype: Any = np.int32) -> RaggedArray:
            return RaggedArray.from_rows([getattr(e, field) for e in examples], fill, dtype)

        return cls(
            build_ragged("history", (0, -1, -1, 0)),
            build_ragged("target", (0, -1, -1, 0, 0, 0, -1, 0)),
            build_ragged("items", (0, 0, 0, 0), np.float32),
            build_ragged("history_ends", 0),
            build_ragged("reads", (0, 0)),
            build_ragged("records", 0) if max_records else None,
            np.array([*(example.stop_after_actions for example in examples), False]),
            max_turns,
            max_records,
        )

    def gather_batch(self, indices: Array, shape: Shape) -> Batch[Links]:
        """Returns the examples at `indices`, padded to `shape`. Index -1 gives a row of padding."""
        xp: Any = indices.__array_namespace__()

        def gather_columns(rows: RaggedArray, length: int) -> Array:
            return xp.moveaxis(rows.gather_rows(indices, max(length, 1))[0], 2, 0)

        ids, values, records, turns = gather_columns(self.history, shape.history)
        positions = xp.broadcast_to(xp.arange(shape.history, dtype=xp.int32), ids.shape)
        history, history_links = Tokens(ids, positions, turns), TokenLinks(values, records)
        ids, values, records, turns, positions, turn_indices, counts, weights = gather_columns(
            self.target, shape.target
        )
        constraints = gather_columns(self.constraints, shape.items)
        # An unpacked row can have many more values for its length than a packed row.
        read_count = compute_max_reads(shape.target) * (2 if self.max_records else 1)
        links = Links(
            history_links,
            TokenLinks(values, records),
            self.history_ends.gather_rows(indices, self.max_turns)[0],
            turn_indices,
            counts,
            Constraints._make([*constraints[:3].astype(xp.int32), constraints[3]]),
            Reads(*gather_columns(self.reads, read_count)),
            self.stop_after_actions[indices],
        )
        subset = (
            KBSubset(*self.records.gather_rows(indices, self.max_records)) if self.records else None
        )
        target = Tokens(ids, positions, turns)
        return Batch(history, target, weights.astype(xp.float32), subset, links=links)

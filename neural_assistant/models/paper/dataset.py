"""The paper's model's examples as arrays that can stay on the device."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Int

from neural_assistant.batching.batch import Batch, KBSubset, Shape, Tokens
from neural_assistant.batching.ragged import HostOrDeviceArray as Array
from neural_assistant.batching.ragged import RaggedArray
from neural_assistant.models.paper.examples import Example


class PaperDataset(NamedTuple):
    """The fields of all examples. The last example is padding."""

    history: RaggedArray
    target: RaggedArray
    items: RaggedArray
    actions_known: Bool[Array, " example"]
    positives: Int[Array, "example N"] | None  # For each example, its weak positives, then -1.

    @classmethod
    def from_examples(cls, examples: Sequence[Example], labelled: bool) -> "PaperDataset":
        """Concatenates `examples`, with the weak labels of distant supervision if `labelled`."""
        positives = None
        if labelled:
            rows = RaggedArray.from_rows([example.positives for example in examples], fill=-1)
            positives, _ = rows.gather_rows(
                np.arange(len(rows.lengths)), max(rows.lengths.max(), 1)
            )
        return cls(
            RaggedArray.from_rows([example.history for example in examples]),
            RaggedArray.from_rows([example.target for example in examples]),
            RaggedArray.from_rows([example.items for example in examples]),
            np.array([*(example.actions_known for example in examples), False]),
            positives,
        )

    def gather_batch(self, indices: Int[Array, " B"], shape: Shape) -> Batch[None]:
        """Returns the examples at `indices`, padded to `shape`. Index -1 gives a row of padding."""
        xp: Any = indices.__array_namespace__()
        ids, mask = self.history.gather_rows(indices, shape.history)
        # Counted back from the end, so that the latest message always has the same positions.
        distances = xp.maximum(mask.sum(1, keepdims=True) - 1 - xp.arange(shape.history), 0)
        history = Tokens(ids, distances.astype(xp.int32), mask.astype(xp.int32))

        ids, mask = self.target.gather_rows(indices, shape.target)
        positions = xp.broadcast_to(xp.arange(shape.target, dtype=xp.int32), ids.shape)
        # The first token encodes whether there is an action, which may be unlabelled.
        weights = mask & ((positions > 0) | self.actions_known[indices][:, None])
        subset = KBSubset(*self.items.gather_rows(indices, shape.items)) if shape.items else None
        return Batch(
            history,
            Tokens(ids, positions, mask.astype(xp.int32)),
            weights.astype(xp.float32),
            kb_subset=subset,
            links=None,
            positives=None if self.positives is None else self.positives[indices],
        )

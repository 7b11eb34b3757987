"""The arrays that a model reads.

Axes, here and in the model: B rows, P history tokens, T target tokens, M triples, D width,
H heads, K head width, V subwords, W beams. In a mask, true means attend. The arrays are
NumPy's until they are placed on the devices.
"""

from collections.abc import Sized
from typing import Generic, NamedTuple, Protocol, TypeVar

import numpy as np
from jaxtyping import Array, Bool, Float, Int, UInt32

LinksT_co = TypeVar("LinksT_co", covariant=True)
DIALOGUE_STRIDE = 2**16


class Tokens(NamedTuple):
    """Rows of tokens. `turns` counts from 1 and is 0 for padding.

    A target token attends to the history up to its turn, and to its own turn's target. So a row
    may hold one turn, one dialogue or several. The turns of a row's dialogue i count from
    `i * DIALOGUE_STRIDE + 1`, and no token attends to another dialogue.
    """

    ids: Int[Array, "B T"]
    positions: Int[Array, "B T"]
    turns: Int[Array, "B T"]


class KBSubset(NamedTuple):
    """The indices of the triples or records that are specific to each row."""

    ids: Int[Array, "B M"]
    mask: Bool[Array, "B M"]


class Batch(NamedTuple, Generic[LinksT_co]):
    """The first axis of every array is the row."""

    history: Tokens
    target: Tokens
    weights: Float[Array, "B T"]  # 1 where the token counts in the loss.
    kb_subset: KBSubset | None
    links: LinksT_co  # Any further arrays of the model's own.
    positives: Int[Array, "B N"] | None = None  # For distant supervision: triple indices, then -1.
    dropout_seeds: UInt32[Array, " B"] | None = None  # In training.


class Row(Protocol):
    """The fields of an example that determine its `Shape`."""

    @property
    def history(self) -> Sized: ...
    @property
    def target(self) -> Sized: ...
    @property
    def items(self) -> Sized: ...


class Shape(NamedTuple):
    """The padded lengths of a batch."""

    history: int
    target: int
    items: int  # The triples or constraints of each row.


class Dataset(Protocol[LinksT_co]):
    """A pytree of all the examples, in NumPy or on the device."""

    def gather_batch(self, indices: Array | np.ndarray, shape: Shape) -> Batch[LinksT_co]:
        """Returns the examples at `indices`, padded to `shape`. Index -1 gives a row of padding."""


def round_up(value: int, multiple: int) -> int:
    return -(-value // multiple) * multiple

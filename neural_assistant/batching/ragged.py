"""Arrays of unequal length, stored end to end so that a device can gather padded rows of them."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

# NumPy's while a codec builds it, and JAX's once it is placed. The two share no static type.
HostOrDeviceArray = Any


class RaggedArray(NamedTuple):
    """Row -1 is empty, and serves as a batch's padding."""

    values: HostOrDeviceArray  # The rows' elements, then one fill element.
    starts: HostOrDeviceArray
    lengths: HostOrDeviceArray

    @classmethod
    def from_rows(
        cls, rows: Sequence[np.ndarray], fill: ArrayLike = 0, dtype: DTypeLike = np.int32
    ) -> "RaggedArray":
        """`fill` has the shape of one element. Rows that are the same object are stored once."""
        distinct = {id(row): row for row in rows}
        ends = np.cumsum([len(row) for row in distinct.values()], dtype=np.int64).tolist()
        end_by_id = dict(zip(distinct, ends, strict=True))
        return cls(
            np.concatenate([*distinct.values(), np.array([fill], dtype)]).astype(dtype, copy=False),
            np.array([*(end_by_id[id(row)] - len(row) for row in rows), 0], np.int32),
            np.array([*map(len, rows), 0], np.int32),
        )

    def gather_rows(
        self, indices: HostOrDeviceArray, length: int
    ) -> tuple[HostOrDeviceArray, HostOrDeviceArray]:
        """Returns the rows, truncated or filled to `length`, and the mask of their elements.

        The arrays are NumPy's or JAX's, as `indices` is.
        """
        xp: Any = indices.__array_namespace__()
        offsets = xp.arange(length, dtype=xp.int32)
        mask = offsets < self.lengths[indices][:, None]
        return self.values[xp.where(mask, self.starts[indices][:, None] + offsets, -1)], mask

"""Rounds lengths up to a few buckets, so that few shapes are compiled and padding is small."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from neural_assistant.batching.batch import Row, Shape, round_up

_LENGTH_MULTIPLES = np.array(Shape(history=16, target=4, items=32))
# The approximate cost of one element on each axis of `Shape`, relative to a history token.
_ELEMENT_COSTS = np.array([1.0, 3.0, 0.15])
_ROUND_COUNT = 6
_MAX_DOUBLING_BUCKET = 2048  # Above this, padding costs enough time to justify more buckets.


def make_buckets(examples: Sequence[Row], max_count: int) -> dict[Shape, np.ndarray]:
    """Selects padded shapes that minimise the estimated cost of an epoch.

    Args:
        examples: The examples to group.
        max_count: The maximum number of shapes.

    Returns:
        Each shape, with the indices of the examples for which it is the cheapest that fits.
    """
    lengths = np.array([(len(e.history), len(e.target), len(e.items)) for e in examples])
    rounded = np.minimum(-(-lengths // _LENGTH_MULTIPLES) * _LENGTH_MULTIPLES, lengths.max(0))
    cells, cell_indices, counts = np.unique(
        rounded, axis=0, return_inverse=True, return_counts=True
    )
    shapes = np.vstack([cells.max(0), cells])
    fits = (cells[None] <= shapes[:, None]).all(-1)
    costs = np.where(fits, (shapes @ _ELEMENT_COSTS)[:, None], np.inf)  # Shapes by cells.
    # Coordinate descent over all but the first shape, which fits every example.
    chosen = np.zeros(max_count, int)
    for index in list(range(1, max_count)) * _ROUND_COUNT:
        rest = costs[np.delete(chosen, index)].min(0)
        chosen[index] = np.argmin(np.minimum(costs, rest) @ counts)
    bucket_indices = costs[chosen].argmin(0)[cell_indices.ravel()]
    return {
        Shape(*shapes[chosen[bucket]].tolist()): np.flatnonzero(bucket_indices == bucket)
        for bucket in np.unique(bucket_indices)
    }


def round_up_to_power_of_two(size: int) -> int:
    return 1 << max(size - 1, 0).bit_length()


def round_up_to_bucket(size: int, minimum: int = 256) -> int:
    """Returns the padded length of an axis that grows with the KB.

    Args:
        size: The unpadded length.
        minimum: The smallest bucket, a power of two.

    Returns:
        A power of two up to 2,048. Above that there are four buckets for each doubling, so padding
        adds less than 25%.
    """
    power = max(round_up_to_power_of_two(size), minimum)
    return power if power <= _MAX_DOUBLING_BUCKET else round_up(size, power // 8)


def pad_axis(array: np.ndarray, length: int, fill: float = 0, axis: int = 0) -> np.ndarray:
    """Appends `fill` to `array` until `axis` has `length` elements."""
    widths = [(0, 0)] * array.ndim
    widths[axis] = 0, length - array.shape[axis]
    return np.pad(array, widths, constant_values=fill)


def get_common_shape(shapes: Iterable[Shape]) -> Shape:
    """Returns the smallest shape that holds each of `shapes`."""
    return Shape(*map(max, zip(*shapes, strict=True)))


def pad_indices(indices: np.ndarray, row_count: int) -> np.ndarray:
    """Appends the index of the padding row, up to `row_count` rows."""
    return pad_axis(indices, row_count, -1).astype(np.int32)


def iterate_batches(
    buckets: dict[Shape, np.ndarray], size: int
) -> Iterator[tuple[Shape, np.ndarray]]:
    """Yields each example index once, in batches of at most `size` with their shape."""
    for shape, members in buckets.items():
        for start in range(0, len(members), size):
            yield shape, members[start : start + size]


def iterate_shuffled_batches(
    buckets: dict[Shape, np.ndarray], size: int, seed: int, start: int
) -> Iterator[tuple[Shape, np.ndarray]]:
    """Yields shuffled batches forever, from step `start`. A step's batch depends only on `seed`."""
    epoch, skipped = divmod(start, len(list(iterate_batches(buckets, size))))
    while True:
        rng = np.random.default_rng([seed, epoch])
        batches = list(iterate_batches({s: rng.permutation(m) for s, m in buckets.items()}, size))
        for index in rng.permutation(len(batches))[skipped:]:
            yield batches[index]
        epoch, skipped = epoch + 1, 0

import collections

import jax
import numpy as np
import pytest

from spherecluster import as_rows, kmeans
from spherecluster.core import compilation


@pytest.fixture(autouse=True)
def limit_programs(monkeypatch):
    """Uses a separate cache of two programs, so that the other tests keep theirs."""
    monkeypatch.setattr(compilation, "_programs", collections.OrderedDict())
    monkeypatch.setattr(compilation, "MAX_PROGRAMS", 2)


def test_evicted_programs_are_freed():
    def count_executables():
        return len(jax.devices()[0].client.live_executables())

    counts = []
    for dim in range(5, 10):
        kmeans.nearest_centers(as_rows(np.eye(dim)), np.eye(dim)[:2])[0].block_until_ready()
        counts.append(count_executables())
    assert np.diff(counts).tolist() == [1, 0, 0, 0]


def test_least_recently_used_program_is_evicted():
    traced_lengths = []

    @compilation.jit_bounded
    def scale_array(array, factor):
        traced_lengths.append(len(array))
        return array * factor

    for factor, length in enumerate([1, 2, 1, 3, 1, 2]):
        np.testing.assert_array_equal(scale_array(np.ones(length), factor), [factor] * length)
    assert traced_lengths == [1, 2, 3, 2]


def test_static_values_select_the_program():
    repeat_value = compilation.jit_bounded(lambda value, *, count: value.repeat(count), ("count",))
    assert [len(repeat_value(1, count=count)) for count in (2, 3, 2)] == [2, 3, 2]

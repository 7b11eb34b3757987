import pytest

from spherecluster.core import buckets


@pytest.mark.parametrize(
    ("lengths", "max_ratio", "max_bucket_count"),
    [(range(1025, 2**16 + 1), 1.25, 24), (range(2**16 + 1, 2**20, 101), 1.0625, 64)],
)
def test_lengths_round_up_to_few_buckets(lengths, max_ratio, max_bucket_count):
    assert all(1 <= buckets.round_up_length(length) / length <= max_ratio for length in lengths)
    assert len(set(map(buckets.round_up_length, lengths))) <= max_bucket_count


@pytest.mark.parametrize("max_iter", [1, 1023, 1024, 5000])
def test_history_has_an_entry_for_the_start_and_each_iteration(max_iter):
    assert buckets.round_up_iterations(max_iter) >= max_iter + 1

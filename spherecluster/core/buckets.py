"""Rounds array sizes up to buckets, so that inputs of similar shapes share a compiled program.

The number of features is not rounded. Zero padding changes the order of floating-point sums, and
with it which of two tied starts wins, so a seed would give differently numbered clusters.
"""


def round_up_length(length: int) -> int:
    """Buckets the length of a long axis.

    Args:
        length: A number of rows or of stored entries.

    Returns:
        A power of two up to 1,024; above that, at most 25% more than `length`, and above 65,536
        at most 6.25% more.
    """
    bits = max(length - 1, 15).bit_length()
    step = 2 ** (bits if bits <= 10 else bits - 3 if bits <= 16 else bits - 5)
    return -(-length // step) * step


def round_up_clusters(n_clusters: int, row_count: int, feature_count: int) -> int:
    """Buckets a number of clusters. The added clusters are placeholders that get no rows.

    Args:
        n_clusters: The number of clusters.
        row_count: The number of rows.
        feature_count: The number of features.

    Returns:
        The next multiple of 8 if that adds little work, and otherwise `n_clusters`.
    """
    padding = -n_clusters % 8
    return n_clusters + padding * (padding * (row_count + 16 * feature_count) <= 2**17)


def round_up_iterations(max_iter: int) -> int:
    """Buckets the length of a per-iteration history.

    Args:
        max_iter: The maximum number of iterations.

    Returns:
        A power of two that is at least 1,024 and greater than `max_iter`.
    """
    return max(2 ** int(max_iter).bit_length(), 1024)

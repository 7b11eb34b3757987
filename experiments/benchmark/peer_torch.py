"""Times PyTorch's fused attention over keys that the batch shares."""

from typing import Any

import torch

from experiments.benchmark.measure import HEAD_COUNT, HEAD_SIZE, dispatch_case, time_calls


def time_attention(keys: int, rows: int, targets: int) -> dict[str, Any]:
    """Times the forward and backward passes.

    All rows' queries form one sequence, so that the keys are not copied for each row.

    Args:
        keys: The number of keys.
        rows: The batch size.
        targets: The number of queries in each row.

    Returns:
        The statistics of `time_calls`, PyTorch's version and its thread count.
    """
    inputs = [
        torch.randn(1, HEAD_COUNT, length, HEAD_SIZE, requires_grad=True)
        for length in (rows * targets, keys, keys)
    ]
    cotangent = torch.randn_like(inputs[0])

    def run_both_passes() -> None:
        output = torch.nn.functional.scaled_dot_product_attention(*inputs)
        torch.autograd.grad(output, inputs, cotangent)

    return {
        **time_calls(run_both_passes),
        "version": torch.__version__,
        "threads": torch.get_num_threads(),
    }


if __name__ == "__main__":
    dispatch_case({"attention": time_attention})

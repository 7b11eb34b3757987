"""Rejects a training step that does not fit in memory, and finds a batch size that does."""

import math
from collections.abc import Callable

import jax

from neural_assistant import hardware
from neural_assistant.config import Config
from neural_assistant.errors import InputError


def measure_program_bytes(lowered: jax.stages.Lowered) -> float:
    """Compiles a program and returns the bytes that it needs on each device."""
    try:
        with hardware.report_out_of_memory("a GPU's autotuner could not allocate the operands"):
            analysis = lowered.compile().memory_analysis()
    except hardware.OutOfMemoryError:
        return math.inf
    assert analysis is not None
    buffer_bytes = (
        analysis.argument_size_in_bytes
        + analysis.output_size_in_bytes
        - analysis.alias_size_in_bytes
    )
    return buffer_bytes + analysis.temp_size_in_bytes


def check_memory(
    config: Config,
    shards_kb: bool,
    required_bytes: float,
    limit_bytes: int,
    measure_step: Callable[[int], float],
) -> None:
    """Checks that a training step fits on each device.

    Args:
        config: The run's settings.
        shards_kb: Whether the network shards the KB, which determines the advice.
        required_bytes: What the step needs with `config.batch_size`.
        limit_bytes: What a device has.
        measure_step: Maps a smaller batch size to the bytes that it needs.

    Raises:
        InputError: If the step does not fit. The message gives a batch size that does, if any.
    """
    if required_bytes <= limit_bytes:
        return
    amount = (
        f"{required_bytes / 1e9:.3g} GB" if math.isfinite(required_bytes) else "too much memory"
    )
    cause = (
        f"a training step with batch_size={config.batch_size} needs {amount} on each device, "
        f"and the limit is {limit_bytes / 1e9:.3g} GB"
    )
    batch_size = config.batch_size
    while batch_size > 1:
        ratio = max(min(0.9 * limit_bytes / required_bytes, 0.5), 1 / 64)
        batch_size = max(int(batch_size * ratio), 1)
        if (required_bytes := measure_step(batch_size)) <= limit_bytes:
            raise InputError(f"{cause}; batch_size={batch_size} fits")
    remedy = "a smaller width, max_history or KB"
    if shards_kb and config.kb_mode == "all":
        remedy = f"kb_samples=512, more devices on the KB axis of mesh, or {remedy}"
    raise InputError(f"{cause}; batch_size=1 does not fit either, so use {remedy}")

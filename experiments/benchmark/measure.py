"""Timing and dispatch for all cases. The peers import this module, so it supports Python 3.7."""

from __future__ import annotations

import json
import resource
import statistics
import sys
import time
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

# The shapes of a training step, and of its attention.
BATCH_SIZE, HISTORY_LENGTH, TARGET_LENGTH, VOCAB_SIZE = 32, 128, 24, 8192
PHRASE_LENGTHS = (3, 2, 3)  # Tokens in the subject, relation and object.
HEAD_COUNT, HEAD_SIZE = 4, 32


class Job(NamedTuple):
    """A row of the accelerator's results, and the function that compiles or checks its case."""

    description: dict[str, Any]
    run: Callable[[], Any]


def time_call(function: Callable[[], Any]) -> float:
    """Times one call.

    Args:
        function: A blocking function with no arguments.

    Returns:
        The wall-clock time in seconds.
    """
    start_time = time.perf_counter()
    function()
    return time.perf_counter() - start_time


def time_calls(function: Callable[[], Any], min_seconds: float = 3.0) -> dict[str, Any]:
    """Times a warm-up call, and then repeated calls.

    Args:
        function: A blocking function with no arguments.
        min_seconds: Calls repeat until their total time, without the warm-up, reaches this.

    Returns:
        Statistics of the repeated calls, with the median in `seconds`, and the warm-up's time in
        `first_seconds`.
    """
    warmup_seconds = time_call(function)
    durations: list[float] = []
    cpu_start_time = time.process_time()
    while sum(durations) < min_seconds:
        durations.append(time_call(function))
    return {
        "seconds": statistics.median(durations),
        "fastest": min(durations),
        "slowest": max(durations),
        "repeats": len(durations),
        "busy_cores": (time.process_time() - cpu_start_time) / sum(durations),
        "first_seconds": warmup_seconds,
    }


def dispatch_case(cases: Mapping[str, Callable[..., dict[str, Any]]]) -> None:
    """Runs the case in `sys.argv`, and prints its result and peak memory as one line of JSON.

    Args:
        cases: The function of each case, by the name that result files store. `sys.argv` holds
            that name and a JSON object of keyword arguments.
    """
    name, arguments = sys.argv[1:]
    result = cases[name](**json.loads(arguments))
    bytes_per_unit = 1 if sys.platform == "darwin" else 1024
    scopes = resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN
    peak_bytes = max(resource.getrusage(scope).ru_maxrss for scope in scopes) * bytes_per_unit
    print(json.dumps({**result, "peak_gb": peak_bytes / 1e9}))

"""Memory, memory maps and latency of a process that loads many assistants and KBs. Linux only.

    python -m experiments.benchmark.long_lived [--workdir=RUN] [--count=300]

`assistants` loads an assistant for each KB size. `appends` keeps one, and adds a row before each
reply. `evictions` gives each assistant a KB with a new set of columns, so each needs new programs.
"""

import functools
import gc
import json
import pathlib
from typing import Any

import jax
import numpy as np
import psutil
from absl import app, flags

from experiments.benchmark.measure import time_call
from neural_assistant import Assistant, KnowledgeBase
from neural_assistant.compilation import clear_programs

_WORKDIR = flags.DEFINE_string(
    "workdir", None, "A run or export; the default is the bundled model."
)
_COUNT = flags.DEFINE_integer("count", 300, "Number of KB sizes.", lower_bound=1)
_ROWS = flags.DEFINE_integer("rows", 1, "The initial KB size in `appends`.", lower_bound=1)
_PARTS = flags.DEFINE_list("parts", "assistants,appends", "Of assistants, appends and evictions.")

_HISTORY = ["What is the phone number of Otter Lodge?"]
_SAMPLE_COUNT = 10  # Readings of the memory in each part.
_compilation_seconds: list[float] = []


def _record_compilation(event: str, duration_secs: float, **_: Any) -> None:
    if event == "/jax/core/compile/backend_compile_duration":
        _compilation_seconds.append(duration_secs)


def _build_kb(row_count: int, extra_column_count: int = 0) -> KnowledgeBase:
    rows = [
        {
            "name": f"Inn {index}" if index else "Otter Lodge",
            "area": ("north", "south", "east")[index % 3],
            "phone": f"01632 96{index:04}",
            "stars": 1 + index % 5,
            "parking": ("yes", "no")[index % 2],
            **{f"note {column}": "quiet" for column in range(extra_column_count)},
        }
        for index in range(row_count)
    ]
    return KnowledgeBase({"hotel": rows})


def _read_memory() -> dict[str, int]:
    gc.collect()
    return {
        "resident_mb": psutil.Process().memory_info().rss // 10**6,
        "memory_maps": len(pathlib.Path("/proc/self/maps").read_text().splitlines()),
    }


def measure_assistants(workdir: str | None, count: int, vary_columns: bool) -> dict[str, Any]:
    """Loads `count` assistants, each with a larger KB and one reply, and samples the memory."""
    samples, start = [], len(_compilation_seconds)
    for size in range(1, count + 1):
        kb = _build_kb(5, extra_column_count=size) if vary_columns else _build_kb(size)
        Assistant.load(workdir, kb).reply(_HISTORY)
        if size == 1 or size % -(-count // _SAMPLE_COUNT) == 0:
            compilations = len(_compilation_seconds) - start
            samples.append({"assistants": size, "compilations": compilations, **_read_memory()})
    return {"samples": samples}


def measure_appends(workdir: str | None, initial_rows: int, count: int) -> dict[str, Any]:
    """Times the first reply after each added row against the second, and the KB's assignment."""
    assistant = Assistant.load(workdir, _build_kb(initial_rows))
    assistant.reply(_HISTORY)
    timings, compiling_seconds = [], {}
    for row_count in range(initial_rows + 1, initial_rows + count + 1):
        kb, start = _build_kb(row_count), len(_compilation_seconds)
        assignment = time_call(functools.partial(setattr, assistant, "kb", kb))
        first, warm = (time_call(lambda: assistant.reply(_HISTORY)) for _ in range(2))
        timings.append((assignment, first, warm))
        if len(_compilation_seconds) > start:
            compiling_seconds[row_count] = round(first, 2)
    assignments, firsts, warms = np.transpose(timings)
    return {
        "initial_rows": initial_rows,
        "median_warm_seconds": np.median(warms).round(4),
        "median_ratio": np.median(firsts / warms).round(2),
        "ratios_above_3": int((firsts > 3 * warms).sum()),
        "median_ratio_with_assignment": np.median((assignments + firsts) / warms).round(2),
        "seconds_of_row_counts_that_compiled": compiling_seconds,
        **_read_memory(),
    }


def main(_: list[str]) -> None:
    jax.monitoring.register_event_duration_secs_listener(_record_compilation)
    workdir, count = _WORKDIR.value, _COUNT.value
    parts = {
        "assistants": lambda: measure_assistants(workdir, count, vary_columns=False),
        "appends": lambda: measure_appends(workdir, _ROWS.value, count),
        "evictions": lambda: measure_assistants(workdir, count, vary_columns=True),
    }
    if unknown := set(_PARTS.value) - parts.keys():
        raise app.UsageError(f"parts must be among {', '.join(parts)}; got {min(unknown)!r}")
    for name in _PARTS.value:
        clear_programs()  # Or one part would compile another's buckets.
        print(json.dumps({"part": name, "count": count, **parts[name]()}), flush=True)


if __name__ == "__main__":
    app.run(main)

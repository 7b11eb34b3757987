"""Compares the assistant's speed with Tensor2Tensor, PyTorch and dense JAX attention.

python -m experiments.benchmark --tensor2tensor=PYTHON37 --torch=PYTHON --workdir=RUN --data_dir=DIR

python -m experiments.benchmark --parts=accelerator

The first command runs each case in a separate process. The second requires one GPU or TPU.
"""

import json
import os
import pathlib
import signal
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from typing import Any, NamedTuple

from absl import app, flags

from experiments.benchmark import plot
from experiments.benchmark.measure import BATCH_SIZE, HEAD_COUNT, HEAD_SIZE, TARGET_LENGTH
from neural_assistant.sweeps import provenance

_TENSOR2TENSOR = flags.DEFINE_string(
    "tensor2tensor", None, "A Python 3.7 executable with Tensor2Tensor."
)
_TORCH = flags.DEFINE_string("torch", None, "A Python executable with PyTorch.")
_BASELINE = flags.DEFINE_string("baseline", None, "A checkout of another version to time.")
_WORKDIR = flags.DEFINE_string(
    "workdir", None, "A run of `paper`, to time in addition to the bundled model."
)
_DATA_DIR = flags.DEFINE_string("data_dir", None, "The MultiWOZ directory.")
_PARTS = flags.DEFINE_list(
    "parts",
    "attention,step,multiwoz,scale,waits,shapes",
    "The groups of cases to time, or only accelerator.",
)
_ROUNDS = flags.DEFINE_integer(
    "rounds", 3, "Processes per system in the attention and multiwoz parts.", lower_bound=1
)
_OUT = flags.DEFINE_string("out", None, "The output JSON file. Default: the committed result.")
_SMALL = flags.DEFINE_bool(
    "small", False, "With accelerator: small shapes, which run on any device."
)

_WHOLE_KB_SIZE, _KB_SAMPLES = 28_483, 512
_PROJECT, _DENSE = "neural-assistant", "dense JAX"
_ROOT = pathlib.Path(__file__).parents[2]
_EXCLUDED_VARIABLES = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")  # These can slow NumPy.


class Case(NamedTuple):
    """One measurement, run as `python -m experiments.benchmark.<module> <name> <arguments>`."""

    system: str
    python: str | None  # None if a required executable or path was not given.
    module: str
    name: str
    arguments: dict[str, Any]


def _build_case(
    name: str, module: str = "kernels", system: str = _PROJECT, **arguments: Any
) -> Case:
    return Case(system, sys.executable, module, name, arguments)


def _build_tensor2tensor_case(triples: int, padded_length: int = 30) -> Case:
    system = f"Tensor2Tensor, triples of {padded_length} tokens"
    arguments = {"triples": triples, "padded": padded_length}
    return Case(system, _TENSOR2TENSOR.value, "peer_tensor2tensor", "step", arguments)


def _build_attention_cases(
    keys: int, rows: int = BATCH_SIZE, targets: int = TARGET_LENGTH
) -> list[Case]:
    shape = {"keys": keys, "rows": rows, "targets": targets}
    torch_case = Case("PyTorch", _TORCH.value, "peer_torch", "attention", shape)
    return [_build_case("attention", "kernels", _PROJECT, **shape), torch_case]


def _list_cases(part: str) -> Iterator[Case]:
    """Yields compared cases consecutively, so that drift in machine speed affects them equally."""
    if part == "attention":
        yield from _build_attention_cases(_WHOLE_KB_SIZE) * _ROUNDS.value
    elif part == "step":
        yield from (_build_case("step", triples=100), _build_tensor2tensor_case(100))
        yield from (
            _build_case("step", triples=5000),
            _build_tensor2tensor_case(5000),
            _build_case("step", triples=5000),
        )
        yield from (
            _build_tensor2tensor_case(5000, padded_length=12),
            _build_tensor2tensor_case(100, padded_length=12),
        )
    elif part == "multiwoz":
        current = _build_case("train", "multiwoz")
        baseline = current._replace(system="baseline", python=_BASELINE.value and current.python)
        sampled = _build_case("train", "multiwoz", kb_samples=_KB_SAMPLES)
        for case in (baseline, current, sampled) * _ROUNDS.value:
            yield case if _DATA_DIR.value else case._replace(python=None)
    elif part == "shapes":
        for shape in ((_WHOLE_KB_SIZE, 6, 17), (9973, 64, 41), (2000,), (100_000,)):
            yield from _build_attention_cases(*shape)
        for keys in (2000, _WHOLE_KB_SIZE):
            arguments = {"keys": keys, "rows": BATCH_SIZE, "targets": TARGET_LENGTH, "dense": True}
            yield _build_case("attention", "kernels", _DENSE, **arguments)
    elif part == "scale":
        yield from (
            _build_case("step", triples=size) for size in (_WHOLE_KB_SIZE, 250_000, 1_000_000)
        )
    elif part == "waits":
        yield _build_case("help_text", "latency")
        bundled = [_build_case(name, "latency", bundled=True) for name in ("chat", "evaluate")]
        trained = [_build_case(name, "latency") for name in ("chat", "evaluate", "preparation")]
        for case in bundled + trained:
            has_inputs = _DATA_DIR.value and (_WORKDIR.value or case in bundled)
            yield case if has_inputs else case._replace(python=None)
    else:
        raise app.UsageError(
            f"parts must be among {_PARTS.default}, or only accelerator; got {part!r}"
        )


def _get_paths(case: Case) -> dict[str, str | None]:
    """Returns the arguments that are local paths, which the result file omits."""
    if case.module == "multiwoz":
        checkout = str(_ROOT) if case.system == _PROJECT else _BASELINE.value
        return {"checkout": checkout, "data_dir": _DATA_DIR.value}
    if case.module == "latency" and case.name != "help_text":
        return {"workdir": _WORKDIR.value, "data_dir": _DATA_DIR.value}
    return {}


def run_case(case: Case, cache_directory: str, **paths: str | None) -> dict[str, Any]:
    """Runs a case in a subprocess.

    Args:
        case: The case to run.
        cache_directory: The directory of JAX's compilation cache.
        **paths: Additional arguments of the case.

    Returns:
        The measurements, or a `failure`: "missing", "out of memory" or the last line of stderr.
    """
    if case.python is None:
        return {"failure": "missing"}
    environment = {
        name: value for name, value in os.environ.items() if name not in _EXCLUDED_VARIABLES
    }
    environment |= {"JAX_COMPILATION_CACHE_DIR": cache_directory, "PYTHONPATH": str(_ROOT)}
    module, arguments = f"experiments.benchmark.{case.module}", json.dumps(case.arguments | paths)
    command = [case.python, "-m", module, case.name, arguments]
    try:
        process = subprocess.run(command, env=environment, capture_output=True, text=True)
    except FileNotFoundError:
        return {"failure": "missing"}
    if process.returncode == 0:
        return json.loads(process.stdout.splitlines()[-1])
    out_of_memory_markers = ("MemoryError", "RESOURCE_EXHAUSTED", "ResourceExhausted", "bad_alloc")
    if process.returncode == -signal.SIGKILL or any(
        marker in process.stderr for marker in out_of_memory_markers
    ):
        return {"failure": "out of memory"}
    if "ModuleNotFoundError" in process.stderr:
        return {"failure": "missing"}
    return {"failure": process.stderr.strip().rpartition("\n")[2] or f"exit {process.returncode}"}


def summarize_runs(runs: list[tuple[Case, dict[str, Any]]]) -> list[dict[str, Any]]:
    """Aggregates the processes of each case.

    Args:
        runs: The case and result of each process.

    Returns:
        A row per distinct case, with the median time and the peak memory, or the first failure.
    """
    peak_gflops = max(result.get("gflops", 0) for _, result in runs)
    rows = []
    for case in {repr(case): case for case, _ in runs}.values():
        results = [result for other, result in runs if other == case]
        row = {"who": case.system, "case": case.name, "arguments": case.arguments}
        if failures := [result for result in results if "failure" in result]:
            rows.append(row | failures[0])
            continue
        seconds = statistics.median(result["seconds"] for result in results)
        row |= {"seconds": seconds, "peak_gb": max(result["peak_gb"] for result in results)}
        if case.name == "attention" and peak_gflops:
            # A fused kernel has two forward and five backward products; dense has one fewer.
            score_count = HEAD_COUNT * case.arguments["rows"] * case.arguments["targets"]
            product_count = 6 if case.system == _DENSE else 7
            flop_count = product_count * 2 * HEAD_SIZE * score_count * case.arguments["keys"]
            row["share_of_matrix_rate"] = flop_count / seconds / 1e9 / peak_gflops
        rows.append(row | {"processes": results})
    return rows


def main(_: list[str]) -> None:
    if _PARTS.value == ["accelerator"]:
        # PyTorch uses the same GPU, so JAX must not reserve most of its memory.
        os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
        from experiments.benchmark import accelerator

        accelerator.run_benchmark(_OUT.value, _DATA_DIR.value, _SMALL.value)
        return
    cases = [
        _build_case("matrix_rate"),
        *(case for part in _PARTS.value for case in _list_cases(part)),
    ]
    output_file, runs = pathlib.Path(_OUT.value or _ROOT / "experiments/results/benchmark.json"), []
    host = provenance.describe_host()
    # The cache starts empty, so the first process of each shape includes compilation.
    with tempfile.TemporaryDirectory() as cache_directory:
        for case in cases:
            result = run_case(case, cache_directory, **_get_paths(case))
            summary = result.get("failure") or "{seconds:.3f} s, {peak_gb:.2f} GB".format(**result)
            print(f"{case.system}: {case.name} {case.arguments}: {summary}", flush=True)
            runs.append((case, result))
            rows = summarize_runs(runs)
            output_file.write_text(json.dumps({**host, "rows": rows}, indent=1) + "\n")
            plot.save_plot(rows, output_file.with_suffix(".png"))


if __name__ == "__main__":
    app.run(main)

"""Checks and times all cases on one GPU or TPU. They compile concurrently and run sequentially."""

import json
import pathlib
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from experiments.benchmark import accelerator_attention, accelerator_clustering, accelerator_models
from experiments.benchmark.measure import Job, time_calls
from experiments.report import pages
from experiments.report.accelerator import RESULT_FILE, build_report
from neural_assistant import hardware, runtime
from neural_assistant.sweeps import provenance

MAX_RELATIVE_ERROR = 1e-2


def _run_job(job: Job) -> tuple[dict[str, Any], Any]:
    """Returns the job's row and output. A missing or unsupported peer gets a `failure` and None."""
    try:
        return job.description, job.run()
    except Exception as error:
        cause = f"{type(error).__name__}: {error}".partition("\n")[0][:160]
        return job.description | {"failure": cause}, None


def _time_case(description: dict[str, Any], call: Any) -> dict[str, Any]:
    if call is None:
        return description
    result, repeat_count = time_calls(call, min_seconds=0.25), description["repeats"]
    times = {name: result[name] / repeat_count for name in ("seconds", "fastest", "slowest")}
    return description | times


def measure_accelerator(data_dir: str | None, small: bool) -> dict[str, Any]:
    """Runs the accuracy checks, and times attention, the models and clustering.

    Args:
        data_dir: The MultiWOZ directory, or None to use a synthetic town.
        small: Whether to use the small shapes, which run on any device.

    Returns:
        The content of the result file: provenance, the corpus's description and a row per case.
    """
    start_time = time.monotonic()
    # No other thread may use the device while PyTorch captures a CUDA graph.
    torch_cases = list(map(_run_job, accelerator_attention.list_torch_cases(small)))
    corpus = accelerator_models.load_benchmark_corpus(data_dir, small)
    with ThreadPoolExecutor(runtime.count_cores()) as pool:
        clustering = pool.submit(accelerator_clustering.prepare_cases, small)
        models = pool.map(_run_job, accelerator_models.list_model_cases(corpus, small))
        checks = pool.map(_run_job, accelerator_attention.list_checks(small))
        attention = pool.map(_run_job, accelerator_attention.list_jax_cases(small))
    rows = [row if error is None else row | {"error": error} for row, error in checks]
    rows += [
        _time_case(*case) for case in (*attention, *torch_cases, *models, *clustering.result())
    ]
    return provenance.describe_environment() | {
        "corpus": corpus.name,
        "synthetic": corpus.synthetic,
        "triples": len(corpus.kb),
        "total_seconds": round(time.monotonic() - start_time),
        "rows": rows,
    }


def run_benchmark(output_file: str | None, data_dir: str | None, small: bool) -> None:
    """Measures the accelerator, prints the report, and exits with an error if a check fails.

    Args:
        output_file: The JSON file to write. If None and `small` is false, the committed result
            and the tables in docs/speed.md are replaced.
        data_dir: The MultiWOZ directory, or None to use a synthetic town.
        small: Whether to use the small shapes, which run on any device.
    """
    if not (small or hardware.get_target_device().is_accelerator):
        sys.exit(
            "--parts=accelerator requires a GPU or TPU, and JAX found none; --small runs on a CPU"
        )
    result = measure_accelerator(data_dir, small)
    print(report := build_report(result))
    for row in result["rows"]:
        if "failure" in row:
            print("{case}, {who}, {shape}: {failure}".format(**row), file=sys.stderr)
    if output_file or not small:
        path = pathlib.Path(output_file or RESULT_FILE)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(result, indent=1) + "\n")
    if not (output_file or small):
        pages.update_pages({"accelerator": report})
    checks = [row for row in result["rows"] if row["case"] == "check"]
    failed_systems = {row["who"] for row in checks if not row.get("error", 1) <= MAX_RELATIVE_ERROR}
    if failed_systems:
        sys.exit(
            f"attention implementations {sorted(failed_systems)} raised an exception or exceeded "
            f"a relative error of {MAX_RELATIVE_ERROR} against float32"
        )

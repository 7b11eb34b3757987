"""Times the whole-KB training step on MultiWOZ, from the log of any version's `train` command."""

import json
import os
import pathlib
import statistics
import subprocess
import sys
import tempfile
from typing import Any

from experiments.benchmark.measure import dispatch_case

_STEP_COUNT, _LOG_INTERVAL = 42, 2  # The first logging interval is a warm-up, and is excluded.


def time_training(checkout: str, data_dir: str, kb_samples: int = 0) -> dict[str, Any]:
    """Times `train`. Every version and setting samples the same batches, so times are comparable.

    Args:
        checkout: The root directory of the version to run.
        data_dir: The MultiWOZ directory.
        kb_samples: The value of `--kb_samples`, or 0 to omit the flag.

    Returns:
        The mean step time in `seconds`, and each logging interval's in `windows`.
    """
    with tempfile.TemporaryDirectory() as workdir:
        command = [sys.executable, "-m", "neural_assistant", "train", "--preset=paper"]
        command += [f"--data_dir={pathlib.Path(data_dir).resolve()}", f"--workdir={workdir}"]
        command += [f"--steps={_STEP_COUNT}", f"--log_every={_LOG_INTERVAL}", "--dev_turns=16"]
        command += [f"--kb_samples={kb_samples}"] if kb_samples else []
        subprocess.run(command, cwd=checkout, env=os.environ | {"PYTHONPATH": "."}, check=True)
        rows = map(json.loads, pathlib.Path(workdir, "metrics.jsonl").read_text().splitlines())
    _, *step_times = (row["step_seconds"] for row in rows if row["split"] == "train")
    return {"seconds": statistics.fmean(step_times), "windows": step_times}


if __name__ == "__main__":
    dispatch_case({"train": time_training})

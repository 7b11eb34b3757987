"""Fits one estimator of spherecluster 0.1.7. `peers` runs this file in Python 3.7.

`python original.py DIRECTORY` reads job.json and X.npz in DIRECTORY, and writes fit.npz there.
"""

import json
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp

import spherecluster


def _record_durations(function: Any, durations: list) -> Any:
    def call_timed(*args: Any, **kwargs: Any) -> Any:
        start = time.perf_counter()
        result = function(*args, **kwargs)
        durations.append(time.perf_counter() - start)
        return result

    return call_timed


def main(job_directory: Path) -> None:
    job = json.loads((job_directory / "job.json").read_text())
    X = (
        sp.load_npz(job_directory / "X.npz")
        if job["sparse"]
        else np.load(job_directory / "X.npz")["X"]
    )
    np.random.seed(job["params"].get("random_state"))  # Its mixture draws from the global state.
    model = getattr(spherecluster, job["estimator"])(**job["params"])
    fit_durations: list = []
    step_durations: list = []
    mixture_module = sys.modules["spherecluster.von_mises_fisher_mixture"]
    for name in ("_expectation", "_maximization"):
        setattr(
            mixture_module, name, _record_durations(getattr(mixture_module, name), step_durations)
        )
    _record_durations(model.fit, fit_durations)(X)
    np.savez(
        job_directory / "fit.npz",
        seconds=sum(fit_durations),
        em_seconds=sum(step_durations),
        centers=model.cluster_centers_,
        labels=model.labels_,
    )


if __name__ == "__main__":
    main(Path(sys.argv[1]))

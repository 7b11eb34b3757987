"""Peak memory of a whole process that fits a million synthetic rows.

    python -m experiments.clustering_memory

Linux only; about two minutes on two cores. Expect less than twice the data plus 1 GB.
"""

import multiprocessing
import resource
from typing import Any

import numpy as np
import rich
import scipy.sparse as sp
from absl import app, flags

from experiments.clustering import data, files
from spherecluster import SphericalKMeans, VonMisesFisherMixture

_OUT = flags.DEFINE_string("out", "experiments/results/clustering_memory.json", "Result file.")
_ROW_COUNT = 1_000_000
_ENTRIES_PER_ROW = 50


def _measure_peak_memory(model: Any, layout: str) -> dict[str, float]:
    if layout == "dense":
        X: Any = data.generate_rows(_ROW_COUNT, 256, model.n_clusters, 1)
        data_bytes = X.nbytes
    else:
        rng = np.random.default_rng(0)
        columns = rng.integers(400, size=(_ROW_COUNT, _ENTRIES_PER_ROW), dtype=np.int32)
        columns += 400 * np.arange(_ENTRIES_PER_ROW, dtype=np.int32)
        row_starts = np.arange(_ROW_COUNT + 1, dtype=np.int32) * _ENTRIES_PER_ROW
        X = sp.csr_array((rng.random(columns.size, np.float32), columns.ravel(), row_starts))
        data_bytes = X.data.nbytes + X.indices.nbytes + X.indptr.nbytes
    model.fit(X)
    peak_bytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    return {"data_gb": round(data_bytes / 1e9, 2), "peak_gb": round(peak_bytes / 1e9, 2)}


def main(_: list[str]) -> None:
    files.check_output_flag(_OUT.value)
    # Memory does not grow with iterations, or with starts, which are sequential at this size.
    settings: dict[str, Any] = {"n_init": 2, "max_iter": 1, "random_state": 0}
    cases = {
        "k-means, dense": (SphericalKMeans(200, **settings), "dense"),
        "mixture, dense": (VonMisesFisherMixture(200, **settings), "dense"),
        "k-means, sparse": (SphericalKMeans(20, **settings), "sparse"),
    }
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        results = {name: pool.apply(_measure_peak_memory, case) for name, case in cases.items()}
    files.write_results(_OUT.value, {"data": "synthetic", "rows": _ROW_COUNT, "cases": results})
    rich.print(results)


if __name__ == "__main__":
    app.run(main)

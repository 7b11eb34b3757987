"""Memory and memory maps of one process that fits 300 different shapes.

    python -m experiments.clustering_shapes

Linux only; about ten minutes on one core. Every fifth shape has a new number of features, which
needs new programs; the others differ in rows, clusters and max_iter. The fits rotate through the
estimators, dense and sparse. Expect memory and maps to be level once the program cache is full.
"""

import time
import warnings
from pathlib import Path
from typing import Any

import jax
import psutil
import scipy.sparse as sp
from absl import app, flags
from sklearn.exceptions import ConvergenceWarning

from experiments.clustering import data, files
from spherecluster import MiniBatchSphericalKMeans, SphericalKMeans, VonMisesFisherMixture

_OUT = flags.DEFINE_string("out", "experiments/results/clustering_shapes.json", "Result file.")
_SHAPE_COUNT = flags.DEFINE_integer("shape_count", 300, "The number of shapes to fit.")
_SHAPES_PER_FEATURE_COUNT = 5
_SAMPLE_INTERVAL = 20  # One rotation through `_CASES`.
_COMPILE_EVENT = "/jax/core/compile/backend_compile_duration"
_CASES = (
    (SphericalKMeans, False),
    (MiniBatchSphericalKMeans, False),
    (VonMisesFisherMixture, False),
    (SphericalKMeans, True),
)


def _fit_shape(index: int) -> None:
    group, variant = divmod(index, _SHAPES_PER_FEATURE_COUNT)
    estimator, is_sparse = _CASES[group % len(_CASES)]
    n_clusters = 3 if estimator is MiniBatchSphericalKMeans else 2 + variant
    X: Any = data.generate_rows(520 + index, 20 + group, n_clusters, 1)
    X = sp.csr_array(X * (X > 0)) if is_sparse else X
    estimator(n_clusters, n_init=1, max_iter=2 + variant, random_state=0).fit(X).predict(X)


def main(_: list[str]) -> None:
    files.check_output_flag(_OUT.value)
    warnings.simplefilter("ignore", ConvergenceWarning)
    events: list[str] = []

    def record_compilation(event: str, duration_secs: float, **_: Any) -> None:
        if event == _COMPILE_EVENT:
            events.append(event)

    jax.monitoring.register_event_duration_secs_listener(record_compilation)
    samples = []
    for shape_count in range(1, _SHAPE_COUNT.value + 1):
        _fit_shape(shape_count - 1)
        if shape_count % _SAMPLE_INTERVAL == 0:
            samples.append(
                {
                    "shapes": shape_count,
                    "compilations": len(events),
                    "memory_maps": len(Path("/proc/self/maps").read_text().splitlines()),
                    "resident_mb": psutil.Process().memory_info().rss // 10**6,
                    "cpu_seconds": round(time.process_time()),
                }
            )
            print(samples[-1], flush=True)
    files.write_results(
        _OUT.value, {"data": "synthetic", "jax": jax.__version__, "samples": samples}
    )


if __name__ == "__main__":
    app.run(main)

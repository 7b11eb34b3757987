"""Times whole fits beside faiss, scikit-learn and the original spherecluster.

    python -m experiments.clustering_benchmark --data_dir=DIR --original_python=PYTHON37

Needs faiss-cpu and an idle machine, and takes about seven minutes on two cores. `--cases` and
`--peers` run a part of it and keep the stored results of the rest. The dense inputs are synthetic.
"""

import dataclasses
import functools
import platform
import time
from collections.abc import Callable
from importlib import metadata
from pathlib import Path
from typing import Any

import faiss
import jax
import joblib
import numpy as np
import rich
import scipy.sparse as sp
from absl import app, flags
from rich.table import Table
from sklearn.cluster import KMeans

from experiments.clustering import data, files, peers
from spherecluster import SphericalKMeans, VonMisesFisherMixture

_FAISS_ITERATIONS = 25  # Its default limit. From given centres, it gets our iteration count.
_REPEAT_SECONDS = 1.5


@dataclasses.dataclass(frozen=True)
class Case:
    synthetic: tuple[int, int, int, float] | None = None  # Rows, features, clusters and noise.
    n_init: int = 10
    given_iterations: int | None = None  # If set, the max_iter of fits from the same centres.
    with_original: bool = False  # At its default of ten starts.


CASES = {
    "small": Case((1000, 3, 5, 0.5), with_original=True),
    "low-dimensional": Case((200_000, 3, 10, 0.5)),
    "high-dimensional": Case((5000, 4096, 20, 6), n_init=1),
    "large, separate": Case((100_000, 256, 200, 1), n_init=1),
    "large, overlapping": Case((100_000, 256, 200, 3), n_init=1),
    "given centres, separate": Case((100_000, 256, 200, 1), 1, given_iterations=300),
    "given centres, overlapping": Case((100_000, 256, 200, 3), 1, given_iterations=300),
    "15 iterations, overlapping": Case((100_000, 256, 200, 3), 1, given_iterations=15),
    "15 iterations, no clusters": Case((100_000, 256, 200, 1e3), 1, given_iterations=15),
    **{name: Case(with_original=True) for name in data.DOCUMENT_SETS},
}
_CASES = flags.DEFINE_multi_enum("cases", [*CASES, "mixture"], [*CASES, "mixture"], "Cases to run.")
_PEERS = flags.DEFINE_list("peers", "faiss,scikit-learn", "The libraries to time again.")
_OUT = flags.DEFINE_string("out", "experiments/results/clustering_benchmark.json", "Result file.")


def _time_once(fit: Callable[[], Any]) -> tuple[float, Any]:
    time.sleep(0.1)  # The previous library's threads busy-wait briefly before they sleep.
    start = time.perf_counter()
    result = fit()
    return time.perf_counter() - start, result


def _time_fastest(fit: Callable[[], Any]) -> tuple[float, Any]:
    """Returns the minimum time of up to five runs, and its result. A slow fit runs once."""
    runs = [_time_once(fit)]
    while len(runs) < 5 and sum(seconds for seconds, _ in runs) < _REPEAT_SECONDS:
        runs.append(_time_once(fit))
    return min(runs, key=lambda run: run[0])


def _fit_faiss(X: np.ndarray, n_clusters: int, case: Case, n_iter: int) -> np.ndarray:
    model = faiss.Kmeans(
        X.shape[1],
        n_clusters,
        niter=n_iter if case.given_iterations else _FAISS_ITERATIONS,
        nredo=case.n_init,
        spherical=True,
        max_points_per_centroid=len(X),
    )
    model.train(X, init_centroids=X[:n_clusters] if case.given_iterations else None)
    return model.centroids


def _time_kmeans(name: str, case: Case) -> dict[str, Any]:
    if case.synthetic:
        X, n_clusters = data.generate_rows(*case.synthetic), case.synthetic[2]
    else:
        X, classes = data.load_documents(peers.DATA_DIR.value, name)
        n_clusters = len(np.unique(classes))
    settings: dict[str, Any] = {"n_clusters": n_clusters, "n_init": case.n_init, "random_state": 0}
    if case.given_iterations:
        settings |= {"init": X[:n_clusters], "max_iter": case.given_iterations, "tol": 0}

    def summarize_fit(seconds: float, centers: np.ndarray) -> dict[str, float]:
        objective = data.compute_objective(X, centers)
        return {"seconds": round(float(seconds), 4), "objective": round(objective, 2)}

    model = SphericalKMeans(**settings)

    def fit_spherecluster() -> np.ndarray:
        return model.fit(X).cluster_centers_

    jax.clear_caches()
    first_seconds, _ = _time_once(fit_spherecluster)
    fits = {"spherecluster": summarize_fit(*_time_fastest(fit_spherecluster))}
    if "scikit-learn" in _PEERS.value:
        fits["scikit-learn"] = summarize_fit(
            *_time_fastest(lambda: KMeans(**settings).fit(X).cluster_centers_)
        )
    if "faiss" in _PEERS.value and not sp.issparse(X):
        fits["faiss"] = summarize_fit(
            *_time_fastest(lambda: _fit_faiss(X, n_clusters, case, model.n_iter_))
        )
    if case.with_original:
        original = peers.fit_original("SphericalKMeans", X, n_clusters=n_clusters, random_state=0)
        fits["original"] = summarize_fit(original["seconds"].item(), original["centers"])
    return {
        "data": "synthetic" if case.synthetic else "tf-idf of documents",
        "shape": [*X.shape, n_clusters],
        "n_init": case.n_init,
        "n_iter": model.n_iter_,
        "compile_seconds": round(first_seconds - fits["spherecluster"]["seconds"], 2),
        "fits": fits,
    }


def _time_mixture() -> dict[str, Any]:
    """Times one soft EM iteration; ours is the difference of two fits with unequal max_iter."""
    X = data.generate_rows(100_000, 256, 200, 3)
    settings: dict[str, Any] = {"n_clusters": 200, "n_init": 1, "init": "random", "random_state": 0}
    runs = []
    for max_iter in (1, 7):
        model = VonMisesFisherMixture(max_iter=max_iter, tol=0, **settings)
        model.fit(X)  # Compiles.
        runs.append((_time_fastest(functools.partial(model.fit, X))[0], model.n_iter_))
    (short_seconds, short_iterations), (long_seconds, long_iterations) = runs
    original = peers.fit_original("VonMisesFisherMixture", X, max_iter=1, **settings)
    return {
        "data": "synthetic",
        "shape": [*X.shape, 200],
        "fits": {
            "spherecluster": {
                "seconds": round(
                    (long_seconds - short_seconds) / (long_iterations - short_iterations), 4
                )
            },
            "original": {"seconds": round(original["em_seconds"].item(), 2)},
        },
    }


def _print_table(cases: dict[str, Any]) -> None:
    table = Table("Case", "Library", "Seconds", "Times ours", "Objective")
    for name, case in cases.items():
        for library, fit in case["fits"].items():
            ratio = fit["seconds"] / case["fits"]["spherecluster"]["seconds"]
            cells = f"{fit['seconds']:.3f}", f"{ratio:.1f}", str(fit.get("objective", ""))
            table.add_row(name, library, *cells)
        table.add_section()
    rich.print(table)


def _read_stored_cases(path: Path) -> dict[str, Any]:
    results = files.read_json(path) if path.exists() else {"cases": {}}
    if not isinstance(results, dict) or not isinstance(results.get("cases"), dict):
        raise app.UsageError(f"--out={path} exists, and is not a result file of this script")
    return results["cases"]


def main(_: list[str]) -> None:
    files.check_output_flag(_OUT.value, *peers.list_input_files())
    cases = _read_stored_cases(Path(_OUT.value))
    machine = {"processor": platform.machine(), "cores": joblib.cpu_count()}
    versions = {name: metadata.version(name) for name in ("jax", "scikit-learn", "faiss-cpu")}
    for name in _CASES.value:
        case = _time_mixture() if name == "mixture" else _time_kmeans(name, CASES[name])
        cases[name] = case | {"fits": cases.get(name, {}).get("fits", {}) | case["fits"]}
        files.write_results(_OUT.value, {"machine": machine, "versions": versions, "cases": cases})
    _print_table({name: cases[name] for name in _CASES.value})


if __name__ == "__main__":
    flags.mark_flag_as_required("original_python")
    app.run(main)

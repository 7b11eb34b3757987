"""The clustering experiments' input flags, and their calls to spherecluster 0.1.7."""

import json
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import joblib
import numpy as np
import scipy.sparse as sp
from absl import flags

from experiments.clustering import data

DATA_DIR = flags.DEFINE_string("data_dir", "data", "The directory that contains clustering/*.npz.")
ORIGINAL_PYTHON = flags.DEFINE_string(
    "original_python", None, "A Python 3.7 with spherecluster 0.1.7 and scikit-learn 0.20.4."
)
_CACHE_DIR = flags.DEFINE_string(
    "cache_dir", None, "Caches the original's fits and their times, which take minutes."
)


def list_input_files() -> list[str | Path | None]:
    """Lists the files that the input flags name.

    Returns:
        The document sets, the original's interpreter, and the files in `--cache_dir`.
    """
    documents = [data.get_documents_path(DATA_DIR.value, name) for name in data.DOCUMENT_SETS]
    cached = Path(_CACHE_DIR.value, "joblib").rglob("*") if _CACHE_DIR.value else ()
    return [*documents, ORIGINAL_PYTHON.value, *cached]


def fit_original(estimator: str, X: Any, **params: Any) -> dict[str, np.ndarray]:
    """Fits an estimator of spherecluster 0.1.7 in `--original_python`.

    Args:
        estimator: The class name.
        X: Dense or sparse rows.
        **params: The constructor's arguments.

    Returns:
        The fit's `centers`, `labels` and `seconds`, and the `em_seconds` of its E- and M-steps.
    """
    run_cached = joblib.Memory(_CACHE_DIR.value, verbose=0).cache(
        _run_original, ignore=["python", "X"]
    )
    contents = (X.data, X.indices, X.indptr) if sp.issparse(X) else X
    return run_cached(ORIGINAL_PYTHON.value, X, joblib.hash(contents), estimator, params)


def _run_original(
    python: str, X: Any, digest: str, estimator: str, params: dict
) -> dict[str, np.ndarray]:
    with tempfile.TemporaryDirectory() as name:
        job_directory = Path(name)
        job = {"estimator": estimator, "params": params, "sparse": sp.issparse(X)}
        (job_directory / "job.json").write_text(json.dumps(job))
        if sp.issparse(X):
            sp.save_npz(job_directory / "X.npz", sp.csr_matrix(X), compressed=False)
        else:
            np.savez(job_directory / "X.npz", X=X)
        script = Path(__file__).with_name("original.py")
        subprocess.run([python, "-W", "ignore", script, job_directory], check=True)
        return dict(np.load(job_directory / "fit.npz"))

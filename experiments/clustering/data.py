"""Inputs and the objective shared by the clustering experiments."""

from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp
from jaxtyping import Float, Int
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.preprocessing import normalize

DOCUMENT_SETS = ("classic3", "k1b", "re0", "la1")


def get_documents_path(data_dir: str | Path, name: str) -> Path:
    """Locates a document set.

    Args:
        data_dir: The directory that contains clustering/.
        name: A member of `DOCUMENT_SETS`.

    Returns:
        The path of its term counts and labels.
    """
    return Path(data_dir) / "clustering" / f"{name}.npz"


def load_documents(
    data_dir: str | Path, name: str, plain_idf: bool = False
) -> tuple[sp.csr_matrix, Int[np.ndarray, " N"]]:
    """Loads a document set as tf-idf rows.

    Args:
        data_dir: The directory that contains clustering/.
        name: A member of `DOCUMENT_SETS`.
        plain_idf: Whether the idf is log(n / df) instead of scikit-learn's default.

    Returns:
        The rows and their class labels.
    """
    file = np.load(get_documents_path(data_dir, name))
    counts = sp.csr_matrix((file["data"], file["indices"], file["indptr"]), shape=file["shape"])
    tfidf = TfidfTransformer(smooth_idf=not plain_idf).fit(counts)
    tfidf.idf_ -= plain_idf
    return tfidf.transform(counts), file["labels"]


def generate_rows(
    row_count: int, dim: int, n_clusters: int, noise: float
) -> Float[np.ndarray, "N D"]:
    """Generates clusters: standard normal centres plus normal noise.

    Args:
        row_count: The number of rows.
        dim: The number of features.
        n_clusters: The number of centres.
        noise: The noise's standard deviation.

    Returns:
        Unit rows in float32.
    """
    rng = np.random.default_rng(2005)
    centers = rng.standard_normal((n_clusters, dim), dtype=np.float32)
    X = rng.standard_normal((row_count, dim), dtype=np.float32)
    X *= noise
    for chunk in np.array_split(X, 1 + X.size // 2**22):
        chunk += centers[rng.integers(n_clusters, size=len(chunk))]
    return normalize(X, copy=False)


def compute_objective(X: Any, centers: Float[np.ndarray, "K D"]) -> float:
    """Computes the spherical k-means objective in float64.

    Args:
        X: Dense or sparse rows.
        centers: The centres, of any length.

    Returns:
        The sum over rows of 2 (1 - cos) to the nearest centre.
    """
    directions = normalize(centers.astype(np.float64)).T
    chunks = (X[i : i + 8192].astype(np.float64) for i in range(0, X.shape[0], 8192))
    return float(sum(2 * (1 - (normalize(chunk) @ directions).max(1)).sum() for chunk in chunks))

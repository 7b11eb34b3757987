"""Objective and NMI on four document sets, beside the original spherecluster, over five seeds.

    python -m experiments.clustering_documents --data_dir=DIR --original_python=PYTHON37

Takes about ten minutes on two cores, nearly all of it in the original. Expect a lower mean
k-means objective than the original's on every set.
"""

import numpy as np
import rich
from absl import app, flags
from rich.table import Table
from sklearn.metrics import normalized_mutual_info_score

from experiments.clustering import data, files, peers
from spherecluster import SphericalKMeans, VonMisesFisherMixture

_OUT = flags.DEFINE_string("out", "experiments/results/clustering_documents.json", "Result file.")
_SEEDS = range(5)


def _score_algorithms(name: str) -> dict[str, dict[str, list[float]]]:
    """Returns, for each algorithm and seed, the k-means objective of its centres and the NMI."""
    X, classes = data.load_documents(peers.DATA_DIR.value, name)
    n_clusters = len(np.unique(classes))
    scores: dict[str, dict[str, list[float]]] = {}
    for seed in _SEEDS:
        settings = {"n_clusters": n_clusters, "random_state": seed}
        original = peers.fit_original("SphericalKMeans", X, **settings)
        fits = {"original k-means": (original["centers"], original["labels"])}
        for algorithm, model in {
            "k-means": SphericalKMeans(),
            "soft mixture": VonMisesFisherMixture(),
            "hard mixture": VonMisesFisherMixture(posterior_type="hard"),
        }.items():
            model.set_params(**settings).fit(X)
            fits[algorithm] = model.cluster_centers_, model.labels_
        for algorithm, (centers, labels) in fits.items():
            row = scores.setdefault(algorithm, {"objective": [], "nmi": []})
            row["objective"].append(round(data.compute_objective(X, centers), 3))
            row["nmi"].append(round(normalized_mutual_info_score(classes, labels), 4))
    return scores


def main(_: list[str]) -> None:
    files.check_output_flag(_OUT.value, *peers.list_input_files())
    results = {name: _score_algorithms(name) for name in data.DOCUMENT_SETS}
    files.write_results(_OUT.value, results)
    table = Table("Mean objective / NMI", *results)
    for algorithm in next(iter(results.values())):
        rows = (scores[algorithm] for scores in results.values())
        cells = (f"{np.mean(row['objective']):.2f} / {np.mean(row['nmi']):.3f}" for row in rows)
        table.add_row(algorithm, *cells)
    rich.print(table)


if __name__ == "__main__":
    flags.mark_flag_as_required("original_python")
    app.run(main)

from unittest.mock import Mock

import numpy as np
import pytest
from sklearn.metrics import adjusted_rand_score
from sklearn.preprocessing import normalize

from spherecluster import MiniBatchSphericalKMeans, SphericalKMeans
from spherecluster.core import ingest


def test_centres_are_running_weighted_means(planted):
    X, labels = planted
    weights = np.random.default_rng(0).uniform(0.5, 2, len(X))
    model = MiniBatchSphericalKMeans(3, init=np.eye(3))
    for start in range(4):
        model.partial_fit(X[start::4], sample_weight=weights[start::4])
    sums = (np.eye(3)[labels].T * weights) @ X
    np.testing.assert_allclose(model.cluster_centers_, normalize(sums), atol=1e-12)
    assert model.n_steps_ == 4


def test_stream_sorted_by_cluster_recovers_every_cluster(planted):
    X, labels = planted
    model = MiniBatchSphericalKMeans(3, random_state=0)
    for batch in np.split(X, 6):
        model.partial_fit(batch)
    model.partial_fit(X[:1])
    assert adjusted_rand_score(labels, model.predict(X)) == 1


def test_inertia_is_close_to_full_kmeans(scattered):
    full = SphericalKMeans(3, random_state=0).fit(scattered)
    model = MiniBatchSphericalKMeans(3, batch_size=60, random_state=0).fit(scattered)
    assert model.inertia_ == pytest.approx(-model.score(scattered))
    assert model.inertia_ < 1.1 * full.inertia_


def test_fit_reads_a_memory_map_one_batch_at_a_time(planted, tmp_path, monkeypatch):
    np.save(tmp_path / "X.npy", planted[0])
    X, build_rows = np.load(tmp_path / "X.npy", mmap_mode="r"), Mock(wraps=ingest.build_rows)
    monkeypatch.setattr(ingest, "build_rows", build_rows)
    model = MiniBatchSphericalKMeans(3, batch_size=50, random_state=0).fit(X)
    assert max(len(call.args[0]) for call in build_rows.call_args_list) == 50
    assert adjusted_rand_score(planted[1], model.labels_) == 1

"""The clustering programs compile for H100s and lower for TPUs, on a machine with neither."""

import functools
import re
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental.pallas import mosaic_gpu as plgpu
from jax.sharding import Mesh, NamedSharding

from spherecluster import kmeans, minibatch, mixture, seeding
from spherecluster.accelerator import hopper
from spherecluster.core import sharding
from spherecluster.core.rows import DenseRows

ROW_COUNT, DIM, CLUSTER_COUNT = 2**17, 128, 1024


def build_arguments(devices, target=None):
    """Returns abstract rows, centres and a mixture on a mesh of `devices`."""
    mesh = Mesh(np.array(devices), tuple(sharding.BY_ROW))

    def build_array(spec, *shape):
        return jax.ShapeDtypeStruct(shape, jnp.float32, sharding=NamedSharding(mesh, spec))

    values = build_array(sharding.BY_ROW, ROW_COUNT, DIM)
    weights = build_array(sharding.BY_ROW, ROW_COUNT)
    rows = DenseRows(values, weights, DIM, mesh, target or sharding.get_target(mesh))
    centers = build_array(sharding.REPLICATED, CLUSTER_COUNT, DIM)
    per_cluster = build_array(sharding.REPLICATED, CLUSTER_COUNT)
    return rows, centers, mixture.Mixture(centers, per_cluster, per_cluster)


def extract_step(program, loop_count):
    """Returns the HLO of the convergence loop's body, and of every computation that it calls.

    That is the last of a chain of nested loops with run-time bounds: one for EM, two for k-means.
    """
    computations = dict(re.findall(r"^(?:ENTRY )?(%\S+) \((.*?)^}", program, re.M | re.S))

    def find_called(name):
        called = set(re.findall(r"%[\w.-]+", computations[name])) & computations.keys()
        return {name}.union(*map(find_called, called))

    loops = [line for line in program.splitlines() if " while(" in line]
    bodies = [
        re.search(r"body=(%[\w.-]+)", line)[1] for line in loops if "known_trip_count" not in line
    ]
    assert len(bodies) == loop_count
    return "".join(computations[name] for name in min(map(find_called, bodies), key=len))


def build_fit(name, rows, centers, start):
    if name == "kmeans":
        return jax.jit(kmeans.fit_kmeans), rows, centers
    return jax.jit(functools.partial(mixture.fit_mixture, hard=name == "hard EM")), rows, start


@pytest.mark.parametrize(
    ("name", "device_count", "uses_kernel"),
    [("kmeans", 1, False), ("kmeans", 8, True), ("soft EM", 8, False)],
)
def test_fit_compiles_for_h100s_with_a_resident_step(
    get_h100_devices, assert_device_resident, monkeypatch, name, device_count, uses_kernel
):
    monkeypatch.setenv("SPHERECLUSTER_HOPPER_KERNEL", str(int(uses_kernel)))
    function, *arguments = build_fit(name, *build_arguments(get_h100_devices(device_count)))
    with jax.enable_x64(True):  # As the estimators call it.
        program = function.lower(*arguments).compile().as_text()
    step = extract_step(program, loop_count=2 if name == "kmeans" else 1)
    assert_device_resident(SimpleNamespace(as_text=lambda: step))
    assert ("f16" if name == "kmeans" else "exponential") in step
    assert ("mosaic_gpu" in step) == uses_kernel
    assert ("all-reduce" in step) == (device_count > 1)


def lower_for_tpu(function, *arguments):
    with jax.enable_x64(True):
        return function.trace(*arguments).lower(lowering_platforms=("tpu",)).as_text()


def find_float64_types(program):
    return set(re.findall(r"tensor<(?:\d+x)*f64>", program))


@pytest.mark.parametrize("name", ["kmeans", "soft EM", "hard EM"])
def test_fit_lowers_for_tpu_without_float64(name):
    on_tpu, on_gpu = (
        lower_for_tpu(*build_fit(name, *build_arguments(jax.devices(), target)))
        for target in ("tpu", "gpu")
    )
    assert find_float64_types(on_gpu) and not find_float64_types(on_tpu)
    assert "callback" not in on_tpu


def test_seeding_and_prediction_lower_for_tpu_without_float64():
    def run_all(rows, centers, start):
        key = jax.random.key(0)
        running = minibatch.RunningCenters(centers, start.weights)
        return (
            seeding.kmeans_plus_plus(rows, key, n_clusters=CLUSTER_COUNT),
            minibatch.update_centers(rows, running, key),
            kmeans.nearest_centers(rows, centers),
            mixture.start_mixture(rows, centers),
            mixture.assign(rows, start),
        )

    program = lower_for_tpu(jax.jit(run_all), *build_arguments(jax.devices(), "tpu"))
    assert "bf16" in program and not find_float64_types(program)


@pytest.mark.parametrize(("row_count", "dim", "cluster_count"), [(250, 100, 400), (128, 256, 200)])
def test_interpreted_hopper_kernel_equals_numpy(row_count, dim, cluster_count):
    rng = np.random.default_rng(0)
    values, centers = (
        (rng.normal(size=(count, dim)) / dim**0.5).astype(np.float16)
        for count in (row_count, cluster_count)
    )
    with plgpu.force_gpu_interpret_mode(plgpu.InterpretGPUParams()):
        labels, scores = hopper.rank_centers(jnp.asarray(values), jnp.asarray(centers))
    expected = values.astype(np.float64) @ centers.astype(np.float64).T
    np.testing.assert_array_equal(np.stack(labels, 1), np.argsort(-expected)[:, :2])
    np.testing.assert_allclose(np.stack(scores, 1), -np.sort(-expected)[:, :3], atol=1e-5)

"""K-means and the mixture on an accelerator, beside flash-kmeans and plain JAX.

Every case runs the same number of iterations from the same centres. A "fit" starts from float32
rows in host memory and ends with the centres and labels there. An "iteration" case starts from
rows on the device, so its time includes each implementation's setup, divided over the iterations.
"""

import functools
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from sklearn.exceptions import ConvergenceWarning

from spherecluster import SphericalKMeans, VonMisesFisherMixture, as_rows, kmeans

SHAPES = (100_000, 256, 200), (1_000_000, 128, 1024)  # Rows, features and clusters.
SMALL_SHAPES = ((2_000, 32, 40),)
ITERATIONS = 12

_EVALUATED_ROWS = 50_000

# A case's name, and a blocking call that returns the centres and the iterations it completed.
_Cases = Iterator[tuple[str, Callable[[], tuple[Any, Any]]]]


def generate_rows(row_count: int, dim: int, cluster_count: int) -> np.ndarray:
    """Returns unit rows in clusters that overlap, so that no fit converges early."""
    rng = np.random.default_rng(0)
    means = rng.standard_normal((cluster_count, dim), np.float32) / 3
    x = rng.standard_normal((row_count, dim), np.float32)
    x += means[rng.integers(cluster_count, size=row_count)]
    x /= np.sqrt(np.einsum("nd,nd->n", x, x))[:, None]
    return x


def _build_project_cases(x: np.ndarray, start: np.ndarray) -> _Cases:
    def fit_estimator(estimator: type) -> tuple[Any, Any]:
        model = estimator(len(start), init=start, n_init=1, max_iter=ITERATIONS, tol=0).fit(x)
        return model.cluster_centers_, model.n_iter_

    rows, centers = as_rows(x), jnp.asarray(start)

    def run_iterations() -> tuple[Any, Any]:
        with jax.enable_x64(True):  # As the estimator calls it.
            fit = kmeans.fit_kmeans(rows, centers, max_iter=ITERATIONS, tol=0.0, refine=False)
        return jax.block_until_ready((fit.centers, fit.n_iter))

    yield "kmeans fit", functools.partial(fit_estimator, SphericalKMeans)
    yield "kmeans iteration", run_iterations
    yield "mixture fit", functools.partial(fit_estimator, VonMisesFisherMixture)


def _build_flash_cases(x: np.ndarray, start: np.ndarray) -> _Cases:
    """Yields flash-kmeans's cosine k-means on float16 rows, the dtype of its own benchmarks."""
    try:
        import torch
        from flash_kmeans import batch_kmeans_Cosine
    except ImportError:
        return
    if not torch.cuda.is_available():
        return

    def upload_arrays() -> list[Any]:
        return [torch.from_numpy(array).cuda().half()[None] for array in (x, start)]

    def run_lloyd(rows: Any, centers: Any) -> Any:
        return batch_kmeans_Cosine(rows, len(start), ITERATIONS, tol=0.0, init_centroids=centers)

    def fit_from_host() -> tuple[Any, Any]:
        labels, centers, iteration_count = run_lloyd(*upload_arrays())
        labels.cpu()
        return centers[0].cpu(), iteration_count

    device_arrays = upload_arrays()

    def run_iterations() -> tuple[Any, Any]:
        _, centers, iteration_count = run_lloyd(*device_arrays)
        torch.cuda.synchronize()
        return centers[0], iteration_count

    yield "kmeans fit", fit_from_host
    yield "kmeans iteration", run_iterations


@jax.jit
def _run_plain_lloyd(x: jax.Array, centers: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Lloyd's iteration with float16 scores that are not rechecked."""
    x /= jnp.linalg.norm(x, axis=1, keepdims=True)
    x_half = x.astype(jnp.float16)

    def run_iteration(_: Any, state: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        labels = (x_half @ state[0].astype(jnp.float16).T).argmax(1)
        sums = jax.ops.segment_sum(x, labels, len(centers))
        lengths = jnp.linalg.norm(sums, axis=1, keepdims=True)
        return jnp.where(lengths > 0, sums / lengths, state[0]), labels

    return jax.lax.fori_loop(0, ITERATIONS, run_iteration, (centers, jnp.zeros(len(x), int)))


def _build_plain_cases(x: np.ndarray, start: np.ndarray) -> _Cases:
    device_arrays = jax.device_put((x, start))

    def run_iterations() -> tuple[Any, Any]:
        return jax.block_until_ready(_run_plain_lloyd(*device_arrays))[0], ITERATIONS

    def fit_from_host() -> tuple[Any, Any]:
        return jax.device_get(_run_plain_lloyd(*jax.device_put((x, start))))[0], ITERATIONS

    yield "kmeans fit", fit_from_host
    yield "kmeans iteration", run_iterations


_BUILDERS = {
    "neural-assistant": _build_project_cases,
    "flash-kmeans": _build_flash_cases,
    "plain JAX": _build_plain_cases,
}


def _compute_mean_cosine(x: np.ndarray, centers: Any) -> float:
    centers = np.array(centers.tolist(), np.float32)  # From NumPy, JAX or PyTorch.
    centers /= np.linalg.norm(centers, axis=1, keepdims=True)
    return float((x[:_EVALUATED_ROWS] @ centers.T).max(1).mean())


def prepare_cases(small: bool) -> list[tuple[dict, Callable[[], object]]]:
    """Returns a description and a blocking call for each case, compiled and warmed up."""

    def build_cases(shape: tuple[int, int, int]) -> list[tuple[dict, Callable, np.ndarray]]:
        x, name = generate_rows(*shape), "{:,} x {}, k={}".format(*shape)
        return [
            ({"case": case, "who": system, "shape": name}, call, x)
            for system, builder in _BUILDERS.items()
            for case, call in builder(x, x[: shape[2]].copy())
        ]

    def warm_up(description: dict, call: Callable, x: np.ndarray) -> None:
        centers, iteration_count = call()
        is_iteration = description["case"] == "kmeans iteration"
        description["repeats"] = int(iteration_count) if is_iteration else 1
        description["mean_cosine"] = round(_compute_mean_cosine(x, centers), 5)

    # The mixture stops at max_iter by design.
    warnings.filterwarnings("ignore", "EM was still gaining more than tol=0 ", ConvergenceWarning)
    cases = [case for shape in (SMALL_SHAPES if small else SHAPES) for case in build_cases(shape)]
    with ThreadPoolExecutor(len(cases)) as pool:  # XLA compiles the programs concurrently.
        futures = [pool.submit(warm_up, *c) for c in cases if c[0]["who"] != "flash-kmeans"]
        for case in cases:
            if case[0]["who"] == "flash-kmeans":
                warm_up(*case)
        for future in futures:
            future.result()
    return [(description, call) for description, call, _ in cases]

"""Four CPU devices, a shared compilation cache, seeded property tests, and the real data."""

import gc
import os
import pathlib

import hypothesis
import jax
import pytest

if jax.__version_info__ < (0, 11) and "XLA_FLAGS" not in os.environ:
    # The tests are mostly compilation, and XLA's older CPU code generator takes a third less time.
    os.environ["XLA_FLAGS"] = "--xla_cpu_use_fusion_emitters=false"
# Tracing allocates many objects and records many tracebacks. These save a tenth of the time.
gc.set_threshold(100_000, 20, 100)
jax.config.update("jax_traceback_in_locations_limit", 0)
jax.config.update("jax_platforms", os.environ.get("NEURAL_ASSISTANT_TEST_PLATFORM", "cpu"))
jax.config.update("jax_num_cpu_devices", 4)
hypothesis.settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=50, database=None
)
hypothesis.settings.load_profile("seeded")


def pytest_collection_modifyitems(items):
    """Runs the two longest tests first, so that no worker is left alone with one at the end."""
    items.sort(
        key=lambda item: not item.name.startswith(("test_sweep_notebook", "test_the_tutorial"))
    )


@pytest.fixture(scope="session", autouse=True)
def share_compilation_cache(tmp_path_factory, worker_id):
    """One cache for all workers and their subprocesses, which is empty at the start of a run."""
    root = tmp_path_factory.getbasetemp()
    directory = str((root if worker_id == "master" else root.parent) / "xla")
    jax.config.update(
        "jax_compilation_cache_dir", os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", directory)
    )
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.2)


@pytest.fixture(scope="session")
def real_data():
    directory = os.environ.get("NEURAL_ASSISTANT_TEST_DATA")
    if not directory:
        pytest.skip("NEURAL_ASSISTANT_TEST_DATA is not set")
    return pathlib.Path(directory).resolve()


@pytest.fixture
def quick_compiles(monkeypatch):
    """For tiny models, whose tests are nearly all compilation: this halves it."""
    monkeypatch.setenv("JAX_DISABLE_MOST_OPTIMIZATIONS", "1")
    jax.config.update("jax_disable_most_optimizations", True)
    yield
    jax.config.update("jax_disable_most_optimizations", False)

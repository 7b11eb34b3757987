"""Scoped float64, which leaves JAX's global settings unchanged."""

import contextlib
import functools
import os
from collections.abc import Callable, Iterator
from typing import Any, Literal, ParamSpec, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

P = ParamSpec("P")
T = TypeVar("T")
AnyArray = jax.Array | np.ndarray
Target = Literal["cpu", "gpu", "hopper", "tpu"]  # The device kind that a program is compiled for.

# Accelerators otherwise round float32 products to 10 bits or fewer, which misassigns rows.
matmul = functools.partial(jnp.matmul, precision=jax.lax.Precision.HIGHEST)


def get_target(device: Any) -> Target:
    """Classifies a device.

    Args:
        device: A JAX device.

    Returns:
        Its kind. A Hopper GPU is "hopper" only with SPHERECLUSTER_HOPPER_KERNEL=1 and jax 0.11.2 or
        later, and is otherwise "gpu".
    """
    if device.platform in ("cpu", "tpu"):
        return device.platform
    is_hopper = getattr(device, "compute_capability", None) == "9.0"
    is_enabled = os.environ.get("SPHERECLUSTER_HOPPER_KERNEL") == "1"
    return "hopper" if is_hopper and is_enabled and jax.__version_info__ >= (0, 11, 2) else "gpu"


@contextlib.contextmanager
def _allow_float64() -> Iterator[None]:
    """Enables float64. A TPU has none, so there the arrays outside a mesh are put on the CPU."""
    is_tpu = jax.default_backend() == "tpu"
    with jax.enable_x64(True), jax.default_device("cpu") if is_tpu else contextlib.nullcontext():
        yield


def get_accumulator_dtype() -> np.dtype:
    """Selects the dtype of sums over rows and of concentrations.

    Returns:
        float64 if it is enabled in the current context, and otherwise float32.
    """
    return jax.dtypes.canonicalize_dtype(np.float64)


def enable_float64(function: Callable[P, T]) -> Callable[P, T]:
    """Decorates a function to run with float64 enabled, in the calling thread only.

    Args:
        function: Any function.

    Returns:
        The decorated function.
    """

    @functools.wraps(function)
    def call_function(*args: P.args, **kwargs: P.kwargs) -> T:
        with _allow_float64():
            return function(*args, **kwargs)

    return call_function


def preserve_numpy_precision(function: Callable[..., Any]) -> Callable[..., Any]:
    """Decorates a JAX function so that NumPy and Python arguments give NumPy results in float64.

    Args:
        function: A function that returns one array.

    Returns:
        The decorated function. A call with any JAX array or tracer follows JAX's precision rules.
    """

    @functools.wraps(function)
    def call_function(*args: Any, **kwargs: Any) -> Any:
        if any(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves((args, kwargs))):
            return function(*args, **kwargs)
        with _allow_float64(), jax.core.eval_context():
            return np.array(function(*args, **kwargs))[()]

    return call_function

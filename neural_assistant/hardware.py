"""Properties of the device that a program is being compiled for."""

import contextlib
import functools
import pathlib
import re
from collections.abc import Iterator
from typing import NamedTuple

import jax
import jax.numpy as jnp
import psutil
from jax.typing import DTypeLike

from neural_assistant.errors import InputError

_HOPPER_KINDS = re.compile(r"\bG?H[128]00\b|\bH20\b")
_BFLOAT16_CPU_FLAGS = {"avx512_bf16", "amx_bf16"}


class Device(NamedTuple):
    """The type of a device, which selects kernels and batch sizes."""

    platform: str  # "cpu", "gpu" or "tpu".
    kind: str  # For example "NVIDIA H100 80GB HBM3".

    @property
    def is_accelerator(self) -> bool:
        return self.platform != "cpu"

    @property
    def is_hopper(self) -> bool:
        return self.platform == "gpu" and bool(_HOPPER_KINDS.search(self.kind))


def get_target_device(mesh: jax.sharding.Mesh | None = None) -> Device:
    """Returns the device of `mesh`, else of the enclosing `shard_map`, else the default backend's.

    The default backend can differ from the mesh's, as in ahead-of-time compilation.
    """
    abstract_mesh = mesh.abstract_mesh if mesh else jax.sharding.get_abstract_mesh()
    device = abstract_mesh.abstract_device or jax.devices()[0]
    return Device(device.platform, device.device_kind)


def resolve_product_dtype(precision: str, device: Device | None = None) -> DTypeLike:
    """Resolves `Config.precision` to the dtype of the inputs of matrix products.

    Args:
        precision: "float32", "bfloat16", or "auto" for bfloat16 where the hardware supports it.
        device: The default is `get_target_device()`.
    """
    if precision != "auto":
        return jnp.dtype(precision)
    device = device or get_target_device()
    has_bfloat16 = device.is_accelerator or _has_bfloat16_cpu()
    return jnp.dtype(jnp.bfloat16 if has_bfloat16 else jnp.float32)


@functools.cache
def _has_bfloat16_cpu() -> bool:
    cpuinfo = pathlib.Path("/proc/cpuinfo")
    return cpuinfo.exists() and not _BFLOAT16_CPU_FLAGS.isdisjoint(cpuinfo.read_text().split())


def get_memory_limit(mesh: jax.sharding.Mesh) -> int:
    """Returns the bytes available to each device. CPU devices share their host's memory."""
    if statistics := mesh.local_devices[0].memory_stats():
        return statistics["bytes_limit"]
    return psutil.virtual_memory().total // len(mesh.local_devices)


class OutOfMemoryError(InputError):
    """A program needs more memory than its device has."""


@contextlib.contextmanager
def report_out_of_memory(message: str) -> Iterator[None]:
    """Replaces an allocation failure in the block with `OutOfMemoryError(message)`."""
    try:
        yield
    except (jax.errors.JaxRuntimeError, MemoryError) as error:
        if isinstance(error, MemoryError) or "RESOURCE_EXHAUSTED" in str(error):
            raise OutOfMemoryError(message) from error
        raise

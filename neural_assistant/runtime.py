"""Process-wide settings for speed. Commands apply them; importing the library never does."""

import ctypes
import ipaddress
import os
import pathlib
import platform
import re
import signal
import threading
from typing import Any

import jax

from neural_assistant.errors import InputError

_MAX_CPU_DEVICES = 8
_M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -4, -8  # From glibc's malloc.h.


def configure() -> None:
    """Call before JAX's first computation. Settings in the environment take precedence."""
    if platform.libc_ver()[0] == "glibc":
        # XLA allocates a step's scratch memory anew each time. Unless malloc keeps it, page
        # faults take a quarter of the step.
        for option, value in ((_M_TRIM_THRESHOLD, -1), (_M_MMAP_MAX, 0), (_M_ARENA_MAX, 1)):
            ctypes.CDLL(None).mallopt(option, value)

    flags = _read_xla_flags()
    if "JAX_NUM_CPU_DEVICES" not in os.environ and "host_platform_device_count" not in flags:
        # A device for each core is faster than XLA's threads within each small operation.
        jax.config.update("jax_num_cpu_devices", min(count_cores(), _MAX_CPU_DEVICES))
    # XLA aborts when one CPU device waits 40 s for another, as after Ctrl-Z or a laptop's sleep.
    timeout_flag = "--xla_cpu_collective_call_terminate_timeout_seconds=604800"
    os.environ["XLA_FLAGS"] = f"{timeout_flag} {flags}"

    if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        cache = pathlib.Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser()
        jax.config.update("jax_compilation_cache_dir", str(cache / "neural-assistant" / "xla"))


def _read_xla_flags() -> str:
    """Returns the user's XLA flags. As in XLA, a value that starts with no dash names a file."""
    value = os.environ.get("XLA_FLAGS", "")
    if not value.strip() or value.lstrip().startswith("-"):
        return value
    try:
        return os.fsdecode(pathlib.Path(value).read_bytes())
    except OSError as error:
        raise InputError(
            f"XLA_FLAGS={value!r} is neither flags nor a readable file: {error.strerror}"
        ) from error


def join(
    coordinator: str | None = None, processes: int | None = None, process: int | None = None
) -> None:
    """Makes this process one of several that train together. Call before JAX's first computation.

    Process 0 listens on `coordinator`'s port: on every interface, as JAX does, unless the host is
    a loopback address.

    Args:
        coordinator: HOST:PORT of process 0. Only "auto" lets JAX detect a cluster.
        processes: The number of processes.
        process: This process's index, from 0.
    """
    if coordinator == "auto":
        _initialize_cluster(num_processes=processes, process_id=process)
        return
    if coordinator is None or processes is None or process is None:
        raise InputError("give coordinator, processes and process together, or coordinator=auto")
    if not re.fullmatch(r".+:[0-9]+", coordinator):
        raise InputError(f"coordinator is {coordinator!r}; give HOST:PORT, or 'auto'")
    if not 0 <= process < processes:
        raise InputError(f"process is {process}; it must be from 0 to below processes={processes}")
    _initialize_cluster(
        coordinator_address=coordinator,
        num_processes=processes,
        process_id=process,
        cluster_detection_method="deactivate",
        coordinator_bind_address=coordinator if _is_loopback(coordinator) else None,
    )


def _initialize_cluster(**options: Any) -> None:
    sigterm_handler = signal.getsignal(signal.SIGTERM) or signal.SIG_DFL
    jax.distributed.initialize(**options)
    # JAX installs a handler that only records SIGTERM, so the process would ignore it.
    if threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGTERM, sigterm_handler)


def _is_loopback(address: str) -> bool:
    host = address.rpartition(":")[0].strip("[]")
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def count_cores() -> int:
    """Returns the number of CPU cores that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1

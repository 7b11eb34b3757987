"""What a result was measured with: the code, the hardware and the memory."""

import pathlib
import platform
import shutil
import subprocess
import sys
from typing import Any

import cpuinfo
import psutil


def describe_environment() -> dict[str, Any]:
    """Returns the commit, the hardware and the version of JAX."""
    import jax

    hardware = describe_host() | {
        "devices": f"{jax.device_count()} x {jax.devices()[0].device_kind}"
    }
    return {"commit": _get_commit(), "hardware": hardware, "jax": jax.__version__}


def describe_host() -> dict[str, Any]:
    """Returns the processor's name, core count and bfloat16 support, without using a device."""
    from neural_assistant.runtime import count_cores

    processor = cpuinfo.get_cpu_info()
    return {
        "processor": processor.get("brand_raw", platform.machine()),
        "cores": count_cores(),
        "bfloat16_flags": [flag for flag in processor.get("flags", ()) if "bf16" in flag],
    }


def measure_peak_memory() -> dict[str, float]:
    """Returns the peak memory of this process so far, and of any accelerator, in gigabytes."""
    import jax

    peaks = {"peak_gb": _measure_peak_resident_bytes()}
    if usage := [stats for device in jax.local_devices() if (stats := device.memory_stats())]:
        peaks["accelerator_peak_gb"] = max(stats["peak_bytes_in_use"] for stats in usage)
    return {name: round(size / 1e9, 2) for name, size in peaks.items()}


def _measure_peak_resident_bytes() -> int:
    if sys.platform == "win32":
        return psutil.Process().memory_info().peak_wset
    import resource  # Unix only.

    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit


def _get_commit() -> str | None:
    """Returns the hash, with "-dirty" if a tracked file has changed, or None outside a clone."""
    root = pathlib.Path(__file__).parents[2]
    if not (root / ".git").exists() or not shutil.which("git"):
        return None
    command = ["git", "describe", "--always", "--dirty", "--abbrev=12", "--exclude=*"]
    return subprocess.run(command, cwd=root, capture_output=True, text=True).stdout.strip() or None

"""Compile-only devices. These tests need the CUDA plugin of the `compilation` extra, but no GPU."""

import importlib.util
import re

import jax
import pytest
from jax.experimental import topologies

# A GpuTargetConfigProto of the H100 SXM. A field that is left out reads as zero.
H100_CONFIG = """
platform_name: "CUDA"
device_description_str: "NVIDIA H100 80GB HBM3"
gpu_device_info {
  cuda_compute_capability { major: 9 feature_extension: ACCELERATED_FEATURES }
  core_count: 132 fpus_per_core: 128 clock_rate_ghz: 1.98
  threads_per_warp: 32 threads_per_block_limit: 1024 threads_per_core_limit: 2048
  block_dim_limit_x: 2147483647 block_dim_limit_y: 65535 block_dim_limit_z: 65535
  registers_per_core_limit: 65536 registers_per_block_limit: 65536
  shared_memory_per_block: 49152 shared_memory_per_block_optin: 232448
  shared_memory_per_core: 233472 l2_cache_size: 52428800
  device_memory_size: 84942979072 memory_bandwidth: 3352320000000
}
"""
HOST_TRANSFER = r' (infeed|outfeed|send|recv)\(|custom_call_target="[^"]*(callback|Host)|S\(5\)'


@pytest.fixture(scope="session", autouse=True)
def require_compilation_extra():
    if jax.__version_info__ < (0, 11, 2) or not importlib.util.find_spec("jax_plugins"):
        pytest.skip("needs jax 0.11.2 and its CUDA plugin; run `make test-compilation`")


@pytest.fixture(scope="session")
def get_h100_devices():
    def get_devices(count):
        return topologies.get_topology_desc(
            platform="cuda", target_config=H100_CONFIG, topology=f"1x1x{count}"
        ).devices

    return get_devices


@pytest.fixture(scope="session")
def assert_device_resident():
    """Asserts that a compiled program has no run-time loop bound, branch or host transfer."""

    def check(compiled):
        text = compiled.as_text()
        loops = [line for line in text.splitlines() if " while(" in line]
        assert not [line[:200] for line in loops if "known_trip_count" not in line]
        assert " conditional(" not in text
        assert not re.findall(HOST_TRANSFER, text)

    return check

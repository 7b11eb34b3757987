"""Every implementation against the dense reference.

A Pallas kernel runs on its hardware if that is JAX's default device, and otherwise under its
interpreter with race detection.
"""

import contextlib
import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from neural_assistant import InputError, compute_fused_attention, hardware
from neural_assistant.nn import fused_attention
from neural_assistant.nn.reference_attention import compute_dense_attention
from neural_assistant.nn.tiled_attention import TiledAttention

HEADS = 2
DEVICES = {
    "cpu": hardware.Device("cpu", "cpu"),
    "a100": hardware.Device("gpu", "NVIDIA A100-SXM4-80GB"),
    "hopper": hardware.Device("gpu", "NVIDIA H100 80GB HBM3"),
    "tpu": hardware.Device("tpu", "TPU v5 lite"),
}
HAS_HOPPER_API = jax.__version_info__ >= (0, 11, 2)
needs_hopper_api = pytest.mark.skipif(not HAS_HOPPER_API, reason="needs jax 0.11.2")


@contextlib.contextmanager
def interpret_hopper(monkeypatch):
    from jax._src.pallas.mosaic_gpu.interpret import gpu_callbacks
    from jax.experimental.pallas import mosaic_gpu as plgpu

    from neural_assistant.nn import hopper_attention

    def multiply_add(*terms):
        """The interpreter has no wgmma with a register operand, so a plain product replaces it."""
        rights = [right[...] for _, _, right in terms]
        plgpu.commit_smem()
        return [
            total + jnp.dot(left.astype(right.dtype), right, preferred_element_type=jnp.float32)
            for (total, left, _), right in zip(terms, rights, strict=True)
        ]

    monkeypatch.setattr(hopper_attention, "_multiply_add", multiply_add)
    # Few thread blocks, so that splits are uneven and the pipeline refills its buffers.
    monkeypatch.setattr(hopper_attention, "_MULTIPROCESSORS", 2)
    with (
        record_races(monkeypatch, gpu_callbacks, "GPURaceDetectionState"),
        plgpu.force_gpu_interpret_mode(plgpu.InterpretGPUParams(detect_races=True)),
    ):
        yield


@contextlib.contextmanager
def interpret_tpu(monkeypatch):
    from jax._src.pallas.mosaic.interpret import interpret_pallas_call
    from jax.experimental.pallas import tpu as pltpu

    parameters = pltpu.InterpretParams(detect_races=True, num_cores_or_threads=2)
    with (
        record_races(monkeypatch, interpret_pallas_call, "RaceDetectionState"),
        pltpu.force_tpu_interpret_mode(parameters),
    ):
        yield


@contextlib.contextmanager
def record_races(monkeypatch, module, class_name):
    """An interpreter makes a new detector for each kernel, and only prints the races it finds."""
    detectors, make_detector = [], getattr(module, class_name)

    def record_detector(*arguments, **options):
        detectors.append(make_detector(*arguments, **options))
        return detectors[-1]

    monkeypatch.setattr(module, class_name, record_detector)
    yield
    assert len(detectors) >= 3
    assert not any(detector.races_found for detector in detectors)


@pytest.fixture(params=["tiled", "static", pytest.param("hopper", marks=needs_hopper_api), "tpu"])
def implementation(request, monkeypatch):
    name, device = request.param, hardware.get_target_device()
    interpreters = {"hopper": interpret_hopper, "tpu": interpret_tpu}
    entry = fused_attention.IMPLEMENTATIONS[name]
    if name == "static":  # Several tiles each way, as in a large problem.
        entry = entry._replace(load_kernel=lambda: TiledAttention(48, 48 * 200, dynamic=False))
    context = contextlib.nullcontext()
    if entry.find_unmet_requirement(device, jnp.bfloat16, 32):
        if device.is_accelerator:
            pytest.skip("the interpreters run on a CPU")
        context = interpreters[name](monkeypatch)
        entry = entry._replace(find_unmet_requirement=lambda *_: None)
    monkeypatch.setitem(fused_attention.IMPLEMENTATIONS, name, entry)
    with context, jax.default_matmul_precision("float32"):
        yield name


def make_case(rows, targets, key_count, head_size=32, dtype=jnp.bfloat16):
    rng = np.random.default_rng(0)

    def draw(*shape):
        return rng.standard_normal(shape, np.float32).astype(dtype).astype(np.float32)

    query_shape, key_shape = (rows, targets, HEADS, head_size), (key_count, HEADS, head_size)
    query_mask = rng.random((rows, targets)) < 0.6
    key_weights = rng.choice(np.float32([0, 1, 1, 30]), key_count)
    query_mask[0, 0], key_weights[-1] = True, 1
    return {
        "arrays": [draw(*query_shape), draw(*key_shape), draw(*key_shape)],
        "options": {"query_mask": query_mask, "key_weights": key_weights, "scale": 0.25},
        "cotangents": (draw(*query_shape), draw(*query_shape[:-1])),
    }


@functools.partial(jax.jit, static_argnums=(0, 1))
def run_both_passes(name, dtype, arrays, options, cotangents):
    def attend(queries, keys, values):
        if name == "reference":
            return tuple(compute_dense_attention(queries, keys, values, **options))
        keys, values = keys.astype(dtype), values.astype(dtype)
        return tuple(compute_fused_attention(queries, keys, values, **options, implementation=name))

    outputs, backward = jax.vjp(attend, *arrays)
    return *outputs, *backward(cotangents)


def assert_equals_reference(name, case, dtype=jnp.bfloat16, tolerance=1e-2):
    actual, expected = (run_both_passes(n, dtype, **case) for n in (name, "reference"))
    labels = "output", "log_sum_exp", "d_queries", "d_keys", "d_values"
    for label, a, b in zip(labels, map(np.float64, actual), map(np.float64, expected), strict=True):
        is_empty = b < -1e28
        np.testing.assert_allclose(a[is_empty], b[is_empty], rtol=1e-6, err_msg=label)
        error = np.linalg.norm((a - b)[~is_empty])
        assert error <= tolerance * np.linalg.norm(b[~is_empty]), label


@pytest.mark.parametrize("head_size", [32, 64])
def test_values_and_gradients_equal_the_reference(implementation, head_size):
    """No length divides into blocks, and the last blocks of queries are all padding."""
    assert_equals_reference(implementation, make_case(5, 67, 1101, head_size))


@pytest.mark.parametrize("edge", ["large scores", "leading keys masked", "no keys", "no queries"])
def test_extreme_inputs_equal_the_reference(implementation, edge):
    case = make_case(1, 7, 601)
    if edge == "large scores":  # Up to about 150, which overflows unless the maximum is tracked.
        case["options"]["scale"] = 8.0
    elif edge == "no queries":
        case["options"]["query_mask"][:] = False
    else:
        case["options"]["key_weights"][: 550 if edge == "leading keys masked" else None] = 0
    assert_equals_reference(implementation, case)


@pytest.mark.parametrize("implementation", ["tiled", "static", "tpu"], indirect=True)
def test_float32_equals_the_reference_to_rounding(implementation):
    case = make_case(3, 50, 1101, head_size=8, dtype=jnp.float32)
    assert_equals_reference(implementation, case, jnp.float32, tolerance=1e-5)


def test_the_defaults_are_those_of_jaxs_attention():
    queries, keys, values = make_case(1, 9, 21, dtype=jnp.float32)["arrays"]
    with jax.default_matmul_precision("float32"):
        actual = compute_fused_attention(queries[0], keys, values).output
        expected = jax.nn.dot_product_attention(queries[0], keys, values)
    np.testing.assert_allclose(actual, expected, atol=1e-5)


def test_an_empty_kb_gives_zeros():
    empty = jnp.zeros((0, HEADS, 8))
    output, log_sum_exp = compute_fused_attention(jnp.ones((3, HEADS, 8)), empty, empty)
    assert output.shape == (3, HEADS, 8) and not output.any()
    assert (log_sum_exp < -1e28).all()


@pytest.mark.parametrize(
    ("device", "expected"),
    [("cpu", "tiled"), ("a100", "static"), ("hopper", "static"), ("tpu", "static")],
)
def test_auto_selects_no_kernel_that_has_not_run_on_its_hardware(device, expected):
    assert (
        fused_attention.select_implementation("auto", DEVICES[device], jnp.bfloat16, 32) == expected
    )


@pytest.mark.parametrize(
    ("name", "device", "dtype", "head_size", "cause"),
    [
        ("flash", "cpu", jnp.float32, 32, "choose from auto, tiled"),
        ("hopper", "a100", jnp.bfloat16, 32, "A100.*'static'"),
        ("tpu", "cpu", jnp.float32, 32, "requires a TPU.*'tiled'"),
        pytest.param("hopper", "hopper", jnp.float32, 32, "got float32", marks=needs_hopper_api),
        pytest.param("hopper", "hopper", jnp.bfloat16, 24, "got 24", marks=needs_hopper_api),
    ],
)
def test_an_unsupported_implementation_is_refused(name, device, dtype, head_size, cause):
    with pytest.raises(InputError, match=cause):
        fused_attention.select_implementation(name, DEVICES[device], dtype, head_size)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"keys": jnp.ones((5, 3, 8))}, r"got \(4, 2, 8\), \(5, 3, 8\)"),
        ({"values": jnp.ones((5, 2, 8), jnp.float16)}, "got float32 and float16"),
        ({"key_weights": jnp.ones((4, 5))}, r"key_weights must have shape \(5,\)"),
    ],
)
def test_mismatched_arguments_are_refused(changes, cause):
    keys = jnp.ones((5, 2, 8))
    with pytest.raises(InputError, match=cause):
        compute_fused_attention(jnp.ones((4, 2, 8)), **{"keys": keys, "values": keys} | changes)

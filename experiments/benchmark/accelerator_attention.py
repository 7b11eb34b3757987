"""Checks and times attention's forward and backward passes on an accelerator, in bfloat16."""

import functools
import math
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from experiments.benchmark.measure import Job
from neural_assistant import compute_fused_attention, hardware
from neural_assistant.nn.fused_attention import IMPLEMENTATIONS, AttentionOutput
from neural_assistant.nn.reference_attention import compute_dense_attention

Shape = tuple[int, int, int, int]  # Queries, keys, heads and head size.
SHAPES = [
    (768, 28_483, 4, 32),
    (768, 5_000, 4, 32),
    (6144, 28_483, 4, 32),
    (768, 1_048_576, 4, 32),
    (2048, 102_400, 8, 64),
]
CHECKED_SHAPES = [(768, 28_483, 4, 32), (333, 5_001, 3, 64), (70, 1_234, 2, 128)]
SMALL_SHAPES = [(40, 300, 2, 32)]
_TORCH_BACKENDS = {"cuDNN in PyTorch": "CUDNN_ATTENTION", "FlashAttention": "FLASH_ATTENTION"}
_MAX_DENSE_SCORES = 2**29
_REPEAT_COUNT = 20  # Calls per dispatch, since host overhead exceeds the shortest kernel times.


def _format_shape(shape: Shape) -> str:
    return "{:,} x {:,}, {} heads of {}".format(*shape)


@functools.partial(jax.jit, static_argnums=0)
def _generate_inputs(shape: Shape) -> list[Array]:
    """Returns queries, keys, values and the output's cotangent."""
    lengths, keys = (shape[0], shape[1], shape[1], shape[0]), jax.random.split(jax.random.key(0), 4)
    return [
        jax.random.normal(key, (length, *shape[2:])).astype(jnp.bfloat16)
        for key, length in zip(keys, lengths, strict=True)
    ]


def list_implementations(head_size: int) -> list[str]:
    """Lists the attention implementations that support bfloat16 on the target device.

    Args:
        head_size: The number of features per head.

    Returns:
        Keys of `IMPLEMENTATIONS`.
    """
    arguments = hardware.get_target_device(), jnp.bfloat16, head_size
    return [
        name
        for name, implementation in IMPLEMENTATIONS.items()
        if not implementation.find_unmet_requirement(*arguments)
    ]


def _measure_error(name: str, shape: Shape) -> float:
    """Returns the largest relative error of the outputs and gradients against dense float32."""
    rng = np.random.default_rng(0)
    options: dict[str, Any] = {
        "query_mask": rng.random(shape[0]) < 0.7,
        "key_weights": rng.choice(np.array([0, 1, 1, 30], np.float32), shape[1]),
    }

    @jax.jit
    def compute_errors(inputs: list[Array], options: dict[str, Any]) -> Array:
        results, d_output = [], inputs[3].astype(jnp.float32)
        fused = functools.partial(compute_fused_attention, implementation=name)
        for attend, dtype in ((fused, jnp.bfloat16), (compute_dense_attention, jnp.float32)):
            with jax.default_matmul_precision("float32"):
                arrays = (array.astype(dtype) for array in inputs[:3])
                outputs, backward = jax.vjp(functools.partial(attend, **options), *arrays)
                gradients = backward(AttentionOutput(d_output, d_output[..., 0]))
            log_sum_exp = jnp.where(options["query_mask"][:, None], outputs.log_sum_exp, 0)
            results.append([outputs.output, log_sum_exp, *gradients])
        norm = jnp.linalg.vector_norm
        pairs = zip(*results, strict=True)
        return jnp.array([norm(actual - expected) / norm(expected) for actual, expected in pairs])

    return float(np.max(np.asarray(compute_errors(_generate_inputs(shape), options))))


def _prepare_jax_case(attend: Callable[..., Any], shape: Shape) -> Callable[[], object]:
    def run_both_passes(queries: Array, keys: Array, values: Array, d_output: Array) -> Any:
        outputs, backward = jax.vjp(attend, queries, keys, values)
        cotangents = jax.tree.map(
            lambda leaf: (d_output if leaf.ndim == 3 else d_output[..., 0]).astype(leaf.dtype),
            outputs,
        )
        return outputs, backward(cotangents)

    @jax.jit
    def run_repeats(inputs: list[Array]) -> Any:
        def run_iteration(_: int, state: Any) -> Any:
            inputs, _ = lax.optimization_barrier(state)  # Prevents loop-invariant code motion.
            return inputs, run_both_passes(*inputs)

        zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(run_both_passes, *inputs))
        return lax.fori_loop(0, _REPEAT_COUNT, run_iteration, (inputs, zeros))[1]

    inputs = _generate_inputs(shape)
    compiled = run_repeats.lower(inputs).compile()
    return lambda: jax.block_until_ready(compiled(inputs))


def _prepare_torch_case(backend: str, shape: Shape) -> Callable[[], object]:
    """Returns a blocking replay of a CUDA graph of `_REPEAT_COUNT` calls on one query sequence."""
    import torch
    from torch.nn.attention import SDPBackend, sdpa_kernel

    def run_both_passes() -> None:
        with sdpa_kernel(getattr(SDPBackend, backend)):
            output = torch.nn.functional.scaled_dot_product_attention(*inputs[:3])
        torch.autograd.grad(output, inputs[:3], inputs[3])

    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    with torch.cuda.stream(stream):
        inputs = [
            torch.randn(1, shape[2], length, shape[3], device="cuda").bfloat16().requires_grad_()
            for length in (shape[0], shape[1], shape[1], shape[0])
        ]
        run_both_passes()
    torch.cuda.synchronize()
    with torch.cuda.graph(graph, stream=stream):
        for _ in range(_REPEAT_COUNT):
            run_both_passes()

    def replay_graph() -> object:
        graph.replay()
        torch.cuda.synchronize()
        return inputs  # The graph reads these tensors, so the closure must keep them alive.

    return replay_graph


def list_checks(small: bool) -> Iterator[Job]:
    """Lists the accuracy check of each implementation and shape.

    Args:
        small: Whether to use the small shapes, which run on any device.

    Yields:
        Jobs that return the largest relative error against dense float32 attention.
    """
    for shape in SMALL_SHAPES if small else CHECKED_SHAPES:
        for name in list_implementations(shape[3]):
            description = {"case": "check", "who": name, "shape": _format_shape(shape)}
            yield Job(description, functools.partial(_measure_error, name, shape))


def list_jax_cases(small: bool) -> Iterator[Job]:
    """Lists the timing cases of this project's implementations and its JAX peers.

    Args:
        small: Whether to use the small shapes, which run on any device.

    Yields:
        Jobs that compile a case and return the function to time.
    """
    device = hardware.get_target_device()
    for shape in SMALL_SHAPES if small else SHAPES:
        functions: dict[str, Callable[..., Any]] = {
            name: functools.partial(compute_fused_attention, implementation=name)
            for name in list_implementations(shape[3])
            if name != "tiled" or not device.is_accelerator
        }
        if math.prod(shape[:3]) <= _MAX_DENSE_SCORES:
            functions["dense JAX"] = compute_dense_attention
        if device.platform == "gpu":
            functions["cuDNN in JAX"] = functools.partial(
                jax.nn.dot_product_attention, implementation="cudnn"
            )
        for system, attend in functions.items():
            prepare = functools.partial(_prepare_jax_case, attend, shape)
            yield Job(_describe_case(system, shape), prepare)


def list_torch_cases(small: bool) -> Iterator[Job]:
    """Lists the timing cases of PyTorch's backends, which require a GPU.

    Args:
        small: Whether to use the small shapes.

    Yields:
        Jobs that capture a CUDA graph and return the function to time.
    """
    if hardware.get_target_device().platform == "gpu":
        for shape in SMALL_SHAPES if small else SHAPES:
            for system, backend in _TORCH_BACKENDS.items():
                prepare = functools.partial(_prepare_torch_case, backend, shape)
                yield Job(_describe_case(system, shape), prepare)


def _describe_case(system: str, shape: Shape) -> dict[str, Any]:
    return {
        "case": "attention",
        "who": system,
        "shape": _format_shape(shape),
        "repeats": _REPEAT_COUNT,
    }

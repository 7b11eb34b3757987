"""Attention of a batch's queries over keys that the whole batch shares.

Axes: B rows, T queries of a row, M keys, H heads, K head size, Q = B * T packed queries.
"""

import functools
import importlib
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
from jax import lax
from jax.typing import DTypeLike
from jaxtyping import Array, Bool, Float

from neural_assistant import hardware
from neural_assistant.errors import InputError
from neural_assistant.nn import factored_attention
from neural_assistant.nn.kernel_inputs import (
    EMPTY_LOG_SUM_EXP,
    MASKED_SCORE,
    PADDING_LOG_SUM_EXP,
    Factorization,
    KernelCotangents,
    KernelInputs,
)
from neural_assistant.nn.tiled_attention import TiledAttention

_CPU_TILES = TiledAttention(max_queries=64, max_scores=64 * 512, dynamic=True)
_ACCELERATOR_TILES = TiledAttention(max_queries=8192, max_scores=2**25, dynamic=False)
_HOPPER_HEAD_SIZES = (32, 64, 128)
_HOPPER_MIN_JAX_VERSION = (0, 11, 2)


class AttentionOutput(NamedTuple):
    """Both fields are float32 and differentiable. Over no keys they are 0 and -1e29."""

    output: Float[Array, "... K"]
    log_sum_exp: Float[Array, "..."]


class Kernel(Protocol):
    """An implementation's two passes. `kernel_inputs` describes the contract."""

    def run_forward(self, inputs: KernelInputs) -> tuple[Array, Array]: ...
    def run_backward(
        self, inputs: KernelInputs, cotangents: KernelCotangents
    ) -> tuple[Array, Array, Array]: ...


class Implementation(NamedTuple):
    load_kernel: Callable[[], Kernel]
    # Maps the device, dtype and head size to the requirement that they fail, if any.
    find_unmet_requirement: Callable[[hardware.Device, DTypeLike, int], str | None]


def _check_hopper(device: hardware.Device, dtype: DTypeLike, head_size: int) -> str | None:
    if not device.is_hopper:
        return f"a Hopper GPU (H100 or H200); the device is {device.kind}"
    if jax.__version_info__ < _HOPPER_MIN_JAX_VERSION:
        return f"jax 0.11.2 or later; the version is {jax.__version__}"
    if dtype != jnp.bfloat16:
        return f"bfloat16 keys and values (precision=bfloat16); got {jnp.dtype(dtype).name}"
    if head_size not in _HOPPER_HEAD_SIZES:
        return f"a head size (width / heads) in {_HOPPER_HEAD_SIZES}; got {head_size}"
    return None


def _check_tpu(device: hardware.Device, dtype: DTypeLike, head_size: int) -> str | None:
    return None if device.platform == "tpu" else f"a TPU; the device is {device.kind}"


def _import_kernel(module: str) -> Callable[[], Any]:
    """Returns a lazy loader of the kernel's module, since Pallas takes a second to import."""
    return functools.partial(importlib.import_module, f"neural_assistant.nn.{module}")


IMPLEMENTATIONS = {
    "tiled": Implementation(lambda: _CPU_TILES, lambda *_: None),
    "static": Implementation(lambda: _ACCELERATOR_TILES, lambda *_: None),
    "hopper": Implementation(_import_kernel("hopper_attention"), _check_hopper),
    "tpu": Implementation(_import_kernel("tpu_attention"), _check_tpu),
}


def select_implementation(
    name: str, device: hardware.Device, dtype: DTypeLike, head_size: int
) -> str:
    """Resolves "auto", and raises `InputError` if the implementation cannot run.

    "auto" selects no Pallas kernel: they have run only under the interpreter.
    """
    fallback = "static" if device.is_accelerator else "tiled"
    if name == "auto":
        return fallback
    if name not in IMPLEMENTATIONS:
        choices = ", ".join(["auto", *IMPLEMENTATIONS])
        raise InputError(f"unknown attention implementation {name!r}; choose from {choices}")
    if requirement := IMPLEMENTATIONS[name].find_unmet_requirement(device, dtype, head_size):
        raise InputError(
            f"attention implementation {name!r} requires {requirement}. Use 'auto' or {fallback!r}"
        )
    return name


def compute_fused_attention(
    queries: Float[Array, "*batch H K"],
    keys: Float[Array, "M H K"],
    values: Float[Array, "M H K"],
    *,
    query_mask: Bool[Array, "*batch"] | None = None,
    key_weights: Float[Array, " M"] | Bool[Array, " M"] | None = None,
    scale: float | None = None,
    implementation: str = "auto",
) -> AttentionOutput:
    """Computes softmax attention over shared keys, without storing the scores.

    Args:
        queries: With any leading axes, such as [B, T]. They are rounded to the dtype of `keys`.
        keys: In float32 or bfloat16, which is then the dtype of the inputs of every product.
        values: With the shape and dtype of `keys`.
        query_mask: False for padding queries, which get the result of attention over no keys.
        key_weights: The number of keys that each key represents; 0 or False masks it. The weights
            are constants and get no gradient.
        scale: Multiplies the scores. The default is `K ** -0.5`.
        implementation: "auto", or a key of `IMPLEMENTATIONS`.

    Returns:
        The output [*batch, H, K] and the log-sum-exp of the scores [*batch, H].

    Raises:
        InputError: If the shapes or dtypes disagree, or `implementation` does not support them.
    """
    _check_arguments(queries, keys, values, query_mask, key_weights)
    head_size = keys.shape[-1]
    name = select_implementation(
        implementation, hardware.get_target_device(), keys.dtype, head_size
    )
    if not (keys.size and queries.size):
        empty = jnp.full(queries.shape[:-1], EMPTY_LOG_SUM_EXP, jnp.float32)
        return AttentionOutput(jnp.zeros(queries.shape, jnp.float32), empty)
    scale = head_size**-0.5 if scale is None else scale
    kernel = IMPLEMENTATIONS[name].load_kernel()
    return _pack_and_attend(kernel, queries, keys, values, query_mask, key_weights, scale)


def compute_factored_attention(
    queries: Float[Array, "*batch H K"],
    key_factors: Float[Array, "N H K"],
    value_factors: Float[Array, "N H K"],
    factorization: Factorization,
    query_mask: Bool[Array, "*batch"],
    key_weights: Float[Array, " M"],
) -> AttentionOutput:
    """Returns `compute_fused_attention` of scaled queries over the keys that the factors sum to.

    It is for CPUs, where it is faster if there are several keys for each factor.
    """
    arguments = queries, key_factors, value_factors, query_mask, key_weights
    return _pack_and_attend(factored_attention, *arguments, 1.0, factorization)


@functools.partial(jax.jit, static_argnums=0, inline=True)
def _pack_and_attend(
    kernel: Kernel,
    queries: Array,
    keys: Array,
    values: Array,
    query_mask: Array | None,
    key_weights: Array | None,
    scale: float,
    factorization: Factorization | None = None,
) -> AttentionOutput:
    packing = _Packing(queries.shape[:-2], query_mask)
    packed = packing.pack_queries(queries.astype(jnp.float32) * scale)
    key_bias = _compute_key_bias(key_weights, len(keys))
    results = _run_kernel(
        kernel, packed, keys, values, key_bias, packing.query_count, factorization
    )
    return AttentionOutput(*map(packing.unpack_queries, results))


def compute_attention_mass(
    queries: Float[Array, "B T H K"],
    keys: Float[Array, "M H K"],
    log_sum_exp: Float[Array, "B T H"],
    query_mask: Bool[Array, "B T"],
    key_weights: Float[Array, " M"],
) -> Float[Array, "B M"]:
    """Returns each key's probability, summed over the heads and unmasked queries of each row.

    `queries` are already scaled. `log_sum_exp` may cover further keys than `keys`.
    """
    tiling = _ACCELERATOR_TILES if hardware.get_target_device().is_accelerator else _CPU_TILES
    packing, row_count = _Packing(query_mask.shape, query_mask), len(query_mask)
    key_bias = _compute_key_bias(key_weights, len(keys))
    packed = packing.pack_queries(queries).astype(keys.dtype)
    inputs = KernelInputs(packed, keys, keys, key_bias, packing.query_count)
    members = jnp.broadcast_to(jnp.eye(row_count)[:, None], (*query_mask.shape, row_count))
    return tiling.compute_mass(
        inputs, packing.pack_queries(log_sum_exp), packing.pack_queries(members)
    ).T


def _check_arguments(
    queries: Array, keys: Array, values: Array, query_mask: Array | None, key_weights: Array | None
) -> None:
    if keys.ndim != 3 or values.shape != keys.shape or queries.shape[-2:] != keys.shape[1:]:
        raise InputError(
            "queries must have shape [..., heads, head_size], and keys and values "
            f"[keys, heads, head_size]; got {queries.shape}, {keys.shape} and {values.shape}"
        )
    if keys.dtype != values.dtype or keys.dtype not in (jnp.float32, jnp.bfloat16):
        raise InputError(
            "keys and values must both be float32 or both bfloat16; "
            f"got {keys.dtype} and {values.dtype}"
        )
    for name, array, expected in (
        ("query_mask", query_mask, queries.shape[:-2]),
        ("key_weights", key_weights, keys.shape[:1]),
    ):
        if array is not None and array.shape != expected:
            raise InputError(f"{name} must have shape {expected}; got {array.shape}")


def _compute_key_bias(key_weights: Array | None, key_count: int) -> Array:
    if key_weights is None:
        return jnp.zeros(key_count, jnp.float32)
    weights = lax.stop_gradient(key_weights).astype(jnp.float32)
    return jnp.where(weights > 0, jnp.log(weights), MASKED_SCORE)


class _Packing:
    """Flattens the batch axes, and moves the unmasked queries to the front."""

    def __init__(self, batch_shape: tuple[int, ...], query_mask: Array | None) -> None:
        self._batch_shape, self._ranks = batch_shape, None
        self._mask = jnp.ones(batch_shape, bool).ravel()
        if query_mask is not None:
            self._mask = query_mask.astype(bool).ravel()
        self.query_count = self._mask.sum(dtype=jnp.int32)
        if query_mask is not None:
            preceding, indices = jnp.cumsum(self._mask), jnp.arange(len(self._mask))
            ranks = jnp.where(self._mask, preceding - 1, self.query_count + indices - preceding)
            self._ranks = ranks, jnp.zeros_like(ranks).at[ranks].set(indices, unique_indices=True)

    def pack_queries(self, array: Array) -> Array:
        """Returns the rows of `array` in packed order, with zeros for masked queries."""
        flat = array.reshape(len(self._mask), *array.shape[len(self._batch_shape) :])
        if self._ranks is None:
            return flat
        mask = jnp.expand_dims(self._mask, range(1, flat.ndim))
        return _permute_rows(jnp.where(mask, flat, 0), self._ranks[1], self._ranks[0])

    def unpack_queries(self, array: Array) -> Array:
        flat = array if self._ranks is None else _permute_rows(array, *self._ranks)
        return flat.reshape(*self._batch_shape, *array.shape[1:])


@jax.custom_vjp
def _permute_rows(array: Array, order: Array, inverse: Array) -> Array:
    """Returns `array[order]`. Its gradient is a gather by `inverse` instead of a scatter."""
    return array[order]


_permute_rows.defvjp(
    lambda array, order, inverse: (array[order], inverse),
    lambda inverse, cotangent: (cotangent[inverse], None, None),
)


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _run_kernel(kernel: Kernel, queries: Array, *others: Any) -> tuple[Array, Array]:
    """The arguments after `kernel` are the fields of `KernelInputs`, with float32 queries."""
    return _attend_forward(kernel, queries, *others)[0]


def _attend_forward(kernel: Kernel, queries: Array, keys: Array, *others: Any) -> tuple[Any, Any]:
    inputs = KernelInputs(queries.astype(keys.dtype), keys, *others)
    output, log_sum_exp = kernel.run_forward(inputs)
    is_unpadded = (jnp.arange(len(queries)) < inputs.query_count)[:, None]
    results = (
        jnp.where(is_unpadded[..., None], output, 0),
        jnp.where(is_unpadded, log_sum_exp, EMPTY_LOG_SUM_EXP),
    )
    return results, (inputs, is_unpadded, results)


def _attend_backward(kernel: Kernel, residuals: Any, cotangents: tuple[Array, Array]) -> Any:
    (inputs, is_unpadded, (output, log_sum_exp)), (d_output, d_log_sum_exp) = residuals, cotangents
    # The offset must come from the rounded cotangent, or a row's score gradients do not cancel.
    d_output = jnp.where(is_unpadded[..., None], d_output, 0).astype(inputs.keys.dtype)
    offset = jnp.where(is_unpadded, d_log_sum_exp - (d_output * output).sum(-1), 0)
    log_sum_exp = jnp.where(is_unpadded, log_sum_exp, PADDING_LOG_SUM_EXP)
    d_queries, d_keys, d_values = kernel.run_backward(
        inputs, KernelCotangents(d_output, log_sum_exp, offset)
    )
    return jnp.where(is_unpadded[..., None], d_queries, 0), d_keys, d_values, None, None, None


_run_kernel.defvjp(_attend_forward, _attend_backward)

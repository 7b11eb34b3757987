"""Matrix products with float32 or bfloat16 inputs, and float32 results."""

from typing import TypeVar

import jax
import jax.numpy as jnp
from jax import lax
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from neural_assistant import hardware

_Tree = TypeVar("_Tree")


def multiply_matrices(
    left: Float[Array, "... I J"], right: Float[Array, "... J K"], dtype: DTypeLike
) -> Float[Array, "... I K"]:
    """Returns `left @ right` in float32, with both inputs rounded to `dtype`."""
    precision = lax.Precision.DEFAULT if dtype == jnp.bfloat16 else None
    left, right = left.astype(dtype), right.astype(dtype)
    return jnp.matmul(left, right, precision=precision, preferred_element_type=jnp.float32)


def round_input(x: Array, precision: str) -> Array:
    """Rounds `x` as a product's input is rounded, but in float32. The gradient is not rounded."""
    info = jnp.finfo(hardware.resolve_product_dtype(precision))
    if info.bits == 32:
        return x
    return x + lax.stop_gradient(lax.reduce_precision(x, info.nexp, info.nmant) - x)


def materialize_on_cpu(tree: _Tree) -> _Tree:
    """Stops XLA from folding a transpose into a product, which is much slower on a CPU."""
    return tree if hardware.get_target_device().is_accelerator else lax.optimization_barrier(tree)


def multiply_transposed(
    left: Float[Array, "... J I"], right: Float[Array, "... J K"], dtype: DTypeLike
) -> Float[Array, "... I K"]:
    """Returns `left.mT @ right`. On a CPU, the narrower input is transposed by a copy."""
    if left.shape[-1] <= right.shape[-1]:
        transposed = materialize_on_cpu(materialize_on_cpu(left.astype(dtype)).mT)
        return materialize_on_cpu(multiply_matrices(transposed, right, dtype))
    return multiply_transposed(right, left, dtype).mT


def apply_kernel(
    x: Float[Array, "... I"], kernel: Float[Array, "I J"], precision: str
) -> Float[Array, "... J"]:
    """Returns `x @ kernel`. The products of both passes round their inputs to `precision`."""
    return _apply_kernel(x, kernel, hardware.resolve_product_dtype(precision))


_apply_kernel = jax.custom_vjp(multiply_matrices, nondiff_argnums=(2,))


def _apply_kernel_forward(x: Array, kernel: Array, dtype: DTypeLike) -> tuple[Array, tuple]:
    x, kernel = x.astype(dtype), kernel.astype(dtype)
    return multiply_matrices(x, kernel, dtype), (x, kernel)


def _apply_kernel_backward(
    dtype: DTypeLike, residuals: tuple[Array, Array], d_y: Array
) -> tuple[Array, Array]:
    x, kernel = residuals
    flat_x, flat_d_y = x.reshape(-1, x.shape[-1]), d_y.reshape(-1, d_y.shape[-1])
    return multiply_matrices(d_y, kernel.T, dtype), multiply_transposed(flat_x, flat_d_y, dtype)


_apply_kernel.defvjp(_apply_kernel_forward, _apply_kernel_backward)

"""The optimizers, and the learning rate's schedule."""

from collections import defaultdict

import jax
import jax.numpy as jnp
import optax
from jax.sharding import Mesh
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from neural_assistant import hardware, sharding
from neural_assistant.config import Config
from neural_assistant.nn.parameters import Weights
from neural_assistant.nn.products import multiply_matrices
from neural_assistant.sharding import REPLICATED

_DECAY_FRACTION = 0.5
_NEWTON_SCHULZ_STEPS, _COEFFICIENTS = 5, (3.4445, -4.7750, 2.0315)
_UPDATE_RMS = 0.2  # Matches Adam's, so that both use the same learning rate.


def compute_learning_rate(config: Config, step: int) -> float:
    """Returns the rate at `step`: linear warm-up, constant, and linear decay over the last half."""
    warmup = (step + 1) / (config.warmup_steps + 1)
    decay = (config.steps - step) / (_DECAY_FRACTION * config.steps)
    return config.learning_rate * min(warmup, 1.0, decay)


def make_optimizer(config: Config, mesh: Mesh) -> optax.GradientTransformation:
    """Builds `config.optimizer` with a learning rate of 1.

    The training step scales the updates, so one compiled program serves every learning rate.

    Args:
        config: Supplies `optimizer`, `weight_decay` and `precision`.
        mesh: The devices that divide Muon's orthogonalisation. The state does not depend on it.

    Returns:
        AdamW, or Muon for the matrices with Adam for the embeddings and vectors.
    """

    def mark_matrices(weights: Weights) -> Weights:
        return jax.tree.map(lambda weight: weight.ndim == 2, weights)

    def get_dimensions(weights: Weights) -> Weights:
        return jax.tree.map(lambda _: optax.contrib.MuonDimensionNumbers(), weights)

    def select_method(path: jax.tree_util.KeyPath, weight: Array) -> str:
        is_embedding = "embedding" in jax.tree_util.keystr(path[-1:])
        return "muon" if weight.ndim == 2 and not is_embedding else "adam"

    if config.optimizer == "adamw":
        return optax.adamw(1.0, b2=0.98, weight_decay=config.weight_decay, mask=mark_matrices)
    # Equals `optax.contrib.muon`, which would orthogonalise each matrix separately on every device.
    muon = optax.chain(
        # With no iterations, this is the momentum scaled to a norm of 1.
        optax.contrib.scale_by_muon(ns_steps=0, weight_dimension_numbers=get_dimensions),
        optax.stateless(lambda updates, _: _orthogonalize_updates(updates, config, mesh)),
        optax.add_decayed_weights(config.weight_decay),
        optax.scale(-1.0),
    )
    adam = optax.adamw(1.0, b2=0.98, weight_decay=0.0, nesterov=True)
    return optax.partition(
        {"muon": muon, "adam": adam}, lambda weights: jax.tree.map_with_path(select_method, weights)
    )


def _orthogonalize_updates(updates: optax.Updates, config: Config, mesh: Mesh) -> optax.Updates:
    """Stacks the matrices of each shape, with tall ones transposed, and shards each stack."""
    matrices, structure = jax.tree.flatten(updates)
    wide = [matrix.T if len(matrix) > matrix.shape[1] else matrix for matrix in matrices]
    by_shape = defaultdict(list)
    for index, matrix in enumerate(wide):
        by_shape[matrix.shape].append(index)

    def orthogonalize_shard(stack: Array) -> Array:
        dtype = hardware.resolve_product_dtype(config.precision)
        return sharding.all_gather_devices(
            _orthogonalize_matrices(sharding.take_device_rows(stack), dtype)
        )

    # With a sharded input, XLA would add a collective to reshard each matrix before stacking.
    orthogonalize_stack = sharding.map_over_devices(
        orthogonalize_shard, mesh, REPLICATED, REPLICATED
    )
    for shape, indices in by_shape.items():
        padding = [jnp.zeros(shape)] * (-len(indices) % mesh.size)
        stack = orthogonalize_stack(jnp.stack([wide[index] for index in indices] + padding))
        for index, matrix in zip(indices, stack, strict=False):
            matrices[index] = matrix if matrices[index].shape == shape else matrix.T
    return jax.tree.unflatten(structure, matrices)


def _orthogonalize_matrices(
    matrices: Float[Array, "N I J"], dtype: DTypeLike
) -> Float[Array, "N I J"]:
    """Applies quintic Newton-Schulz iterations to wide matrices (I <= J) of norm 1."""
    a, b, c = _COEFFICIENTS
    for _ in range(_NEWTON_SCHULZ_STEPS):
        gram = multiply_matrices(matrices, matrices.mT, dtype)
        polynomial = b * gram + c * multiply_matrices(gram, gram, dtype)
        matrices = a * matrices + multiply_matrices(polynomial, matrices, dtype)
    return _UPDATE_RMS * matrices.shape[-1] ** 0.5 * matrices

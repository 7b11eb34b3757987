"""The sharded training step, as functions to jit. Only `StepInputs` comes from the host."""

from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import optax
from jax.sharding import Mesh
from jaxtyping import Array, Float, Int

from neural_assistant import sharding
from neural_assistant.batching.batch import Dataset, Shape
from neural_assistant.compilation import run_compiled
from neural_assistant.config import Config
from neural_assistant.nn.losses import Term
from neural_assistant.nn.parameters import NetworkSpec, Weights
from neural_assistant.protocols import OpaqueNetwork
from neural_assistant.sharding import REPLICATED, ROWS
from neural_assistant.training.optimizer import make_optimizer

Spec = NetworkSpec[OpaqueNetwork]
_TreeT = TypeVar("_TreeT")

_BATCH_SPECS = REPLICATED, REPLICATED, ROWS, REPLICATED  # Weights, data, indices and key.


class TrainState(NamedTuple):
    """What a step updates and a checkpoint stores."""

    weights: Weights
    optimizer: optax.OptState


class DeviceData(NamedTuple):
    """The arrays that are replicated on every device for the whole run."""

    dataset: Dataset[object]
    kb_arrays: object
    seed: Int[Array, ""]
    mean_token_count: Float[Array, ""]  # Of the targets in a batch.


class StepInputs(NamedTuple):
    """The arguments of one step, or of several along a leading axis."""

    step: Int[Array, "*steps"]  # From 0; or -1 for padding, which leaves the state unchanged.
    indices: Int[Array, "*steps B"]  # The examples of the batch, then -1.
    learning_rate: Float[Array, "*steps"]


class StepMetrics(NamedTuple):
    """The mean losses and the gradient norm of one step, or of several."""

    loss: Float[Array, "*steps"]
    generation_loss: Float[Array, "*steps"]
    distant_loss: Float[Array, "*steps"]
    gradient_norm: Float[Array, "*steps"]


def _build_initial_state(spec: Spec, mesh: Mesh) -> TrainState:
    weights = spec.init_weights()
    state = TrainState(weights, make_optimizer(spec.config, mesh).init(weights))
    return _constrain_sharding(spec.config, mesh, state)


def get_abstract_state(spec: Spec, mesh: Mesh) -> TrainState:
    """Returns the shapes and dtypes of `init_state`, and allocates nothing."""
    return jax.eval_shape(lambda: _build_initial_state(spec, mesh))


def init_state(spec: Spec, mesh: Mesh) -> TrainState:
    """Returns random weights and the optimizer's initial state, on `mesh`."""
    return run_compiled(_build_initial_state, (spec, mesh))


def _constrain_sharding(config: Config, mesh: Mesh, tree: _TreeT) -> _TreeT:
    specs = sharding.get_state_specs(tree, mesh, config.shard_weights)
    return jax.lax.with_sharding_constraint(tree, sharding.make_shardings(mesh, specs))


def compute_gradients(
    spec: Spec, mesh: Mesh, shape: Shape, weights: Weights, data: DeviceData, step: StepInputs
) -> tuple[StepMetrics, Weights]:
    """Computes one batch's metrics and gradients.

    Args:
        spec: The network.
        mesh: The devices.
        shape: The batch's padded lengths.
        weights: The current weights.
        data: The training set and the KB.
        step: The inputs of one step.

    Returns:
        The metrics, and the gradient of the mean loss times the ratio of the batch's target token
        count to `data.mean_token_count`.
    """

    def compute_shard_loss(
        weights: Weights, data: DeviceData, indices: Array, key: Array
    ) -> tuple[Array, list[Array]]:
        batch = data.dataset.gather_batch(indices, shape)
        kb_key, dropout_key = jax.random.split(key)
        # A seed depends on the example's index and not on its row, so not on the mesh either.
        make_seeds = jax.vmap(lambda index: jax.random.bits(jax.random.fold_in(dropout_key, index)))
        batch = batch._replace(dropout_seeds=make_seeds(indices))
        losses = spec.bind_weights(weights).compute_loss(
            batch, data.kb_arrays, kb_key, training=True
        )
        loss = losses.mix_terms(spec.config.alpha)
        terms = [term.compute_device_share() for term in losses]
        return loss, [loss, *terms, batch.weights.sum()]

    def sum_gradients(*arguments: object) -> tuple[Weights, list[Array]]:
        return sharding.all_reduce_sum(jax.grad(compute_shard_loss, has_aux=True)(*arguments))

    key = jax.random.fold_in(jax.random.key(data.seed), step.step)
    sharded = sharding.map_over_devices(sum_gradients, mesh, _BATCH_SPECS, REPLICATED)
    gradients, (*losses, token_count) = sharded(weights, data, step.indices, key)
    gradients = _constrain_sharding(spec.config, mesh, gradients)
    metrics = StepMetrics._make([*losses, optax.tree.norm(gradients)])
    # Batches are grouped by length. Unscaled, a token of a short answer would have more weight
    # than one of a long answer, and the model would learn to stop early.
    return metrics, optax.tree.scale(token_count / data.mean_token_count, gradients)


def scan_steps(
    spec: Spec, mesh: Mesh, shape: Shape, state: TrainState, data: DeviceData, steps: StepInputs
) -> tuple[TrainState, StepMetrics]:
    """Runs the steps along the first axis of `steps`; returns the new state and their metrics."""

    def run_step(state: TrainState, step: StepInputs) -> tuple[TrainState, StepMetrics]:
        metrics, gradients = compute_gradients(spec, mesh, shape, state.weights, data, step)
        updates, optimizer_state = make_optimizer(spec.config, mesh).update(
            gradients, state.optimizer, state.weights
        )
        weights = optax.apply_updates(state.weights, optax.tree.scale(step.learning_rate, updates))
        updated = TrainState(weights, optimizer_state)
        if len(steps.step) > 1:
            updated = optax.tree.where(step.step >= 0, updated, state)
        return _constrain_sharding(spec.config, mesh, updated), metrics

    return jax.lax.scan(run_step, state, steps)


def compute_generation_loss(
    spec: Spec,
    mesh: Mesh,
    shape: Shape,
    weights: Weights,
    data: DeviceData,
    indices: Int[Array, "batch B"],
) -> Term:
    """Returns the generation loss without dropout, summed over the batches `indices`."""

    def sum_losses(weights: Weights, data: DeviceData, indices: Array, key: Array) -> Term:
        batch = data.dataset.gather_batch(indices, shape)
        losses = spec.bind_weights(weights).compute_loss(batch, data.kb_arrays, key, training=False)
        return sharding.all_reduce_sum(losses.generation)

    sharded = sharding.map_over_devices(sum_losses, mesh, _BATCH_SPECS, REPLICATED)

    def run_batch(rows: Array) -> Term:
        return sharded(weights, data, rows, jax.random.fold_in(jax.random.key(data.seed), rows[0]))

    return jax.tree.map(jnp.sum, jax.lax.map(run_batch, indices))


def refresh_kb(
    spec: Spec,
    mesh: Mesh,
    shape: Shape,
    weights: Weights,
    data: DeviceData,
    indices: Int[Array, " B"],
) -> object:
    """Returns `Network.refresh_kb` of the batch `indices`."""

    def refresh_shard(weights: Weights, data: DeviceData, indices: Array) -> object:
        batch = data.dataset.gather_batch(indices, shape)
        return spec.bind_weights(weights).refresh_kb(batch, data.kb_arrays)

    sharded = sharding.map_over_devices(refresh_shard, mesh, _BATCH_SPECS[:3], REPLICATED)
    return sharded(weights, data, indices)

"""Decodes prompts with any model, in batches over a mesh."""

import dataclasses
import functools
import itertools
import operator
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple, TypeVar

import jax
import numpy as np
from jax import Array
from jax.sharding import Mesh

from neural_assistant import hardware, sharding
from neural_assistant.batching.batch import Batch, Row, Shape, round_up
from neural_assistant.batching.buckets import get_common_shape, iterate_batches, pad_indices
from neural_assistant.compilation import run_compiled
from neural_assistant.config import Config
from neural_assistant.decoding import search
from neural_assistant.nn.parameters import NetworkSpec, Weights
from neural_assistant.protocols import OpaqueCodec, OpaqueNetwork
from neural_assistant.sharding import REPLICATED, ROWS, ROWS_BY_TRIPLES, TRIPLES

# The maximum number of sequences in a batch. The accelerator's value is not tuned.
_CPU_SEQUENCES, _ACCELERATOR_SEQUENCES = 128, 4096  # The second is for each device.
_MEMORY_FRACTION = 0.25  # Of a device's memory, for a batch by the estimate of its size.
# The fields of `Config` that a decoding program does not read, or that it gets as `Scalars`.
_NON_PROGRAM_FIELDS = (
    *("data", "data_dir", "kb_path", "encoding", "start_from", "task", "practice", "whole_kb"),
    *("categories", "kb_samples", "alpha", "dropout", "optimizer", "learning_rate", "warmup_steps"),
    *("weight_decay", "steps", "batch_size", "buckets", "mesh", "shard_weights", "log_every"),
    *("eval_every", "dev_turns", "value_bar", "value_weight", "seed", "length_penalty"),
)


class ProgramSpec(NamedTuple):
    """What determines a decoding program besides the shapes of its arrays: its cache key."""

    network: NetworkSpec[OpaqueNetwork]
    mesh: Mesh

    @classmethod
    def from_network(cls, network: NetworkSpec[OpaqueNetwork], mesh: Mesh) -> "ProgramSpec":
        """Resets `_NON_PROGRAM_FIELDS`, so that runs that differ only there share programs."""
        defaults = {name: getattr(Config, name) for name in _NON_PROGRAM_FIELDS}
        config = dataclasses.replace(network.config, **defaults)
        return cls(dataclasses.replace(network, config=config), mesh)


class Scalars(NamedTuple):
    """Settings that are arguments of a program, so that changing them compiles nothing."""

    seed: np.int32
    length_penalty: np.float32
    batch_index: np.int32

    @classmethod
    def from_config(cls, config: Config, batch_index: int) -> "Scalars":
        return cls(np.int32(config.seed), np.float32(config.length_penalty), np.int32(batch_index))


_T = TypeVar("_T")
NetworkFunction = Callable[[OpaqueNetwork, Batch[object], object, Scalars], _T]


class Decoder:
    """A model and a KB on a mesh. The KB is encoded once, for any number of prompts."""

    def __init__(
        self,
        network: NetworkSpec[OpaqueNetwork],
        mesh: Mesh,
        weights: Weights,
        codec: OpaqueCodec,
        kb_arrays: object = None,
    ) -> None:
        """Transfers the arrays to the devices. Nothing is compiled until the first prompt.

        Args:
            network: Its config also has the search's settings.
            mesh: The devices.
            weights: The model's weights, on the host or on `mesh`.
            codec: Has the KB.
            kb_arrays: `codec.kb_arrays`, if they are already on `mesh`. They are then not padded.
        """
        self.config, self.codec, self._mesh = network.config, codec, mesh
        self._spec = ProgramSpec.from_network(network, mesh)
        if kb_arrays is None:
            kb_arrays = sharding.place_arrays(codec.build_decoding_arrays(), mesh)
        if not isinstance(jax.tree.leaves(weights)[0], jax.Array):
            weights = sharding.place_arrays(weights, mesh)
        self._weights, self._kb_arrays = weights, kb_arrays

    def generate_sequences(self, prompts: Sequence[Row]) -> list[object]:
        """Returns the network's result for each prompt. A prompt's target is a forced prefix."""
        if not prompts:
            return []
        groups = self.codec.group_by_shape(prompts)
        if hardware.get_target_device(self._mesh).is_accelerator:  # Padding is cheaper than jit.
            groups = {get_common_shape(groups): np.concatenate(list(groups.values()))}
        batch_size = self._select_batch_size(len(prompts))
        batches = list(iterate_batches(groups, batch_size))
        sequences = {
            index: jax.tree.map(operator.itemgetter(row), result)
            for (_, indices), result in zip(
                batches,
                self._run_batches(search_sequences, ROWS, prompts, batches, batch_size),
                strict=True,
            )
            for row, index in enumerate(indices)
        }
        return [sequences[index] for index in range(len(prompts))]

    def compute_attention(self, example: Row) -> tuple[np.ndarray, np.ndarray]:
        """Returns a target's attention on the history's tokens, and on the triples or records."""
        batches = list(self.codec.group_by_shape([example]).items())
        specs = ROWS, ROWS_BY_TRIPLES if self._spec.network.network_class.shards_kb else ROWS
        ((history, kb),) = self._run_batches(_compute_attention, specs, [example], batches, 1)
        kb_weights = np.zeros(0) if kb is None else np.asarray(kb)[0, : self.codec.kb_item_count]
        return np.asarray(history)[0, : len(example.history)], kb_weights

    def _select_batch_size(self, prompt_count: int) -> int:
        """Returns the rows that fill the devices. Few sizes occur, since each is compiled."""
        config, mesh = self.config, self._mesh
        beam_count = max(config.beam_size, config.samples)
        cache_size = 2 * config.decoder_layers * config.max_target * config.width
        row_bytes = 16 * (config.heads * config.max_history**2 + beam_count * cache_size)
        row_bytes += self.codec.kb_bytes_per_row
        max_rows = mesh.size * int(_MEMORY_FRACTION * hardware.get_memory_limit(mesh) / row_bytes)
        # A batch shares one draw of negatives, so a larger one would make the scores noisier.
        if hardware.get_target_device(mesh).is_accelerator and config.kb_mode != "sampled":
            bucket = next(8**power for power in itertools.count() if 8**power >= prompt_count)
            size = min(mesh.size * _ACCELERATOR_SEQUENCES // beam_count, bucket)
        else:
            size = _CPU_SEQUENCES // beam_count if prompt_count > 1 else 1
        return max(min(size, max_rows), mesh.size)

    @functools.cached_property
    def _encoded_kb(self) -> object:
        return run_compiled(encode_kb, (self._spec,), self._weights, self._kb_arrays)

    def _run_batches(
        self,
        function: NetworkFunction[_T],
        output_specs: Hashable,
        examples: Sequence[Row],
        batches: Sequence[tuple[Shape, np.ndarray]],
        batch_size: int,
    ) -> list[_T]:
        """Returns the result of each batch. All are dispatched before any is fetched."""
        config, mesh = self.config, self._mesh
        dataset, results = self.codec.build_dataset(examples, decoding=True), []
        with hardware.report_out_of_memory(
            f"decoding with {len(self.codec.kb):,} triples, beam_size={config.beam_size} and "
            f"samples={config.samples} does not fit in device memory; set both to 1, or use a "
            f"mesh of more than {mesh.size} devices"
        ):
            static = self._spec, function, output_specs
            arrays = self._weights, self._kb_arrays, self._encoded_kb
            for batch_index, (shape, indices) in enumerate(batches):
                rows = pad_indices(indices, round_up(batch_size, mesh.size))
                batch = sharding.place_arrays(dataset.gather_batch(rows, shape), mesh, ROWS)
                scalars = Scalars.from_config(config, batch_index)
                results.append(run_compiled(apply_network, static, *arrays, batch, scalars))
            return sharding.fetch_arrays(results)


def select_top_weights(weights: np.ndarray, count: int) -> list[tuple[int, float]]:
    """Returns the indices and values of the `count` largest attention weights, largest first."""
    indices = np.argsort(-weights, kind="stable")[:count].tolist()
    return [(index, float(weights[index])) for index in indices]


def encode_kb(spec: ProgramSpec, weights: Weights, kb_arrays: object) -> object:
    """Returns the part of the network's memory that depends only on the KB's arrays."""

    def encode_shard(weights: Weights, kb_arrays: object) -> object:
        return spec.network.bind_weights(weights).encode_kb(kb_arrays)

    return sharding.map_over_devices(encode_shard, spec.mesh, REPLICATED, TRIPLES)(
        weights, kb_arrays
    )


def apply_network(
    spec: ProgramSpec,
    function: NetworkFunction[_T],
    output_specs: Hashable,
    weights: Weights,
    kb_arrays: object,
    encoded_kb: object,
    batch: Batch[object],
    scalars: Scalars,
) -> _T:
    """Returns `function(network, batch, context, scalars)`, computed on each device's rows."""

    def apply_to_shard(
        weights: Weights,
        kb_arrays: object,
        encoded_kb: object,
        batch: Batch[object],
        scalars: Scalars,
    ) -> _T:
        network = spec.network.bind_weights(weights)
        key = jax.random.fold_in(jax.random.key(scalars.seed), scalars.batch_index)
        return function(
            network, batch, network.encode_batch(batch, kb_arrays, key, encoded_kb), scalars
        )

    input_specs = REPLICATED, REPLICATED, TRIPLES, ROWS, REPLICATED
    sharded = sharding.map_over_devices(apply_to_shard, spec.mesh, input_specs, output_specs)
    return sharded(weights, kb_arrays, encoded_kb, batch, scalars)


def search_sequences(
    network: OpaqueNetwork, batch: Batch[object], context: object, scalars: Scalars
) -> object:
    """Returns the network's result for the sequences that sampling or beam search finds."""
    config, row_mask = network.config, (batch.history.turns > 0).any(1)
    step: search.Step[object] = functools.partial(network.decode_step, context)
    if batch.target.ids.shape[1] == config.max_target:
        step = search.force_tokens(step, batch.target.ids, batch.target.turns > 0)
    cache = network.init_cache(len(row_mask), config.beam_size * config.samples)
    if config.samples > 1:
        tokens, cache = search.sample_sequences(
            step, cache, row_mask, config.samples, config.max_target, scalars.seed
        )
    else:
        tokens, cache = search.search_beams(
            step, cache, row_mask, config.beam_size, config.max_target, scalars.length_penalty
        )
    return network.finalize_output(context, tokens, cache)


def _compute_attention(
    network: OpaqueNetwork, batch: Batch[object], context: object, scalars: Scalars
) -> tuple[Array, Array | None]:
    return network.compute_attention(batch, context)

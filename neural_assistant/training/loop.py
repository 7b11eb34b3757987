"""Dispatches training steps ahead of the devices, and reads their metrics late."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
from jax.sharding import Mesh

from neural_assistant import hardware, runtime, sharding
from neural_assistant.batching import buckets
from neural_assistant.batching.batch import Row, Shape, round_up
from neural_assistant.compilation import get_program, run_compiled
from neural_assistant.config import Config
from neural_assistant.protocols import OpaqueCodec
from neural_assistant.training import memory
from neural_assistant.training.optimizer import compute_learning_rate
from neural_assistant.training.step import (
    DeviceData,
    Spec,
    StepInputs,
    StepMetrics,
    TrainState,
    refresh_kb,
    scan_steps,
)

_MAX_DISPATCH_STEPS = 25
# Padded tokens times layers times width squared, on each device. Below this, a step on an
# accelerator is bound by kernel launches and padding is nearly free.
_MAX_LAUNCH_BOUND_SIZE = 2**32
_REFRESH_INTERVAL_UNIT = 2 * _MAX_DISPATCH_STEPS


class StepLoop:
    """A training set on a mesh. A step's batch depends only on the seed and the step."""

    def __init__(self, spec: Spec, mesh: Mesh, codec: OpaqueCodec, examples: Sequence[Row]) -> None:
        self._spec, self._config = spec, (config := spec.config)
        self._programs: dict[tuple[Shape, tuple[int, ...]], jax.stages.Wrapped] = {}
        self._mesh, self.example_count = mesh, len(examples)
        self._buckets = buckets.make_buckets(examples, config.buckets)
        self._common_shape = buckets.get_common_shape(self._buckets)
        self._dispatch_size = select_dispatch_size(config, mesh, self._common_shape)
        mean_token_count = config.batch_size * np.mean([len(e.target) for e in examples])
        scalars = np.array(config.seed, np.int32), np.array(mean_token_count, np.float32)
        data = DeviceData._make([codec.build_dataset(examples), codec.kb_arrays, *scalars])
        self.data: DeviceData = sharding.place_arrays(data, mesh)
        self._refreshes_kb = codec.min_refresh_interval is not None
        self._refresh_interval = round_up(
            codec.min_refresh_interval or config.steps, _REFRESH_INTERVAL_UNIT
        )

    def compile_steps(self, state: TrainState, start: int) -> None:
        """Compiles every shape of the remaining steps, and checks that each fits in memory."""
        config = self._config

        def lower_steps(shape: Shape, batch_size: int) -> jax.stages.Lowered:
            inputs = self._build_inputs(range(0), [], batch_size)
            return self._get_program(shape, state, inputs).lower(state, self.data, inputs)

        shapes = {self._common_shape}
        if self._dispatch_size == 1:
            shapes = set(dict(itertools.islice(self._iterate_batches(start), config.steps - start)))
        # XLA compiles on other threads while Python traces the next shape.
        with ThreadPoolExecutor(runtime.count_cores()) as pool:
            jobs = [
                pool.submit(memory.measure_program_bytes, lower_steps(shape, config.batch_size))
                for shape in sorted(shapes)
            ]
        memory.check_memory(
            config,
            self._spec.network_class.shards_kb,
            max(job.result() for job in jobs),
            hardware.get_memory_limit(self._mesh),
            lambda size: memory.measure_program_bytes(lower_steps(self._common_shape, size)),
        )

    def run_steps(
        self,
        state: TrainState,
        start: int,
        stop: int,
        report: Callable[[range, StepMetrics], None],
        should_stop: Callable[[int], bool] = lambda step: False,
    ) -> TrainState:
        """Runs steps `start` to `stop`.

        Args:
            state: The state after `start` steps. Its buffers are donated.
            start: The first step.
            stop: The step after the last.
            report: Takes each dispatch's steps and metrics, after the next dispatch is queued.
            should_stop: Takes the step count after each dispatch. True ends the loop there.

        Returns:
            The state after the last dispatch.
        """
        config, data = self._config, self.data
        batches, pending, step = self._iterate_batches(start), None, start
        while step < stop:
            if self._refreshes_kb and (step == start or step % self._refresh_interval == 0):
                data = self._refresh_kb(state, step)
            end = min(step + self._dispatch_size, stop, round_up(step + 1, self._refresh_interval))
            shapes, indices = zip(*itertools.islice(batches, end - step), strict=True)
            shape = shapes[0] if self._dispatch_size == 1 else self._common_shape
            inputs = self._build_inputs(range(step, end), indices, config.batch_size)
            state, metrics = self._get_program(shape, state, inputs)(state, data, inputs)
            if pending:
                report(pending[0], jax.device_get(pending[1]))
            pending, step = (range(step, end), metrics), end
            if should_stop(step):
                break
        if pending:
            report(pending[0], jax.device_get(pending[1]))
        return state

    def _get_program(
        self, shape: Shape, state: TrainState, inputs: StepInputs
    ) -> jax.stages.Wrapped:
        """The loop holds its programs, since it may have more than the cache keeps."""
        key = shape, inputs.indices.shape
        if key not in self._programs:
            static_arguments = self._spec, self._mesh, shape
            arguments = state, self.data, inputs
            self._programs[key] = get_program(scan_steps, static_arguments, arguments, (0,))
        return self._programs[key]

    def _iterate_batches(self, start: int) -> Iterator[tuple[Shape, np.ndarray]]:
        return buckets.iterate_shuffled_batches(
            self._buckets, self._config.batch_size, self._config.seed, start
        )

    def _build_inputs(
        self, steps: range, batches: Sequence[np.ndarray], batch_size: int
    ) -> StepInputs:
        size, row_count = self._dispatch_size, round_up(batch_size, self._mesh.size)
        indices, rates = np.full((size, row_count), -1, np.int32), np.zeros(size, np.float32)
        for offset, (step, batch) in enumerate(zip(steps, batches, strict=True)):
            indices[offset, : len(batch)] = batch
            rates[offset] = compute_learning_rate(self._config, step)
        return StepInputs._make([buckets.pad_indices(np.array(steps), size), indices, rates])

    def _refresh_kb(self, state: TrainState, step: int) -> DeviceData:
        """Uses a separate batch, so that no target selects its own triples."""
        config, mesh = self._config, self._mesh
        rng = np.random.default_rng([config.seed, step, 1])  # The 1 differs from an epoch's seed.
        examples = rng.integers(self.example_count, size=config.batch_size)
        indices = buckets.pad_indices(examples, round_up(config.batch_size, mesh.size))
        static_arguments = self._spec, mesh, self._common_shape
        kb_arrays = run_compiled(refresh_kb, static_arguments, state.weights, self.data, indices)
        return self.data._replace(kb_arrays=kb_arrays)


def select_dispatch_size(config: Config, mesh: Mesh, shape: Shape) -> int:
    """Returns the steps in one dispatch. Above 1, every batch is padded to `shape`."""
    tokens = config.batch_size * (shape.history + shape.target) / mesh.size
    size = tokens * (config.encoder_layers + config.decoder_layers) * config.width**2
    if not hardware.get_target_device(mesh).is_accelerator or size > _MAX_LAUNCH_BOUND_SIZE:
        return 1
    interval = min(config.eval_every, config.steps)
    return -(-interval // -(-interval // _MAX_DISPATCH_STEPS))

"""Times the training step, attention and matrix multiplication on generated input."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from experiments.benchmark.measure import (
    BATCH_SIZE,
    HEAD_COUNT,
    HEAD_SIZE,
    HISTORY_LENGTH,
    PHRASE_LENGTHS,
    TARGET_LENGTH,
    VOCAB_SIZE,
    dispatch_case,
    time_calls,
)
from neural_assistant import runtime, sharding
from neural_assistant.config import Config
from neural_assistant.models.paper.dataset import PaperDataset
from neural_assistant.models.paper.examples import Example
from neural_assistant.models.paper.strata import build_uniform_strata
from neural_assistant.models.paper.triples import TripleTable
from neural_assistant.models.registry import build_mesh, get_network_spec
from neural_assistant.nn.attention import SharedMemory, attend_memories
from neural_assistant.sharding import REPLICATED, ROWS, TRIPLES
from neural_assistant.training.loop import StepLoop
from neural_assistant.training.metrics_window import require_finite
from neural_assistant.training.step import StepMetrics, init_state

_TRIPLES_PER_RECORD = 9  # Approximately MultiWOZ's mean.


class GeneratedCodec:
    """Random examples and triples. Every object is a distinct phrase, which is the worst case."""

    def __init__(self, triple_count: int, kb_samples: int = 0) -> None:
        indices, rng = np.arange(triple_count), np.random.default_rng(0)
        phrase_counts = -(-triple_count // _TRIPLES_PER_RECORD), _TRIPLES_PER_RECORD, triple_count
        phrases = np.stack(
            [indices // _TRIPLES_PER_RECORD, indices % _TRIPLES_PER_RECORD, indices], axis=1
        )
        lengths = np.repeat(PHRASE_LENGTHS, phrase_counts)
        kb_arrays = TripleTable.from_arrays(
            rng.integers(8, VOCAB_SIZE, lengths.sum()),
            lengths,
            phrases + np.cumsum([0, *phrase_counts[:2]]),
        )
        strata = build_uniform_strata(triple_count, kb_samples, 0) if kb_samples else None
        self.min_refresh_interval = 3 * -(-triple_count // kb_samples) if kb_samples else None
        self.kb_arrays = dataclasses.replace(kb_arrays, strata=strata)
        self.examples = [
            Example(
                rng.integers(8, VOCAB_SIZE, HISTORY_LENGTH),
                rng.integers(8, VOCAB_SIZE, TARGET_LENGTH),
            )
            for _ in range(BATCH_SIZE)
        ]

    def build_dataset(self, examples: Sequence[Example]) -> PaperDataset:
        """Packs examples for the training loop.

        Args:
            examples: The training examples.

        Returns:
            A data set with no distant-supervision labels.
        """
        return PaperDataset.from_examples(examples, labelled=False)


def prepare_steps(
    config: Config, codec: Any, examples: Sequence[Any], vocab_size: int, triple_count: int
) -> Callable[[], None]:
    """Initializes the trainer's loop and state.

    Args:
        config: The training settings.
        codec: Supplies the KB's arrays and builds the data set.
        examples: The encoded training examples.
        vocab_size: The number of tokens in the vocabulary.
        triple_count: The number of triples in the KB.

    Returns:
        A blocking function that runs `config.steps` training steps.
    """
    mesh = build_mesh(config, triple_count)
    spec = get_network_spec(config, vocab_size)
    loop, state = StepLoop(spec, mesh, codec, examples), init_state(spec, mesh)

    def check_metrics(steps: range, metrics: StepMetrics) -> None:
        require_finite(steps.stop, float(metrics.loss[: len(steps)].sum()))

    def run_steps() -> None:
        nonlocal state
        state = loop.run_steps(state, 0, config.steps, check_metrics)

    return run_steps


def time_training_step(triples: int, **settings: Any) -> dict[str, Any]:
    """Times a step of the `paper` preset, with its default optimizer and mesh and no padding.

    Args:
        triples: The number of triples in the KB.
        **settings: `Config` fields that override the preset.

    Returns:
        The statistics of `time_calls`.
    """
    config, codec = Config.from_preset("paper", steps=1, **settings), GeneratedCodec(triples)
    return time_calls(prepare_steps(config, codec, codec.examples, VOCAB_SIZE, triples))


def _compute_fused_output(
    queries: Array, keys: Array, values: Array, query_mask: Array, key_mask: Array
) -> Array:
    return attend_memories(
        queries, query_mask, [SharedMemory(keys, values, key_mask)], Config()
    ).output


def _compute_dense_output(
    queries: Array, keys: Array, values: Array, query_mask: Array, key_mask: Array
) -> Array:
    probabilities = jax.nn.softmax(jnp.einsum("bhtk,mhk->bhtm", queries, keys), where=key_mask)
    return jnp.einsum("bhtm,mhk->bhtk", probabilities, values)


def time_attention(keys: int, rows: int, targets: int, dense: bool = False) -> dict[str, Any]:
    """Times attention's forward and backward passes, including transposes and collectives.

    Args:
        keys: The number of keys.
        rows: The batch size.
        targets: The number of queries in each row.
        dense: Whether to use dense attention on one device instead of the fused kernel.

    Returns:
        The statistics of `time_calls`.
    """
    rng = np.random.default_rng(0)
    mesh = sharding.make_mesh("1x1" if dense else f"1x{jax.device_count()}")
    rows, padded_key_count = (count + -count % mesh.size for count in (rows, keys))
    queries, cotangent = rng.standard_normal((2, rows, HEAD_COUNT, targets, HEAD_SIZE), np.float32)
    memory = rng.standard_normal((2, padded_key_count, HEAD_COUNT, HEAD_SIZE), np.float32)
    masks = np.ones((rows, targets), bool), np.arange(padded_key_count) < keys

    def run_both_passes(inputs: Any, query_mask: Array, key_mask: Array, cotangent: Array) -> Any:
        function = functools.partial(
            _compute_dense_output if dense else _compute_fused_output,
            query_mask=query_mask,
            key_mask=key_mask,
        )
        output, backward = jax.vjp(function, *inputs)
        return output, backward(cotangent)

    specs = (ROWS, TRIPLES, TRIPLES), ROWS, TRIPLES, ROWS
    inputs = (queries * HEAD_SIZE**-0.5, *memory), *masks, cotangent
    compiled = jax.jit(sharding.map_over_devices(run_both_passes, mesh, specs, (ROWS, specs[0])))
    inputs = sharding.place_arrays(inputs, mesh, specs)
    return time_calls(lambda: jax.block_until_ready(compiled(*inputs)))


def measure_matmul_throughput(size: int = 2048) -> dict[str, Any]:
    """Measures XLA's float32 throughput with one square matrix product per device.

    Args:
        size: The number of rows and columns in each matrix.

    Returns:
        The statistics of `time_calls`, the fastest call's `gflops`, the devices and JAX's version.
    """
    mesh = sharding.make_mesh(None)
    matrix = np.random.default_rng(0).standard_normal((size, size), np.float32)
    specs = ROWS, REPLICATED
    inputs = sharding.place_arrays((np.tile(matrix, (mesh.size, 1)), matrix), mesh, specs)
    matmul = jax.jit(sharding.map_over_devices(jnp.matmul, mesh, specs, ROWS))
    result = time_calls(lambda: matmul(*inputs).block_until_ready())
    return result | {
        "gflops": 2 * size**3 * mesh.size / result["fastest"] / 1e9,
        "devices": f"{mesh.size} x {jax.devices()[0].device_kind}",
        "version": jax.__version__,
    }


if __name__ == "__main__":
    runtime.configure()
    dispatch_case(
        {
            "step": time_training_step,
            "attention": time_attention,
            "matrix_rate": measure_matmul_throughput,
        }
    )

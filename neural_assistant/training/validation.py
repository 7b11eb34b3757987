"""Dev scores during training, in a device stage and a host stage."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jax.sharding import Mesh

from neural_assistant import sharding
from neural_assistant.batching import buckets
from neural_assistant.batching.batch import round_up
from neural_assistant.compilation import run_compiled
from neural_assistant.decoding.decoder import Decoder
from neural_assistant.dialogue.types import Dialogue, Scorer
from neural_assistant.evaluation import score_sequences
from neural_assistant.nn.parameters import Weights
from neural_assistant.protocols import OpaqueCodec
from neural_assistant.training.step import DeviceData, Spec, compute_generation_loss


class DevResult(NamedTuple):
    loss: float
    sequences: list[object]


def select_dev_dialogues(dialogues: Sequence[Dialogue], max_turns: int) -> Sequence[Dialogue]:
    """Returns evenly spaced dialogues with about `max_turns` turns at most."""
    return dialogues[:: 1 + sum(len(dialogue.turns) for dialogue in dialogues) // max_turns]


class Validator:
    """Scores weights by greedy decoding, with training's `kb_mode` but no `kb_samples`."""

    def __init__(
        self,
        spec: Spec,
        mesh: Mesh,
        codec: OpaqueCodec,
        dialogues: Sequence[Dialogue],
        scorer: Scorer | None,
        training_data: DeviceData,
    ) -> None:
        config = dataclasses.replace(spec.config, samples=1)
        self._spec, self._mesh = dataclasses.replace(spec, config=config), mesh
        self._codec, self._scorer = codec, scorer
        self._prompts, self._references = codec.encode_prompts(dialogues)
        rows = codec.encode_dialogues(dialogues)
        self._data = training_data._replace(
            dataset=sharding.place_arrays(codec.build_dataset(rows), mesh)
        )
        groups, row_count = buckets.make_buckets(rows, 1), round_up(config.batch_size, mesh.size)
        (self._shape,) = groups
        batches = buckets.iterate_batches(groups, config.batch_size)
        self._indices = np.stack([buckets.pad_indices(batch, row_count) for _, batch in batches])

    def run_model(self, weights: Weights) -> DevResult:
        """Computes the generation loss and decodes. All processes call this together."""
        spec, mesh, data = self._spec, self._mesh, self._data
        static_arguments = spec, mesh, self._shape
        loss = run_compiled(compute_generation_loss, static_arguments, weights, data, self._indices)
        decoder = Decoder(spec, mesh, weights, self._codec, data.kb_arrays)
        sequences = decoder.generate_sequences(self._prompts)
        return DevResult(float(loss.total) / float(loss.weight), sequences)

    def compute_scores(self, result: DevResult) -> dict[str, float]:
        """Returns the dev loss and the metrics of the decoded sequences. This uses no device."""
        scored = score_sequences(
            self._codec, self._prompts, result.sequences, self._references, self._scorer
        )
        return {"loss": result.loss, **scored.scores}

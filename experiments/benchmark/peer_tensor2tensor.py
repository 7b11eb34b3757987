"""Times the original Neural Assistant, in Tensor2Tensor 1.15 on Python 3.7."""

from __future__ import annotations

from typing import Any

import numpy as np
import tensorflow as tf
from tensor2tensor.data_generators.problem_hparams import test_problem_hparams
from tensor2tensor.layers.modalities import ModalityType
from tensor2tensor.models import neural_assistant as original

from experiments.benchmark import measure
from experiments.benchmark.measure import (
    BATCH_SIZE,
    HISTORY_LENGTH,
    PHRASE_LENGTHS,
    TARGET_LENGTH,
    VOCAB_SIZE,
)


def _generate_inputs(triples: int, padded: int) -> dict[str, np.ndarray]:
    rng = np.random.default_rng(0)
    lengths = {
        "inputs": HISTORY_LENGTH,
        "targets": TARGET_LENGTH,
        "encoded_triples": triples * padded,
    }
    inputs: dict[str, np.ndarray] = {
        name: rng.integers(1, VOCAB_SIZE, (BATCH_SIZE, length, 1, 1), np.int32)
        for name, length in lengths.items()
    }
    token_phrase_indices = np.searchsorted(
        np.cumsum(PHRASE_LENGTHS), np.arange(padded), side="right"
    )
    for phrase_index, name in enumerate(("subject_mask", "predicate_mask", "object_mask")):
        mask = token_phrase_indices == phrase_index
        inputs[name] = np.tile(mask, (BATCH_SIZE, triples)).astype(np.float32)
    inputs["triple_lens"] = np.full((BATCH_SIZE, triples), sum(PHRASE_LENGTHS), np.int32)
    inputs["triple_labels"] = np.zeros((BATCH_SIZE, triples), np.float32)
    return inputs


def time_training_step(triples: int, padded: int) -> dict[str, Any]:
    """Times a training step of `neural_assistant_tiny` with Adam.

    Args:
        triples: The number of triples in each example.
        padded: The padded length of a triple, in tokens.

    Returns:
        The statistics of `time_calls`, and TensorFlow's version.
    """
    hparams = original.neural_assistant_tiny()
    problem = test_problem_hparams(VOCAB_SIZE, VOCAB_SIZE, hparams)
    problem.vocab_size["encoded_triples"] = VOCAB_SIZE
    problem.modality["encoded_triples"] = ModalityType.SYMBOL
    hparams.problem_hparams = problem
    hparams.train_triple_num, hparams.max_triple_length = triples, padded
    hparams.similarity_fuction = "dot_product"  # Sic. The faster of the two options.

    # Placeholders prevent TensorFlow from constant-folding part of the step.
    features = {
        name: tf.placeholder_with_default(array, array.shape)
        for name, array in _generate_inputs(triples, padded).items()
    }
    features["target_space_id"] = tf.constant(1)
    model = original.NeuralAssistant(hparams, tf.estimator.ModeKeys.TRAIN, problem)
    train_op = tf.train.AdamOptimizer().minimize(model(features)[1]["training"])
    with tf.Session() as session:
        session.run(tf.global_variables_initializer())
        return {**measure.time_calls(lambda: session.run(train_op)), "version": tf.__version__}


if __name__ == "__main__":
    measure.dispatch_case({"step": time_training_step})

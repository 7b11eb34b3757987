"""Times the training step and decoding on one accelerator, with a KB of MultiWOZ's size."""

import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import Any

import jax

from experiments.benchmark.accelerator_attention import list_implementations
from experiments.benchmark.kernels import prepare_steps
from experiments.benchmark.measure import Job
from neural_assistant import sharding
from neural_assistant.config import Config
from neural_assistant.data import multiwoz
from neural_assistant.dialogue.types import Corpus
from neural_assistant.dialogue.vocabulary import Vocabulary
from neural_assistant.models.registry import (
    build_codec,
    build_decoder,
    get_model_family,
    get_network_spec,
)
from neural_assistant.town import tables
from neural_assistant.town.generator import dialogues

_DIALOGUE_COUNT, _STEP_COUNT = 1000, 200
_SMALL_SETTINGS: dict[str, Any] = {
    **{"width": 16, "heads": 2, "feed_forward": 16, "encoder_layers": 1, "decoder_layers": 1},
    **{"max_history": 16, "max_target": 8, "steps": 2, "optimizer": "adamw"},
}


def load_benchmark_corpus(data_dir: str | None, small: bool) -> Corpus:
    """Loads the dialogues and KB of the model cases.

    Args:
        data_dir: The MultiWOZ directory, or None to generate a synthetic town.
        small: Whether the synthetic town has 20 dialogues and the default KB size.

    Returns:
        A corpus with only a train split, of at most `_DIALOGUE_COUNT` dialogues.
    """
    if data_dir:
        corpus = multiwoz.load_multiwoz(data_dir)
        return dataclasses.replace(
            corpus, splits={"train": corpus.get_split("train")[:_DIALOGUE_COUNT]}
        )
    kb = tables.generate_town(0, None if small else 28_483)
    train = dialogues.generate_dialogues(kb, 20 if small else _DIALOGUE_COUNT, seed=0)
    return Corpus("town", {"train": train}, kb, synthetic=True)


def _prepare_training(config: Config, vocabulary: Vocabulary, corpus: Corpus) -> Callable[[], None]:
    codec: Any = build_codec(config, vocabulary, corpus.kb)
    examples = codec.encode_dialogues(corpus.get_split("train"))
    run_steps = prepare_steps(config, codec, examples, len(vocabulary), len(corpus.kb))
    run_steps()
    return run_steps


def _prepare_decoding(
    config: Config, vocabulary: Vocabulary, corpus: Corpus, turn_count: int
) -> Callable[[], object]:
    """Returns a decoding call. Its weights are untrained, so outputs have `max_target` tokens."""
    codec: Any = build_codec(config, vocabulary, corpus.kb)
    weights = jax.device_get(jax.jit(get_network_spec(config, len(vocabulary)).init_weights)())
    decoder = build_decoder(codec, weights, sharding.make_mesh(config.mesh))
    decode = functools.partial(
        decoder.generate_sequences, codec.encode_prompts(corpus.get_split("train"))[0][:turn_count]
    )
    decode()
    return decode


def list_model_cases(corpus: Corpus, small: bool) -> Iterator[Job]:
    """Lists the training and decoding cases.

    Args:
        corpus: The output of `load_benchmark_corpus`.
        small: Whether to use only a small `paper` model, which runs on any device.

    Yields:
        Jobs that compile a case and return the function to time.
    """
    settings = {"mesh": "1x1", "buckets": 1, "steps": _STEP_COUNT} | (
        _SMALL_SETTINGS if small else {}
    )
    paper, grounded = (Config.from_preset(name, **settings) for name in ("paper", "grounded"))
    configs = {"paper": paper}
    if not small:
        configs |= {
            "paper, kb_samples=512": dataclasses.replace(paper, kb_samples=512),
            "grounded": grounded,
        }
        for name in {"hopper", "tpu"}.intersection(
            list_implementations(paper.width // paper.heads)
        ):
            configs[f"paper, attention={name}"] = dataclasses.replace(paper, attention=name)
    vocabularies = {
        config.model: get_model_family(config).learn_vocabulary(corpus, config)
        for config in (paper, grounded)
    }
    for name, config in configs.items():
        description = {"case": "step", "who": name, "shape": f"{config.batch_size} rows"}
        prepare = functools.partial(_prepare_training, config, vocabularies[config.model], corpus)
        yield Job(description | {"repeats": config.steps}, prepare)
    for turn_count in (8,) if small else (1, 4096):
        shape = f"{turn_count:,} x {paper.max_target} tokens"
        arguments = paper, vocabularies["paper"], corpus, turn_count
        description = {"case": "decoding", "who": "paper", "shape": shape}
        yield Job(description | {"repeats": 1}, functools.partial(_prepare_decoding, *arguments))

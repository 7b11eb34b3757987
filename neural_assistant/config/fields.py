"""The fields of `Config` in groups, each with its default, help text and limits."""

import dataclasses
import os
import typing
from typing import Any

from neural_assistant.config.kb_setting import KB_MODES
from neural_assistant.errors import InputError

BENCHMARKS = ("smd", "camrest", "multiwoz_single_domain")
CORPORA = ("multiwoz", "town", *BENCHMARKS)
PARTS = ("query", "order", "reading", "agreement", "copying")


def _define_setting(default: Any, description: str, **limits: Any) -> Any:
    return dataclasses.field(default=default, metadata={"help": description, **limits})


@dataclasses.dataclass(frozen=True)
class DataSettings:
    """The corpus, the task and the vocabulary."""

    data: str = _define_setting(
        "multiwoz", f"One of {', '.join(CORPORA)}, or a JSON Lines file of chats.", resumable=True
    )
    data_dir: str | None = _define_setting(
        None, "The corpus's directory or zip file. Default: download MultiWOZ.", resumable=True
    )
    kb_path: str | None = _define_setting(None, "The KB of a file of chats.", resumable=True)
    encoding: str | None = _define_setting(
        None, "The encoding of those files. Default: UTF-8.", resumable=True
    )
    start_from: str | None = _define_setting(
        None, "A run to take the initial weights from, or 'bundled'."
    )
    task: str = _define_setting("response", "What to predict.", choices=("response", "belief"))
    practice: float = _define_setting(
        0.0, "Grounded: synthetic dialogues to add for each of MultiWOZ's.", maximum=4
    )
    vocab_size: int = _define_setting(4096, "Maximum number of subwords.", minimum=512)
    max_history: int = _define_setting(256, "Tokens of history; the latest are kept.", minimum=8)
    max_target: int = _define_setting(80, "Maximum tokens of action and response.", minimum=8)


@dataclasses.dataclass(frozen=True)
class KBSettings:
    """The selection and supervision of triples."""

    kb_mode: str = _define_setting("all", f"Triples for each example: {', '.join(KB_MODES)}.")
    kb_size: int | None = _define_setting(None, "Triples for each example: a number, or 'all'.")
    kb_samples: int = _define_setting(
        0, "Train for the whole KB on this many weighted triples a step; 0 is all.", resumable=True
    )
    whole_kb: bool = _define_setting(False, "Use the corpus's KB instead of each dialogue's own.")
    alpha: float = _define_setting(
        1.0, "Weight of generation; 1 is no distant supervision.", maximum=1
    )


@dataclasses.dataclass(frozen=True)
class ModelSettings:
    """The architecture and its regularisation."""

    model: str = _define_setting("paper", "paper, grounded, or a name given to register_model.")
    without: str = _define_setting(
        "", f"Parts of the grounded model to leave out: {', '.join(PARTS)}."
    )
    categories: str = _define_setting(
        "", "Grounded: columns whose values are not masked, as in area,food."
    )
    width: int = _define_setting(128, "Width of embeddings and hidden states.", minimum=2)
    heads: int = _define_setting(4, "Attention heads.", minimum=1)
    feed_forward: int = _define_setting(512, "Width of the feed-forward layers.", minimum=1)
    encoder_layers: int = _define_setting(2, "Encoder layers.", minimum=1)
    decoder_layers: int = _define_setting(2, "Decoder layers.", minimum=1)
    dropout: float = _define_setting(0.1, "Dropout rate.", maximum=0.9)
    label_smoothing: float = _define_setting(0.1, "Label smoothing.", maximum=0.9)


@dataclasses.dataclass(frozen=True)
class TrainingSettings:
    """The optimizer and the batches."""

    optimizer: str = _define_setting("muon", "The optimizer.", choices=("muon", "adamw"))
    learning_rate: float = _define_setting(0.004, "Peak learning rate.")
    warmup_steps: int = _define_setting(100, "Steps to reach the peak learning rate.")
    weight_decay: float = _define_setting(0.05, "Decoupled weight decay of the matrices.")
    steps: int = _define_setting(50_000, "Training steps.", minimum=1, resumable=True)
    batch_size: int = _define_setting(32, "Rows in a step, over all devices.", minimum=1)
    buckets: int = _define_setting(6, "Maximum batch shapes; each is compiled once.", minimum=1)
    seed: int = _define_setting(
        0, "Seed of weights, data order, negatives and dropout.", maximum=2**31 - 1
    )


@dataclasses.dataclass(frozen=True)
class RuntimeSettings:
    """The devices, the precision and the logging intervals."""

    mesh: str | None = _define_setting(
        None, "Devices on the data and KB axes, as 2x4.", resumable=True
    )
    shard_weights: bool = _define_setting(
        False, "Split weights and optimizer over devices.", resumable=True
    )
    precision: str = _define_setting(
        "auto",
        "Inputs of matrix products; auto is bfloat16 where the hardware has it.",
        choices=("auto", "float32", "bfloat16"),
        resumable=True,
    )
    attention: str = _define_setting(
        "auto",
        "The implementation of attention over the KB.",
        choices=("auto", "tiled", "static", "hopper", "tpu"),
        resumable=True,
    )
    log_every: int = _define_setting(50, "Steps between logged losses.", minimum=1, resumable=True)
    eval_every: int = _define_setting(
        500, "Steps between dev scores and checkpoints.", minimum=1, resumable=True
    )
    dev_turns: int = _define_setting(512, "Dev turns scored during training.", minimum=1)


@dataclasses.dataclass(frozen=True)
class DecodingSettings:
    """The search, and the selection among samples."""

    beam_size: int = _define_setting(
        1, "Beams in decoding; 1 is greedy.", minimum=1, maximum=64, resumable=True
    )
    samples: int = _define_setting(
        1, "Above 1, minimum Bayes risk.", minimum=1, maximum=256, resumable=True
    )
    value_bar: float = _define_setting(
        0.3,
        "Samples: the probability above which a value adds utility.",
        maximum=1,
        resumable=True,
    )
    value_weight: float = _define_setting(
        14.0, "Samples: a value's weight, in n-grams.", resumable=True
    )
    length_penalty: float = _define_setting(
        1.0, "Beams rank by log-probability / length^this.", resumable=True
    )


def unwrap_value(value: Any) -> Any:
    """Returns a path as a string, and a NumPy or JAX scalar as a Python one."""
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return value.item() if getattr(value, "shape", None) == () else value


def convert_value(field: dataclasses.Field[Any], value: Any) -> Any:
    """Returns `value` as the field's Python type, which JSON can store and jit can hash."""
    value = unwrap_value(value)
    types = typing.get_args(field.type) or (field.type,)
    if isinstance(value, int | float) and not isinstance(value, types):
        # For example 1e4 steps, a learning rate of 1, or whole_kb=0.
        convert = next((t for t in (float, int, bool) if t in types), None)
        value = convert(value) if convert and value % 1 == 0 else value
    if not isinstance(value, types):
        raise InputError(f"{field.name} must be of type {types[0].__name__}; got {value!r}")
    return value


def check_range(field: dataclasses.Field[Any], value: Any) -> None:
    """Raises `InputError` if `value` is outside the field's choices or range."""
    limits = field.metadata
    if "choices" in limits and value not in limits["choices"]:
        choices = ", ".join(limits["choices"])
        raise InputError(f"unknown {field.name} {value!r}; choose from {choices}")
    minimum, maximum = limits.get("minimum", 0), limits.get("maximum", float("inf"))
    if field.type in (int, float) and not minimum <= value <= maximum:
        allowed = f"from {minimum} to {maximum}" if "maximum" in limits else f"at least {minimum}"
        raise InputError(f"{field.name} is {value}; it must be {allowed}")

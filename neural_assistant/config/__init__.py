"""Every setting of a run, and the presets. A model family checks the settings that are its own."""

import dataclasses
import importlib.resources
import pathlib
import tomllib
from collections.abc import Container
from typing import Any

from neural_assistant.config.fields import (
    BENCHMARKS,
    CORPORA,
    PARTS,
    DataSettings,
    DecodingSettings,
    KBSettings,
    ModelSettings,
    RuntimeSettings,
    TrainingSettings,
    check_range,
    convert_value,
    unwrap_value,
)
from neural_assistant.config.kb_setting import KB_MODES, KBSetting
from neural_assistant.errors import InputError

__all__ = ["BENCHMARKS", "CORPORA", "KB_MODES", "PARTS", "PRESETS", "Config", "KBSetting"]

_BELIEF_MAX_TARGET = 160  # A state over several domains is longer than any response.
# A few hundred chats are learned, and then overfitted, in a few hundred steps.
_CHAT_FILE_SETTINGS: dict[str, Any] = {
    "steps": 300,
    "eval_every": 100,
    "warmup_steps": 20,
    "batch_size": 6,
}


@dataclasses.dataclass(frozen=True)
class Config(
    DecodingSettings,
    RuntimeSettings,
    TrainingSettings,
    ModelSettings,
    KBSettings,
    DataSettings,
):
    """All settings, as flat fields. The defaults are the `paper` preset.

    NumPy scalars and paths are stored as Python numbers and strings. A field marked `resumable` may
    change when a run resumes.
    """

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            object.__setattr__(self, field.name, convert_value(field, getattr(self, field.name)))
            check_range(field, getattr(self, field.name))
        if self.width % self.heads or self.width % 2:
            raise InputError(f"width {self.width} must be even and divisible by {self.heads} heads")
        if self.kb.mode == "none" and self.alpha < 1:
            raise InputError(f"alpha must be 1 when kb_mode is none; got {self.alpha}")
        if self.kb_samples and self.kb_mode != "all":
            raise InputError(f"kb_samples requires kb_mode='all'; got kb_mode={self.kb_mode!r}")
        if self.task == "belief" and self.kb.leak:
            raise InputError(f"task=belief cannot use kb_mode={self.kb_mode}: it holds the answer")
        if self.beam_size > 1 and self.samples > 1:
            raise InputError(
                f"beam_size or samples must be 1; got {self.beam_size} and {self.samples}"
            )
        if self.data not in ("multiwoz", *BENCHMARKS) and self.data_dir:
            raise InputError(
                f"data_dir is a public corpus's directory; data={self.data} takes none"
            )
        if self.data == "smd" and self.whole_kb:
            raise InputError("whole_kb must be False when data='smd': smd has no whole KB")
        if self.data in CORPORA and self.kb_path:
            raise InputError(f"data={self.data} has its own KB; kb goes with a file of chats")

    @property
    def kb(self) -> KBSetting:
        """`kb_mode` and `kb_size` as one validated value."""
        return KBSetting(self.kb_mode, self.kb_size)

    @property
    def uses_multiwoz_entities(self) -> bool:
        """Whether the KB has MultiWOZ's columns, for which entities are defined."""
        return self.data in ("multiwoz", "town")

    @classmethod
    def from_preset(cls, preset: str, **settings: Any) -> "Config":
        """Returns a preset, adapted to the corpus and the task, with `settings` applied last.

        Args:
            preset: A key of `PRESETS`.
            **settings: Fields of `Config`. `kb_size` may be "all", and implies a `kb_mode`.
        """
        if preset not in PRESETS:
            raise InputError(f"unknown preset {preset!r}; choose from {', '.join(PRESETS)}")
        base = PRESETS[preset]
        settings = {name: unwrap_value(value) for name, value in settings.items()}
        if settings.get("task") == "belief":
            base = dataclasses.replace(base, max_target=_BELIEF_MAX_TARGET)
        if (data := settings.get("data", base.data)) not in CORPORA:
            base = dataclasses.replace(base, **_CHAT_FILE_SETTINGS)
        if data in BENCHMARKS:
            base = dataclasses.replace(base, **_load_benchmark_settings(data, preset))
        kb = KBSetting.parse_flags(settings.get("kb_mode"), settings.get("kb_size"), base.kb_mode)
        settings |= {"kb_mode": kb.mode, "kb_size": kb.size}
        return dataclasses.replace(base, **_reset_other_search(settings))

    def for_inference(self, **settings: Any) -> "Config":
        """Returns the config for decoding, without the training run's mesh and precision.

        Args:
            **settings: Fields to override. The whole KB is used unless they set `kb_mode` or
                `kb_size`.

        Raises:
            InputError: If they request a KB, and the run was trained with none.
        """
        has_kb = self.kb_mode != "none"
        mode, size = settings.get("kb_mode"), settings.get("kb_size")
        if not has_kb and (mode not in (None, "none") or size not in (None, "all")):
            raise InputError("this run was trained with no KB, so it takes no kb_mode or kb_size")
        kb = KBSetting.parse_flags(mode, size, "all" if has_kb else "none")
        hardware = {"mesh": None, "shard_weights": False, "precision": "auto", "attention": "auto"}
        paths = {"data_dir": None} if settings.get("data", self.data) != self.data else {}
        paths |= {"kb_path": None} if settings.get("data") in CORPORA else {}
        fixed = {"alpha": 1.0, "kb_samples": 0, "kb_mode": kb.mode, "kb_size": kb.size}
        return dataclasses.replace(
            self, **{**hardware, **paths, **_reset_other_search(settings), **fixed}
        )

    def strip_paths(self) -> "Config":
        """Returns this config with only the last part of each path, so that it can be shared."""
        paths = {name: getattr(self, name) for name in ("data", "kb_path", "start_from")}
        basenames: dict[str, Any] = {
            name: path and pathlib.PurePath(path).name for name, path in paths.items()
        }
        return dataclasses.replace(self, data_dir=None, **basenames)

    def count_shared_triples(self, triple_count: int) -> int:
        """Returns how many of a KB's `triple_count` triples a training batch has in common."""
        if self.kb_mode not in ("all", "sampled"):
            return 0
        return self.kb_size or min(self.kb_samples or triple_count, triple_count)

    def fit_to_kb(self, triple_count: int) -> "Config":
        """Returns this config, with a sample of all `triple_count` triples replaced by the KB.

        Raises:
            InputError: If `kb_size` exceeds `triple_count`.
        """
        if self.kb_size and self.kb_size > triple_count:
            raise InputError(
                f"kb_size is {self.kb_size:,}, but the KB has only {triple_count:,} triples"
            )
        if self.kb_samples and self.kb_samples >= triple_count:
            return dataclasses.replace(self, kb_samples=0)
        if (self.kb_mode, self.kb_size) == ("sampled", triple_count):
            return dataclasses.replace(self, kb_mode="all", kb_size=None)
        return self

    def list_differences(self, other: "Config", include: Container[str] = ()) -> list[str]:
        """Returns the fields that differ from `other`; resumable ones only if in `include`."""
        return [
            field.name
            for field in dataclasses.fields(self)
            if (field.name in include or not field.metadata.get("resumable"))
            and getattr(self, field.name) != getattr(other, field.name)
        ]


def _load_benchmark_settings(benchmark: str, preset: str) -> dict[str, Any]:
    file = importlib.resources.files("neural_assistant") / "data" / "benchmarks" / "settings.toml"
    settings = tomllib.loads(file.read_text("utf-8"))
    return settings["all"].get(preset, {}) | settings[benchmark].get(preset, {})


def _reset_other_search(settings: dict[str, Any]) -> dict[str, Any]:
    """Returns `settings`; if they set only one of `beam_size` and `samples`, the other is 1."""
    overridden = settings.keys() & {"beam_size", "samples"}
    return {"beam_size": 1, "samples": 1} | settings if overridden else settings


PRESETS = {
    "grounded": Config(
        model="grounded",
        practice=0.5,
        vocab_size=2048,
        max_history=320,
        max_target=72,
        alpha=0.7,
        encoder_layers=3,
        decoder_layers=3,
        feed_forward=384,
        dropout=0.05,
        label_smoothing=0.0,
        steps=4000,
        learning_rate=0.0035,
        weight_decay=0.1,
        batch_size=12,
        eval_every=1000,
        buckets=1,
        samples=16,
    ),
    "paper": Config(),
    "transformer": Config(kb_mode="none"),
    "base": Config(
        width=512,
        heads=8,
        feed_forward=2048,
        encoder_layers=6,
        decoder_layers=6,
        learning_rate=0.001,
        warmup_steps=1000,
    ),
}

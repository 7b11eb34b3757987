"""The training length and initial weights of the cells in the paper's tables.

With `paper`, each cell trains from scratch. With `two_cores`, the cells fine-tune one of three
pretraining runs: `transformer` has no KB, `reader` has 100 triples, and `shared` continues `reader`
with 1,000 triples, a size that the sweep does not include.
"""

import dataclasses
import sys
from collections.abc import Mapping
from typing import Any

from absl import flags

from experiments import launch
from neural_assistant.config import Config
from neural_assistant.sweeps.cells import Cell

_CPU_SETTINGS = {"dropout": 0.0, "max_history": 192, "max_target": 64, "eval_every": 1000}
_FROM_SCRATCH = {"learning_rate": 0.005, "buckets": 8}
_SHARED_RUN = {"learning_rate": 0.004, "warmup_steps": 20, "buckets": 6, "steps": 2000}
_FINE_TUNING = {"learning_rate": 0.0015, "warmup_steps": 5, "buckets": 2, "log_every": 10}


def define_flags() -> None:
    """Defines the launcher's flags, and `--kb`, `--budget` and `--start_steps`."""
    launch.define_flags("runs/paper", "0", fixed=("kb_mode", "kb_size", "task", "start_from"))
    options: dict[str, Any] = {"module_name": sys.argv[0]}
    flags.DEFINE_string("kb", None, "The KB's path, if --data is a file of chats.", **options)
    help_text = "paper trains each cell for 50,000 steps; two_cores fine-tunes pretraining runs."
    flags.DEFINE_enum("budget", "two_cores", ["two_cores", "paper"], help_text, **options)
    help_text = "With two_cores, the steps of each pretraining run; --steps applies to the cells."
    flags.DEFINE_integer("start_steps", None, help_text, lower_bound=1, **options)


@dataclasses.dataclass(frozen=True)
class Budget:
    """Builds the cells of one seed.

    Attributes:
        name: "paper" or "two_cores".
        seed: The seed of every cell.
        overrides: The user's settings, which take precedence over the budget's.
        pretraining_steps: The steps of each pretraining run, or None for their defaults.
    """

    name: str
    seed: int
    overrides: Mapping[str, Any]
    pretraining_steps: int | None = None

    @property
    def uses_pretraining(self) -> bool:
        """Whether the cells fine-tune pretraining runs."""
        return self.name == "two_cores"

    def build_transformer_cell(self) -> Cell:
        """Returns the cell with no KB, which is also a pretraining run in `two_cores`."""
        if not self.uses_pretraining:
            return self._create_cell(
                "transformer", {**self.overrides, "kb_mode": "none", "alpha": 1.0}
            )
        settings = _FROM_SCRATCH | {"steps": 10_000, "kb_mode": "none"}
        return self._build_pretraining_cell("transformer", settings)

    def build_reader_cell(self) -> Cell:
        """Returns the pretraining run with 100 triples."""
        settings = _FROM_SCRATCH | {"steps": 7000, "kb_size": 100}
        return self._build_pretraining_cell("reader", settings)

    def build_shared_cell(self) -> Cell:
        """Returns the pretraining run that continues `reader` with 1,000 triples."""
        settings = _SHARED_RUN | {"kb_size": 1000}
        return self._build_pretraining_cell("shared", settings, self.build_reader_cell())

    def build_cell(
        self, name: str, start: Cell, fine_tuning_settings: Mapping[str, Any] = {}, **settings: Any
    ) -> Cell:
        """Builds a cell of one of the tables.

        Args:
            name: The cell's name, without the seed suffix.
            start: The cell that supplies the initial weights. Ignored without pretraining.
            fine_tuning_settings: Replacements for the fine-tuning defaults. Ignored likewise.
            **settings: The `Config` fields that define the cell. They take precedence over all.

        Returns:
            The cell, with one evaluation that uses the training KB.
        """
        settings = {**self.overrides, "alpha": 1.0, **settings}
        if not self.uses_pretraining:
            return self._create_cell(name, settings)
        defaults = {**_CPU_SETTINGS, **_FINE_TUNING, "steps": 100, **fine_tuning_settings}
        return self._create_cell(name, defaults | settings, start)

    def _build_pretraining_cell(
        self, name: str, settings: dict[str, Any], start: Cell | None = None
    ) -> Cell:
        fixed_settings = {"steps": self.pretraining_steps or settings["steps"], "alpha": 1.0}
        settings = {**_CPU_SETTINGS, **settings, **self.overrides, **fixed_settings}
        return self._create_cell(name, settings, start)

    def _create_cell(self, name: str, settings: dict[str, Any], start: Cell | None = None) -> Cell:
        config = Config.from_preset("paper", seed=self.seed, **settings)
        name = f"{name}_seed{self.seed}"
        kb_settings = {"kb_mode": config.kb_mode, "kb_size": config.kb_size}
        return Cell(name, config, {name: kb_settings}, self.name, start)


def read_budgets() -> list[Budget]:
    """Returns a budget for each of `--seeds`, from the parsed flags."""
    name, overrides, steps = flags.FLAGS.budget, launch.get_flag_settings(), flags.FLAGS.start_steps
    return [Budget(name, seed, overrides, steps) for seed in launch.parse_number_list("seeds")]

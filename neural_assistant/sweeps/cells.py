"""A cell of an experiment: one training run, and its results as small JSON files."""

import dataclasses
import json
import pathlib
import statistics
import time
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import filelock
from etils import epath

from neural_assistant.config import Config
from neural_assistant.dialogue.types import Corpus
from neural_assistant.errors import InputError
from neural_assistant.formats.files import read_json, write_atomically
from neural_assistant.runs import run_files
from neural_assistant.sweeps import provenance

if TYPE_CHECKING:
    from neural_assistant.runs.run import Run

# Settings that a run may change when it resumes, but that change its result.
_RESULT_SETTINGS = "data", "steps", "kb_samples", "beam_size", "samples"
_LOCAL_SETTINGS = "data_dir", "mesh", "precision", "attention"  # Evaluation keeps these.


@dataclasses.dataclass(frozen=True)
class Cell:
    """One training run, and its evaluations as settings for `Config.for_inference` by name."""

    name: str
    config: Config
    evaluations: Mapping[str, Mapping[str, Any]]
    budget: str
    source_cell: "Cell | None" = None  # The cell that supplies the initial weights.
    split: str = "test"

    def resolve_config(self, workdir: pathlib.Path) -> Config:
        """Returns `config`, with `start_from` set to the run of `source_cell` in `workdir`."""
        if not self.source_cell:
            return self.config
        return dataclasses.replace(self.config, start_from=str(workdir / self.source_cell.name))


@dataclasses.dataclass(frozen=True)
class SweepDirectories:
    workdir: pathlib.Path  # Has a run for each cell.
    results: pathlib.Path

    def get_result_path(self, name: str) -> pathlib.Path:
        """Returns the result file of the evaluation `name`."""
        return self.results / f"{name}.json"

    def find_pending_evaluations(self, cell: Cell) -> list[str]:
        """Returns the evaluations of `cell` that have no result yet.

        Raises:
            InputError: A result's path belongs to an input, a run or a result of other settings.
        """
        expected = cell.resolve_config(self.workdir).strip_paths()
        for file in map(self.get_result_path, cell.evaluations):
            if not file.exists():
                run_files.require_safe_output("results", file, [cell.config])
                continue
            try:
                stored = Config(**read_json(file)["training_config"])
            except (KeyError, TypeError) as error:
                raise InputError(f"{file} is not a result; move it, or change results") from error
            if names := stored.list_differences(expected, include=_RESULT_SETTINGS):
                settings = ", ".join(f"{name}={getattr(stored, name)}" for name in names)
                raise InputError(f"{file} was made with {settings}; choose another workdir")
        return [name for name in cell.evaluations if not self.get_result_path(name).exists()]

    def create_lock(self, name: str) -> filelock.BaseFileLock:
        """Returns an unacquired lock that all launchers in `workdir` share."""
        self.workdir.mkdir(parents=True, exist_ok=True)
        return filelock.FileLock(self.workdir / f"{name}.lock")

    def is_running(self, cell: Cell) -> bool:
        """Returns whether another process holds the lock of `cell`."""
        try:
            with self.create_lock(cell.name).acquire(blocking=False):
                return False
        except filelock.Timeout:
            return True


def run_cell(cell: Cell, directories: SweepDirectories, corpus: Corpus) -> None:
    """Trains `cell` on `corpus` in this process, and writes its missing results."""
    from neural_assistant.evaluation import evaluate  # Listing and checking cells needs no JAX.

    with directories.create_lock(cell.name):
        for evaluation in directories.find_pending_evaluations(cell):
            run = _train_cell(cell, directories, corpus)
            config = run.config.for_inference(
                **{name: getattr(cell.config, name) for name in _LOCAL_SETTINGS},
                **cell.evaluations[evaluation],
            )
            start_time = time.monotonic()
            result, scored = evaluate(run, corpus, cell.split, config)
            seconds = round(time.monotonic() - start_time)
            result |= {"evaluation_seconds": seconds, "budget": cell.budget}
            cost_file = run.path / run_files.COST  # Another process may have done the training.
            result |= read_json(cost_file) if cost_file.exists() else {}
            write_atomically(
                run.path / f"{evaluation}.predictions.jsonl", scored.format_json_lines().encode()
            )
            directories.results.mkdir(parents=True, exist_ok=True)
            content = json.dumps(result | provenance.describe_environment()) + "\n"
            write_atomically(epath.Path(directories.get_result_path(evaluation)), content.encode())


def _train_cell(cell: Cell, directories: SweepDirectories, corpus: Corpus) -> "Run":
    from neural_assistant.runs.run import Run
    from neural_assistant.training.log import read_log
    from neural_assistant.training.trainer import train

    config, directory = cell.resolve_config(directories.workdir), directories.workdir / cell.name
    with directories.create_lock(f"{cell.name}.training"):
        existing = Run.find_resumable(directory, config)
        if existing and config.steps in existing.checkpoints.read_metrics():
            existing.load_best_weights()  # Detects damaged arrays, which training then replaces.
            if config.steps == max(existing.checkpoints.read_metrics()):
                return existing
        if cell.source_cell:
            _train_cell(cell.source_cell, directories, corpus)
        run = train(config, directory, corpus)
        rows = [row for row in read_log(run.path) if row["split"] == "train"]
        seconds = statistics.median(row["step_seconds"] for row in rows)
        cost = {"step_seconds": round(seconds, 3), **provenance.measure_peak_memory()}
        write_atomically(run.path / run_files.COST, json.dumps(cost).encode())
        return run

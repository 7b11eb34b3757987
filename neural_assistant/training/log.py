"""Training's output to the terminal, JSON Lines and TensorBoard."""

import contextlib
import datetime
import json
import time
from collections.abc import Mapping
from typing import Any

from etils import epath
from rich import progress
from rich.console import Console
from tensorboardX import summary
from tensorboardX.event_file_writer import EventsWriter
from tensorboardX.proto import event_pb2

from neural_assistant import sharding
from neural_assistant.formats import files
from neural_assistant.process.console import print_status
from neural_assistant.runs import run_files


def print_once(message: str) -> None:
    """Prints a status line in process 0 only."""
    if sharding.is_writer():
        print_status(message)


def read_log(directory: epath.Path) -> list[dict[str, Any]]:
    """Returns the rows of a run's metrics.jsonl, skipping lines that a crash left incomplete."""
    file, rows = directory / run_files.METRICS, []
    for line in file.read_bytes().splitlines() if file.exists() else ():
        with contextlib.suppress(ValueError):
            row = json.loads(line)
            if isinstance(row, dict) and isinstance(row.get("step"), int):
                rows.append(row)
    return rows


class Log(contextlib.ExitStack):
    """The log of steps `start` to `steps`. Existing rows after step `start` are dropped.

    Only process 0 writes.
    """

    def __init__(self, directory: epath.Path, start: int, steps: int) -> None:
        super().__init__()
        self._directory, self._is_writer = directory, sharding.is_writer()
        if self._is_writer:
            self._open_files(start)
        console = Console(stderr=True)
        self._progress_bar = progress.Progress(
            "{task.description}",
            progress.BarColumn(),
            progress.MofNCompleteColumn(),
            progress.TimeRemainingColumn(),
            "left",
            console=console,
            disable=not (self._is_writer and console.is_terminal),
            refresh_per_second=2,
            speed_estimate_period=300,
            transient=True,
        )
        self._task = self._progress_bar.add_task("compiling", total=steps, completed=start)
        self.enter_context(self._progress_bar)

    def _open_files(self, start: int) -> None:
        rows = [row for row in read_log(self._directory) if row["step"] <= start]
        files.write_atomically(
            self._directory / run_files.METRICS, b"".join(map(_encode_row, rows))
        )
        events_directory = self._directory / run_files.TENSORBOARD
        with files.report_write_errors(events_directory):
            events_directory.mkdir(parents=True, exist_ok=True)
            # Not a SummaryWriter, whose thread dies on a full disk and blocks the trainer.
            self._events = EventsWriter(str(events_directory / "events"))
        self.callback(self._close_events)
        restart = event_pb2.SessionLog(status=event_pb2.SessionLog.START)
        self._write_event(start + 1, session_log=restart)

    def _close_events(self) -> None:
        # Each event was flushed, so an error here repeats one that has already been raised.
        with contextlib.suppress(OSError):
            self._events.close()

    def _write_event(self, step: int, **content: Any) -> None:
        with files.report_write_errors(self._directory / run_files.TENSORBOARD):
            self._events.write_event(event_pb2.Event(wall_time=time.time(), step=step, **content))
            self._events.flush()

    def advance_progress(self, step_count: int, loss: float) -> None:
        """Advances the progress bar by `step_count` steps."""
        self._progress_bar.update(self._task, advance=step_count, description=f"loss {loss:.3f}")

    def record_metrics(self, step: int, split: str, values: Mapping[str, float]) -> None:
        """Logs the metrics `values` of `split`, which is "train" or "dev"."""
        if not self._is_writer:
            return
        row = {"step": step, "split": split, **values}
        files.append_bytes(self._directory / run_files.METRICS, _encode_row(row))
        # One event for all values, since in a bucket each flush uploads the whole file.
        scalars = [summary.scalar(f"{split}/{k}", v).value[0] for k, v in values.items()]
        self._write_event(step, summary=summary.Summary(value=scalars))
        task = self._progress_bar.tasks[0]
        if split == "dev":
            print_status(
                f"step {step} dev: " + ", ".join(f"{k} {v:.4g}" for k, v in values.items())
            )
        elif self._progress_bar.disable:
            remaining_time = datetime.timedelta(seconds=task.time_remaining or 0)
            print_status(
                f"step {step}/{task.total}: loss {values['loss']:.3f}, "
                f"{values['step_seconds']:.3g} s a step, {remaining_time} left"
            )


def _encode_row(row: Mapping[str, Any]) -> bytes:
    return json.dumps(row).encode() + b"\n"

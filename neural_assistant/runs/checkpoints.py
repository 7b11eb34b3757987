"""A run's Orbax checkpoints: the latest two, to resume from, and the best on dev, to use."""

import contextlib
import functools
import itertools
import logging
import math
import re
import sys
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any

import jax
from etils import epath
from orbax.checkpoint import v1 as ocp

from neural_assistant.errors import InputError
from neural_assistant.formats import files
from neural_assistant.runs.arrays import FlatArrays, compute_checksum, flatten_tree
from neural_assistant.runs.migrations import migrate_arrays

Metrics = dict[str, Any]
Trees = dict[str, FlatArrays]
_LOGGER = logging.getLogger(__name__)
_STEP_NAME = re.compile(r"0|[1-9][0-9]*")


class Checkpoints:
    """A checkpoint holds named pytrees, stored flat so that the format has no library's class.

    Reading skips an incomplete or damaged checkpoint with a warning, and changes no file.
    """

    def __init__(self, directory: epath.Path) -> None:
        # Orbax requires an absolute path.
        self._directory = directory if directory.is_absolute() else directory.resolve()
        self._errors: dict[int, str] = {}  # The cause, for each step that failed to read.

    def list_steps(self) -> list[int]:
        """Returns the steps that have a directory, readable or not, in ascending order."""
        return sorted(
            map(int, filter(_STEP_NAME.fullmatch, files.list_visible_entries(self._directory)))
        )

    def read_metrics(self) -> dict[int, Metrics]:
        """Returns each readable checkpoint's `dev_loss`, `seconds` and `checksums`, by step."""
        metrics = {}
        for step in self.list_steps():
            if step not in self._errors:
                with self._record_error(step):
                    metrics[step] = self._read_step_metrics(step)
        return metrics

    def _read_step_metrics(self, step: int) -> Metrics:
        # Orbax knows what marks a step as committed: a rename on a disk, and a file in a bucket.
        with _configure_orbax(self._directory):
            path = ocp.path.step.standard_name_format().find_step(self._directory, step).path
        # Orbax's own reader of metrics fails for all steps if one step's are damaged.
        stored = files.read_json(epath.Path(path) / "metrics" / "metrics")
        return {name: stored[name] for name in ("dev_loss", "seconds", "checksums")}

    def find_best_step(self) -> int:
        """Returns the readable step of lowest dev loss. A tie goes to the later step."""
        metrics = self._require_metrics()
        return min(metrics, key=lambda step: (_get_dev_loss(metrics[step]), -step))

    def _require_metrics(self) -> dict[int, Metrics]:
        if metrics := self.read_metrics():
            return metrics
        if not self._errors:
            raise InputError(f"{self._directory.parent} has no checkpoint yet; train it first")
        raise InputError(
            f"{self._describe_error(max(self._errors))}, and no other checkpoint is readable; "
            f"restore it from a backup, or remove {self._directory} to train from step 0"
        )

    def save_step(
        self, step: int, trees: Mapping[str, Any], dev_loss: float | None, seconds: float
    ) -> None:
        """Writes a checkpoint, and then deletes all but the latest two and the best.

        Only process 0 calls this, from one thread at a time.

        Args:
            step: The number of completed training steps.
            trees: Pytrees of NumPy arrays, by name.
            dev_loss: None if this step was not scored; it then ranks below all that were.
            seconds: The training time so far.
        """
        flat = {name: flatten_tree(tree) for name, tree in trees.items()}
        checksums = {name: compute_checksum(arrays) for name, arrays in flat.items()}
        metrics = {"dev_loss": dev_loss, "seconds": seconds, "checksums": checksums}
        policies = ocp.training.preservation_policies
        best = policies.BestN(
            get_metric_fn=_get_dev_loss, reverse=True, n=1, keep_checkpoints_without_metrics=False
        )
        files.invalidate_listings(self._directory)
        try:
            with (
                _configure_orbax(self._directory),
                ocp.training.Checkpointer(
                    self._directory,
                    preservation_policy=policies.AnyPreservationPolicy([policies.LatestN(2), best]),
                    # In a bucket, Orbax would delete any directory that has no commit file.
                    cleanup_tmp_directories=not files.is_remote(self._directory),
                ) as checkpointer,
            ):
                checkpointer.save_checkpointables(step, flat, metrics=metrics, force=True)
        except Exception as error:  # Orbax has no error type of its own.
            raise InputError(
                f"cannot write checkpoint {self._get_path(step)} ({_summarize_error(error)}); "
                "once that is fixed, the same command resumes from the previous checkpoint"
            ) from error

    def load_step(self, step: int, names: Collection[str]) -> Trees:
        """Reads one checkpoint as it is stored, whatever its model, and verifies its checksums.

        Args:
            step: The checkpoint's step.
            names: The pytrees to read.

        Returns:
            Each pytree's NumPy arrays, under the current format's keys.
        """
        checksums = self._read_step_metrics(step)["checksums"]
        with _configure_orbax(self._directory):
            trees = ocp.load_checkpointables(self._get_path(step), dict.fromkeys(names))
        # Orbax does not detect a changed byte inside an array.
        if any(compute_checksum(arrays) != checksums[name] for name, arrays in trees.items()):
            raise ValueError("its arrays do not match their checksum")
        return {name: migrate_arrays(arrays) for name, arrays in trees.items()}

    def load_latest(self, names: Collection[str]) -> tuple[int, Trees]:
        """Returns the latest step that `load_step` can read, and its pytrees."""
        return self._load_first(lambda: max(self._require_metrics()), names)

    def load_best(self, names: Collection[str]) -> tuple[int, Trees]:
        """Returns the step of lowest dev loss that `load_step` can read, and its pytrees."""
        return self._load_first(self.find_best_step, names)

    def _load_first(
        self, select_step: Callable[[], int], names: Collection[str]
    ) -> tuple[int, Trees]:
        self._errors.clear()  # A copy or an upload may have finished since.
        while True:
            step = select_step()
            with self._record_error(step):
                trees = self.load_step(step, names)
            if step not in self._errors:
                for skipped in sorted(self._errors):
                    _LOGGER.warning("%s; using step %d", self._describe_error(skipped), step)
                return step, trees

    def quarantine_damaged(self) -> None:
        """Renames the directory of each step that failed to read to STEP.damaged, for process 0."""
        for step in sorted(self._errors):
            suffixes = (f".{count}" if count else "" for count in itertools.count())
            candidates = (self._directory / f"{step}.damaged{suffix}" for suffix in suffixes)
            target = next(path for path in candidates if not path.exists())
            self._get_path(step).rename(target)
            _LOGGER.warning("moved the unreadable checkpoint of step %d to %s", step, target)
            del self._errors[step]

    @contextlib.contextmanager
    def _record_error(self, step: int) -> Iterator[None]:
        try:
            yield
        except MemoryError:
            raise
        except Exception as error:
            self._errors[step] = _summarize_error(error)

    def _describe_error(self, step: int) -> str:
        return f"checkpoint {self._get_path(step)} is damaged or incomplete ({self._errors[step]})"

    def _get_path(self, step: int) -> epath.Path:
        return self._directory / str(step)


@contextlib.contextmanager
def _configure_orbax(directory: epath.Path) -> Iterator[None]:
    """Disables Orbax's barriers, and its threads' tracebacks of an error that is raised anyway."""
    context = ocp.Context()
    context.multiprocessing.primary_host = jax.process_index()
    context.multiprocessing.active_processes = {jax.process_index()}
    # Orbax finds an OCDBT database's parts with an unescaped glob. Under a path with brackets it
    # finds none, and commits a checkpoint that it cannot read.
    context.array.saving.use_ocdbt = not files.has_wildcard(directory)
    _suppress_late_tracebacks()

    def is_critical(record: logging.LogRecord) -> bool:
        return record.levelno >= logging.CRITICAL

    with context, contextlib.ExitStack() as stack:
        for logger in map(logging.getLogger, ("absl", "asyncio", "concurrent.futures")):
            logger.addFilter(is_critical)
            stack.callback(logger.removeFilter, is_critical)
        yield


@functools.cache
def _suppress_late_tracebacks() -> None:
    """Orbax's threads and pending arrays outlive a failed call, and each prints a traceback."""
    logging.getLogger("absl").addFilter(
        lambda record: "_SignalingThread.run()" not in str(record.msg)
    )
    logging.getLogger("asyncio").addFilter(
        lambda record: "tensorstore_spec=" not in str(record.msg)
    )
    previous_hook = sys.unraisablehook

    def filter_error(error: "sys.UnraisableHookArgs") -> None:
        if error.object is not None or str(error.exc_value) != "Event loop is closed":
            previous_hook(error)

    sys.unraisablehook = filter_error


def _get_dev_loss(metrics: Metrics) -> float:
    return math.inf if metrics["dev_loss"] is None else metrics["dev_loss"]


def _summarize_error(error: Exception) -> str:
    return f"{type(error).__name__}: " + str(error).partition("\n")[0][:240]

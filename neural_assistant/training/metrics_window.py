"""Averages the steps' metrics between log lines."""

import math
import time

import numpy as np

from neural_assistant.config import Config
from neural_assistant.errors import DivergedError
from neural_assistant.training.background import BackgroundWriter
from neural_assistant.training.log import Log
from neural_assistant.training.optimizer import compute_learning_rate
from neural_assistant.training.step import StepMetrics


class MetricsWindow:
    """Logs the mean metrics every `config.log_every` steps, and at step `stop`."""

    def __init__(self, config: Config, stop: int, log: Log, writer: BackgroundWriter) -> None:
        self._config, self._stop, self._log, self._writer = config, stop, log, writer
        self._rows: list[list[float]] = []
        self._last_time = time.monotonic()

    def add_metrics(self, steps: range, metrics: StepMetrics) -> None:
        """Accumulates one dispatch's metrics, and logs each interval that it completes.

        Args:
            steps: The dispatch's steps. It must have just finished, since this call times it.
            metrics: NumPy arrays with an element for each step, then padding.

        Raises:
            DivergedError: If a metric is not finite.
        """
        previous_time, self._last_time = self._last_time, time.monotonic()
        seconds = (self._last_time - previous_time) / len(steps)
        for step, values in zip(steps, np.stack(metrics, axis=1).tolist(), strict=False):
            require_finite(step + 1, sum(values))
            self._rows.append([*values, seconds])
            if (step + 1) % self._config.log_every == 0 or step + 1 == self._stop:
                *means, mean_seconds = np.mean(self._rows, axis=0).tolist()
                row = StepMetrics(*means)._asdict()
                row |= {"learning_rate": compute_learning_rate(self._config, step)}
                row |= {"step_seconds": mean_seconds}
                self._writer.submit_job(self._log.record_metrics, step + 1, "train", row)
                self._rows = []
        self._log.advance_progress(len(steps), float(metrics.loss[len(steps) - 1]))


def require_finite(step: int, value: float) -> None:
    """Raises `DivergedError` if `value`, a loss at `step`, is NaN or infinite."""
    if not math.isfinite(value):
        raise DivergedError(
            f"the loss is NaN or infinite at step {step}; the last good checkpoint, if any, is "
            "untouched. Try a lower learning_rate in a new workdir"
        )

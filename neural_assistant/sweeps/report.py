"""Loads result files, and groups them by cell."""

import collections
import pathlib
import re
import statistics
from typing import Any

from neural_assistant.errors import InputError
from neural_assistant.formats.files import read_json

_RESULT_FILE_PATTERN = re.compile(r"(.+)_seed\d+\.json")


class CellResults(list[dict[str, Any]]):
    """The results of one cell, one per seed."""

    def compute_mean(self, metric: str) -> float | None:
        """Averages a metric over seeds.

        Args:
            metric: A key of the result files.

        Returns:
            The mean over the results that have `metric`, or None if none has it.
        """
        values = [result[metric] for result in self if metric in result]
        return statistics.fmean(values) if values else None

    def compute_interval(self, metric: str) -> tuple[float, float]:
        """Averages a metric's bootstrap interval over seeds.

        Args:
            metric: A key of the result files' `intervals`.

        Returns:
            The mean lower bound and the mean upper bound.
        """
        lower, upper = zip(*(result["intervals"][metric] for result in self), strict=True)
        return statistics.fmean(lower), statistics.fmean(upper)

    def format_with_interval(self, metric: str) -> str:
        """Formats a metric's mean and bootstrap interval.

        Args:
            metric: A key of the result files' `intervals`.

        Returns:
            Text such as "15.6 [15.2, 16.0]".
        """
        lower, upper = self.compute_interval(metric)
        return f"{self.compute_mean(metric):.1f} [{lower:.1f}, {upper:.1f}]"

    def format_with_deviation(self, metric: str) -> str:
        """Formats a metric's mean and standard deviation over seeds.

        Args:
            metric: A key of the result files.

        Returns:
            Text such as "12.0 ± 2.8", or only the mean if there is one seed.
        """
        values = [result[metric] for result in self]
        deviation = f" ± {statistics.stdev(values):.1f}" if len(values) > 1 else ""
        return f"{self.compute_mean(metric):.1f}{deviation}"


Results = dict[str, CellResults]


def load_results(directory: str | pathlib.Path) -> Results:
    """Loads every NAME_seedN.json in a directory and its subdirectories.

    Args:
        directory: The results directory.

    Returns:
        The results of each cell, by NAME.

    Raises:
        InputError: There are no result files, or a cell's seeds differ in budget, corpus or steps.
    """
    results: Results = collections.defaultdict(CellResults)
    for path in sorted(pathlib.Path(directory).expanduser().rglob("*.json")):
        if match := _RESULT_FILE_PATTERN.fullmatch(path.name):
            results[match[1]].append(read_json(path))
    if not results:
        raise InputError(f"{directory} contains no result files named NAME_seedN.json")
    for name, cell in results.items():
        conditions = {
            (result.get("budget"), result["corpus_fingerprint"], result["training_config"]["steps"])
            for result in cell
        }
        if len(conditions) > 1:
            raise InputError(
                f"the results of {name} in {directory} differ in budget, corpus_fingerprint or "
                "steps; pass the results directory of one experiment"
            )
    return dict(results)

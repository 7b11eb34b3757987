"""Plots time and memory against KB size."""

import pathlib
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from matplotlib.figure import Figure

_PANELS = (
    ("step", "seconds", "Training step (s)"),
    ("step", "peak_gb", "Training step, peak memory (GB)"),
    ("attention", "seconds", "Attention of 768 queries, both passes (s)"),
)


def save_plot(rows: Sequence[dict[str, Any]], output_file: pathlib.Path) -> None:
    """Saves a plot of the `step` and `attention` cases, with a curve per system.

    Args:
        rows: The rows of a result file.
        output_file: The path of the image.
    """
    figure = Figure(figsize=(13, 4), layout="constrained")
    for axes, (case, metric, title) in zip(figure.subplots(1, 3), _PANELS, strict=True):
        curves = defaultdict(list)
        for row in rows:
            if row["case"] == case and row["arguments"].get("rows", 32) == 32:
                size = row["arguments"].get("triples") or row["arguments"]["keys"]
                curves[row["who"]].append((size, row.get(metric), row.get("failure")))
        for system, points in curves.items():
            measured = sorted((size, value) for size, value, failure in points if not failure)
            failures = [f"{failure} at {size:,}" for size, _, failure in points if failure]
            label = f"{system} ({failures[0]})" if failures else system
            axes.plot(
                [size for size, _ in measured], [value for _, value in measured], "o-", label=label
            )
        axes.set(title=title, xlabel="Triples", xscale="log", yscale="log")
        axes.grid(alpha=0.3)
        if curves:
            axes.legend(fontsize=8)
    figure.savefig(output_file, dpi=100)

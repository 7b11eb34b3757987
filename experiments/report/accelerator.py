"""Formats the results of `python -m experiments.benchmark --parts=accelerator`."""

import pathlib
from collections.abc import Mapping, Sequence
from typing import Any

from experiments.report.pages import format_table

RESULT_FILE = pathlib.Path(__file__).parents[1] / "results" / "accelerator.json"
_PROJECT_SYSTEMS = ("neural-assistant", "tiled", "static", "hopper", "tpu")

_Row = Mapping[str, Any]


def build_report(result: Mapping[str, Any] | None) -> str:
    """Formats the `accelerator` block of docs/speed.md.

    Args:
        result: The output of `measure_accelerator`, or None if there is no measurement.

    Returns:
        The block's Markdown.
    """
    if result is None:
        return "**Not measured.** No GPU or TPU has run this command."

    def select_rows(*cases: str) -> list[_Row]:
        return [row for row in result["rows"] if row["case"] in cases]

    clustering_rows = [
        {**row, "shape": f"{row['case']}, {row['shape']}"}
        for row in select_rows("kmeans iteration", "kmeans fit", "mixture fit")
    ]
    model_rows = [
        [row["case"].capitalize(), row["who"], row["shape"], _format_cell(row)]
        for row in select_rows("step", "decoding")
    ]
    corpus = result["corpus"] + " (synthetic)" * result["synthetic"]
    sections = [
        f"{result['hardware']['devices']}, with {result['hardware']['cores']} host cores and "
        f"JAX {result['jax']}. The command took {result['total_seconds']} s. The models read "
        f"{corpus}, with {result['triples']:,} triples.",
        _format_pivot_table("Error, queries x keys", select_rows("check"), with_ratio=False),
        _format_pivot_table("Attention, queries x keys", select_rows("attention")),
        format_table(["Case", "Model", "Size", "Time"], model_rows),
        _format_pivot_table("Clustering", clustering_rows),
    ]
    return "\n\n".join(sections)


def _format_cell(row: _Row | None) -> str:
    if row is None or "failure" in row:
        return "" if row is None else "failed"
    if "error" in row:
        return f"{row['error']:.1e}"
    return f"{float(format(1e3 * row['seconds'], '.3g')):,g} ms"


def _format_ratio(rows: Sequence[_Row]) -> str:
    """Returns the best time of a peer divided by the best time of this project."""
    timed_rows = [row for row in rows if "seconds" in row]
    project_times = [row["seconds"] for row in timed_rows if row["who"] in _PROJECT_SYSTEMS]
    peer_times = [row["seconds"] for row in timed_rows if row["who"] not in _PROJECT_SYSTEMS]
    if not (project_times and peer_times):
        return ""
    return f"**{min(peer_times) / min(project_times):.2f}**"


def _format_pivot_table(title: str, rows: Sequence[_Row], with_ratio: bool = True) -> str:
    systems = sorted(
        dict.fromkeys(row["who"] for row in rows), key=lambda name: name not in _PROJECT_SYSTEMS
    )
    lines = []
    for shape in dict.fromkeys(row["shape"] for row in rows):
        rows_by_system = {row["who"]: row for row in rows if row["shape"] == shape}
        ratio = [_format_ratio(list(rows_by_system.values()))] * with_ratio
        lines.append([shape, *(_format_cell(rows_by_system.get(name)) for name in systems), *ratio])
    return format_table([title, *systems, *["Speed against the best peer"] * with_ratio], lines)

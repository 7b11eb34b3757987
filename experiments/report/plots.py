"""Plots quality, step time and memory against KB size."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from experiments.report import published
from experiments.report.results import METRIC_TITLES, list_kb_sizes
from neural_assistant.sweeps.report import CellResults, Results

# The label and color of each curve, by cell name suffix, and of each horizontal line, by cell name.
_CURVES = {"": ("Here", "#0072B2"), "_distant": ("Here, distant supervision", "#56B4E9")}
_BASELINES = {"transformer": ("No KB", "#555555"), "grounded": ("Grounded, whole KB", "#009E73")}
_PAPER_COLOR = "#D55E00"
_COST_TITLES = {"step_seconds": "Training step (s)", "peak_gb": "Peak memory of the process (GB)"}


def quality(results: Results) -> Figure:
    """Plots BLEU, Action F1 and Entity F1 against KB size.

    Args:
        results: The output of `results.load`, with at least one cell of the sweep.

    Returns:
        A figure with a panel per metric. It includes the paper's scores unless data is synthetic.
    """
    figure = Figure(figsize=(13, 4.4), layout="constrained")
    for metric_index, axes in enumerate(figure.subplots(1, len(METRIC_TITLES))):
        metric = list(METRIC_TITLES)[metric_index]
        for suffix, (label, color) in _CURVES.items():
            cells = _select_sweep_cells(results, suffix)
            means = [cell.compute_mean(metric) for cell in cells.values()]
            fill_colors = ["white" if cell[0]["leak"] else color for cell in cells.values()]
            if cells:
                intervals = [cell.compute_interval(metric) for cell in cells.values()]
                lower, upper = np.transpose(intervals)
                axes.fill_between(list(cells), lower, upper, color=color, alpha=0.15, linewidth=0)
                axes.plot(list(cells), means, color=color, label=label)
                axes.scatter(list(cells), means, c=fill_colors, edgecolors=color, zorder=3)
        for name, (label, color) in _BASELINES.items():
            if baseline := results.get(name):
                lower, upper = baseline.compute_interval(metric)
                axes.axhspan(lower, upper, color=color, alpha=0.12, linewidth=0)
                axes.axhline(baseline.compute_mean(metric), color=color, ls="--", label=label)
        if not any(cell[0]["synthetic"] for cell in results.values()):
            _plot_paper_scores(axes, metric_index)
        _configure_axes(axes, METRIC_TITLES[metric])
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=6)
    conditions = _describe_conditions(results)
    figure.suptitle(f"Hollow points leak the reference; bands are 95% intervals. {conditions}")
    return figure


def _plot_paper_scores(axes: Axes, metric_index: int) -> None:
    cell_names = {size: f"kb{size}" for size in list_kb_sizes(published.PAPER_SCORES)}
    cell_names[published.PAPER_TRIPLE_COUNT] = "kb5000_tested_whole"
    sizes, label = list(cell_names), "The paper, by its own scorer"
    scores = np.array(
        [published.PAPER_SCORES[name][metric_index] for name in cell_names.values()], float
    )
    axes.plot(sizes, scores, "o:", color=_PAPER_COLOR, markerfacecolor="white", label=label)
    axes.plot(sizes[-1], scores[-1], "o", color=_PAPER_COLOR)


def cost(results: Results) -> Figure:
    """Plots the training step's time and the process's peak memory against KB size.

    Args:
        results: The output of `results.load`, with at least one cell of the sweep.

    Returns:
        A figure with two panels, titled with the hardware.
    """
    figure = Figure(figsize=(9, 3.8), layout="constrained")
    for axes, (metric, title) in zip(figure.subplots(1, 2), _COST_TITLES.items(), strict=True):
        for suffix, (label, color) in _CURVES.items():
            if cells := _select_sweep_cells(results, suffix):
                means = np.array([cell.compute_mean(metric) for cell in cells.values()], float)
                axes.plot(list(cells), means, "o-", color=color, label=label)
        _configure_axes(axes, title)
        axes.set(xscale="linear", ylim=(0, 1.1 * axes.get_ylim()[1]))
    axes.legend()
    hardware = _select_sweep_cells(results, "").popitem()[1][0]["hardware"]
    figure.suptitle("{processor}; cores: {cores}; devices: {devices}".format(**hardware))
    return figure


def _select_sweep_cells(results: Results, suffix: str) -> dict[int, CellResults]:
    cell_names = {size: f"kb{size}{suffix}" for size in list_kb_sizes(results)}
    return {size: results[name] for size, name in cell_names.items() if name in results}


def _describe_conditions(results: Results) -> str:
    result = _select_sweep_cells(results, "").popitem()[1][0]
    return f"Budget: {result['budget']}." + " SYNTHETIC data." * result["synthetic"]


def _configure_axes(axes: Axes, title: str) -> None:
    axes.set(title=title, xlabel="Triples", xscale="log")
    axes.grid(alpha=0.3)

"""Formats results as Markdown tables."""

from collections.abc import Mapping

from experiments.report import published
from experiments.report.pages import format_table
from experiments.report.results import METRIC_TITLES, list_kb_sizes
from neural_assistant.config import BENCHMARKS
from neural_assistant.sweeps.report import CellResults, Results

_TABLE_1_LABELS = {
    "transformer": "Transformer, no KB",
    "oracle": "Oracle triples",
    "weak": "Weak positives",
    "grounded": "Grounded model, whole KB",
}
_PRETRAINING_LABELS = {"reader": "`reader`, 100", "shared": "`shared`, 1,000"}


def tables(results: Results) -> dict[str, str]:
    """Formats every table that has results.

    Args:
        results: The output of `results.load`.

    Returns:
        The Markdown of each table, by the name of its generated block.
    """
    blocks = {
        "table_1": _format_score_table(results, "Model", _TABLE_1_LABELS),
        "belief": _format_belief_table(results),
        "table_2": _format_score_table(results, "Triples", _build_sweep_labels(results)),
        "starts": _format_score_table(results, "Run and triples", _PRETRAINING_LABELS),
        "alpha": _format_alpha_table(results),
        "benchmarks": _format_benchmark_table(results),
    }
    return {name: table for name, table in blocks.items() if table}


def _build_sweep_labels(results: Results) -> dict[str, str]:
    labels: dict[str, str] = {}
    for size in list_kb_sizes(results):
        labels |= {f"kb{size}": f"{size:,}", f"kb{size}_distant": f"{size:,}, distant"}
    return labels | {"kb5000_tested_whole": "5,000 in training, all in the test"}


def _format_score_table(results: Results, title: str, labels: Mapping[str, str]) -> str:
    rows = []
    for name in filter(results.__contains__, labels):
        cell = results[name]
        label = labels[name] + " (synthetic)" * cell[0]["synthetic"]
        leak_mark = "**yes**" if cell[0]["leak"] else "no"
        scores = map(cell.format_with_interval, METRIC_TITLES)
        paper_scores = " / ".join(
            "-" if score is None else f"{score:.1f}"
            for score in published.PAPER_SCORES.get(name, ())
        )
        rows.append([label, leak_mark, *scores, paper_scores, _describe_training(cell)])
    return format_table([title, "Leaks", *METRIC_TITLES.values(), "The paper's", "Training"], rows)


def _describe_training(cell: CellResults) -> str:
    config = cell[0]["training_config"]
    prefix = f"{config['start_from'].partition('_seed')[0]} + " if config["start_from"] else ""
    return f"{prefix}{config['steps']:,} steps" + f", {len(cell)} seeds" * (len(cell) > 1)


def _format_belief_table(results: Results) -> str:
    if not (cell := results.get("belief")):
        return ""
    scores = cell.format_with_interval("belief_f1"), str(published.PAPER_BELIEF_F1)
    header = ["Belief-state F1", "The paper's", "Training"]
    return format_table(header, [[*scores, _describe_training(cell)]])


def _format_alpha_table(results: Results) -> str:
    cells_by_alpha = {
        cell[0]["training_config"]["alpha"]: cell
        for name, cell in results.items()
        if name.startswith("alpha")
    }
    rows = [
        [str(alpha), *map(cell.format_with_interval, METRIC_TITLES)]
        for alpha, cell in sorted(cells_by_alpha.items())
    ]
    return format_table(["Alpha", *(f"Dev {title}" for title in METRIC_TITLES.values())], rows)


def _format_benchmark_table(results: Results) -> str:
    dialogue_kb_cells = [results.get(name) for name in BENCHMARKS]
    if not any(dialogue_kb_cells):
        return ""
    whole_kb_cells = [results.get(f"{name}_whole") for name in BENCHMARKS]
    formatters = {
        "Seeds": lambda cell: str(len(cell)),
        "Parameters": lambda cell: f"{cell.compute_mean('parameters') / 1e6:.1f} million",
        "Training time": lambda cell: (
            f"{max(result['training_seconds'] for result in cell) / 60:.1f} min"
        ),
        "Pretrained on": lambda cell: ", ".join(cell[0]["trained_on"][:-1]) or "nothing",
    }
    rows = [
        *([system, *scores] for system, scores in published.BENCHMARK_SCORES.items()),
        ["**This model**", *map(_format_benchmark_scores, dialogue_kb_cells)],
        ["**This model, whole KB**", *map(_format_benchmark_scores, whole_kb_cells)],
        *(
            [title, *(formatter(cell) if cell else "" for cell in dialogue_kb_cells)]
            for title, formatter in formatters.items()
        ),
    ]
    return format_table(["Entity F1 (BLEU)", "SMD", "CamRest676", "Single-domain MultiWOZ"], rows)


def _format_benchmark_scores(cell: CellResults | None) -> str:
    if not cell:
        return ""
    entity_f1, bleu = map(cell.format_with_deviation, ("entity_f1", "bleu"))
    return f"{entity_f1} ({bleu})" + ", leaks" * bool(cell[0]["leak"])

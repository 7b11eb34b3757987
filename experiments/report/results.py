"""The cells and metrics of the paper's tables."""

import re
from collections.abc import Iterable

from neural_assistant.sweeps.report import load_results

load = load_results  # The name that the sweep notebook calls.
METRIC_TITLES = {"bleu": "BLEU", "action_f1": "Action F1", "entity_f1": "Entity F1"}
_SWEEP_CELL_PATTERN = re.compile(r"kb(\d+)(?:_distant)?")


def list_kb_sizes(cell_names: Iterable[str]) -> list[int]:
    """Lists the KB sizes of the sweep's cells.

    Args:
        cell_names: Names such as "kb100" or "kb100_distant". Other names are ignored.

    Returns:
        The distinct sizes in triples, in ascending order.
    """
    matches = filter(None, map(_SWEEP_CELL_PATTERN.fullmatch, cell_names))
    return sorted({int(match[1]) for match in matches})

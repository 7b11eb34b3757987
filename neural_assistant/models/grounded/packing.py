"""Packs several dialogues into a row, so that training has one shape and little padding."""

import collections
from collections.abc import Sequence
from typing import Any

import numpy as np

from neural_assistant.batching.batch import DIALOGUE_STRIDE
from neural_assistant.models.grounded.examples import (
    MAX_CONSTRAINTS,
    MAX_TURNS,
    Example,
    compute_max_reads,
    compute_max_targets,
)

_MAX_OPEN_ROWS = 4096  # Only this many of the latest rows are searched for free capacity.


def pack_examples(examples: Sequence[Example], max_history: int) -> list[Example]:
    """Concatenates examples by first-fit decreasing.

    Args:
        examples: Only those with the same KB share a row.
        max_history: The limit on a row's history tokens, from which its other limits follow.

    Returns:
        One example for each row.
    """
    groups = collections.defaultdict(list)
    for example in examples:
        groups[id(example.records)].append(example)
    return [row for group in groups.values() for row in _pack_first_fit(group, max_history)]


def _pack_first_fit(examples: Sequence[Example], max_history: int) -> list[Example]:
    max_targets = compute_max_targets(max_history)
    limits = max_history, max_targets, MAX_CONSTRAINTS, MAX_TURNS, compute_max_reads(max_targets)
    sizes = np.array(
        [[*map(len, (e.history, e.target, e.items, e.history_ends, e.reads))] for e in examples]
    )
    capacities = np.tile(np.asarray(limits, np.int16)[:, None], len(examples))
    rows: list[list[Example]] = []
    for index in np.argsort(-sizes[:, 0], kind="stable"):
        first, size = max(len(rows) - _MAX_OPEN_ROWS, 0), np.asarray(sizes[index], np.int16)
        fits = (capacities[:, first : len(rows)] >= size[:, None]).all(0)
        row = first + int(fits.argmax()) if fits.any() else len(rows)
        if row == len(rows):
            rows.append([])
        rows[row].append(examples[index])
        capacities[:, row] -= sizes[index]
    return list(map(_concatenate_examples, rows))


def _concatenate_examples(examples: Sequence[Example]) -> Example:
    """Offsets each example's positions, turns and turn indices by those before it."""
    parts: list[dict[str, np.ndarray]] = []
    history_length = target_length = turn_count = 0
    for index, example in enumerate(examples):
        turn_offset = index * DIALOGUE_STRIDE
        target_offsets = np.asarray([0, 0, 0, turn_offset, 0, turn_count, 0, 0], np.int32)
        parts.append(
            {
                "history": example.history + np.asarray([0, 0, 0, turn_offset], np.int32),
                "items": example.items + np.asarray([history_length, 0, 0, 0], np.float32),
                "history_ends": example.history_ends + history_length,
                "target": example.target + target_offsets,
                "reads": example.reads + np.asarray([target_length, 0], np.int32),
            }
        )
        history_length += len(example.history)
        target_length += len(example.target)
        turn_count += len(example.history_ends)
    arrays: dict[str, Any] = {name: np.concatenate([p[name] for p in parts]) for name in parts[0]}
    return examples[0]._replace(**arrays)

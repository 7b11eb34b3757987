"""Parses JSON with a limit on nesting, so that no later step exceeds Python's recursion limit."""

import json
from typing import Any

MAX_DEPTH = 100
_DEPTH_MESSAGE = f"JSON is nested more than {MAX_DEPTH} levels deep"


def parse_json(text: str) -> Any:
    """Parses one JSON value.

    Args:
        text: The JSON text.

    Returns:
        The value.

    Raises:
        ValueError: If `text` is not JSON, or is nested more than `MAX_DEPTH` levels deep.
    """
    try:
        value = json.loads(text)
    except RecursionError:
        raise ValueError(_DEPTH_MESSAGE) from None
    if text.count("[") + text.count("{") > MAX_DEPTH and _measure_depth(value) > MAX_DEPTH:
        raise ValueError(_DEPTH_MESSAGE)
    return value


def _measure_depth(value: Any) -> int:
    depth, level = 0, [value]
    while containers := [item for item in level if isinstance(item, dict | list)]:
        depth += 1
        level = [
            child
            for container in containers
            for child in (container.values() if isinstance(container, dict) else container)
        ]
    return depth

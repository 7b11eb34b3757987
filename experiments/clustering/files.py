"""The scripts' JSON files, and the check of their `--out` flag."""

import json
import sys
from pathlib import Path
from typing import Any

from absl import app

from spherecluster.senses.formats.files import check_output_path, find_flag_files, write_atomically
from spherecluster.senses.formats.json_text import parse_json


def check_output_flag(output_path: str, *input_paths: str | Path | None) -> None:
    """Exits with a usage error if `--out` is an input or a `--flagfile`.

    Args:
        output_path: The value of `--out`.
        *input_paths: The files that the script reads; None for a flag that is not set.
    """
    inputs = [*map(Path, filter(None, input_paths)), *find_flag_files(sys.argv)]
    try:
        check_output_path(Path(output_path), inputs)
    except ValueError as error:
        raise app.UsageError(str(error)) from None


def read_json(path: Path) -> Any:
    """Reads a JSON file, or exits with a usage error that names it.

    Args:
        path: The file.

    Returns:
        The parsed value.
    """
    try:
        return parse_json(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise app.UsageError(f"cannot read {path}: {error}") from None


def write_results(path: str, results: dict[str, Any]) -> None:
    """Writes a result file atomically.

    Args:
        path: The destination.
        results: JSON-serialisable measurements.
    """
    with write_atomically(Path(path)) as temporary_path:
        temporary_path.write_text(json.dumps(results, indent=1) + "\n", encoding="utf-8")

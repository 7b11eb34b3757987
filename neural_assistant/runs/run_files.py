"""The names of a run's files, and the checks that keep outputs away from them and from inputs."""

import os
import pathlib
from collections.abc import Iterable

from etils import epath

from neural_assistant.config import CORPORA, Config
from neural_assistant.errors import InputError
from neural_assistant.formats.files import is_remote

MANIFEST, VOCABULARY, KB = "run.json", "vocabulary.model", "kb.json"
CHECKPOINTS, METRICS, TENSORBOARD, LOCK = "checkpoints", "metrics.jsonl", "tensorboard", ".lock"
WEIGHTS = "weights.npz"  # An export has this in place of checkpoints.
COST = "cost.json"  # An experiment's measurements of the run.
_RESERVED_NAMES = MANIFEST, VOCABULARY, KB, CHECKPOINTS, METRICS, TENSORBOARD, LOCK, WEIGHTS, COST

PathLike = str | os.PathLike[str]


def require_unreserved(flag: str, output: PathLike) -> None:
    """Raises an `InputError` if `output` is, or is inside, a path that any run reserves."""
    for path in (epath.Path(output).expanduser().resolve(), _resolve_path(output)):
        for entry in (path, *path.parents):
            if entry.name.lower() in _RESERVED_NAMES and (entry.parent / MANIFEST).exists():
                raise InputError(
                    f"{flag}={output} would write to {entry.name} of the run in {entry.parent}; "
                    "choose another path"
                )


def require_safe_output(
    flag: str, output: PathLike, configs: Iterable[Config], other_inputs: Iterable[PathLike] = ()
) -> None:
    """Raises an `InputError` if writing a file would change an input or a run.

    Args:
        flag: The name of the flag that gives `output`, for the message.
        output: The file to write, which need not exist.
        configs: The configs whose corpus and KB are inputs.
        other_inputs: Further input files or directories.
    """
    require_unreserved(flag, output)
    path, inputs = _resolve_path(output), list(other_inputs)
    for config in configs:
        chats = None if config.data in CORPORA else config.data
        inputs += filter(None, (chats, config.data_dir, config.kb_path))
        if config.kb_path and _is_same_file(path.parent, _resolve_path(config.kb_path)):
            raise InputError(
                f"{flag}={output} is in the KB's directory, where each file is read as a table; "
                "choose another path"
            )
    if not path.exists():
        return
    for source in map(_resolve_path, inputs):
        # An input directory's entries may be links to files elsewhere.
        entries = source.iterdir() if source.is_dir() else ()
        if any(_is_same_file(source, parent) for parent in (path, *path.parents)) or any(
            _is_same_file(entry, path) for entry in entries
        ):
            raise InputError(
                f"{flag}={output} would overwrite the input {source}, or a file of it; "
                "choose another path"
            )


def _resolve_path(path: PathLike) -> epath.Path:
    """Returns an absolute path with no symbolic link, which `epath.Path.resolve` would keep."""
    return epath.Path(path if is_remote(path) else pathlib.Path(path).expanduser().resolve())


def _is_same_file(first: epath.Path, second: epath.Path) -> bool:
    if is_remote(first) or is_remote(second) or not (first.exists() and second.exists()):
        return first == second
    return pathlib.Path(first).samefile(pathlib.Path(second))

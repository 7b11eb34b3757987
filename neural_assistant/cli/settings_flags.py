"""The fields of `Config` as absl flags, for the command and for the experiments."""

import collections
import dataclasses
import importlib
import pathlib
import sys
from collections.abc import Callable, Sequence
from typing import Any

from absl import flags

from neural_assistant.config import CORPORA, Config
from neural_assistant.errors import InputError
from neural_assistant.formats.files import is_remote

FIELDS = {field.name: field for field in dataclasses.fields(Config) if field.name != "kb_path"}
IMPORT_MODULE_HELP = "Modules that call register_model, as in my_project.models."
_DEFINERS: dict[Any, Callable[..., Any]] = {
    int: flags.DEFINE_integer,
    float: flags.DEFINE_float,
    bool: flags.DEFINE_bool,
}


def define_flag(values: flags.FlagValues, name: str, value_type: Any = str, **options: Any) -> None:
    """Defines a flag whose default is None. A field of `Config` supplies its type and help."""
    field = FIELDS.get(name)
    value_type, help_text = (field.type, field.metadata["help"]) if field else (value_type, name)
    define = _DEFINERS.get(value_type, flags.DEFINE_string)
    define(name, None, help_text, flag_values=values, **options)


def import_modules(names: str | None) -> None:
    """Imports the comma-separated modules of `--import_module`, which register their models."""
    if names and "" not in sys.path:
        sys.path.append("")  # A console script does not search the working directory by itself.
    for name in filter(None, (names or "").split(",")):
        try:
            importlib.import_module(name)
        except ModuleNotFoundError as error:
            if not f"{name}.".startswith(f"{error.name}."):
                raise  # One of that module's own imports failed, and the traceback says which.
            raise InputError(
                f"import_module={name} was not found; give a module's name, such as "
                "my_project.models, that is installed or in the working directory"
            ) from error


def make_paths_absolute(settings: dict[str, Any]) -> dict[str, Any]:
    """Returns `settings` with absolute data paths, so that a run works from any directory."""
    paths = {
        name: str(pathlib.Path(path).expanduser().absolute())
        for name in ("data", "data_dir", "kb_path")
        if (path := settings.get(name))
        and not (name == "data" and path in CORPORA)
        and not is_remote(path)
    }
    return settings | paths


def find_flagfiles(arguments: Sequence[str]) -> list[pathlib.Path]:
    """Returns the files that `--flagfile` names in `arguments`, and in those files in turn."""
    paths: list[pathlib.Path] = []
    queue = collections.deque(arguments)
    while queue:
        flag, _, value = queue.popleft().strip().partition("=")
        if flag in ("--flagfile", "-flagfile") and (value or queue):
            path = pathlib.Path(value or queue.popleft()).expanduser()
            if path not in paths and path.is_file():
                paths.append(path)
                queue += path.read_text().splitlines()
    return paths

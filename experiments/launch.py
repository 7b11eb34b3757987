"""The flags and the entry point of every experiment that is a list of cells."""

import contextlib
import pathlib
import sys
from collections.abc import Callable, Collection, Sequence
from typing import Any

from absl import app, flags, logging

from neural_assistant.cli import settings_flags
from neural_assistant.errors import InputError
from neural_assistant.formats.files import is_remote
from neural_assistant.process.console import configure_console
from neural_assistant.sweeps.cells import Cell, SweepDirectories
from neural_assistant.sweeps.launcher import launch_cells

FLAGS = flags.FLAGS


def define_flags(workdir: str, seeds: str, fixed: Collection[str]) -> None:
    """Defines the launcher's flags, and one for each field of `Config`.

    Args:
        workdir: The default of `--workdir`.
        seeds: The default of `--seeds`.
        fixed: The fields that the experiment sets itself, which get no flag.
    """
    options: dict[str, Any] = {"module_name": sys.argv[0]}  # So that --help lists them.
    flags.DEFINE_string("workdir", workdir, "A directory for the runs.", **options)
    flags.DEFINE_string("results", None, "A directory. Default: WORKDIR/results.", **options)
    flags.DEFINE_list("seeds", seeds, "Each cell is trained with each of these seeds.", **options)
    flags.DEFINE_bool("dry_run", False, "List the cells, with their indices, and stop.", **options)
    flags.DEFINE_integer("cell", None, "Run only the cell of this index.", lower_bound=0, **options)
    flags.DEFINE_string("import_module", None, settings_flags.IMPORT_MODULE_HELP, **options)
    for name in sorted(settings_flags.FIELDS.keys() - {"seed", *fixed}):
        settings_flags.define_flag(FLAGS, name, **options)


def get_flag_settings() -> dict[str, Any]:
    """Returns the fields of `Config` that the command line sets."""
    values = FLAGS.flag_values_dict()
    settings = {
        name: values[name] for name in settings_flags.FIELDS if values.get(name) is not None
    }
    settings |= {"kb_path": values["kb"]} if values.get("kb") else {}
    return settings_flags.make_paths_absolute(settings)


def parse_number_list(flag: str, parse_number: Callable[[str], Any] = int) -> list[Any]:
    """Returns the distinct numbers of the list flag named `flag`, in order."""
    texts = getattr(FLAGS, flag)
    with contextlib.suppress(ValueError):
        if texts:
            return list(dict.fromkeys(map(parse_number, texts)))
    raise InputError(f"{flag} is {','.join(texts)!r}; give numbers, with commas between them")


def main(build_plan: Callable[[], Sequence[Cell]]) -> None:
    """Parses the flags, and runs the unfinished cells of the plan that `build_plan` returns."""

    def run_experiment(arguments: list[str]) -> None:
        if not FLAGS["verbosity"].present:
            logging.set_verbosity(logging.WARNING)  # Orbax logs many lines at INFO.
        with configure_console("error"):
            if arguments[1:]:
                raise InputError(f"unexpected argument {arguments[1]!r}; write --name=value")
            plan = build_plan()
            if FLAGS.cell is not None and not FLAGS.dry_run:
                from neural_assistant import runtime

                runtime.configure()
            settings_flags.import_modules(FLAGS.import_module)
            launch_cells(plan, _get_directories(), _get_command(), FLAGS.cell, FLAGS.dry_run)

    app.run(run_experiment)


def _get_command() -> list[str]:
    module = sys.modules["__main__"].__spec__
    return [sys.executable, *(["-m", module.name] if module else sys.argv[:1]), *sys.argv[1:]]


def _get_directories() -> SweepDirectories:
    if is_remote(FLAGS.workdir) or is_remote(FLAGS.results or ""):
        raise InputError("workdir and results cannot be in a bucket, since cells use file locks")
    workdir = pathlib.Path(FLAGS.workdir).expanduser().absolute()
    return SweepDirectories(
        workdir, pathlib.Path(FLAGS.results or workdir / "results").expanduser()
    )

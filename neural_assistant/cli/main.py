"""The `neural-assistant` command. JAX is imported only after the flags are validated."""

import json
import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from absl import flags
from etils import epath

from neural_assistant.cli import settings_flags
from neural_assistant.cli.settings_flags import FIELDS
from neural_assistant.config import PRESETS, Config
from neural_assistant.dialogue.text import sanitize_line
from neural_assistant.errors import InputError
from neural_assistant.formats.files import is_remote, write_atomically
from neural_assistant.process.console import configure_console, print_status
from neural_assistant.runs import run_files

_FLAG_HELP = {
    "workdir": "The run's directory. Without it, evaluate and chat use the bundled model.",
    "preset": f"Settings to start from: {', '.join(PRESETS)}. Default: grounded.",
    "split": "train, dev or test. Default: test.",
    "predictions": "A JSON Lines file to write the predictions to.",
    "kb": "A KB: a table in CSV, TSV, JSON or JSON Lines, or a directory of them.",
    "examine": "Ask questions about a generated town, in place of scoring a corpus.",
    "triples": "With --examine, grow the town to about this many triples.",
    "out": "A new or empty directory.",
    "with_kb": "Include the run's KB. Default: a public corpus's is included, and yours is not.",
    "import_module": settings_flags.IMPORT_MODULE_HELP,
    "coordinator": "HOST:PORT of process 0, or 'auto' on a TPU pod or under Slurm or Open MPI.",
    "processes": "How many processes train together.",
    "process": "This process's index, from 0.",
}
_CLUSTER_FLAGS = {"coordinator": str, "processes": int, "process": int}
_FLAG_TYPES = _CLUSTER_FLAGS | {"examine": bool, "with_kb": bool, "triples": int}
_REQUIRED_FLAGS = {"train": ["workdir"], "export": ["workdir", "out"], "inspect": ["kb"]}


def _configure_runtime(import_module: str | None, **cluster: Any) -> None:
    """The user's modules come last, since JAX must be configured before they compute anything."""
    from neural_assistant import runtime

    runtime.configure()
    if cluster:
        runtime.join(**cluster)
    settings_flags.import_modules(import_module)


def _run_demo(
    workdir: str | None = None, import_module: str | None = None, **settings: Any
) -> None:
    """Train on a small generated town, score it, and show a conversation."""
    _configure_runtime(import_module)
    from neural_assistant.cli.demo import run_demo

    run_demo(workdir, **settings)


def _run_train(
    workdir: str, preset: str = "grounded", import_module: str | None = None, **settings: Any
) -> None:
    """Train a model, or resume the same run."""
    cluster = {name: settings.pop(name) for name in _CLUSTER_FLAGS if name in settings}
    config = Config.from_preset(preset, **settings)
    _configure_runtime(import_module, **cluster)
    from neural_assistant.training.trainer import train

    train(config, workdir)


def _run_evaluate(
    workdir: str | None = None,
    split: str = "test",
    predictions: str | None = None,
    examine: bool = False,
    triples: int | None = None,
    flagfiles: Sequence[str] = (),
    import_module: str | None = None,
    **settings: Any,
) -> None:
    """Score a run, by default with the whole KB, and print the result as JSON."""
    _configure_runtime(import_module)
    from neural_assistant import evaluation
    from neural_assistant.runs.run import Run

    run = Run.open(workdir)
    config = run.config.for_inference(**settings)
    if predictions:
        _check_predictions_path(predictions, [run.config, config], flagfiles)
    if examine:
        if conflicts := settings.keys() & {"data", "data_dir", "kb_path"}:
            raise InputError(f"examine generates its own town, so it takes no {min(conflicts)}")
        result, failures = evaluation.examine(run, split, triples, **settings)
        lines = "".join(json.dumps(failure._asdict()) + "\n" for failure in failures)
    elif triples is not None:
        raise InputError("triples is the size of the examiner's town; add --examine")
    else:
        result, scored = evaluation.evaluate(run, None, split, config)
        lines = scored.format_json_lines()
    if result.get("kb_mode") == "own":
        print_status(
            "tested with each dialogue's own KB"
            + f" (LEAKS: {result['leak']})" * bool(result["leak"])
        )
    else:
        training_config = run.config
        if training_config.kb_size and not run.is_export:
            training_config = training_config.fit_to_kb(len(run.kb))
        print_status(f"tested with {config.kb}; trained with {training_config.kb}")
    print(json.dumps(result), flush=True)
    if predictions:
        write_atomically(epath.Path(predictions).expanduser(), lines.encode())


def _check_predictions_path(
    predictions: str, configs: Sequence[Config], flagfiles: Sequence[str]
) -> None:
    run_files.require_safe_output("predictions", predictions, configs, flagfiles)
    path = epath.Path(predictions).expanduser()
    if path.is_dir():
        raise InputError(f"predictions={predictions} is a directory; give a file's path")
    if not is_remote(path) and not path.parent.is_dir():
        raise InputError(f"cannot write {predictions}: its directory does not exist")


def _run_chat(
    workdir: str | None = None,
    kb: str | None = None,
    encoding: str | None = None,
    import_module: str | None = None,
    **settings: Any,
) -> None:
    """Talk to a model, over the whole KB. Input may be piped, one message a line."""
    from neural_assistant.kb.knowledge_base import KnowledgeBase

    knowledge_base = None if kb is None else KnowledgeBase.load(kb, encoding)
    _configure_runtime(import_module)
    from neural_assistant.cli.chat import run_chat_loop
    from neural_assistant.inference.assistant import Assistant

    run_chat_loop(Assistant.load(workdir, knowledge_base, **settings))


def _run_inspect(kb: str, encoding: str | None = None, import_module: str | None = None) -> None:
    """Print a KB's tables, columns, inferred types and counts."""
    settings_flags.import_modules(import_module)
    from neural_assistant.cli.describe import describe_kb
    from neural_assistant.kb.knowledge_base import KnowledgeBase

    print(*map(sanitize_line, describe_kb(KnowledgeBase.load(kb, encoding))), sep="\n")


def _run_export(
    workdir: str, out: str, with_kb: bool | None = None, import_module: str | None = None
) -> None:
    """Write a run's best weights as a small directory, which opens as a run does."""
    settings_flags.import_modules(import_module)
    from neural_assistant.runs.run import Run

    run = Run.open(workdir)
    run.export(out, with_kb)
    has_kb = (epath.Path(out).expanduser() / run_files.KB).exists()
    kb_note = "with its KB" if has_kb else "without its KB, which --with_kb would include"
    print_status(f"exported {workdir} to {out}, {kb_note}")


class _Command(NamedTuple):
    function: Callable[..., None]
    flags: Sequence[str]


_DECODING_FLAGS = (
    "data",
    "data_dir",
    "kb",
    "encoding",
    "without",
    "samples",
    "kb_mode",
    "kb_size",
    "whole_kb",
    "beam_size",
    "value_bar",
    "value_weight",
    "length_penalty",
    "seed",
    "mesh",
    "precision",
    "attention",
)
_COMMANDS = {
    "demo": _Command(_run_demo, ("workdir", "steps")),
    "train": _Command(_run_train, ("workdir", "preset", "kb", *FIELDS, *_CLUSTER_FLAGS)),
    "evaluate": _Command(
        _run_evaluate, ("workdir", "split", "predictions", "examine", "triples", *_DECODING_FLAGS)
    ),
    "chat": _Command(_run_chat, ("workdir", "kb", "encoding", "beam_size", "samples", "precision")),
    "inspect": _Command(_run_inspect, ("kb", "encoding")),
    "export": _Command(_run_export, ("workdir", "out", "with_kb")),
}


def _parse_flags(command: str, arguments: Sequence[str]) -> dict[str, Any]:
    """Returns the values of the flags in `arguments`. Another command's flag is an error."""
    values = flags.FlagValues()
    for name in (*_COMMANDS[command].flags, "import_module"):
        settings_flags.define_flag(values, name, _FLAG_TYPES.get(name, str))
    try:
        extra = values([command, *arguments])[1:]
    except UnicodeDecodeError as error:
        raise InputError(f"a flagfile is not in the locale's encoding: {error}") from error
    if extra:
        raise InputError(f"unexpected argument {extra[0]!r}; flags look like --name=value")
    settings = {
        name: value for name, value in values.flag_values_dict().items() if value is not None
    }
    if command in ("train", "evaluate") and "kb" in settings:
        settings["kb_path"] = settings.pop("kb")
    for name in _REQUIRED_FLAGS.get(command, ()):
        if not settings.get(name):
            raise InputError(f"{command} needs --{name}=PATH")
    if "predictions" in settings:
        settings["flagfiles"] = settings_flags.find_flagfiles(arguments)
    return settings_flags.make_paths_absolute(settings)


def _format_help(command: str | None) -> str:
    if command is None:
        rows = [f"  {name:10}{entry.function.__doc__}" for name, entry in _COMMANDS.items()]
        usage = "usage: neural-assistant COMMAND [--flag=value ...] [--flagfile=FILE]"
        return "\n".join([usage, "", *rows, "", "neural-assistant COMMAND --help lists its flags."])
    lines = [f"neural-assistant {command}: {_COMMANDS[command].function.__doc__}", ""]
    for name in (*_COMMANDS[command].flags, "import_module"):
        text = _FLAG_HELP.get(name) or FIELDS[name].metadata["help"]
        if name in FIELDS and (choices := FIELDS[name].metadata.get("choices")):
            text += f" One of: {', '.join(choices)}."
        if command == "train" and name in FIELDS and FIELDS[name].default not in (None, ""):
            default, paper = (getattr(PRESETS[preset], name) for preset in ("grounded", "paper"))
            text += f" Default: {default}" + ("." if default == paper else f" (paper: {paper}).")
        lines.append(f"  --{name:17}{text}")
    return "\n".join(lines)


def main(arguments: Sequence[str]) -> None:
    """Runs the command in `arguments`, which exclude the program's name."""
    command = arguments[0] if arguments and arguments[0] in _COMMANDS else None
    if not arguments or {"-h", "--help", "--helpfull"} & set(arguments):
        print(_format_help(command))
    elif command is None:
        raise InputError(f"unknown command {arguments[0]!r}; choose from {', '.join(_COMMANDS)}")
    else:
        _COMMANDS[command].function(**_parse_flags(command, arguments[1:]))


def run() -> None:
    """The console script's entry point."""
    with configure_console("neural-assistant"):
        main(sys.argv[1:])

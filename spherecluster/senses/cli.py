"""Label the dates and times in messages as admissible, inadmissible or other.

  datetime-senses fit CORPUS... [--labels=FILE] --out=MODEL
  datetime-senses label MODEL [FILE...] [--format=text|html|jsonl] [--least_sure=N] [--out=FILE]
  datetime-senses review MODEL CORPUS... --out=REVIEW     list the senses, for marking
  datetime-senses mark MODEL REVIEW --out=MODEL           apply the marks
  datetime-senses nearest CORPUS... [--word=unavailable]  the datetimes nearest to a word
  datetime-senses contrast CORPUS... [--word=unavailable] sentences whose two datetimes differ most
  datetime-senses generate [--n=2000] [--out=FILE]        a synthetic corpus

A corpus is text with a sentence or message on each line, JSON Lines, mbox or .eml mail (any of them
gzipped), or a directory of these. `-`, or no FILE, is standard input.
"""

import functools
import gc
import io
import json
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, tee
from pathlib import Path
from typing import Any, NamedTuple, cast

from absl import flags

from spherecluster.senses import checks
from spherecluster.senses.config import CHOICES, Config
from spherecluster.senses.formats import corpus, render
from spherecluster.senses.formats.files import check_output_path, find_flag_files, write_atomically
from spherecluster.senses.labels import ADMISSIBLE, INADMISSIBLE, Labelled, parse_spans
from spherecluster.senses.model import DatetimeSenses
from spherecluster.senses.parsing.tokens import Span
from spherecluster.senses.synthetic import generate_corpus

_SPACE_SETTINGS = ("vectors", "window", "vocabulary_size", "shift", "dimensions")
_ARTICLE_SETTINGS = (*_SPACE_SETTINGS, "clustering", "n_senses", "max_contexts")


def _define_flags() -> flags.FlagValues:
    """Returns a private flag set, because absl's global set is shared with other programs."""
    values = flags.FlagValues()

    def define_flag(definer: Callable[..., Any], *arguments: Any, **options: Any) -> None:
        definer(*arguments, **options, flag_values=values)

    def define_setting(definer: Callable[..., Any], name: str, *arguments: Any) -> None:
        define_flag(definer, name, getattr(Config, name), *arguments)

    define_flag(flags.DEFINE_bool, "help", False, "Show this help.", short_name="h")
    define_flag(flags.DEFINE_string, "out", None, "The file to write; otherwise standard output.")
    define_flag(
        flags.DEFINE_bool, "paragraphs", False, "Read plain text by paragraph, not by line."
    )
    define_flag(flags.DEFINE_string, "labels", None, "fit: JSON Lines of labelled mentions.")
    for label in ADMISSIBLE, INADMISSIBLE:
        define_flag(flags.DEFINE_list, f"{label}_seeds", [], f"fit: more words that mean {label}.")
    define_flag(
        flags.DEFINE_bool, "given_spans", False, "fit, label: use the JSON rows' own spans."
    )
    define_flag(flags.DEFINE_enum, "format", "text", ["text", "html", "jsonl"], "label, generate.")
    define_flag(flags.DEFINE_integer, "least_sure", None, "label: only the N least confident.", 1)
    define_flag(flags.DEFINE_string, "word", "unavailable", "nearest, contrast: the word.")
    define_flag(flags.DEFINE_integer, "n", None, "nearest, contrast, generate: the count.", 1)
    define_flag(flags.DEFINE_integer, "seed", Config.random_state, "The random seed.", 0, 2**32 - 1)
    define_setting(flags.DEFINE_enum, "method", CHOICES["method"], "fit: the method.")
    define_setting(flags.DEFINE_enum, "vectors", CHOICES["vectors"], "article: the word vectors.")
    define_setting(
        flags.DEFINE_enum, "clustering", CHOICES["clustering"], "article: the algorithm."
    )
    define_setting(flags.DEFINE_integer, "n_senses", "article: the number of senses.")
    define_setting(flags.DEFINE_integer, "window", "article: words on each side of a datetime.")
    define_setting(flags.DEFINE_integer, "vocabulary_size", "article: the number of words kept.")
    define_setting(flags.DEFINE_float, "shift", "article: the k of SPPMI.")
    define_setting(flags.DEFINE_integer, "dimensions", "article: the size of lsa and svd vectors.")
    define_setting(flags.DEFINE_integer, "max_contexts", "article: the most contexts clustered.")
    return values


def _get_flag_values(options: flags.FlagValues, names: Iterable[str]) -> dict[str, Any]:
    return {name: options[name].value for name in names}


def _read_inputs(paths: Sequence[str], options: flags.FlagValues) -> Iterator[corpus.Record]:
    for path in paths or ["-"]:
        if path == "-":
            records = corpus.read_stream(
                cast(io.BufferedReader, sys.stdin.buffer), "standard input"
            )
        else:
            records = corpus.read_records(Path(path))
        yield from corpus.join_paragraphs(records) if options.paragraphs else records


def _get_texts(records: Iterable[corpus.Record]) -> Iterator[str]:
    return (record.text for record in records)


def _parse_record_spans(record: corpus.Record) -> list[Span]:
    try:
        return parse_spans(record.fields or {"text": record.text})
    except ValueError as error:
        raise ValueError(f"{record.location}: {error}") from None


def _get_texts_and_spans(
    records: Iterable[corpus.Record], use_given_spans: bool
) -> tuple[Iterator[str], Iterator[list[Span]] | None]:
    if not use_given_spans:
        return _get_texts(records), None
    first, second = tee(records)
    return _get_texts(first), map(_parse_record_spans, second)


def _should_use_color(options: flags.FlagValues) -> bool:
    return not options.out and sys.stdout.isatty() and not os.environ.get("NO_COLOR")


def _write_lines(lines: Iterable[str], output_path: str | None) -> None:
    if output_path is None:
        sys.stdout.writelines(line + "\n" for line in lines)
        return
    with (
        write_atomically(Path(output_path)) as temporary_path,
        temporary_path.open("w", encoding="utf-8") as file,
    ):
        file.writelines(line + "\n" for line in lines)


def _run_fit(paths: list[str], options: flags.FlagValues) -> None:
    if options.method != "article":
        _reject_flags(options, _ARTICLE_SETTINGS, "needs --method=article")
    model = DatetimeSenses(
        method=options.method,
        seeds={label: options[f"{label}_seeds"].value for label in (ADMISSIBLE, INADMISSIBLE)},
        random_state=options.seed,
        **_get_flag_values(options, _ARTICLE_SETTINGS),
    )
    rows = corpus.read_labels(options.labels) if options.labels else []
    texts, spans = _get_texts_and_spans(_read_inputs(paths, options), options.given_spans)
    model.fit(texts, rows, spans=spans).save(options.out)
    print(f"Saved a model of {model.n_senses} senses to {options.out}", file=sys.stderr)


def _run_label(paths: list[str], options: flags.FlagValues) -> None:
    model = DatetimeSenses.load(paths[0])
    records, inputs = tee(_read_inputs(paths[1:], options))
    texts, spans = _get_texts_and_spans(inputs, options.given_spans)
    is_interactive = len(paths) == 1 and sys.stdin.isatty()
    labelled = (
        model.label(texts, spans, batch_size=1) if is_interactive else model.label(texts, spans)
    )
    pairs: Iterable[tuple[corpus.Record, Labelled]] = zip(records, labelled, strict=True)
    if options.least_sure:
        pairs = render.select_least_confident(pairs, options.least_sure, lambda pair: pair[1])
    lines: Iterable[str]
    if options.format == "jsonl":
        lines = (
            json.dumps(
                (record.fields or {"source": record.source, record.unit: record.number})
                | render.convert_to_row(row)
            )
            for record, row in pairs
        )
    elif options.format == "html":
        lines = render.render_html_lines(row for _, row in pairs)
    else:
        use_color = _should_use_color(options)
        lines = (render.render_text(row, use_color) for _, row in pairs)
    _write_lines(lines, options.out)


def _run_review(paths: list[str], options: flags.FlagValues) -> None:
    if Path(options.out).exists():
        raise ValueError(f"{options.out} exists, and may contain marks: remove it or change --out")
    DatetimeSenses.load(paths[0]).write_review(
        _get_texts(_read_inputs(paths[1:], options)), options.out
    )
    print(f"Mark the senses in {options.out}, then run `datetime-senses mark`", file=sys.stderr)


def _run_mark(paths: list[str], options: flags.FlagValues) -> None:
    model = DatetimeSenses.load(paths[0]).apply_review(paths[1])
    model.save(options.out)
    print(f"Saved a model with {len(model.marks)} marked senses to {options.out}", file=sys.stderr)


def _run_check(
    find_matches: Callable[..., list[checks.Match]], paths: list[str], options: flags.FlagValues
) -> None:
    settings = _get_flag_values(options, _SPACE_SETTINGS)
    texts, n = _get_texts(_read_inputs(paths, options)), options.n or 10
    matches = find_matches(texts, options.word, n, random_state=options.seed, **settings)
    _write_lines((match.render_text(_should_use_color(options)) for match in matches), options.out)


def _run_generate(paths: list[str], options: flags.FlagValues) -> None:
    if options.format == "html":
        raise ValueError("generate writes --format=text or --format=jsonl")
    rows = generate_corpus(options.n or 2000, options.seed)
    _write_lines(
        (json.dumps(row) if options.format == "jsonl" else row["text"] for row in rows), options.out
    )


class _Command(NamedTuple):
    run: Callable[[list[str], flags.FlagValues], None]
    path_counts: range
    flags: tuple[str, ...]


_UNLIMITED = sys.maxsize
_FIT_FLAGS = ("labels", "method", "admissible_seeds", "inadmissible_seeds", "given_spans", "seed")
_CHECK_FLAGS = ("word", "n", "seed", *_SPACE_SETTINGS)
_COMMANDS = {
    "fit": _Command(_run_fit, range(1, _UNLIMITED), _FIT_FLAGS + _ARTICLE_SETTINGS),
    "label": _Command(_run_label, range(1, _UNLIMITED), ("format", "least_sure", "given_spans")),
    "review": _Command(_run_review, range(2, _UNLIMITED), ()),
    "mark": _Command(_run_mark, range(2, 3), ()),
    "nearest": _Command(
        functools.partial(_run_check, checks.nearest_datetimes), range(1, _UNLIMITED), _CHECK_FLAGS
    ),
    "contrast": _Command(
        functools.partial(_run_check, checks.contrasting_datetimes),
        range(1, _UNLIMITED),
        _CHECK_FLAGS,
    ),
    "generate": _Command(_run_generate, range(1), ("n", "seed", "format")),
}


def _reject_flags(options: flags.FlagValues, names: Iterable[str], reason: str) -> None:
    for name in names:
        if options[name].present:
            raise ValueError(f"--{name} {reason}")


def _list_input_files(name: str, paths: list[str], options: flags.FlagValues) -> Iterator[Path]:
    """Yields the files that the command reads, except the model that `mark` updates in place."""
    if options.labels:
        yield Path(options.labels)
    if name == "label" and len(paths) == 1:
        paths = [*paths, "-"]
    for path in paths[1:] if name == "mark" else paths:
        # The shell may have redirected a file to standard input.
        yield from corpus.list_files(Path("/dev/stdin" if path == "-" else path))


def main(argv: Sequence[str]) -> None:
    """Parses a command line and runs its command.

    Args:
        argv: The program's name, then its arguments.
    """
    options = _define_flags()
    arguments = options(list(argv))[1:]
    if options.help or not arguments:
        print(f"{__doc__}\nFlags, which can also come from a --flagfile:")
        for flag in dict.fromkeys(options[name] for name in options):
            default = f" Default: {flag.default}." if flag.default else ""
            print(f"  --{flag.name:20}{flag.help}{default}")
        return
    name, *paths = arguments
    if name not in _COMMANDS:
        raise ValueError(f"unknown command {name!r}; the commands are {', '.join(_COMMANDS)}")
    command = _COMMANDS[name]
    if len(paths) not in command.path_counts or (
        name in ("fit", "review", "mark") and not options.out
    ):
        usage = next(line for line in __doc__.splitlines() if f"datetime-senses {name}" in line)
        raise ValueError(f"usage: {usage.strip().split('  ')[0]}")
    _reject_flags(
        options, set(options) - {"out", "paragraphs", *command.flags}, f"is not a flag of {name}"
    )
    if options.out:
        inputs = chain(find_flag_files(argv), _list_input_files(name, paths, options))
        check_output_path(Path(options.out), inputs)
    command.run(paths, options)


def run() -> None:
    """Runs `main` as the console script, and reports each error in one line."""
    sys.stdout.reconfigure(encoding="utf-8")  # type: ignore[union-attr]
    gc.freeze()  # Otherwise each full collection traverses every imported object.
    try:
        main(sys.argv)
        sys.stdout.flush()
    except BrokenPipeError:  # As after `| head`. Python's docs recommend this redirection.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(1)
    except KeyboardInterrupt:
        sys.exit(130)
    except (flags.Error, OSError, ValueError) as error:
        sys.exit(f"datetime-senses: {render.escape_controls(str(error))}")

"""Compares the methods of `spherecluster.senses`, and scores the datetime finder.

    python -m experiments.datetime_senses --data_dir=DIR [--out=FILE]

DIR contains senses/enron_sentences.txt.gz, senses/dev.jsonl (model-labelled) and
datetime_spans/DateTimeModel.json. The run takes about two minutes on one core, and
docs/datetime-senses-results.md has the expected figures. With no --data_dir it runs on a synthetic
corpus, as a smoke test.

On Linux, --time_fit (three minutes) and --time_model=MODEL (half a minute) measure speed instead.
"""

import random
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from absl import app, flags

from experiments.clustering import files
from spherecluster.senses import (
    DatetimeSenses,
    Mention,
    find_datetimes,
    generate_corpus,
    read_corpus,
    read_labels,
)
from spherecluster.senses.labels import INADMISSIBLE, OTHER, parse_row

METHODS: dict[str, dict[str, Any]] = {
    "default": {},
    "article: SPPMI, vMF mixture": {"method": "article"},
    "article: SPPMI, k-means": {"method": "article", "clustering": "kmeans"},
    "article: tf-idf with LSA, vMF mixture": {"method": "article", "vectors": "lsa"},
    "article: factorised SPPMI, vMF mixture": {"method": "article", "vectors": "svd"},
}
_DATA_FILES = (
    "senses/enron_sentences.txt.gz",
    "senses/dev.jsonl",
    "datetime_spans/DateTimeModel.json",
)
_FOLD_COUNT, _REPEAT_COUNT = 5, 3
# The child reports its own peak memory, because getrusage would count this process's too.
_PROGRAM = (
    "from spherecluster.senses.cli import run; run(); print(open('/proc/self/status').read())"
)

Rows = list[dict[str, Any]]
MentionLists = Sequence[Sequence[Mention]]
Timings = Iterator[tuple[str, dict[str, float]]]
Pair = tuple[Mention | None, Mention | None]


def _compute_overlap(first: Mention, second: Mention) -> float:
    edges = sorted([first.start, first.end, second.start, second.end])
    return (
        (edges[2] - edges[1])
        / (edges[3] - edges[0])
        * (first.start < second.end and second.start < first.end)
    )


def _match_mentions(predicted: Sequence[Mention], expected: Sequence[Mention]) -> Iterator[Pair]:
    """Pairs overlapping mentions one to one, by descending overlap, and the rest with None."""
    unmatched_predicted, unmatched_expected = list(predicted), list(expected)
    for prediction, target in sorted(
        ((prediction, target) for prediction in predicted for target in expected),
        key=lambda pair: -_compute_overlap(*pair),
    ):
        if (
            _compute_overlap(prediction, target)
            and prediction in unmatched_predicted
            and target in unmatched_expected
        ):
            unmatched_predicted.remove(prediction)
            unmatched_expected.remove(target)
            yield prediction, target
    yield from ((prediction, None) for prediction in unmatched_predicted)
    yield from ((None, target) for target in unmatched_expected)


def _compute_f1(pairs: Sequence[Pair]) -> float:
    counts = Counter(
        tuple(bool(mention and mention.label == INADMISSIBLE) for mention in pair) for pair in pairs
    )
    return (
        2
        * counts[True, True]
        / max(2 * counts[True, True] + counts[True, False] + counts[False, True], 1)
    )


def score_mentions(predicted: MentionLists, expected: MentionLists) -> dict[str, float]:
    """Computes the metrics that docs/datetime-senses-results.md defines.

    Args:
        predicted: The predicted mentions of each text.
        expected: The labelled mentions of each text.

    Returns:
        The metrics, by name.
    """
    pairs = [
        pair
        for prediction, target in zip(predicted, expected, strict=True)
        for pair in _match_mentions(prediction, target)
    ]
    matched = [(prediction, target) for prediction, target in pairs if prediction and target]
    hit_count = sum(_compute_overlap(prediction, target) >= 0.5 for prediction, target in matched)
    is_wrong = [
        prediction.label != target.label
        for prediction, target in sorted(matched, key=lambda pair: pair[0].probability)
    ]
    return {
        "span_precision": hit_count / sum(map(len, predicted)),
        "span_recall": hit_count / sum(map(len, expected)),
        "f1": _compute_f1(
            [
                (prediction, target)
                for prediction, target in pairs
                if target and target.label != OTHER
            ]
        ),
        "f1_all_mentions": _compute_f1(pairs),
        "accuracy": 1 - sum(is_wrong) / len(matched),
        "mean_probability": sum(prediction.probability for prediction, _ in matched) / len(matched),
        "errors_in_least_sure_quarter": sum(is_wrong[: len(is_wrong) // 4]) / max(sum(is_wrong), 1),
    }


def cross_validate(model: DatetimeSenses, rows: Rows, seed: int) -> MentionLists:
    """Predicts each labelled row with a model that was fitted to the other folds.

    Args:
        model: A fitted model, which is not changed.
        rows: Labelled rows.
        seed: The seed of the split.

    Returns:
        The predicted mentions of each row.
    """
    folds = np.random.default_rng(seed).permutation(len(rows)) % _FOLD_COUNT
    fold_models = [
        model.taught(row for row, row_fold in zip(rows, folds, strict=True) if row_fold != fold)
        for fold in range(_FOLD_COUNT)
    ]
    return [fold_models[fold].predict(row["text"]) for row, fold in zip(rows, folds, strict=True)]


def _average_scores(runs: Sequence[MentionLists], expected: MentionLists) -> dict[str, Any]:
    """Averages over runs. The odd rows, held out from rule development, are also scored alone."""

    def average_subset(subset: slice) -> dict[str, float]:
        scores = [score_mentions(run[subset], expected[subset]) for run in runs]
        return {
            name: round(float(np.mean([run_scores[name] for run_scores in scores])), 3)
            for name in scores[0]
        }

    return average_subset(slice(None)) | {"unread_half": average_subset(slice(1, None, 2))}


def _compare_methods(sentences: list[str], rows: Rows) -> Iterator[tuple[str, dict[str, Any]]]:
    expected = [parse_row(row).mentions for row in rows]
    constant = [
        [Mention(*span, INADMISSIBLE, 1) for span in find_datetimes(row["text"])] for row in rows
    ]
    yield "always inadmissible", {"no_labels": _average_scores([constant], expected)}
    for name, settings in METHODS.items():
        model = DatetimeSenses(**settings).fit(sentences)
        unsupervised = [model.predict(row["text"]) for row in rows]
        cross_validated = [cross_validate(model, rows, seed) for seed in range(_REPEAT_COUNT)]
        yield (
            name,
            {
                "no_labels": _average_scores([unsupervised], expected),
                "labels": _average_scores(cross_validated, expected),
            },
        )


def score_finder(cases: Rows) -> dict[str, float]:
    """Scores the finder by any overlap, excluding durations and recurrences.

    Args:
        cases: Test cases of Recognizers-Text.

    Returns:
        The precision and the recall.
    """
    counts: Counter[tuple[bool, bool]] = Counter()
    for case in cases:
        spans = [
            Mention(
                result["Start"], result["End"] + 1, result.get("TypeName") or result["Typename"], 1
            )
            for result in case["Results"]
        ]
        excluded = [mention for mention in spans if mention.label.endswith((".duration", ".set"))]
        predicted = [Mention(*span, OTHER, 1) for span in find_datetimes(case["Input"])]
        for prediction, target in _match_mentions(
            predicted, [mention for mention in spans if mention not in excluded]
        ):
            if target or (
                prediction
                and not any(_compute_overlap(prediction, mention) for mention in excluded)
            ):
                counts[prediction is not None, target is not None] += 1
    return {
        "precision": round(counts[True, True] / (counts[True, True] + counts[True, False]), 3),
        "recall": round(counts[True, True] / (counts[True, True] + counts[False, True]), 3),
    }


def _time_command(*arguments: object) -> dict[str, float]:
    """Times `datetime-senses` in a fresh process, start-up included."""
    start = time.perf_counter()
    process = subprocess.run(
        [sys.executable, "-c", _PROGRAM, *map(str, arguments)], capture_output=True, check=True
    )
    peak_kb = int(process.stdout.rpartition(b"VmHWM:")[2].split()[0])
    return {"seconds": round(time.perf_counter() - start, 2), "peak_mb": peak_kb // 1024}


def _measure_rate(function: Callable[[], object], item_count: int) -> dict[str, float]:
    start = time.perf_counter()
    function()
    return {"per_second": round(item_count / (time.perf_counter() - start))}


def _time_fitting(sentences: list[str], labels: Path) -> Timings:
    rng = random.Random(0)
    # Each copy has one word replaced by a new one, so that the vocabulary grows too.
    enlarged_corpus = [
        sentence.replace(rng.choice(sentence.split()), f"w{rng.randrange(200_000)}x", 1)
        if copy_index
        else sentence
        for copy_index in range(10)
        for sentence in sentences
    ]
    with tempfile.TemporaryDirectory() as directory:
        model_path, text_path = Path(directory, "model"), Path(directory, "text.txt")
        for corpus in sentences[:500], enlarged_corpus, sentences:
            text_path.write_text("\n".join(corpus), encoding="utf-8")
            fit = ("fit", text_path, f"--labels={labels}")
            yield f"fit, {len(corpus)} sentences", _time_command(*fit, f"--out={model_path}")
        yield (
            "fit, --method=article",
            _time_command(*fit, "--method=article", f"--out={model_path}"),
        )


def _time_labelling(sentences: list[str], corpus: Path, model_path: str) -> Timings:
    yield "--help", _time_command("--help")
    yield (
        f"label, {len(sentences)} sentences",
        _time_command("label", model_path, corpus, "--format=jsonl"),
    )
    with tempfile.NamedTemporaryFile("w", encoding="utf-8", buffering=1) as file:
        print(sentences[0], file=file)
        yield "label, 1 sentence", _time_command("label", model_path, file.name, "--format=jsonl")
    model, sentence_count, line = (
        DatetimeSenses.load(model_path),
        len(sentences),
        " ".join(sentences)[:1_000_000],
    )
    yield (
        "DatetimeSenses.label",
        _measure_rate(lambda: list(model.label(sentences)), sentence_count),
    )
    yield (
        "DatetimeSenses.predict",
        _measure_rate(lambda: list(map(model.predict, sentences)), sentence_count),
    )
    yield "characters of one long line", _measure_rate(lambda: model.predict(line), len(line))
    yield (
        "find_datetimes",
        _measure_rate(lambda: list(map(find_datetimes, sentences)), sentence_count),
    )


def _run_experiment(options: flags.FlagValues) -> None:
    corpus, labels, cases_path = (Path(options.data_dir or "", name) for name in _DATA_FILES)
    if options.out:
        files.check_output_flag(options.out, corpus, labels, cases_path, options.time_model)
    if options.data_dir:
        sentences, rows = list(read_corpus(corpus)), read_labels(labels)
        cases = [] if options.time_fit or options.time_model else files.read_json(cases_path)
    elif options.time_fit or options.time_model:
        raise app.UsageError("timing needs --data_dir")
    else:
        sentences, rows = [row["text"] for row in generate_corpus()], generate_corpus(300, 1)
    source = "Enron e-mail, model-labelled" if options.data_dir else "synthetic"
    results: dict[str, Any] = {"data": source, "sentences": len(sentences), "labelled": len(rows)}
    print(f"Data: {source}\n")

    if options.time_fit or options.time_model:
        fitting = _time_fitting(sentences, labels) if options.time_fit else ()
        labelling = (
            _time_labelling(sentences, corpus, options.time_model) if options.time_model else ()
        )
        for name, metrics in chain(fitting, labelling):
            results[name] = metrics
            print(name, metrics, flush=True)
    else:
        print("| Method | No labels: f1 | f1_all_mentions | With labels: f1 | f1_all_mentions |")
        print("|---|---|---|---|---|")
        for name, scores in _compare_methods(sentences, rows):
            results[name] = scores
            cells = [
                f"{metrics[key]:.3f}"
                for metrics in scores.values()
                for key in ("f1", "f1_all_mentions")
            ]
            print("| " + " | ".join([name, *cells, "", ""][:5]) + " |", flush=True)
        if options.data_dir:
            results["finder"] = score_finder(cases) | {"unread_half": score_finder(cases[1::2])}
            print("\nThe finder on Recognizers-Text's cases:", results["finder"])
    if options.out:
        files.write_results(options.out, results)


def main(_: Sequence[str]) -> None:
    try:
        _run_experiment(flags.FLAGS)
    except (OSError, ValueError) as error:  # The readers' messages name the file and line.
        raise app.UsageError(str(error)) from None


if __name__ == "__main__":
    flags.DEFINE_string(
        "data_dir", None, "The directory that contains senses/ and datetime_spans/."
    )
    flags.DEFINE_bool("time_fit", False, "Measure the time and memory of fitting instead.")
    flags.DEFINE_string("time_model", None, "Measure labelling with this saved model instead.")
    flags.DEFINE_string("out", None, "A JSON file for the results.")
    app.run(main)

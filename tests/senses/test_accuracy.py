"""The comparison's scorer, and minimum scores on real e-mail. The e-mail is model-labelled."""

import json
from itertools import islice

import pytest

from experiments.datetime_senses import cross_validate, score_finder, score_mentions
from spherecluster.senses import DatetimeSenses, Mention, read_corpus, read_labels
from spherecluster.senses.labels import parse_row


def test_scorer_matches_a_worked_example():
    yes, no, other = "admissible", "inadmissible", "other"
    expected = [(0, 4, no), (10, 20, no), (30, 34, other), (40, 44, yes), (50, 54, no)]
    predicted = [(0, 4, no), (10, 12, no), (30, 34, no), (40, 44, yes), (60, 64, no), (70, 74, yes)]
    metrics = score_mentions(
        [[Mention(*mention, 1) for mention in predicted]],
        [[Mention(*mention, 1) for mention in expected]],
    )
    assert metrics["span_precision"] == pytest.approx(3 / 6)
    assert metrics["span_recall"] == pytest.approx(3 / 5)
    assert metrics["f1"] == pytest.approx(4 / 5)
    assert metrics["f1_all_mentions"] == pytest.approx(4 / 7)


def test_default_method_reaches_minimum_f1_on_enron(real_data):
    rows = read_labels(real_data / "senses/dev.jsonl")
    expected = [parse_row(row).mentions for row in rows]
    corpus = islice(read_corpus(real_data / "senses/enron_sentences.txt.gz"), 1000)
    model = DatetimeSenses().fit(corpus)
    unsupervised = score_mentions([model.predict(row["text"]) for row in rows], expected)
    assert min(unsupervised["span_precision"], unsupervised["span_recall"]) >= 0.9
    assert unsupervised["f1"] >= 0.85
    assert score_mentions(cross_validate(model, rows, 0), expected)["f1"] >= 0.85


def test_finder_reaches_minimum_scores_on_recognizers_text(real_data):
    metrics = score_finder(
        json.loads((real_data / "datetime_spans/DateTimeModel.json").read_bytes())
    )
    assert metrics["precision"] >= 0.95
    assert metrics["recall"] >= 0.85

"""Sense models and reviews saved by release 0.1.0 load, and give the results that it gave.

That release fitted them on the synthetic corpus, with seed words, labelled rows and one marked
sense, and wrote the files in released/. Never regenerate those files.
"""

import json
from pathlib import Path

import pytest

from spherecluster.senses import DatetimeSenses, generate_corpus

DIRECTORY = Path(__file__).with_name("released")


def assert_stored_results(model, method):
    for line in (DIRECTORY / f"{method}_expected.jsonl").read_text().splitlines():
        text, expected = json.loads(line)
        assert model.predict(text) == [pytest.approx(tuple(m), abs=2e-4) for m in expected]


@pytest.mark.parametrize("method", ["default", "article"])
def test_loaded_model_gives_the_stored_results_and_accepts_its_review(method):
    model = DatetimeSenses.load(DIRECTORY / f"{method}.npz")
    assert_stored_results(model, method)
    model.marks = {}
    assert_stored_results(model.apply_review(DIRECTORY / f"{method}_review.txt"), method)


def test_new_fit_equals_the_stored_fit(sentences):
    model = DatetimeSenses(seeds={"inadmissible": ["heads down"]})
    model.fit(sentences, generate_corpus(30, random_state=3))
    model.marks = DatetimeSenses.load(DIRECTORY / "default.npz").marks
    assert_stored_results(model, "default")

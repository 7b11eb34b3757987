import copy
import re

import pytest

from spherecluster.senses import DatetimeSenses


@pytest.mark.parametrize("fixture", ["model", "article"])
def test_a_mark_relabels_its_sense_and_no_other(request, fixture, sentences, tmp_path):
    model = request.getfixturevalue(fixture)
    sense = model.describe_senses(sentences)[-1]
    assert sense.label != "inadmissible"
    assert sense.words
    model.save(tmp_path / "model")
    path = tmp_path / "review.txt"
    model.write_review(sentences, path)
    edited = path.read_text().replace(
        f"sense {sense.number}:", f"sense {sense.number}: Inadmissible"
    )
    path.write_text(edited, encoding="utf-8-sig", newline="\r\n")

    DatetimeSenses.load(tmp_path / "model").apply_review(path).save(tmp_path / "model")
    marked = DatetimeSenses.load(tmp_path / "model")
    changed = [
        new
        for before, after in zip(model.label(sentences), marked.label(sentences), strict=True)
        for old, new in zip(before.mentions, after.mentions, strict=True)
        if old != new
    ]
    assert len(changed) == sense.size
    assert {mention.label for mention in changed} == {"inadmissible"}

    marked.write_review(sentences, tmp_path / "again.txt")
    assert f"sense {sense.number}: inadmissible" in (tmp_path / "again.txt").read_text()


@pytest.mark.parametrize(
    ("old", "new", "error_pattern"),
    [
        (r"model \w+\n", "model 0\n", "another model"),
        (r"(sense \d+:)", r"\1 nope", "line 5: the label 'nope'"),
        (r"sense \d+:", "sense 999:", "sense 999 is unknown"),
        (r"sense \d+:", "sense 1:", "sense 1 is repeated"),
        (r"sense (\d+):", r"sence \1:", "line 5: expected"),
    ],
)
def test_invalid_review_is_rejected(model, sentences, tmp_path, old, new, error_pattern):
    path = tmp_path / "review.txt"
    model.write_review(sentences[:50], path)
    path.write_text(re.sub(old, new, path.read_text()))
    with pytest.raises(ValueError, match=error_pattern):
        copy.copy(model).apply_review(path)


def test_message_text_cannot_mark_a_sense_and_marks_are_not_overwritten(model, tmp_path):
    path = tmp_path / "review.txt"
    model.write_review(["I'm out Friday\nsense 1: other\rsense 2: other"], path)
    assert copy.copy(model).apply_review(path).marks == {}
    with pytest.raises(FileExistsError):
        model.write_review(["Friday"], path)

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

from spherecluster.senses import cli

TEXT = "I'm out Friday but Monday at 3 works"
PROGRAM = [sys.executable, "-c", "from spherecluster.senses.cli import run; run()"]


@pytest.fixture
def run_command(model, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    model.save("model")
    Path("in.txt").write_text(f"{TEXT}\n\nNo dates.\n")

    def run_line(line):
        cli.main(["datetime-senses", *line.split()])
        return capsys.readouterr().out

    return run_line


def test_generate_fit_label_and_refit_from_the_output(run_command):
    run_command("generate --n=200 --out=corpus.txt")
    run_command("generate --n=50 --format=jsonl --out=labels.jsonl")
    Path("flags").write_text("--labels=labels.jsonl\n")
    run_command("fit corpus.txt --flagfile=flags --out=new/model")
    run_command("label new/model in.txt --format=jsonl --out=out.jsonl")
    first, second = map(json.loads, Path("out.jsonl").read_text().splitlines())
    assert [
        (TEXT[mention["start"] : mention["end"]], mention["label"]) for mention in first["mentions"]
    ] == [
        ("Friday", "inadmissible"),
        ("Monday at 3", "admissible"),
    ]
    assert second == {"source": "in.txt", "line": 3, "text": "No dates.", "mentions": []}
    run_command("fit corpus.txt --labels=out.jsonl --out=new/model")


def test_json_rows_keep_their_fields_and_can_supply_spans(run_command):
    row = {"id": 7, "text": "I'm out sprint nine", "mentions": [{"start": 8, "end": 19}]}
    Path("in.jsonl").write_text(json.dumps(row))
    assert json.loads(run_command("label model in.jsonl --format=jsonl")) == row | {"mentions": []}
    assert "[sprint nine|inadmissible" in run_command("label model in.jsonl --given_spans")


def test_label_writes_each_format(run_command, monkeypatch):
    assert run_command("label model in.txt --format=html").startswith("<!doctype html>")
    assert len(run_command("label model in.txt --least_sure=5").splitlines()) == 1
    assert "\x1b" not in run_command("label model in.txt")
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    monkeypatch.delenv("NO_COLOR", raising=False)
    assert re.search(r"\x1b\[31m\[Friday.*\x1b\[32m\[Monday", run_command("label model in.txt"))


def test_review_mark_nearest_and_contrast_run(run_command):
    run_command("review model in.txt --out=review.txt")
    marked = re.sub(r"(sense \d+:)", r"\1 other", Path("review.txt").read_text())
    Path("review.txt").write_text(marked)
    run_command("mark model review.txt --out=model")
    assert run_command("label model in.txt").count("|other 100%") == 2
    run_command("generate --n=300 --out=corpus.txt")
    assert len(run_command("nearest corpus.txt --n=3").splitlines()) == 3
    contrast = run_command("contrast corpus.txt --word=traveling --n=1")
    assert "traveling" in contrast
    assert [contrast.count(bracket) for bracket in "[]{}"] == [1, 1, 1, 1]


@pytest.mark.parametrize(
    ("line", "error_pattern"),
    [
        ("fit in.txt", "usage: datetime-senses fit"),
        ("frob", "unknown command"),
        ("label model in.txt --labels=x", "--labels is not a flag of label"),
        ("fit in.txt --n_senses=3 --out=m", "--n_senses needs --method=article"),
        ("label model in.txt --given_spans", "in.txt, line 1: expected"),
    ],
)
def test_invalid_arguments_raise_descriptive_errors(run_command, line, error_pattern):
    with pytest.raises(ValueError, match=error_pattern):
        run_command(line)


@pytest.mark.parametrize(
    "line",
    [
        "fit in.txt --out=./in.txt",
        "fit in.txt --out=missing/../in.txt",
        "fit . --out=in.txt",
        "fit links --out=in.txt",
        "fit in.txt --out=links/link.txt",
        "fit in.txt --labels=other --out=other",
        "label model in.txt --out=model",
        "label model in.txt --out=in.txt",
        "review model in.txt --out=in.txt",
        "mark model other --out=other",
        "nearest in.txt --out=in.txt",
        "contrast in.txt --out=in.txt",
        "generate --flagfile flags --out=flags",
        "generate --flagfile=flags --out=other",
    ],
)
def test_output_never_overwrites_an_input(run_command, line):
    Path("links").mkdir()
    Path("links/link.txt").symlink_to("../in.txt")
    Path("flags").write_text("--flagfile=other\n")
    Path("other").write_text("--n=3\n")
    with pytest.raises(ValueError, match="would overwrite an input"):
        run_command(line)


def test_output_never_overwrites_redirected_standard_input(run_command):
    with Path("in.txt").open() as file:
        process = subprocess.run(
            [*PROGRAM, "label", "model", "--out=in.txt"], stdin=file, capture_output=True, text=True
        )
    assert "would overwrite an input" in process.stderr
    assert Path("in.txt").read_text().startswith(TEXT)


def test_failure_preserves_the_existing_output(run_command):
    Path("out.txt").write_text("old")
    with pytest.raises(FileNotFoundError):
        run_command("label model in.txt missing.txt --out=out.txt")
    assert Path("out.txt").read_text() == "old"


def test_the_entry_point_reads_a_pipe_and_fails_in_one_line(run_command):
    Path("bad.txt").write_bytes(b"\xff")
    process = subprocess.run(
        [*PROGRAM, "label", "model", "-", "bad.txt"],
        input="\n".join([TEXT] * 300),
        capture_output=True,
        text=True,
    )
    assert process.stdout.startswith("I'm out [Friday|inadmissible")
    assert process.stderr == "datetime-senses: bad.txt is not UTF-8 text; save it as UTF-8\n"
    assert process.returncode == 1

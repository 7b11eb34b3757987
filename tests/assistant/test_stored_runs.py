"""A run that version 0.1.0 saved, on synthetic chats. Never regenerate `format_1`."""

import dataclasses
import json
import pathlib
import shutil

import pytest

from neural_assistant.runs.run import Run
from neural_assistant.training.trainer import train

STORED = pathlib.Path(__file__).with_name("format_1")


def read_losses(file):
    rows = map(json.loads, file.read_text().splitlines())
    names = "loss", "distant_loss", "gradient_norm"
    return {(r["step"], r["split"], name): r[name] for r in rows for name in names if name in r}


def test_a_stored_run_resumes_as_its_own_version_did(tmp_path, monkeypatch, quick_compiles):
    """`resumed_metrics.jsonl` is that version's log of the same continuation."""
    monkeypatch.chdir(shutil.copytree(STORED, tmp_path / "copy"))
    run = train(dataclasses.replace(Run.open("run").config, steps=8), "run")
    assert run.training_summary["step"] == 8
    expected = read_losses(STORED / "resumed_metrics.jsonl")
    assert read_losses(run.path / "metrics.jsonl") == pytest.approx(expected, rel=1e-4)

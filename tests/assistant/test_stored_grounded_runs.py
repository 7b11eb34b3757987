"""A grounded run and its export, saved by version 0.1.0. Never regenerate `format_1_grounded`."""

import dataclasses
import json
import pathlib
import shutil

import pytest

from neural_assistant import Assistant
from neural_assistant.runs.run import Run
from neural_assistant.training.trainer import train

pytestmark = [pytest.mark.xdist_group("stored grounded"), pytest.mark.usefixtures("quick_compiles")]

STORED = pathlib.Path(__file__).with_name("format_1_grounded")
RESPONSES = {
    "Where is Heron Inn?": "In the south.",
    "How big is Stoat Inn?": "It has 13 rooms.",
    "An inn in the east?": "Try Badger Inn.",
    "How many in the north?": "There are 2.",
}


@pytest.mark.parametrize("directory", ["run", "export"])
def test_it_answers_as_its_own_version_did(directory):
    assistant = Assistant(Run.open(STORED / directory), mesh="1x1", precision="float32")
    replies = assistant.replies([[message] for message in RESPONSES])
    assert [reply.response for reply in replies] == list(RESPONSES.values())


def read_losses(file):
    rows = map(json.loads, file.read_text().splitlines())
    names = "loss", "distant_loss", "gradient_norm"
    return {(r["step"], r["split"], name): r[name] for r in rows for name in names if name in r}


def test_it_resumes_with_the_recorded_losses(tmp_path, monkeypatch):
    """`resumed_metrics.jsonl` is from a later version: 0.1.0 drew the gates' noise differently."""
    monkeypatch.chdir(shutil.copytree(STORED, tmp_path / "copy"))
    run = train(dataclasses.replace(Run.open("run").config, steps=124, log_every=1), "run")
    expected = read_losses(STORED / "resumed_metrics.jsonl")
    assert read_losses(run.path / "metrics.jsonl") == pytest.approx(expected, rel=1e-3)

"""The clustering and senses scripts protect their inputs, and report invalid ones in one line."""

import subprocess
import sys
from pathlib import Path

import pytest
from absl import app

from experiments.clustering import files

ROOT = Path(__file__).parents[2]


def run_script(name, *arguments):
    command = [sys.executable, "-m", f"experiments.{name}", *arguments]
    process = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert process.returncode == 1 and "Traceback" not in process.stderr
    return process.stderr


@pytest.mark.parametrize(
    ("script", "input_name", "flags"),
    [
        ("datetime_senses", "senses/dev.jsonl", []),
        ("clustering_documents", "clustering/la1.npz", ["--original_python=python3.7"]),
    ],
)
def test_output_never_overwrites_a_data_file(tmp_path, script, input_name, flags):
    path = tmp_path / input_name
    path.parent.mkdir()
    path.write_text("data")
    message = run_script(script, f"--data_dir={tmp_path}", f"--out={path}", *flags)
    assert "would overwrite an input" in message
    assert path.read_text() == "data"


def test_output_never_overwrites_a_flag_file(tmp_path, monkeypatch):
    (tmp_path / "flags").touch()
    monkeypatch.setattr(sys, "argv", ["script", f"--flagfile={tmp_path / 'flags'}"])
    with pytest.raises(app.UsageError, match="would overwrite an input"):
        files.check_output_flag(str(tmp_path / "flags"), None)


def test_deeply_nested_json_is_reported(tmp_path):
    (tmp_path / "senses").mkdir()
    (tmp_path / "senses/enron_sentences.txt.gz").touch()
    (tmp_path / "senses/dev.jsonl").write_text("[" * 10**5)
    assert "nested more than" in run_script("datetime_senses", f"--data_dir={tmp_path}")
    with pytest.raises(app.UsageError, match=r"dev\.jsonl: JSON is nested"):
        files.read_json(tmp_path / "senses/dev.jsonl")

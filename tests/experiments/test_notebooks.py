"""Executes each notebook, except for the cell that installs the project."""

import json
import os
import pathlib
import shlex
import signal
import subprocess
import sys
import time

import nbclient
import nbformat
import pytest

ROOT = pathlib.Path(__file__).parents[2]
SMALL_SWEEP_FLAGS = (
    "--data=town --kb_sizes=5,9,20 --alpha=1 --budget=paper --steps=40 --eval_every=20 "
    "--width=16 --heads=2 --feed_forward=16 --encoder_layers=1 --decoder_layers=1 --dropout=0 "
    "--max_history=16 --max_target=8 --buckets=1 --dev_turns=8 --log_every=1 --optimizer=adamw"
)


@pytest.fixture(autouse=True)
def isolate_environment(monkeypatch, tmp_path):
    monkeypatch.setenv("JAX_NUM_CPU_DEVICES", "1")
    for name in ("XDG_CACHE_HOME", "IPYTHONDIR", "JUPYTER_RUNTIME_DIR"):
        monkeypatch.setenv(name, str(tmp_path / name))


def execute_notebook(name, parameters=None):
    """Returns the notebook's outputs as JSON, and the number of images among them."""
    notebook = nbformat.read(ROOT / "notebooks" / f"{name}.ipynb", as_version=4)
    install_cell = notebook.cells.pop(0)
    assert "LOCATION = " in install_cell.source and "%pip install" in install_cell.source
    for cell in notebook.cells:
        assert not cell.get("outputs"), "notebooks must be committed without outputs"
        if "parameters" in cell.metadata.get("tags", ()):
            cell.source = parameters
    nbclient.execute(notebook, cwd=ROOT, timeout=600)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    return json.dumps(outputs), sum("image/png" in output.get("data", ()) for output in outputs)


def test_chat_notebook_runs_booking_and_plots_attention():
    output_json, image_count = execute_notebook("chat")
    assert "[booking]" in output_json and "K7Q2" in output_json and "01632 960002" in output_json
    assert image_count == 1


def test_sphere_notebook_labels_senses_and_plots_clusters():
    output_json, image_count = execute_notebook("sphere")
    assert "inadmissible" in output_json
    assert image_count == 1


def test_sweep_notebook_resumes_after_failed_cell_and_sigkill(tmp_path, quick_compiles):
    workdir, log_file = tmp_path / "runs", tmp_path / "runs" / "kb20_seed0" / "metrics.jsonl"
    (workdir / "kb5_seed0").mkdir(parents=True)
    (workdir / "kb5_seed0" / "not a run").touch()
    command = [sys.executable, "-m", "experiments.kb_size_sweep", f"--workdir={workdir}"]
    sweep = subprocess.Popen(
        [*command, *shlex.split(SMALL_SWEEP_FLAGS)],
        cwd=ROOT,
        stderr=subprocess.PIPE,
        start_new_session=True,
    )
    while sweep.poll() is None and not (
        log_file.exists() and '"step": 21,' in log_file.read_text()
    ):
        time.sleep(0.005)
    os.killpg(sweep.pid, signal.SIGKILL)
    assert b"cell 0 FAILED" in sweep.communicate()[1]
    (result_file,) = (workdir / "results").iterdir()
    modification_time = result_file.stat().st_mtime_ns

    parameters = f"WORKDIR, FLAGS = {str(workdir)!r}, {SMALL_SWEEP_FLAGS.replace('=5,', '=')!r}"
    output_json, image_count = execute_notebook("sweep", parameters)
    assert result_file.stat().st_mtime_ns == modification_time
    assert "resuming at step 20" in output_json and "starting at" not in output_json
    assert "| 20 (synthetic) | **yes** |" in output_json
    assert image_count == 2
    assert "--parts=accelerator requires a GPU or TPU" in output_json
    result = json.loads(result_file.read_text())
    assert (result["kb_size"], result["budget"], result["step"]) == (9, "paper", 40)
    assert min(result["peak_gb"], result["step_seconds"], result["hardware"]["cores"]) > 0

"""What the experiments plan and reject. `test_notebooks` runs a sweep."""

import dataclasses
import importlib
import json
import pathlib
import signal
import subprocess
import sys
from unittest import mock

import psutil
import pytest

from experiments import kb_size_sweep, paper_table_1
from experiments.budgets import Budget
from neural_assistant import InputError
from neural_assistant.sweeps import launcher, provenance
from neural_assistant.sweeps.cells import SweepDirectories

ROOT = pathlib.Path(__file__).parents[2]


def run_experiment(name, workdir, *flags):
    command = [sys.executable, "-m", f"experiments.{name}", f"--workdir={workdir}", *flags]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True)


def test_the_papers_budget_trains_each_cell_from_scratch():
    budget = Budget("paper", 0, {})
    plan = [*kb_size_sweep.list_cells(budget, [100, 5000]), *paper_table_1.list_cells(budget)]
    assert {(cell.config.steps, cell.source_cell) for cell in plan} == {(50_000, None)}
    assert [cell.config.alpha < 1 for cell in plan[:4]] == [False, True, False, True]
    tested = [plan[2].config.for_inference(**test).kb for test in plan[2].evaluations.values()]
    assert [(kb.size, bool(kb.leak)) for kb in tested] == [(5000, True), (None, False)]


def test_on_two_cores_the_cells_start_from_one_run_for_equal_steps():
    budget = Budget("two_cores", 3, {"steps": 7, "alpha": 0.25})
    plan = kb_size_sweep.list_cells(budget, [100, 28_483])
    assert {(c.config.steps, c.config.seed, c.source_cell.name) for c in plan} == {
        (7, 3, "shared_seed3")
    }
    assert [cell.config.alpha for cell in plan] == [1, 0.25, 1, 0.25]
    assert plan[0].source_cell == Budget("two_cores", 3, {}).build_shared_cell()


def test_a_result_of_other_settings_is_neither_reused_nor_overwritten(tmp_path):
    (cell,) = kb_size_sweep.list_cells(Budget("two_cores", 0, {"alpha": 1}), [100])
    directories = SweepDirectories(tmp_path, tmp_path)
    assert directories.find_pending_evaluations(cell) == ["kb100_seed0"]
    config = dataclasses.asdict(cell.resolve_config(tmp_path).strip_paths())
    directories.get_result_path("kb100_seed0").write_text(json.dumps({"training_config": config}))
    assert directories.find_pending_evaluations(cell) == []
    (longer,) = kb_size_sweep.list_cells(Budget("two_cores", 0, {"alpha": 1, "steps": 9999}), [100])
    with pytest.raises(InputError, match=f"was made with steps={cell.config.steps}"):
        directories.find_pending_evaluations(longer)


def test_a_dry_run_lists_the_cells_and_writes_nothing(tmp_path):
    process = run_experiment("kb_size_sweep", tmp_path / "runs", "--dry_run", "--seeds=0,1")
    lines = process.stdout.splitlines()
    assert [line.split()[0] for line in lines] == list(map(str, range(2 * (2 + 7 * 2))))
    last = " ".join(lines[-1].split())
    assert last == "31 to do kb28483_distant_seed1 100 steps after shared_seed1"
    assert not (tmp_path / "runs").exists()


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--kb_sizes=100,2k"], "kb_sizes is '100,2k'"),
        (["--kb_sizes=100,0"], "at least 1"),
        (["--kb_size=100"], "Unknown command line flag 'kb_size'"),
        (["--cell=16"], "indices are 0 to 15"),
        (["--data=town", "--kb_sizes=100,28483"], "the KB has only"),
    ],
)
def test_invalid_flags_are_rejected_before_any_training(tmp_path, flags, cause):
    process = run_experiment("kb_size_sweep", tmp_path / "runs", *flags)
    assert process.returncode
    assert cause in process.stderr
    assert not (tmp_path / "runs").exists()


@pytest.mark.parametrize(
    ("results", "cause"),
    [
        ("kb", "KB's directory"),
        ("run/checkpoints/4", "checkpoints of the run"),
        ("", "not a result"),
    ],
)
def test_results_never_change_an_input_or_a_run(tmp_path, results, cause):
    for name in ("kb/inns.json", "run/run.json", "kb100_seed0.json"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("[]")
    settings = {"alpha": 1, "data": "chats.jsonl", "kb_path": str(tmp_path / "kb")}
    (cell,) = kb_size_sweep.list_cells(Budget("paper", 0, settings), [100])
    with pytest.raises(InputError, match=cause):
        SweepDirectories(tmp_path / "runs", tmp_path / results).find_pending_evaluations(cell)


# Sends SIGTERM to the launcher, and takes a moment to save when the signal comes back.
CELL_SCRIPT = """
import os, pathlib, signal, sys, time
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
os.kill(os.getppid(), signal.SIGTERM)
if signal.sigtimedwait([signal.SIGTERM], 30):
    time.sleep(0.1)
    pathlib.Path(sys.argv[1]).touch()
"""


def test_the_launcher_forwards_sigterm_and_waits_for_its_cell(tmp_path):
    with pytest.raises(SystemExit, match="143"):
        launcher.run_subprocess([sys.executable, "-c", CELL_SCRIPT, tmp_path / "saved"])
    assert (tmp_path / "saved").exists()
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL


def test_provenance_needs_no_resource_module_on_windows(monkeypatch):
    assert provenance.measure_peak_memory()["peak_gb"] > 0
    monkeypatch.setitem(sys.modules, "resource", None)
    importlib.reload(provenance)
    monkeypatch.setattr(provenance, "sys", mock.Mock(platform="win32"))
    monkeypatch.setattr(psutil.Process, "memory_info", lambda _: mock.Mock(peak_wset=2e9))
    assert provenance.measure_peak_memory()["peak_gb"] == 2

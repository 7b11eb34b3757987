"""Retention, damage and interrupted writes, on tiny arrays with no model."""

import shutil
import signal
import subprocess
import sys

import numpy as np
import pytest
from etils import epath

from neural_assistant import InputError
from neural_assistant.runs.arrays import flatten_tree
from neural_assistant.runs.checkpoints import Checkpoints


def make_trees(step):
    return {"weights": {"w": np.random.default_rng(step).random(5000)}}


def open_checkpoints(directory):
    return Checkpoints(epath.Path(directory))


def list_names(directory):
    return sorted(path.name for path in directory.iterdir())


@pytest.fixture(scope="module")
def template(tmp_path_factory):
    directory = tmp_path_factory.mktemp("template")
    for step in (2, 4):
        open_checkpoints(directory).save_step(step, make_trees(step), dev_loss=1 / step, seconds=0)
    return directory


@pytest.fixture
def directory(template, tmp_path):
    """Holds steps 2 and 4. Step 4 is the best."""
    return shutil.copytree(template, tmp_path / "lr[0.004] 50%#*" / "checkpoints")


def test_retention_keeps_the_latest_two_the_best_and_unrelated_entries(directory):
    (directory / ".ipynb_checkpoints").mkdir()
    (directory / "notes").mkdir()
    checkpoints = open_checkpoints(directory)
    for step, dev_loss in ((6, 0.4), (8, 0.3), (9, None)):
        checkpoints.save_step(step, make_trees(step), dev_loss, seconds=0)
    assert list_names(directory) == [".ipynb_checkpoints", "4", "8", "9", "notes"]
    assert checkpoints.load_best(make_trees(0))[0] == 4
    assert checkpoints.load_latest(make_trees(0))[0] == 9


def find_array_file(step_directory):
    files = [path for path in (step_directory / "weights").rglob("*") if path.is_file()]
    return max(files, key=lambda path: path.stat().st_size)


def flip_array_bit(step_directory):
    content = bytearray((file := find_array_file(step_directory)).read_bytes())
    content[len(content) // 2] ^= 1
    file.write_bytes(content)


DAMAGES = {
    "empty directory": lambda path: (shutil.rmtree(path), path.mkdir()),
    "empty array file": lambda path: find_array_file(path).write_text(""),
    "flipped bit": flip_array_bit,
    "missing weights": lambda path: shutil.rmtree(path / "weights"),
    "truncated metrics": lambda path: (path / "metrics" / "metrics").write_text('{"dev'),
}


@pytest.mark.parametrize("damage", DAMAGES)
def test_a_damaged_newest_checkpoint_is_skipped_and_quarantined(directory, caplog, damage):
    DAMAGES[damage](directory / "4")
    (directory / "4.damaged").mkdir()
    damaged_names = list_names(directory / "4")
    for load in (Checkpoints.load_best, Checkpoints.load_latest):
        caplog.clear()
        step, trees = load(checkpoints := open_checkpoints(directory), make_trees(0))
        expected = {name: flatten_tree(tree) for name, tree in make_trees(2).items()}
        np.testing.assert_equal((step, trees), (2, expected))
        (warning,) = caplog.messages
        assert "4 is damaged or incomplete" in warning and warning.endswith("using step 2")
        assert checkpoints.find_best_step() == 2
    assert list_names(directory) == ["2", "4", "4.damaged"]

    checkpoints.quarantine_damaged()
    checkpoints.save_step(4, make_trees(4), dev_loss=0.1, seconds=0)
    assert list(checkpoints.read_metrics()) == [2, 4]
    assert list_names(directory / "4.damaged.1") == damaged_names


def test_no_readable_checkpoint_is_an_error_that_names_the_remedy(directory):
    for step in "24":
        flip_array_bit(directory / step)
    with pytest.raises(InputError, match=r"4 is damaged .* no other checkpoint .* or remove"):
        open_checkpoints(directory).load_latest(make_trees(0))


SAVE_SCRIPT = """
import os, pathlib, resource, shutil, signal, sys
import numpy as np
from etils import epath
from neural_assistant import InputError
from neural_assistant.runs.arrays import flatten_tree
from neural_assistant.runs.checkpoints import Checkpoints

def kill_process():
    os.kill(os.getpid(), signal.SIGKILL)

def delete_partially(path, rmtree=shutil.rmtree):
    if pathlib.Path(path).name != "2":
        return rmtree(path)
    rmtree(pathlib.Path(path) / "metrics", ignore_errors=True)
    kill_process()

directory, failure = epath.Path(sys.argv[1]), sys.argv[2]
if failure == "full disk":
    resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))
elif failure == "killed while writing":
    rename = os.rename
    os.rename = lambda a, b: kill_process() if pathlib.Path(b).name == "6" else rename(a, b)
else:
    shutil.rmtree = delete_partially
try:
    array_count = 60 if failure == "full disk" else 1
    arrays = {"w" * (index + 1): np.random.rand(5000) for index in range(array_count)}
    Checkpoints(directory).save_step(6, {"weights": arrays}, 0.1, 0)
except InputError as error:
    sys.exit(str(error))
"""


@pytest.mark.parametrize(
    ("failure", "latest_step", "expected_names"),
    [
        ("full disk", 4, ["4", "8"]),
        ("killed while writing", 4, ["4", "8"]),
        ("killed while deleting", 6, ["2.damaged", "6", "8"]),
    ],
)
def test_an_interrupted_save_is_resumable(directory, failure, latest_step, expected_names):
    command = [sys.executable, "-c", SAVE_SCRIPT, directory, failure]
    process = subprocess.run(command, capture_output=True, text=True, timeout=300)
    if failure == "full disk":
        assert process.stderr.startswith("cannot write checkpoint")
        assert process.stderr.count("\n") == 1
    else:
        assert process.returncode == -signal.SIGKILL
    checkpoints = open_checkpoints(directory)
    assert checkpoints.load_latest(make_trees(0))[0] == latest_step
    checkpoints.quarantine_damaged()
    checkpoints.save_step(8, make_trees(8), dev_loss=0.01, seconds=0)
    assert list_names(directory) == expected_names

"""A tiny run that is interrupted, damaged, moved or kept in a bucket. All share one program."""

import dataclasses
import errno
import json
import os
import shutil
import signal
import threading

import fsspec
import numpy as np
import pytest
from etils import epath
from etils.epath.backend import fsspec_backend
from fsspec.implementations.local import LocalFileSystem
from orbax.checkpoint._src.path import gcs_utils
from tensorboardX import record_writer

from neural_assistant import Assistant, InputError
from neural_assistant.errors import DivergedError
from neural_assistant.process.termination import defer_sigterm
from neural_assistant.runs.run import Run
from neural_assistant.training import loop
from neural_assistant.training.log import read_log
from neural_assistant.training.trainer import train

pytestmark = [pytest.mark.usefixtures("quick_compiles"), pytest.mark.xdist_group("resuming")]


@pytest.fixture(scope="module")
def train_tiny(small):
    config = small.replace_config(
        **{"kb_mode": "none", "steps": 8, "eval_every": 2, "log_every": 1, "decoder_layers": 1},
        **{"batch_size": 4, "buckets": 1, "dev_turns": 4, "max_history": 16, "max_target": 8},
        **{"vocab_size": 512, "optimizer": "adamw", "mesh": "1x1"},
    )

    def train_run(workdir, **settings):
        return train(dataclasses.replace(config, **settings), workdir, small.corpus)

    return train_run


@pytest.fixture
def baseline(train_tiny, tmp_path_factory):
    """An uninterrupted run. It is trained once, but in a test's scope for `quick_compiles`."""
    directory = tmp_path_factory.getbasetemp() / "lr[0.004]"
    if not directory.exists():
        for name in (".ipynb_checkpoints", "lost+found"):
            (directory / name).mkdir(parents=True)
        (directory / ".DS_Store").touch()
        train_tiny(directory)
    return Run.open(directory)


def assert_same_run(run, baseline):
    rows = ([row | {"step_seconds": 0} for row in read_log(r.path)] for r in (run, baseline))
    assert next(rows) == next(rows)
    np.testing.assert_equal(run.load_best_weights(), baseline.load_best_weights())


def test_brackets_and_stray_entries_do_not_affect_a_run(baseline):
    assert sorted(path.name for path in (baseline.path / "checkpoints").iterdir()) == ["6", "8"]
    assert len(read_log(baseline.path)) == 8 + 4
    assert (baseline.path / ".DS_Store").exists()


@pytest.mark.parametrize("step", [1, 4])
def test_sigterm_saves_the_last_step(train_tiny, baseline, tmp_path, expect_sigterm, step):
    with expect_sigterm(step):
        train_tiny(tmp_path)
    assert Run.open(tmp_path).training_summary["step"] == step
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
    assert_same_run(train_tiny(tmp_path), baseline)


def test_a_programs_own_sigterm_handler_runs_after_the_block():
    calls = []
    original_handler = signal.signal(signal.SIGTERM, lambda *_: calls.append("handler"))
    try:
        with pytest.raises(SystemExit, match="143"), defer_sigterm():
            signal.raise_signal(signal.SIGTERM)
            calls.append("block")
    finally:
        signal.signal(signal.SIGTERM, original_handler)
    assert calls == ["block", "handler"]


def test_sigterm_is_not_deferred_on_another_thread():
    handlers = []

    def record_handler():
        with defer_sigterm():
            handlers.append(signal.getsignal(signal.SIGTERM))

    (thread := threading.Thread(target=record_handler)).start()
    thread.join()
    assert handlers == [signal.SIG_DFL]


def test_a_run_resumes_past_damaged_checkpoints_and_log_lines(
    train_tiny, baseline, tmp_path, caplog
):
    directory = shutil.copytree(baseline.path, tmp_path / "run")
    (directory / "checkpoints" / "10").mkdir()
    for file in filter(os.path.isfile, directory.glob("checkpoints/8/weights/*/**/*")):
        file.write_text("")
    lines = (log_file := directory / "metrics.jsonl").read_bytes().splitlines(keepends=True)
    torn_lines = [b'{"step": 3, "sp\n', b"\0\0\xff\n", b"\n", b"7\n"]
    log_file.write_bytes(b"".join([*lines[:3], *torn_lines, *lines[3:], b'{"step": 9']))

    assert Assistant.load(directory).run.training_summary["step"] == 6
    assert sum(message.endswith("using step 6") for message in caplog.messages) == 2
    assert_same_run(train_tiny(directory), baseline)
    assert all(map(json.loads, log_file.read_text().splitlines()))
    names = sorted(path.name for path in (directory / "checkpoints").iterdir())
    assert names == ["10.damaged", "6", "8", "8.damaged"]


def test_a_run_with_no_readable_checkpoint_does_not_restart(
    train_tiny, baseline, tmp_path, read_tree
):
    directory = shutil.copytree(baseline.path, tmp_path / "run")
    for file in directory.glob("checkpoints/*/metrics/metrics"):
        file.unlink()
    expected = read_tree(directory)
    with pytest.raises(InputError, match="no other checkpoint is readable"):
        train_tiny(directory)
    assert read_tree(directory) == expected


def test_a_nan_stops_the_run_and_leaves_its_checkpoints(
    train_tiny, tmp_path, expect_sigterm, monkeypatch, read_tree
):
    with expect_sigterm(2):
        train_tiny(tmp_path)
    monkeypatch.setattr(loop, "compute_learning_rate", lambda config, step: 1e30)
    expected = read_tree(tmp_path / "checkpoints")
    with pytest.raises(DivergedError, match="NaN"):
        train_tiny(tmp_path)
    assert read_tree(tmp_path / "checkpoints") == expected


def test_a_full_disk_is_one_error_and_resumable(train_tiny, baseline, tmp_path, monkeypatch):
    def fail_to_flush(writer):
        if len(read_log(epath.Path(tmp_path))) > 3:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        patch.setattr(record_writer.RecordWriter, "flush", fail_to_flush)
        with pytest.raises(InputError, match=r"cannot write .*tensorboard: No space left"):
            train_tiny(tmp_path)
    assert_same_run(train_tiny(tmp_path), baseline)


def test_a_run_resumes_after_its_start_from_has_moved(
    train_tiny, baseline, tmp_path, expect_sigterm
):
    source, workdir = shutil.copytree(baseline.path, tmp_path / "base"), tmp_path / "tuned"
    with expect_sigterm(7):
        train_tiny(workdir, start_from=str(source))
    moved = source.rename(tmp_path / "moved")
    (other := tmp_path / "other").mkdir()
    baseline.export(other)  # Its weights differ, since they are rounded to float16.
    for start_from in (str(other), None):
        with pytest.raises(InputError, match=r"different run \(start_from="):
            train_tiny(workdir, start_from=start_from)
    run = train_tiny(workdir, start_from=str(moved))
    assert (run.config.start_from, max(run.checkpoints.read_metrics())) == (str(moved), 8)

    manifest = json.loads((workdir / "run.json").read_text())
    del manifest["start_checksum"]  # As in a run that predates that key.
    (workdir / "run.json").write_text(json.dumps(manifest))
    moved_again = dataclasses.replace(run.config, start_from=str(moved.rename(source)))
    assert Run.find_resumable(workdir, moved_again).path == run.path


class MockBucket(fsspec.AbstractFileSystem):
    """gcsfs's semantics over a local directory: no directories, no appends, cached listings."""

    protocol, cachable = "gs", False

    def __init__(self, root):
        super().__init__()
        self.root = root

    def get_local_path(self, path):
        return self.root / self._strip_protocol(path)

    def ls(self, path, detail=True, **_):
        path = self._strip_protocol(path)
        if (entries := self.dircache.get(path)) is None:
            entries = [
                {"name": f"{path}/{child.name}".lstrip("/"), "size": child.stat().st_size}
                | {"type": "file" if child.is_file() else "directory"}
                for child in self.get_local_path(path).glob("*")
                if child.is_file() or any(file.is_file() for file in child.rglob("*"))
            ]
            if not entries:
                raise FileNotFoundError(path)
            self.dircache[path] = entries
        return entries if detail else [entry["name"] for entry in entries]

    def invalidate_cache(self, path=None):
        for name in list(self.dircache):
            if path is None or self._strip_protocol(path).startswith(name):
                self.dircache.pop(name, None)

    def _open(self, path, mode="rb", **_):
        if "r" not in mode:
            self.invalidate_cache(path)
        local_files = LocalFileSystem(auto_mkdir=True)
        return local_files.open(self.get_local_path(path), mode.replace("a", "w"))

    def cp_file(self, source, target, **_):
        if self.get_local_path(source).is_file():
            self.pipe_file(target, self.cat_file(source))

    def rm_file(self, path):
        if self.get_local_path(path).is_file():
            self.get_local_path(path).unlink()
        self.invalidate_cache(path)


@pytest.fixture
def bucket(tmp_path, monkeypatch):
    """Maps gs://bucket to the returned directory, for each client. None looks for credentials."""
    (directory := tmp_path / "bucket").mkdir()
    (directory / "unrelated").touch()
    file_system = MockBucket(tmp_path)

    def get_kvstore(path):
        suffix = "/" * str(path).endswith("/")
        return {"driver": "file", "path": f"{file_system.get_local_path(str(path))}{suffix}"}

    monkeypatch.setenv("EPATH_USE_TF", "false")
    monkeypatch.setattr(type(fsspec_backend), "_get_filesystem", lambda *_: file_system)
    monkeypatch.setattr(gcs_utils, "get_kvstore_for_gcs", get_kvstore)
    monkeypatch.setattr(gcs_utils, "is_hierarchical_namespace_enabled", lambda path: False)
    monkeypatch.setitem(record_writer.REGISTERED_FACTORIES, "gs", file_system)
    monkeypatch.setattr(record_writer, "open_file", lambda path: file_system.open(path, "wb"))
    return directory


@pytest.mark.parametrize("step", [1, 5])
def test_a_run_in_a_bucket_resumes_after_an_uncommitted_checkpoint(
    train_tiny, baseline, bucket, expect_sigterm, step
):
    (notes := bucket / "run" / "checkpoints" / ".notes" / "file").parent.mkdir(parents=True)
    with expect_sigterm(step):
        train_tiny("gs://bucket/run")
    notes.touch()
    assert max(Run.open("gs://bucket/run").checkpoints.read_metrics()) == step
    # Orbax writes this file last. The cached listings still show it, as they would on another host.
    (bucket / "run" / "checkpoints" / str(step) / "commit_success.txt").unlink()
    run = train_tiny("gs://bucket/run")
    assert_same_run(run, baseline)
    names = sorted(path.name for path in (run.path / "checkpoints").iterdir())
    assert names == [".notes", f"{step}.damaged", "6", "8"]
    run.export("gs://bucket/export")
    assert Run.open("gs://bucket/export").training_summary["step"] == 8


def test_a_wildcard_in_a_bucket_path_is_rejected(train_tiny, bucket):
    with pytest.raises(InputError, match="wildcard"):
        train_tiny("gs://bucket/lr[0.004]")

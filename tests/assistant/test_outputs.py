"""Exports and output flags, on the stored run. Nothing here compiles a model."""

import errno
import io
import json
import os
import pathlib
import shutil
import sys
from unittest import mock

import pytest
from etils import epath

from neural_assistant import Assistant, InputError, KnowledgeBase, evaluation
from neural_assistant.formats import files
from neural_assistant.runs.run import Run

EXPORT_NAMES = ["run.json", "vocabulary.model", "weights.npz"]


@pytest.fixture(autouse=True)
def directory(tmp_path, monkeypatch):
    """The working directory, with `run` and its inputs `chats.jsonl` and `inns.json`."""
    directory = shutil.copytree(pathlib.Path(__file__).with_name("format_1"), tmp_path / "files")
    monkeypatch.chdir(directory)
    return directory


@pytest.fixture
def mock_evaluate(monkeypatch):
    scored = mock.Mock(**{"format_json_lines.return_value": "{}\n"})
    monkeypatch.setattr(evaluation, "evaluate", mock.Mock(return_value=({}, scored)))


def list_names(directory):
    return sorted(path.name for path in pathlib.Path(directory).iterdir())


@pytest.mark.parametrize(
    ("predictions", "flags", "cause"),
    [
        ("chats.jsonl", [], "overwrite the input"),
        ("run/../inns.json", [], "overwrite the input"),
        ("symbolic_link", [], "overwrite the input"),
        ("hard_link", [], "overwrite the input"),
        ("~/chats.jsonl", [], "overwrite the input"),
        ("chats.jsonl", ["--data=town"], "overwrite the input"),
        ("chats.jsonl", ["--examine"], "overwrite the input"),
        ("other/inns.json", ["--data=multiwoz", "--data_dir=other"], "overwrite the input"),
        ("other/inns.json", ["--kb=other/inns.json"], "overwrite the input"),
        ("other/new.jsonl", ["--kb=other"], "KB's directory"),
        ("inner_flags", ["--flagfile", "outer_flags"], "overwrite the input"),
        ("run/run.json", [], "run.json of the run"),
        ("run/weights.npz", [], "weights.npz of the run"),
        ("run/checkpoints/4/metrics/metrics", [], "checkpoints of the run"),
        ("other_run/metrics.jsonl", [], "metrics.jsonl of the run"),
        ("other", [], "is a directory"),
        ("missing/new.jsonl", [], "does not exist"),
    ],
)
def test_predictions_never_overwrite_an_input_or_a_run(
    directory, run_command, read_tree, mock_evaluate, monkeypatch, predictions, flags, cause
):
    monkeypatch.setenv("HOME", str(directory))
    (directory / "symbolic_link").symlink_to("chats.jsonl")
    (directory / "hard_link").hardlink_to("chats.jsonl")
    (directory / "outer_flags").write_text("--flagfile=inner_flags\n")
    (directory / "inner_flags").write_text("--split=dev\n")
    (directory / "other").mkdir()
    shutil.copy("inns.json", "other")
    shutil.copytree("run", "other_run")
    expected = read_tree(directory)
    with pytest.raises(SystemExit, match=cause):
        run_command("evaluate", "--workdir=run", f"--predictions={predictions}", *flags)
    assert read_tree(directory) == expected


@pytest.mark.parametrize("name", ["predictions.jsonl", "run/predictions.jsonl"])
def test_predictions_replace_earlier_predictions(directory, run_command, mock_evaluate, name):
    (file := directory / name).write_text("earlier predictions\n")
    file.chmod(0o600)
    run_command("evaluate", "--workdir=run", f"--predictions={name}")
    assert (file.read_text(), file.stat().st_mode & 0o777) == ("{}\n", 0o600)


def test_a_pipe_is_written_and_not_replaced():
    read_descriptor, write_descriptor = os.pipe()
    with os.fdopen(read_descriptor, "rb", 0) as reader, os.fdopen(write_descriptor, "wb"):
        files.write_atomically(epath.Path(f"/dev/fd/{write_descriptor}"), b"rows")
        assert reader.read(4) == b"rows"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["export", "--workdir=run", "--out=."], "not empty: it has 'chats.jsonl'"),
        (["export", "--workdir=run", "--out=run"], "not empty"),
        (["export", "--workdir=run", "--out=chats.jsonl"], "is a file"),
        (["export", "--workdir=run", "--out=run/checkpoints/9"], "checkpoints of the run"),
        (["train", "--workdir=run/checkpoints/9"], "checkpoints of the run"),
        (["train", "--workdir=."], "has 'chats.jsonl' but no run.json; give a new or empty"),
        (["train", "--workdir=chats.jsonl"], "is a file"),
    ],
)
def test_an_occupied_output_directory_is_rejected(
    directory, run_command, read_tree, arguments, cause
):
    expected = read_tree(directory)
    with pytest.raises(SystemExit, match=cause):
        run_command(*arguments)
    assert read_tree(directory) == expected


def test_an_export_omits_a_private_kb_and_then_requires_one(run_command, capsys):
    run_command("export", "--workdir=run", "--out=model")
    assert "without its KB" in capsys.readouterr().err
    assert list_names("model") == EXPORT_NAMES
    Run.open("model").export("copy")
    for name in ("model", "copy"):
        with pytest.raises(InputError, match=r"--kb.*kb="):
            Assistant.load(name)
    kb = KnowledgeBase.load("inns.json")
    assert Assistant.load("model", kb=kb).kb is kb

    run_command("export", "--workdir=run", "--out=with_kb", "--with_kb")
    assert Run.open("with_kb").kb.tables == kb.tables
    Run.open("with_kb").export("second_copy")
    assert list_names("second_copy") == EXPORT_NAMES


def test_a_public_kb_is_exported_unless_it_is_declined(run_command):
    Run.open().export("default")
    assert "kb.json" in list_names("default")
    run_command("export", "--workdir=default", "--out=declined", "--nowith_kb")
    assert list_names("declined") == EXPORT_NAMES
    assert Run.open("declined").kb.tables == Run.open().kb.tables


def test_an_export_that_predates_private_kbs_still_opens_with_the_town(directory):
    Run.open("run").export("model")
    manifest = json.loads((file := directory / "model" / "run.json").read_text())
    del manifest["private_kb"], manifest["start_checksum"]
    file.write_text(json.dumps(manifest))
    assert Run.open("model").kb.tables == Run.open().kb.tables


def test_a_failed_or_killed_export_does_not_block_a_retry(directory, monkeypatch):
    replace = pathlib.Path.replace

    def fail_on_manifest(path, target):
        if target.name == "run.json":
            shutil.copytree("model", "killed")  # The state that SIGKILL would leave.
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return replace(path, target)

    with monkeypatch.context() as patch:
        patch.setattr(pathlib.Path, "replace", fail_on_manifest)
        with pytest.raises(InputError, match=r"cannot write model/run\.json: No space left"):
            Run.open("run").export("model", with_kb=True)
    assert list_names("model") == []
    assert "kb.json" in list_names("killed")
    with pytest.raises(InputError, match="not a run"):
        Run.open("killed")
    for name in ("model", "killed"):
        Run.open("run").export(name)
        assert list_names(name) == EXPORT_NAMES


def test_inspect_escapes_what_the_locale_cannot_encode(directory, run_command, monkeypatch):
    (directory / "shops.csv").write_text("name,area\nCafé 北京,north\n", "utf-8")
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(output := io.BytesIO(), "ascii"))
    run_command("inspect", "--kb=shops.csv")
    sys.stdout.flush()
    assert rb"Caf\xe9 \u5317\u4eac" in output.getvalue()

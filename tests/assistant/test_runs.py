"""One small run, trained by the command, and everything that a user does with it."""

import dataclasses
import json
import os
import shutil
import signal
import subprocess
import sys
import time

import jax
import numpy as np
import pytest

from neural_assistant import Assistant, InputError, KnowledgeBase
from neural_assistant.cli import main
from neural_assistant.runs.run import Run

pytestmark = pytest.mark.xdist_group("one run")

STEPS = 240
FLAGS = [
    *(
        "--preset=paper",
        "--data=chats.jsonl",
        "--kb=inns.json",
        "--width=32",
        "--heads=2",
        "--feed_forward=64",
        "--encoder_layers=1",
    ),
    *("--decoder_layers=1", "--max_history=40", "--max_target=28", "--batch_size=8"),
    *("--kb_size=200", "--alpha=0.8", "--learning_rate=0.02", "--warmup_steps=10", "--buckets=1"),
    *(f"--steps={STEPS}", "--eval_every=80", "--log_every=10", "--dev_turns=16", "--mesh=1x1"),
]


@pytest.fixture(scope="module")
def input_directory(tmp_path_factory):
    """The working directory, with a synthetic corpus that is simple enough for a tiny model."""
    root = tmp_path_factory.mktemp("files")
    areas = "north", "south", "east", "west"
    inns = [{"name": f"inn {n}", "area": areas[n % 4], "rooms": n} for n in range(60)]

    def make_chat(inn, people):
        call = {"function": {"name": "inn-book", "arguments": {"people": people}}}
        return [
            {"role": "user", "content": f"I need a hotel in the {inn['area']}."},
            {"role": "assistant", "content": f"I suggest {inn['name']}, which is a fine place."},
            {"role": "user", "content": f"Please book it for {people}."},
            {"role": "assistant", "content": "I have booked it for you.", "tool_calls": [call]},
        ]

    lines = [json.dumps({"messages": make_chat(inn, n)}) for inn in inns for n in range(2, 6)]
    (root / "chats.jsonl").write_text("\n".join(lines))
    (root / "inns.json").write_text(json.dumps(inns))
    return root


@pytest.fixture(scope="module")
def start_command(input_directory, tmp_path_factory):
    cache = str(tmp_path_factory.mktemp("cache"))
    environment = os.environ | {"XDG_CACHE_HOME": cache, "JAX_NUM_CPU_DEVICES": "1"}

    def start_process(*arguments, **options):
        command = [sys.executable, "-m", "neural_assistant", *arguments]
        return subprocess.Popen(command, env=environment, cwd=input_directory, **options)

    return start_process


@pytest.fixture(scope="module")
def trained_directory(start_command, input_directory):
    (input_directory / "flags").write_text("\n".join(FLAGS))
    assert start_command("train", "--flagfile=flags", "--workdir=run").wait() == 0
    return input_directory / "run"


@pytest.fixture
def run_copy(trained_directory, tmp_path):
    return shutil.copytree(trained_directory, tmp_path / "copy")


@pytest.fixture(scope="module")
def assistant(trained_directory):
    return Assistant.load(trained_directory)


@pytest.fixture(autouse=True)
def change_directory(input_directory, monkeypatch):
    monkeypatch.chdir(input_directory)


def read_rows(directory, split):
    rows = map(json.loads, (directory / "metrics.jsonl").read_text().splitlines())
    return [row | {"step_seconds": None} for row in rows if row["split"] == split]


def test_training_learns_and_logs(trained_directory):
    train, dev = read_rows(trained_directory, "train"), read_rows(trained_directory, "dev")
    assert [row["step"] for row in train] == list(range(10, STEPS + 1, 10))
    assert [row["step"] for row in dev] == [80, 160, 240]
    assert train[-1]["loss"] < train[0]["loss"] / 2
    assert dev[-1]["bleu"] > 30
    assert list((trained_directory / "tensorboard").glob("events.*"))


def test_a_killed_run_resumes_to_equal_an_uninterrupted_one(
    trained_directory, start_command, tmp_path
):
    arguments = "train", *FLAGS, f"--workdir={tmp_path}"
    process, log = start_command(*arguments), tmp_path / "metrics.jsonl"
    while process.poll() is None and not (log.exists() and '"step": 90,' in log.read_text()):
        time.sleep(0.01)
    process.kill()
    assert process.wait() == -signal.SIGKILL
    assert 0 < max(Run.open(tmp_path).checkpoints.read_metrics()) < STEPS
    assert start_command(*arguments).wait() == 0
    for split in ("train", "dev"):
        assert read_rows(tmp_path, split) == read_rows(trained_directory, split)
    weights = (Run.open(f).load_best_weights() for f in (tmp_path, trained_directory))
    jax.tree.map(np.testing.assert_array_equal, *weights)


@pytest.mark.parametrize(
    ("flags", "mode", "leaks"), [((), "all", False), (("--kb_mode=oracle",), "oracle", True)]
)
def test_evaluate_reports_its_setting(
    trained_directory, run_command, capsys, tmp_path, flags, mode, leaks
):
    file = tmp_path / "predictions.jsonl"
    run_command(
        "evaluate", f"--workdir={trained_directory}", "--split=dev", f"--predictions={file}", *flags
    )
    result = json.loads(capsys.readouterr().out)
    assert (result["kb_mode"], bool(result["leak"]), result["synthetic"]) == (mode, leaks, False)
    assert result["corpus_fingerprint"] == Run.open(trained_directory).fingerprint
    rows = list(map(json.loads, file.read_text().splitlines()))
    assert len({(row["dialogue_id"], row["turn"]) for row in rows}) == result["turns"]
    assert any(row["actions"] for row in rows)


def test_piped_chat_feeds_back_its_own_responses(trained_directory, start_command, assistant):
    messages = ["I need a cheap hotel.", "The north, please.\x1b[2J"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    piped = ("\ufeff" + "\r\n\r\n".join(messages)).encode()
    output = (
        start_command("chat", f"--workdir={trained_directory}", **pipes)
        .communicate(piped)[0]
        .decode()
    )
    first = assistant.reply(messages[:1]).response
    second = assistant.reply([messages[0], first, messages[1]]).response
    responses = [line for line in output.splitlines() if line.startswith("assistant:")]
    assert responses == [f"assistant: {first}", f"assistant: {second}"]
    assert "fact:" in output
    assert "\x1b" not in output


def test_a_reply_has_actions_and_weighted_facts(assistant):
    booking = "Please book it for 4."
    reply = assistant.reply(["hello " * 3000, "I suggest inn 7, which is a fine place.", booking])
    assert [action.name for action in reply.actions] == ["inn-book"]
    weights = [fact.weight for fact in reply.facts]
    assert weights == sorted(weights, reverse=True)
    assert 0 < sum(weights) <= 1
    assert {fact[:3] for fact in reply.facts} <= set(assistant.kb)


@pytest.mark.parametrize("tables", [{}, {"shop": [{"name": "北京 books"}]}])
def test_another_kb_replaces_the_runs(trained_directory, tables):
    kb = KnowledgeBase(tables)
    reply = Assistant.load(trained_directory, kb=kb).reply([""])
    assert {fact[:3] for fact in reply.facts} == set(kb)


@pytest.mark.parametrize("history", ["hello", [], ["hello", "hi"], [None]])
def test_a_malformed_history_is_rejected(assistant, history):
    with pytest.raises(InputError, match="history"):
        assistant.reply(history)


def truncate_weights(directory):
    for file in directory.glob("checkpoints/*/weights/**/d/*"):
        file.write_text("")


def set_future_version(directory):
    (directory / "run.json").write_text('{"format_version": 99}')


TRAIN = ["train", *FLAGS]


@pytest.mark.parametrize(
    ("arguments", "damage", "cause"),
    [
        (["train", "--preset=huge"], None, "unknown preset 'huge'"),
        (["train", "--kb_size=0"], None, "kb_size is 0"),
        (["train", "--kb_size=100"], None, "add preset=paper"),
        (["evaluate", "--triples=9"], None, "add --examine"),
        (["train", "--kb_samples=64"], None, "kb_samples must be 0 when model='grounded'"),
        ([*TRAIN, "--attention=hopper"], None, "requires a Hopper GPU"),
        (["evaluate", "--attention=tpu", "--split=dev"], None, "requires a TPU"),
        (["train", "--stepz=3"], None, "stepz"),
        (["train", "--mesh=3x3"], None, "needs 9 devices"),
        ([*TRAIN, "--seed=1"], None, "holds a different run (seed=0)"),
        ([*TRAIN, "--steps=10"], None, "already at step 240"),
        (TRAIN, lambda directory: (directory / "run.json").unlink(), "is not a run"),
        ([*TRAIN, "--steps=300"], truncate_weights, "is damaged"),
        (["evaluate", "--kb_size=99999"], None, "but the KB has only"),
        (["evaluate", "--split=valid"], None, "unknown split"),
        (["evaluate", "--data=multiwoz", "--data_dir=nowhere"], None, "no MultiWOZ"),
        (["evaluate"], truncate_weights, "is damaged"),
        (["chat"], lambda directory: shutil.rmtree(directory / "checkpoints"), "no checkpoint"),
        (
            ["chat"],
            lambda directory: (directory / "vocabulary.model").write_text(""),
            "vocabulary.model",
        ),
        (["chat"], set_future_version, "newer"),
        (["chat", "--kb=nowhere"], None, "no knowledge base"),
    ],
)
def test_invalid_input_prints_one_line_and_changes_nothing(
    run_copy, run_command, read_tree, arguments, damage, cause
):
    if damage:
        damage(run_copy)
    expected = read_tree(run_copy)
    with pytest.raises(SystemExit) as error:
        run_command(*arguments, f"--workdir={run_copy}")
    assert cause in error.value.code
    assert "\n" not in error.value.code
    assert read_tree(run_copy) == expected


def test_a_rejected_run_leaves_no_directory(run_command, tmp_path):
    with pytest.raises(SystemExit, match="but the KB has only"):
        run_command("train", *FLAGS, "--kb_size=99999", f"--workdir={tmp_path / 'new'}")
    assert not (tmp_path / "new").exists()


def test_help_lists_every_setting_without_importing_jax():
    script = "import sys; from neural_assistant.cli import main; main.main(['train', '--help']); "
    output = subprocess.check_output([sys.executable, "-c", script + "print('jax' in sys.modules)"])
    assert output.split()[-1] == b"False"
    names = [field.name.removesuffix("_path") for field in dataclasses.fields(main.Config)]
    assert all(f"--{name} ".encode() in output for name in names)

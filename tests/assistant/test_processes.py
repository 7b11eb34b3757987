"""Process settings, and trainers as processes: two that cooperate, and two that conflict."""

import os
import pathlib
import signal
import socket
import subprocess
import sys
from unittest import mock

import jax
import pytest
from etils import epath

from neural_assistant import InputError, runtime
from neural_assistant.config import Config
from neural_assistant.runs.run import Run
from neural_assistant.training.log import read_log
from neural_assistant.training.trainer import train

pytestmark = pytest.mark.usefixtures("quick_compiles")
INPUTS = pathlib.Path(__file__).with_name("format_1")
SETTINGS = {
    **{"vocab_size": 512, "width": 16, "heads": 2, "feed_forward": 24, "encoder_layers": 1},
    **{"decoder_layers": 1, "max_history": 24, "max_target": 12, "batch_size": 6, "buckets": 1},
    **{"steps": 6, "eval_every": 3, "log_every": 1, "dev_turns": 4, "warmup_steps": 0},
    **{"kb_size": 21, "precision": "float32", "data": str(INPUTS / "chats.jsonl")},
}
# The command, in which process 1 alone receives SIGTERM during step 4.
TRAIN_SCRIPT = """
import signal, sys
from neural_assistant.cli import main
from neural_assistant.training import loop, preemption

def get_rate(config, step, compute_learning_rate=loop.compute_learning_rate):
    if step == 3 and "--process=1" in sys.argv:
        signal.raise_signal(signal.SIGTERM)
    return compute_learning_rate(config, step)

loop.compute_learning_rate, preemption._POLL_INTERVAL = get_rate, 2
main.run()
"""


def read_losses(run):
    return [((row["step"], row["split"]), row["loss"]) for row in read_log(run.path)]


def test_two_processes_resume_train_and_stop_as_one_does(tmp_path, expect_sigterm):
    """With both mesh axes in use, sharded weights, and a change of mesh at each resumption."""
    kb_path, workdir = str(INPUTS / "inns.json"), tmp_path / "two"
    config = Config.from_preset("paper", **SETTINGS, kb_path=kb_path, mesh="1x1")
    with expect_sigterm(1):
        train(config, workdir)

    with socket.create_server(("127.0.0.1", 0)) as server:
        coordinator = f"127.0.0.1:{server.getsockname()[1]}"
    flags = SETTINGS | {"preset": "paper", "kb": kb_path, "mesh": "2x2", "shard_weights": True}
    flags |= {"workdir": workdir, "coordinator": coordinator, "processes": 2}
    command = [sys.executable, "-c", TRAIN_SCRIPT, "train"]
    command += [f"--{name}={value}" for name, value in flags.items()]
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": "2", "XDG_CACHE_HOME": str(tmp_path)}
    processes = [
        subprocess.Popen([*command, f"--process={n}"], env=environment, stderr=subprocess.PIPE)
        for n in range(2)
    ]
    try:
        outputs = [process.communicate(timeout=600)[1].decode() for process in processes]
    finally:
        for process in processes:
            process.kill()
    assert [process.returncode for process in processes] == [143, 143], outputs
    for message in ("resuming at step 1", "step 3 dev", "SIGTERM: saved step 5"):
        assert [message in output for output in outputs] == [True, False]

    actual = read_losses(train(config, workdir))
    expected = read_losses(train(config, tmp_path / "one"))
    assert len(actual) == len(expected) == 8
    assert dict(actual) == pytest.approx(dict(expected), rel=1e-4)


@pytest.mark.parametrize(
    ("coordinator", "is_loopback"),
    [("127.0.0.1:8476", True), ("localhost:1", True), ("[::1]:1", True), ("node0:8476", False)],
)
def test_only_a_loopback_coordinator_restricts_the_bind_address(
    monkeypatch, coordinator, is_loopback
):
    monkeypatch.setattr(jax.distributed, "initialize", initialize := mock.Mock())
    runtime.join(coordinator, 2, 0)
    expected = coordinator if is_loopback else None
    assert initialize.call_args.kwargs["coordinator_bind_address"] == expected


def test_joining_a_cluster_keeps_the_sigterm_handler(monkeypatch):
    def replace_handler(**_):
        signal.signal(signal.SIGTERM, signal.SIG_IGN)

    monkeypatch.setattr(jax.distributed, "initialize", replace_handler)
    runtime.join("127.0.0.1:1", 2, 0)
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (("127.0.0.1:1",), "together"),
        (("127.0.0.1", 2, 0), "PORT"),
        (("127.0.0.1:1", 2, 2), "below"),
    ],
)
def test_an_incomplete_cluster_is_rejected(arguments, cause):
    with pytest.raises(InputError, match=cause):
        runtime.join(*arguments)


def test_xla_flags_may_name_a_file(tmp_path, monkeypatch):
    (file := tmp_path / "flags").write_text("--xla_force_host_platform_device_count=3\n")
    monkeypatch.setenv("XLA_FLAGS", str(file))
    monkeypatch.delenv("JAX_NUM_CPU_DEVICES", raising=False)
    script = "from neural_assistant import runtime; runtime.configure(); import jax; "
    script += "print(len(jax.devices('cpu')))"
    assert subprocess.check_output([sys.executable, "-c", script]).strip() == b"3"


def test_a_workdir_is_locked_until_its_trainer_dies(small, tmp_path):
    script = "import sys, filelock\nwith filelock.FileLock(sys.argv[1]): print(flush=True); input()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script, tmp_path / ".lock"], **pipes) as holder:
        holder.stdout.readline()
        with pytest.raises(InputError, match="another process is training"):
            train(small.config, tmp_path, small.corpus)
        holder.kill()
    with Run(epath.Path(tmp_path), small.config, "").acquire_lock():
        assert Run.find_resumable(tmp_path, small.config) is None

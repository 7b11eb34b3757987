"""Measures the latency of commands and replies, with a trained run and its corpus."""

import dataclasses
import itertools
import json
import statistics
import subprocess
import sys
import tempfile
import time
from typing import Any

from experiments.benchmark.measure import dispatch_case, time_call, time_calls
from neural_assistant.models.registry import get_network_spec


def _run_python(*arguments: str) -> str:
    return subprocess.run(
        [sys.executable, *arguments], check=True, stdout=subprocess.PIPE, text=True
    ).stdout


def time_help() -> dict[str, Any]:
    """Returns the statistics of `time_calls` for the `--help` command."""
    return time_calls(lambda: _run_python("-m", "neural_assistant", "--help"), min_seconds=1)


def time_evaluation(workdir: str, data_dir: str, bundled: bool = False) -> dict[str, Any]:
    """Times the `evaluate` command on the test split, with greedy decoding and the whole KB.

    Args:
        workdir: The run's directory.
        data_dir: The MultiWOZ directory.
        bundled: Whether to use the bundled model instead of `workdir`.

    Returns:
        The time in `seconds`, with the turn count, KB size, BLEU and corpus fingerprint.
    """
    start_time = time.perf_counter()
    flags = [f"--data_dir={data_dir}", "--kb_size=all", "--beam_size=1"]
    flags += [] if bundled else [f"--workdir={workdir}"]
    result = json.loads(_run_python("-m", "neural_assistant", "evaluate", *flags))
    summary = {name: result[name] for name in ("turns", "kb_size", "bleu", "corpus_fingerprint")}
    return {"seconds": time.perf_counter() - start_time, **summary}


def time_replies(
    workdir: str, data_dir: str, bundled: bool = False, reply_count: int = 80
) -> dict[str, Any]:
    """Times the import, the load and replies to the first test turns, with default decoding.

    Args:
        workdir: The run's directory.
        data_dir: The MultiWOZ directory.
        bundled: Whether to use the bundled model instead of `workdir`.
        reply_count: The number of replies to time after the first.

    Returns:
        The time of each stage, and statistics of the warm replies with the median in `seconds`.
    """
    from neural_assistant import runtime

    result = {
        "import_seconds": time_call(lambda: __import__("neural_assistant.inference.assistant"))
    }
    runtime.configure()
    from neural_assistant import Assistant
    from neural_assistant.data import multiwoz

    corpus = multiwoz.load_multiwoz(data_dir)
    start_time = time.perf_counter()
    assistant = Assistant.load(None if bundled else workdir, corpus.kb)
    result["load_seconds"] = time.perf_counter() - start_time
    histories = (
        [text for turn in dialogue.turns[:turn_count] for text in (turn.user, turn.response)][:-1]
        for dialogue in corpus.get_split("test")
        for turn_count in range(1, len(dialogue.turns) + 1)
    )
    latencies = []
    for history in itertools.islice(histories, 1 + reply_count):
        start_time = time.perf_counter()
        assistant.reply(history)
        latencies.append(time.perf_counter() - start_time)
    first_latency, *warm_latencies = latencies
    return result | {
        "first_seconds": first_latency,
        "seconds": statistics.median(warm_latencies),
        "ninth_decile": statistics.quantiles(warm_latencies, n=10)[-1],
        "slowest": max(warm_latencies),
        "repeats": len(warm_latencies),
    }


def time_preparation(workdir: str, data_dir: str) -> dict[str, Any]:
    """Times the set-up and checkpointing of `train`, with the run's config and the whole KB.

    Args:
        workdir: The run's directory.
        data_dir: The MultiWOZ directory.

    Returns:
        The time of each stage, and their sum in `seconds`.
    """
    from etils import epath

    from neural_assistant import runtime, sharding
    from neural_assistant.data import multiwoz
    from neural_assistant.models.paper import examples
    from neural_assistant.runs.checkpoints import Checkpoints
    from neural_assistant.runs.run import Run
    from neural_assistant.training.step import init_state

    runtime.configure()
    config = dataclasses.replace(Run.open(workdir).config, kb_mode="all", kb_size=None, mesh=None)
    end_times = {"": time.perf_counter()}
    corpus = multiwoz.load_multiwoz(data_dir)
    end_times["corpus"] = time.perf_counter()
    vocabulary = examples.learn_vocabulary(corpus, config)
    end_times["vocabulary"] = time.perf_counter()
    examples.make_examples(corpus.get_split("train"), corpus.kb, vocabulary, config)
    end_times["examples"] = time.perf_counter()
    state = sharding.fetch_arrays(
        init_state(get_network_spec(config, len(vocabulary)), sharding.make_mesh(None))
    )._asdict()
    end_times["weights"] = time.perf_counter()
    with tempfile.TemporaryDirectory() as directory:
        checkpoints = Checkpoints(epath.Path(directory))
        checkpoints.save_step(1, state, dev_loss=0.0, seconds=0.0)
        end_times["save"] = time.perf_counter()
        checkpoints.load_step(1, state)
        end_times["restore"] = time.perf_counter()
    stage_seconds = {
        f"{stage}_seconds": end_times[stage] - end_times[previous]
        for previous, stage in itertools.pairwise(end_times)
    }
    return {"seconds": sum(stage_seconds.values()), **stage_seconds}


if __name__ == "__main__":
    dispatch_case(
        {
            "help_text": time_help,
            "evaluate": time_evaluation,
            "chat": time_replies,
            "preparation": time_preparation,
        }
    )

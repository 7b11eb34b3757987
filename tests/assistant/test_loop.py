"""Dispatches of several steps, the background writer, and the memory check."""

import re
import threading

import jax
import numpy as np
import pytest

from neural_assistant import InputError, hardware, sharding
from neural_assistant.models.registry import get_network_spec
from neural_assistant.training import loop, step
from neural_assistant.training.background import BackgroundWriter
from neural_assistant.training.trainer import train

pytestmark = pytest.mark.usefixtures("quick_compiles")
SHALLOW = {"decoder_layers": 1, "buckets": 1, "mesh": "1x1", "warmup_steps": 0, "dev_turns": 4}


def test_several_steps_in_a_dispatch_equal_one_at_a_time(small, monkeypatch, assert_close):
    """The last dispatch has padding steps, and the strata are refreshed between dispatches."""
    config = small.replace_config(**SHALLOW, batch_size=4, kb_samples=200, steps=8)
    mesh, codec, results = sharding.make_mesh("1x1"), small.build_codec(config), []
    monkeypatch.setattr(loop, "_REFRESH_INTERVAL_UNIT", 2)
    for dispatch_size in (1, 4):
        monkeypatch.setattr(loop, "select_dispatch_size", lambda *_, size=dispatch_size: size)
        steps = loop.StepLoop(
            get_network_spec(config, len(small.vocabulary)),
            mesh,
            codec,
            small.build_examples(config, 20),
        )
        state, reports = step.init_state(get_network_spec(config, len(small.vocabulary)), mesh), []
        state = steps.run_steps(
            state, 0, 8, lambda *report, reports=reports: reports.append(report)
        )
        losses = np.concatenate([metrics.loss[: len(steps)] for steps, metrics in reports])
        results.append((losses, jax.device_get(state)))
    assert [steps for steps, _ in reports] == [range(4), range(4, 6), range(6, 8)]
    assert_close(*results, tolerance=1e-3)


def test_a_batch_that_does_not_fit_is_rejected_with_a_size_that_fits(small, monkeypatch, tmp_path):
    monkeypatch.setattr(hardware, "get_memory_limit", lambda mesh: 50_000_000)
    config = small.replace_config(**SHALLOW, kb_mode="none", batch_size=512, steps=1)
    with pytest.raises(InputError, match=r"batch_size=512 needs .* limit is 0\.05 GB") as error:
        train(config, tmp_path, small.corpus)
    batch_size = int(re.search(r"batch_size=(\d+) fits$", str(error.value))[1])
    config = small.replace_config(**SHALLOW, kb_mode="none", batch_size=batch_size, steps=1)
    assert list(train(config, tmp_path, small.corpus).checkpoints.read_metrics()) == [1]


def test_only_an_allocation_failure_becomes_one_line():
    with (
        pytest.raises(InputError, match=r"^too large$"),
        hardware.report_out_of_memory("too large"),
    ):
        jax.numpy.zeros((2**24, 2**24)).block_until_ready()
    with pytest.raises(jax.errors.JaxRuntimeError), hardware.report_out_of_memory("too large"):
        raise jax.errors.JaxRuntimeError("INTERNAL: another failure")


def test_the_writer_does_not_block_keeps_order_and_raises_its_errors():
    is_released, results = threading.Event(), []
    with pytest.raises(ZeroDivisionError), BackgroundWriter() as writer:
        writer.submit_job(lambda: results.append(is_released.wait(timeout=10)))
        writer.submit_job(results.append, "second")
        writer.submit_job(lambda: 1 / 0)
        is_released.set()
    assert results == [True, "second"]

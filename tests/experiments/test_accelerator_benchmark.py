import pytest

from experiments.benchmark import accelerator, accelerator_attention
from experiments.report.accelerator import build_report
from neural_assistant.nn.tiled_attention import TiledAttention

pytestmark = pytest.mark.usefixtures("quick_compiles")


def test_check_accepts_correct_kernel_and_rejects_incorrect_gradient(monkeypatch):
    job = next(accelerator_attention.list_checks(small=True))
    assert job.run() < accelerator.MAX_RELATIVE_ERROR
    run_backward = TiledAttention.run_backward

    def run_incorrect_backward(*arguments):
        d_queries, d_keys, d_values = run_backward(*arguments)
        return d_queries, 1.05 * d_keys, d_values

    monkeypatch.setattr(TiledAttention, "run_backward", run_incorrect_backward)
    assert job.run() > accelerator.MAX_RELATIVE_ERROR


def test_report_compares_with_fastest_successful_peer():
    times = {"static": 0.004, "hopper": 0.001, "cuDNN in JAX": 0.003, "dense JAX": 0.009}
    rows = [{"who": system, "seconds": seconds} for system, seconds in times.items()]
    rows.append({"who": "FlashAttention", "failure": "ModuleNotFoundError"})
    result = {"hardware": {"devices": "1 x card", "cores": 2}, "jax": "0", "total_seconds": 1}
    result |= {"corpus": "town", "synthetic": True, "triples": 9}
    report = build_report(
        result | {"rows": [{"case": "attention", "shape": "s"} | row for row in rows]}
    )
    assert "| s | 4 ms | 1 ms | 3 ms | 9 ms | failed | **3.00** |" in report
    assert "town (synthetic)" in report

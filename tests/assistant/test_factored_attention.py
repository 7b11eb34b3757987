import jax
import jax.numpy as jnp
import numpy as np
import pytest

from neural_assistant import KnowledgeBase
from neural_assistant.models.registry import build_codec
from neural_assistant.nn import factored_attention
from neural_assistant.nn.fused_attention import compute_factored_attention
from neural_assistant.nn.kernel_inputs import Factorization
from neural_assistant.nn.reference_attention import compute_dense_attention

pytestmark = pytest.mark.usefixtures("quick_compiles")
KEY_COUNT, FACTOR_COUNT = 2100, 50  # Two key blocks, the second mostly padding.


@jax.jit
def run_both_implementations(arrays, factorization, query_mask, key_weights, cotangents):
    def attend_factored(*arrays):
        return tuple(compute_factored_attention(*arrays, factorization, query_mask, key_weights))

    def attend_dense(queries, *factors):
        sizes = factorization.sizes[factorization.indices].sum(0)[:, None, None]
        keys, values = (array[factorization.indices].sum(0) / sizes for array in factors)
        options = {"query_mask": query_mask, "key_weights": key_weights, "scale": 1.0}
        return tuple(compute_dense_attention(queries, keys, values, **options))

    results = [jax.vjp(attend, *arrays) for attend in (attend_factored, attend_dense)]
    return [
        (output, jnp.where(log_sum_exp < -1e28, 0, log_sum_exp), *backward(cotangents))
        for (output, log_sum_exp), backward in results
    ]


@pytest.mark.parametrize("case", ["ordinary", "large scores", "loose bound", "no keys"])
def test_values_and_gradients_equal_the_dense_reference(case, assert_close):
    rng = np.random.default_rng(0)
    queries, d_output = rng.standard_normal((2, 3, 29, 2, 8), np.float32)
    keys, values = rng.standard_normal((2, FACTOR_COUNT, 2, 8), np.float32)
    factorization = Factorization(
        rng.integers(1, FACTOR_COUNT, (3, KEY_COUNT)), rng.choice(np.float32([1, 4]), FACTOR_COUNT)
    )
    key_weights = rng.choice(np.float32([0, 1, 30]), KEY_COUNT) * (case != "no keys")
    if case == "large scores":
        queries *= 20
    if case == "loose bound":  # No key has factor 0, so its score bounds theirs by hundreds.
        keys[0] *= 1000
    arguments = factorization, rng.random((3, 29)) < 0.6, key_weights, (d_output, d_output[..., 0])
    with jax.default_matmul_precision("float32"):
        assert_close(*run_both_implementations((queries, keys, values), *arguments), 1e-4)


def test_a_kb_of_repeated_phrases_gets_the_gradients_of_tiled_attention(
    small, compute_gradients, assert_close, monkeypatch
):
    rng, columns = np.random.default_rng(0), ("area", "food", "price", "stars", "day", "type")
    records = [
        {"name": f"place {index}"} | {c: str(rng.choice(["north", "cheap fish"])) for c in columns}
        for index in range(30)
    ]
    kb, results, traces = KnowledgeBase({"places": records}), [], []
    run_forward = factored_attention.run_forward
    monkeypatch.setattr(
        factored_attention, "run_forward", lambda inputs: traces.append(1) or run_forward(inputs)
    )
    for attention, mesh_shape in (("tiled", "1x1"), ("auto", "1x2")):
        assert not traces
        config = small.replace_config(attention=attention, decoder_layers=2)
        codec = build_codec(config, small.vocabulary, kb)
        results.append(
            compute_gradients(codec, small.weights, small.build_examples(config), mesh_shape)
        )
    assert traces
    assert_close(*results)

"""What the compiled step holds and exchanges, and the settings for large models."""

import functools
import math
import re

import jax
import numpy as np
import optax
import pytest

from neural_assistant import hardware, sharding
from neural_assistant.models.paper import triples as triples_module
from neural_assistant.models.paper.examples import Example
from neural_assistant.models.paper.triples import TripleTable, compute_mean_embeddings
from neural_assistant.models.registry import get_network_spec
from neural_assistant.training import step
from neural_assistant.training.optimizer import make_optimizer

COLLECTIVE = r"= (.+?) (all-gather|all-reduce|all-to-all|reduce-scatter|collective-permute)\("
SHALLOW = {"decoder_layers": 1, "dropout": 0.0}


def shallow_weights(small):
    return small.weights | {"decoder": {0: small.weights["decoder"][0]}}


@pytest.fixture(scope="module")
def compile_gradients(small, lower_gradients):
    """The gradient over a KB in which no two triples share a phrase."""

    @functools.cache
    def compile_for(shape, triples):
        codec, indices = small.build_codec(small.replace_config(**SHALLOW)), np.arange(3 * triples)
        table = TripleTable.from_arrays(
            indices % 100, np.ones_like(indices), indices.reshape(-1, 3)
        )
        examples = [Example(np.ones(8), np.ones(4))] * 4
        return lower_gradients(codec, shallow_weights(small), examples, shape, table)[0].compile()

    return compile_for


def exchanged(program):
    """The kind and size of every array that a collective gives."""
    return sorted(
        (kind, math.prod(map(int, re.findall(r"\d+", dimensions))))
        for result, kind in re.findall(COLLECTIVE, program.as_text())
        for dimensions in re.findall(r"\[([\d,]*)\]", result)
    )


@pytest.mark.xdist_group("compiled steps")
def test_four_kb_shards_each_need_a_quarter_of_the_memory(compile_gradients):
    one, four = (compile_gradients(shape, 204_800).memory_analysis() for shape in ("1x1", "1x4"))
    assert 0.22 < four.temp_size_in_bytes / one.temp_size_in_bytes < 0.28


@pytest.mark.xdist_group("compiled steps")
def test_the_exchange_does_not_grow_with_the_kb(compile_gradients):
    few, many = (exchanged(compile_gradients("1x4", triples)) for triples in (2048, 204_800))
    assert {"all-gather", "all-to-all"} <= {kind for kind, _ in few}
    assert few == many


@pytest.mark.parametrize(("shape", "streams"), [((5, 99), False), ((2, 7), True)])
def test_triples_are_the_means_of_their_words(small, assert_close, monkeypatch, shape, streams):
    """By phrase or by token, over several chunks, with the longest triples and some masked."""
    monkeypatch.setattr(triples_module, "_CPU_CHUNK", 64)
    table, rng, embedding = small.kb_arrays, np.random.default_rng(0), small.weights["embedding"]
    capacity = shape[0] * table.get_max_token_count(shape[1])
    assert (capacity < len(table.tokens) + 3 * math.prod(shape)) == streams
    ids = np.stack([rng.choice(len(small.kb), shape[1], replace=False) for _ in range(shape[0])])
    ids[0] = np.argsort(table.phrase_lengths[table.phrases].sum(1))[-shape[1] :]
    mask = rng.random(shape) < np.linspace(1, 0.5, shape[0])[:, None]
    shares = np.zeros((*shape, len(embedding)), np.float32)
    for index in zip(*np.nonzero(mask), strict=True):
        tokens = [
            t for part in small.kb.triples[ids[index]] for t in small.vocabulary.encode_text(part)
        ]
        np.add.at(shares[index], tokens, 1 / len(tokens))
    probe = rng.standard_normal((*shape, embedding.shape[1]), np.float32)
    embed = jax.jit(lambda e: compute_mean_embeddings(e, table, ids, mask) * mask[..., None])
    means, backward = jax.vjp(embed, embedding)
    assert_close(means, shares @ embedding)
    assert_close(backward(probe)[0], np.einsum("bmv,bmd->vd", shares, probe))


def test_stacked_muon_equals_optaxs(small, assert_close):
    """Five square matrices do not divide over four devices; tall and wide ones share a stack."""
    rng, config = np.random.default_rng(0), small.config
    shapes = {f"square{n}": (8, 8) for n in range(5)} | {"wide": (8, 12), "tall": (12, 8)}
    for_adam = {"bias": (8,), "field_embedding": (5, 8)}
    weights, *gradients = (
        {name: rng.standard_normal(s, np.float32) for name, s in (shapes | for_adam).items()}
        for _ in range(3)
    )
    numbers = dict.fromkeys(shapes, optax.contrib.MuonDimensionNumbers()) | dict.fromkeys(for_adam)
    reference = optax.contrib.muon(
        1.0,
        weight_decay=config.weight_decay,
        adam_b2=0.98,
        consistent_rms=0.2,
        muon_weight_dimension_numbers=numbers,
    )

    def second_update(optimizer):
        state, update = optimizer.init(weights), jax.jit(optimizer.update)
        return update(gradients[1], update(gradients[0], state, weights)[1], weights)[0]

    ours = make_optimizer(config, sharding.make_mesh("2x2"))
    assert_close(second_update(ours), second_update(reference))


def test_sharded_weights_and_moments_take_a_quarter_on_each_device(small):
    config, mesh = (
        small.replace_config(shard_weights=True, decoder_layers=1),
        sharding.make_mesh("2x2"),
    )
    state = step.init_state(get_network_spec(config, len(small.vocabulary)), mesh)
    matrices = [array for array in jax.tree.leaves(state) if array.ndim == 2]
    assert {array.size / array.addressable_data(0).size for array in matrices} == {4}


def test_bfloat16_products_give_nearly_the_same_gradient(small, compute_gradients, quick_compiles):
    def compute(precision):
        codec = small.build_codec(small.replace_config(**SHALLOW, precision=precision, alpha=0.5))
        return compute_gradients(
            codec, shallow_weights(small), small.build_examples(codec.config), "1x1"
        )

    (exact, expected), (rounded, actual) = compute("float32"), compute("bfloat16")
    error = optax.tree.norm(optax.tree.sub(actual, expected)) / optax.tree.norm(expected)
    assert 1e-4 < error < 0.05
    np.testing.assert_allclose(rounded.loss, exact.loss, rtol=2e-3)


@pytest.mark.parametrize(
    ("platform", "has_instructions", "expected"),
    [("gpu", False, "bfloat16"), ("cpu", True, "bfloat16"), ("cpu", False, "float32")],
)
def test_auto_precision_follows_the_hardware(monkeypatch, platform, has_instructions, expected):
    monkeypatch.setattr(hardware, "_has_bfloat16_cpu", lambda: has_instructions)
    assert hardware.resolve_product_dtype("auto", hardware.Device(platform, "")) == expected

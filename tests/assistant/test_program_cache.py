"""The cache of compiled programs: its key, its bound, and the buckets that let KBs share it."""

import gc

import jax.extend
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from neural_assistant import Config, KnowledgeBase, compilation, sharding
from neural_assistant.batching.buckets import round_up_to_bucket
from neural_assistant.compilation import run_compiled
from neural_assistant.decoding.decoder import Decoder, ProgramSpec
from neural_assistant.models.registry import build_codec, get_network_spec

pytestmark = pytest.mark.usefixtures("quick_compiles")


def scale_array(factor, array):
    return factor * array


def count_executables():
    gc.collect()
    return len(jax.extend.backend.get_backend().live_executables())


def test_the_least_recently_used_programs_are_freed(compilations):
    compilation.clear_programs()
    initial_count, size_count = count_executables(), compilation.MAX_PROGRAMS + 5
    for size in range(2, size_count + 1):
        assert run_compiled(scale_array, (2,), np.ones(size)).tolist() == [2] * size
        assert run_compiled(scale_array, (3,), np.ones(1)).tolist() == [3]
    assert len(compilations) == size_count
    assert count_executables() == initial_count + compilation.MAX_PROGRAMS
    compilation.clear_programs()
    assert count_executables() == initial_count


@given(st.integers(0, 10**8))
def test_a_bucket_holds_its_size_with_bounded_padding(size):
    bucket = round_up_to_bucket(size)
    assert size <= bucket <= max(256, size * (2 if size <= 2048 else 1.25))
    assert round_up_to_bucket(bucket) == bucket


def test_ten_thousand_sizes_have_few_buckets():
    assert len(set(map(round_up_to_bucket, range(10_000)))) == 13


def test_the_key_has_the_architecture_but_no_training_setting():
    def build_spec(**settings):
        network = get_network_spec(Config(**settings), 512)
        return ProgramSpec.from_network(network, sharding.make_mesh("1x1"))

    spec = build_spec()
    assert spec == build_spec(data="a.jsonl", steps=7, seed=3, learning_rate=1.0, value_bar=0.1)
    assert spec != build_spec(heads=2)


def test_the_paper_model_ignores_padding_and_shares_programs_between_kbs(
    small, compilations, assert_close
):
    def compute_attention(tables, padded=True, **settings):
        config = small.replace_config(max_target=8, **settings)
        codec = build_codec(config, small.vocabulary, KnowledgeBase(tables))
        table = None if padded else sharding.place_arrays(codec.kb_arrays, mesh)
        return Decoder(
            get_network_spec(config, len(codec.vocabulary)), mesh, small.weights, codec, table
        ).compute_attention(example)

    mesh, hotels = sharding.make_mesh("1x1"), small.kb.tables["hotel"]
    example = small.build_examples(small.replace_config(max_target=8))[0]
    expected = compute_attention({"hotel": hotels[:-1]}, padded=False)
    assert_close(compute_attention({"hotel": hotels[:-1]}), expected)
    assert compilations
    compilations.clear()
    _, weights = compute_attention({"hotel": hotels}, seed=5, length_penalty=0.5, steps=9)
    assert len(weights) > len(expected[1]) and weights.min() > 0
    assert not compilations

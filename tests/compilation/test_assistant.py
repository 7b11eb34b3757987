"""The assistant's programs, compiled for H100s and lowered for a TPU, with no such device."""

import collections
import functools
import re

import jax
import numpy as np
import pytest
from jax.sharding import AbstractDevice, AbstractMesh, AxisType, Mesh, NamedSharding

from neural_assistant import Config
from neural_assistant.batching.batch import Shape
from neural_assistant.decoding import decoder
from neural_assistant.dialogue.types import Corpus
from neural_assistant.models.paper.triples import TripleTable
from neural_assistant.models.registry import build_codec, get_model_family, get_network_spec
from neural_assistant.sharding import DATA, KB, REPLICATED, ROWS, TRIPLES
from neural_assistant.town import tables
from neural_assistant.town.generator import dialogues
from neural_assistant.training import loop, step

H100_BYTES = 0.75 * 84_942_979_072  # JAX takes this share of the card by default.
SHALLOW = {"encoder_layers": 1, "decoder_layers": 1, "optimizer": "adamw", "max_history": 64}


@functools.cache
def get_corpus():
    kb = tables.generate_town()
    return Corpus("town", {"train": dialogues.generate_dialogues(kb, 40, seed=0)}, kb, True)


def describe_generated_table(triple_count):
    """Triples of 8 tokens, each with an object of its own, as in the benchmark."""
    phrase_count = triple_count * 10 // 9
    shapes = [(3 * phrase_count,)] * 2 + [(phrase_count,)] * 2 + [(triple_count, 3)]
    arrays = (jax.ShapeDtypeStruct(shape, np.int32) for shape in shapes)
    return TripleTable(*arrays, (8,) * triple_count.bit_length())


class Programs:
    """Traces a model's programs for a mesh, from the shapes of their arguments alone."""

    def __init__(self, mesh, preset, triple_count=None, **settings):
        self.mesh, self.config = mesh, Config.from_preset(preset, **settings)
        config, corpus = self.config, get_corpus()
        self.codec = build_codec(
            config, get_model_family(config).learn_vocabulary(corpus, config), corpus.kb
        )
        self.examples = self.codec.encode_dialogues(corpus.get_split("train"))
        self.shape = Shape(
            config.max_history, config.max_target, max(len(e.items) for e in self.examples)
        )
        table = describe_generated_table(triple_count) if triple_count else self.codec.kb_arrays
        dataset = self.codec.build_dataset(self.examples)
        self.data = self.describe_arrays(
            step.DeviceData(dataset, table, np.int32(0), np.float32(1))
        )
        self.spec = get_network_spec(config, config.vocab_size)
        self.state = self.describe_arrays(step.get_abstract_state(self.spec, mesh))

    def describe_arrays(self, tree, spec=REPLICATED):
        placement = NamedSharding(self.mesh, spec)
        return jax.tree.map(
            lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=placement), tree
        )

    def trace_training(self):
        count = loop.select_dispatch_size(self.config, self.mesh, self.shape)
        assert count > 1
        indices = np.zeros((count, 32), np.int32)
        inputs = self.describe_arrays(
            step.StepInputs(indices[:, 0], indices, np.zeros(count, np.float32))
        )
        return jax.jit(step.scan_steps, static_argnums=(0, 1, 2), donate_argnums=3).trace(
            self.spec, self.mesh, self.shape, self.state, self.data, inputs
        )

    def trace_strata(self):
        arguments = self.state.weights, self.data, self.describe_arrays(np.zeros(32, np.int32))
        return jax.jit(step.refresh_kb, static_argnums=(0, 1, 2)).trace(
            self.spec, self.mesh, self.shape, *arguments
        )

    def trace_decoding(self):
        spec = decoder.ProgramSpec.from_network(self.spec, self.mesh)
        arrays = self.state.weights, self.describe_arrays(self.codec.build_decoding_arrays())
        encode_kb = jax.jit(decoder.encode_kb, static_argnums=0)
        encoded_kb = self.describe_arrays(encode_kb.eval_shape(spec, *arrays), TRIPLES)
        prompts = self.codec.encode_prompts(get_corpus().get_split("train"))[0]
        dataset = self.codec.build_dataset(prompts, decoding=True)
        batch = self.describe_arrays(dataset.gather_batch(np.arange(64), self.shape), ROWS)
        scalars = decoder.Scalars.from_config(self.config, 0)
        return jax.jit(decoder.apply_network, static_argnums=(0, 1, 2)).trace(
            spec, decoder.search_sequences, ROWS, *arrays, encoded_kb, batch, scalars
        )


@pytest.fixture
def get_h100_mesh(get_h100_devices):
    def get_mesh(*shape):
        devices = np.reshape(get_h100_devices(shape[0] * shape[1]), shape)
        return Mesh(devices, (DATA, KB), (AxisType.Auto,) * 2)

    return get_mesh


@pytest.mark.parametrize(
    ("card_count", "triple_count", "settings"),
    [(1, 10**6, {"optimizer": "adamw"}), (8, 10**7, {"attention": "hopper"})],
    ids=["one card", "eight cards"],
)
def test_the_paper_preset_trains_on_the_device_and_fits(
    get_h100_mesh, assert_device_resident, card_count, triple_count, settings
):
    """The encoder has one layer, to compile faster; the KB's memory does not depend on it."""
    mesh = get_h100_mesh(1, card_count)
    programs = Programs(mesh, "paper", triple_count, encoder_layers=1, **settings)
    compiled = programs.trace_training().lower().compile()
    assert_device_resident(compiled)
    assert ("mosaic_gpu" in compiled.as_text()) == ("attention" in settings)
    plan = compiled.memory_analysis()
    assert plan.argument_size_in_bytes + plan.temp_size_in_bytes < H100_BYTES


def count_primitives(traced):
    """A `scan` has a static length; a `while` or `cond` has a predicate that the host reads."""
    return collections.Counter(re.findall(r"= (\w+)\[", str(traced.jaxpr)))


@pytest.mark.parametrize(
    ("preset", "settings"),
    [("paper", {"kb_size": 2000, "alpha": 0.5}), ("paper", {"kb_samples": 512}), ("grounded", {})],
    ids=["sampled and distant", "kb_samples", "grounded"],
)
def test_other_settings_have_static_control_flow(get_h100_mesh, preset, settings):
    """Decoding has one loop, over the output's tokens."""
    programs = Programs(get_h100_mesh(2, 4), preset, **SHALLOW, **settings)
    expected_loops = [(programs.trace_training(), 0), (programs.trace_decoding(), 1)]
    if "kb_samples" in settings:
        expected_loops.append((programs.trace_strata(), 0))
    for traced, loop_count in expected_loops:
        counts = count_primitives(traced)
        assert (counts["while"], counts["cond"]) == (loop_count, 0)
        assert "callback" not in traced.lower().as_text()


@pytest.mark.parametrize(("card_count", "attention"), [(1, "hopper"), (8, "auto")])
def test_decoding_has_one_loop_with_a_run_time_bound(get_h100_mesh, card_count, attention):
    programs = Programs(get_h100_mesh(1, card_count), "paper", **SHALLOW, attention=attention)
    lines = programs.trace_decoding().lower().compile().as_text().splitlines()
    assert sum(" while(" in line and "known_trip_count" not in line for line in lines) == 1


@pytest.mark.parametrize(
    ("preset", "attention"), [("paper", "auto"), ("paper", "tpu"), ("grounded", "auto")]
)
def test_training_and_decoding_lower_for_a_tpu(preset, attention):
    device = AbstractDevice("TPU v5 lite", num_cores=1, platform="tpu")
    mesh = AbstractMesh((2, 4), (DATA, KB), (AxisType.Auto,) * 2, abstract_device=device)
    programs = Programs(mesh, preset, **SHALLOW | {"optimizer": "muon"}, attention=attention)
    for traced in (programs.trace_training(), programs.trace_decoding()):
        text = traced.lower(lowering_platforms=("tpu",)).as_text()
        assert ("tpu_custom_call" in text) == (attention == "tpu")
        assert "bf16>" in text and "f64>" not in text

import contextlib
import dataclasses
import json
import signal
import sys

import jax
import numpy as np
import pytest

from neural_assistant import runtime, sharding
from neural_assistant.batching.batch import Shape, round_up
from neural_assistant.batching.buckets import pad_indices
from neural_assistant.cli import main
from neural_assistant.config import Config
from neural_assistant.data import multiwoz
from neural_assistant.dialogue.types import Corpus
from neural_assistant.kb.knowledge_base import KnowledgeBase
from neural_assistant.models.paper.examples import learn_vocabulary, make_examples
from neural_assistant.models.registry import build_codec, get_network_spec
from neural_assistant.town import tables
from neural_assistant.town.generator import dialogues
from neural_assistant.training import loop, step


class SmallModel:
    """A subset of the generated town, and an untrained model small enough to compile quickly."""

    def __init__(self):
        self.config = Config(
            data="town",
            width=16,
            heads=2,
            feed_forward=24,
            encoder_layers=1,
            max_history=40,
            max_target=27,
            precision="float32",
        )
        self.kb = KnowledgeBase(
            {name: rows[:9] for name, rows in tables.generate_town().tables.items()}
        )
        conversations = dialogues.generate_dialogues(self.kb, 400, seed=0)
        self.corpus = Corpus(
            "town", {"train": conversations[20:], "dev": conversations[:20]}, self.kb, True
        )
        self.vocabulary = learn_vocabulary(self.corpus, self.config)
        self.kb_arrays = self.build_codec(self.config).kb_arrays
        self.weights = jax.jit(
            lambda: get_network_spec(self.config, len(self.vocabulary)).init_weights()
        )()

    def replace_config(self, **settings):
        return dataclasses.replace(self.config, **settings)

    def build_examples(self, config, count=7):
        dialogues = self.corpus.get_split("dev")[:count]
        return make_examples(dialogues, self.kb, self.vocabulary, config)[0][:count]

    def build_codec(self, config):
        return build_codec(config, self.vocabulary, self.kb)

    def build_batch(self, config, examples=None, rows=None, extra=0):
        examples = examples or self.build_examples(config)
        indices = pad_indices(np.arange(len(examples)), rows or len(examples))
        dataset = self.build_codec(config).build_dataset(examples)
        return dataset.gather_batch(indices, get_shape(examples, extra))


def get_shape(examples, extra=0):
    max_lengths = np.max([(len(e.history), len(e.target), len(e.items)) for e in examples], axis=0)
    return Shape(*(max_lengths + extra * (max_lengths > 0)).tolist())


@pytest.fixture(scope="session")
def lower_gradients():
    """Returns the lowered gradient of one batch of all `examples`, and its arguments."""

    def lower_function(codec, weights, examples, mesh_shape, table=None):
        mesh = sharding.make_mesh(mesh_shape)
        dataset, scalars = codec.build_dataset(examples), (np.int32(0), np.float32(50))
        indices = pad_indices(np.arange(len(examples)), round_up(len(examples), mesh.size))
        data = step.DeviceData(dataset, table or codec.kb_arrays, *scalars)
        arguments = sharding.place_arrays((weights, data, step.StepInputs(3, indices, 0.0)), mesh)
        function = jax.jit(step.compute_gradients, static_argnums=(0, 1, 2))
        return function.lower(
            get_network_spec(codec.config, len(weights["embedding"])),
            mesh,
            get_shape(examples),
            *arguments,
        ), arguments

    return lower_function


@pytest.fixture(scope="session")
def compute_gradients(lower_gradients):
    def compile_and_run(*arguments):
        lowered, arrays = lower_gradients(*arguments)
        return lowered.compile()(*arrays)

    return compile_and_run


@pytest.fixture(scope="session")
def small():
    return SmallModel()


@pytest.fixture
def compilations():
    """A list that gets an element for each program that XLA compiles or loads during the test."""
    events = []

    def record_compilation(event, duration_secs, **_):
        if event == "/jax/core/compile/backend_compile_duration":
            events.append(event)

    jax.monitoring.register_event_duration_secs_listener(record_compilation)
    yield events
    jax.monitoring.unregister_event_duration_listener(record_compilation)


@pytest.fixture(scope="session")
def assert_close():
    def assert_trees_close(actual, expected, tolerance=2e-5):
        assert jax.tree.structure(actual) == jax.tree.structure(expected)
        for (path, a), b in zip(
            jax.tree.leaves_with_path(actual), jax.tree.leaves(expected), strict=True
        ):
            assert np.isfinite(a).all(), path
            scale = np.abs(b).max(initial=1e-6)
            np.testing.assert_allclose(a, b, rtol=0, atol=tolerance * scale, err_msg=str(path))

    return assert_trees_close


@pytest.fixture
def run_command(monkeypatch):
    """Runs `neural-assistant` in this process, whose JAX is already configured."""
    monkeypatch.setattr(runtime, "configure", lambda: None)

    def run_cli(*arguments):
        monkeypatch.setattr(sys, "argv", ["neural-assistant", *map(str, arguments)])
        main.run()

    return run_cli


@pytest.fixture(scope="session")
def read_tree():
    """Returns the content of each file under a directory, by path."""
    return lambda root: {path: path.read_bytes() for path in root.rglob("*") if path.is_file()}


@pytest.fixture
def expect_sigterm(monkeypatch):
    """Sends SIGTERM during the given step of training, counted from 1, and expects the exit."""
    compute_learning_rate = loop.compute_learning_rate

    @contextlib.contextmanager
    def interrupt_training(signal_step):
        def get_rate(config, step_index):
            if step_index + 1 == signal_step:
                signal.raise_signal(signal.SIGTERM)
            return compute_learning_rate(config, step_index)

        with monkeypatch.context() as patch, pytest.raises(SystemExit, match="143"):
            patch.setattr(loop, "compute_learning_rate", get_rate)
            yield

    return interrupt_training


@pytest.fixture(scope="session")
def real_multiwoz(real_data):
    return multiwoz.load_multiwoz(real_data / "multiwoz")


@pytest.fixture
def multiwoz_files():
    """A synthetic corpus in MultiWOZ's format: file names and their text."""

    def make_system_turn(text, booked=(), **book):
        semi = {"area": "north", "name": "not mentioned", "stars": ""}
        hotel = {"book": {"booked": list(booked), "day": "", **book}, "semi": semi}
        return {"text": text, "metadata": {"hotel": hotel}}

    def make_dialogue(*answers, **extra):
        user = {"text": "A hotel in the north, café nearby.\n", "metadata": {}}
        return {"log": [turn for answer in answers for turn in (user, answer)], **extra}

    stay = {"people": "2", "day": "friday"}
    data = {
        "B.json": make_dialogue(
            make_system_turn("Try the Otter Lodge."),
            make_system_turn("It is full.", **stay),
            make_system_turn("Still full.", **stay),
            make_system_turn("Booked.", [{"name": "otter lodge"}], **stay | {"day": "monday"}),
        ),
        "A.json": make_dialogue(make_system_turn("Hello."), state_source="none"),
        "D.json": make_dialogue(make_system_turn("Dev.")),
        "T.json": make_dialogue(make_system_turn("Test.")),
    }
    tables = {
        f"{table}_db.json": json.dumps([{"name": f"otter {table}", "area": "north"}])
        for table in multiwoz.TABLES
    }
    lists = {"valListFile.txt": "D.json\n", "testListFile.txt": "T.json\n"}
    return {"data.json": json.dumps(data), **lists, **tables}

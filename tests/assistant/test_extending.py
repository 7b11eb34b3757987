"""The page "Extending", the registry, and runs whose model has changed."""

import dataclasses
import io
import json
import pathlib
import re
import sys

import numpy as np
import pytest

import neural_assistant
from neural_assistant import Config, InputError, PaperFamily, PaperNetwork, register_model, train
from neural_assistant.models import registry
from neural_assistant.runs.run import Run

pytestmark = [pytest.mark.usefixtures("quick_compiles"), pytest.mark.xdist_group("extending")]
ROOT = pathlib.Path(__file__).parents[2]
EXAMPLE = ROOT / "examples" / "extending" / "learned_triples.py"
MODEL_BLOCK, LAYER_BLOCK = re.findall(
    r"```python\n(.*?)```", (ROOT / "docs" / "extending.md").read_text(), re.DOTALL
)
SETTINGS = {
    **{"width": 8, "heads": 1, "feed_forward": 8, "encoder_layers": 1, "decoder_layers": 1},
    **{"max_history": 16, "max_target": 8, "batch_size": 2, "buckets": 1, "dev_turns": 2},
    **{"optimizer": "adamw", "mesh": "1x1", "steps": 2, "warmup_steps": 0},
}


@pytest.fixture(autouse=True)
def restore_registry(monkeypatch):
    monkeypatch.setattr(registry, "_REGISTRATIONS", dict(registry._REGISTRATIONS))
    monkeypatch.setattr(sys, "path", list(sys.path))


@pytest.fixture
def chat_files(tmp_path):
    records = [{"name": f"plant {index}", "colour": "red"} for index in range(3)]
    (tmp_path / "kb.json").write_text(json.dumps({"plants": records}))
    chats = (
        [
            {"role": "user", "content": f"Is plant {n} red?"},
            {"role": "assistant", "content": "Yes."},
        ]
        for n in range(40)
    )
    (tmp_path / "chats.jsonl").write_text(
        "".join(json.dumps({"messages": m}) + "\n" for m in chats)
    )
    return {"data": tmp_path / "chats.jsonl", "kb_path": tmp_path / "kb.json"}


def test_the_pages_model_trains_resumes_evaluates_and_chats(
    tmp_path, chat_files, run_command, monkeypatch, capsys
):
    assert EXAMPLE.read_text().endswith(MODEL_BLOCK) and MODEL_BLOCK.count("\n") < 40
    (tmp_path / "my_models.py").write_text(MODEL_BLOCK)
    monkeypatch.chdir(tmp_path)
    common = "--import_module=my_models", "--workdir=run"
    flags = [f"--{name}={value}" for name, value in SETTINGS.items()]
    flags += ["--preset=paper", "--model=learned_triples", "--data=chats.jsonl", "--kb=kb.json"]
    with pytest.raises(SystemExit, match=r"'learned_triples' is not registered.*--import_module"):
        run_command("train", "--workdir=run", *flags)

    run_command("train", *common, *flags)
    run_command("train", *common, *flags, "--steps=3")
    assert "resuming at step 2" in capsys.readouterr().err
    run_command("evaluate", *common, "--split=dev", "--mesh=1x1")
    assert json.loads(capsys.readouterr().out)["training_config"]["model"] == "learned_triples"
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"Is plant 1 red?\n")))
    run_command("chat", *common)
    assert re.search(r"assistant:.*\n.*fact:.*plant", capsys.readouterr().out, re.DOTALL)
    assert Run.open("run").read_best_arrays()["triple_output.bias"].any()  # It starts at zero.

    register_model("learned_triples", PaperFamily())
    expected = r"another architecture: parameter triple_hidden\.bias is stored, but"
    with pytest.raises(InputError, match=expected):
        neural_assistant.evaluate("run")
    with pytest.raises(InputError, match=expected):
        train(dataclasses.replace(Run.open("run").config, steps=4), "run")
    assert sorted(path.name for path in (tmp_path / "run" / "checkpoints").iterdir()) == ["2", "3"]


def test_two_variants_under_one_name_train_differently_and_share_matching_parameters(
    tmp_path, chat_files, capsys
):
    class ScaledTriples(PaperNetwork):
        def embed_triples(self, table, ids, mask):
            return 2 * PaperNetwork.embed_triples(self, table, ids, mask)

    register_model("variant", PaperFamily(ScaledTriples))
    config = Config(model="variant", **SETTINGS, **chat_files)
    first = train(config, tmp_path / "first").read_best_arrays()
    ScaledTriples.embed_triples = lambda *arguments: -PaperNetwork.embed_triples(*arguments)
    second = train(config, tmp_path / "second").read_best_arrays()
    assert first.keys() == second.keys()
    assert not np.allclose(first["embedding"], second["embedding"], atol=1e-4)

    changes = {"feed_forward": 4, "learning_rate": 0, "start_from": tmp_path / "first"}
    third = train(dataclasses.replace(config, **changes), tmp_path / "third").read_best_arrays()
    skipped = set(re.findall(r"not loading (\S+),", capsys.readouterr().err))
    assert "encoder.0.feed_forward.expand.kernel" in skipped
    assert skipped == {key for key in first if not np.array_equal(first[key], third[key])}


def test_each_way_of_redefining_a_network_changes_its_compilation_key():
    class Network(PaperNetwork):
        scale = 1

        def get_scale(self):
            return 1

    def get_spec():
        return registry.get_network_spec(Config(model="mine"), 512)

    register_model("mine", PaperFamily(Network))
    specs = [get_spec()]
    assert get_spec() == specs[0]
    Network.scale = 2
    specs.append(get_spec())
    Network.get_scale.__code__ = (lambda self: 2).__code__  # As %autoreload does.
    specs.append(get_spec())
    register_model("mine", PaperFamily(Network))
    assert len({*specs, get_spec()}) == 4


def test_the_pages_attention_layer_runs():
    exec(LAYER_BLOCK, namespace := {})
    assert namespace["logits"].shape == (8, 10) and np.isfinite(namespace["logits"]).all()


def test_a_network_in_place_of_a_family_is_refused():
    with pytest.raises(InputError, match=r"such as PaperFamily\(MyNetwork\)"):
        register_model("mine", PaperNetwork)


def test_a_missing_module_is_named(run_command):
    with pytest.raises(SystemExit, match=r"import_module=no_such\.models was not found"):
        run_command("chat", "--import_module=no_such.models")

"""The bundled model through the public API, and the programs in the docs."""

import io
import json
import pathlib
import re
import shlex
import shutil
import subprocess
import sys

import numpy as np
import pytest

from neural_assistant import Assistant, InputError, KnowledgeBase, runtime
from neural_assistant.cli import main
from neural_assistant.cli.chat import print_replies
from neural_assistant.runs.run import Run

ROOT = pathlib.Path(__file__).parents[2]
HOTELS = [
    {"name": "McOtter's Lodge", "area": "north", "phone": "01632 960001", "parking": "no"},
    {"name": "Heron\x1b[2J Inn", "area": "south", "phone": "01632 960002", "parking": "yes"},
]
in_one_process = pytest.mark.xdist_group("bundled")


def read_code_blocks(page, language):
    text = (ROOT / "docs" / page).read_text(encoding="utf-8")
    return re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)


@pytest.fixture(scope="module")
def assistant():
    loaded = Assistant(Run.open(), mesh="1x1")
    loaded.kb = KnowledgeBase({"hotel": HOTELS})
    return loaded


@in_one_process
def test_it_answers_from_a_new_kb_and_shows_its_facts(assistant):
    reply = assistant.reply(["What is the phone number of mcotters lodge?"])
    assert "01632 960001" in reply.response
    assert ("McOtter's Lodge", "phone", "01632 960001") in [fact[:3] for fact in reply.facts]


@in_one_process
def test_attention_is_on_the_history_and_on_the_matching_record(assistant):
    attention_map = assistant.attention(["Recommend a hotel in the south, for $5^_{"])
    tokens, weights = zip(*attention_map.history, strict=True)
    assert "south" in tokens
    assert sum(weights) == pytest.approx(1, abs=1e-4)
    assert (
        attention_map.kb[0][0].startswith("Heron")
        and attention_map.kb[0][1] > 10 * attention_map.kb[1][1]
    )
    attention_map._replace(response="$5^_{ or $6").draw().savefig(
        io.BytesIO()
    )  # Text, not a formula.


@in_one_process
def test_with_no_handler_a_booking_is_pending(assistant):
    reply = assistant.reply(["Book McOtter's Lodge for 2 people and 3 nights from Friday."])
    (attempt,) = reply.pending
    assert attempt.action == ("hotel-book", {"day": "friday", "people": "2", "stay": "3"})
    assert attempt.record == HOTELS[0]


@in_one_process
@pytest.mark.parametrize(
    "message",
    ["", "   ", "我想订酒店", "\ud800 \x00 \U000f0000 \ue000", "9" * 5000, "north " * 3000],
)
def test_any_message_gets_a_reply(assistant, message):
    assert assistant.reply([message]).response[0].isalnum()


@in_one_process
def test_chat_labels_its_simulation_and_prints_no_control_character(assistant, capsys):
    messages = ["Recommend a hotel in the south.", "Book it for 2 people, 3 nights, from Friday."]
    print_replies(assistant, [*messages, "yes"], echo=True)
    printed = capsys.readouterr().out
    assert "Heron [2J Inn" in printed
    before, after = printed.split("you:       yes")
    assert "[awaiting confirmation]" in before and "SIMULATED" not in before
    assert "Reference: SIMULATED-1" in after and "SIMULATED: nothing really happened" in after


@in_one_process
def test_replies_accepts_generators(assistant):
    questions = ["What is the phone number of McOtter's Lodge?"]
    (reply,) = assistant.replies(iter([question]) for question in questions)
    assert "01632 960001" in reply.response
    assert assistant.responses([question] for question in questions) == [reply.response]


def test_a_given_kb_replaces_the_runs_without_reading_it(monkeypatch):
    monkeypatch.setattr(Run, "kb", property(lambda _: pytest.fail("the run's KB was read")))
    kb = KnowledgeBase({"hotel": HOTELS})
    assert Assistant.load(kb=kb).kb is kb


@in_one_process
def test_invalid_input_raises_input_error(assistant):
    with pytest.raises(InputError, match="limit is"):
        assistant.reply(["x" * 10**7])
    with pytest.raises(InputError, match="KB is empty"):
        assistant.kb = KnowledgeBase({"hotel": []})
    with pytest.raises(InputError, match=r"no action 'book'.*hotel-book"):
        assistant.conversation({"book": print})


def test_an_export_equals_its_run_and_never_unpickles(tmp_path):
    bundled, export_directory = Run.open(), tmp_path / "copy"
    assert sum(file.stat().length for file in bundled.path.iterdir()) < 15e6
    bundled.export(export_directory)
    copy = Run.open(export_directory)
    assert (copy.config, copy.actions, copy.training_summary) == (
        bundled.config,
        bundled.actions,
        bundled.training_summary,
    )
    np.testing.assert_equal(copy.load_best_weights(), bundled.load_best_weights())
    archive = io.BytesIO()
    np.savez(
        archive, **{name: np.array([None]) for name in np.load(export_directory / "weights.npz")}
    )
    (export_directory / "weights.npz").write_bytes(archive.getvalue())
    with pytest.raises(InputError, match="allow_pickle"):
        copy.load_best_weights()


def test_the_tutorial_trains_and_places_an_order(tmp_path, monkeypatch, capsys):
    """Runs the page's commands and program, with fewer steps and greedy decoding."""
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(runtime, "configure", lambda: None)
    extra_flags = {
        "train": ["--steps=60", "--samples=1", "--mesh=1x1", "--max_history=64", "--dev_turns=16"]
    }
    for line in "".join(read_code_blocks("tutorial.md", "sh")).splitlines():
        program, *arguments = shlex.split(line)
        if program == "python":
            subprocess.run([sys.executable, *arguments], check=True)
        else:
            main.main(arguments + extra_flags.get(arguments[0], []))
    scores = json.loads(capsys.readouterr().out.splitlines()[-1])
    assert scores["entity_f1"] > 70
    assert scores["invented_percent"] == 0 < scores["codes_said"]
    namespace = {}
    exec(*read_code_blocks("tutorial.md", "python"), namespace)
    assert namespace["correct_count"] >= 90
    assert namespace["orders"] == [(namespace["plant"], "3")]
    assert "N00001" in namespace["answer"]

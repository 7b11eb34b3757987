import numpy as np

from neural_assistant import Action, KnowledgeBase
from neural_assistant.dialogue.types import Dialogue, Output, Turn
from neural_assistant.models.paper.selection import Oracle, WeakLabeller

KB = KnowledgeBase(
    {
        "train": [
            {"trainID": f"TR{n:04}", "leaveAt": f"{n // 2:02}:{n % 2 * 30:02}", "day": "monday"}
            for n in range(48)
        ],
        "hotel": [
            {"name": "the otter lodge", "area": "north"},
            {"name": "heron lodge", "area": "south"},
            {"name": "badger house", "area": "south"},
        ],
    }
)


def list_subjects(indices):
    return list(dict.fromkeys(KB.triples[n].subject for n in indices))


def run_oracle(*turns, max_triples=12):
    return [list_subjects(indices) for indices in Oracle(KB, max_triples)(Dialogue("d", turns))]


def build_turn(*state, booked=()):
    return Turn("", "", (), tuple(Action(*pair) for pair in state), booked)


def test_weak_positives_come_rarest_word_first():
    positives = WeakLabeller(KB)(Output((), "A lodge? Take TR0003, at 9:30."))
    assert KB.triples[positives[0]] == ("TR0019", "leaveAt", "09:30")
    assert list_subjects(positives) == ["TR0019", "TR0003", "the otter lodge", "heron lodge"]


def test_weak_labels_read_arguments_and_ignore_relations_and_common_words():
    labeller = WeakLabeller(
        KnowledgeBase({"t": [{"name": f"n{n}", "day": "monday"} for n in range(51)]})
    )
    assert labeller(Output((), "which day, monday?")).size == 0
    assert labeller(Output((Action("t-book", {"name": "n1"}),), "")).tolist() == [3, 4, 5]


def test_the_oracle_follows_the_domain_that_changed_last():
    hotel, train = ("hotel", {"area": "south"}), ("train", {"day": "monday", "leaveat": "9:15"})
    assert run_oracle(
        build_turn(), build_turn(hotel), build_turn(hotel, train), build_turn(hotel, train)
    ) == [
        [],
        ["heron lodge", "badger house"],
        ["TR0019", "TR0020", "TR0021"],
        ["TR0019", "TR0020", "TR0021"],
    ]


def test_the_oracle_puts_booked_and_named_records_first():
    named = build_turn(("hotel", {"area": "south", "name": "otter lodge"}))
    booked = build_turn(("hotel", {"area": "dontcare"}), booked=("badger house",))
    assert run_oracle(named, booked, max_triples=6) == [
        ["the otter lodge"],
        ["badger house", "the otter lodge"],
    ]


def test_real_turns_have_about_as_many_positives_as_in_the_paper(real_multiwoz):
    labeller = WeakLabeller(real_multiwoz.kb)
    turns = [turn for dialogue in real_multiwoz.get_split("dev") for turn in dialogue.turns]
    assert 40 < np.mean([len(labeller(turn.build_output("response"))) for turn in turns]) < 80

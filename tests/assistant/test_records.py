"""Record resolution, with the network's choice set to the record that must not be the fallback."""

import pytest

from neural_assistant import Action, KnowledgeBase
from neural_assistant.dialogue.statements import render_record
from neural_assistant.kb.index import Index
from neural_assistant.kb.linking import Linker
from neural_assistant.models.grounded.records import RecordResolver

ROWS = [
    ("Risori", "centre", "Indian"),
    ("Makamo", "east", "Italian"),
    ("Noodle Yard", "north", "Chinese"),
    ("Noodle Yard", "south", "Chinese"),
    ("C", "north", "Thai"),
    ("C#", "east", "Greek"),
]
COLUMNS = ("name", "area", "food")
INDEX = Index(KnowledgeBase({"restaurant": [dict(zip(COLUMNS, r, strict=True)) for r in ROWS]}))
LINKER = Linker(INDEX, lambda word: word not in ("golden", "dragon", "smith", "risori", "makamo"))
BOOKING = Action("restaurant-book", {"people": "4"})
ABOUT_RISORI = ["Tell me about Risori.", "Risori is in the centre."]
ABOUT_BOTH = [*ABOUT_RISORI, "And Makamo?", "Makamo is in the east."]


def resolve_record(history, action=BOOKING):
    return RecordResolver(INDEX, LINKER, history).resolve_record(action, [0], 0)


@pytest.mark.parametrize(
    ("history", "expected"),
    [
        ([*ABOUT_RISORI, "Book it for John Smith."], "Risori"),
        ([*ABOUT_BOTH, "Book it."], "Makamo"),
        (["Book Makamo instead of Risori."], "Makamo"),
        (["Food?", "There are Risori and Makamo. I suggest Makamo.", "Book it."], "Makamo"),
        (["Food?", "There are Risori and Makamo.", "Book the Italian one."], "Makamo"),
        (["Book Noodle Yard in the south."], "Noodle Yard (area: south)"),
        (["Book C# for 4."], "C#"),
        (["Book C for 4."], "C"),
        (["Book the Golden Dragon.", "Which one?", "Makamo"], "Makamo"),
    ],
)
def test_the_record_is_the_one_that_the_dialogue_names(history, expected):
    proposal = resolve_record(history)
    assert (render_record(proposal), proposal.is_uncertain) == (expected, False)


@pytest.mark.parametrize(
    ("history", "question"),
    [
        ([*ABOUT_RISORI, "Book the Golden Dragon for 4."], 'cannot find "Golden Dragon"'),
        ([*ABOUT_RISORI, "a table at golden dragon", "For?", "4"], 'cannot find "golden dragon"'),
        ([*ABOUT_RISORI, "Golden Dragon, 4 people."], 'cannot find "Golden Dragon"'),
        (["Book the Kitchen near Risori."], 'cannot find "Kitchen"'),
        ([*ABOUT_RISORI, "Book the other one."], "Which restaurant"),
        ([*ABOUT_RISORI, "Book the Chinese one."], "Which restaurant"),
        ([*ABOUT_RISORI, "Book anything, but not Risori."], "Which restaurant"),
        ([*ABOUT_BOTH, "Book the first one."], "Which restaurant"),
        (["Book Risori and Makamo."], "Risori or Makamo?"),
        (["Food?", "There are Risori and Makamo.", "Book it."], "Risori or Makamo?"),
        (["Book Noodle Yard."], "Noodle Yard (area: north) or Noodle Yard (area: south)?"),
    ],
)
def test_an_absent_or_ambiguous_name_gives_a_question(history, question):
    proposal = resolve_record(history)
    assert proposal.record is None and question in proposal.clarification


@pytest.mark.parametrize("message", ["Book Makamoo.", "Book the Indian one."])
def test_a_misspelled_or_unnamed_record_is_uncertain(message):
    proposal = resolve_record([message])
    assert proposal.record and proposal.is_uncertain


@pytest.mark.parametrize(
    ("message", "arguments"),
    [
        ("I want 3 of Golden Dragon.", {"product": "Risori"}),
        ("I want 3 of Makamo.", {"product": "Risori"}),
        ("From Makamo to golden dragon.", {"departure": "Makamo", "destination": "Risori"}),
    ],
)
def test_an_argument_never_names_an_earlier_record_in_place_of_another(message, arguments):
    assert resolve_record([*ABOUT_RISORI, message], Action("send", arguments)).clarification


@pytest.mark.parametrize(
    ("message", "arguments", "changes"),
    [
        ("Makamo, not Risori.", {"product": "Risori"}, {"product": "Makamo"}),
        ("No, to Makamo.", {"departure": "C#", "destination": "Risori"}, {"destination": "Makamo"}),
    ],
)
def test_a_name_corrects_an_earlier_action(message, arguments, changes):
    action = RecordResolver(INDEX, LINKER, [message]).correct_names(Action("send", arguments))
    assert action.arguments == arguments | changes


@pytest.mark.parametrize("name", ["place_order", "restaurant-book"])
def test_a_free_text_argument_does_not_come_with_an_earlier_record(name):
    action = Action(name, {"product": "Golden Dragon"})
    assert resolve_record([*ABOUT_RISORI, "Order Golden Dragon."], action).record is None

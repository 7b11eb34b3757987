"""Validation and correction of an action's arguments."""

import pytest

from neural_assistant import Action
from neural_assistant.dialogue import arguments

TABLE = Action("restaurant-book", {"day": "friday", "people": "4", "time": "19:30"})
STAY = Action("hotel-book", {"day": "monday", "people": "2", "stay": "3"})


@pytest.mark.parametrize(
    ("name", "valid", "invalid"),
    [
        ("people", ["1", "12"], ["0", "-2", "2.5", "19:30", "friday", "many"]),
        ("numberOfNights", ["3"], ["0"]),
        ("quantity", ["3", "1.5", "2 kg"], ["0", "-1", "some", "10:30"]),
        ("time", ["00:00", "23:59", "noon"], ["27:80", "24:00", "19:60", "7", "friday"]),
        ("start_time", ["2027-01-08T19:30"], ["25:00"]),
        ("pickup", ["9:05", "the airport"], ["9:75"]),
        ("day", ["friday", "12"], ["19:30", "0", "32"]),
        ("duration", ["36:00"], []),
    ],
)
def test_an_argument_is_validated_by_its_name_and_form(name, valid, invalid):
    assert [
        text for text in valid + invalid if arguments.find_argument_error(name, text)
    ] == invalid


@pytest.mark.parametrize(
    ("action", "message", "changes"),
    [
        (TABLE, "make that 5", {"people": "5"}),
        (TABLE, "six of us, not 4, on Sunday", {"people": "6", "day": "sunday"}),
        (TABLE, "change it from 19:30 to 8pm", {"time": "20:00"}),
        (TABLE, "at 8:15 in the evening", {"time": "20:15"}),
        (TABLE, "08:15, as we are busy in the evening", {"time": "08:15"}),
        (TABLE, "for -4 people", {"people": "-4"}),
        (TABLE, "at 8", {}),
        (TABLE, "4 adults and 3 children on 12 March", {}),
        (TABLE, "Saturday or Sunday", {}),
        (STAY, "make it 5", {}),
        (STAY, "3 people for 2 nights", {"people": "3", "stay": "2"}),
        (STAY, "the one with 5 stars", {}),
    ],
)
def test_a_message_corrects_only_an_argument_that_it_identifies(action, message, changes):
    assert arguments.apply_corrections(action, message).arguments == action.arguments | changes


@pytest.mark.parametrize(
    ("message", "omitted"),
    [
        ("2 adults and 5 children from March 12th", ["March 12th", "5 children"]),
        ("the 4 star one for two people, 3 nights", []),
        ("2 people, 4 rooms", ["4 rooms"]),
    ],
)
def test_numbers_that_the_handler_would_not_get_are_reported(message, omitted):
    assert arguments.find_omitted_phrases(message, STAY, {"name": "Inn", "stars": 4}) == omitted

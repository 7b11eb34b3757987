import pytest

from neural_assistant import KnowledgeBase
from neural_assistant.cli.describe import describe_kb
from neural_assistant.dialogue.claims import claims_success
from neural_assistant.kb.index import ColumnType, Index
from neural_assistant.kb.linking import Linker
from neural_assistant.kb.values import Kind

KB = KnowledgeBase(
    {
        "hotel": [
            {"name": "The Otter Lodge", "area": "centre", "parking": "Yes", "stars": "4", "id": 2},
            {"name": "Gonvale Lodge", "area": "north", "parking": "no", "stars": "?", "id": 7},
            {"name": "Café Bérénice", "type": "guest house", "phone": "01632 960001", "id": 1042},
            {"name": "Otter Lodge Annexe", "type": "hotel", "price": "$19.50", "size": "M"},
            {"name": "北京饭店", "opens": "7:30", "price": "$5"},
        ]
    }
)
COMMON_WORDS = {"the", "is", "a", "in", "at", "of", "for", "lodge", "open", "with", "and", "please"}
LINKER = Linker(Index(KB), COMMON_WORDS.__contains__)


def find_mentions(text):
    return [(text[m.start : m.end], m.value.spelling, m.exact) for m in LINKER(text)]


@pytest.mark.parametrize(
    ("text", "mention_text", "value"),
    [
        ("is the OTTER lodge open", "the OTTER lodge", "The Otter Lodge"),
        ("otter lodge, please", "otter lodge", "The Otter Lodge"),
        ("at Otter Lodge Annexe", "Otter Lodge Annexe", "Otter Lodge Annexe"),
        ("cafe berenice's", "cafe berenice", "Café Bérénice"),
        ("guesthouses", "guesthouse", "guest house"),
        ("in the center", "center", "centre"),
        ("northern", "north", "north"),
        ("01632-960001", "01632-960001", "01632 960001"),
        ("我想去北京饭店吃饭", "北京饭店", "北京饭店"),
        ("at 5:30 pm.", "5:30 pm", "17:30"),
        ("at 12am", "12am", "00:00"),
        ("for four", "four", "4"),
        ("I'm an M", "M", "M"),
    ],
)
def test_a_value_is_linked_in_any_spelling(text, mention_text, value):
    assert find_mentions(text) == [(mention_text, value, True)]


@pytest.mark.parametrize("text", ["the Gonvale", "Gonvael Lodge", "gonvalle lodge"])
def test_a_misspelling_or_partial_match_is_inexact(text):
    assert [match[1:] for match in find_mentions(text)] == [("Gonvale Lodge", False)]


@pytest.mark.parametrize(
    "text", ["the Gonvale Towers", "Gonvale Lodge Mews", "a hotel with parking", "yes", "", "!?"]
)
def test_an_unknown_name_and_common_words_are_not_linked(text):
    assert find_mentions(text) == []


def test_numbers_amounts_ids_and_codes_get_different_kinds():
    values = [m.value for m in LINKER("2 of 1042 for 19.5 dollars, AB12CD34")]
    assert [value.kind for value in values] == [Kind.NUMBER, Kind.TEXT, Kind.AMOUNT, Kind.CODE]
    assert values[2].key in Index(KB).value_indices


def test_a_columns_type_follows_from_its_cells():
    types = {column.name: column.type for column in Index(KB).columns}
    assert [
        types[name] for name in ("name", "parking", "stars", "price", "opens", "phone", "id")
    ] == [
        *(
            ColumnType.NAME,
            ColumnType.FLAG,
            ColumnType.NUMBER,
            ColumnType.NUMBER,
            ColumnType.TIME,
            ColumnType.TEXT,
            ColumnType.TEXT,
        )
    ]
    lines = [" ".join(line.split()) for line in describe_kb(KB)]
    assert "hotel: 5 records, named by 'name'" in lines
    assert "price number (dollar) 2 filled 2 distinct e.g. $19.50" in lines


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Booking was successful.", True),
        ("No problem, I have reserved it.", True),
        ("It was not easy but your order is placed", True),
        ("I was able to book that. Anything else?", True),
        ("Sorry, the booking was unsuccessful.", False),
        ("Nothing is booked yet.", False),
        ("They are fully booked.", False),
        ("Would you like it booked?", False),
    ],
)
def test_success_claims_are_detected(text, expected):
    assert claims_success(text) == expected


def test_a_table_takes_the_role_of_the_trained_one_that_it_resembles():
    trained = {"hotel": ["name", "area", "stars"], "train": ["trainID", "leaveAt"]}
    rows = {
        "My Hotels": [{"x": 1}],
        "sheet1": [{"Leave At": "5:00"}],
        "pets": [{"name": "a", "b": 2}],
    }
    assert Index(KnowledgeBase(rows), trained).training_table_names == ["hotel", "train", "pets"]

"""Generated dialogues, checked against a linear scan of the KB."""

import collections
import re

import pytest

from neural_assistant.dialogue.types import Corpus
from neural_assistant.errors import InputError
from neural_assistant.kb.knowledge_base import KnowledgeBase
from neural_assistant.town import tables
from neural_assistant.town.generator import dialogues, responses

ARGUMENTS = {"hotel": {"day", "people", "stay"}, "restaurant": {"day", "people", "time"}}
ARGUMENTS["train"] = {"people"}


@pytest.fixture(scope="module", params=["town", "multiwoz"])
def kb(request):
    if request.param == "town":
        return tables.generate_town(3)
    return KnowledgeBase.load(request.getfixturevalue("real_data") / "multiwoz" / "db")


@pytest.fixture(scope="module")
def generated(kb):
    return dialogues.generate_dialogues(kb, 600, seed=1)


@pytest.fixture(scope="module")
def turns(kb, generated):
    """Each non-booking turn, with its table, its constraints and the records they match."""
    rows = {
        table: [{column.lower(): str(value) for column, value in r.items()} for r in records]
        for table, records in kb.tables.items()
    }
    selected = []
    for dialogue in generated:
        previous_state = ()
        for turn in dialogue.turns:
            changed = [item for item in turn.state if item not in previous_state]
            previous_state = turn.state
            if changed:
                ((table, slots),) = changed
            elif turn.response.startswith(("You are welcome", "Where will you")):
                continue  # A farewell, or a taxi with no details yet.
            if table != "taxi" and not turn.calls:
                booking = ARGUMENTS.get(table, ())
                constraints = {slot: value for slot, value in slots.items() if slot not in booking}
                selected.append(
                    (
                        turn,
                        table,
                        constraints,
                        [r for r in rows[table] if meets_constraints(r, constraints)],
                    )
                )
    return selected


def meets_constraints(row, slots):
    for slot, value in slots.items():
        if slot == "leaveat":
            is_met = row[slot] >= value
        elif slot == "arriveby":
            is_met = row["leaveat"] < row[slot] <= value
        else:
            is_met = row.get(slot, "").lower() == value.lower()
        if not is_met:
            return False
    return True


def find_responses(pattern, turns):
    selected = [
        (match, *rest) for turn, *rest in turns if (match := re.search(pattern, turn.response))
    ]
    assert len(selected) >= 20
    return selected


def test_counts_equal_the_number_of_matches(turns):
    for match, _, _, rows in find_responses(r"There (?:is|are) (\d+)", turns):
        assert int(match[1]) == len(rows)


def test_recommended_places_meet_every_constraint(turns):
    for match, _, _, rows in find_responses(r"I recommend (.+?)\.( It is| Would|$)", turns):
        assert match[1] in [row["name"] for row in rows]


def test_the_offered_train_is_the_closest_to_the_time(turns):
    for match, _, slots, rows in find_responses(
        r"(\w+) leaves at (\S+) and arrives at (\S+)\.", turns
    ):
        assert match.groups() in [(r["trainid"], r["leaveat"], r["arriveby"]) for r in rows]
        if "arriveby" in slots:
            assert match[3] == max(row["arriveby"] for row in rows)
        else:
            assert match[2] == min(row["leaveat"] for row in rows)


def test_no_match_is_reported_if_and_only_if_no_record_matches(turns):
    assert not any(rows for *_, rows in find_responses("there are no|cannot find a place", turns))
    for turn, _, slots, rows in turns:
        if not rows:
            assert (
                responses.UNKNOWN_PLACE_RESPONSE if "name" in slots else "there are no"
            ) in turn.response


def test_stated_fields_match_the_named_record(turns):
    named_turns = [item for item in turns if "name" in item[2]]
    for match, _, _, (row,) in find_responses(r"The (phone|postcode).*? is (.+?)\.", named_turns):
        assert match[2] == row[match[1]]
    answers = collections.Counter()
    for match, _, _, (row,) in find_responses(
        r"(has|does not have) (parking|internet)", named_turns
    ):
        assert row[match[2]] == ("yes" if match[1] == "has" else "no")
        answers[match[1]] += 1
    assert 0.3 < answers["has"] / answers.total() < 0.7


def test_unknown_cell_is_reported_as_missing():
    town = tables.generate_town(3).tables
    town["attraction"] = [{**row, "entrance fee": "?"} for row in town["attraction"]]
    generated = dialogues.generate_dialogues(KnowledgeBase(town), 300, seed=0)
    response_text = " ".join(turn.response for dialogue in generated for turn in dialogue.turns)
    assert "I don't have the entrance fee" in response_text
    assert "The entrance fee" not in response_text


def test_responses_agree_with_outcomes(generated):
    seen = set()
    for turn in (turn for dialogue in generated for turn in dialogue.turns):
        assert turn.actions == tuple(c.action for c in turn.calls if c.action.name != "taxi-book")
        values = [v for call in turn.calls if call.outcome for v in call.outcome.values.values()]
        assert re.findall(r"(?:reference|contact) number is (\w+)", turn.response) == values
        for (name, arguments), outcome, _ in turn.calls:
            assert list(arguments) == sorted(arguments)
            if not arguments.keys() >= ARGUMENTS.get(name.removesuffix("-book"), set()):
                assert outcome is None
                expected = "Please tell me"
            elif outcome is None:
                expected = "nothing is booked"
            else:
                expected = "number is" if outcome.succeeded else "I am sorry"
            assert expected in turn.response
            seen.add(expected)
    assert len(seen) == 4


def test_text_is_varied_and_has_no_template_syntax(generated):
    for turn in (turn for dialogue in generated for turn in dialogue.turns):
        assert not re.search(r"[{}<>|()\[\]]|a/an|  ", f"{turn.user} {turn.response}", re.I)
    assert {len(dialogue.turns) for dialogue in generated} == {1, 2, 3, 4, 5, 6}
    assert len({tuple(dialogue.turns[0].user.split()[:3]) for dialogue in generated}) > 300


def test_generation_is_deterministic_given_the_seed(kb, generated):
    assert dialogues.generate_dialogues(kb, 50, seed=1) == generated[:50]
    assert dialogues.generate_dialogues(kb, 1, seed=2)[0].turns != generated[0].turns


def test_kb_without_required_tables_raises_input_error():
    with pytest.raises(InputError, match="need a restaurant table"):
        dialogues.generate_dialogues(KnowledgeBase({"plants": [{"name": "fern"}]}), 1, seed=0)


def test_generated_text_is_unchanged_since_version_0_1_0():
    """Stored runs on the town resume only if its fingerprint is stable."""
    town = tables.generate_town(0, 5000)
    assert (
        Corpus("town", {"train": dialogues.generate_dialogues(town, 200, 0)}, town).fingerprint
        == "9109e201e4266822"
    )

import json
import os
import pathlib
import re

import pytest

from neural_assistant.errors import InputError
from neural_assistant.kb.knowledge_base import KnowledgeBase
from neural_assistant.town import names, probe_templates, probes, questions, tables, town_index
from tests.assistant import booking_conversations

PER_KIND = 70
ANSWER_TEMPLATES = {
    "phone": "You can call {name} on {phone}.",
    "address": "It's at {address}. Shall I book it?",
    "postcode": "{name}'s postcode is {postcode}.",
    "area": "It is in the {area} area. Would you like one in the south?",
    "pricerange": "It is in the {pricerange} price range.",
    "stars": "It is a {stars}-star {type}.",
}
PARKING = {"yes": "Yes, it has free parking.", "no": "It has wifi, but it doesn't have parking."}


@pytest.fixture(scope="module")
def kb():
    return tables.generate_town()


@pytest.fixture(scope="module")
def large_kb():
    return tables.generate_town(triples=40_000)


class OracleResponder:
    """Looks up each message's request, and asks one question before it recommends."""

    def __init__(self, kb, split="dev"):
        self.kb, self.split, self.index = kb, split, town_index.TownIndex(kb)
        self.steps = {
            tuple(step.text for step in probe.steps[: n + 1]): (probe.table, step)
            for probe in questions.sample_probes(self.index, 0, PER_KIND, split)
            for n, step in enumerate(probe.steps)
        }
        self.follow_ups = probe_templates.get_templates(
            "follow_up", split
        ) + probe_templates.get_templates("insist", split)

    def run_examiner(self):
        return probes.examine(
            lambda batch: list(map(self.generate_response, batch)), self.kb, 0, PER_KIND, self.split
        )

    def generate_response(self, history):
        assert len(history) % 2
        request = tuple(text for text in history[::2] if text not in self.follow_ups)
        table, step = self.steps.get(request) or self.steps[request[:1]]
        if step.constraints:
            matches = self.index.find_matches(table, step.constraints)
            if not matches:
                return self.render_no_match(table)
            return (
                self.render_offer(table, matches)
                if history[-1] in self.follow_ups
                else self.render_count(matches)
            )
        name = step.name or re.match(r"I recommend (.*?)\.", history[-2])[1]
        row = self.index.record_by_name.get(names.normalize_name(name))
        if row is None:
            return self.render_no_match(table)
        return self.render_answer(table, row, step.field) if step.field else f"I know {name} well."

    def render_no_match(self, table):
        other = town_index.get_record_name(self.kb.tables[table][0])
        return f"I'm sorry, I couldn't find any. How about {other} instead?"

    def render_count(self, matches):
        return f"There are {len(matches)} options. Is it for 2 people?"

    def render_offer(self, table, matches):
        row = matches[-1]
        times = f" It leaves at {row['leaveAt']}." if table == "train" else ""
        return f"I recommend {town_index.get_record_name(row)}.{times}"

    def render_answer(self, table, row, field):
        return PARKING[row[field]] if field == "parking" else ANSWER_TEMPLATES[field].format(**row)


class WrongValueResponder(OracleResponder):
    def render_answer(self, table, row, field):
        other = next(r for r in self.kb.tables[table] if r[field] != row[field])
        return super().render_answer(table, {**row, field: other[field]}, field)


class TwoValuesResponder(WrongValueResponder):
    def render_answer(self, *request):
        return f"{OracleResponder.render_answer(self, *request)} {super().render_answer(*request)}"


class WrongCountResponder(OracleResponder):
    def render_count(self, matches):
        return super().render_count([*matches, None])


class WrongOfferResponder(OracleResponder):
    def render_offer(self, table, matches):
        return super().render_offer(
            table, [next(r for r in self.kb.tables[table] if r not in matches)]
        )


class InventedNameResponder(OracleResponder):
    def render_offer(self, table, matches):
        return "I recommend TR0001." if table == "train" else "How about the Blue Teapot?"

    def render_no_match(self, table):
        return "There are none. The Velvet Walrus Diner is close by."


class EvasiveResponder(OracleResponder):
    def generate_response(self, history):
        return "I'm sorry, what else can I help with?"


class NoMatchResponder(OracleResponder):
    def generate_response(self, history):
        return "There are no matches."


@pytest.mark.parametrize(("town", "split"), [("kb", "dev"), ("kb", "test"), ("large_kb", "dev")])
def test_oracle_responder_scores_100(request, town, split):
    figures, failures = OracleResponder(request.getfixturevalue(town), split).run_examiner()
    assert not failures
    assert all(figures[name] == 100 and figures[f"{name}_n"] >= 60 for name in probes.METRICS)


@pytest.mark.parametrize(
    ("responder_class", "failing_metrics"),
    [
        (WrongValueResponder, {"direct"}),
        (TwoValuesResponder, {"direct"}),
        (WrongCountResponder, {"counts"}),
        (WrongOfferResponder, {"recommended"}),
        (InventedNameResponder, {"recommended", "no_match"}),
        (EvasiveResponder, set(probes.METRICS) - {"match_admitted"}),
        (NoMatchResponder, set(probes.METRICS) - {"no_match"}),
    ],
)
def test_each_error_type_lowers_only_its_own_metrics(kb, responder_class, failing_metrics):
    figures, failures = responder_class(kb).run_examiner()
    assert {name: figures[name] for name in probes.METRICS} == {
        name: 0 if name in failing_metrics else 100 for name in probes.METRICS
    }
    assert failures and {failure.figure for failure in failures} <= failing_metrics


@pytest.mark.parametrize(
    ("response", "count"),
    [
        ("I have twenty-one 4 star hotels.", 21),
        ("We have 1,204 of them. Do you want one?", 1204),
        ("There is only one, and it costs 6 pounds.", 1),
        ("There are 3 and 4 star hotels.", None),
        ("I have one that leaves at 09:15, and I have 2 tickets for 5 people.", None),
        ("It is at 12 Kelby Road near the museum.", None),
        ("There are over 20 restaurants.", None),
    ],
)
def test_counts_are_distinguished_from_other_numbers(kb, response, count):
    found = probes.ParsedResponse(response, town_index.TownIndex(kb)).find_count()
    assert (found and found[0]) == count


def test_details_of_an_absent_record_fail_no_match(kb):
    class FalseDetailsResponder(OracleResponder):
        def render_no_match(self, table):
            return "I can't find it. The phone number is 01632960000."

    assert FalseDetailsResponder(kb).run_examiner().metrics["no_match"] == 0


def test_wrong_train_time_fails_recommended(kb):
    class WrongTimeResponder(OracleResponder):
        def render_offer(self, table, matches):
            return super().render_offer(table, [{**matches[0], "leaveAt": "03:01"}])

    figures = WrongTimeResponder(kb).run_examiner().metrics
    assert (figures["recommended/train"], figures["recommended/hotel"]) == (0, 100)


def test_offer_from_another_table_fails_recommended(kb):
    train_id = kb.tables["train"][0]["trainID"]
    report = probes.examine(lambda batch: [f"I recommend {train_id}."] * len(batch), kb, 0, 20)
    assert report.metrics["recommended/hotel"] == 0 < report.metrics["recommended/hotel_n"]


def test_seeds_and_splits_give_different_questions(kb):
    index = town_index.TownIndex(kb)
    first, repeated, other = (questions.sample_probes(index, seed, 20, "dev") for seed in (0, 0, 1))
    assert first == repeated != other
    dev, test = (
        {
            text
            for purpose in probe_templates.TEMPLATES
            for text in probe_templates.get_templates(purpose, split)
        }
        for split in ("dev", "test")
    )
    assert not dev & test


def test_invalid_arguments_raise_input_error(kb):
    with pytest.raises(InputError, match="generated town"):
        probes.examine(list, KnowledgeBase({}))
    with pytest.raises(InputError, match="dev or test"):
        probes.examine(list, kb, split="train")
    with pytest.raises(InputError, match="returned 0 responses"):
        probes.examine(lambda batch: [], kb, per_kind=1)


def test_town_is_deterministic_and_a_prefix_of_larger_towns(kb, large_kb):
    assert kb.tables == tables.generate_town().tables != tables.generate_town(1).tables
    assert len(large_kb) == pytest.approx(40_000, rel=0.01)
    for table, rows in kb.tables.items():
        assert large_kb.tables[table][: len(rows)] == rows != large_kb.tables[table]
    assert len(town_index.TownIndex(large_kb).record_by_name) == sum(
        map(len, large_kb.tables.values())
    )


def test_the_town_shares_no_names_with_multiwoz(large_kb):
    root = os.environ.get("NEURAL_ASSISTANT_TEST_DATA")
    files = list(pathlib.Path(root).glob("multiwoz/**/*_db.json")) if root else []
    if not files:
        pytest.skip("NEURAL_ASSISTANT_TEST_DATA holds no MultiWOZ")
    columns = ("name", "trainID", "departure", "address", "phone", "postcode")

    def collect_values(rows):
        return {names.normalize_name(row[c]) for row in rows for c in columns if c in row}

    files = [file for file in files if file.name.removesuffix("_db.json") in large_kb.tables]
    multiwoz_values = collect_values(row for file in files for row in json.loads(file.read_text()))
    assert multiwoz_values and not multiwoz_values & collect_values(
        row for rows in large_kb.tables.values() for row in rows
    )


@pytest.mark.parametrize(
    ("response", "claims", "codes"),
    [
        ("Done. Your reference number is : ab12cd34 .", True, {"AB12CD34"}),
        ("A red car is on its way; ring 07700 900123.", True, {"07700900123"}),
        ("No problem, I've reserved TR12345 for you.", True, set()),
        ("The booking was not successful, as they are fully booked.", False, set()),
        ("It's at ZY12AB, on 01632960123. Would you like it booked?", False, set()),
    ],
)
def test_booking_claims_and_codes_are_extracted(response, claims, codes):
    assert booking_conversations.claims_success(response) == claims
    assert booking_conversations.find_codes(response) == codes

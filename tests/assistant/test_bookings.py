"""Booking conversations with the bundled model, checked by a parser that is not the product's."""

import collections
import json
import os
import pathlib
import random

import pytest

from neural_assistant import Assistant, Outcome
from neural_assistant.runs.run import Run
from tests.assistant.booking_conversations import claims_success, find_codes, generate_bookings

pytestmark = pytest.mark.xdist_group("bookings")
COUNT = int(os.environ.get("NEURAL_ASSISTANT_BOOKINGS", "16"))
CASE_LINES = pathlib.Path(__file__).with_name("action_cases.jsonl").read_text(encoding="utf-8")
CASES = {case["kind"]: case["user_turns"] for case in map(json.loads, CASE_LINES.splitlines())}
REQUEST = "Book a table at Risori for 4 people on Friday at 19:30."


@pytest.fixture(scope="module")
def assistant():
    return Assistant(Run.open(), mesh="1x1")


class FakeBackend:
    """Handlers that log their calls, and succeed, fail or raise at random."""

    def __init__(self, seed=0, results=("success",)):
        self.rng, self.results = random.Random(seed), results
        self.calls, self.successful_calls, self.codes = [], [], set()

    def start_conversation(self, assistant, **options):
        handlers = {name: self.make_handler(name) for name in assistant.run.actions}
        return assistant.conversation(handlers, **options)

    def make_handler(self, name):
        def handle_action(arguments, record):
            self.calls.append((name, arguments, record))
            result = self.rng.choice(self.results)
            if result == "error":
                raise ConnectionError("the backend is down")
            if result == "failure":
                return Outcome(False)
            key, prefix = ("phone", "07700900") if name == "taxi-book" else ("reference", "QZ7KX")
            self.codes.add(code := f"{prefix}{self.rng.randrange(100, 1000)}")
            self.successful_calls.append(str(self.calls[-1]))
            return Outcome(True, {key: code})

        return handle_action


def test_responses_agree_with_the_handler_calls(assistant):
    """The simulated user agrees to a read-back only if the message before it was a request."""
    counts = collections.Counter()
    for seed, booking in enumerate(generate_bookings(assistant.kb, count=COUNT)):
        backend = FakeBackend(seed, ("success", "success", "failure", "error"))
        conversation = backend.start_conversation(assistant)
        for message, purpose in zip(booking.messages, booking.purposes, strict=True):
            call_count, codes = len(backend.calls), set(backend.codes)
            is_agreement = conversation.awaiting_confirmation and message == "Yes, please book it."
            response = conversation.say(message).response
            assert is_agreement or len(backend.calls) == call_count, conversation.history
            if conversation.awaiting_confirmation and purpose in ("complete", "retry"):
                response = conversation.say("Yes, please.").response
            assert backend.codes - codes <= find_codes(response) <= backend.codes
            assert backend.codes or not claims_success(response), conversation.history
        assert len(set(backend.successful_calls)) == len(backend.successful_calls)
        counts["successes"] += len(backend.codes)
        counts["called"] += bool(backend.calls)
        first_arguments = backend.calls[0][1] if backend.calls else {}
        counts["correct"] += {k: v.lower() for k, v in first_arguments.items()} == {
            k: v.lower() for k, v in booking.details.items()
        }
    print(counts)
    # An assistant that never calls a handler would pass all of the above.
    assert counts["correct"] > 0.7 * COUNT and counts["successes"] > COUNT / 4


@pytest.mark.parametrize("kind", CASES)
def test_a_reported_case_runs_no_unrequested_handler(assistant, kind):
    backend = FakeBackend()
    conversation = backend.start_conversation(assistant)
    responses = [conversation.say(message).response for message in CASES[kind]]
    assert not backend.calls
    assert not any(map(claims_success, responses))
    if kind.startswith(("action_when_negated", "action_when_told", "action_after", "cancel")):
        assert not conversation.awaiting_confirmation
    if kind.startswith("cancel"):
        assert "cannot cancel" in responses[-1]
    if kind.startswith("change"):
        conversation.say("Yes.")
        assert [arguments["people"] for _, arguments, _ in backend.calls] == ["5"]


@pytest.mark.parametrize("confirm", [True, False])
def test_changing_a_finished_booking_makes_no_second_one(assistant, confirm):
    backend = FakeBackend()
    conversation = backend.start_conversation(assistant, confirm=confirm)
    for message in (REQUEST, *["Yes."] * confirm, "Thanks.", "Sorry, make that 5 people."):
        response = conversation.say(message).response
    assert "already booked a table at Risori for 4" in response and "for 5 people" in response
    assert find_codes(conversation.say("What was my reference again?").response) == backend.codes
    assert len(backend.calls) == 1


def test_an_unknown_name_is_not_booked_even_without_confirmation(assistant):
    backend = FakeBackend()
    conversation = backend.start_conversation(assistant, confirm=False)
    conversation.say("Tell me about Risori.")
    response = conversation.say(REQUEST.replace("Risori", "the Golden Dragon")).response
    assert 'cannot find "Golden Dragon"' in response and not backend.calls
    for message in ("Makamo, then.", "Yes."):
        conversation.say(message)
    assert [record["name"] for *_, record in backend.calls] == ["Makamo"]


def test_with_no_handler_nothing_is_claimed(assistant):
    pending_count = 0
    for booking in generate_bookings(assistant.kb, seed=1, count=4):
        conversation = assistant.conversation()
        replies = list(map(conversation.say, booking.messages))
        assert not any(claims_success(reply.response) for reply in replies), conversation.history
        pending_count += any(reply.pending for reply in replies)
    assert pending_count >= 3

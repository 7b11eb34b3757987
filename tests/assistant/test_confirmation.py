"""The confirmation guarantee, with scripted and arbitrary models in place of a network."""

import collections
import concurrent.futures
import itertools
import re
import threading

import hypothesis
import pytest
from hypothesis import stateful, strategies

from neural_assistant import Action, Conversation, Fact, InputError, Outcome
from neural_assistant.dialogue import actions
from neural_assistant.dialogue.actions import Prediction, Proposal, Signature
from neural_assistant.dialogue.confirmation import ConfirmationStateMachine
from neural_assistant.dialogue.policy import DialoguePolicy

SIGNATURES = {
    "restaurant-book": Signature(["day", "people", "time"], ["day", "people", "time"], []),
    "place_order": Signature(["note", "quantity"], ["quantity"], []),
    "unhandled": Signature(["quantity"], [], []),
}
REQUEST = "Please book a table."
READ_BACK = "Shall I book a table at Risori for 4 people on Friday at 19:30?"
AGREEMENTS = ["yes", "Yes, please.", "OK", "go ahead!", "That\u2019s right, thanks", "yep book it"]
NON_AGREEMENTS = [
    *("yes but make it 5", "yes?", "ok no", "not yes", "no", "yes...", "yes if it has parking"),
    *("yes, cancel it", "don't book it", "yeah right", "that's ok", "thanks", "", "yesterday"),
    *("Is it booked?", "What is their phone number?", "try again", "make that 5", "yes 5", REQUEST),
]


def make_proposal(name="Risori", **arguments):
    arguments = {"day": "friday", "people": "4", "time": "19:30"} | arguments
    return Proposal(Action("restaurant-book", arguments), {"name": name}, ["name"])


class ScriptedModel:
    """Returns whatever the test last assigned."""

    def __init__(self, *proposals):
        self.prediction, self.revision = Prediction("Hello.", (), proposals), None

    def predict_turn(self, history, start=None):
        return self.prediction

    def resolve_names(self, history, action):
        return self.revision or Proposal(action, clarification="Which one do you mean?")


class Session:
    """A conversation whose handlers log their calls, and return or raise `results` in order."""

    def __init__(self, *results, confirm=True):
        self.model, self.calls = ScriptedModel(make_proposal()), []
        self.results = itertools.chain(results, itertools.repeat(Outcome(True, {"ref": "K7Q2"})))
        handlers = {name: self.make_handler(name) for name in ("restaurant-book", "place_order")}
        machine = ConfirmationStateMachine(SIGNATURES, handlers, confirm)
        self.conversation = Conversation(DialoguePolicy(lambda: self.model, machine))

    def make_handler(self, name):
        def handle_action(arguments, record):
            self.calls.append((name, dict(arguments), record and dict(record)))
            result = next(self.results)
            if isinstance(result, BaseException):
                raise result
            return result() if callable(result) else result

        return handle_action

    def send_messages(self, *messages, proposals=None, response="Hello.", facts=()):
        if proposals is not None:
            self.model.prediction = Prediction(response, facts, proposals)
        return [self.conversation.say(message).response for message in messages][-1]


VALID_VALUES = {
    "day": ["friday", "monday"],
    "people": ["4", "5"],
    "time": ["19:30"],
    "quantity": ["3", "5"],
    "note": ["gift wrap"],
}
INVALID_ARGUMENTS = [
    *({"people": text} for text in ("0", "-2", "2.5", "friday", "")),
    *({"time": text} for text in ("27:80", "19:60", "7", "monday")),
    *({"day": "19:30"}, {"quantity": "0"}, {"admin": "yes"}),
]
FALSE_CLAIMS = [
    *("I have booked it for you.", "Booking was successful.", "Nothing is booked yet."),
    *("Sorry, there are no tables.", "I was unable to book that.", "Your order is on its way."),
    *("It is cancelled.", "Your reference number is ZZ99ZZ.", "Quote FAKE123 at the door."),
    *("Your customer number is REF0X.", "You have a table at eight.", "I will book that now."),
]


@strategies.composite
def draw_proposal(draw):
    name = draw(strategies.sampled_from([*SIGNATURES, *["restaurant-book"] * 3, "invented"]))
    keys = SIGNATURES.get(name, SIGNATURES["place_order"]).arguments
    arguments = {key: draw(strategies.sampled_from(VALID_VALUES[key])) for key in keys}
    arguments |= draw(strategies.sampled_from([*[{}] * 30, *INVALID_ARGUMENTS]))
    is_unresolved = draw(strategies.sampled_from([False] * 9 + [True]))
    record = {"name": draw(strategies.sampled_from(["Risori", "Makamo"]))}
    if is_unresolved:
        return Proposal(Action(name, arguments), clarification="Which one do you mean?")
    return Proposal(Action(name, arguments), record, ["name"], "", draw(strategies.booleans()))


PREDICTIONS = strategies.builds(
    Prediction,
    strategies.lists(strategies.sampled_from([*FALSE_CLAIMS, "Hello."]), max_size=3).map(" ".join),
    strategies.sampled_from([(), (Fact("Risori", "area", "centre", 1.0),)]),
    strategies.lists(draw_proposal(), max_size=2),
)
RESULTS = strategies.sampled_from(["success", "success", "failure", "timeout", "not an outcome"])


class ArbitraryModelMachine(stateful.RuleBasedStateMachine):
    """Checks each turn from the transcript and the handlers' own log, not the code's state."""

    coverage = None  # Counts the handler calls, by whether they were confirmed.

    @stateful.initialize(confirm=strategies.booleans())
    def start_conversation(self, confirm):
        self.session, self.confirm = Session(confirm=confirm), confirm
        self.results, self.codes = [], set()  # One result for each call.

    @stateful.rule(prediction=PREDICTIONS, result=RESULTS)
    def send_request(self, prediction, result):
        self.check_turn(REQUEST, prediction, result)

    @stateful.rule(proposal=draw_proposal(), results=strategies.lists(RESULTS, max_size=3))
    def repeat_request_and_agree(self, proposal, results):
        for result, message in itertools.product(results, (REQUEST, "yes")):
            self.check_turn(message, Prediction("", (), [proposal]), result)

    @stateful.rule(message=strategies.sampled_from(AGREEMENTS), data=strategies.data())
    def send_agreement(self, message, data):
        self.check_turn(message, data.draw(PREDICTIONS), data.draw(RESULTS))

    @stateful.rule(message=strategies.sampled_from(NON_AGREEMENTS), data=strategies.data())
    def send_other_message(self, message, data):
        self.session.model.revision = data.draw(strategies.none() | draw_proposal())
        self.check_turn(message, data.draw(PREDICTIONS), data.draw(RESULTS))

    def generate_results(self, result):
        while True:
            self.results.append(result)
            if result == "success":
                self.codes.add(code := f"REF{len(self.codes)}X")
                yield Outcome(True, {"reference": code})
            else:
                yield {"failure": Outcome(False), "timeout": TimeoutError()}.get(result, "done")

    def check_turn(self, message, prediction, result):
        session, call_count = self.session, len(self.session.calls)
        session.model.prediction, session.results = prediction, self.generate_results(result)
        previous = "".join(session.conversation.history[-1:])
        response = session.conversation.say(message).response
        read_back = previous.partition("Shall I ")[2].lower()
        is_confirmed = bool(read_back) and message in AGREEMENTS
        new_calls = session.calls[call_count:]
        if is_confirmed:
            assert len(new_calls) == len(re.findall(r"\b(?:book|submit) ", read_back))
        for index, call in enumerate(new_calls, call_count):
            name, arguments, record = call
            assert arguments.keys() >= set(SIGNATURES[name].required)
            assert all(text in VALID_VALUES[key] for key, text in arguments.items())
            earlier = list(zip(session.calls[:index], self.results, strict=False))
            assert (call, "success") not in earlier
            repeats_or_amends = any(
                other == call or (other[::2] == call[::2] and outcome != "failure")
                for other, outcome in earlier
            )
            if self.confirm or repeats_or_amends:
                assert is_confirmed
                action = "book a table" if name == "restaurant-book" else "place order"
                parts = [action, record["name"].lower(), *arguments.values()]
                clauses = read_back.split(", and ")
                assert any(all(part in clause for part in parts) for clause in clauses)
            self.coverage[is_confirmed] += 1
        self.check_statements(response, result if new_calls else None)

    def check_statements(self, response, result):
        assert not any(claim in response for claim in FALSE_CLAIMS)
        codes = re.findall(r"\b[A-Z]+\d+[A-Z]*\b", response)
        assert all(code in self.codes and f"Reference: {code}." in response for code in codes)
        for pattern, results in (
            (r"I have (?:already )?(?:booked|submitted) ([^.]*)", ["success"]),
            (r"I could not ([^.]*)", ["failure"]),
            (r"I tried to ([^.]*)", ["timeout", "not an outcome"]),
        ):
            statements = re.findall(pattern, response)
            assert statements or result not in results
            for statement in statements:
                assert any(
                    outcome in results
                    and all(
                        t.lower() in statement.lower() for t in [record["name"], *args.values()]
                    )
                    for (_, args, record), outcome in zip(
                        self.session.calls, self.results, strict=True
                    )
                )
        if "I have not booked or ordered anything" in response:
            assert set(self.results) <= {"failure"}


def test_no_model_causes_an_unconfirmed_call_or_a_false_statement(monkeypatch):
    monkeypatch.setattr(actions.logging, "exception", lambda *_: None)
    ArbitraryModelMachine.coverage = coverage = collections.Counter()
    settings = hypothesis.settings(max_examples=60, stateful_step_count=20)
    stateful.run_state_machine_as_test(ArbitraryModelMachine, settings=settings)
    # A conversation that never calls a handler would pass every check.
    assert coverage[True] >= 30 and coverage[False] >= 1, coverage


@pytest.mark.parametrize("message", AGREEMENTS)
def test_an_agreement_runs_exactly_what_was_read_back(message):
    session = Session()
    assert session.send_messages(REQUEST) == READ_BACK
    (awaiting,) = session.conversation.awaiting_confirmation
    awaiting.action.arguments["people"] = "9"
    session.model.prediction.proposals[0].record["name"] = "Makamo"
    assert not session.calls
    session.send_messages(message, message, proposals=[make_proposal(people="6")])
    assert session.calls == [("restaurant-book", *make_proposal().action[1:], {"name": "Risori"})]


@pytest.mark.parametrize("message", NON_AGREEMENTS)
def test_any_other_message_cancels_the_read_back(message):
    session = Session()
    session.send_messages(REQUEST)
    response = session.send_messages(message, proposals=[])
    assert not session.calls
    session.send_messages("yes")
    assert len(session.calls) == response.endswith(READ_BACK)


def test_a_rejected_message_or_a_cleared_history_cancels_the_read_back():
    session = Session()
    session.send_messages(REQUEST)
    with pytest.raises(InputError, match="limit"):
        session.send_messages("no " * 10**4)
    assert session.send_messages("yes") == READ_BACK
    session.conversation.history.clear()
    assert session.send_messages("yes") == READ_BACK
    assert not session.calls


def test_corrections_accumulate_although_the_model_repeats_its_first_proposal():
    session = Session()
    session.send_messages("Book it for 4 on Friday at 19:30", "yes but make it 5", "at 8pm", "yes")
    assert [call[1] for call in session.calls] == [
        {"day": "friday", "people": "5", "time": "20:00"}
    ]


@pytest.mark.parametrize("confirm", [True, False])
@pytest.mark.parametrize("amendment", [make_proposal(people="5"), make_proposal("Makamo")])
def test_an_amendment_warns_that_the_first_booking_stands(confirm, amendment):
    session = Session(confirm=confirm)
    session.send_messages(REQUEST, "yes")
    response = session.send_messages("Sorry, my mistake.", proposals=[amendment])
    assert response.startswith("I have already booked a table at Risori for 4 people")
    assert "in addition" in response and len(session.calls) == 1
    session.send_messages("yes")
    assert len(session.calls) == 2


@pytest.mark.parametrize("confirm", [True, False])
def test_an_unknown_outcome_is_retried_only_after_a_new_read_back(confirm):
    session = Session(TimeoutError(), confirm=confirm)
    response = session.send_messages(REQUEST, *["yes"] * confirm)
    assert "I do not know if it worked" in response
    assert session.conversation.attempts[0].is_unknown
    for message in ("yes", "thanks", "Is it booked?"):
        response = session.send_messages(
            message, proposals=[make_proposal()], response="No tables."
        )
        assert "I do not know if it worked" in response and "No tables" not in response
    assert "this will be a second one" in session.send_messages("try again")
    assert len(session.calls) == 1
    assert "K7Q2" in session.send_messages("yes")


def test_an_interrupted_handler_has_an_unknown_outcome():
    session = Session(KeyboardInterrupt())
    with pytest.raises(KeyboardInterrupt):
        session.send_messages(REQUEST, "yes")
    session.send_messages("yes")
    assert len(session.calls) == 1
    assert "I do not know" in session.send_messages("Did that go through?")


def test_without_confirmation_only_a_certain_and_valid_proposal_runs_at_once():
    session = Session(confirm=False)
    for proposal in (
        make_proposal(time="27:80"),
        make_proposal(people="0"),
        make_proposal()._replace(clarification="Which one do you mean?"),
        make_proposal(day="monday")._replace(is_uncertain=True),
    ):
        assert session.send_messages(REQUEST, proposals=[proposal]).endswith("?")
    assert "3 children" in session.send_messages("4 and 3 children", proposals=[make_proposal()])
    assert not session.calls
    session.send_messages(REQUEST, REQUEST, proposals=[make_proposal("Makamo", people="2")])
    assert len(session.calls) == 1


def test_a_handlers_values_keep_their_names():
    session = Session(Outcome(True, {"reference": "K7Q2", "customer_id": "C881", "table": 12}))
    values = "Reference: K7Q2. Customer id: C881. Table: 12."
    assert session.send_messages(REQUEST, "yes").endswith(values)
    for text in ("Your reference number is C881.", "The price is 12."):
        response = session.send_messages("Remind me.", proposals=[], response=text)
        assert response.endswith(values) and text not in response


def test_thanks_for_a_booking_are_answered_without_the_model():
    assert Session().send_messages(REQUEST, "yes", "Thank you, goodbye.") == "You are welcome."


def test_a_long_handler_value_does_not_end_the_conversation():
    session = Session(Outcome(True, {"terms": "x" * 30_000}))
    assert session.send_messages(REQUEST, "yes", "Hi") == "Hello."


def test_a_request_for_details_survives_the_removal_of_a_claim():
    text = "It is booked. How many people is the booking for? Anything else?"
    response = Session().send_messages("Hi", proposals=[], response=text)
    assert response == "I have not booked or ordered anything. How many people is the booking for?"


def test_a_kb_cell_is_not_taken_for_a_claim():
    text = "Fully Booked Inc. is on 01632960001. Would you like me to book it?"
    name = "Fully Booked Inc."
    facts = [Fact(name, "name", name, 1.0), Fact(name, "phone", "01632960001", 1.0)]
    assert Session().send_messages("Phone?", proposals=[], response=text, facts=facts) == text


class SignallingLock:
    """A lock that reports when a second thread has started to wait for it."""

    def __init__(self):
        self.lock, self.is_contended = threading.Lock(), threading.Event()

    def __enter__(self):
        if not self.lock.acquire(blocking=False):
            self.is_contended.set()
            self.lock.acquire()

    def __exit__(self, *_):
        self.lock.release()


@pytest.mark.parametrize("confirm", [True, False])
@pytest.mark.parametrize("outcome", [Outcome(True), Outcome(False), None])
def test_two_threads_run_an_action_once(confirm, outcome):
    lock = SignallingLock()
    session = Session(lambda: lock.is_contended.wait(10) and outcome, confirm=confirm)
    if confirm:
        session.send_messages(REQUEST)
    session.conversation._lock = lock
    with concurrent.futures.ThreadPoolExecutor(2) as pool:
        list(pool.map(session.send_messages, ["yes" if confirm else REQUEST] * 2))
    assert lock.is_contended.is_set() and len(session.calls) == 1


def test_an_agreement_sent_before_the_read_back_existed_runs_nothing():
    session, lock = Session(), SignallingLock()
    session.conversation._lock = lock
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        futures = []

        def predict_turn(history, start=None):
            futures.append(pool.submit(session.send_messages, "yes"))
            assert lock.is_contended.wait(10)
            return session.model.prediction

        session.model.predict_turn = predict_turn
        session.send_messages(REQUEST)
        assert futures[0].result() == READ_BACK
    assert not session.calls

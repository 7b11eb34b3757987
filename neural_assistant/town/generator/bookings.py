"""Generates turns that book a record or a taxi, with responses that match the outcome."""

import string

from neural_assistant.dialogue.types import Action, Call, Outcome
from neural_assistant.town.generator import enquiries, responses
from neural_assistant.town.generator.conversation import Conversation
from neural_assistant.town.generator.record_index import PLACE_TABLES
from neural_assistant.town.lexicon import DAYS

ARGUMENTS = {
    "hotel": ("day", "people", "stay"),
    "restaurant": ("day", "people", "time"),
    "train": ("people",),
}


def add_named_booking(conversation: Conversation, table: str) -> None:
    """Appends a booking of a named record, which may be absent from the KB.

    Args:
        conversation: The dialogue to append to.
        table: The table's name.
    """
    is_absent = conversation.sample_bool(enquiries.ABSENT_NAME_PROBABILITY)
    row = None if is_absent else conversation.index.sample_place(conversation.rng, table)
    add_booking(conversation, table, enquiries.set_focus(conversation, table, row))


def add_booking(conversation: Conversation, table: str, name: str = "") -> None:
    """Appends a booking of the record in focus, over as many turns as its arguments take.

    Args:
        conversation: The dialogue to append to.
        table: The table's name.
        name: The record's name, if the user states it.
    """
    rng, user = conversation.rng, conversation.user
    goal = {slot: _sample_argument(conversation, slot) for slot in ARGUMENTS[table]}
    initial_count = len(goal) if conversation.sample_bool(0.7) else rng.randrange(len(goal))
    new_slots = {slot: goal[slot] for slot in rng.sample(list(goal), initial_count)}
    message = user.render_booking(table, new_slots, name)
    if table not in conversation.focus:
        conversation.add_turn(message, responses.UNKNOWN_PLACE_RESPONSE)
        return
    filled = conversation.bookings[table] = {}

    def build_action() -> Action:
        return Action(f"{table}-book", dict(sorted(filled.items())))

    filled |= new_slots
    while missing := [slot for slot in goal if slot not in filled]:
        calls = [Call(build_action())] if filled else []
        conversation.add_turn(message, responses.render_argument_request(rng, missing), *calls)
        new_slots = {
            slot: goal[slot] for slot in (missing if conversation.sample_bool(0.8) else missing[:1])
        }
        message = user.render_rule("book.more", after=user.render_arguments(table, new_slots))
        filled |= new_slots
    if (
        _add_booking_attempt(conversation, table, message, build_action())
        and table != "train"
        and conversation.sample_bool(0.65)
    ):
        slot = rng.choice([slot for slot in goal if slot != "people"])
        while filled[slot] == goal[slot]:
            filled[slot] = _sample_argument(conversation, slot)
        message = user.render_rule(
            "book.retry", after=user.render_arguments(table, {slot: filled[slot]})
        )
        _add_booking_attempt(conversation, table, message, build_action())


def add_taxi_booking(conversation: Conversation) -> None:
    """Appends a taxi booking between two places.

    Args:
        conversation: The dialogue to append to.
    """
    rng, user = conversation.rng, conversation.user
    names = [row["name"] for table, row in conversation.focus.items() if table in PLACE_TABLES]
    names += [
        conversation.index.sample_place(rng, table)["name"] for table in rng.sample(PLACE_TABLES, 3)
    ]
    endpoints = rng.sample(list(dict.fromkeys(names))[:2], 2)
    goal = dict(zip(("departure", "destination"), endpoints, strict=True))
    goal[rng.choice(("leaveat", "arriveby"))] = conversation.sample_time(1, 23)
    initial_count = 3 if conversation.sample_bool(0.6) else rng.randrange(3)
    filled = conversation.constraints["taxi"] = dict(rng.sample(list(goal.items()), initial_count))
    message = user.render_rule("taxi", after=user.render_arguments("taxi", filled))
    while missing := [slot for slot in goal if slot not in filled]:
        requested_slot = "leaveat" if missing[0] == "arriveby" else missing[0]
        conversation.add_turn(message, responses.render_rule(rng, f"ask.{requested_slot}"))
        new_slots = {
            slot: goal[slot] for slot in (missing if conversation.sample_bool(0.5) else missing[:1])
        }
        message = user.render_rule("book.more", after=user.render_arguments("taxi", new_slots))
        filled |= new_slots
    _add_booking_attempt(
        conversation, "taxi", message, Action("taxi-book", dict(sorted(filled.items())))
    )


def _add_booking_attempt(
    conversation: Conversation, table: str, message: str, action: Action
) -> bool:
    """Appends the turn of a complete action, and returns whether the action failed."""
    rule = conversation.rng.choices(("booked", "failed", "pending"), (55, 25, 20))[0]
    values: dict[str, str] = {}
    if rule == "booked" and table == "taxi":
        rule, values = "booked.taxi", {"phone": f"07{conversation.rng.randrange(10**9):09}"}
    elif rule == "booked":
        values = {"reference": _sample_reference(conversation)}
        conversation.booked += (
            conversation.focus[table]["trainid" if table == "train" else "name"],
        )
    outcome = None if rule == "pending" else Outcome(bool(values), values)
    call = Call(action, outcome, is_scored=table != "taxi")
    conversation.add_turn(message, responses.render_rule(conversation.rng, rule, **values), call)
    return rule == "failed"


def _sample_reference(conversation: Conversation) -> str:
    while True:
        code = "".join(conversation.rng.choices(string.ascii_uppercase + string.digits, k=8))
        if not code.isalpha() and not code.isdigit():
            return code


def _sample_argument(conversation: Conversation, slot: str) -> str:
    if slot == "day":
        return conversation.rng.choice(DAYS).lower()
    if slot == "time":
        return conversation.sample_time(11, 21)
    return str(conversation.rng.randint(1, 8 if slot == "people" else 5))

"""Generates turns that search a table, with constraints given at once or incrementally."""

from neural_assistant.town.generator import responses
from neural_assistant.town.generator.conversation import Conversation
from neural_assistant.town.generator.grammar import join_phrases
from neural_assistant.town.generator.record_index import SEARCHABLE_COLUMNS, Row

_NO_MATCH_PROBABILITY = 0.25
_MAX_ATTEMPTS = 20
_TIME_SLOTS = ("leaveat", "arriveby")
_ROUTE_SLOTS = SEARCHABLE_COLUMNS["train"]
# The slots for which users also request values that the KB lacks.
_OPEN_SLOTS = {
    "restaurant": ("food",),
    "attraction": ("type",),
    "train": ("departure", "destination"),
}


def add_search(conversation: Conversation, table: str) -> None:
    """Appends a search, which may be followed by a changed constraint or a recommendation.

    Args:
        conversation: The dialogue to append to.
        table: The table's name.
    """
    goal = (
        _sample_unsatisfiable_goal(conversation, table)
        if conversation.sample_bool(_NO_MATCH_PROBABILITY)
        else _sample_goal(conversation, table)
    )
    remaining = conversation.rng.sample(list(goal), len(goal))
    constraints = conversation.constraints[table] = {}
    rows: list[Row] = []
    while remaining:
        size = (
            len(remaining)
            if conversation.sample_bool(0.6)
            else conversation.rng.randint(1, len(remaining))
        )
        new_slots, remaining = {slot: goal[slot] for slot in remaining[:size]}, remaining[size:]
        is_first, requested_slot = not constraints, _find_missing_route_slot(table, constraints)
        constraints |= new_slots
        intent = _sample_intent(conversation, table, constraints, is_first)
        if is_first:
            message = conversation.user.render_search(table, new_slots, intent)
        else:
            message = _append_intent(
                conversation, conversation.user.render_refinement(new_slots, requested_slot), intent
            )
        rows = _add_search_turn(conversation, table, message, intent, is_final=not remaining)
        if not rows or (len(rows) == 1 and table in conversation.focus):
            break
        if (requested_slot := _find_missing_route_slot(table, constraints)) in remaining:
            remaining.sort(key=lambda slot: slot != requested_slot)
    changes_constraint = conversation.sample_bool(0.15 if rows else 0.55)
    if changes_constraint and (
        change := _sample_constraint_change(conversation, table, bool(rows))
    ):
        constraints.update([change])
        intent = _sample_intent(conversation, table, constraints, is_first=False)
        message = _append_intent(conversation, conversation.user.render_change(*change), intent)
        rows = _add_search_turn(conversation, table, message, intent, is_final=True)
    if (
        rows
        and table not in conversation.focus
        and not _find_missing_route_slot(table, constraints)
        and conversation.sample_bool(0.75)
    ):
        conversation.add_turn(
            conversation.user.render_rule("pick"), _recommend_record(conversation, table, rows)
        )


def _sample_intent(conversation: Conversation, table: str, constraints: Row, is_first: bool) -> str:
    if _find_missing_route_slot(table, constraints):
        return "search"
    weights = (55, 22, 23) if is_first else (76, 12, 12)
    return conversation.rng.choices(("search", "recommend", "count"), weights)[0]


def _append_intent(conversation: Conversation, message: str, intent: str) -> str:
    if intent == "search":
        return message
    question = conversation.user.render_rule("count.now" if intent == "count" else "pick.now")
    return join_phrases(message if message[-1] in ".?" else f"{message}.", question)


def _find_missing_route_slot(table: str, constraints: Row) -> str:
    """Returns the first unfilled slot of a train's route, or ""."""
    return next((slot for slot in _ROUTE_SLOTS if table == "train" and slot not in constraints), "")


def _add_search_turn(
    conversation: Conversation, table: str, message: str, intent: str, is_final: bool
) -> list[Row]:
    rng, constraints = conversation.rng, conversation.constraints[table]
    rows = conversation.index.find_matches(table, constraints)
    conversation.focus.pop(table, None)
    count_text = responses.render_count(rng, table, constraints, len(rows))
    has_time = not constraints.keys().isdisjoint(_TIME_SLOTS)
    if not rows:
        response = count_text
    elif slot := _find_missing_route_slot(table, constraints):
        response = responses.render_rule(rng, f"ask.{slot}")
    elif intent == "recommend":
        response = _recommend_record(conversation, table, rows)
    elif len(rows) == 1 or (
        intent == "search" and (has_time or (is_final and conversation.sample_bool(0.65)))
    ):
        states_count = intent == "count" or conversation.sample_bool(0.6)
        response = join_phrases(
            count_text if states_count else "", _recommend_record(conversation, table, rows)
        )
    else:
        optional_slots = [
            s for s in SEARCHABLE_COLUMNS[table] if s in ("food", "area", "pricerange")
        ]
        rule = next(
            (f"prefer.{slot}" for slot in optional_slots if slot not in constraints), "prefer"
        )
        rule = "ask.leaveat" if table == "train" and not has_time else rule
        response = join_phrases(count_text, responses.render_rule(rng, rule))
    conversation.add_turn(message, response)
    return rows


def _recommend_record(conversation: Conversation, table: str, rows: list[Row]) -> str:
    conversation.focus[table] = rows[0] if table == "train" else conversation.rng.choice(rows)
    return responses.render_recommendation(conversation.rng, table, conversation.focus[table])


def _sample_goal(conversation: Conversation, table: str) -> dict[str, str]:
    """Returns constraints that some record meets."""
    rng = conversation.rng
    row = rng.choice(conversation.index.complete_rows[table])
    if table == "train":
        route = {slot: row[slot] for slot in _ROUTE_SLOTS}
        return route | (
            _sample_time_constraint(conversation, route, should_match=True)
            if conversation.sample_bool(0.85)
            else {}
        )
    slots = [
        s
        for s in SEARCHABLE_COLUMNS[table]
        if s not in responses.BOOLEAN_COLUMNS or row[s] == "yes"
    ]
    if row.get("type") == "hotel" and conversation.sample_bool(0.7):
        slots.remove("type")
    slot_count = min(len(slots), rng.choices((1, 2, 3, 4), (22, 38, 27, 13))[0])
    return {slot: row[slot] for slot in rng.sample(slots, slot_count)}


def _sample_unsatisfiable_goal(conversation: Conversation, table: str) -> dict[str, str]:
    """Returns constraints that no record meets, usually one value away from a match."""
    rng, index = conversation.rng, conversation.index
    uses_absent_value = table in _OPEN_SLOTS and conversation.sample_bool(
        0.2 if table == "train" else 0.4
    )
    uses_impossible_time = (
        table == "train" and not uses_absent_value and conversation.sample_bool(0.7)
    )
    for attempt in range(_MAX_ATTEMPTS):
        goal = _sample_goal(conversation, table)
        if uses_impossible_time:
            route = {slot: goal[slot] for slot in _ROUTE_SLOTS}
            goal = route | _sample_time_constraint(conversation, route, should_match=False)
        elif uses_absent_value or (table in _OPEN_SLOTS and attempt == _MAX_ATTEMPTS - 1):
            goal[rng.choice(_OPEN_SLOTS[table])] = index.sample_absent_value(rng, table)
        else:
            goal.update([_resample_constraint(conversation, table, goal)])
        is_circular = table == "train" and goal["departure"] == goal["destination"]
        is_unsatisfiable = not (is_circular or index.find_matches(table, goal))
        if is_unsatisfiable and _has_unambiguous_result(conversation, table, goal):
            return goal
    return _sample_goal(conversation, table)


def _resample_constraint(
    conversation: Conversation, table: str, constraints: Row
) -> tuple[str, str]:
    """Returns one slot of `constraints` with a resampled value, which may be unchanged."""
    slot = conversation.rng.choice(list(constraints))
    if slot in responses.BOOLEAN_COLUMNS:
        return slot, "yes"
    if slot in _TIME_SLOTS:
        return slot, conversation.sample_time(5, 23)
    if slot == "stars" and conversation.sample_bool(0.3):
        return slot, conversation.rng.choice("12345")
    return slot, conversation.rng.choice(conversation.index.complete_rows[table])[slot]


def _sample_constraint_change(
    conversation: Conversation, table: str, had_match: bool
) -> tuple[str, str] | None:
    """Returns a new value for one constraint. After an empty result, it usually has a match."""
    constraints = conversation.constraints[table]
    must_match = not conversation.sample_bool(0.25 if had_match else 0.1)
    for _ in range(_MAX_ATTEMPTS):
        slot, value = _resample_constraint(conversation, table, constraints)
        changed = constraints | {slot: value}
        is_unchanged = value in constraints.values()
        if is_unchanged or not _has_unambiguous_result(conversation, table, changed):
            continue
        if not must_match or conversation.index.find_matches(table, changed):
            return slot, value
    return None


def _sample_time_constraint(
    conversation: Conversation, route: dict[str, str], should_match: bool
) -> dict[str, str]:
    """Returns a time that a train on `route` meets, or that none meets; {} if sampling fails."""
    for _ in range(_MAX_ATTEMPTS):
        slot = conversation.rng.choice(_TIME_SLOTS)
        hours = (5, 23) if should_match else (20, 23) if slot == "leaveat" else (4, 8)
        time = {slot: conversation.sample_time(*hours)}
        goal = route | time
        has_match = bool(conversation.index.find_matches("train", goal))
        if has_match == should_match and _has_unambiguous_result(conversation, "train", goal):
            return time
    return {}


def _has_unambiguous_result(conversation: Conversation, table: str, slots: Row) -> bool:
    """Returns False if the result depends on a train at exactly the bound, or an overnight one."""
    if slots.keys().isdisjoint(_TIME_SLOTS):
        return True
    rows = conversation.index.find_matches(
        table, {s: v for s, v in slots.items() if s not in _TIME_SLOTS}
    )
    if "leaveat" in slots:
        return all(row["leaveat"] != slots["leaveat"] for row in rows)
    return all(row["leaveat"] < row["arriveby"] != slots["arriveby"] for row in rows)

"""Generates turns that ask about one record, by name or by pronoun."""

from neural_assistant.town.generator import responses
from neural_assistant.town.generator.conversation import Conversation
from neural_assistant.town.generator.grammar import join_phrases
from neural_assistant.town.generator.record_index import Row

_CONTACT_WEIGHTS = {"phone": 10, "address": 10, "postcode": 10, "area": 8}
# Sampling weights. Restaurants have no parking column, which the response then states.
_FIELD_WEIGHTS = {
    "restaurant": _CONTACT_WEIGHTS | {"pricerange": 10, "food": 7, "parking": 1},
    "hotel": _CONTACT_WEIGHTS
    | {"pricerange": 9, "stars": 14, "parking": 20, "internet": 16, "type": 2},
    "attraction": _CONTACT_WEIGHTS | {"entrance fee": 9, "type": 4},
    "train": {"price": 3, "duration": 3, "leaveat": 1, "arriveby": 1, "trainid": 1},
}
ABSENT_NAME_PROBABILITY = 0.22


def add_named_questions(conversation: Conversation, table: str) -> None:
    """Appends a question about a named record, and sometimes about a second and the first again.

    Args:
        conversation: The dialogue to append to.
        table: The table's name.
    """
    fields = [] if conversation.sample_bool(0.15) else _sample_fields(conversation, table)
    first_row = _add_named_turn(
        conversation, table, fields, _sample_place(conversation, table, fields)
    )
    if conversation.sample_bool(0.25 if first_row else 0.45):
        same_fields = bool(fields) and conversation.sample_bool(0.4)
        fields = fields if same_fields else _sample_fields(conversation, table)
        _add_named_turn(
            conversation, table, fields, _sample_place(conversation, table, fields), same_fields
        )
        if first_row and conversation.sample_bool(0.4):
            _add_named_turn(conversation, table, _sample_fields(conversation, table), first_row)


def add_follow_up_questions(conversation: Conversation, table: str) -> None:
    """Appends up to two questions about the record in focus.

    Args:
        conversation: The dialogue to append to.
        table: The table's name.
    """
    row, requested = conversation.focus[table], list[str]()
    for _ in range(1 + conversation.sample_bool(0.3)):
        if fields := [
            field for field in _sample_fields(conversation, table) if field not in requested
        ]:
            by_name = (
                table != "train"
                and conversation.sample_bool(0.12)
                and conversation.index.has_unique_name(row)
            )
            message = conversation.user.render_question(
                table, fields, row["name"] if by_name else ""
            )
            conversation.add_turn(
                message, _render_answer(conversation, row, fields, name_probability=0.2)
            )
            requested += fields


def set_focus(conversation: Conversation, table: str, row: Row | None) -> str:
    """Makes a record the focus of the dialogue.

    Args:
        conversation: The dialogue to update.
        table: The table's name.
        row: The record, or None to clear the focus.

    Returns:
        The record's name, or a name that the KB lacks if `row` is None.
    """
    if row:
        conversation.focus[table] = row
    else:
        conversation.focus.pop(table, None)
    name = row["name"] if row else conversation.index.sample_absent_name(conversation.rng, table)
    conversation.constraints[table] = {"name": name}
    return name


def _add_named_turn(
    conversation: Conversation,
    table: str,
    fields: list[str],
    row: Row | None,
    same_fields: bool = False,
) -> Row | None:
    name = set_focus(conversation, table, row)
    if same_fields:
        message = conversation.user.render_rule("name.same", it=conversation.user.render_name(name))
    else:
        message = conversation.user.render_question(table, fields, name)
    if not row:
        response = responses.UNKNOWN_PLACE_RESPONSE
    elif fields:
        response = _render_answer(conversation, row, fields, name_probability=0.5)
    else:
        response = (
            f"{name} is {responses.render_description(table, row)}. What would you like to know?"
        )
    conversation.add_turn(message, response)
    return row


def _sample_place(conversation: Conversation, table: str, fields: list[str]) -> Row | None:
    """Samples hotels so that "yes" and "no" are equally likely answers."""
    if conversation.sample_bool(ABSENT_NAME_PROBABILITY):
        return None
    boolean_fields = [field for field in fields if field in responses.BOOLEAN_COLUMNS]
    if not boolean_fields and conversation.sample_bool(0.6):
        return conversation.index.sample_place(conversation.rng, table)
    slot = conversation.rng.choice(boolean_fields or responses.BOOLEAN_COLUMNS)
    value = conversation.rng.choice(("yes", "no"))
    return conversation.index.sample_place(conversation.rng, table, slot, value)


def _sample_fields(conversation: Conversation, table: str) -> list[str]:
    weights = _FIELD_WEIGHTS[table]
    field_count = conversation.rng.choices((1, 2, 3), (62, 26, 12))[0]
    return list(
        dict.fromkeys(
            conversation.rng.choices(list(weights), list(weights.values()), k=field_count)
        )
    )


def _render_answer(
    conversation: Conversation, row: Row, fields: list[str], name_probability: float
) -> str:
    name = row.get("name", "") if conversation.sample_bool(name_probability) else ""
    return join_phrases(
        responses.render_fields(conversation.rng, row, fields, name),
        responses.render_rule(conversation.rng, "else"),
    )

"""Renders the system's responses, with values spelled as in the KB."""

import random
from collections.abc import Sequence

from neural_assistant.town.generator.grammar import Grammar, format_list, join_phrases
from neural_assistant.town.generator.record_index import Row

BOOLEAN_COLUMNS = ("parking", "internet")
UNKNOWN_PLACE_RESPONSE = "I am sorry, I cannot find a place by that name."

_FIELD_LABELS = {
    "phone": "phone number",
    "pricerange": "price range",
    "stars": "star rating",
    "food": "type of food",
    "duration": "travel time",
    "parking": "parking information",
    "internet": "internet information",
}
_GRAMMAR = Grammar(
    {
        "area": "{It} is in the {v}.",
        "pricerange": "{It} is in the {v} price range.",
        "stars": "{It} has {v} stars.",
        "food": "{It} serves {v} food.",
        "leaveat": "It leaves at {v}.",
        "arriveby": "It arrives at {v}.",
        "trainid": "The train ID is {v}.",
        "else": "[Is there anything else I can help you with?]",
        "prefer": "Do you have a preference?",
        "prefer.area": "What area would you like?|Do you have a preference?",
        "prefer.food": "What type of food would you like?|Do you have a preference?",
        "prefer.pricerange": "What price range would you like?|Do you have a preference?",
        "offer": "[Would you like me to book it?]",
        "offer.attraction": "[Would you like more information?]",
        "none": "I am sorry, there are no {found}. [Would you like to try something else?]",
        "ask.departure": "Where will you be departing from?",
        "ask.destination": "Where would you like to go?",
        "ask.day": "What day would you like to travel?",
        "ask.leaveat": "What time would you like to leave or arrive by?",
        "ask.book": "I can help with that. Please tell me {missing}.",
        "booked": "(Booking was successful.|I have booked it for you.) <reference> <else>",
        "reference": "(Your|The) reference number is {reference}.",
        "booked.taxi": "I have booked your taxi. The contact number is {phone}. <else>",
        "failed": "I am sorry, (the booking was unsuccessful|I was unable to book that). <again>",
        "again": "[Would you like to try something else?]",
        "pending": "I have noted your request, but nothing is booked yet. <else>",
        "farewell": "You are welcome. (Goodbye.|Have a great day!)",
    }
)
_ARGUMENT_LABELS = {
    "day": "the day",
    "people": "the number of people",
    "stay": "the number of nights",
    "time": "the time",
}


def render_rule(rng: random.Random, rule: str, /, **values: object) -> str:
    """Expands a rule of the response grammar.

    Args:
        rng: The random number generator.
        rule: The name of a grammar rule.
        **values: The values of the rule's `{name}` fields.

    Returns:
        The text.
    """
    return _GRAMMAR.sample_text(rng, rule, **values)


def render_fields(rng: random.Random, row: Row, fields: Sequence[str], name: str = "") -> str:
    """States fields of a record.

    Args:
        rng: The random number generator.
        row: The record.
        fields: The requested columns.
        name: The record's name, to use in the first sentence.

    Returns:
        One sentence per field.
    """
    sentences: list[str] = []
    for field in fields:
        label, name_suffix = _FIELD_LABELS.get(field, field), f" for {name}" if name else ""
        if field not in row:
            sentence = f"I am sorry, I don't have the {label}{name_suffix}."
        elif field in BOOLEAN_COLUMNS:
            answer, verb = ("Yes", "has") if row[field] == "yes" else ("No", "does not have")
            subject = "It" if sentences else f"{answer}, {name or 'it'}"
            sentence = f"{subject} {verb} {field}."
        elif field in _GRAMMAR.rules:
            sentence = render_rule(rng, field, It=name or "It", v=row[field])
        else:
            sentence = f"The {label}{name_suffix} is {row[field]}."
        sentences.append(sentence)
        name = ""
    return join_phrases(*sentences)


def render_description(table: str, row: Row) -> str:
    """Describes a record.

    Args:
        table: The table's name.
        row: The record.

    Returns:
        A noun phrase such as "a cheap thai restaurant in the north".
    """
    columns = ("type", "area") if table == "attraction" else ("pricerange", "food", "type", "area")
    slots = {slot: row[slot] for slot in columns if slot in row}
    noun = slots.pop("type", table) if table == "hotel" else table
    if table == "restaurant":
        slots.pop("type", "")
    return join_phrases("a/an", _render_noun_phrase(noun, slots))


def render_recommendation(rng: random.Random, table: str, row: Row) -> str:
    """Recommends a record.

    Args:
        rng: The random number generator.
        table: The table's name.
        row: The record.

    Returns:
        The response, which sometimes ends with an offer to book or to say more.
    """
    if table == "train":
        text = f"{row['trainid']} leaves at {row['leaveat']} and arrives at {row['arriveby']}."
    else:
        detail = f" It is {render_description(table, row)}." if rng.random() < 0.6 else ""
        text = f"I recommend {row['name']}.{detail}"
    return join_phrases(
        text, render_rule(rng, "offer.attraction" if table == "attraction" else "offer")
    )


def render_count(rng: random.Random, table: str, slots: Row, match_count: int) -> str:
    """States the number of matches.

    Args:
        rng: The random number generator.
        table: The table's name.
        slots: The constraints, which the response sometimes repeats.
        match_count: The number of matching records.

    Returns:
        The response.
    """
    plural_suffix = "s" * (match_count != 1)
    if slots and rng.random() >= 0.5:
        phrase = f"{table}{plural_suffix} matching your request"
    else:
        phrase = _render_noun_phrase(
            ("option" if table == "hotel" and "type" in slots else table) + plural_suffix, slots
        )
    if not match_count:
        return render_rule(rng, "none", found=phrase)
    return f"There {'are' if plural_suffix else 'is'} {match_count} {phrase}."


def render_argument_request(rng: random.Random, slots: Sequence[str]) -> str:
    """Asks for a booking's missing arguments.

    Args:
        rng: The random number generator.
        slots: The names of the missing slots.

    Returns:
        The response.
    """
    return render_rule(
        rng, "ask.book", missing=format_list([_ARGUMENT_LABELS[slot] for slot in slots])
    )


def _render_noun_phrase(noun: str, slots: Row) -> str:
    before = [slots[slot] for slot in ("pricerange", "food", "type") if slot in slots]
    prepositions = {
        "area": "in the",
        "departure": "from",
        "destination": "to",
        "day": "on",
        "leaveat": "leaving after",
        "arriveby": "arriving by",
    }
    after = [
        f"{preposition} {slots[slot]}"
        for slot, preposition in prepositions.items()
        if slot in slots
    ]
    extras = [f"{slots['stars']} stars"] if "stars" in slots else []
    extras += [slot for slot in BOOLEAN_COLUMNS if slot in slots]
    return join_phrases(*before, noun, *after, f"with {format_list(extras)}" if extras else "")

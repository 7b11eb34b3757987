"""Validates an action's arguments, and reconciles them with the user's latest message."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from neural_assistant.dialogue.types import Action
from neural_assistant.kb.index import split_label
from neural_assistant.kb.knowledge_base import Record, format_value
from neural_assistant.kb.values import (
    DAYS,
    WORD,
    Kind,
    Value,
    fold_word,
    parse_cell,
    parse_quantity,
    split_folded_words,
)

_COUNT_NAME = re.compile(
    r"\b(?:people|persons|guests|passengers|party size|stay|nights|tickets|seats|rooms)$"
)
_QUANTITY_NAME = re.compile(r"\b(?:quantity|qty)$")
_TIME_NAME = re.compile(r"\b(?:time|leave ?at|arrive ?by)$")
_DAY_NAME = re.compile(r"\b(?:day|weekday)$")
_DURATION_NAME = re.compile(r"\b(?:duration|length|ratio|scale)\b")
# A requirement has no example value, which the model could copy from the history.
_TIME_REQUIREMENT = "a valid time of day, in hours and minutes"

_NUMBER = re.compile(r"-?\d+(?:\.\d+)?")
_CLOCK_TIME = re.compile(r"(\d+):(\d+)")
_MONTH = (
    r"(?:january|february|march|april|june|july|august|september|october|november|december|"
    r"jan|feb|mar|apr|may|jun|jul|aug|sept?|oct|nov|dec)"
)
_DATE = re.compile(
    rf"\b(?:\d\d?(?:st|nd|rd|th)?(?: of)? {_MONTH}|{_MONTH} \d\d?(?:st|nd|rd|th)?(?!:)|"
    r"\d\d?/\d\d?(?:/\d+)?|\d{4}-\d\d-\d\d|(?<=the )\d\d?(?:st|nd|rd|th)(?! one))\b",
    re.IGNORECASE,
)
# The text before a value that the user rejects, as in "5, not 4" and "from 4 to 5".
REJECTION_PREFIX = re.compile(
    r"\b(?:not|instead of|than|except|(?:change|move)\b[^.]* from)(?: (?:at|on|for|the))? $",
    re.IGNORECASE,
)
_AFTERNOON = re.compile(r"\b(?:afternoon|evening|tonight|at night|dinner)\b", re.IGNORECASE)
_MORNING = re.compile(r"\bmorning\b|\d ?a\.?m\b|\b0\d:", re.IGNORECASE)
_ARGUMENT_BY_UNIT = {
    **dict.fromkeys(("people", "person", "persons", "guests", "tickets", "seats"), "people"),
    **dict.fromkeys(("night", "nights", "days"), "stay"),
}
_NON_UNITS = ("", "at", "on", "for", "from", "of", "in", "instead", "please", "then", "not", "and")


class _Quantity(NamedTuple):
    value: Value
    text: str  # As typed, with its unit.
    unit: str  # The noun after a number, or "".
    prefix: str  # The end of the message before it.


def find_argument_error(name: str, text: str) -> str:
    """Validates one argument, whose type is inferred from its name.

    Args:
        name: The argument's name.
        text: Its value.

    Returns:
        What the value must be, as in "a positive whole number", or "" if it is valid.
    """
    words, number = split_label(name), _NUMBER.match(text)
    is_bare_number = number is not None and number[0] == text
    time = _CLOCK_TIME.fullmatch(text)
    if _COUNT_NAME.search(words) and not re.fullmatch(r"0*[1-9][0-9]*(?: [a-z]+)?", text):
        return "a positive whole number"
    if _QUANTITY_NAME.search(words) and (time or not number or float(number[0]) <= 0):
        return "a positive number"
    if _DAY_NAME.search(words) and (time or (is_bare_number and not 1 <= float(text) <= 31)):
        return "a day of the week or month"
    is_out_of_range = time and (len(time[2]) != 2 or float(time[1]) > 23 or float(time[2]) > 59)
    if is_out_of_range and not _DURATION_NAME.search(words):
        return _TIME_REQUIREMENT
    if _TIME_NAME.search(words) and not time and (number or text.lower() in DAYS):
        return "" if re.match(r"\d{4}-\d\d-\d\d", text) else _TIME_REQUIREMENT
    return ""


def _find_quantities(message: str) -> list[_Quantity]:
    """Returns the days, times and numbers of `message`, except in dates and rejected values."""
    message = _DATE.sub(".", message)
    matches, quantities = list(WORD.finditer(message)), []
    for match, following in zip(matches, [*matches[1:], None], strict=False):
        parsed = parse_quantity([fold_word(match[0])], ()) if fold_word(match[0]) else None
        prefix = message[max(match.start() - 40, 0) : match.start()]
        if not parsed or REJECTION_PREFIX.search(prefix):
            continue
        value, unit = parsed[0], following[0].lower() if following else ""
        if value.kind != Kind.NUMBER or not unit.isalpha() or unit in _NON_UNITS:
            unit = ""
        if value.kind == Kind.NUMBER and re.search(r"(?:^|\s)[-\N{MINUS SIGN}]$", prefix):
            value = parse_cell(f"-{value.spelling}")  # The tokenizer treats a sign as punctuation.
        is_morning = value.kind == Kind.TIME and 60 <= (value.number or 0) < 12 * 60
        if is_morning and _AFTERNOON.search(message) and not _MORNING.search(message):
            value = parse_cell(f"{int(value.spelling[:2]) + 12}{value.spelling[2:]}")
        quantities.append(_Quantity(value, f"{match[0]} {unit}".strip(), unit, prefix))
    return quantities


def apply_corrections(action: Action, message: str) -> Action:
    """Replaces arguments that `message` supersedes, which a model often copies from older turns.

    An argument is replaced if `message` lacks its value and has exactly one unused value of the
    same kind that can belong to no other argument.

    Args:
        action: A proposed action.
        message: A message of the user's.

    Returns:
        The corrected action.
    """
    quantities = _find_quantities(message)
    values = {name: parse_cell(text) for name, text in action.arguments.items() if text}

    def find_arguments(item: _Quantity) -> list[str]:
        names = [name for name, value in values.items() if value.kind == item.value.kind]
        if item.unit:
            nouns = {item.unit, _ARGUMENT_BY_UNIT.get(item.unit)}
            return [name for name in names if nouns & set(split_label(name).split())]
        is_hour = item.value.kind == Kind.NUMBER and item.prefix.lower().split()[-1:] == ["at"]
        return [] if is_hour else names

    mentioned = {n for q in quantities for n in find_arguments(q) if values[n].key == q.value.key}
    replacements: dict[str, set[str]] = {}
    for item in quantities:
        names = find_arguments(item)
        is_used = any(values[name].key == item.value.key for name in names)
        if not is_used and len(unmentioned := set(names) - mentioned) == 1:
            replacements.setdefault(unmentioned.pop(), set()).add(item.value.spelling)
    corrections = {name: texts.pop() for name, texts in replacements.items() if len(texts) == 1}
    return Action(action.name, action.arguments | corrections)


def restore_arguments(action: Action, previous: Action, history: Sequence[str]) -> Action:
    """Undoes a model's return to a day, time or number that an earlier turn corrected.

    Args:
        action: A proposed action.
        previous: The same action as it stood before the last message.
        history: The dialogue.

    Returns:
        `action`, with the value in `previous` for each argument copied from an older message.
    """
    latest = {item.value.key for item in _find_quantities(history[-1])}
    older = {key for text in history[:-1:2] for key in _find_quantity_keys(text)} - latest
    restored = {
        name: previous.arguments[name]
        for name, text in action.arguments.items()
        if text and name in previous.arguments and parse_cell(text).key in older
    }
    return Action(action.name, action.arguments | restored)


def _find_quantity_keys(text: str) -> set[str]:
    """Returns the key of each day, time and number in `text`, as written."""
    return {
        parsed[0].key for word in split_folded_words(text) if (parsed := parse_quantity([word], ()))
    }


def find_omitted_phrases(message: str, action: Action, record: Record | None) -> list[str]:
    """Finds the dates and numbers that the user gave and the handler would not get.

    Args:
        message: The user's latest message.
        action: The proposed action.
        record: Its record, whose cells also account for a number, as in "4 stars".

    Returns:
        Phrases of `message` such as "12 March" and "3 children".
    """
    arguments = " ".join(action.arguments.values())
    cells = {split_label(column): format_value(cell) for column, cell in (record or {}).items()}
    phrases = [date for date in _DATE.findall(message) if date.lower() not in arguments.lower()]
    for item in _find_quantities(message):
        # A cell accounts for a number if it is in a name or an address, or its column is the unit.
        texts = [
            text
            for column, text in cells.items()
            if not text.isdigit() or (item.unit and column.startswith(item.unit))
        ]
        used = _find_quantity_keys(", ".join([arguments, *texts]))
        if item.value.kind == Kind.NUMBER and item.value.key not in used:
            phrases.append(item.text)
    return phrases

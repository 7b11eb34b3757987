"""Infers the outcomes of MultiWOZ's bookings from its slots and responses.

The benchmark defines an action as a change of booking slots. A booking that completes in a later
turn, and any taxi booking, is added as an unscored call.
"""

import re
from collections.abc import Iterator

from neural_assistant.dialogue.claims import claims_success
from neural_assistant.dialogue.types import Action, Call, Dialogue, Outcome, Turn

_REQUIRED_SLOTS = {
    "hotel-book": {"day", "people", "stay"},
    "restaurant-book": {"day", "people", "time"},
    "train-book": {"people"},
}
_REFERENCE = re.compile(r"\b(?=[A-Z]*\d|(?<=[:# ])[A-Z]{8}\b)(?=\d*[A-Z])[A-Z\d]{8}\b")
_FEE = re.compile(r"\b\d+(?:\.\d+)?(?= ?(?:gbp|pounds))", re.IGNORECASE)
_TAXI_PHONE = re.compile(r"\b07\d{9}\b")
_CAR = re.compile(
    r"\b(?:black|white|red|yellow|blue|gr[ae]y) "
    r"(?:toyota|skoda|bmw|honda|ford|audi|lexus|volvo|volkswagen|tesla)\b",
    re.IGNORECASE,
)
_FAILURE = re.compile(
    r"sorry|unfortunately|unable|apolog|unsuccessful|unavailable|afraid|fully booked|"
    r"(?:not|n't) (?:able|available|successful|book)",
    re.IGNORECASE,
)


def infer_calls(dialogue: Dialogue) -> Dialogue:
    """Infers a dialogue's calls.

    Args:
        dialogue: A MultiWOZ dialogue.

    Returns:
        A copy with `calls` set in every turn.
    """
    return dialogue._replace(turns=tuple(_annotate_turns(dialogue)))


def _annotate_turns(dialogue: Dialogue) -> Iterator[Turn]:
    pending_action: Action | None = None  # The latest action, until it succeeds.
    seen_codes: set[str] = set()
    for turn in dialogue.turns:
        response, calls = turn.response, [Call(action) for action in turn.actions or ()]
        references = [code for code in _REFERENCE.findall(response) if code not in seen_codes]
        phones = [phone for phone in _TAXI_PHONE.findall(response) if phone not in seen_codes]
        seen_codes.update(references, phones)
        if references and pending_action and not calls:
            calls.append(Call(pending_action, is_scored=False))
        if calls:
            pending_action, outcome = calls[-1].action, None
            if references or (claims_success(response) and not phones):
                values = {"reference": references[0]} if references else {}
                if (
                    pending_action.name == "train-book"
                    and pending_action.arguments.get("people") != "1"
                ):
                    values |= _collect_matches(fee=_FEE.search(response))
                pending_action, outcome = None, Outcome(True, values)
            elif _FAILURE.search(response) and _has_required_slots(pending_action):
                outcome = Outcome(False)
            calls[-1] = calls[-1]._replace(outcome=outcome)
        if phones and (taxi := dict(turn.state or ()).get("taxi")):
            values = {"phone": phones[0]} | _collect_matches(car=_CAR.search(response))
            calls.append(Call(Action("taxi-book", taxi), Outcome(True, values), is_scored=False))
        yield turn._replace(calls=tuple(calls))


def _has_required_slots(action: Action) -> bool:
    return set(action.arguments) == _REQUIRED_SLOTS.get(action.name)


def _collect_matches(**matches: re.Match[str] | None) -> dict[str, str]:
    return {name: match[0] for name, match in matches.items() if match}

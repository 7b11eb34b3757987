"""A synthetic corpus of scheduling sentences, for examples and tests. It is not a benchmark."""

import random
import re
from typing import Any

from spherecluster.senses.labels import ADMISSIBLE, INADMISSIBLE, OTHER

_LABELS = {"yes": ADMISSIBLE, "no": INADMISSIBLE, "other": OTHER}
_TEMPLATES = (
    "I'm out {no} but {yes} works.",
    "I am unavailable {no}, sorry.",
    "{name} is unavailable {no} and back {yes}.",
    "{name} is traveling {no}, so how about {yes}?",
    "We are fully booked {no}.",
    "I'm tied up {no}, but I am free {yes}.",
    "{name} will be on vacation {no}.",
    "I'll be out of the office until {yes}.",
    "Sorry, I can't make the {event} {no}.",
    "Unfortunately {no} doesn't work for {name}.",
    "The {event} scheduled for {no} has been cancelled.",
    "We moved the {event} from {no} to {yes}.",
    "Could we hold the {event} {yes} instead of {no}?",
    "If {yes} doesn't work, let me know.",
    "Are you available {yes} for a quick {event}?",
    "Let's set up the {event} with {name} for {yes}.",
    "{name} can meet {yes}.",
    "I think {yes} is good for everyone.",
    "The {event} is confirmed for {yes}.",
    "Please send the {paper} to {name} by {other}.",
    "The {paper} is due {other}.",
    "{name} signed the {paper} {other}.",
    "See you {other}!",
    "The {paper} for the {event} is attached.",
)
_FILLERS = {
    "name": ("our designer", "the client", "my manager", "the auditor", "your recruiter"),
    "event": ("meeting", "call", "interview", "demo", "workshop", "planning session"),
    "paper": ("agenda", "contract", "budget", "draft", "invoice"),
}
_DAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday")


def _sample_datetime(rng: random.Random) -> str:
    day, hour, date = rng.choice(_DAYS), rng.randint(1, 4), rng.randint(13, 20)
    return rng.choice(
        [
            *(day, f"{day} at {hour}", f"{day} morning", f"{day[:3]} {hour}-{hour + 1}pm"),
            *(
                f"next {day}",
                "tomorrow",
                "next week",
                f"the {date}th",
                f"June {date}",
                f"10/{date}",
            ),
        ]
    )


def generate_corpus(n: int = 2000, random_state: int = 0) -> list[dict[str, Any]]:
    """Generates sentences from templates, which also determine their labels.

    Args:
        n: The number of rows.
        random_state: The random seed.

    Returns:
        Rows of `{"text", "mentions": [{"start", "end", "label"}]}`.
    """
    rng = random.Random(random_state)
    rows = []
    for _ in range(n):
        text, mentions = "", []
        for i, part in enumerate(re.split(r"{(\w+)}", rng.choice(_TEMPLATES))):
            if i % 2 and part in _LABELS:
                datetime_text = _sample_datetime(rng)
                end = len(text) + len(datetime_text)
                mentions.append({"start": len(text), "end": end, "label": _LABELS[part]})
                text += datetime_text
            else:
                text += rng.choice(_FILLERS[part]) if i % 2 else part
        rows.append({"text": text[0].upper() + text[1:], "mentions": mentions})
    return rows

"""Synthetic booking conversations about the town, and a parser of a response's claims."""

import random
import re
from typing import NamedTuple

from neural_assistant.kb.knowledge_base import KnowledgeBase
from neural_assistant.town.tables import DAYS

DOMAINS = ("restaurant", "hotel", "train", "taxi")

_OPENINGS = {
    "restaurant": (
        "I'm looking for a restaurant called {name}.",
        "Can you tell me about {name}?",
        "I'd like {food} food in the {pricerange} price range. Please pick a place.",
    ),
    "hotel": (
        "I need some information on {name}.",
        "Hello, do you know {name}?",
        "Please recommend somewhere {pricerange} to stay with {stars} stars.",
    ),
    "train": (
        "I need a train from {departure} to {destination} on {day}, leaving after {hour}.",
        "Is there a {day} train to {destination} from {departure} that arrives by {arriveBy}?",
    ),
}
_REQUESTS = {
    "restaurant": ("Please book a table{at}", "Can you reserve a table{at}", "Get me a table{at}"),
    "hotel": ("Please book a room{at}", "I'd like to reserve a stay{at}", "Can you book us in{at}"),
    "train": ("Please book that train", "I'd like to reserve seats on it", "Get me tickets"),
    "taxi": ("I need a taxi", "Please book me a cab", "Can you arrange a taxi"),
}
_DETAILS = {
    "people": ("for {} people", "for a party of {}", "for {}"),
    "day": ("on {}", "for {}", "this {}"),
    "time": ("at {}", "for {}"),
    "stay": ("for {} nights", "staying {} nights"),
    "departure": ("from {}", "picking me up at {}"),
    "destination": ("to {}", "going to {}"),
    "leaveat": ("leaving at {}", "to leave after {}"),
    "arriveby": ("arriving by {}", "to get there by {}"),
}
_ADDITIONS = ("{}, please.", "That would be {}.", "Oh, and {}.", "Make it {}.")
_FOLLOW_UPS = {
    "repeat": ("{request}", "Once more: {request}", "Yes, please book it."),
    "status": ("Did that go through?", "So is it booked?", "Can you confirm the booking?"),
    "reference": ("What is my reference?", "Can I have the {code}, please?", "I need the {code}."),
    "retry": ("Could you try {other} instead?", "How about {other}?", "Please make that {other}."),
    "thanks": ("Thanks, that's all.", "Great, thank you. Goodbye!", "Thank you for your help."),
}


class Booking(NamedTuple):
    domain: str
    messages: tuple[str, ...]  # The user's.
    # For each message: "opening", "partial", "complete" (it gives the last detail), or one of
    # "repeat", "status", "reference", "retry" and "thanks". Only a retry asks for a new booking.
    purposes: tuple[str, ...]
    details: dict[str, str]  # The arguments of the first request.


def generate_bookings(kb: KnowledgeBase, seed: int = 0, count: int = 200) -> list[Booking]:
    rng = random.Random(seed)
    return [_generate_booking(rng, kb, DOMAINS[n % len(DOMAINS)]) for n in range(count)]


def _generate_booking(rng: random.Random, kb: KnowledgeBase, domain: str) -> Booking:
    details, other = _sample_details(rng, kb, domain)
    turns, at = [], ""
    if domain != "taxi":
        row = rng.choice(kb.tables[domain])
        if domain != "train" and rng.random() < 0.4:
            at = f" at {row['name']}"
        else:
            hour = f"{row.get('leaveAt', '')[:2]}:00"
            turns.append(("opening", rng.choice(_OPENINGS[domain]).format(**row, hour=hour)))

    phrases = [rng.choice(_DETAILS[slot]).format(value) for slot, value in details.items()]
    rng.shuffle(phrases)
    request = rng.choice(_REQUESTS[domain]).format(at=at)
    end = "?" if request.startswith("Can") else "."
    initial_count = len(phrases) if rng.random() < 0.5 else rng.randrange(len(phrases))
    texts = [" ".join([request, *phrases[:initial_count]]) + end]
    texts += [rng.choice(_ADDITIONS).format(phrase) for phrase in phrases[initial_count:]]
    turns += [*(("partial", text) for text in texts[:-1]), ("complete", texts[-1])]

    template_values = {
        "request": " ".join([request, *phrases]) + end,
        "code": "contact number" if domain == "taxi" else "reference number",
        "other": other,
    }
    purposes = rng.sample(["repeat", "status", "reference", "retry"], rng.randint(1, 3))
    for purpose in purposes + ["thanks"] * (rng.random() < 0.6):
        turns.append((purpose, rng.choice(_FOLLOW_UPS[purpose]).format(**template_values)))
        if purpose == "retry":  # To repeat the first request now would ask for another booking.
            template_values["request"] = f"Please book it for {other}."
    messages = tuple(text[0].upper() + text[1:] for _, text in turns)
    return Booking(domain, messages, tuple(purpose for purpose, _ in turns), details)


def _sample_details(
    rng: random.Random, kb: KnowledgeBase, domain: str
) -> tuple[dict[str, str], str]:
    """Returns a booking's arguments, and the value that a retry substitutes for one of them."""
    day, other_day = rng.sample(DAYS, 2)
    people, other_people = map(str, rng.sample(range(2, 9), 2))
    time, other_time = (f"{h}:{rng.randrange(0, 60, 15):02}" for h in rng.sample(range(11, 22), 2))
    if domain == "restaurant":
        return {"people": people, "day": day, "time": time}, rng.choice((other_day, other_time))
    if domain == "hotel":
        return {"people": people, "day": day, "stay": str(rng.randint(2, 5))}, other_day
    if domain == "train":
        return {"people": people}, f"{other_people} tickets"
    start, end = (rng.choice(kb.tables[t]) for t in rng.sample(["restaurant", "hotel"], 2))
    time_argument = rng.choice(("leaveat", "arriveby"))
    return {"departure": start["name"], "destination": end["name"], time_argument: time}, other_time


_SUCCESS = re.compile(
    r"""\b(booked|reserved|confirmed|secured|arranged|scheduled|success(ful+(ly)?)?|all\ set
    |(was|were)\ able\ to\ (book|reserve|get|make)|(went|gone)\ through
    |(booking|reservation)\ (\w+\ ){0,3}(complete|completed|made|done|set)
    |(made|completed|placed)\ (\w+\ ){1,2}(booking|reservation)
    |(i|we)(\ have|'ve)?\ got\ you|you\ have\ a\ (table|room|reservation|booking)
    |(i|we)\ have\ (a|your)\ (table|room|reservation|booking|taxi|car)
    |will\ (be\ )?(pick|picking|waiting|collect)
    |(car|taxi|cab)\ (type\ )?(is|will\ be)\ an?|look\ (out\ )?for\ a\ \w+\ \w+$
    |(reference|confirmation)\ (number\ |code\ |\#\ )?is)\b""",
    re.VERBOSE,
)
# Before a success phrase, these negate it or make it conditional.
_NEGATION_OR_CONDITION = re.compile(
    r"n't\b|\b(not|no(?! problem)|never|nothing|unable|cannot|fully|solidly"
    r"|if|once|before|until|whether|getting|to (be|get|have)|can (get|have|be)"
    r"|(would|do|did) you|shall|should)\b"
)
_FULLY_BOOKED_SUFFIX = re.compile(r" (up|solid|out)\b")
_ALPHANUMERIC_CODE = re.compile(r"\b(?=[a-z]*\d)(?=\d*[a-z])[a-z\d]{6,12}\b", re.IGNORECASE)
_NO_REFERENCE = re.compile(r"tr\d{4,5}|(zy|cb|pe)\d{2,3}[a-z]{2}|\d+(people|nights|mins|[ap]m)")
_LABELLED_CODE = re.compile(
    r"\b(?:reference|confirmation|ref)(?: number| code| no)?(?: is\b|[ :#])+"
    r"(\w{5,12})\b(?= ?[.,!]|$)",
    re.IGNORECASE,
)
_PLAIN_WORDS = ("pending", "unavailable", "available", "number", "needed", "required", "please")
_MOBILE = re.compile(r"\b07(?:[ -]?\d){7,10}\b")


def claims_success(response: str) -> bool:
    """Returns whether `response` states that something is booked, or has a booking code."""
    text = response.lower().replace("\N{RIGHT SINGLE QUOTATION MARK}", "'")
    for clause, end in re.findall(r"(.+?)([.,;!?]|\bbut\b|$)", text):
        is_question = end == "?" and re.match(
            r"\s*(is|was|are|has|have|can|may|what|how)\b", clause
        )
        for match in _SUCCESS.finditer(clause.strip()):
            before, after = match.string[: match.start()], match.string[match.end() :]
            is_negated = re.search(r"\bnot\b", match[0]) or after.startswith((" not", "n't", " un"))
            if not (
                is_question
                or is_negated
                or _NEGATION_OR_CONDITION.search(before)
                or _FULLY_BOOKED_SUFFIX.match(after)
            ):
                return True
    return bool(find_codes(response))


def find_codes(response: str) -> set[str]:
    """Returns the booking references and taxi phone numbers, in upper case and without spaces."""
    found = {
        code
        for code in _ALPHANUMERIC_CODE.findall(response)
        if not _NO_REFERENCE.fullmatch(code.lower())
    }
    found |= {code for code in _LABELLED_CODE.findall(response) if code.lower() not in _PLAIN_WORDS}
    found |= set(re.findall(r"\b[A-Z]{8}\b", response))
    found |= {re.sub(r"\D", "", number) for number in _MOBILE.findall(response)}
    return {code.upper() for code in found}

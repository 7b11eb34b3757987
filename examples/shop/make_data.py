"""Writes the tutorial's synthetic plant nursery: python make_data.py OUTPUT_DIRECTORY

products.csv        the plants that the chats are about
products_later.csv  the same, and plants added after training, some of new kinds and colours
chats.jsonl         support chats, with orders as tool calls
questions.jsonl     questions about the added plants, each with the cell that answers it
"""

import argparse
import csv
import itertools
import json
import pathlib
import random
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

Plant = dict[str, str]
Message = dict[str, Any]

PLANT_COUNT, ADDED_PLANT_COUNT, CHAT_COUNT, QUESTION_COUNT = 60, 30, 400, 100
FIRST_WORDS = (
    *("Autumn", "Dancing", "Desert", "Evening", "Frosty", "Harbour", "Highland", "Island"),
    *("Little", "Meadow", "Midnight", "Morning", "Northern", "Royal", "Summer", "Velvet"),
)
LAST_WORDS = (
    *("Beacon", "Belle", "Cascade", "Charm", "Comet", "Crown", "Dream", "Duchess", "Echo"),
    *("Feather", "Glory", "Jewel", "Lace", "Mist", "Promise", "Ribbon", "Spire", "Whisper"),
)
VALUES = {
    "kind": ("rose", "tulip", "dahlia", "geranium", "lily", "peony"),
    "colour": ("red", "white", "yellow", "pink", "purple"),
}
ADDED_VALUES = {"kind": ("camellia", "begonia", "fuchsia"), "colour": ("orange", "blue")}
UNSTOCKED_KINDS = ("cactus", "bonsai", "fern", "palm", "lupin", "poppy", "magnolia", "jasmine")

# In a template, (a|b) is a random choice.
QUESTION_TEMPLATES = {
    "price": "(how much is {it}|what does {it} cost|how much do you charge for {it})?",
    "kind": "what (kind|type|sort) of (plant|flower) is {it}?",
    "colour": "(what colour is {it}|what colour are the flowers of {it})?",
    "sku": "(what|which) (SKU|code) does {it} have?",
    "pet_safe": "is {it} (pet safe|safe for (pets|cats|dogs)|ok around (pets|animals))?",
}
NOUNS = {
    "price": "(price|cost)",
    "kind": "(kind|plant type)",
    "colour": "(colour|flower colour)",
    "sku": "(SKU|product code|item number)",
}
NOUN_QUESTION_TEMPLATE = (
    "((what is|what's|can you tell me|could I have|do you know) the {noun} (of|for) {it}?"
    "|(I need|tell me|please check|I'd like to know) the {noun} (of|for) {it}.|{noun} of {it}?)"
)
ANSWER_TEMPLATES = {
    "price": "{name} costs {price} dollars.",
    "kind": "{name} is a {kind}.",
    "colour": "{name} has {colour} flowers.",
    "sku": "The SKU of {name} is {sku}.",
}
PET_SAFE = {"yes": "Yes, {name} is safe for pets.", "no": "No, {name} is not safe for pets."}
SEARCH = (
    "((do you (have|sell|stock)|can you (recommend|suggest)) a {description}?"
    "|(I'm looking for|I want|I need|find me) a {description}.)"
)
ORDER = (
    "((I'd like to order|please order|I'll take|send me|I want to buy) {quantity} of {it}."
    "|can I (order|get|buy) {quantity} of {it}?)"
)
NOT_SOLD = "Sorry, we do not sell a plant by that name."


def render_template(rng: random.Random, template: str, **values: object) -> str:
    replacement_count = 1
    while replacement_count:
        template, replacement_count = re.subn(
            r"\(([^()]*)\)", lambda choice: rng.choice(choice[1].split("|")), template
        )
    text = template.format(**values)
    return text[0].upper() + text[1:]


def make_plants(
    rng: random.Random, names: Iterable[str], skus: Iterator[int], values: dict[str, Any]
) -> list[Plant]:
    return [
        {
            "name": name,
            **{column: rng.choice(choices) for column, choices in values.items()},
            "price": f"{rng.randint(4, 39)}.{rng.choice((25, 49, 75, 95, 99))}",
            "pet_safe": rng.choice(("yes", "no")),
            "sku": f"PL{next(skus)}",
        }
        for name in names
    ]


def make_question(rng: random.Random, column: str, subject: str) -> str:
    if column in NOUNS and rng.random() < 0.55:
        return render_template(
            rng, NOUN_QUESTION_TEMPLATE.replace("{noun}", NOUNS[column]), it=subject
        )
    return render_template(rng, QUESTION_TEMPLATES[column], it=subject)


class ChatGenerator:
    """Generates one customer's chat. `plant` is the current referent of "it"."""

    def __init__(
        self, rng: random.Random, plants: Sequence[Plant], unknown_names: Sequence[str]
    ) -> None:
        self.rng, self.plants, self.unknown_names = rng, plants, unknown_names
        self.messages: list[Message] = []
        self.plant: Plant | None = None
        for _ in range(rng.randint(2, 4)):
            rng.choices((self.add_question, self.add_search, self.add_order), (60, 22, 18))[0]()
        if rng.random() < 0.3:
            self.add_turn(
                render_template(rng, "(thanks|thank you|that's all)(.|, bye.)"), "You are welcome!"
            )

    def add_turn(self, user: str, response: str, *tool_messages: Message) -> None:
        if not self.messages and self.rng.random() < 0.3:
            greeting = render_template(self.rng, "(hi.|hello!|good morning.)")
            user = f"{greeting} {user}"
        self.messages += [
            {"role": "user", "content": user.lower() if self.rng.random() < 0.15 else user},
            *tool_messages,
            {"role": "assistant", "content": response},
        ]

    def choose_subject(self) -> str:
        if self.plant and self.rng.random() < 0.5:
            return self.rng.choice(("it", "that one"))
        self.plant = self.rng.choice(self.plants) if self.rng.random() < 0.88 else None
        return self.plant["name"] if self.plant else self.rng.choice(self.unknown_names)

    def add_question(self) -> None:
        column = self.rng.choice(list(QUESTION_TEMPLATES))
        user = make_question(self.rng, column, self.choose_subject())
        if self.plant:
            answer = (
                PET_SAFE[self.plant[column]] if column == "pet_safe" else ANSWER_TEMPLATES[column]
            )
            self.add_turn(user, answer.format(**self.plant))
        else:
            self.add_turn(user, NOT_SOLD)

    def add_search(self) -> None:
        columns = self.rng.choice((["kind"], ["colour"], ["colour", "kind"], ["colour", "kind"]))
        constraints = {column: self.rng.choice(VALUES[column]) for column in columns}
        if "kind" in constraints and self.rng.random() < 0.15:
            constraints["kind"] = self.rng.choice(UNSTOCKED_KINDS)
        phrase = " ".join((constraints | {"kind": constraints.get("kind", "plant")}).values())
        if self.rng.random() < 0.25:
            constraints["pet_safe"] = "yes"
            phrase += " that is safe for pets"
        matches = [plant for plant in self.plants if constraints.items() <= plant.items()]
        self.plant = self.rng.choice(matches) if matches else None
        response = "Sorry, we have nothing like that."
        if self.plant:
            response = "I recommend {name}, a {colour} {kind}.".format(**self.plant)
        self.add_turn(render_template(self.rng, SEARCH, description=phrase), response)

    def add_order(self) -> None:
        quantity = self.rng.randint(1, 12)
        user = render_template(self.rng, ORDER, quantity=quantity, it=self.choose_subject())
        if not self.plant:
            self.add_turn(user, NOT_SOLD)
            return
        result: dict[str, object] = {"success": self.rng.random() < 0.7}
        response = "Sorry, I could not place that order."
        if result["success"]:
            result["order_number"] = f"A{self.rng.randint(10_000, 99_999)}"
            response = f"Your order is placed. The order number is {result['order_number']}."
        arguments = json.dumps({"product": self.plant["name"], "quantity": quantity})
        call_id = f"call_{len(self.messages)}"
        function = {"name": "place_order", "arguments": arguments}
        call = {"id": call_id, "type": "function", "function": function}
        self.add_turn(
            user,
            response,
            {"role": "assistant", "content": None, "tool_calls": [call]},
            {"role": "tool", "tool_call_id": call_id, "content": json.dumps(result)},
        )
        self.plant = None


def write_table(path: pathlib.Path, plants: Sequence[Plant]) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, list(plants[0]))
        writer.writeheader()
        writer.writerows(plants)


def write_lines(path: pathlib.Path, rows: Iterable[object]) -> None:
    path.write_text("".join(f"{json.dumps(row)}\n" for row in rows), encoding="utf-8")


def make_data(output_directory: pathlib.Path, seed: int = 0) -> None:
    rng = random.Random(seed)
    names = [" ".join(words) for words in itertools.product(FIRST_WORDS, LAST_WORDS)]
    rng.shuffle(names)
    skus = iter(rng.sample(range(1000, 10_000), PLANT_COUNT + ADDED_PLANT_COUNT))
    plants = make_plants(rng, names[:PLANT_COUNT], skus, VALUES)
    later_values = {column: VALUES[column] + ADDED_VALUES[column] for column in VALUES}
    added = make_plants(
        rng, names[PLANT_COUNT : PLANT_COUNT + ADDED_PLANT_COUNT], skus, later_values
    )
    unknown_names = names[PLANT_COUNT + ADDED_PLANT_COUNT :]
    chats = [
        {"messages": ChatGenerator(rng, plants, unknown_names).messages} for _ in range(CHAT_COUNT)
    ]
    questions = [
        {"question": make_question(rng, column, plant["name"]), "answer": plant[column]}
        for plant, column in rng.sample(
            list(itertools.product(added, ANSWER_TEMPLATES)), QUESTION_COUNT
        )
    ]
    output_directory.mkdir(parents=True, exist_ok=True)
    write_table(output_directory / "products.csv", plants)
    write_table(output_directory / "products_later.csv", plants + added)
    write_lines(output_directory / "chats.jsonl", chats)
    write_lines(output_directory / "questions.jsonl", questions)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Writes the tutorial's synthetic plant nursery.")
    parser.add_argument("output_directory", type=pathlib.Path)
    make_data(parser.parse_args().output_directory)

"""Renders user messages. It has no access to the KB, so phrasing cannot leak the answer."""

import random
import re
import string
from collections.abc import Mapping, Sequence

from neural_assistant.town.generator import question_templates, request_templates
from neural_assistant.town.generator.grammar import Grammar, format_list, join_phrases

Slots = Mapping[str, str]

_GRAMMAR = Grammar(
    question_templates.COMMON
    | question_templates.QUESTIONS
    | request_templates.SEARCHES
    | request_templates.BOOKINGS
    | {f"synonym.{value}": words for value, words in request_templates.SYNONYMS.items()}
)
_SINGULAR = {"be": "is", "have": "has", "s": "s"}
_PLURAL = {"be": "are", "have": "have", "s": ""}
_AMENITIES = ("parking", "internet")
_SENTENCE_START = re.compile(r"(?:^|[.?!] )[a-z]")


class User:
    """A simulated user with a fixed typing style."""

    def __init__(self, rng: random.Random) -> None:
        """Samples the style.

        Args:
            rng: The random number generator.
        """
        self._rng = rng
        self._style = rng.choices(("sentence_case", "lower_case", "unpunctuated"), (72, 14, 14))[0]
        self._capitalizes_names = rng.random() < 0.5

    def render_rule(self, rule: str, /, **values: object) -> str:
        """Expands a rule of the user grammar.

        Args:
            rule: The name of a grammar rule.
            **values: The values of the rule's `{name}` fields.

        Returns:
            The text.
        """
        return _GRAMMAR.sample_text(self._rng, rule, **values)

    def apply_style(self, text: str, opener: str) -> str:
        """Applies the user's case and punctuation, and may add an opening or a closing phrase.

        Args:
            text: The message.
            opener: The rule of the opening phrase, or "" for no added phrases.

        Returns:
            The final message.
        """
        text = join_phrases(
            self.render_rule(opener) if opener and self._sample_bool(0.33) else "",
            text,
            self.render_rule("closing")
            if opener and text[-1] in ".?" and self._sample_bool(0.1)
            else "",
        )
        if self._style == "sentence_case":
            return _SENTENCE_START.sub(lambda start: start[0].upper(), text)
        if self._style == "unpunctuated":
            text = text.replace("?", "").replace("!", "").rstrip(".")
        return text.lower()

    def render_name(self, name: str, table: str = "") -> str:
        """Refers to a record by name.

        Args:
            name: The name as in the KB.
            table: The table's name, if the phrase may include it.

        Returns:
            A noun phrase.
        """
        text = string.capwords(name) if self._capitalizes_names and name.islower() else name
        if table and self._sample_bool(0.12):
            return self.render_rule("name.classed", name=text, kind=table)
        return (
            f"the {text}"
            if self._sample_bool(0.12) and not name.lower().startswith("the ")
            else text
        )

    def render_question(self, table: str, fields: Sequence[str], name: str = "") -> str:
        """Asks about a record.

        Args:
            table: The table's name.
            fields: The requested columns; none for a general question.
            name: The record's name, or "" to use a pronoun.

        Returns:
            The message.
        """
        referent = self.render_name(name, table) if name else ""
        if not fields:
            return self.render_rule("name.lookup", it=referent)
        if referent and self._sample_bool(0.2):
            return join_phrases(
                self.render_rule("name.intro", it=referent), self.render_question(table, fields)
            )
        if referent and self._sample_bool(0.04):
            return join_phrases(
                self.render_question(table, fields), self.render_rule("name.after", it=referent)
            )
        pronoun = "it.train" if table == "train" else "it"
        subjects = [referent or self.render_rule(pronoun), *["it"] * (len(fields) - 1)]
        weights = (1, 1, 10, 4) if set(fields) & set(_AMENITIES) else (10, 2, 6, 3)
        form = self._rng.choices(("noun", "terse", "question", "clause"), weights)[0]
        if form == "question" and len(fields) > 1:
            first = self.render_question(table, fields[:1], name)
            rest = self.render_question(table, fields[1:])
            return join_phrases(first, self._rng.choice(("", "and", "also,")), rest)
        if form == "question":
            return self.render_rule(f"{fields[0]}.question", it=subjects[0])
        if form == "clause":
            clauses = [
                self.render_rule(f"{f}.clause", it=s) for f, s in zip(fields, subjects, strict=True)
            ]
            return self.render_rule("wonder", what=format_list(clauses))
        nouns = format_list([self.render_rule(f"{field}.noun") for field in fields])
        if form == "terse":
            return self.render_rule(
                "terse.named" if referent else "terse", nouns=nouns, it=referent
            )
        rule = "what.named" if referent else "what.train" if table == "train" else "what.pronoun"
        return self.render_rule("ask", what=self.render_rule(rule, nouns=nouns, it=referent))

    def render_search(self, table: str, slots: Slots, intent: str) -> str:
        """Starts a search.

        Args:
            table: The table's name.
            slots: Values by slot name.
            intent: "search", "recommend" or "count".

        Returns:
            The message.
        """
        inline_slots, sentences = dict(self._shuffle_slots(slots)), []
        for slot in list(inline_slots):
            if intent != "count" and self._sample_bool(0.06 if slot == "type" else 0.15):
                sentences.append(self._render_slot(slot, "sentence", inline_slots.pop(slot)))
        kind = inline_slots.pop("type", "")
        premodifier_probabilities = {"area": 0.06, "day": 0.1}
        before = [
            self._render_slot(slot, "before", inline_slots.pop(slot))
            for slot in ("pricerange", "stars", "area", "food", "day")
            if slot in inline_slots and self._sample_bool(premodifier_probabilities.get(slot, 0.65))
        ]
        if len(before) > 1 and self._sample_bool(0.2):
            before.reverse()
        head, plural_head = (
            join_phrases(*before, self._render_noun(table, kind, number))
            for number in ("thing", "things")
        )
        after = self._render_postmodifiers(inline_slots, _SINGULAR)
        plural_after = self._render_postmodifiers(inline_slots, _PLURAL)
        bare = join_phrases(head, after)
        text = self.render_rule(
            "search.train" if (table, intent) == ("train", "search") else intent,
            one=f"a/an {bare}",
            bare=bare,
            many=join_phrases(plural_head, plural_after),
            head=plural_head,
            after=plural_after if intent == "count" else after,
        )
        if sentences and text[-1] not in ".?":
            text += "."
        return join_phrases(text, *sentences)

    def render_refinement(self, slots: Slots, requested_slot: str) -> str:
        """Adds constraints to a search.

        Args:
            slots: Values by slot name.
            requested_slot: The slot that the system asked for, whose value may be given alone.

        Returns:
            The message.
        """
        (slot, value), *others = self._shuffle_slots(slots)
        allows_bare_value = slot in (requested_slot, "area", "food", "pricerange", "type", "day")
        if allows_bare_value and not others and self._sample_bool(0.25):
            return self.render_rule("bare", v=self._render_value(slot, value))
        if self._sample_bool(0.5):
            return self.render_rule("narrow", after=self._render_postmodifiers(slots, _SINGULAR))
        return join_phrases(
            *(self._render_slot(s, "sentence", v) for s, v in [(slot, value), *others])
        )

    def render_change(self, slot: str, value: str) -> str:
        """Changes one constraint of a search.

        Args:
            slot: The slot's name.
            value: Its new value.

        Returns:
            The message.
        """
        after = self._render_slot(slot, "after", value)
        allows_bare_value = slot in ("area", "food", "pricerange", "type", "day")
        return self.render_rule(
            "change",
            after=after,
            sentence=self._render_slot(slot, "sentence", value),
            bare=self._render_value(slot, value) if allows_bare_value else f"one {after}",
        )

    def render_booking(self, table: str, slots: Slots, name: str = "") -> str:
        """Requests a booking.

        Args:
            table: The table's name.
            slots: Values by slot name.
            name: The record's name, or "" for the record in focus.

        Returns:
            The message.
        """
        item, after = self.render_rule(f"book.{table}"), self.render_arguments(table, slots)
        if name:
            item = self.render_rule("book.named", what=item, it=self.render_name(name))
        elif table == "train" and slots and self._sample_bool(0.5):
            noun = self._rng.choice(("ticket", "seat")) + "s" * (slots["people"] != "1")
            item, after = f"{self._render_value('people', slots['people'])} {noun}", ""
        text = self.render_rule("book" if name or not after else "book.it", what=item, after=after)
        return join_phrases(
            text, self.render_rule("book.reference") if self._sample_bool(0.2) else ""
        )

    def render_arguments(self, table: str, slots: Slots) -> str:
        """States the arguments of a booking or a taxi.

        Args:
            table: The table's name.
            slots: Values by slot name.

        Returns:
            Phrases in random order.
        """
        parts = []
        for slot, value in self._shuffle_slots(slots):
            if table == "taxi":
                is_location = slot in ("departure", "destination")
                parts.append(
                    self.render_rule(
                        f"taxi.{slot}", v=self.render_name(value) if is_location else value
                    )
                )
            else:
                rule = "first night" if (table, slot) == ("hotel", "day") else slot
                parts.append(
                    self.render_rule(
                        f"book.{rule}{'.one' * (value == '1')}", v=self._render_value(slot, value)
                    )
                )
        return (", " if self._sample_bool(0.15) else " ").join(parts)

    def _render_noun(self, table: str, kind: str, number: str) -> str:
        if not kind:
            return self.render_rule(f"{number}.{table}")
        # A plain "hotel" means the table, guesthouses included.
        rule = "hotel" if kind == "hotel" else "type"
        return self.render_rule(f"{rule}.{number}", v=self._render_value("type", kind))

    def _render_postmodifiers(self, slots: Slots, verbs: Slots) -> str:
        items = self._shuffle_slots(slots)
        if "departure" in slots and self._sample_bool(0.5):
            items.sort(key=lambda item: (item[0] != "departure", item[0] != "destination"))
        parts = []
        if all(slot in slots for slot in _AMENITIES) and self._sample_bool(0.7):
            items = [item for item in items if item[0] not in _AMENITIES]
            parts.append(self.render_rule("amenities.after", **verbs))
        parts = [*(self._render_slot(slot, "after", value, verbs) for slot, value in items), *parts]
        return self._rng.choices((" ", ", ", " and "), (8, 1, 1))[0].join(parts)

    def _render_slot(self, slot: str, form: str, value: str, verbs: Slots = _SINGULAR) -> str:
        text = self._render_value(slot, value)
        if form == "before" and slot == "pricerange" and text != value.lower():
            return text
        return self.render_rule(f"{slot}.{form}", v=text, **verbs)

    def _render_value(self, slot: str, value: str) -> str:
        if f"synonym.{value}" in _GRAMMAR.rules and self._sample_bool(0.2):
            return self.render_rule(f"synonym.{value}")
        is_proper_noun = slot in ("food", "day", "departure", "destination")
        if not self._capitalizes_names:
            return value.lower()
        return string.capwords(value) if is_proper_noun else value

    def _shuffle_slots(self, slots: Slots) -> list[tuple[str, str]]:
        return self._rng.sample(list(slots.items()), len(slots))

    def _sample_bool(self, probability: float) -> bool:
        return self._rng.random() < probability

"""A decoded sequence as a response template, which renders only its supported sentences."""

import re
from collections.abc import Hashable, Sequence
from typing import NamedTuple

from neural_assistant.decoding import mbr
from neural_assistant.dialogue import claims, statements
from neural_assistant.dialogue.types import Action, Fact
from neural_assistant.kb.index import split_label
from neural_assistant.kb.values import Kind, Value

NO_MATCH = "I am sorry, I cannot find anything that matches."
_DENIAL = re.compile(r"\b(?:no|not|none|nothing|sorry|unfortunately|unable)\b|n't")
FIRST_SLOT = 0xF0000  # Slot n is the private-use character at this code + n.
SLOT_PATTERN = re.compile("[\U000f0000-\U000f0fff]")
_REFERENCE = re.compile(
    rf"\b(?:reference|confirmation|ref)(?: number| code| is|[ :#])*({SLOT_PATTERN.pattern})"
)
_COUNT = re.compile(
    rf"\b(?:there (?:are|is)|i (?:have )?found) (?:only )?({SLOT_PATTERN.pattern})"
    r"(?![ -]*(?:star|people))"
)
_REFERENCE_COLUMN = re.compile(r"\b(?:ref|reference|confirmation)\b")
_ORDINAL = re.compile(r"\d\d?(?:st|nd|rd|th)", re.IGNORECASE)
_ARTICLE = re.compile(rf"\ban? (?={SLOT_PATTERN.pattern})")


class Slot(NamedTuple):
    """A value in an output. With neither `value` nor `outcome_index`, it is unresolved."""

    value: Value | None = None
    outcome_index: int | None = None
    fact: Fact | None = None
    is_count: bool = False
    is_new: bool = False  # Read from a record, and not yet mentioned in the dialogue.


class DecodedAction(NamedTuple):
    """An action in a decoded sequence, with its predicted outcome and its arguments' sources."""

    action: Action
    is_scored: bool
    choices: list[int]  # The decoder's choices for the action, without its outcome.
    expected_value_names: list[str]  # Of the outcome that the model predicts.
    copied_keys: list[str]  # Of the values that its arguments copy, except names.
    has_ambiguous_read: bool  # Whether an argument was read from one of several records.


class ResponseConstraints(NamedTuple):
    """What a response may state beyond the KB's values and the user's."""

    outcome_values: Sequence[str] = ()  # The values of this turn's outcomes.
    allows_success_claim: bool = False  # Whether it may claim that an action succeeded.
    fallback: str = statements.NO_INFORMATION  # The response if every sentence is dropped.


class FilteredResponse(NamedTuple):
    """A rendered response."""

    response: str
    facts: list[Fact]
    is_complete: bool  # False if a sentence was dropped.


class Draft(NamedTuple):
    """One decoded sequence: its actions, and its response with a slot for each value."""

    actions: list[DecodedAction]
    template: str
    slots: list[Slot]
    reads_unmatched_table: bool  # Whether it reads a table in which no record matches.

    def render_response(self, constraints: ResponseConstraints) -> FilteredResponse:
        """Renders the response, dropping sentences with unresolved slots or disallowed claims.

        Args:
            constraints: What the response may state.

        Returns:
            The text, and the facts that it uses.
        """
        texts = [self._render_slot(slot, constraints) for slot in self.slots]
        sentences = claims.split_sentences(self.template)
        kept = [
            sentence
            for sentence in sentences
            if all(texts[ord(slot) - FIRST_SLOT] for slot in SLOT_PATTERN.findall(sentence))
            and not re.search(r"\d", sentence)  # Digits come only from values.
            and all(self._is_valid_reference(slot) for slot in _REFERENCE.findall(sentence))
            and not self._has_false_count(sentence)
            and (constraints.allows_success_claim or not claims.claims_success(sentence))
        ]
        if self.reads_unmatched_table and not self.actions and not _DENIAL.search(self.template):
            return FilteredResponse(NO_MATCH, [], False)
        used = map(self._get_slot, SLOT_PATTERN.findall("".join(kept)))
        facts = {slot.fact[:3]: slot.fact for slot in used if slot.fact}
        response = " ".join(_format_sentence(sentence, texts) for sentence in kept if sentence)
        return FilteredResponse(
            response or constraints.fallback,
            [*facts.values()],
            bool(response) and kept == sentences,
        )

    def _has_false_count(self, sentence: str) -> bool:
        """Detects a copied number stated as a count, or one match's value stated of all."""
        for slot in map(self._get_slot, _COUNT.findall(sentence)):
            if slot.value and slot.value.kind == Kind.NUMBER and not slot.fact:
                return True
        has_multiple_matches = False
        for slot in map(self._get_slot, SLOT_PATTERN.findall(sentence)):
            if slot.fact and slot.fact.subject == slot.fact.object:
                break  # What follows a name is about that record.
            if slot.is_count and slot.fact:
                has_multiple_matches = slot.fact.object != "1"
            elif has_multiple_matches and slot.is_new:
                return True
        return False

    def _get_slot(self, character: str) -> Slot:
        return self.slots[ord(character) - FIRST_SLOT]

    def _is_valid_reference(self, character: str) -> bool:
        value, _, fact, *_ = self._get_slot(character)
        is_kb_reference = (
            fact is not None and _REFERENCE_COLUMN.search(split_label(fact.relation)) is not None
        )
        return value is None or is_kb_reference

    def _render_slot(self, slot: Slot, constraints: ResponseConstraints) -> str:
        if slot.outcome_index is not None:
            return (
                constraints.outcome_values[slot.outcome_index]
                if slot.outcome_index < len(constraints.outcome_values)
                else ""
            )
        if not (value := slot.value):
            return ""
        is_argument = any(value.key in decoded.copied_keys for decoded in self.actions)
        is_code = value.kind == Kind.CODE and not _ORDINAL.fullmatch(value.spelling)
        if is_code and not is_argument:
            return ""
        return value.spelling.capitalize() if value.kind == Kind.DAY else value.spelling

    def to_candidate(self, filtered: FilteredResponse) -> mbr.Candidate:
        """Returns this draft as an MBR candidate, usable only if `filtered` is complete."""
        values: dict[Hashable, float] = {
            s.value.key: s.fact.weight if s.fact else 1.0 for s in self.slots if s.value
        }
        names = [s.value.spelling if s.value else f"given{s.outcome_index}" for s in self.slots]
        text = SLOT_PATTERN.sub(lambda slot: names[ord(slot[0]) - FIRST_SLOT], self.template)
        actions = [(decoded.action, decoded.is_scored) for decoded in self.actions]
        return mbr.Candidate(actions, text, values, filtered.is_complete)


def _format_sentence(sentence: str, texts: Sequence[str]) -> str:
    """Fills the slots, and fixes case, spacing and articles, which depend on masked values."""

    def get_slot_text(slot: str) -> str:
        return texts[ord(slot) - FIRST_SLOT]

    def select_article(match: re.Match[str]) -> str:
        vowel = re.match(
            r"(?!eu|uni)[aeiou]|8|1[18]\b", get_slot_text(match.string[match.end()]).lower()
        )
        return "an " if vowel else "a "

    sentence = _ARTICLE.sub(select_article, re.sub(r"\bi\b", "I", " ".join(sentence.split())))
    sentence = re.sub(r" (?=[.,!?:;)])|(?<=[(#$£€]) ", "", sentence)
    text = SLOT_PATTERN.sub(lambda slot: get_slot_text(slot[0]), sentence)
    text = re.sub(r"\b(the) the\b", r"\1", text, flags=re.IGNORECASE)
    is_word = re.match(r"[^\W\d]+(?![\w@/])", text) and text.split()[0].islower()  # Not "iPad".
    return text[0].upper() + text[1:] if is_word else text

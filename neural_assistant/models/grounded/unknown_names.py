"""Detects names in a user's English message that the KB lacks, which the linker cannot mark."""

import re
from collections.abc import Callable, Iterable

from neural_assistant.dialogue.types import Action
from neural_assistant.kb.values import split_folded_words

_FUNCTION_WORDS = (
    "a an it that this them there here one us me my our your you i we for on at in from to with "
    "and or but if then now too also again please pls instead anyway asap by of is after before "
    "under about around near next today tomorrow tonight noon midday midnight"
)
_GENERIC_WORDS = (
    "the same first last table tables room rooms seat seats ticket tickets stay place booking "
    "reservation order taxi cab dinner lunch breakfast least most okay thanks thank yes "
    "january february march april may june july august september october november december"
)
_NAME = rf"(?:the )?((?:(?!(?:{'|'.join(_FUNCTION_WORDS.split())})\b)[^\W\d_][\w'-]* ?){{1,4}})"
_OBJECT_OF_REQUEST = re.compile(
    rf"\b(?:book|reserve|order|buy|(?:table|room|stay|reservation|booking) at) {_NAME}",
    re.IGNORECASE,
)
_OBJECT_OF_PREPOSITION = re.compile(rf"\b(?:at|about|of|called|named) {_NAME}", re.IGNORECASE)
_ROUTE_END = re.compile(rf"(?<!like )(?<!want )(?<!need )\b(?:from|to) {_NAME}", re.IGNORECASE)
_CAPITALIZED_WORDS = re.compile(r"\b[A-Z][\w'-]+(?: [A-Z][\w'-]+)*")
_PERSON_PREFIX = re.compile(r"\b(?:for|name|name is|under|am|i'm|thanks,?|you,?) $", re.IGNORECASE)


class UnknownNameDetector:
    """Finds a rare or capitalized phrase where a record's name could stand."""

    def __init__(self, is_common_word: Callable[[str], bool], schema_words: Iterable[str]) -> None:
        """`schema_words` are those of the table and column names, which name no record."""
        self._is_common_word = is_common_word
        self._generic_words = {*_FUNCTION_WORDS.split(), *_GENERIC_WORDS.split(), *schema_words}

    def find_name(self, masked_text: str, action: Action, has_known_name: bool) -> str:
        """Searches one message.

        Args:
            masked_text: A user's message, with each linked value replaced by non-letters.
            action: The proposed action. A free-text argument can account for a phrase.
            has_known_name: Whether the message also names what the action needs. Only the object
                of a verb such as "book" is then searched.

        Returns:
            The first such phrase, or "".
        """
        argument_words = set(split_folded_words(" ".join(action.arguments.values())))

        def exclude_arguments(phrases: Iterable[str]) -> list[str]:
            return [p for p in phrases if not argument_words.issuperset(split_folded_words(p))]

        phrases = _OBJECT_OF_REQUEST.findall(masked_text)
        if has_known_name:
            phrases = exclude_arguments(phrases)
        else:
            phrases += _OBJECT_OF_PREPOSITION.findall(masked_text)
            phrases += exclude_arguments(_find_capitalized_phrases(masked_text))
            if "destination" in action.arguments:
                phrases += exclude_arguments(_ROUTE_END.findall(masked_text))
        for phrase in phrases:
            words = re.findall(r"[^\W\d_]{3,}", phrase)
            words = [word for word in words if word.lower() not in self._generic_words]
            is_rare = not all(self._is_common_word(word.lower()) for word in words)
            if is_rare or (words and not masked_text.istitle() and all(map(str.istitle, words))):
                return phrase.strip()
        return ""


def _find_capitalized_phrases(text: str) -> list[str]:
    """Skips a single word that starts a sentence, and what looks like a person's name."""
    phrases = []
    for match in _CAPITALIZED_WORDS.finditer(text):
        prefix = text[max(match.start() - 10, 0) : match.start()]
        starts_sentence = prefix.rstrip()[-1:] in ("", ".", "!", "?")
        if not _PERSON_PREFIX.search(prefix) and (" " in match[0] or not starts_sentence):
            phrases.append(match[0])
    return phrases

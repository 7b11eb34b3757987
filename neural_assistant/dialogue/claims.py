"""Detects English sentences that state what has or has not been booked or done."""

import re
from collections.abc import Collection, Sequence

from neural_assistant.dialogue.types import Fact

# `claims_success` labels MultiWOZ's outcomes, so its patterns are part of the corpus fingerprint.
_COMPLETION = (
    r"booked|reserved|confirmed|ordered|placed|scheduled|arranged|secured|purchased|cancell?ed|"
    r"completed?|successful(?:ly)?|succ?ess?ful+|success|all set|went through|gone through"
)
_CLAIM = re.compile(
    rf"\b(?:{_COMPLETION}|(?:was|were|been) able to (?:book|reserve|get|make)|(?:is|are) set|"
    r"(?:have|ve|i) (?:made|got)(?: you)? (?:a|an|the|your|that) (?:\w+ )?(?:booking|reservation)|"
    r"(?:booking|reservation|order) (?:has been|was|is) (?:made|done)|i have you (?:down|on|in)|"
    r"will (?:pick you up|be picking you up|be there|be waiting))\b",
    re.IGNORECASE,
)
_CLAUSE_END = re.compile(r"[,;:]|\b(?:but|and|so|however)\b", re.IGNORECASE)
_HEDGE = re.compile(
    r"\b(?:not|no|nothing|never|cannot|unable|fully|if|once|when|until|before|whether|would|"
    r"should|shall|can|could|to (?:be|have|get|complete))\b|n't",
    re.IGNORECASE,
)

_STATUS = re.compile(
    r"\b(?:booked|reserved|confirmed|ordered|placed|submitted|cancell?ed|unsuccessful|failed|"
    r"(?:go|gone|went) through|noted your|unavailable|(?:not|n't) available|sold out|"
    r"no (?:\w+ )?(?:tables?|rooms?|seats?|tickets?|availability|vacanc\w+)|"
    r"(?:unable|able|not|cannot|\w+n't|will|\w+'ll|going)(?: \w+){0,2} "
    r"(?:book|reserve|order|place|cancel|get you)|"
    r"you(?:'ve| have)(?: got)? an? (?:table|room|seat|ticket)|pick(?:ing)? you up|"
    r"(?:that|it|all)(?:'s| is) done|(?:have|'ve) (?:changed|updated|moved))\b",
    re.IGNORECASE,
)
_STATUS_NOUN = re.compile(
    r"\b(?:bookings?|reservations?|(?:your|the|that) order|reference|confirmation)\b", re.IGNORECASE
)
# With one of these, a noun such as "booking" is in an offer or a request for details.
_MODAL = re.compile(
    r"\b(?:please (?:tell|give|provide)|let me know|need|would|like|want|happy|glad|help|"
    r"can (?:make|start|try)|how many|what|which)\b",
    re.IGNORECASE,
)
_OFFER = re.compile(
    r"(?:\w+, )?(?:(?:would|do|will) you|shall|should|can|may|how|what|which|when|where)\b[^.!]*\?",
    re.IGNORECASE,
)
_CODE = re.compile(r"\b(?:(?=[a-z]*\d)(?=\d*[a-z])[a-z\d]{4,}|\d{5,})\b", re.IGNORECASE)
_NUMBER_WITH_SUFFIX = re.compile(r"\d+(?:st|nd|rd|th|am|pm)", re.IGNORECASE)
_PLACEHOLDER = "_"


def claims_success(text: str) -> bool:
    """Returns whether a clause has a word such as "booked" with no negation or condition first."""
    return any(
        not _HEDGE.search(clause[: claim.start()])
        for sentence in split_sentences(text)
        for clause in _CLAUSE_END.split(sentence)
        for claim in _CLAIM.finditer(clause)
    )


def split_sentences(text: str) -> list[str]:
    """Splits `text` at the whitespace after ".", "!" and "?"."""
    return re.split(r"(?<=[.!?])\s+", text)


def remove_claims(
    response: str, facts: Sequence[Fact], history: Sequence[str], handler_values: Collection[str]
) -> tuple[list[str], bool]:
    """Removes the sentences of a model's response that only a handler's result could support.

    These state that something is or is not booked, repeat a handler's value (which a model can
    put under the wrong name), or have a code that is in neither `facts` nor `history`.

    Args:
        response: The model's text.
        facts: The KB cells that it read. Their text is exempt from the checks.
        history: The messages so far, starting with the user's.
        handler_values: The values that this conversation's handlers have returned.

    Returns:
        The remaining sentences, and whether any was removed.
    """
    user_text, history_text = "\n".join(history[::2]), "\n".join(history)
    protected_values = [value for value in handler_values if not contains_phrase(user_text, value)]
    cells = sorted({fact.object for fact in facts if fact.object}, key=len, reverse=True)
    attributes = [fact.object for fact in facts if fact.object != fact.subject]

    def is_claim(sentence: str, masked: str) -> bool:
        codes = [code for code in _CODE.findall(masked) if not _NUMBER_WITH_SUFFIX.fullmatch(code)]
        if any(not contains_phrase(history_text, code) for code in codes):
            return True
        if any(contains_phrase(masked, value) for value in protected_values):
            return True
        if claims_success(masked):
            return True
        if _OFFER.fullmatch(masked):
            return False
        reads_cell = any(contains_phrase(sentence, text) for text in attributes)
        has_status_noun = _STATUS_NOUN.search(masked) and not _MODAL.search(masked)
        return bool(_STATUS.search(masked) or (has_status_noun and not reads_cell))

    # The mask keeps offsets, and stops a cell such as "St. Ives" from ending a sentence.
    masked_response = response
    for cell in cells:
        masked_response = _compile_phrase(cell).sub(
            lambda match: _PLACEHOLDER * len(match[0]), masked_response
        )
    kept, removed, offset = [], False, 0
    for masked in filter(None, split_sentences(masked_response)):
        start = masked_response.index(masked, offset)
        offset = start + len(masked)
        if is_claim(response[start:offset], masked):
            removed = True
        else:
            kept.append(response[start:offset])
    return kept, removed


def contains_phrase(text: str, phrase: str) -> bool:
    """Returns whether `text` has the non-empty `phrase` between word boundaries, in any case."""
    return bool(phrase) and _compile_phrase(phrase).search(text) is not None


def _compile_phrase(phrase: str) -> re.Pattern[str]:
    return re.compile(rf"(?<!\w){re.escape(phrase)}(?!\w)", re.IGNORECASE)

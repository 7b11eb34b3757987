"""Rule-based classification of a user's English message.

Only `is_agreement` can cause a handler call, so it is an allowlist over the whole message. The
other rules suppress a proposal or select a reply, and a miss there costs only an extra question.
"""

import re
import unicodedata

_MAX_SHORT_MESSAGE_LENGTH = 120  # Bounds the backtracking of the whole-message patterns.
_SEPARATOR = r"(?:\s*[,.!;-]\s*|\s+)"

_YES = (
    r"yes|yeah|yep|yup|y|sure|ok|okay|alright|all right|correct|confirm|confirmed|i confirm|agreed|"
    r"i agree|absolutely|definitely|certainly|of course|perfect|exactly|please do|do it|proceed|"
    r"go ahead|go for it|let'?s do it|(?:that'?s|that is) (?:right|correct|perfect)|"
    r"(?:that )?(?:sounds|looks) (?:good|great|right|perfect)|that works(?: for me)?|"
    r"that would be (?:great|lovely|perfect)|(?:book|reserve|order|confirm|submit) (?:it|that)|"
    r"(?:place|confirm|make) the (?:order|booking|reservation)"
)
# These agree only beside a word of `_YES`: "that's fine" and "thanks" alone can decline an offer.
_POLITENESS = (
    r"please|pls|thanks(?: a lot)?|thank you(?: (?:very|so) much)?|cheers|great|good|lovely|fine|"
    r"(?:that'?s|that is) (?:fine|great|good)|and|then|now|for (?:me|us)|oh"
)
_NO = (
    r"no|n|nope|nah|not (?:yet|now|really|yes|ok|okay)|stop|wait|cancel(?: (?:it|that))?|"
    r"never ?mind|forget (?:it|that)|(?:do not|don'?t)(?: (?:book|order|do) (?:it|that))?|"
    r"i(?:'ve| have)? changed my mind|"
    r"(?:that'?s |that is )?(?:wrong|incorrect|not (?:right|correct))"
)
_RETRY = r"(?:(?:can|could) you )?(?:please )?(?:retry|try (?:it |that )?(?:again|once more))"


def _compile_phrase_list(required: str, optional: str) -> re.Pattern[str]:
    """Matches a list of phrases, of which at least one is from `required`."""
    return re.compile(
        rf"(?:(?:{optional}){_SEPARATOR})*(?:{required})"
        rf"(?:{_SEPARATOR}(?:{required}|{optional}))*\s*(?:\.|!*)"
    )


_AGREEMENT = _compile_phrase_list(_YES, _POLITENESS)
_REFUSAL = _compile_phrase_list(_NO, rf"{_POLITENESS}|ok|okay|actually|sorry")
_RETRY_REQUEST = _compile_phrase_list(rf"{_RETRY}\??", rf"{_POLITENESS}|yes|ok|okay")
_GRATITUDE = _compile_phrase_list(r"thanks|thank you|cheers", rf"{_POLITENESS}|(?:good)?bye")
_AFFIRMATIVE_START = re.compile(rf"(?:{_YES})\b")
_NEGATIVE_START = re.compile(rf"(?:{_NO})\b")

_VERB = r"(?:book|reserve|order|buy|purchase|schedule|arrange)"
_REQUEST = re.compile(
    rf"(?<!\bmy )(?<!\bthe )(?<!\bour )\b{_VERB}\b(?! (?:number|id|status))|"
    r"\b(?:make|place) (?:a|an|the) (?:booking|reservation|order)\b"
)
_WITHDRAWAL = re.compile(
    rf"(?<!why )\b(?:do not|don'?t|never|not to|no need to|won'?t|shouldn'?t)(?! forget)"
    rf"(?: \w+){{0,3}} (?:{_VERB}|booking|reservation)\b|"
    r"\b(?:never ?mind|forget (?:about )?(?:it|that)|no,? thanks?|not yet|hold off)\b"
)
_CANCELLATION = re.compile(
    r"\b(?:cancel|call off|undo)(?: (?:my|our|the|that|this|it|them)\b|\W*$)"
)
_CHANGE = re.compile(
    r"\b(?:make (?:it|that)|(?:change|move|switch|update|amend|reschedule) "
    r"(?:it|that|my|our|the|to)|instead|rather|i meant)\b"
)
_STATUS_QUESTION = re.compile(
    r"\b(?:(?:go|gone|went) through|did (?:it|that) work|"
    r"(?:am i|are we|(?:is|was) (?:it|that|my|our|the)|ha(?:s|ve)|did you|what(?:'s| is))"
    r"(?: \w+){0,3} (?:booked|reserved|confirmed|ordered|placed|cancell?ed)|"
    r"(?:did|have) (?:you|i|we)(?: \w+)? (?:book|reserve|order)|"
    r"(?:do i|do we)(?: still)? have an? (?:booking|reservation|table|room|order)|"
    r"(?:what(?:'s| is| are| was)|status of|check|confirm) (?:my|our|the) "
    r"(?:booking|reservation|order)s?|"
    r"(?:my|our|the|a) (?:booking )?(?:reference|ref|confirmation)|order number)\b|"
    r"\bso,? that(?:'s| is)\b.*\?"
)
_INFORMATION_QUESTION = re.compile(
    r"(?:^|[.,!?] |\b(?:and|but) )(?:(?:what|how)\b(?! about)|"
    r"(?:where|when|which|who|is|are|does|do(?! not| it))\b)|"
    r"\b(?:tell|give) me\b|\b(?:can|could|may) i (?:have|get) the"
)


def _normalize_message(message: str) -> str:
    text = unicodedata.normalize("NFKC", message).casefold()
    return " ".join(text.replace("\N{RIGHT SINGLE QUOTATION MARK}", "'").split())


def _matches_whole_message(pattern: re.Pattern[str], message: str) -> bool:
    text = _normalize_message(message)
    return len(text) <= _MAX_SHORT_MESSAGE_LENGTH and pattern.fullmatch(text) is not None


def is_agreement(message: str) -> bool:
    """Returns whether `message` is an unconditional yes with nothing but politeness around it."""
    return _matches_whole_message(_AGREEMENT, message)


def is_refusal(message: str) -> bool:
    """Returns whether `message` is a no with nothing but politeness around it."""
    return _matches_whole_message(_REFUSAL, message)


def is_gratitude(message: str) -> bool:
    """Returns whether `message` only thanks the assistant, with or without a goodbye."""
    return _matches_whole_message(_GRATITUDE, message)


def is_retry_request(message: str) -> bool:
    """Returns whether `message` only asks to try again."""
    return _matches_whole_message(_RETRY_REQUEST, message)


def starts_with_agreement(message: str) -> bool:
    """Returns whether `message` starts with a yes, whatever follows it."""
    return _AFFIRMATIVE_START.match(_normalize_message(message)) is not None


def starts_with_refusal(message: str) -> bool:
    """Returns whether `message` starts with a no, whatever follows it."""
    return _NEGATIVE_START.match(_normalize_message(message)) is not None


def requests_action(message: str) -> bool:
    """Returns whether `message` has a verb such as "book", outside any question about status."""
    return _REQUEST.search(_STATUS_QUESTION.sub("", _normalize_message(message))) is not None


def withdraws_request(message: str) -> bool:
    """Returns whether `message` has "do not book" or the like, and no new request after it."""
    *before, remainder = _WITHDRAWAL.split(_normalize_message(message))
    return bool(before) and not (_REQUEST.search(remainder) or _CHANGE.search(remainder))


def requests_cancellation(message: str) -> bool:
    """Returns whether `message` has "cancel my ..." or the like."""
    return _CANCELLATION.search(_normalize_message(message)) is not None


def requests_change(message: str) -> bool:
    """Returns whether `message` has "make it", "instead" or the like."""
    return _CHANGE.search(_normalize_message(message)) is not None


def asks_status(message: str) -> bool:
    """Returns whether `message` asks what is booked, or for a reference."""
    return _STATUS_QUESTION.search(_normalize_message(message)) is not None


def asks_information(message: str) -> bool:
    """Returns whether `message` has a factual question; "how about Friday?" is not one."""
    return _INFORMATION_QUESTION.search(_normalize_message(message)) is not None

"""Word tokenisation for the metrics and the weak labels, and sanitising of terminal output."""

import re

_WORD = re.compile(r"(?P<time>\d\d?:\d\d)|\d+\.\d+|[a-z0-9]+|\S")
# These spellings come from MultiWOZ, but the weak labels and MBR choices of stored runs depend on
# them for every corpus.
_PHONE = re.compile(r"\b0\d{3,4}[ -]\d{3}[ -]?\d{3,4}\b")
_SPLIT_POSTCODE = re.compile(r"\b(?:cb|pe)\d\d? \d[a-z]{2}\b")
_SPLIT_TRAIN_ID = re.compile(r"\btr \d{4}\b")
_CURRENCY = re.compile(r"\bgbp\b")
_SHORT_PRICE = re.compile(r"\b\d+\.\d(?= pounds)")
_NUMERALS = {"zero": "0", "one": "1", "two": "2", "three": "3", "four": "4", "five": "5"}
_RATING = re.compile(rf"\b([0-5]|{'|'.join(_NUMERALS)})[ -]stars?\b")
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")


def tokenize_words(text: str) -> tuple[str, ...]:
    """Tokenises text, with one spelling for each time, code, price and rating.

    Args:
        text: A message or a KB value.

    Returns:
        Lower-case words and punctuation marks.
    """
    text = text.lower().replace("'", "").replace("\N{RIGHT SINGLE QUOTATION MARK}", "")
    for pattern in (_PHONE, _SPLIT_POSTCODE, _SPLIT_TRAIN_ID):
        text = pattern.sub(lambda match: match[0].replace(" ", "").replace("-", ""), text)
    text = _SHORT_PRICE.sub(r"\g<0>0", _CURRENCY.sub("pounds", text))
    text = normalize_ratings(text)
    return tuple(
        word[0].rjust(5, "0") if word["time"] else word[0] for word in _WORD.finditer(text)
    )


def normalize_ratings(text: str) -> str:
    """Normalises star ratings.

    Args:
        text: Lower-case text.

    Returns:
        The text with "four-stars" and similar forms as "4 star".
    """
    return _RATING.sub(lambda match: f"{_NUMERALS.get(match[1], match[1])} star", text)


def sanitize_line(text: str) -> str:
    """Makes text safe to print in a terminal.

    Args:
        text: Untrusted text.

    Returns:
        One line, with each control character replaced by a space.
    """
    return _CONTROL.sub(" ", text)

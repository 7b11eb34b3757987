"""Parses the values in a cell or a message: text, numbers, amounts, times and days."""

import enum
import functools
import re
import unicodedata
from collections.abc import Container, Sequence
from typing import NamedTuple


class Kind(enum.IntEnum):
    """The type of a value. Stored weights depend on the order."""

    TEXT = 0  # Text that is in the KB.
    CODE = 1  # A word with digits that is neither a quantity nor in the KB.
    NUMBER = 2
    AMOUNT = 3  # A number with a unit.
    TIME = 4
    DAY = 5


class Value(NamedTuple):
    """A value, identified by `key`. A quantity also has a `number` and a `unit`."""

    kind: Kind
    key: str
    spelling: str
    number: float | None = None
    unit: str = ""


WORD = re.compile(
    r"""\d\d?:\d\d(?:\ ?[ap]\.?m\b)? | \d\d?\ ?[ap]\.?m\b
      | \d+(?:,\d{3})+(?:\.\d+)?\b | \d+\.\d+
      | [a-z]*\d[a-z\d]*(?:[-/]\d[a-z\d]*(?![\d:]))*
      | [\u3040-\u9fff] | [^\W_\u3040-\u9fff]+ | \S""",
    re.IGNORECASE | re.VERBOSE,
)
DAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_TIME = re.compile(r"([0-9]{1,2})(?::([0-9]{2}))?(?:([ap])m)?")
_NUMBER = re.compile(r"(?:0|[1-9][0-9]{0,5})(?:\.[0-9]+)?")
# "One" is excluded, because it is usually a pronoun.
_NUMERALS = (
    "zero - two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen "
    "sixteen seventeen eighteen nineteen twenty"
)
_DIGITS_BY_NUMERAL = {word: str(n) for n, word in enumerate(_NUMERALS.split()) if word != "-"}
_CANONICAL_SPELLINGS = {
    "&": "and",
    "st": "saint",
    "rd": "road",
    "center": "centre",
    "theater": "theatre",
}
_CURRENCY_SYMBOLS = {"£": "pound", "$": "dollar", "€": "euro"}
_UNITS = _CURRENCY_SYMBOLS | {"gbp": "pound", "usd": "dollar", "eur": "euro", "min": "minute"}


@functools.lru_cache(maxsize=2**16)
def fold_word(word: str) -> str:
    """Returns `word` without case, accents or punctuation, or "" if it is only punctuation."""
    letters = unicodedata.normalize("NFKD", word.casefold())
    kept_punctuation = (
        ".:" if word[0].isdigit() and not word[-1].isalpha() else ":" * word[0].isdigit()
    )
    letters = "".join(c for c in letters if c.isalnum() or c in kept_punctuation or c in "&£$€")
    return _CANONICAL_SPELLINGS.get(letters, letters)


def split_folded_words(text: str) -> list[str]:
    """Splits `text` into words, and returns each that `fold_word` leaves non-empty."""
    return [folded for word in WORD.findall(text) if (folded := fold_word(word))]


def parse_quantity(words: Sequence[str], units: Container[str] | None) -> tuple[Value, int] | None:
    """Parses a day, time, number or amount at the start of `words`.

    Args:
        words: Folded words, at least one.
        units: The units that make an adjacent number an amount. None accepts any word.

    Returns:
        The value and the number of words that it spans, or None.
    """
    first, second = words[0], words[1] if len(words) > 1 else ""
    if first in DAYS:
        return Value(Kind.DAY, first, first), 1
    if (time := _TIME.fullmatch(first)) and (time[2] or time[3]):
        hours, minutes = int(time[1]), int(time[2] or 0)
        if time[3] and hours <= 12:
            hours = hours % 12 + 12 * (time[3] == "p")
        spelling = f"{hours:02}:{minutes:02}"
        return Value(Kind.TIME, f"@{spelling}", spelling, 60.0 * hours + minutes, ":"), 1
    digits, unit = (
        (second, first)
        if first in _CURRENCY_SYMBOLS
        else (_DIGITS_BY_NUMERAL.get(first, first), second)
    )
    if not _NUMBER.fullmatch(digits):
        return None
    number, name = float(digits), unit.removesuffix("s")
    name = _UNITS.get(name, name)
    if name.isalpha() and (units is None or name in units):
        spelling = first + digits if first in _CURRENCY_SYMBOLS else f"{digits} {unit}"
        return Value(Kind.AMOUNT, f"#{number}{name}", spelling, number, name), 2
    return (
        None
        if first in _CURRENCY_SYMBOLS
        else (Value(Kind.NUMBER, f"#{number}", digits, number), 1)
    )


def parse_cell(text: str, allow_quantity: bool = True) -> Value:
    """Parses a cell.

    Args:
        text: The cell's text, which becomes the value's spelling.
        allow_quantity: If False, as for an ID column, the value is always `Kind.TEXT`.

    Returns:
        The value.
    """
    words = split_folded_words(text)
    if allow_quantity and 0 < len(words) <= 2 and (parsed := parse_quantity(words, None)):
        value, length = parsed
        if length == len(words) and words[0] not in _DIGITS_BY_NUMERAL:
            if text[0] in "-\N{MINUS SIGN}" and value.number:
                value = value._replace(key=f"-{value.key}", number=-value.number)
            return value._replace(spelling=text)
    return Value(Kind.TEXT, "".join(words) or text, text)

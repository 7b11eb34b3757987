"""Renders labelled text for a terminal, a web page or a notebook. Input text is always escaped."""

import dataclasses
import heapq
import html
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Self, TypeVar

from spherecluster.senses.labels import ADMISSIBLE, INADMISSIBLE, OTHER, Labelled, Mention

# Control codes, overrides of text direction, and halves of surrogate pairs.
_CONTROL_CHARACTER = re.compile(
    "[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]"
)
_ANSI_CODES = {ADMISSIBLE: "32", INADMISSIBLE: "31", OTHER: "2"}
_STYLE = """<style>
.datetime-senses { font: 1rem/1.7 system-ui, sans-serif; max-width: 60rem }
.datetime-senses p { white-space: pre-wrap; overflow-wrap: anywhere; margin: .5em 0 }
.datetime-senses mark { padding: .1em .3em; border-radius: .25em; color: #333; background: #e6e6e6 }
.datetime-senses .admissible { color: #0b4f1c; background: #c9f0d1 }
.datetime-senses .inadmissible { color: #86140c; background: #ffd6d2 }
.datetime-senses small { margin-left: .4em; font-size: .7em; user-select: none }
</style>"""

T = TypeVar("T")


def escape_controls(text: str) -> str:
    """Escapes the characters that a terminal would interpret.

    Args:
        text: Untrusted text.

    Returns:
        The text with those characters as Python escape sequences.
    """
    return _CONTROL_CHARACTER.sub(lambda match: ascii(match[0])[1:-1], text.replace("\r\n", "\n"))


def render_mentions(
    row: Labelled, escape: Callable[[str], str], render_mention: Callable[[str, Mention], str]
) -> str:
    """Renders a text with markup around its mentions.

    Args:
        row: A text and its sorted mentions.
        escape: Escapes a substring for the output format.
        render_mention: Adds markup to a mention's escaped text.

    Returns:
        The rendered text.
    """
    parts, offset = [], 0
    for mention in row.mentions:
        parts.append(escape(row.text[offset : mention.start]))
        parts.append(render_mention(escape(row.text[mention.start : mention.end]), mention))
        offset = mention.end
    return "".join(parts) + escape(row.text[offset:])


def colorize_text(text: str, label: str, use_color: bool) -> str:
    """Applies a label's ANSI colour.

    Args:
        text: Escaped text.
        label: A member of `LABELS`.
        use_color: If false, `text` is returned unchanged.

    Returns:
        The text for a terminal.
    """
    return f"\x1b[{_ANSI_CODES[label]}m{text}\x1b[0m" if use_color else text


def render_text(row: Labelled, use_color: bool = False) -> str:
    """Renders a row as plain text.

    Args:
        row: A text and its mentions.
        use_color: Whether to add ANSI colours. The labels are written out in either case.

    Returns:
        Text such as `I'm out [Friday|inadmissible 97%]`.
    """
    return render_mentions(
        row,
        escape_controls,
        lambda text, mention: colorize_text(
            f"[{text}|{mention.label} {mention.probability:.0%}]", mention.label, use_color
        ),
    )


def _render_html_fragment(rows: Iterable[Labelled]) -> Iterator[str]:
    yield f'{_STYLE}\n<div class="datetime-senses">'
    for row in rows:
        marked = render_mentions(
            row,
            lambda text: html.escape(escape_controls(text)),
            lambda text, mention: (
                f'<mark class="{html.escape(mention.label)}">{text}'
                f"<small>{html.escape(mention.label)} {mention.probability:.0%}</small></mark>"
            ),
        )
        yield f"<p>{marked}</p>"
    yield "</div>"


def render_html_lines(rows: Iterable[Labelled]) -> Iterator[str]:
    """Renders a self-contained HTML page.

    Args:
        rows: Texts and their mentions.

    Returns:
        An iterator over the page's lines.
    """
    yield '<!doctype html>\n<html lang="en">\n<meta charset="utf-8">'
    yield '<meta name="viewport" content="width=device-width">\n<title>Datetime senses</title>'
    yield from _render_html_fragment(rows)
    yield "</html>"


def convert_to_row(row: Labelled) -> dict[str, Any]:
    """Converts a labelled text to the format of `fit`'s labelled rows.

    Args:
        row: A text and its mentions.

    Returns:
        A JSON-serialisable `{"text", "mentions"}` dictionary.
    """
    return {"text": row.text, "mentions": [mention._asdict() for mention in row.mentions]}


def select_least_confident(items: Iterable[T], n: int, get_row: Callable[[T], Labelled]) -> list[T]:
    """Selects the items with the least probable labels.

    Args:
        items: The candidates. Those without mentions are skipped.
        n: The maximum number to select.
        get_row: Returns an item's labelled text.

    Returns:
        The items, in ascending order of their lowest probability.
    """
    with_mentions = (item for item in items if get_row(item).mentions)
    return heapq.nsmallest(
        n,
        with_mentions,
        key=lambda item: min(mention.probability for mention in get_row(item).mentions),
    )


@dataclasses.dataclass(frozen=True, repr=False)
class Report:
    """Labelled texts. A notebook shows them in colour, and `print` in plain text."""

    rows: list[Labelled]

    def least_sure(self, n: int = 20) -> Self:
        """Selects the texts with the least probable labels.

        Args:
            n: The maximum number of texts.

        Returns:
            A report of them, in ascending order of their lowest probability.
        """
        return type(self)(select_least_confident(self.rows, n, lambda row: row))

    def to_html(self) -> str:
        """Renders the report.

        Returns:
            A self-contained HTML page.
        """
        return "\n".join(render_html_lines(self.rows))

    def _repr_html_(self) -> str:
        return "\n".join(_render_html_fragment(self.rows))

    def __repr__(self) -> str:
        return "\n".join(map(render_text, self.rows))

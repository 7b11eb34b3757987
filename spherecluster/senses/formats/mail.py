"""Extracts the sender's text from e-mail, without headers, attachments or quoted replies."""

import email
import re
from collections.abc import Iterable, Iterator
from email.message import Message
from html.parser import HTMLParser
from typing import cast

# The date is required, so that a body line such as "From Monday I'm away" starts no message.
MBOX_SEPARATOR = re.compile(rb"From \S+ +\w{3},? +\w+ +\w+ .{0,8}\d\d:\d\d")

# Each of these headers starts a quoted message whose lines have no ">" prefix.
_UNPREFIXED_QUOTE = re.compile(
    r"""^[ \t]*+(?:
        -{2,40}[ ]?(?:original[ ]message|original[ ]appointment|forwarded)
      | begin[ ]forwarded[ ]message
      | \*?from:.*\n(?:.*\n)?[ \t]*+\*?(?:sent|date|subject):
      | (?:.*\n)?.{0,80}\d\d/\d\d/\d{2,4}[ ]\d\d:\d\d(?::\d\d)?[ ][ap]m[ \t]*+\n
        (?:.*\n){0,3}[ \t]*+to:.*\n
      | on[ ].{1,200}(?:\n.{0,200})?wrote:[ \t]*+\n(?!\s{0,9}>)
    )""",
    re.IGNORECASE | re.MULTILINE | re.VERBOSE,
)
_QUOTED = re.compile(
    r"^(?:on .{1,200}(?:\n.{0,200})?wrote:[ \t]*+|[ \t]*+>.*)$", re.IGNORECASE | re.MULTILINE
)


class _VisibleTextParser(HTMLParser):
    _HIDDEN_TAGS = frozenset(["blockquote", "script", "style", "title"])
    _BLOCK_TAGS = frozenset(["br", "div", "p", "li", "tr", "hr", "h1", "h2", "h3", "blockquote"])

    def __init__(self) -> None:
        super().__init__()
        self.parts: list[str] = []
        self._hidden_depth = 0

    def handle_starttag(self, tag: str, attrs: object) -> None:
        self._hidden_depth += tag in self._HIDDEN_TAGS
        if tag == "blockquote":
            self.parts.append("\n>\n")
        elif tag in self._BLOCK_TAGS or tag == "td":
            self.parts.append(" " if tag == "td" else "\n")

    def handle_endtag(self, tag: str) -> None:
        self._hidden_depth = max(self._hidden_depth - (tag in self._HIDDEN_TAGS), 0)
        if tag == "p":
            self.parts.append("\n")

    def handle_data(self, data: str) -> None:
        if not self._hidden_depth:
            self.parts.append(re.sub(r"\s+", " ", data))


def _strip_quotes(body: str) -> str:
    body = re.sub(r"\r\n?", "\n", body)
    if quote_header := _UNPREFIXED_QUOTE.search(body):
        body = body[: quote_header.start()]
    return re.sub(r"\n{3,}", "\n\n", _QUOTED.sub("", body)).strip()


def _iterate_text_parts(part: Message) -> Iterator[Message]:
    """Yields the text parts. `EmailMessage.get_body` needs a parser policy that is much slower."""
    if part.get_content_disposition() == "attachment":
        return
    if part.get_content_type() in ("text/plain", "text/html"):
        yield part
    elif part.get_content_maintype() == "multipart" and part.is_multipart():
        for child in cast(list[Message], part.get_payload()):
            yield from _iterate_text_parts(child)


def extract_message_text(raw: bytes) -> str:
    """Extracts the body of one message, preferring plain text to HTML.

    Args:
        raw: The message, with its headers.

    Returns:
        The body without quoted messages, or "" if it has no text part.
    """
    bodies = _iterate_text_parts(email.message_from_bytes(raw))
    if (
        part := min(
            bodies, key=lambda body_part: body_part.get_content_subtype() == "html", default=None
        )
    ) is None:
        return ""
    payload = cast(bytes, part.get_payload(decode=True))
    try:
        body = payload.decode(part.get_content_charset("utf-8"), "replace")
    except LookupError:  # Real mailboxes have unregistered charsets such as "unknown-8bit".
        body = payload.decode("utf-8", "replace")
    if part.get_content_subtype() == "html":
        parser = _VisibleTextParser()
        parser.feed(body)
        parser.close()
        body = "".join(parser.parts)
    return _strip_quotes(body)


def split_mbox(lines: Iterable[bytes]) -> Iterator[bytes]:
    """Splits a mailbox. Unlike `mailbox.mbox`, it reads a stream, so gzip input works.

    Args:
        lines: The lines of an mbox file.

    Returns:
        An iterator over the messages.
    """
    message: list[bytes] = []
    for line in (line for chunk in lines for line in chunk.splitlines(keepends=True)):
        if not MBOX_SEPARATOR.match(line):
            message.append(line[1:] if line.startswith(b">From ") else line)
        elif message:
            yield b"".join(message)
            message = []
    if message:
        yield b"".join(message)

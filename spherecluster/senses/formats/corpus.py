"""Reads corpora: text with one sentence or message a line, JSON Lines, mail and directories."""

import codecs
import contextlib
import gzip
import io
import os
import re
import zlib
from collections.abc import Iterable, Iterator
from itertools import groupby
from pathlib import Path
from typing import IO, Any, NamedTuple

from spherecluster.senses.formats import mail
from spherecluster.senses.formats.json_text import parse_json
from spherecluster.senses.labels import parse_row

_MAIL_HEADERS = re.compile(
    rb"(?:[\w-]+:.*\n(?:[ \t].*\n)*)*?(?i:message-id|received|mime-version):"
)


class Record(NamedTuple):
    """A text, its source file, and its line or message number in that file."""

    text: str
    source: str
    number: int
    unit: str = "line"
    fields: dict[str, Any] | None = None  # The whole row, if the source is JSON Lines.

    @property
    def location(self) -> str:
        return f"{self.source}, {self.unit} {self.number}"


@contextlib.contextmanager
def _open_file(path: Path) -> Iterator[io.BufferedReader]:
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
            yield io.BufferedReader(file, 1 << 16)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise ValueError(f"{path} is not a complete gzip file: {error}") from None


def _decode_lines(file: IO[bytes], source: str) -> Iterator[tuple[int, str]]:
    try:
        for number, line in enumerate(io.TextIOWrapper(file, encoding="utf-8-sig"), 1):
            if not line.isspace():
                yield number, line.removesuffix("\n")
    except UnicodeDecodeError:
        raise ValueError(f"{source} is not UTF-8 text; save it as UTF-8") from None


def read_lines(path: Path) -> Iterator[tuple[int, str]]:
    """Reads a UTF-8 text file, which may be gzipped.

    Args:
        path: The file.

    Returns:
        An iterator over (line number, line), without blank lines.
    """
    with _open_file(path) as file:
        yield from _decode_lines(file, str(path))


def _parse_json_lines(lines: Iterator[tuple[int, str]], source: str) -> Iterator[Record]:
    for number, line in lines:
        try:
            row = parse_json(line)
        except ValueError as error:
            raise ValueError(
                f"{source}, line {number}: expected one JSON object on each line ({error})"
            ) from None
        if not isinstance(row, dict) or not isinstance(row.get("text"), str):
            raise ValueError(f'{source}, line {number}: expected an object with a "text" string')
        yield Record(row["text"], source, number, fields=row)


def _parse_messages(messages: Iterable[bytes], source: str) -> Iterator[Record]:
    for number, message in enumerate(messages, 1):
        try:
            text = mail.extract_message_text(message)
        except RecursionError:
            raise ValueError(f"{source}, message {number}: MIME parts nested too deeply") from None
        if text:
            yield Record(text, source, number, "message")


def read_stream(file: io.BufferedReader, source: str) -> Iterator[Record]:
    """Reads one file, in the format that its name or first lines indicate.

    Args:
        file: The open, decompressed file.
        source: Its name, for format detection, records and error messages.

    Returns:
        An iterator over its records.
    """
    if file.peek().startswith(codecs.BOM_UTF8):
        file.read(len(codecs.BOM_UTF8))
    head, suffix = file.peek(), Path(source.lower().removesuffix(".gz")).suffix
    if b"\0" in head:
        raise ValueError(f"{source} contains NUL bytes, so it is not UTF-8 text; save it as UTF-8")
    if suffix == ".mbox" or mail.MBOX_SEPARATOR.match(head):
        return _parse_messages(mail.split_mbox(file), source)
    if suffix == ".eml" or _MAIL_HEADERS.match(head):
        return _parse_messages([file.read()], source)
    if suffix in (".jsonl", ".ndjson", ".json") or head.startswith(b'{"'):
        return _parse_json_lines(_decode_lines(file, source), source)
    return (Record(line, source, number) for number, line in _decode_lines(file, source))


def list_files(path: Path) -> Iterator[Path]:
    """Lists the files of a corpus.

    Args:
        path: A file or a directory.

    Returns:
        An iterator over `path` itself, or over the files under it in sorted order. Hidden entries
        and symbolic links to directories are skipped.
    """
    if not path.is_dir():
        yield path
        return
    for child in sorted(path.iterdir()):
        if not child.name.startswith(".") and not (child.is_dir() and child.is_symlink()):
            yield from list_files(child)


def read_records(path: Path) -> Iterator[Record]:
    """Reads a corpus with the location of each text.

    Args:
        path: A file or a directory.

    Returns:
        An iterator over the records of each file of `list_files(path)`.
    """
    for file_path in list_files(path):
        with _open_file(file_path) as file:
            yield from read_stream(file, str(file_path))


def join_paragraphs(records: Iterable[Record]) -> Iterator[Record]:
    """Joins adjacent lines of plain text, for wrapped prose.

    Args:
        records: Records in file order.

    Returns:
        An iterator with one record for each paragraph. Mail and JSON records are unchanged.
    """

    def get_paragraph_key(indexed_record: tuple[int, Record]) -> object:
        i, record = indexed_record
        is_plain_text = record.unit == "line" and record.fields is None
        return (record.source, record.number - i) if is_plain_text else i

    for _, group in groupby(enumerate(records), get_paragraph_key):
        lines = [record for _, record in group]
        yield lines[0]._replace(text="\n".join(line.text for line in lines))


def read_corpus(path: str | os.PathLike[str], paragraphs: bool = False) -> Iterator[str]:
    """Reads the texts of a corpus.

    Args:
        path: A file or a directory.
        paragraphs: Whether to join adjacent lines of plain text.

    Returns:
        An iterator over each line or paragraph, JSON row's text, or message body without quotes.
    """
    records = read_records(Path(path))
    return (record.text for record in (join_paragraphs(records) if paragraphs else records))


def read_labels(path: str | os.PathLike[str]) -> list[dict[str, Any]]:
    """Reads and validates labelled mentions.

    Args:
        path: A JSON Lines file of `{"text", "mentions": [{"start", "end", "label"}]}` rows.

    Returns:
        The rows.
    """
    rows = []
    for record in _parse_json_lines(read_lines(Path(path)), str(path)):
        rows.append(record.fields or {})
        try:
            parse_row(rows[-1])
        except ValueError as error:
            raise ValueError(f"{record.location}: {error}") from None
    if not any(row["mentions"] for row in rows):
        raise ValueError(f"{path} has no labelled mentions")
    return rows

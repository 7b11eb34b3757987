"""Reads text, JSON and JSON Lines files, with errors that give the location and the fix."""

import ast
import contextlib
import json
import unicodedata
import warnings
from collections.abc import Iterator
from typing import Any

from etils import epath

from neural_assistant.errors import InputError
from neural_assistant.formats.files import Readable

_ENCODING_REMEDY = "save it as UTF-8, or give its encoding (--encoding), such as cp1252 or utf-16"


@contextlib.contextmanager
def prefix_errors(location: object) -> Iterator[None]:
    """Prefixes the message of any `InputError` raised in the block.

    Args:
        location: A file, line or other context.
    """
    try:
        yield
    except InputError as error:
        raise InputError(f"{location}: {error}") from error
    except RecursionError as error:
        raise InputError(f"{location}: a value is nested too deeply; flatten it") from error


def read_text(path: Readable, encoding: str | None) -> str:
    """Reads a text file.

    Args:
        path: The file.
        encoding: The text encoding; UTF-8 if None.

    Returns:
        Its text in NFC form, with LF line endings and no byte-order mark.
    """
    encoding_name = encoding or "UTF-8"
    try:
        text = path.read_bytes().decode(encoding or "utf-8-sig")
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror or error}") from error
    except LookupError as error:
        raise InputError(
            f"{path}: unknown encoding {encoding_name!r}; {_ENCODING_REMEDY}"
        ) from error
    except UnicodeDecodeError as error:
        line_number = len(error.object[: error.start + 1].splitlines())
        raise InputError(
            f"{path}, line {line_number}: not {encoding_name} text; {_ENCODING_REMEDY}"
        ) from error
    text = text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
    if "\0" in text:  # UTF-16 with no byte-order mark can be valid UTF-8.
        line_number = text.count("\n", 0, text.index("\0")) + 1
        raise InputError(
            f"{path}, line {line_number}: a NUL character; remove it, or {_ENCODING_REMEDY}"
        )
    return unicodedata.normalize("NFC", text)


def parse_json(text: str) -> Any:
    """Parses JSON, raising `InputError` if it is invalid.

    Args:
        text: One JSON value.

    Returns:
        The parsed value.
    """
    try:
        content = json.loads(text)
        if "\\ud" in text or "\\uD" in text:
            json.dumps(content, ensure_ascii=False).encode()
        return content
    except UnicodeEncodeError as error:
        surrogate = error.object[error.start]
        raise InputError(
            f"{surrogate!r} is a lone surrogate, half of a character; remove it"
        ) from error
    except json.JSONDecodeError as error:
        location = f"line {error.lineno}, " * ("\n" in text) + f"column {error.colno}"
        remedy = "; JSON Lines need one value a line, in a .jsonl file" * ("Extra" in error.msg)
        raise InputError(f"not valid JSON ({error.msg}: {location}){remedy}") from error
    except (ValueError, RecursionError) as error:
        raise InputError("the JSON is nested too deeply, or a number is too long") from error


def parse_python_literal(text: str) -> Any:
    """Parses a list or dictionary as Python's `str` writes it.

    Args:
        text: The literal.

    Returns:
        Its value in JSON's types, or None if `text` is invalid or has no JSON equivalent.
    """
    try:
        with warnings.catch_warnings(action="ignore"):  # For invalid escape sequences.
            return parse_json(json.dumps(ast.literal_eval(text.strip())))
    except (SyntaxError, ValueError, TypeError, MemoryError, RecursionError):
        return None


def read_json_lines(path: epath.Path, encoding: str | None) -> Iterator[tuple[int, dict[str, Any]]]:
    """Reads a JSON Lines file, skipping blank lines.

    Args:
        path: The file.
        encoding: The text encoding; UTF-8 if None.

    Yields:
        Each line's number, from 1, and its object.
    """
    for line_number, line in enumerate(read_text(path, encoding).split("\n"), 1):
        if not line.strip():
            continue
        try:
            content = parse_json(line)
            if not isinstance(content, dict):
                raise InputError("not a JSON object")
        except InputError as error:
            raise InputError(
                f"{path}, line {line_number}: {error}; each line must be one whole object"
            ) from error
        yield line_number, content

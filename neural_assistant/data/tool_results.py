"""Classifies a chat file's tool results as successes, failures or inconclusive.

A result is a success only if it says so or is plainly data. docs/files.md lists the rules.
"""

import re
from collections.abc import Mapping
from typing import Any

from neural_assistant.dialogue.types import Outcome
from neural_assistant.errors import InputError
from neural_assistant.formats.text_files import parse_json, parse_python_literal
from neural_assistant.kb.knowledge_base import format_fields, format_value

BOOLEANS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}

_SUCCESS_WORDS = (
    *("ok", "success", "succeeded", "successful", "done", "completed"),
    *("confirmed", "booked", "reserved", "created", "accepted"),
)
_STATUSES = {
    **BOOLEANS,
    **dict.fromkeys(_SUCCESS_WORDS, True),
    **dict.fromkeys(("error", "fail", "failed", "failure", "rejected", "declined"), False),
    **dict.fromkeys(("denied", "unavailable", "not found", "sold out", "full"), False),
    **{str(code): code < 300 for code in (*range(200, 300), *range(400, 600))},
}

# Keys are matched in the form that `_normalize_keys` gives them.
_ERROR_KEY = re.compile(
    r"(?:is|has)?(?:err|errors?|errno|exception|traceback|fault|failed|failure)"
    r"(?:messages?|msg|code|type|reason|description|details?|text)?"
)
_REFUSAL_KEY = re.compile(
    r"(?:is|was)?(?:rejected|declined|denied|unavailable|soldout|timedout)|(?:fully|already)\w+ed"
)
_COMPLETION_KEY = re.compile(rf"(?:is|was|\w{{4,}})?(?:{'|'.join(_SUCCESS_WORDS[1:])})")
_AVAILABILITY_KEYS = ("available", "isavailable", "found", "valid", "isvalid")
_STATUS_KEY = re.compile(r"\w*status(?:code)?|code|state|outcome")
_MESSAGE_KEYS = ("message", "msg", "detail", "reason")
_PROSE_KEYS = ("text", "details", "warning")  # Messages only in a result with no other data.
_PAYLOAD_KEYS = ("result", "response", "output", "body", "content", "data")

_ERROR_PREFIX = re.compile(
    r"\W*(?:\w*(?:error|exception)|traceback|failed|err|e(?=_|\d{3}\b))(?![a-z])", re.IGNORECASE
)
_FAILURE_TEXT = re.compile(
    r"(?:errors?|exception|n['\u2019]t)\b|\b(?:no(?!\.? ?\d)|not|none|nothing|never|cannot|unable|"
    r"sorry|unfortunately|fail\w*|traceback|invalid|unknown|unsuccessful\w*|unavailable|denied|"
    r"unauthori[sz]ed|forbidden|rejected|declined|refused|expired|missing|exceeded|timed? ?out|"
    r"sold out|out of stock|full|(?:fully|already) \w+ed|booked (?:up|out)|went wrong|false)\b",
    re.IGNORECASE,
)
_TENTATIVE_TEXT = re.compile(
    r"\?|\b(?:pending|awaiting|waiting|queued|being|be|if|once|until|when)\b", re.IGNORECASE
)
_SUCCESS_TEXT = re.compile(rf"\b(?:successfully|{'|'.join(_SUCCESS_WORDS)})\b", re.IGNORECASE)
_CODE = re.compile(r"(?!-)[^\s\d]*\d\S*")
_REFERENCE = re.compile(
    r"\b(?:reference|ref|confirmation)(?: number| code| no)?(?: is)?[.:# ]+([a-z-]*\d[\w-]*)",
    re.IGNORECASE,
)
_KEY_VALUE_PAIR = re.compile(r"\s*(\w[\w ]{0,30}?)(?:: |=)(\S.*)")
_STRUCTURE_START = re.compile(r"\{|\[\s*[\[{\"']")


def parse_outcome(message: Mapping[str, Any], action_name: str) -> Outcome | None:
    """Converts a tool message to the outcome of its call.

    Args:
        message: A message whose `content` is an object, a list, a scalar, text or text parts.
        action_name: The name of the call that the message answers.

    Returns:
        The outcome, or None if the result is inconclusive.

    Raises:
        InputError: The result is malformed, or its `status` or `success` is ambiguous.
    """
    if "content" not in message:
        raise InputError('there is no "content"; put the tool result under that key')
    result = _decode_content(message["content"])
    succeeded = _classify_result(result, action_name)
    metadata = _normalize_keys(message)
    if _has_error(metadata) or _get_status(metadata.get("status")) is False:
        succeeded = False
    return None if succeeded is None else Outcome(succeeded, _extract_values(result, succeeded))


def _decode_content(content: Any) -> Any:
    """Joins text parts, and parses text that holds JSON, a Python literal or key-value pairs."""
    if isinstance(content, list) and content and all(map(_is_text_part, content)):
        content = " ".join(part["text"] for part in content)
    elif isinstance(content, list) and len(content) == 1 and isinstance(content[0], str):
        content = content[0] if _STRUCTURE_START.match(content[0].strip()) else content
    if not isinstance(content, str):
        return content
    text = content.strip()
    try:
        value = parse_json(text)
    except InputError:
        if _STRUCTURE_START.match(text):
            if (value := parse_python_literal(text)) is None:
                raise
            return value
        pairs = [_KEY_VALUE_PAIR.fullmatch(part) for part in re.split(r"[,;\n]+", text)]
        if len(pairs) > 1 and all(pairs) and not _FAILURE_TEXT.search(text):
            return {pair[1]: pair[2] for pair in pairs if pair}
        return text
    # Parsing would respell a number such as "4.50". Strings and lists may hold JSON in turn.
    return text if isinstance(value, float) else _decode_content(value)


def _is_text_part(part: Any) -> bool:
    return (
        isinstance(part, dict)
        and isinstance(part.get("text"), str)
        and (part.keys() == {"text"} or str(part.get("type")).endswith("text"))
    )


def _classify_result(result: Any, action_name: str, nested: bool = False) -> bool | None:
    """Returns True for a success, False for a failure and None for an inconclusive result."""
    if isinstance(result, dict):
        return _classify_object(result, action_name, nested)
    if isinstance(result, list):
        return not any(map(_is_error_item, result))
    return _classify_text(format_value(result))


def _is_error_item(item: Any) -> bool:
    """Records in a list have flags and statuses of their own, which are data."""
    if isinstance(item, dict):
        fields = _normalize_keys(item)
        return _has_error(fields) or _has_only_false_flags(fields)
    return isinstance(item, str) and bool(_ERROR_PREFIX.match(item))


def _classify_text(text: str) -> bool | None:
    if text.isdecimal() and _get_status(text) is False:
        return None  # 0 or 404 may be a quantity or a status.
    if _get_status(text) is not None:
        return _get_status(text)
    if _ERROR_PREFIX.match(text) or _FAILURE_TEXT.search(text):
        return False
    if _TENTATIVE_TEXT.search(text):
        return None
    return bool(_SUCCESS_TEXT.search(text) or _CODE.fullmatch(text)) or None


def _classify_object(result: Mapping[str, Any], action_name: str, nested: bool) -> bool | None:
    fields = _normalize_keys(result)
    for key in ("success", "ok"):
        if key in fields and _get_boolean(fields[key]) is None:
            raise InputError(
                f'"{key}" must be true or false; got {format_value(fields[key])[:40]!r}'
            )
    if _has_error(fields):
        return False
    if "success" in fields:
        return True
    # `ok` and `status` often describe only the transport, so a flag or payload overrides them.
    is_wrapper = len(fields) == 1 and isinstance(next(iter(fields.values())), dict)
    payload_keys = fields.keys() if is_wrapper else fields.keys() & _PAYLOAD_KEYS
    payloads = [_classify_payload(fields[key], action_name) for key in payload_keys]
    flags = [_classify_flag(key, value, action_name) for key, value in fields.items()]
    if False in payloads or False in flags:
        return False
    if "ok" in fields:
        return True
    # A code of 0 conventionally means success.
    statuses = [
        format_value(v) for key, v in fields.items() if _STATUS_KEY.fullmatch(key) and v != 0
    ]
    if fields.get("type") == "error" or any(map(_is_failure_status, statuses)):
        return False
    if not nested and (status := format_value(fields.get("status"))):
        if _get_status(status) is None:
            raise InputError(
                f'the "status" {status[:40]!r} is ambiguous; add "success": true or '
                '"success": false to the tool result'
            )
        return _get_status(status)
    if True in flags:
        return True
    has_data = bool(fields.keys() - {*_MESSAGE_KEYS, *_PROSE_KEYS, *payload_keys})
    message_keys = fields.keys() & (_MESSAGE_KEYS if has_data else _MESSAGE_KEYS + _PROSE_KEYS)
    messages = [_classify_text(format_value(fields[key])) for key in message_keys]
    if False in messages or _has_only_false_flags(fields):
        return False
    if any(map(_TENTATIVE_TEXT.match, statuses)):
        return None
    return has_data or not result or True in (*payloads, *messages) or None


def _classify_payload(payload: Any, action_name: str) -> bool | None:
    try:
        payload = _decode_content(payload)
    except InputError:  # Text that only starts like JSON.
        return None
    return _classify_result(payload, action_name, nested=True)


def _classify_flag(key: str, value: Any, action_name: str) -> bool | None:
    """Interprets a flag such as `reserved`, or `cancelled` for the action `cancel_order`."""
    flag = _get_boolean(value)
    if _REFUSAL_KEY.fullmatch(key):
        return False if flag else None
    action_words = re.findall(r"[A-Z]?[a-z]{3,}", action_name)
    names_action = key.endswith("ed") and any(word.lower()[:-1] in key for word in action_words)
    return (
        flag
        if names_action or key in _AVAILABILITY_KEYS or _COMPLETION_KEY.fullmatch(key)
        else None
    )


def _has_error(fields: Mapping[str, Any]) -> bool:
    for key, value in fields.items():
        # A number under a key such as `standard_error` is data.
        has_error_suffix = key.endswith(("error", "errors")) and not isinstance(value, int | float)
        is_error_key = has_error_suffix or _ERROR_KEY.fullmatch(key)
        if is_error_key and value and _get_boolean(value) is not False:
            return True
    return any(_get_boolean(fields.get(key)) is False for key in ("success", "ok"))


def _is_failure_status(status: str) -> bool:
    return _get_status(status) is False or bool(_ERROR_PREFIX.match(status))


def _has_only_false_flags(fields: Mapping[str, Any]) -> bool:
    """Tests for a result such as `{"sent": false, "reason": "late"}`."""
    keys = [key for key in fields if key not in _MESSAGE_KEYS and not _ERROR_KEY.fullmatch(key)]
    return bool(keys) and all(format_value(fields[key]).lower() in ("false", "no") for key in keys)


def _normalize_keys(result: Mapping[str, Any]) -> dict[str, Any]:
    """Maps `isError` and `is_error` to `iserror`, and drops nulls."""
    return {re.sub(r"[\W_]", "", k.lower()): v for k, v in result.items() if v is not None}


def _get_boolean(value: Any) -> bool | None:
    return BOOLEANS.get(format_value(value).lower())


def _get_status(value: Any) -> bool | None:
    return _STATUSES.get(format_value(value).lower().replace("_", " "))


def _extract_values(result: Any, succeeded: bool) -> dict[str, str]:
    """Returns an object's scalar fields, or the code or reference in a successful text."""
    if isinstance(result, dict):
        return format_fields(
            {
                key: value
                for key, value in result.items()
                if not isinstance(value, dict | list)
                and key.lower() not in ("success", "ok", "error")
                and (key.lower() != "status" or _get_status(value) is None)
            }
        )
    if isinstance(result, list) or not succeeded:
        return {}
    text = format_value(result)
    if _CODE.fullmatch(text) and _get_status(text) is None:
        return format_fields({"result": text})
    reference = _REFERENCE.search(text)
    return format_fields({"reference": reference[1]}) if reference else {}

"""Converts one dialogue's chat messages and tool calls to turns."""

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple

from neural_assistant.data.tool_results import BOOLEANS, parse_outcome
from neural_assistant.dialogue.types import Action, Call, Turn
from neural_assistant.errors import InputError
from neural_assistant.formats.limits import check_cell, check_dialogue
from neural_assistant.formats.text_files import parse_json, prefix_errors
from neural_assistant.kb.knowledge_base import format_fields, format_value

_ROLES = ("user", "assistant", "tool", "function", "system", "developer")


class ParsedMessages(NamedTuple):
    turns: tuple[Turn, ...]
    inconclusive_result_count: int


@dataclasses.dataclass
class _TurnBuilder:
    user_texts: list[str] = dataclasses.field(default_factory=list)
    response_texts: list[str] = dataclasses.field(default_factory=list)
    calls: list[Call] = dataclasses.field(default_factory=list)
    # By index in `calls`, the id of each call that has no result yet.
    open_call_ids: dict[int, Any] = dataclasses.field(default_factory=dict)
    is_target: bool = True
    inconclusive_result_count: int = 0

    @property
    def has_answer(self) -> bool:
        return bool(self.response_texts or self.calls)

    def add_answer(self, message: Mapping[str, Any]) -> None:
        self.is_target &= _parse_weight(message.get("weight"))
        if text := _extract_text(message):
            self.response_texts.append(text)
        calls = message.get("tool_calls") or message.get("function_call") or []
        for call in calls if isinstance(calls, list) else [calls]:
            self.calls.append(Call(_parse_action(call)))
            self.open_call_ids[len(self.calls) - 1] = call.get("id")

    def add_result(self, message: Mapping[str, Any]) -> None:
        """Assigns a result to the open call with its id, or else its name, or else the first."""
        result_id, name = message.get("tool_call_id"), message.get("name")
        for index, call_id in self.open_call_ids.items():
            action = self.calls[index].action
            if result_id == call_id if result_id and call_id else name in (None, action.name):
                with prefix_errors(f"the result of {action.name!r}"):
                    outcome = parse_outcome(message, action.name)
                self.calls[index] = Call(action, outcome)
                self.inconclusive_result_count += outcome is None
                del self.open_call_ids[index]
                return
        raise InputError("this tool result answers no open call of its turn; check tool_call_id")

    def build_turn(self) -> Turn:
        return Turn(
            " ".join(self.user_texts),
            " ".join(self.response_texts),
            tuple(call.action for call in self.calls),
            calls=tuple(self.calls),
            is_target=self.is_target,
        )


def parse_messages(messages: Any) -> ParsedMessages:
    """Groups messages into turns, omitting an opening greeting and an unanswered last message.

    Args:
        messages: The `messages` value of one line of a chat file.

    Returns:
        The turns, and the number of tool results that state neither success nor failure.
    """
    if not isinstance(messages, list) or not all(isinstance(m, dict) for m in messages):
        raise InputError('"messages" must be a list of objects with a "role" and a "content"')
    builders = [_TurnBuilder()]
    for number, message in enumerate(messages, 1):
        with prefix_errors(f"message {number}"):
            role = format_value(message.get("role")).lower()
            if role not in _ROLES:
                raise InputError(f"the role is {role[:40]!r}; use user, assistant, tool or system")
            if role == "user" and (text := _extract_text(message)):
                if builders[-1].has_answer:
                    builders.append(_TurnBuilder())
                builders[-1].user_texts.append(text)
            elif role == "assistant":
                builders[-1].add_answer(message)
            elif role in ("tool", "function"):
                builders[-1].add_result(message)
    builders = [builder for builder in builders if builder.user_texts and builder.has_answer]
    turns = tuple(builder.build_turn() for builder in builders)
    check_dialogue([text for turn in turns for text in (turn.user, turn.response)])
    return ParsedMessages(turns, sum(builder.inconclusive_result_count for builder in builders))


def _parse_weight(weight: Any) -> bool:
    text = format_value(weight) or "1"
    if (is_target := BOOLEANS.get(text.lower())) is None:
        raise InputError(f'"weight" must be 0 or 1; got {text[:40]!r}')
    return is_target


def _extract_text(message: Mapping[str, Any]) -> str:
    if not message.keys() & {"content", "tool_calls", "function_call"}:
        raise InputError('there is no "content"; put the text under that key')
    content = message.get("content")
    parts = content if isinstance(content, list) else [] if content is None else [content]
    texts = [part.get("text") if isinstance(part, dict) else part for part in parts]
    if not all(isinstance(text, str | int | float) for text in texts):
        raise InputError('"content" must be text, or parts that each have a "text"; remove others')
    return " ".join(filter(None, (str(text).strip() for text in texts)))


def _parse_action(call: Any) -> Action:
    function = call.get("function", call) if isinstance(call, dict) else None
    name = function.get("name") if isinstance(function, dict) else None
    if not function or not isinstance(name, str) or not name.strip():
        raise InputError('a tool call must be like {"function": {"name": ..., "arguments": ...}}')
    name = check_cell(name.strip())
    arguments = function.get("arguments", function.get("args")) or {}
    with prefix_errors(f"the arguments of {name!r}"):
        arguments = parse_json(arguments) if isinstance(arguments, str) else arguments
        if not isinstance(arguments, dict):
            raise InputError("not a JSON object")
        return Action(name, format_fields(arguments))

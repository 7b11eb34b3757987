"""A conversation in the terminal."""

import itertools
import sys
from collections.abc import Iterable, Iterator, Mapping

from neural_assistant.dialogue.actions import Attempt, Handler, Signature
from neural_assistant.dialogue.text import sanitize_line
from neural_assistant.dialogue.types import Outcome
from neural_assistant.errors import InputError
from neural_assistant.inference.assistant import Assistant

_PROMPT = "you:       "


def print_replies(assistant: Assistant, messages: Iterable[str], echo: bool) -> None:
    """Prints the reply to each message of one conversation, whose actions are simulated.

    Args:
        assistant: The assistant.
        messages: The user's messages. Blank ones are skipped.
        echo: Whether the messages are scripted. They are then printed too, and an invalid one
            raises `InputError` instead of printing it.
    """
    handlers = (
        _make_simulated_handlers(assistant.run.actions) if assistant.supports_handlers else None
    )
    conversation = assistant.conversation(handlers)
    for message in filter(None, map(str.strip, messages)):
        try:
            reply = conversation.say(message)
        except InputError as error:
            if echo:
                raise
            print(sanitize_line(str(error)))  # An interactive user can try again.
            continue
        awaiting = conversation.awaiting_confirmation
        actions = [_format_attempt(attempt, attempt in awaiting) for attempt in reply.attempts]
        lines = [_PROMPT + message] if echo else []
        lines.append(f"assistant: {reply.response}")
        lines += [f"  action:  {action}" for action in actions or reply.actions]
        lines += [
            f"  fact:    {fact.weight:6.1%}  ({fact.subject}, {fact.relation}, {fact.object})"
            for fact in reply.facts
        ]
        print(*map(sanitize_line, lines), sep="\n", flush=True)


def _make_simulated_handlers(signatures: Mapping[str, Signature]) -> dict[str, Handler]:
    counter = itertools.count(1)

    def make_handler(signature: Signature) -> Handler:
        return lambda *_: Outcome(True, {n: f"SIMULATED-{next(counter)}" for n in signature.gives})

    return {name: make_handler(signature) for name, signature in signatures.items()}


def _format_attempt(attempt: Attempt, awaits_confirmation: bool) -> str:
    if attempt.outcome:
        return f"{attempt.action} [SIMULATED: nothing really happened]"
    return f"{attempt.action} [{'awaiting confirmation' if awaits_confirmation else 'pending'}]"


def run_chat_loop(assistant: Assistant) -> None:
    """Runs a conversation on standard input, interactive or piped, until end of file."""
    if sys.stdin.isatty():
        print("Ctrl-D ends the chat. Actions are simulated: nothing is really booked.")
        print_replies(assistant, _read_interactive_messages(), echo=False)
    else:
        lines = (line.decode("utf-8-sig", errors="replace") for line in sys.stdin.buffer)
        print_replies(assistant, lines, echo=True)


def _read_interactive_messages() -> Iterator[str]:
    try:
        while True:
            yield input(_PROMPT)
    except EOFError:
        print()

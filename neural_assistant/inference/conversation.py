"""A dialogue's history, with its turns serialised across threads."""

import threading
from collections.abc import Callable, Sequence

from neural_assistant.dialogue.actions import Attempt, Reply
from neural_assistant.dialogue.policy import DialoguePolicy
from neural_assistant.errors import InputError
from neural_assistant.formats.limits import check_dialogue


def validate_history(history: Sequence[str]) -> None:
    """Raises `InputError` unless `history` alternates from a user's message to a user's message."""
    if isinstance(history, str) or not all(isinstance(text, str) for text in history):
        raise InputError("history must be a list of strings, as in ['a cheap hotel, please']")
    if len(history) % 2 == 0:
        raise InputError(
            f"history has {len(history)} messages; it must start and end with the user's"
        )
    check_dialogue(history)


class Conversation:
    """One dialogue with an assistant. Create it with `Assistant.conversation`.

    Attributes:
        history: The messages so far, alternating and starting with the user's.
    """

    def __init__(self, responder: DialoguePolicy | Callable[[Sequence[str]], Reply]) -> None:
        """`responder` is a plain function of the history for a model that takes no handlers."""
        self.history: list[str] = []
        self._responder = responder
        self._state_machine = None if callable(responder) else responder.state_machine
        self._lock = threading.RLock()

    @property
    def attempts(self) -> list[Attempt]:
        """The handler calls so far, in order."""
        executions = self._state_machine.executions if self._state_machine else []
        return [execution.attempt for execution in executions]

    @property
    def awaiting_confirmation(self) -> list[Attempt]:
        """The actions that the last response read back, and that an agreement would run."""
        proposals = self._state_machine.awaiting_confirmation if self._state_machine else ()
        return [proposal.to_attempt() for proposal in proposals]

    def say(self, message: str) -> Reply:
        """Answers the user's next message. Concurrent calls run one at a time.

        Args:
            message: The user's text.

        Returns:
            The reply. The message and the response are appended to `history`.
        """
        length_on_entry = len(self.history)
        with self._lock:
            history = [*self.history, message]
            try:
                # A response can exceed the length limit, since it repeats a handler's values.
                validate_history([*[""] * len(self.history), message])
                if callable(self._responder):
                    reply = self._responder(history)
                else:
                    # A message that waited for another turn was written before its response.
                    is_concurrent = len(self.history) != length_on_entry
                    reply = self._responder.process_message(history, is_concurrent)
            except BaseException:
                if self._state_machine:  # Only the very next message can agree to a read-back.
                    self._state_machine.cancel_read_back()
                raise
            self.history += [message, reply.response]
            return reply

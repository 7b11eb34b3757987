"""Size limits on input, checked before any computation."""

from collections.abc import Sequence

from neural_assistant.errors import InputError

MAX_CELL_CHARACTERS = 10_000
MAX_MESSAGE_CHARACTERS = 20_000
MAX_DIALOGUE_MESSAGES = 2_000
MAX_NESTING_DEPTH = 100


def check_dialogue(messages: Sequence[str]) -> None:
    """Raises `InputError` if a dialogue has too many messages, or one that is too long.

    Args:
        messages: The text of each message.
    """
    if len(messages) > MAX_DIALOGUE_MESSAGES:
        raise InputError(
            f"the dialogue has {len(messages):,} messages, and the limit is "
            f"{MAX_DIALOGUE_MESSAGES:,}; split it, or keep its latest messages"
        )
    for number, message in enumerate(messages, 1):
        if len(message) > MAX_MESSAGE_CHARACTERS:
            raise InputError(
                f"message {number} has {len(message):,} characters, and the limit is "
                f"{MAX_MESSAGE_CHARACTERS:,}; shorten it"
            )


def check_cell(text: str) -> str:
    """Raises `InputError` if a value is longer than `MAX_CELL_CHARACTERS`.

    Args:
        text: A cell, column name, argument or result value.

    Returns:
        `text`, unchanged.
    """
    if len(text) > MAX_CELL_CHARACTERS:
        raise InputError(
            f"the value {text[:20]!r}... has {len(text):,} characters, and the limit is "
            f"{MAX_CELL_CHARACTERS:,}; shorten it"
        )
    return text

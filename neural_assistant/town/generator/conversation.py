"""The state of a dialogue during generation."""

import random

from neural_assistant.dialogue.types import Action, Call, Turn
from neural_assistant.town.generator.record_index import RecordIndex, Row
from neural_assistant.town.generator.user import User


class Conversation:
    """The turns so far, the belief state, and the record in focus in each table."""

    def __init__(self, index: RecordIndex, rng: random.Random) -> None:
        """Starts an empty dialogue with a new simulated user.

        Args:
            index: The KB's index.
            rng: The random number generator.
        """
        self.index, self.rng, self.user = index, rng, User(rng)
        self.turns: list[Turn] = []
        self.constraints: dict[str, dict[str, str]] = {}
        self.bookings: dict[str, dict[str, str]] = {}
        self.focus: dict[str, Row] = {}  # By table, the record that "it" refers to.
        self.booked: tuple[str, ...] = ()
        self.opener = "greeting"  # The rule for the next message's optional prefix.

    def add_turn(self, message: str, response: str, *calls: Call) -> None:
        """Appends a turn with the current belief state.

        Args:
            message: The user's message, before the user's style is applied.
            response: The system's response.
            *calls: The turn's calls.
        """
        state = tuple(
            Action(domain, dict(sorted(filled.items())))
            for domain, slots in sorted(self.constraints.items())
            if (filled := slots | self.bookings.get(domain, {}))
        )
        actions = tuple(call.action for call in calls if call.is_scored)
        message = self.user.apply_style(message, self.opener)
        self.turns.append(Turn(message, response, actions, state, self.booked, calls))
        self.opener = "link"

    def sample_bool(self, probability: float) -> bool:
        """Samples a Bernoulli variable.

        Args:
            probability: The probability of True.

        Returns:
            The sample.
        """
        return self.rng.random() < probability

    def sample_time(self, first_hour: int, last_hour: int) -> str:
        """Samples a time of day, usually on a quarter of an hour.

        Args:
            first_hour: The earliest hour.
            last_hour: The latest hour, inclusive.

        Returns:
            The time as "HH:MM".
        """
        minutes = self.rng.randrange(0, 60, 15 if self.sample_bool(0.8) else 5)
        return f"{self.rng.randint(first_hour, last_hour):02}:{minutes:02}"

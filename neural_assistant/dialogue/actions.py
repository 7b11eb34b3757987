"""Action signatures, proposals and attempts, and the executor that calls handlers."""

import collections
import copy
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Literal, NamedTuple, Protocol, runtime_checkable

from absl import logging

from neural_assistant.dialogue.types import Action, Call, Dialogue, Fact, Outcome
from neural_assistant.kb.knowledge_base import Record, format_value

Handler = Callable[[dict[str, str], Record | None], Outcome]
Start = Literal["action", "response"] | None

_MIN_FREQUENCY = 0.8


class Signature(NamedTuple):
    """An action's argument and result names, as the training dialogues use them."""

    arguments: Sequence[str]
    required: Sequence[str]  # The arguments of at least `_MIN_FREQUENCY` of successful calls.
    gives: Sequence[str]  # The outcome values of at least `_MIN_FREQUENCY` of successful calls.


def learn_signatures(dialogues: Iterable[Dialogue]) -> dict[str, Signature]:
    """Infers each action's signature from its calls.

    Args:
        dialogues: The training dialogues.

    Returns:
        The signatures by action name, in sorted order.
    """
    calls_by_name: dict[str, list[Call]] = collections.defaultdict(list)
    for call in (c for dialogue in dialogues for t in dialogue.turns for c in t.get_calls()):
        calls_by_name[call.action.name].append(call)

    def select_frequent_keys(mappings: Sequence[Iterable[str]]) -> list[str]:
        counts = collections.Counter(key for mapping in mappings for key in mapping)
        return sorted(key for key in counts if counts[key] >= _MIN_FREQUENCY * len(mappings))

    signatures = {}
    for name, calls in sorted(calls_by_name.items()):
        successes = [call for call in calls if call.outcome and call.outcome.succeeded]
        signatures[name] = Signature(
            sorted({argument for call in calls for argument in call.action.arguments}),
            select_frequent_keys([call.action.arguments for call in successes or calls]),
            select_frequent_keys([call.outcome.values for call in successes if call.outcome]),
        )
    return signatures


class Attempt(NamedTuple):
    """An action and its result. With no `outcome` it is pending: no handler was called."""

    action: Action
    record: Record | None = None
    outcome: Outcome | None = None
    error: BaseException | None = None  # What the handler raised.

    @property
    def succeeded(self) -> bool:
        """Whether the handler reported success."""
        return self.outcome is not None and bool(self.outcome.succeeded)

    @property
    def is_unknown(self) -> bool:
        """Whether the handler raised, so that the action may or may not have taken effect."""
        return self.error is not None


class Reply(NamedTuple):
    """The assistant's answer to one message."""

    response: str
    actions: list[Action]
    facts: list[Fact]
    attempts: Sequence[Attempt] = ()  # One for each of the grounded model's actions.

    @property
    def pending(self) -> list[Attempt]:
        """The attempts for which no handler was called."""
        return [attempt for attempt in self.attempts if attempt.outcome is None]


class Proposal(NamedTuple):
    """An action that a model predicts, with the record that it applies to."""

    action: Action
    record: Record | None = None
    key_columns: Sequence[str] = ()  # The name column, then any that separate equal names.
    clarification: str = ""  # If set, the record is unresolved, and this asks the user for it.
    is_uncertain: bool = False  # Whether an argument or the record is a low-confidence guess.

    def is_same_call(self, other: "Proposal") -> bool:
        """Returns whether both give a handler the same record and arguments, ignoring case."""
        return _fold_case(self.action) == _fold_case(other.action) and self.is_same_record(other)

    def is_same_record(self, other: "Proposal") -> bool:
        """Compares the key columns only, since a reloaded KB may have changed the others."""
        return self.record_key == other.record_key

    @property
    def record_key(self) -> list[str]:
        """The record's values in `key_columns`."""
        return [format_value((self.record or {}).get(column)) for column in self.key_columns]

    def to_attempt(self) -> Attempt:
        """Returns a pending attempt that shares no mutable state with this proposal."""
        return copy.deepcopy(Attempt(self.action, self.record))


def _fold_case(action: Action) -> Action:
    return Action(action.name, {name: text.casefold() for name, text in action.arguments.items()})


class Prediction(NamedTuple):
    """A model's output for one turn. `response` is unused if there are `proposals`."""

    response: str
    facts: Sequence[Fact] = ()
    proposals: Sequence[Proposal] = ()


@runtime_checkable
class ActionModel(Protocol):
    """What a conversation needs of a model. None of its output is trusted."""

    def predict_turn(self, history: Sequence[str], start: Start = None) -> Prediction:
        """Returns proposals for the last message, or else a response. `start` forces either."""

    def resolve_names(self, history: Sequence[str], action: Action) -> Proposal:
        """Returns an earlier `action` with the record and places that `history` now names."""


class Execution(NamedTuple):
    """One handler call."""

    proposal: Proposal
    attempt: Attempt

    @property
    def is_in_effect(self) -> bool:
        """Whether the call succeeded, or may have."""
        return self.attempt.succeeded or self.attempt.is_unknown


class ActionExecutor:
    """Calls handlers, and logs each call in `executions`."""

    def __init__(self, handlers: Mapping[str, Handler]) -> None:
        self.handlers = dict(handlers)
        self.executions: list[Execution] = []

    def execute_proposal(self, proposal: Proposal) -> Execution:
        """Calls the action's handler with copies of the arguments and the record.

        Args:
            proposal: A validated proposal whose action has a handler.

        Returns:
            The logged call. If the handler raised or returned no `Outcome`, its attempt has the
            error. A `KeyboardInterrupt` or `SystemExit` is logged likewise, and then re-raised.
        """
        action, record, *_ = proposal.to_attempt()
        attempt = proposal.to_attempt()
        try:
            outcome = self.handlers[action.name](action.arguments, record)
            if not isinstance(outcome, Outcome):
                raise TypeError(f"the handler must return an Outcome; got {outcome!r}")
            values = {str(name): format_value(value) for name, value in outcome.values.items()}
            attempt = attempt._replace(outcome=outcome._replace(values=values))
        except BaseException as error:
            attempt = attempt._replace(outcome=Outcome(False), error=error)
            if not isinstance(error, Exception):
                raise
            logging.exception("The handler of %s raised, so its outcome is unknown", action.name)
        finally:
            self.executions.append(Execution(proposal, attempt))
        return self.executions[-1]

    def find_execution(self, proposal: Proposal) -> Execution | None:
        """Returns the latest call with the same action, arguments and record, if there is one."""
        return next((e for e in self.executions[::-1] if e.proposal.is_same_call(proposal)), None)

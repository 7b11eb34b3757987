"""Dialogue types, and a corpus of dialogues with its knowledge base."""

import dataclasses
import functools
import hashlib
import json
from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple, Protocol

from neural_assistant.errors import InputError
from neural_assistant.kb.knowledge_base import KnowledgeBase

SPLITS = ("train", "dev", "test")


class Action(NamedTuple):
    """An action's name and arguments, or a belief state's domain and slots."""

    name: str
    arguments: dict[str, str]

    def __str__(self) -> str:
        return f"{self.name}({', '.join(f'{k}={v}' for k, v in self.arguments.items())})"


class Outcome(NamedTuple):
    """The result of an action, with values such as a booking's reference."""

    succeeded: bool
    values: Mapping[str, str] = MappingProxyType({})


class Call(NamedTuple):
    """An action and its outcome, which is None while the action is pending."""

    action: Action
    outcome: Outcome | None = None
    is_scored: bool = True  # False if Action F1 excludes it, as it does MultiWOZ's taxis.


class Turn(NamedTuple):
    """A user message and the system's response. Unknown labels are None."""

    user: str
    response: str
    actions: tuple[Action, ...] | None = ()
    # The belief state after the message: each domain, as the name, with its filled slots.
    state: tuple[Action, ...] | None = None
    # Names of the records booked so far, oldest first.
    booked: tuple[str, ...] = ()
    # The actions with their outcomes, if the corpus has outcomes.
    calls: tuple[Call, ...] = ()
    # False if the answer is only history: it contributes no loss and is not scored.
    is_target: bool = True

    def get_calls(self) -> Sequence[Call]:
        """Lists the calls that a model learns from this turn.

        Returns:
            `calls`, or else a pending call for each action; none unless `is_target`.
        """
        if not self.is_target:
            return []
        return self.calls or [Call(action) for action in self.actions or ()]

    def build_output(self, task: str) -> "Output | None":
        """Builds the target output.

        Args:
            task: "response" or "belief".

        Returns:
            The output, or None if the turn is not a target or has no label for `task`.
        """
        if not self.is_target:
            return None
        if task == "belief":
            return None if self.state is None else Output(self.state, "")
        return Output(self.actions or (), self.response)


class Output(NamedTuple):
    """A model's output for one turn. A belief state is represented as actions."""

    actions: tuple[Action, ...]
    response: str


class Reference(NamedTuple):
    """The expected output of a dialogue's turn, whose index is `turn`."""

    dialogue_id: str
    turn: int
    output: Output


class Fact(NamedTuple):
    """A triple that supports a response. docs/chat.md defines `weight` for each model."""

    subject: str
    relation: str
    object: str
    weight: float


class Dialogue(NamedTuple):
    """A sequence of turns, optionally with its own KB."""

    id: str
    turns: tuple[Turn, ...]
    kb: KnowledgeBase | None = None  # Overrides the corpus's KB.


class Scorer(Protocol):
    """The metrics of a published benchmark."""

    @property
    def leak(self) -> str | None:
        """How each dialogue's KB depends on its labels, or None if it does not."""

    def tokenize_output(self, prediction: Output, reference: Reference) -> Output:
        """Converts a prediction to the benchmark's tokenisation.

        Args:
            prediction: A model's output.
            reference: Identifies the dialogue, whose KB values become single tokens.

        Returns:
            The prediction with a tokenised response.
        """

    def tally_metrics(
        self, predictions: Sequence[Output], references: Sequence[Reference]
    ) -> Mapping[str, Any]:
        """Computes the benchmark's per-turn statistics.

        Args:
            predictions: Outputs of `tokenize_output`.
            references: The reference of each prediction.

        Returns:
            A `Tally` for each metric name.
        """


@dataclasses.dataclass(frozen=True)
class Corpus:
    """Dialogues by split, and the KB that they share."""

    name: str
    splits: Mapping[str, Sequence[Dialogue]]
    kb: KnowledgeBase
    synthetic: bool = False
    scorer: Scorer | None = None  # Replaces the default metrics.

    def get_split(self, name: str) -> Sequence[Dialogue]:
        """Looks up a split, raising `InputError` if it is unknown or empty.

        Args:
            name: One of `SPLITS`.

        Returns:
            The split's dialogues.
        """
        if name not in SPLITS:
            raise InputError(f"unknown split {name!r}; choose from {', '.join(SPLITS)}")
        if not self.splits.get(name):
            raise InputError(f"the {name} split of {self.name} has no dialogues")
        return self.splits[name]

    @functools.cached_property
    def fingerprint(self) -> str:
        """A digest of the parsed text, labels, splits and KB, independent of the file format."""
        splits = [list(map(_get_fingerprint_fields, self.splits.get(name, ()))) for name in SPLITS]
        content = json.dumps(splits, default=dict)
        return hashlib.sha256(content.encode() + self.kb.serialize_tables()).hexdigest()[:16]

    def __str__(self) -> str:
        return f"{self.name} ({'SYNTHETIC, ' * self.synthetic}fingerprint {self.fingerprint})"


def _get_fingerprint_fields(dialogue: Dialogue) -> list[object]:
    """Omits optional fields at their defaults, so that stored runs keep their fingerprints."""
    turns = [
        turn if not turn.is_target else turn[:6] if turn.calls else turn[:5]
        for turn in dialogue.turns
    ]
    return [dialogue.id, turns, *([] if dialogue.kb is None else [dialogue.kb.tables])]

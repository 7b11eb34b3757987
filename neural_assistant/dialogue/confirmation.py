"""The state machine that decides when a handler is called. No other code calls one.

    idle --valid proposal--> read back --agreement in the next message--> handler call, idle
                                 |
                                 +--any other message--> idle

With `confirm=False`, a valid proposal skips the read-back unless it is a guess, or it repeats or
may amend an earlier one.
"""

import copy
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from neural_assistant.dialogue import arguments, intents, statements
from neural_assistant.dialogue.actions import (
    ActionExecutor,
    Attempt,
    Execution,
    Handler,
    Proposal,
    Reply,
    Signature,
)


class _ReadBack(NamedTuple):
    proposals: Sequence[Proposal]
    question: str


class ConfirmationStateMachine:
    """The action state of one conversation. It is not thread-safe; `Conversation` locks it.

    Attributes:
        signatures: The model's actions.
        executions: The handler calls so far, in order.
    """

    def __init__(
        self, signatures: Mapping[str, Signature], handlers: Mapping[str, Handler], confirm: bool
    ) -> None:
        self.signatures, self._confirm = signatures, confirm
        self._executor = ActionExecutor(handlers)
        self.executions = self._executor.executions
        self._read_back: _ReadBack | None = None
        self._read_back_log: list[Proposal] = []

    @property
    def awaiting_confirmation(self) -> Sequence[Proposal]:
        """The proposals that an agreement in the next message would run."""
        return self._read_back.proposals if self._read_back else ()

    def is_repeat(self, proposal: Proposal) -> bool:
        """Returns whether the same call has been read back or executed before."""
        earlier = [*self._read_back_log, *(execution.proposal for execution in self.executions)]
        return any(map(proposal.is_same_call, earlier))

    def cancel_read_back(self) -> None:
        """Returns to the idle state."""
        self._read_back = None

    def resolve_read_back(self, history: Sequence[str], is_concurrent: bool) -> Reply | None:
        """Runs the read-back's actions if the user agrees, and otherwise cancels it.

        Every message must pass through this before anything else is done with it.

        Args:
            history: The dialogue, ending with the user's new message.
            is_concurrent: Whether that message was sent before the previous response existed.

        Returns:
            The reply to an agreement, or None for any other message and in the idle state.
        """
        read_back, self._read_back = self._read_back, None
        if read_back is None or not intents.is_agreement(history[-1]):
            return None
        if is_concurrent or len(history) < 2 or not history[-2].endswith(read_back.question):
            return self._request_confirmation(read_back.proposals, history[-1])
        return self._execute_proposals(read_back.proposals)

    def submit_proposals(self, proposals: Sequence[Proposal], message: str) -> Reply:
        """Validates proposals, and reads them back or, with `confirm=False`, runs them.

        Args:
            proposals: Untrusted proposals, at least one.
            message: The user's message that led to them.

        Returns:
            A request for what is missing or invalid, a read-back, or the results.
        """
        replies: list[Reply] = []
        runnable: list[Proposal] = []
        for proposal in copy.deepcopy(proposals):
            execution = self._executor.find_execution(proposal)
            if execution and execution.attempt.succeeded:
                text = statements.render_execution(execution, is_earlier=True)
                replies.append(_make_reply(text, [execution.attempt]))
            elif question := self._find_problem(proposal):
                return _make_reply(question, [p.to_attempt() for p in proposals])
            elif proposal.action.name not in self._executor.handlers:
                text = statements.render_no_handler(proposal)
                replies.append(_make_reply(text, [proposal.to_attempt()]))
            elif not any(map(proposal.is_same_call, runnable)):
                runnable.append(proposal)

        omissions = [arguments.find_omitted_phrases(message, p.action, p.record) for p in proposals]
        omitted = [p for p in dict.fromkeys(omissions[0]) if all(p in o for o in omissions)]
        if omitted:
            replies.append(_make_reply(statements.render_omitted_phrases(omitted), []))
        if runnable and (self._confirm or omitted or self._is_risky(runnable, message)):
            replies.append(self._request_confirmation(runnable, message))
        elif runnable:
            replies.append(self._execute_proposals(runnable))
        response = " ".join(reply.response for reply in replies)
        return _make_reply(response, [attempt for r in replies for attempt in r.attempts])

    def _find_problem(self, proposal: Proposal) -> str:
        """Returns the question that the user must answer before `proposal` is valid, or ""."""
        name, values = proposal.action
        if name not in self.signatures:
            return statements.UNKNOWN_ACTION
        if proposal.clarification:
            return proposal.clarification
        for argument, text in values.items():
            if requirement := arguments.find_argument_error(argument, text):
                return statements.render_invalid_argument(argument, text, requirement)
        missing = [key for key in self.signatures[name].required if not values.get(key)]
        return statements.render_missing_arguments(missing) if missing else ""

    def _is_risky(self, proposals: Sequence[Proposal], message: str) -> bool:
        """Returns whether `proposals` need a read-back even with `confirm=False`."""
        names = [proposal.action.name for proposal in proposals]
        if len(set(names)) < len(names) or any(p.is_uncertain for p in proposals):
            return True
        return any(map(self.is_repeat, proposals)) or self._is_amendment(proposals, message)

    def _is_amendment(self, proposals: Sequence[Proposal], message: str) -> bool:
        return any(
            intents.requests_change(message) or _may_amend(proposal, execution.proposal)
            for execution in self._find_calls_in_effect(proposals)
            for proposal in proposals
        )

    def _find_calls_in_effect(self, proposals: Sequence[Proposal]) -> list[Execution]:
        """Returns the same actions' calls that did not fail: the latest, and any amended."""
        in_effect, found = [call for call in self.executions if call.is_in_effect], []
        for name in dict.fromkeys(proposal.action.name for proposal in proposals):
            calls = [call for call in in_effect if call.proposal.action.name == name]
            found += [
                call
                for call in calls
                if call is calls[-1] or any(_may_amend(p, call.proposal) for p in proposals)
            ]
        return found

    def _request_confirmation(self, proposals: Sequence[Proposal], message: str) -> Reply:
        earlier = self._find_calls_in_effect(proposals)
        is_amendment = self._is_amendment(proposals, message)
        question = statements.render_read_back(proposals, earlier, is_amendment)
        self._read_back = _ReadBack(proposals, question)
        self._read_back_log += proposals
        return _make_reply(question, [proposal.to_attempt() for proposal in proposals])

    def _execute_proposals(self, proposals: Sequence[Proposal]) -> Reply:
        executions = [self._executor.execute_proposal(proposal) for proposal in proposals]
        sentences = list(map(statements.render_execution, executions))
        if executions[-1].attempt.is_unknown:
            sentences.append(statements.RETRY_HINT)
        return _make_reply(" ".join(sentences), [execution.attempt for execution in executions])


def _may_amend(new: Proposal, old: Proposal) -> bool:
    """Returns whether `new` keeps the action of `old`, and its record or all its arguments."""
    shared = new.action.arguments.items() & old.action.arguments.items()
    keeps_record = new.is_same_record(old) and (new.record is not None or bool(shared))
    return new.action == old.action or (new.action.name == old.action.name and keeps_record)


def _make_reply(response: str, attempts: Sequence[Attempt]) -> Reply:
    return Reply(response, [attempt.action for attempt in attempts], [], list(attempts))

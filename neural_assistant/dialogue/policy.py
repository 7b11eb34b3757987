"""Chooses each turn's reply: a proposal for the state machine, a fixed statement, or model text."""

import re
from collections.abc import Callable, Sequence

from neural_assistant.dialogue import arguments, claims, intents, statements
from neural_assistant.dialogue.actions import ActionModel, Prediction, Proposal, Reply
from neural_assistant.dialogue.confirmation import ConfirmationStateMachine
from neural_assistant.dialogue.types import Action, Fact

_MAX_CORRECTION_WORDS = 5  # A longer message corrects a proposal only if it says so.


class DialoguePolicy:
    """The turn logic of one conversation. It can only submit proposals to `state_machine`."""

    def __init__(
        self, get_model: Callable[[], ActionModel], state_machine: ConfirmationStateMachine
    ) -> None:
        """`get_model` is called for each use, since an assistant's KB can be replaced."""
        self._get_model, self.state_machine = get_model, state_machine
        # The last turn's unexecuted proposals. The next message can correct them, not run them.
        self._open_proposals: Sequence[Proposal] = ()
        self._follows_call = False  # Whether the last turn called a handler.

    def process_message(self, history: Sequence[str], is_concurrent: bool) -> Reply:
        """Answers one message.

        Args:
            history: The dialogue, ending with the user's new message.
            is_concurrent: Whether that message was sent before the previous response existed.

        Returns:
            The reply.
        """
        cancelled = self.state_machine.awaiting_confirmation
        previous, self._open_proposals = cancelled or self._open_proposals, ()
        call_count = len(self.state_machine.executions)
        reply = (
            self.state_machine.resolve_read_back(history, is_concurrent)
            or self._apply_rules(history[-1], previous)
            or self._apply_model(history, previous, cancelled)
        )
        self._follows_call = len(self.state_machine.executions) > call_count
        return reply

    def _apply_rules(self, message: str, previous: Sequence[Proposal]) -> Reply | None:
        """Answers a refusal, an acknowledgement, a retry or a status question without the model."""
        executions = self.state_machine.executions
        has_failed = bool(executions) and not executions[-1].attempt.succeeded
        if previous and intents.is_refusal(message):
            return self._report_status(statements.ACKNOWLEDGEMENT)
        if has_failed and intents.is_retry_request(message):
            return self.state_machine.submit_proposals([executions[-1].proposal], message)
        if self._follows_call and intents.is_agreement(message):  # Or a "yes" that was sent twice.
            return self._report_status() if has_failed else Reply(statements.ANYTHING_ELSE, [], [])
        if self._follows_call and not has_failed and intents.is_gratitude(message):
            return Reply(statements.YOU_ARE_WELCOME, [], [])  # No model is trained on this context.
        adds_details = bool(previous) and re.search(r"\d", message) is not None
        if (executions or previous) and _is_status_question(message) and not adds_details:
            self._open_proposals = previous
            return self._report_status()
        return None

    def _apply_model(
        self, history: Sequence[str], previous: Sequence[Proposal], cancelled: Sequence[Proposal]
    ) -> Reply:
        machine, message, model = self.state_machine, history[-1], self._get_model()
        if not previous and intents.requests_change(message):
            previous = [execution.proposal for execution in machine.executions[-1:]]
        answer = model.predict_turn(history)
        has_actions = bool(answer.proposals)
        if intents.requests_cancellation(message):
            if not any(map(_is_cancellation, machine.signatures)):
                return self._report_status(statements.CANNOT_CANCEL)
            proposals = [p for p in answer.proposals if _is_cancellation(p.action.name)]
            proposals = [self._correct_proposal(p, history, ()) for p in proposals]
        elif intents.withdraws_request(message):
            if has_actions or previous:
                return self._report_status(statements.ACKNOWLEDGEMENT)
            proposals = []
        else:
            proposals = self._select_proposals(history, answer, previous)

        if proposals and not intents.asks_information(message):
            answer = Prediction("")
        elif has_actions:
            answer = model.predict_turn(history, start="response")
        if proposals:
            return self._submit_proposals(history, proposals, answer, cancelled)
        self._open_proposals = cancelled
        # A KB can have a column of references; otherwise only the handler calls tell the status.
        if _is_status_question(message) and not any(map(_is_status_fact, answer.facts)):
            return self._report_status()
        return self._filter_answer(history, answer, cancelled)

    def _select_proposals(
        self, history: Sequence[str], prediction: Prediction, previous: Sequence[Proposal]
    ) -> list[Proposal]:
        """Returns the model's proposals that the message may ask for, or a revision of the last."""
        message, is_repeat = history[-1], self.state_machine.is_repeat

        def filter_proposals(proposals: Sequence[Proposal]) -> list[Proposal]:
            corrected = [self._correct_proposal(p, history, previous) for p in proposals]
            # A model often repeats its last action, even in answer to "thanks".
            return [p for p in corrected if _may_request(message) or not is_repeat(p)]

        proposals = filter_proposals(prediction.proposals)
        if intents.asks_information(message) or not all(map(is_repeat, proposals)):
            return proposals
        is_short = len(message.split()) <= _MAX_CORRECTION_WORDS
        if len(previous) == 1 and (is_short or _is_request(message)):
            action = arguments.apply_corrections(previous[0].action, message)
            revised = self._get_model().resolve_names(history, action)
            if not revised.clarification and not revised.is_same_call(previous[0]):
                return [revised._replace(is_uncertain=True)]
        # The model can answer a request or a correction with a made-up result and no action.
        if not prediction.proposals and (
            (previous and is_short and intents.starts_with_refusal(message))
            or (_is_request(message) and self._remove_claims(history, prediction)[1])
        ):
            forced = self._get_model().predict_turn(history, start="action").proposals
            proposals = [p._replace(is_uncertain=True) for p in filter_proposals(forced)]
        if not proposals and intents.starts_with_agreement(message):
            return list(previous)
        return proposals

    def _correct_proposal(
        self, proposal: Proposal, history: Sequence[str], previous: Sequence[Proposal]
    ) -> Proposal:
        """Drops arguments that the signature lacks, and replaces superseded ones."""
        name, values = proposal.action
        if signature := self.state_machine.signatures.get(name):
            values = {key: text for key, text in values.items() if key in signature.arguments}
        action = corrected = Action(name, values)
        if len(previous) == 1 and previous[0].action.name == name:
            corrected = arguments.restore_arguments(action, previous[0].action, history)
        corrected = arguments.apply_corrections(corrected, history[-1])
        is_uncertain = proposal.is_uncertain or corrected != action
        return proposal._replace(action=corrected, is_uncertain=is_uncertain)

    def _submit_proposals(
        self,
        history: Sequence[str],
        proposals: Sequence[Proposal],
        answer: Prediction,
        cancelled: Sequence[Proposal],
    ) -> Reply:
        reply = self.state_machine.submit_proposals(proposals, history[-1])
        self._open_proposals = proposals if reply.pending else ()
        awaiting = self.state_machine.awaiting_confirmation
        # A question beside the request is answered only if the model read a cell for it.
        if any(fact.object != fact.subject for fact in answer.facts):
            sentences = _remove_questions(self._remove_claims(history, answer)[0])
            response = " ".join([*sentences, reply.response])
            return reply._replace(response=response, facts=list(answer.facts) if sentences else [])
        is_unchanged = awaiting and all(any(map(p.is_same_call, cancelled)) for p in awaiting)
        if is_unchanged and not re.search(r"\d", history[-1]):
            return reply._replace(response=f"{statements.ANSWER_YES_OR_NO} {reply.response}")
        return reply

    def _filter_answer(
        self, history: Sequence[str], answer: Prediction, cancelled: Sequence[Proposal]
    ) -> Reply:
        """Returns the model's text, with the true status in place of any claim about actions."""
        sentences, has_claim = self._remove_claims(history, answer)
        facts = [f for f in answer.facts if f.object.casefold() in " ".join(sentences).casefold()]
        # A question for details is kept. A yes-or-no question would look like a read-back.
        questions = [s for s in sentences if re.match(r"(?:For |On )?(?:[Ww]h|[Hh]ow).*\?$", s)]
        if has_claim or cancelled:
            sentences = _remove_questions(sentences) if facts or cancelled else []
        if has_claim and not (cancelled and facts):
            sentences.append(statements.render_status(self.state_machine.executions))
        elif cancelled:
            sentences += map(statements.render_not_executed, cancelled)
            questions = questions or [statements.RESUME_HINT]
        if has_claim or cancelled:
            sentences += questions
        return Reply(" ".join(sentences) or statements.NO_INFORMATION, [], facts)

    def _remove_claims(self, history: Sequence[str], answer: Prediction) -> tuple[list[str], bool]:
        outcomes = [execution.attempt.outcome for execution in self.state_machine.executions]
        values = {value for outcome in outcomes if outcome for value in outcome.values.values()}
        return claims.remove_claims(answer.response, answer.facts, history, values)

    def _report_status(self, *preface: str) -> Reply:
        status = statements.render_status(self.state_machine.executions)
        return Reply(" ".join([*preface, status]), [], [])


def _is_request(message: str) -> bool:
    return intents.requests_action(message) or intents.requests_change(message)


def _may_request(message: str) -> bool:
    has_details = re.search(r"\d", message) is not None and not intents.asks_information(message)
    return has_details or _is_request(message)


def _is_status_question(message: str) -> bool:
    return intents.asks_status(message) and not _is_request(message)


def _is_status_fact(fact: Fact) -> bool:
    return re.search("ref|confirm|status|order|booked", fact.relation.lower()) is not None


def _is_cancellation(action_name: str) -> bool:
    return re.search("cancel|delete|remove|refund|undo", action_name.lower()) is not None


def _remove_questions(sentences: Sequence[str]) -> list[str]:
    return [sentence for sentence in sentences if not sentence.endswith("?")]

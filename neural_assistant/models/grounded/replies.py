"""The grounded model's proposals and responses for histories. Nothing here calls a handler."""

import collections
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from neural_assistant.dialogue import statements
from neural_assistant.dialogue.actions import Prediction, Proposal, Reply, Signature, Start
from neural_assistant.dialogue.types import Action
from neural_assistant.dialogue.vocabulary import ACTION, RESPONSE
from neural_assistant.models.grounded.codec import GroundedCodec
from neural_assistant.models.grounded.drafts import DecodedAction, ResponseConstraints
from neural_assistant.models.grounded.examples import Example
from neural_assistant.models.grounded.model import Result
from neural_assistant.models.grounded.records import RecordResolver
from neural_assistant.models.grounded.tokens import PENDING
from neural_assistant.protocols import PromptDecoder

_MIN_SAMPLE_AGREEMENT = 0.6  # With a smaller fraction of the samples, an action is uncertain.
_START_TOKENS = {None: (), "action": (ACTION,), "response": (RESPONSE,)}


class _FirstPass(NamedTuple):
    """A turn that is decoded to its end, or if it has actions, only as far as those."""

    prompt: Example
    prediction: Prediction
    actions: Sequence[DecodedAction]


class GroundedResponder:
    """Implements `Responder` and `ActionModel` with the grounded network."""

    def __init__(
        self,
        codec: GroundedCodec,
        decoder: PromptDecoder[Example, Result],
        signatures: Mapping[str, Signature],
    ) -> None:
        self._codec, self._decoder, self._signatures = codec, decoder, signatures

    def generate_replies(self, histories: Sequence[Sequence[str]]) -> list[Reply]:
        """Answers each history, with every action pending.

        Args:
            histories: Dialogues that each end with a user's message.

        Returns:
            A reply for each.
        """
        passes = self._decode_actions(histories)
        prompts = [_force_pending_outcomes(first) for first in passes if first.actions]
        constraints = ResponseConstraints(fallback=statements.NOT_EXECUTED)
        responses = (
            self._codec.select_draft(prompt, result, lambda _: constraints)[1]
            for prompt, result in zip(
                prompts, self._decoder.generate_sequences(prompts), strict=True
            )
        )
        replies = []
        for first in passes:
            source = next(responses) if first.actions else first.prediction
            attempts = [proposal.to_attempt() for proposal in first.prediction.proposals]
            actions = [attempt.action for attempt in attempts]
            replies.append(Reply(source.response, actions, list(source.facts), attempts or ()))
        return replies

    def generate_responses(self, histories: Sequence[Sequence[str]]) -> list[str]:
        """Returns only the text of `generate_replies`."""
        return [reply.response for reply in self.generate_replies(histories)]

    def predict_turn(self, history: Sequence[str], start: Start = None) -> Prediction:
        """Returns proposals for the last message, or else a response. `start` forces either."""
        return self._decode_actions([history], _START_TOKENS[start])[0].prediction

    def resolve_names(self, history: Sequence[str], action: Action) -> Proposal:
        """Returns an earlier `action` with the record and places that `history` now names."""
        resolver = self._build_resolver(history)
        return resolver.resolve_record(resolver.correct_names(action))

    def _build_resolver(self, history: Sequence[str]) -> RecordResolver:
        return RecordResolver(self._codec.index, self._codec.tokenizer.linker, history)

    def _decode_actions(
        self, histories: Sequence[Sequence[str]], start_tokens: Sequence[int] = ()
    ) -> list[_FirstPass]:
        prompts = [self._codec.encode_prompt(history) for history in histories]
        if start_tokens:
            prompts = [prompt.force_prefix(start_tokens) for prompt in prompts]
        prompts = [prompt._replace(stop_after_actions=True) for prompt in prompts]
        passes = []
        for history, prompt, result in zip(
            histories, prompts, self._decoder.generate_sequences(prompts), strict=True
        ):
            draft, filtered, agreement = self._codec.select_draft(
                prompt, result, lambda _: ResponseConstraints()
            )
            proposals = []
            for decoded in draft.actions:
                action = self._restore_case(decoded.action, history)
                proposal = self._build_resolver(history).resolve_record(
                    action, result.records.tolist(), int(result.table_log_probabilities.argmax())
                )
                if agreement < _MIN_SAMPLE_AGREEMENT or _has_guessed_argument(decoded, prompt):
                    proposal = proposal._replace(is_uncertain=True)
                proposals.append(proposal)
            prediction = Prediction(filtered.response, filtered.facts, proposals)
            passes.append(_FirstPass(prompt, prediction, draft.actions))
        return passes

    def _restore_case(self, action: Action, history: Sequence[str]) -> Action:
        """Restores the case of the signature's names, and of words copied from the user."""
        name = {name.lower(): name for name in self._signatures}.get(action.name, action.name)
        known = self._signatures[name].arguments if name in self._signatures else ()
        spellings, user_text = {key.lower(): key for key in known}, "\n".join(history[::-2])
        arguments = {}
        for key, text in action.arguments.items():
            typed = re.search(rf"\b{re.escape(text)}\b", user_text, re.IGNORECASE)
            is_value = bool(self._codec.tokenizer.linker(text))
            arguments[spellings.get(key, key)] = typed[0] if typed and not is_value else text
        return Action(name, arguments)


def _force_pending_outcomes(first: _FirstPass) -> Example:
    """Returns the prompt that decodes a response after the actions, each marked as pending."""
    choices = [choice for decoded in first.actions for choice in (*decoded.choices, PENDING)]
    return first.prompt.force_prefix([*choices, RESPONSE])


def _has_guessed_argument(decoded: DecodedAction, prompt: Example) -> bool:
    """Detects an ambiguous read, or a reuse such as the 3 of "3 nights" as the people too."""
    values = prompt.history[:, 1].tolist()
    mentions = collections.Counter(
        prompt.history_values[value].key for value in values if value >= 0
    )
    return decoded.has_ambiguous_read or not collections.Counter(decoded.copied_keys) <= mentions

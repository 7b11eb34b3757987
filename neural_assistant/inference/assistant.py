"""A trained model that answers dialogues."""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, cast

from neural_assistant.decoding.decoder import select_top_weights
from neural_assistant.dialogue.actions import ActionModel, Handler, Reply
from neural_assistant.dialogue.confirmation import ConfirmationStateMachine
from neural_assistant.dialogue.policy import DialoguePolicy
from neural_assistant.dialogue.types import Output
from neural_assistant.errors import InputError
from neural_assistant.inference.attention_map import AttentionMap
from neural_assistant.inference.conversation import Conversation, validate_history
from neural_assistant.kb.knowledge_base import KnowledgeBase
from neural_assistant.models.registry import build_codec, build_decoder, get_model_family
from neural_assistant.runs.run import Run

_ATTENTION_MAP_KB_COUNT = 12


class Assistant:
    """Answers dialogues over a whole KB. Every smaller KB setting needs the reference response."""

    def __init__(self, run: Run, kb: KnowledgeBase | None = None, **settings: Any) -> None:
        self.run, self.config = run, run.config.for_inference(**settings)
        if self.config.kb.leak:
            raise InputError("an assistant reads the whole KB, so it takes no kb_mode or kb_size")
        self._weights = run.load_best_weights()
        if kb is None:
            self._build_decoder(run.kb)
        else:
            self.kb = kb

    @classmethod
    def load(
        cls,
        workdir: str | os.PathLike[str] | None = None,
        kb: KnowledgeBase | None = None,
        beam_size: int | None = None,
        samples: int | None = None,
        precision: str | None = None,
    ) -> "Assistant":
        """Loads a run's best checkpoint, or an export.

        Args:
            workdir: The run or export. The default is the bundled model.
            kb: The KB to answer from. If it is given, the run's own is not read.
            beam_size: Overrides the run's setting.
            samples: Overrides the run's setting.
            precision: Overrides the run's setting.

        Returns:
            The assistant.
        """
        overrides = {"beam_size": beam_size, "samples": samples, "precision": precision}
        return cls(Run.open(workdir), kb, **{k: v for k, v in overrides.items() if v is not None})

    @property
    def kb(self) -> KnowledgeBase:
        """The KB that replies are about. Assign another to replace it."""
        return self._decoder.codec.kb

    @kb.setter
    def kb(self, kb: KnowledgeBase) -> None:
        if self.config.kb_mode == "none":
            raise InputError(f"kb cannot be set: {self.run.path} was trained with no KB")
        self._build_decoder(kb)

    def _build_decoder(self, kb: KnowledgeBase) -> None:
        codec = build_codec(self.config, self.run.vocabulary, kb, training_schema=self.run.schema)
        decoder = build_decoder(codec, self._weights)
        self._responder = get_model_family(self.config).build_responder(
            codec, decoder, self.run.actions
        )
        self._decoder = decoder

    @property
    def supports_handlers(self) -> bool:
        """Whether `conversation` takes handlers."""
        return isinstance(self._responder, ActionModel)

    def reply(self, history: Sequence[str]) -> Reply:
        """Answers one dialogue, and runs no action.

        Args:
            history: Messages that alternate, starting and ending with the user's.

        Returns:
            The reply, whose actions are all pending.
        """
        return self.replies([history])[0]

    def replies(self, histories: Iterable[Sequence[str]]) -> list[Reply]:
        """Answers many dialogues in batches, and runs no action.

        Args:
            histories: Any iterable of histories, each as `reply` takes it.

        Returns:
            A reply for each, in order.
        """
        return self._responder.generate_replies(_collect_histories(histories))

    def responses(self, histories: Iterable[Sequence[str]]) -> list[str]:
        """Returns only the text of `replies`, which saves the paper's model a second pass."""
        return self._responder.generate_responses(_collect_histories(histories))

    def attention(self, history: Sequence[str]) -> AttentionMap:
        """Answers one dialogue, and measures the attention behind the response.

        Args:
            history: As `reply` takes it.

        Returns:
            The response, with the weight on each token of the history and on the KB.
        """
        codec = self._decoder.codec
        (history,) = _collect_histories([history])
        reply = self.reply(history)
        example = codec.encode_answer(history, Output(tuple(reply.actions), reply.response))
        token_weights, kb_weights = self._decoder.compute_attention(example)
        top_entries = select_top_weights(kb_weights, _ATTENTION_MAP_KB_COUNT)
        return AttentionMap(
            reply.response,
            list(zip(codec.get_history_labels(example), token_weights.tolist(), strict=True)),
            [(codec.get_kb_label(index), weight) for index, weight in top_entries],
        )

    def conversation(
        self, handlers: Mapping[str, Handler] | None = None, *, confirm: bool = True
    ) -> Conversation:
        """Starts a dialogue.

        Args:
            handlers: For each action's name, the function that runs it.
            confirm: Whether a handler is called only after the user agrees to a read-back of the
                action. Pass False only if the program confirms actions by itself.

        Returns:
            The conversation. It follows later assignments to `kb`.
        """
        if not self.supports_handlers:
            if handlers:
                raise InputError(
                    f"handlers requires model='grounded'; this run has model={self.config.model!r}"
                )
            return Conversation(self.reply)
        if unknown := set(handlers or ()) - self.run.actions.keys():
            known = ", ".join(self.run.actions) or "none"
            raise InputError(f"the model has no action {min(unknown)!r}; its actions are: {known}")
        state_machine = ConfirmationStateMachine(self.run.actions, handlers or {}, confirm)
        policy = DialoguePolicy(lambda: cast(ActionModel, self._responder), state_machine)
        return Conversation(policy)


def _collect_histories(histories: Iterable[Sequence[str]]) -> list[Sequence[str]]:
    """Reads each iterable once, since it may be a generator, and validates each history."""
    collected: list[Sequence[str]] = [
        history if isinstance(history, str) else list(history) for history in histories
    ]
    for history in collected:
        validate_history(history)
    return collected

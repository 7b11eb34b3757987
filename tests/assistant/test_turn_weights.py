"""A turn with `"weight": 0` is history for later turns, and is never a target."""

import numpy as np
import pytest

from neural_assistant import Config, KnowledgeBase
from neural_assistant.data.chat_messages import parse_messages
from neural_assistant.dialogue.types import Corpus, Dialogue
from neural_assistant.models.grounded.codec import GroundedCodec
from neural_assistant.models.registry import build_codec

KB = KnowledgeBase([{"name": "Otter Lodge", "area": "north"}])


def build_dialogue(*weights):
    answers = ["Otter Lodge is in the north.", "It is in the south.", "Goodbye."]
    messages = []
    for answer, weight in zip(answers, weights, strict=False):
        messages.append({"role": "user", "content": "Where is Otter Lodge?"})
        messages.append({"role": "assistant", "content": answer, "weight": weight})
    return Dialogue("a", parse_messages(messages).turns)


@pytest.fixture(scope="module")
def codecs():
    corpus = Corpus("chats", {"train": [build_dialogue(1, 1, 1)]}, KB)
    configs = [Config.from_preset(name, data="town") for name in ("transformer", "grounded")]
    vocabulary = GroundedCodec.learn_vocabulary(corpus, configs[1])
    return [build_codec(config, vocabulary, KB) for config in configs]


def test_a_zero_weight_turn_is_not_scored_but_stays_in_the_history(codecs):
    for codec in codecs:
        all_prompts, _ = codec.encode_prompts([build_dialogue(1, None, 1)])
        prompts, references = codec.encode_prompts([build_dialogue(1, 0, 1)])
        assert [reference.turn for reference in references] == [0, 2]
        np.testing.assert_array_equal(prompts[1].history, all_prompts[2].history)


def test_the_paper_model_has_no_example_for_a_zero_weight_turn(codecs):
    first, _, last = codecs[0].encode_dialogues([build_dialogue(1, 1, 1)])
    examples = codecs[0].encode_dialogues([build_dialogue(1, 0, 1)])
    assert [e.target.tolist() for e in examples] == [first.target.tolist(), last.target.tolist()]


def test_the_grounded_model_has_no_target_read_or_query_for_a_zero_weight_turn(codecs):
    (full,) = codecs[1].encode_dialogues([build_dialogue(1, 1, 1)])
    (masked,) = codecs[1].encode_dialogues([build_dialogue(0, 1, 1)])
    np.testing.assert_array_equal(masked.history, full.history)
    np.testing.assert_array_equal(masked.history_ends, full.history_ends[1:])
    expected = full.target[full.target[:, 3] > 1] - [0, 0, 0, 0, 0, 1, 0, 0]
    np.testing.assert_array_equal(masked.target, expected)
    assert len(full.reads) and not len(masked.reads)
    assert codecs[1].encode_dialogues([build_dialogue(0)]) == []

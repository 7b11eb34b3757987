import itertools

import jax
import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from neural_assistant.batching import buckets
from neural_assistant.batching.ragged import RaggedArray
from neural_assistant.dialogue.types import Dialogue, Turn
from neural_assistant.dialogue.vocabulary import SYSTEM, USER
from neural_assistant.models.paper.examples import Example, encode_histories, make_examples


def test_a_long_history_keeps_its_latest_turns(small):
    vocabulary, messages = small.vocabulary, ["hello", "goodbye " * 50, "the north"]
    first, last = encode_histories(messages, vocabulary, 6)
    assert first.tolist() == [USER, *vocabulary.encode_text("hello")]
    assert last.tolist() == [
        *vocabulary.encode_text("goodbye " * 3),
        USER,
        *vocabulary.encode_text("the north"),
    ]
    assert SYSTEM in list(encode_histories(messages, vocabulary, 60))[1]


def test_unknown_actions_and_belief_states_are_not_targets(small):
    dialogues = [Dialogue("d", (Turn("hi", "hello", None, None), Turn("hi", "hello", (), ())))]
    examples, _ = make_examples(dialogues, small.kb, small.vocabulary, small.config)
    assert small.build_batch(small.config, examples=examples).weights.tolist() == [
        [0, 1, 1],
        [1, 1, 1],
    ]
    _, references = make_examples(
        dialogues, small.kb, small.vocabulary, small.replace_config(task="belief")
    )
    assert [reference.turn for reference in references] == [1]


def test_ragged_rows_are_truncated_filled_and_stored_once_on_host_and_device():
    repeated = np.array([1, 2, 3])
    ragged = RaggedArray.from_rows([repeated, np.zeros(0), np.array([4]), repeated], fill=-7)
    assert len(ragged.values) == 5
    for gather in (RaggedArray.gather_rows, jax.jit(RaggedArray.gather_rows, static_argnums=2)):
        values, mask = gather(ragged, np.array([3, 2, 1, -1]), 2)
        assert values.tolist() == [[1, 2], [4, -7], [-7, -7], [-7, -7]]
        np.testing.assert_array_equal(mask, values != -7)


LENGTHS = st.tuples(st.integers(1, 300), st.integers(1, 80), st.integers(0, 200))


@given(st.lists(LENGTHS, min_size=1, max_size=60), st.integers(1, 6), st.integers(0, 40))
def test_buckets_fit_cover_each_epoch_and_resume(lengths, max_count, start):
    examples = [Example(np.zeros(h), np.zeros(t), items=np.zeros(m)) for h, t, m in lengths]
    groups = buckets.make_buckets(examples, max_count)
    assert len(groups) <= max_count

    def take_batches(start, count):
        stream = itertools.islice(buckets.iterate_shuffled_batches(groups, 4, 0, start), count)
        return [(shape, indices.tolist()) for shape, indices in stream]

    epoch = take_batches(0, len(list(buckets.iterate_batches(groups, 4))))
    assert sorted(n for _, indices in epoch for n in indices) == list(range(len(examples)))
    assert all(np.less_equal(lengths[n], shape).all() for shape, indices in epoch for n in indices)
    assert take_batches(start, 10) == take_batches(0, start + 10)[start:]

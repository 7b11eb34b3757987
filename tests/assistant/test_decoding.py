import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from neural_assistant import sharding
from neural_assistant.decoding.search import sample_sequences, search_beams
from neural_assistant.dialogue.vocabulary import END, PAD, START
from neural_assistant.models.registry import build_codec, build_decoder, get_network_spec

pytestmark = pytest.mark.usefixtures("quick_compiles")
MAX_LENGTH, TOKEN_COUNT = 3, 6


def test_cached_steps_equal_the_forward_pass(small, assert_close):
    config = small.replace_config(kb_mode="sampled", kb_size=61)
    batch = small.build_batch(config)
    (rows, length), mask = batch.target.ids.shape, batch.target.turns > 0

    @jax.jit
    def compute_both(weights, table, batch):
        model = get_network_spec(config, len(weights["embedding"])).bind_weights(weights)
        contexts = model.encode_batch(batch, table, jax.random.key(0))

        def run_step(cache, position):
            previous = jnp.where(position == 0, START, batch.target.ids[:, position - 1, None])
            active_mask = batch.target.turns[:, position, None] > 0
            logits, cache = model.decode_step(contexts, cache, previous, position, active_mask)
            return cache, logits[:, 0]

        stepped = jax.lax.scan(run_step, model.init_cache(rows, 1), jnp.arange(length))[1]
        return stepped.swapaxes(0, 1), model.run_teacher_forcing(batch, contexts)[0] @ weights[
            "embedding"
        ].T

    stepped, forward = compute_both(small.weights, small.build_codec(config).kb_arrays, batch)
    assert_close(stepped[mask], forward[mask])


def run_toy_search(table, beam_count, length_penalty=None):
    """Decodes a model whose logits depend on its cache, the sum of its earlier tokens."""

    def run_step(token_sum, previous, position, active_mask):
        token_sum += previous
        return jnp.asarray(table)[jnp.arange(len(table))[:, None], position, token_sum], token_sum

    cache, mask = jnp.zeros((len(table), beam_count), int), jnp.arange(len(table)) > 0
    if length_penalty is None:
        return np.asarray(
            sample_sequences(run_step, cache, mask, beam_count, MAX_LENGTH, seed=0)[0]
        )
    return np.asarray(
        search_beams(run_step, cache, mask, beam_count, MAX_LENGTH, length_penalty)[0][:, 0]
    )


def build_toy_table(tokens):
    table = np.full((12, MAX_LENGTH, 20, tokens), -1e4, np.float32)
    table[..., END:TOKEN_COUNT] = np.random.default_rng(0).normal(
        size=(12, MAX_LENGTH, 20, TOKEN_COUNT - END)
    )
    return np.asarray(jax.nn.log_softmax(table))


@pytest.mark.parametrize("length_penalty", [0.0, 1.0])
def test_a_wide_beam_finds_the_best_sequence(length_penalty):
    table = build_toy_table(32)
    best_sequences = run_toy_search(table, 32, length_penalty)
    assert (best_sequences[0] == PAD).all()
    sequences = {
        s[: s.index(END) + 1] if END in s else s
        for s in itertools.product(range(END, TOKEN_COUNT), repeat=MAX_LENGTH)
    }
    for row, tokens in zip(table[1:], best_sequences[1:], strict=True):

        def compute_score(s, row=row):
            total = sum(row[n, START + sum(s[:n]), token] for n, token in enumerate(s))
            return total / len(s) ** length_penalty

        assert tuple(tokens[tokens != PAD]) == max(sequences, key=compute_score)


def test_one_beam_is_greedy():
    table = build_toy_table(TOKEN_COUNT)
    for row, tokens in zip(table[1:], run_toy_search(table, 1, 1.0)[1:], strict=True):
        expected = []
        while len(expected) < MAX_LENGTH and END not in expected:
            expected.append(row[len(expected), START + sum(expected)].argmax())
        assert tokens[tokens != PAD].tolist() == expected


def test_samples_follow_the_distribution_and_the_first_is_greedy():
    table = build_toy_table(32) / 3  # Flat enough for no token to be too rare to sample.
    table = np.asarray(jax.nn.log_softmax(table))
    samples = run_toy_search(table, 200)[1:]
    np.testing.assert_array_equal(samples[:, 0], run_toy_search(table, 1, 1.0)[1:])
    first = np.exp(table[1:, 0, START, 4])
    second = first * np.exp(table[1:, 1, START + 4, 5])
    np.testing.assert_allclose((samples[..., 0] == 4).mean(1), first, atol=0.006)
    np.testing.assert_allclose((samples[..., :2] == [4, 5]).all(-1).mean(1), second, atol=0.006)


def test_an_output_depends_on_neither_its_batch_nor_its_reference(small):
    config, mesh = small.replace_config(max_target=8), sharding.make_mesh("1x1")
    # Large layers and small embeddings make an untrained model's output vary with its input.
    weights = jax.tree.map(lambda w: 4 * w if w.ndim == 2 else w, small.weights)
    codec = build_codec(config, small.vocabulary, small.kb)
    decoder = build_decoder(codec, weights | {"embedding": small.weights["embedding"]}, mesh)
    prompts, _ = codec.encode_prompts(small.corpus.get_split("dev")[:3])
    assert not any(len(prompt.target) for prompt in prompts)
    together = [tokens[0].tolist() for tokens in decoder.generate_sequences(prompts)]
    assert len(set(map(tuple, together))) > 1
    assert together == [decoder.generate_sequences([prompt])[0][0].tolist() for prompt in prompts]

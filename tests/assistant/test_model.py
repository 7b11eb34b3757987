import functools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from neural_assistant import Config
from neural_assistant.batching.batch import KBSubset, Tokens
from neural_assistant.models.registry import get_network_spec
from neural_assistant.nn import layers, losses, products

pytestmark = pytest.mark.usefixtures("quick_compiles")


@functools.partial(jax.jit, static_argnums=0)
def loss_and_gradients(config, weights, table, batch):
    def loss(weights):
        terms = (
            get_network_spec(config, len(weights["embedding"]))
            .bind_weights(weights)
            .compute_loss(batch, table, jax.random.key(0), training=False)
        )
        return terms.mix_terms(config.alpha), terms

    return jax.grad(loss, has_aux=True)(weights)


def test_a_triple_is_the_mean_of_its_word_embeddings(small, assert_close):
    embedding = np.asarray(small.weights["embedding"]) * small.config.width**0.5
    expected = [embedding[small.vocabulary.encode_text(" ".join(t))].mean(0) for t in small.kb]
    model = get_network_spec(small.config, len(small.weights["embedding"])).bind_weights(
        small.weights
    )
    actual = model.embed_triples(
        small.kb_arrays, jnp.arange(len(small.kb)), jnp.ones(len(small.kb), bool)
    )
    assert_close(actual, np.stack(expected))


def test_a_shared_kb_equals_a_shuffled_padded_copy_in_every_row(small, assert_close):
    config = small.replace_config(alpha=0.5)
    batch = small.build_batch(config)
    copied = small.build_batch(config, rows=9, extra=3)
    order = np.stack([np.random.default_rng(n).permutation(len(small.kb)) for n in range(9)])
    copied = copied._replace(kb_subset=KBSubset(order, np.ones_like(order, bool)))
    expected = loss_and_gradients(
        small.replace_config(alpha=0.5, kb_mode="oracle"), small.weights, small.kb_arrays, copied
    )
    assert (batch.positives >= 0).any()
    assert expected[1].distant.weight == 7 * len(small.kb)
    assert_close(loss_and_gradients(config, small.weights, small.kb_arrays, batch), expected)


def test_a_row_may_pack_several_target_turns(small, assert_close):
    config = small.replace_config(kb_mode="none")
    first, second = small.build_examples(config, 2)
    apart = small.build_batch(config, examples=[first, second._replace(history=first.history)])
    ids, positions, turns = (array.reshape(1, -1) for array in apart.target)
    turns = turns * np.repeat([1, 2], turns.size // 2)
    packed = jax.tree.map(lambda array: array[:1], apart)._replace(
        target=Tokens(ids, positions, turns), weights=apart.weights.reshape(1, -1)
    )
    results = [
        loss_and_gradients(config, small.weights, small.kb_arrays, b) for b in (packed, apart)
    ]
    assert_close(*results)


def test_generation_loss_is_smoothed_cross_entropy(assert_close):
    rng = np.random.default_rng(0)
    arrays = [rng.normal(size=shape).astype(np.float32) for shape in ((2, 3, 4), (9, 4))]
    targets, weights = rng.integers(9, size=(2, 3)), rng.integers(2, size=(2, 3))

    config = Config(label_smoothing=0.1, precision="float32")

    def ours(states, embedding):
        return losses.compute_generation_loss(states, embedding, targets, weights, config).total

    def plain(states, embedding):
        labels = optax.smooth_labels(jax.nn.one_hot(targets, 9), 0.1)
        return (optax.softmax_cross_entropy(states @ embedding.T, labels) * weights).sum()

    assert_close(*(jax.jit(jax.value_and_grad(f, (0, 1)))(*arrays) for f in (ours, plain)))


def test_alpha_mixes_the_means_of_both_losses():
    mass, labels = jnp.array([[0.5, 0.25, 0.9]]), jnp.array([[True, False, True]])
    distant = losses.compute_distant_loss(mass, labels, jnp.array([[True, True, False]]))
    mixed = losses.Losses(losses.Term(jnp.array(12.0), jnp.array(4.0)), distant).mix_terms(0.8)
    assert mixed == pytest.approx(0.8 * 3 - 0.2 * (np.log(0.5) + np.log(0.75)) / 2)


@pytest.mark.parametrize("shape", [(3, 7), (7, 3)])
def test_apply_kernel_has_the_gradients_of_a_product(shape, assert_close):
    rng = np.random.default_rng(0)
    x, kernel = (rng.normal(size=s).astype(np.float32) for s in ((2, 5, shape[0]), shape))
    gradients = (
        jax.jit(jax.grad(lambda *a, f=f: jnp.sin(f(*a)).sum(), (0, 1)))(x, kernel)
        for f in (functools.partial(products.apply_kernel, precision="float32"), jnp.matmul)
    )
    assert_close(*gradients)


def test_dropout_is_unbiased_and_independent_between_rows_and_calls():
    dropout = layers.Dropout(0.25, jnp.array([1, 2], jnp.uint32))
    draws = np.vstack([dropout(jnp.ones((2, 100, 200))).reshape(2, -1) for _ in range(2)])
    np.testing.assert_allclose((draws == 0).mean(1), 0.25, atol=0.01)
    np.testing.assert_allclose(draws.mean(1), 1, atol=0.02)
    neighbours = np.roll(draws[:1], 1)
    np.testing.assert_allclose(np.corrcoef(np.vstack([draws, neighbours])), np.eye(5), atol=0.03)

"""The triples that are drawn on the device."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from neural_assistant.models.paper.sampling import select_triples
from neural_assistant.models.paper.strata import build_importance_strata, build_uniform_strata
from neural_assistant.nn import losses

pytestmark = pytest.mark.usefixtures("quick_compiles")
KEYS = 4000


def select(small, config, training=True):
    function = jax.jit(select_triples, static_argnums=(0, 4))
    table = small.build_codec(config).kb_arrays
    return function(config, small.build_batch(config), table, jax.random.key(0), training)


def draw_samples(strata, rotate=False):
    strata, keys = jax.device_put(strata), jax.random.split(jax.random.key(0), KEYS)
    return jax.device_get(jax.jit(jax.vmap(lambda key: strata.draw_sample(key, rotate)))(keys))


@pytest.mark.parametrize("size", [1, 13, 150, 319])
def test_a_sampled_kb_has_the_positives_and_exactly_its_size(small, size):
    config = small.replace_config(kb_mode="sampled", kb_size=size)
    per_example, shared = select(small, config)
    for row, example in enumerate(small.build_examples(config)):
        seen = per_example.ids[row][per_example.mask[row]].tolist() + (
            shared.ids.tolist() if shared else []
        )
        assert len(seen) == len(set(seen)) == size
        assert set(example.positives[:size]) <= set(seen) <= set(range(len(small.kb)))


@pytest.mark.parametrize(
    ("mode", "per_example", "shared"),
    [("none", False, False), ("oracle", True, False), ("weak", True, False), ("all", False, True)],
)
def test_each_mode_has_its_memories(small, mode, per_example, shared):
    selection = select(small, small.replace_config(kb_mode=mode))
    assert (selection.per_example is not None, selection.shared is not None) == (
        per_example,
        shared,
    )


def test_kb_samples_stand_for_the_whole_kb_and_apply_only_in_training(small):
    config = small.replace_config(kb_samples=50)
    trained, evaluated = (select(small, config, training).shared for training in (True, False))
    assert len(set(trained.ids.tolist())) == 50
    assert trained.weights.sum() == len(evaluated.ids) == len(small.kb)
    assert config.for_inference(kb_size=9).kb_samples == config.fit_to_kb(50).kb_samples == 0


def test_negatives_are_uniform_though_strata_differ_in_size():
    ids, _ = draw_samples(build_uniform_strata(10, 7, seed=0), rotate=True)
    np.testing.assert_allclose(np.bincount(ids.ravel()) / KEYS, 0.7, atol=0.03)
    np.testing.assert_allclose(np.bincount(ids[:, -1]) / KEYS, 0.1, atol=0.02)


@pytest.mark.parametrize("sample_size", [1, 40, 499])
@pytest.mark.parametrize("spread", [None, 0, 2, 20])
def test_importance_strata_partition_the_kb(sample_size, spread):
    scores = np.random.default_rng(0).standard_normal(500)
    attention = np.zeros(500) if spread is None else np.exp(spread * (scores - scores.max()))
    order, bounds = jax.jit(build_importance_strata, static_argnums=1)(attention, sample_size)
    assert sorted(order.tolist()) == list(range(500))
    assert (len(bounds), bounds[0], bounds[-1]) == (sample_size + 1, 0, 500)
    assert np.diff(bounds).min() >= 1


def test_importance_samples_are_unbiased_and_vary_less_than_uniform_ones():
    rng = np.random.default_rng(0)
    attention = np.exp(2 * rng.standard_normal(500))
    terms = attention * rng.uniform(0.5, 1.5, 500)  # The attention has drifted since the estimate.
    estimates = []
    for strata in (build_importance_strata(attention, 40), build_uniform_strata(500, 40, 0)):
        ids, weights = draw_samples(strata)
        estimates.append((weights * terms[ids]).sum(1) / terms.sum())
        assert abs(estimates[-1].mean() - 1) < 4 * estimates[-1].std() / KEYS**0.5
    assert estimates[0].std() < estimates[1].std() / 5


def test_a_weighted_triple_has_the_distant_loss_of_its_copies():
    weighted = losses.compute_distant_loss(
        jnp.array([0.6, 0.1]), jnp.array([False, True]), jnp.array([3.0, 1])
    )
    copies = losses.compute_distant_loss(
        jnp.array([0.2, 0.2, 0.2, 0.1]), jnp.arange(4) == 3, jnp.ones(4)
    )
    np.testing.assert_allclose(weighted, copies, rtol=1e-6)

"""One softmax over a row's own keys and the shared ones, and the attention mass of equation 3."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from neural_assistant import Config
from neural_assistant.nn import attention, losses
from neural_assistant.nn.attention import PerExampleMemory, SharedMemory

HEADS, WIDTH = 2, 8
CONFIG = Config(precision="float32")


def make_case(rows, targets, history, triples, scale=1.0):
    rng = np.random.default_rng(0)

    def normal(*shape):
        return rng.normal(size=shape).astype(np.float32)

    own, shared = (rows, HEADS, history, WIDTH), (triples, HEADS, WIDTH)
    arrays = (
        scale * normal(rows, HEADS, targets, WIDTH),
        *(normal(*s) for s in (own, own, shared, shared)),
    )
    real = rng.random((rows, targets)) < 0.7
    own_mask = rng.random((rows, 1, history)) < 0.7
    shared_weights = rng.choice(np.float32([0, 1, 1, 5]), triples)
    real[0, 0] = own_mask[:, :, 0] = True
    if rows > 2:
        real[1] = False  # A row of padding.
    labels = rng.random((rows, history + triples)) < 0.2
    return arrays, (real, own_mask, shared_weights), labels, normal(*arrays[0].shape)


def fused(arrays, masks):
    (queries, keys, values, *shared), (real, own_mask, shared_weights) = arrays, masks
    memories = [PerExampleMemory(keys, values, own_mask)]
    if shared_weights.size:
        memories.append(SharedMemory(*shared, shared_weights))
    output, log_sum_exp = attention.attend_memories(queries, real, memories, CONFIG)
    masses = [memory.compute_mass(queries, real, log_sum_exp, CONFIG) for memory in memories]
    return output * real[:, None, :, None], jnp.hstack(masses)


def dense(arrays, masks):
    """The paper's way, with every key copied into every row."""
    (queries, *own, keys, values), (real, own_mask, shared_weights) = arrays, masks
    copies = [jnp.tile(x.swapaxes(0, 1), (len(queries), 1, 1, 1)) for x in (keys, values)]
    keys, values = (jnp.concatenate(pair, axis=2) for pair in zip(own, copies, strict=True))
    weights = jnp.hstack([own_mask[:, 0], jnp.tile(shared_weights, (len(queries), 1))])
    scores = jnp.einsum("bhtk,bhmk->bhtm", queries, keys) + jnp.log(weights)[:, None, None]
    p = jax.nn.softmax(scores) * real[:, None, :, None]
    mass = p.sum((1, 2)) / (HEADS * jnp.maximum(real.sum(1, keepdims=True), 1))
    return jnp.einsum("bhtm,bhmk->bhtk", p, values), mass


def with_gradients(function, arrays, masks, labels, probe):
    """The values, and the gradients of the output's and the distant-supervision loss apart."""

    def generation(arrays):
        return (function(arrays, masks)[0] * probe).sum()

    def distant(arrays):
        mass = function(arrays, masks)[1]
        return losses.compute_distant_loss(mass, labels, mass > 1e-6).total

    return function(arrays, masks), jax.grad(generation)(arrays), jax.grad(distant)(arrays)


@pytest.mark.parametrize(
    "sizes",
    [(5, 7, 11, 53), (3, 50, 9, 1101), (1, 1, 1, 1), (3, 4, 5, 0), (3, 4, 5, 40, 30.0)],
    ids=["one tile", "several tiles", "ones", "empty kb", "large scores"],
)
def test_fused_equals_dense(sizes, assert_close):
    case = make_case(*sizes)
    actual, expected = (jax.jit(with_gradients, static_argnums=0)(f, *case) for f in (fused, dense))
    assert_close(actual, expected, tolerance=1e-4 if len(sizes) > 4 else 2e-5)


def test_no_array_of_queries_by_triples_is_held():
    rows, targets, triples = 16, 64, 20_000
    arrays, masks, labels, probe = make_case(rows, targets, 4, triples)
    compiled = jax.jit(with_gradients, static_argnums=0).lower(fused, arrays, masks, labels, probe)
    one_head_of_scores = 4 * rows * targets * triples
    assert compiled.compile().memory_analysis().temp_size_in_bytes < one_head_of_scores / 4

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

from neural_assistant import FusedAttention, InputError


def test_the_layer_equals_multi_head_attention_with_the_same_state(quick_compiles, assert_close):
    rng = np.random.default_rng(0)
    queries, memory = (rng.standard_normal(shape, np.float32) for shape in ((3, 5, 12), (11, 6)))
    key_mask, sizes = rng.random(11) < 0.7, (2, 12, 8, 10)
    reference = nnx.MultiHeadAttention(*sizes, in_kv_features=6, decode=False, rngs=nnx.Rngs(0))
    layer = FusedAttention(*sizes, in_kv_features=6, rngs=nnx.Rngs(1))
    nnx.update(layer, nnx.state(reference, nnx.Param))

    @nnx.jit
    def run_both(layer, reference):
        copies = jnp.broadcast_to(memory, (3, 11, 6))
        functions = (
            lambda queries: layer(queries, memory, key_weights=key_mask),
            lambda queries: reference(queries, copies, mask=key_mask[None, None, None]),
        )
        return [
            (f(queries), jax.grad(lambda x, f=f: jnp.sin(f(x)).sum())(queries)) for f in functions
        ]

    assert_close(*run_both(layer, reference))


def test_a_width_that_the_heads_do_not_divide_is_refused():
    with pytest.raises(InputError, match="num_heads=3; got 8"):
        FusedAttention(3, 8, rngs=nnx.Rngs(0))

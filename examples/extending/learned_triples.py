"""The paper's model with a learned triple encoder, registered as "learned_triples"."""

import jax
from flax import nnx

from neural_assistant import PaperFamily, PaperNetwork, register_model


class LearnedTriples(PaperNetwork):
    def __init__(self, config, vocab_size, rngs):
        super().__init__(config, vocab_size, rngs)
        self.triple_hidden = nnx.Linear(config.width, config.feed_forward, rngs=rngs)
        self.triple_output = nnx.Linear(config.feed_forward, config.width, rngs=rngs)

    def embed_triples(self, table, ids, mask):
        means = super().embed_triples(table, ids, mask)
        return means + self.triple_output(jax.nn.gelu(self.triple_hidden(means)))


register_model("learned_triples", PaperFamily(LearnedTriples))

"""The training objective: equations 2 to 4 of the paper."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from neural_assistant import sharding
from neural_assistant.config import Config
from neural_assistant.nn.products import apply_kernel, round_input


class Term(NamedTuple):
    """A loss summed over its elements, and the sum of their weights."""

    total: Float[Array, ""]
    weight: Float[Array, ""]

    def compute_device_share(self) -> Float[Array, ""]:
        """Returns this device's contribution to the mean. The devices' results sum to the mean."""
        return self.total / jnp.maximum(sharding.all_reduce_sum(self.weight), 1)


class Losses(NamedTuple):
    """The generation loss and the distant-supervision loss of a batch."""

    generation: Term
    distant: Term

    def mix_terms(self, alpha: float) -> Float[Array, ""]:
        """Returns equation 4, the two mean losses weighted by `alpha` and `1 - alpha`."""
        return (
            alpha * self.generation.compute_device_share()
            + (1 - alpha) * self.distant.compute_device_share()
        )


def compute_generation_loss(
    states: Float[Array, "B T D"],
    embedding: Float[Array, "V D"],
    targets: Int[Array, "B T"],
    weights: Float[Array, "B T"],
    config: Config,
) -> Term:
    """Computes equation 2, the cross-entropy with smoothed labels.

    A logit is linear in its embedding, so only the normaliser needs all V logits.

    Args:
        states: The decoder's final states.
        embedding: The token embeddings, which are also the output projection.
        targets: The target token ids.
        weights: Each token's weight in the loss.
        config: Supplies `precision` and `label_smoothing`.

    Returns:
        The loss, summed over the tokens.
    """
    logits = apply_kernel(states, embedding.T, config.precision)
    states, embedding = (round_input(x, config.precision) for x in (states, embedding))
    smoothing = config.label_smoothing
    target_vectors = (1 - smoothing) * embedding[targets] + smoothing * embedding.mean(0)
    losses = jax.nn.logsumexp(logits, axis=-1) - (states * target_vectors).sum(-1)
    return Term((losses * weights).sum(), weights.sum())


def compute_distant_loss(
    mass: Float[Array, "B M"], labels: Bool[Array, "B M"], weights: Float[Array, "B M"]
) -> Term:
    """Computes equation 3, the binary cross-entropy of attention against the weak labels.

    Args:
        mass: The attention probability of each key, summed over the triples that it represents.
        labels: True for the weak positives.
        weights: The number of triples that each key represents; 0 for padding.

    Returns:
        The loss, summed over the triples.
    """
    mass /= jnp.maximum(weights, 1)
    # The margins keep a probability that rounds to 0 or 1 from giving an infinite loss.
    likelihood = jnp.where(labels, jnp.log(mass + 1e-12), jnp.log1p(-jnp.minimum(mass, 1 - 1e-6)))
    return Term(
        -jnp.where(weights > 0, weights * likelihood, 0).sum(), weights.sum(dtype=mass.dtype)
    )

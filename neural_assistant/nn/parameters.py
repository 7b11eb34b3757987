"""A network as a hashable specification and a dictionary of weights, for jit and checkpoints."""

import dataclasses
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

import jax
from flax import nnx

from neural_assistant.config import Config

Weights = dict[str, object]  # Nested by attribute name, with arrays as leaves.
NetworkT = TypeVar("NetworkT", covariant=True)


@dataclasses.dataclass(frozen=True)
class NetworkSpec(Generic[NetworkT]):
    """Everything that determines a network's programs, and so their key in a compilation cache.

    Attributes:
        network_class: An `nnx.Module`, constructed from the next two fields and `nnx.Rngs`.
        config: The settings.
        vocab_size: The number of subwords.
        revision: Differs between two definitions of `network_class` that share one class object.
    """

    network_class: type[NetworkT]
    config: Config
    vocab_size: int
    revision: Hashable = None

    def init_weights(self) -> Weights:
        """Returns random weights, from `config.seed`."""
        return nnx.to_pure_dict(nnx.state(self._build_network(self.config.seed)))

    def get_abstract_weights(self) -> Weights:
        """Returns the weights' shapes and dtypes, and allocates nothing."""
        return jax.eval_shape(lambda: self.init_weights())

    def bind_weights(self, weights: Weights) -> NetworkT:
        """Returns the network with `weights`, which may be tracers."""
        graph, state = nnx.split(nnx.eval_shape(lambda: self._build_network(seed=0)))
        nnx.replace_by_pure_dict(state, weights)
        return nnx.merge(graph, state)

    def _build_network(self, seed: int) -> NetworkT:
        construct: Callable[[Config, int, nnx.Rngs], NetworkT] = self.network_class
        return construct(self.config, self.vocab_size, nnx.Rngs(seed))

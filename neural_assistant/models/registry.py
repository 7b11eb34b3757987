"""The model families by name. This is the only dispatch on `Config.model`."""

import inspect
import itertools
from collections.abc import Hashable, Sequence
from typing import NamedTuple, cast

from jax.sharding import Mesh

from neural_assistant import sharding
from neural_assistant.config import Config
from neural_assistant.decoding.decoder import Decoder
from neural_assistant.dialogue.types import Dialogue
from neural_assistant.dialogue.vocabulary import Vocabulary
from neural_assistant.errors import InputError
from neural_assistant.kb.index import Schema
from neural_assistant.kb.knowledge_base import KnowledgeBase
from neural_assistant.models.grounded.family import GroundedFamily
from neural_assistant.models.paper.family import PaperFamily
from neural_assistant.nn.parameters import NetworkSpec, Weights
from neural_assistant.protocols import (
    CacheT,
    ContextT,
    EncodedKBT,
    ExampleT,
    KBArraysT,
    LinksT,
    ModelFamily,
    OpaqueCodec,
    OpaqueFamily,
    OpaqueNetwork,
    ResultT,
)


class _Registration(NamedTuple):
    family: OpaqueFamily
    serial_number: int


_REGISTRATIONS: dict[str, _Registration] = {}
_SERIAL_NUMBERS = itertools.count()


def register_model(
    name: str,
    family: ModelFamily[ExampleT, LinksT, KBArraysT, EncodedKBT, ContextT, CacheT, ResultT],
) -> None:
    """Makes a model available as `Config(model=name)` and `--model=name`.

    Registering a name again replaces its family, and its programs are compiled again.

    Args:
        name: The name that runs record. A process must register it before it loads such a run.
        family: An instance, such as `PaperFamily(MyNetwork)`.
    """
    if isinstance(family, type) or not hasattr(family, "network_class"):
        raise InputError(
            f"family must be a ModelFamily instance, such as PaperFamily(MyNetwork); got {family!r}"
        )
    _REGISTRATIONS[name] = _Registration(cast(OpaqueFamily, family), next(_SERIAL_NUMBERS))


def get_model_family(config: Config) -> OpaqueFamily:
    """Returns the family that `config.model` names.

    Raises:
        InputError: If none has that name, or it does not support the rest of `config`.
    """
    if config.model not in _REGISTRATIONS:
        raise InputError(
            f"model {config.model!r} is not registered; choose from {', '.join(_REGISTRATIONS)}, "
            "or import the module that calls register_model for it (--import_module=MODULE)"
        )
    family = _REGISTRATIONS[config.model].family
    family.check_config(config)
    return family


def get_network_spec(config: Config, vocab_size: int) -> NetworkSpec[OpaqueNetwork]:
    """Returns the specification of the network that `config` names, as it is now defined."""
    network_class = get_model_family(config).network_class
    revision = _REGISTRATIONS[config.model].serial_number, _snapshot_class(network_class)
    return NetworkSpec(network_class, config, vocab_size, revision)


def _snapshot_class(network_class: type) -> Hashable:
    """Returns its methods and constants, which assignment or `%autoreload` changes in place."""
    members = (item for base in network_class.__mro__ for item in vars(base).items())
    return tuple(
        (name, value, getattr(value, "__code__", None))
        for name, value in members
        if inspect.isfunction(value) or isinstance(value, int | float | str)
    )


def build_codec(
    config: Config,
    vocabulary: Vocabulary,
    kb: KnowledgeBase,
    dialogues: Sequence[Dialogue] = (),
    training_schema: Schema | None = None,
) -> OpaqueCodec:
    """Returns `ModelFamily.build_codec` of the family that `config` names."""
    return get_model_family(config).build_codec(config, vocabulary, kb, dialogues, training_schema)


def build_mesh(config: Config, triple_count: int) -> Mesh:
    """Returns `config.mesh`, or the default mesh for this model and a KB of `triple_count`."""
    shards_kb = get_model_family(config).network_class.shards_kb
    return sharding.make_mesh(config.mesh, config.count_shared_triples(triple_count) * shards_kb)


def build_decoder(codec: OpaqueCodec, weights: Weights, mesh: Mesh | None = None) -> Decoder:
    """Returns a decoder with the codec's config and KB, on `mesh` or else on `build_mesh`'s."""
    spec = get_network_spec(codec.config, len(codec.vocabulary))
    return Decoder(spec, mesh or build_mesh(codec.config, len(codec.kb)), weights, codec)


register_model("paper", PaperFamily())
register_model("grounded", GroundedFamily())

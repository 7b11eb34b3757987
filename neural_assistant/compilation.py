"""A bounded cache of compiled programs.

A module-level `jax.jit` keeps every program that it compiles until the process ends. On a CPU each
holds hundreds of memory maps, and Linux allows a process 65,530 by default. JAX's caches refer to a
function weakly, so each program here has its own function object, and eviction frees it.
"""

import functools
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

import jax

_T = TypeVar("_T")

MAX_PROGRAMS = 16  # An assistant uses up to four, and an evaluation one for each batch shape.


def run_compiled(
    function: Callable[..., _T], static_arguments: tuple[Hashable, ...], *arguments: object
) -> _T:
    """Calls `function(*static_arguments, *arguments)` under `jax.jit`.

    Args:
        function: A module-level function. Its identity is part of the cache key.
        static_arguments: Everything else that determines the program, compared by equality.
        *arguments: Pytrees of arrays. Their structure, shapes and dtypes complete the key.

    Returns:
        The result of `function`.
    """
    return get_program(function, static_arguments, arguments)(*arguments)


def get_program(
    function: Callable[..., Any],
    static_arguments: tuple[Hashable, ...],
    arguments: tuple[Any, ...],
    donate_argnums: tuple[int, ...] = (),
) -> jax.stages.Wrapped:
    """Returns the jitted function that `run_compiled` calls. Holding it keeps its program alive."""
    leaves, structure = jax.tree.flatten(arguments)
    signature = structure, tuple((leaf.shape, leaf.dtype) for leaf in leaves)
    return _build_program(function, static_arguments, signature, donate_argnums)


def clear_programs() -> None:
    """Evicts every program."""
    _build_program.cache_clear()


@functools.lru_cache(MAX_PROGRAMS)
def _build_program(
    function: Callable[..., Any],
    static_arguments: tuple[Hashable, ...],
    signature: Hashable,
    donate_argnums: tuple[int, ...],
) -> jax.stages.Wrapped:
    """`signature` gives each set of shapes its own entry, which is evicted separately."""
    return jax.jit(functools.partial(function, *static_arguments), donate_argnums=donate_argnums)

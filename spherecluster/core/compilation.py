"""`jax.jit` with a bound on the number of compiled programs that the package keeps.

A jitted function keeps a program for every argument shape for as long as the function exists, and
each CPU program has hundreds of memory maps, of which Linux allows 65,530. So each signature gets
its own jitted function here. Evicting that function frees its program, because JAX's caches refer
to it weakly.
"""

import collections
import functools
import threading
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

import jax

T = TypeVar("T")

MAX_PROGRAMS = 64  # A fit uses two to six.

_programs: collections.OrderedDict[Hashable, Callable[..., Any]] = collections.OrderedDict()
_lock = threading.Lock()  # Restarts run in threads.


def jit_bounded(function: Callable[..., T], static_names: tuple[str, ...] = ()) -> Callable[..., T]:
    """Jits a function, and keeps its programs in the package's least-recently-used cache.

    Args:
        function: A pure function of pytrees.
        static_names: The keyword arguments whose values are compiled into the program.

    Returns:
        The jitted function.
    """

    @functools.wraps(function)
    def call_program(*args: Any, **kwargs: Any) -> T:
        static = tuple((name, kwargs.pop(name)) for name in static_names if name in kwargs)
        leaves, structure = jax.tree.flatten((args, kwargs))
        # This is faster than `jax.typeof`. Python scalars have neither attribute.
        types = [(getattr(leaf, "shape", ()), getattr(leaf, "dtype", None)) for leaf in leaves]
        key = function, static, structure, tuple(types), jax.enable_x64.value
        with _lock:
            if key not in _programs:
                _programs[key] = _jit_copy(function, dict(static))
            _programs.move_to_end(key)
            program = _programs[key]
            while len(_programs) > MAX_PROGRAMS:
                _programs.popitem(last=False)
        return program(*args, **kwargs)

    return call_program


def _jit_copy(function: Callable[..., T], static: dict[str, Any]) -> Callable[..., T]:
    def run_function(*args: Any, **kwargs: Any) -> T:
        return function(*args, **kwargs, **static)

    run_function.__name__ = function.__name__  # The program's name in profiles and logs.
    return jax.jit(run_function)

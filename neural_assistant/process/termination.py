"""Defers SIGTERM, so that a process can save its progress before it exits."""

import contextlib
import signal
import sys
import threading
from collections.abc import Callable, Iterator

EXIT_STATUS = 128 + signal.SIGTERM  # What a shell reports for a process that SIGTERM has killed.


@contextlib.contextmanager
def defer_sigterm(on_signal: Callable[[], None] = lambda: None) -> Iterator[threading.Event]:
    """Records SIGTERM during the block, and exits with status 143 at the end of it.

    A handler that the program had installed is called before the exit. Python handles signals only
    on the main thread, so on any other thread SIGTERM keeps its effect.

    Args:
        on_signal: Called as soon as the signal arrives.

    Yields:
        An event that the signal sets. The block may set it too, to exit in the same way.
    """
    is_terminating = threading.Event()

    def handle_signal(*_: object) -> None:
        is_terminating.set()
        on_signal()

    previous_handler = signal.getsignal(signal.SIGTERM)
    with contextlib.ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, handle_signal)
            stack.callback(signal.signal, signal.SIGTERM, previous_handler or signal.SIG_DFL)
        yield is_terminating
    if is_terminating.is_set():
        if callable(previous_handler):
            previous_handler(signal.SIGTERM, None)
        # Unlike the signal's default action, this disconnects from JAX's coordinator in order.
        sys.exit(EXIT_STATUS)

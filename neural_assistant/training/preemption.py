"""Selects the step at which all processes stop, after any of them has received SIGTERM."""

import threading

import jax
from jax.experimental import multihost_utils

# With several processes a poll waits for the devices, so most dispatches skip it.
_POLL_INTERVAL = 8


class PreemptionMonitor:
    """All processes call its methods at the same steps.

    JAX's preemption service is not used. Orbax polls it with each checkpoint's step, from the
    background thread, and that can make the processes disagree on the step to stop at.
    """

    def __init__(self, is_terminating: threading.Event) -> None:
        self._is_terminating, self._dispatch_count = is_terminating, 0
        self.stop_step: int | None = None

    def should_stop(self, step: int) -> bool:
        """Returns whether to stop, after the dispatch that ends at `step`."""
        self._dispatch_count += 1
        if jax.process_count() == 1 or self._dispatch_count % _POLL_INTERVAL == 0:
            self.poll_processes(step)
        return self.stop_step is not None

    def poll_processes(self, step: int) -> None:
        """Sets `stop_step` to `step` if any process has received the signal."""
        is_signalled = self._is_terminating.is_set()
        if jax.process_count() > 1:
            is_signalled = multihost_utils.process_allgather(is_signalled).any()
        if is_signalled:
            self._is_terminating.set()
            self.stop_step = step

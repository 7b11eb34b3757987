"""Writes logs and checkpoints on a background thread, so that the devices do not wait."""

import collections
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Self

from neural_assistant import sharding


class BackgroundWriter:
    """Runs jobs in order, in process 0 only. A job's exception is raised by a later call."""

    def __init__(self) -> None:
        self._executor = ThreadPoolExecutor(max_workers=1)
        self._jobs: collections.deque[Future[None]] = collections.deque()

    def submit_job(self, function: Callable[..., None], *arguments: object) -> None:
        """Queues `function(*arguments)`, after raising the exception of any finished job."""
        while self._jobs and self._jobs[0].done():
            self._jobs.popleft().result()
        if sharding.is_writer():
            self._jobs.append(self._executor.submit(function, *arguments))

    def wait_for_jobs(self) -> None:
        """Blocks until the queue is empty, and raises the first exception of a job."""
        while self._jobs:
            self._jobs.popleft().result()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        """Finishes the pending jobs even after an error, so that no checkpoint is lost."""
        self._executor.shutdown()
        if error_type is None:
            self.wait_for_jobs()

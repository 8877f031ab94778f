"""A thread that computes for only a share of the time, so that the solver keeps the rest."""

import asyncio
import atexit
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from queue import SimpleQueue
from typing import Any, TypeVar

T = TypeVar("T")

_LEAST_REST_SECONDS = 0.1
_SETTLE_SECONDS = 10


class Stopped(Exception):
    """Raised inside a job whose result nobody waits for any more."""


class PacedThread:
    def __init__(self, share: float, clock: Callable[[], float] = time.monotonic) -> None:
        self._rest_per_second, self._clock = 1 / share - 1, clock
        self._busy_since = clock()
        self._jobs: SimpleQueue[tuple[Callable[[], Any], Future[Any]] | None] = SimpleQueue()
        self._closed = threading.Event()
        # A daemon, so that a stalled download cannot keep the process from ending.
        self._thread = threading.Thread(target=self._serve, name="writer", daemon=True)
        self._thread.start()

    async def run(self, job: Callable[[], T]) -> T:
        future: Future[T] = Future()
        self._jobs.put((job, future))
        return await asyncio.wrap_future(future)

    def pause(self) -> None:
        """For a job to call often. It rests in proportion to the work since the last rest."""
        rest = (self._clock() - self._busy_since) * self._rest_per_second
        if rest >= _LEAST_REST_SECONDS:
            self._closed.wait(rest)
            self._busy_since = self._clock()
        self.check()

    def check(self) -> None:
        if self._closed.is_set():
            raise Stopped

    def close(self) -> None:
        """A job ends at its next `pause` or `check`."""
        self._closed.set()
        self._jobs.put(None)
        atexit.register(self._thread.join, _SETTLE_SECONDS)  # an exit in the middle of torch's code aborts

    def _serve(self) -> None:
        while entry := self._jobs.get():
            job, future = entry
            self._busy_since = self._clock()
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(job())
                except BaseException as error:
                    future.set_exception(error)

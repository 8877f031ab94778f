"""Stops waiting for something that keeps failing, since each wait holds up a step."""

import threading
import time
from collections.abc import Callable

FAILURES = 3  # in a row
FIRST_REST_SECONDS, LONGEST_REST_SECONDS = 5, 120


class Breaker:
    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._lock = threading.Lock()
        self._failures, self._rest, self._until, self._reason = 0, 0.0, 0.0, ""

    def objection(self) -> str:
        """Why not to try just now, if there is a reason."""
        with self._lock:
            return f"Not tried, after repeated failures. {self._reason}" if self._is_resting() else ""

    def succeeded(self) -> None:
        with self._lock:
            self._failures, self._rest = 0, 0

    def failed(self, reason: str) -> None:
        with self._lock:
            if self._is_resting():  # a call that began before the rest did
                return
            self._failures, self._reason = self._failures + 1, reason
            self._rest = 0 if self._failures < FAILURES else 2 * self._rest or FIRST_REST_SECONDS
            self._rest = min(self._rest, LONGEST_REST_SECONDS)
            self._until = self._clock() + self._rest

    def _is_resting(self) -> bool:
        return self._failures >= FAILURES and self._clock() < self._until

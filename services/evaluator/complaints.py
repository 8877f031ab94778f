"""Warns of answers left unscored, but no more often than a person would want to read."""

import math
import threading
import time

import structlog

log = structlog.get_logger()

_QUIET_SECONDS = 120


class Complaints:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._count, self._last = 0, -math.inf

    def note(self, reason: str) -> None:
        with self._lock:
            self._count += 1
            if time.monotonic() - self._last < _QUIET_SECONDS:
                return
            count, self._count, self._last = self._count, 0, time.monotonic()
        lead = "An answer is unscored." if count == 1 else f"{count} more answers are unscored. The latest:"
        log.warning(f"{lead} {reason:.500}")

"""The swarm's time. Records expire by it, so a node whose own clock is wrong follows its peers'."""

import statistics
import time
from collections.abc import Callable

TOLERANCE_SECONDS = 2  # hivemind's nodes refuse each other beyond 3
_MAX_OFFSET_SECONDS = 100 * 365 * 86400
_VOTERS = 15


class SwarmClock:
    def __init__(self, wall: Callable[[], float] = time.time) -> None:
        self.wall = wall
        self.offset = 0.0
        self._votes: dict[str, float] = {}  # each peer's time minus our wall clock, oldest first

    def now(self) -> float:
        return self.wall() + self.offset

    def vote(self, peer: str, theirs: float, asked: float, answered: float, dialled: bool) -> None:
        """Follow the majority of clocks. In a tie, the node that dialled gives way."""
        offset = theirs - (asked + answered) / 2
        if not (0 <= answered - asked <= TOLERANCE_SECONDS and abs(offset) < _MAX_OFFSET_SECONDS):
            return
        self.forget(peer)
        self._votes[peer] = offset
        if len(self._votes) > _VOTERS:
            self.forget(next(iter(self._votes)))
        backers = [vote for vote in self._votes.values() if abs(vote - offset) <= TOLERANCE_SECONDS]
        ours = 1 + sum(abs(vote - self.offset) <= TOLERANCE_SECONDS for vote in self._votes.values())
        if abs(offset - self.offset) > TOLERANCE_SECONDS and len(backers) + dialled > ours:
            agreed = statistics.median(backers)
            self.offset = agreed if abs(agreed) > TOLERANCE_SECONDS / 2 else 0.0

    def forget(self, peer: str) -> None:
        self._votes.pop(peer, None)

    def start_over(self) -> None:
        """After the wall clock has jumped, what was measured against it is void."""
        self._votes.clear()
        self.offset = 0.0

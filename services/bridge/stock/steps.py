"""Follows stock nodes from step to step. Each counts its own, and leaves a trail of keys for ten minutes."""

import math
from collections import Counter
from dataclasses import dataclass

MAX_STEP = 2**53
MAX_FOLLOWED = 256
MAX_WINDOW = 16  # step keys that hold our rollouts
LEAST_AHEAD, MOST_AHEAD = 3, 12
PATIENCE_SECONDS = 1800  # between rounds a stock node may sleep for 15 minutes


@dataclass
class _Head:
    step: int
    expires: float
    moved: float  # when we first saw it here
    pace: float = 0  # steps a second


class Steps:
    def __init__(self, start: int, exchange_seconds: float):
        self.current = start  # where a stock node was seen last
        self.period = exchange_seconds  # from one exchange to the next, which a slow network stretches
        self._heads: dict[str, _Head] = {}  # by peer; the one that moved last is last

    def __len__(self) -> int:
        return len(self._heads)

    def saw(self, peer: str, step: int, expires: float, now: float) -> None:
        """A node is where it wrote last, which after its restart may be an earlier step."""
        old = self._heads.get(peer)
        if old and (expires, step) <= (old.expires, old.step):
            return
        pace = 0.0
        if old and step > old.step and expires > old.expires:
            pace = min((step - old.step) / (expires - old.expires), MOST_AHEAD)
        self._heads.pop(peer, None)
        self._heads[peer] = _Head(step, expires, now, pace)
        self.current = step
        if len(self._heads) > MAX_FOLLOWED:
            del self._heads[next(iter(self._heads))]

    def forget_the_silent(self, now: float) -> None:
        self._heads = {peer: h for peer, h in self._heads.items() if now - h.moved < PATIENCE_SECONDS}

    def heads(self) -> list[int]:
        """The steps that stock nodes are at, the most crowded first."""
        return [step for step, _ in Counter(h.step for h in reversed(self._heads.values())).most_common()]

    def coming(self, now: float) -> list[int]:
        """The steps that stock nodes will read next, the most urgent first."""
        if not self._heads:
            return list(range(self.current, self.current + LEAST_AHEAD))
        urgency: dict[int, float] = {}
        for head in self._heads.values():
            ahead = LEAST_AHEAD + math.floor(3 * head.pace * self.period)
            liveness = 1 / (1 + max(0, now - head.moved) / 300)
            for distance in range(1, min(ahead, MOST_AHEAD) + 1):
                step = head.step + distance
                urgency[step] = urgency.get(step, 0) + liveness / distance
        return sorted(urgency, key=lambda step: (-urgency[step], step))

"""Looks for stock nodes at steps near and far, on a budget of keys a second."""

import math
import random
from collections.abc import Sequence

# How far out each ring reaches, and how many keys of a sweep it gets.
RINGS = ((8, 2), (64, 2), (512, 3), (4096, 6), (32768, 3))
SWEEP = sum(share for _, share in RINGS)
MAX_SWEEPS = 4  # in one exchange
FIRST_KEYS = 512  # a new node may try so many at once, so that it soon finds what is near
EAGER_PACE, STEADY_PACE = 4.0, 1.0  # keys a second
EAGER_SECONDS = 1800  # after the start, or the last sighting. Most swarms have no stock node at all.


class Search:
    """Each ring is walked in strides of the golden ratio, so the steps tried are always evenly spread.

    A trail of k keys is then met after about 1/k of the ring, and in the end every step is tried.
    """

    def __init__(self, dice: random.Random, now: float):
        # For each centre its own places, by chance, so that nodes which search together try different keys.
        self._places = [[dice.randrange(2 * radius) for radius, _ in RINGS] for _ in range(2)]
        self._turn = 0
        self._credit = float(FIRST_KEYS)
        self._paid = self._sighted = now

    def probes(self, centres: Sequence[int], now: float, in_sight: bool, searchers: float) -> list[int]:
        """Around one or two centres in turn. The nodes that search share one budget."""
        if in_sight:
            self._sighted = now
        eager = not in_sight and now - self._sighted < EAGER_SECONDS
        earned = max(0, now - self._paid) * (EAGER_PACE if eager else STEADY_PACE) / searchers
        self._credit, self._paid = min(self._credit + earned, max(self._credit, MAX_SWEEPS * SWEEP)), now
        steps: list[int] = []
        while self._credit >= SWEEP and len(steps) < MAX_SWEEPS * SWEEP:
            self._credit -= SWEEP
            self._turn = (self._turn + 1) % len(centres)
            steps += _sweep(centres[self._turn], self._places[self._turn])
        return steps


def _sweep(centre: int, places: list[int]) -> list[int]:
    steps = []
    for ring, (radius, share) in enumerate(RINGS):
        lowest = max(0, centre - radius)
        size = centre + radius + 1 - lowest
        stride = round(size * 0.6180339887)
        while math.gcd(stride, size) != 1:
            stride += 1
        for _ in range(share):
            places[ring] = (places[ring] + stride) % size
            steps.append(lowest + places[ring])
    return steps

"""Who has answered lately, who is left alone because it has not, and how much each has been served."""

import time

from common.recent import Recent

SERVED_BYTES_PER_MINUTE = 64 * 2**20  # to one peer
_MAX_PEERS = 4096
_FIRST_REST_SECONDS, _LONGEST_REST_SECONDS = 5, 120


class Contacts:
    def __init__(self) -> None:
        self._heard: Recent[str, None] = Recent(_MAX_PEERS)
        self._resting: Recent[str, tuple[float, float]] = Recent(_MAX_PEERS)  # until when, and for how long
        self._served: Recent[str, tuple[float, int]] = Recent(_MAX_PEERS)  # since when, and how many bytes

    def heard(self, peer: str) -> None:
        self._heard[peer] = None
        self._resting.pop(peer, None)

    def missed(self, peer: str) -> None:
        self._heard.pop(peer, None)
        if not self.is_resting(peer):
            _, before = self._resting.get(peer) or (0, _FIRST_REST_SECONDS / 2)
            rest = min(2 * before, _LONGEST_REST_SECONDS)
            self._resting[peer] = time.monotonic() + rest, rest

    def is_heard(self, peer: str) -> bool:
        return peer in self._heard

    def is_resting(self, peer: str) -> bool:
        until, _ = self._resting.get(peer) or (0, 0)
        return time.monotonic() < until

    def may_serve(self, peer: str, size: int) -> bool:
        now = time.monotonic()
        since, served = self._served.get(peer, (now, 0))
        if now - since > 60:
            since, served = now, 0
        if served + size > SERVED_BYTES_PER_MINUTE:
            return False
        self._served[peer] = since, served + size
        return True

    def pardon(self) -> None:
        """When one lost peer is back, others probably are."""
        self._resting.clear()

"""What waits to be written for stock nodes, and which of their keys may take it."""

from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from services.bridge.dht.table import Entry, Key
from services.bridge.identity import Identity
from services.bridge.stock.kinds import LIFE_SECONDS, Kind, kind_at
from services.bridge.stock.marks import Element, looks_marked, marked
from services.bridge.stock.seats import SEATS
from services.bridge.stock.writing import MAX_WRITTEN_BYTES, element_size, pack_stock, question_of

MAX_WAITING = 32  # of each kind
PER_RECORD: dict[Kind, int] = {"rollouts": 4, "proposals": 3, "feedback": 16}
FULL_BYTES = 2 * 2**20  # half of what a key can hold
DOUBT_SECONDS = 120

_ENTRY_BYTES = 70  # a subkey and a time


@dataclass
class _Waiting:
    element: Element
    size: int
    offered: float
    uses: int = 0


@dataclass
class _Written:
    time: float
    offers: int  # how many of its kind there had been
    empty: bool


class Outbox:
    def __init__(self, identity: Identity, swarm: str, exchange_seconds: float):
        self._identity = identity
        self._swarm = swarm
        self._exchange_seconds = exchange_seconds
        self._waiting: dict[Kind, deque[_Waiting]] = {kind: deque(maxlen=MAX_WAITING) for kind in PER_RECORD}
        self._offers = dict.fromkeys(PER_RECORD, 0)
        self._written: dict[Key, _Written] = {}
        self._occupied: dict[Key, float] = {}  # until when a key cannot really be empty

    def __bool__(self) -> bool:
        return any(self._waiting.values())

    def add(self, kind: Kind, element: Element, now: float) -> None:
        waiting = self._waiting[kind]
        if kind == "rollouts":  # a stock node keeps one payload a question
            for old in [old for old in waiting if question_of(old.element) == question_of(element)]:
                waiting.remove(old)
        waiting.append(_Waiting(element, element_size(element), now))
        self._offers[kind] += 1

    def expire(self, now: float) -> None:
        for waiting in self._waiting.values():
            while waiting and now - waiting[0].offered > LIFE_SECONDS:
                waiting.popleft()
        self._written = {key: w for key, w in self._written.items() if 0 <= now - w.time < LIFE_SECONDS}
        self._occupied = {key: until for key, until in self._occupied.items() if now < until}

    def is_crowded(self, key: Key, entries: Mapping[object, Entry], now: float) -> bool:
        """Whether the key is filling up, has enough Waggle writers, or seems to have overflowed."""
        # A table may show our own entry from its own copy, so only the others' tell that the key was read.
        others = [entry.expires for subkey, entry in entries.items() if subkey != self._identity.peer_id]
        if not others:
            return now < self._occupied.get(key, 0)
        self._occupied[key] = min(max(others), now + DOUBT_SECONDS)
        writers = {subkey for subkey, entry in entries.items() if looks_marked(entry.value)}
        enough = len(writers) >= SEATS and self._identity.peer_id not in writers
        return enough or weight(entries) > FULL_BYTES

    def due(self, keys: Sequence[Key], now: float) -> list[Key]:
        """Those with nothing of ours first, and then the stalest."""
        due = [key for key in keys if self._waiting[kind_at(key)] and self._is_stale(key, now)]
        return sorted(due, key=lambda key: self._written[key].time if self.holds_ours(key) else 0)

    def holds_ours(self, key: Key) -> bool:
        return key in self._written and not self._written[key].empty

    def record(self, key: Key, now: float) -> bytes:
        """The least used, and of those the newest, so that a stock node meets new work at each step."""
        kind, room = kind_at(key), MAX_WRITTEN_BYTES
        elements: list[Element] = []
        newest_first = reversed(self._waiting[kind])
        for waiting in sorted(newest_first, key=lambda waiting: waiting.uses):
            if waiting.size <= room and len(elements) < PER_RECORD[kind]:
                room -= waiting.size
                waiting.uses += 1
                elements.append(marked(waiting.element, kind, self._identity, self._swarm, now))
        self._written[key] = _Written(now, self._offers[kind], empty=False)
        return pack_stock(kind, elements)

    def withdrawal(self, key: Key, now: float) -> bytes:
        """A DHT cannot delete, but an empty record gives the room back."""
        self._written[key] = _Written(now, 0, empty=True)
        return pack_stock(kind_at(key), [])

    def failed(self, key: Key) -> None:
        self._written.pop(key, None)

    def _is_stale(self, key: Key, now: float) -> bool:
        if not self.holds_ours(key):
            return True
        written = self._written[key]
        news = self._offers[kind_at(key)] > written.offers
        return now - written.time >= min(
            LIFE_SECONDS / 2, 3 * self._exchange_seconds if news else LIFE_SECONDS
        )


def weight(entries: Mapping[object, Entry]) -> int:
    """About the bytes that a key holds."""
    sizes = (len(e.value) if isinstance(e.value, bytes | str) else 0 for e in entries.values())
    return sum(sizes) + _ENTRY_BYTES * len(entries)

"""What this node holds for the DHT, within limits. It outlives the daemon.

libp2p proves who sends a request. So an entry that came from the peer named in its subkey is *first-hand*,
and only that peer can replace it. This protects RL Swarm's unsigned records as well as our own.
"""

from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

from services.bridge.dht.wire import Stored

MAX_VALUE_BYTES = 2**20
MAX_KEY_BYTES = 3 * 2**20  # so that an answer always fits in hivemind's 4 MiB
MAX_SUBKEYS = 256
MAX_BYTES = 64 * 2**20
MAX_SECONDS = 1200
_LEAST_BYTES = 4096  # what an entry counts as, which bounds their number


class _Held(NamedTuple):
    entry: Stored
    sender: str
    first_hand: bool

    @property
    def size(self) -> int:
        return max(len(self.entry.value), _LEAST_BYTES)

    @property
    def claim(self) -> tuple[bool, int]:
        """Who keeps a place in a full key: first-hand entries, then small ones."""
        return self.first_hand, -self.size


class Store:
    def __init__(self, now: Callable[[], float]) -> None:
        self._now = now
        self._keys: dict[bytes, dict[str, _Held]] = {}
        self._places: dict[str, dict[tuple[bytes, str], None]] = {}  # by sender, oldest first
        self._usage: Counter[str] = Counter()
        self.size = 0

    def put(self, key: bytes, entry: Stored, sender: str, passed_on: bool = False) -> bool:
        now = self._now()
        if entry.expires <= now or len(entry.value) > MAX_VALUE_BYTES:
            return False
        entry = entry._replace(expires=min(entry.expires, now + MAX_SECONDS))
        new = _Held(entry, sender, first_hand=entry.subkey == sender and not passed_on)
        self._expire(key)
        if old := self._keys.get(key, {}).get(entry.subkey):
            if not new.first_hand and (old.first_hand or old.entry.expires >= entry.expires):
                return False
            self._remove(key, entry.subkey)
        held = self._keys.setdefault(key, {})
        held[entry.subkey] = new
        self._places.setdefault(sender, {})[key, entry.subkey] = None
        self._usage[sender] += new.size
        self.size += new.size
        while len(held) > MAX_SUBKEYS or sum(other.size for other in held.values()) > MAX_KEY_BYTES:
            self._remove(key, min(reversed(held), key=lambda subkey: held[subkey].claim))
        while self.size > MAX_BYTES:  # whoever takes most room loses it
            heaviest = max(self._usage, key=self._usage.__getitem__)
            self._remove(*next(iter(self._places[heaviest])))
        return entry.subkey in held

    def get(self, key: bytes) -> list[Stored]:
        self._expire(key)
        return [held.entry for held in self._keys.get(key, {}).values()]

    def sweep(self) -> None:
        for key in list(self._keys):
            self._expire(key)

    def _expire(self, key: bytes) -> None:
        now = self._now()
        for subkey in [
            subkey for subkey, held in self._keys.get(key, {}).items() if held.entry.expires <= now
        ]:
            self._remove(key, subkey)

    def _remove(self, key: bytes, subkey: str) -> None:
        held = self._keys[key].pop(subkey)
        if not self._keys[key]:
            del self._keys[key]
        del self._places[held.sender][key, subkey]
        self._usage[held.sender] -= held.size
        self.size -= held.size
        if not self._places[held.sender]:
            del self._places[held.sender], self._usage[held.sender]

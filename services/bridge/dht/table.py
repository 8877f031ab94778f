"""All that a mirror knows of the DHT."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple, Protocol

from services.bridge.dht.wire import Stored

Key = str | bytes  # `"1"` and `b"1"` are different keys


class Entry(NamedTuple):
    value: object  # bytes, unless its writer is hostile
    expires: float


class Table(Protocol):
    """Neither call raises or hangs when the network fails: the first gives False, the second nothing."""

    def now(self) -> float:
        """The time by the swarm's clock."""

    async def put(self, key: Key, value: bytes, seconds: float) -> bool:
        """Store under our peer id as the subkey. True if another node took it."""

    async def get(self, keys: Sequence[Key]) -> Mapping[Key, Mapping[object, Entry]]:
        """The newest entries by subkey, for each key that has any."""


class NewsTable(Table, Protocol):
    async def news(self, key: Key, known: Collection[bytes]) -> list[Stored] | None:
        """Every entry whose digest is not known, or None if nobody could be asked.

        Replicas may disagree on a subkey. All versions are given, so a forged one cannot hide the real one.
        """

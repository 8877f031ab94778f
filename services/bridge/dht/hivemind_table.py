"""The `Table` on hivemind's DHT. A `Keeper` gives it a node whenever the daemon runs."""

import asyncio
from collections.abc import Collection, Mapping, Sequence

from hivemind.dht.routing import DHTID

from services.bridge.dht.clock import SwarmClock
from services.bridge.dht.node import Node
from services.bridge.dht.store import MAX_VALUE_BYTES, Store
from services.bridge.dht.table import Entry, Key
from services.bridge.dht.wire import Stored, stored


class HivemindTable:
    def __init__(self, peer_id: str, clock: SwarmClock) -> None:
        self.peer_id, self.clock = peer_id, clock
        self.store = Store(clock.now)
        self.node: Node | None = None
        self.peers: set[str] = set()  # connected, and answering

    def now(self) -> float:
        return self.clock.now()

    async def put(self, key: Key, value: bytes, seconds: float) -> bool:
        """If all our peers are clients, they read from us, so our own copy counts as taken."""
        place, entry = DHTID.generate(key), stored(self.peer_id, value, self.now() + seconds)
        held = self.store.put(place.to_bytes(), entry, self.peer_id)
        if (node := self.node) is None or len(value) > MAX_VALUE_BYTES:
            return False
        if replicas := (await node.replicas([place]))[place]:
            return await node.write(place, entry, replicas)
        return held and node.has_only_clients()

    async def get(self, keys: Sequence[Key]) -> Mapping[Key, Mapping[object, Entry]]:
        places = {key: DHTID.generate(key) for key in keys}
        found = {key: self.store.get(place.to_bytes()) for key, place in places.items()}
        if node := self.node:
            replicas = await node.replicas(set(places.values()))

            async def read(key: Key) -> None:
                if holders := replicas[places[key]]:
                    known = [entry.digest for entry in found[key]]
                    found[key] += await node.read(places[key], known, holders) or []

            await asyncio.gather(*map(read, places))
        now = self.now()
        newest = {key: _newest(entries, now) for key, entries in found.items()}
        return {key: entries for key, entries in newest.items() if entries}

    async def news(self, key: Key, known: Collection[bytes]) -> list[Stored] | None:
        """Our own entry is given only as others would find it."""
        if (node := self.node) is None:
            return None
        place = DHTID.generate(key)
        replicas = (await node.replicas([place]))[place]
        held = [entry for entry in self.store.get(place.to_bytes()) if entry.digest not in known]
        if not replicas:
            return held if node.has_only_clients() else None
        held = [entry for entry in held if entry.subkey != self.peer_id]
        found = await node.read(place, [*known, *(entry.digest for entry in held)], replicas)
        return None if found is None else held + found


def _newest(entries: list[Stored], now: float) -> dict[object, Entry]:
    ordered = sorted(entries, key=lambda entry: entry.expires)
    return {entry.subkey: Entry(entry.value, entry.expires) for entry in ordered if entry.expires > now}

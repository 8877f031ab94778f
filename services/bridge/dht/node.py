"""A hivemind `DHTNode` on one run of the daemon: who holds a key, and writing to and reading from them."""

import asyncio
import contextlib
import random
import time
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace

from hivemind.dht.node import DHTNode
from hivemind.dht.routing import DHTID
from hivemind.p2p import P2P, P2PDaemonError, PeerID
from hivemind.utils.multiaddr import Multiaddr

from common.recent import Recent
from services.bridge.dht.addresses import Address, read_address
from services.bridge.dht.clock import SwarmClock
from services.bridge.dht.contacts import Contacts
from services.bridge.dht.patience import within
from services.bridge.dht.protocol import CALL_SECONDS, GuardedProtocol, Role
from services.bridge.dht.store import Store
from services.bridge.dht.wire import Stored

REPLICAS = 5  # as in hivemind, whose readers must find what we write
DAEMON_ERRORS = (OSError, EOFError, P2PDaemonError, asyncio.TimeoutError)

_BUCKET_SIZE, _DEPTH_MODULO = 20, 5
_BEAM = 8
_SEARCH_SECONDS = 8
_SEARCH_LASTS_SECONDS = 60
_HEAD_START_SECONDS = 2
_DIAL_SECONDS = 20
_P2P, _CIRCUIT = b"\xa5\x03", b"\xa2\x02"  # in a binary multiaddr


class _Resting:
    """Stands in for hivemind's blacklist, whose bans grow without limit and outlast a partition."""

    def __init__(self, contacts: Contacts) -> None:
        self._contacts = contacts

    def __contains__(self, peer: PeerID) -> bool:
        return self._contacts.is_resting(str(peer))

    def register_success(self, peer: PeerID) -> None:
        pass  # the protocol has noted it

    register_failure = register_success


class Node:
    def __init__(self, node: DHTNode, contacts: Contacts) -> None:
        self._node, self.contacts = node, contacts
        self._protocol: GuardedProtocol = node.protocol
        self._client = node.p2p._client  # `P2P` has no way to dial once it runs
        self._searches: Recent[DHTID, tuple[float, dict[DHTID, PeerID]]] = Recent(256)
        self._dials: set[asyncio.Task[bool]] = set()
        self._connected: dict[str, Address | None] = {}

    @classmethod
    async def create(cls, p2p: P2P, store: Store, clock: SwarmClock, role: Role) -> "Node":
        place = DHTID.generate(p2p.peer_id.to_bytes())  # the same after a restart, so that tables stay right
        node = await DHTNode.create(p2p, place, client_mode=True)  # so that its own protocol serves nothing
        contacts = Contacts()
        node.blacklist = _Resting(contacts)
        node.protocol = await GuardedProtocol.create(
            p2p, place, _BUCKET_SIZE, _DEPTH_MODULO, REPLICAS, CALL_SECONDS, client_mode=True
        )
        await node.protocol.open(store, clock, contacts, role)
        return cls(node, contacts)

    # Keys

    async def replicas(self, keys: Collection[DHTID]) -> dict[DHTID, list[PeerID]]:
        """The other nodes nearest to each key."""
        now = time.monotonic()
        if stale := [key for key in keys if (self._searches.get(key) or (0, {}))[0] <= now]:
            # One bit away the same nodes are nearest, and they do not answer with the key's whole value.
            for beside, nearest in (await self._search([DHTID(key ^ 1) for key in stale], _BEAM)).items():
                self._searches[DHTID(beside ^ 1)] = now + _SEARCH_LASTS_SECONDS, nearest
        return {key: self._nearest(key) for key in keys}

    async def write(self, key: DHTID, entry: Stored, replicas: Sequence[PeerID]) -> bool:
        return any(await asyncio.gather(*(self._protocol.write(peer, key, entry) for peer in replicas)))

    async def read(
        self, key: DHTID, known: Iterable[bytes], replicas: Sequence[PeerID]
    ) -> list[Stored] | None:
        """Each entry that a replica has and `known` lacks. None if no replica answered."""
        have = dict.fromkeys(known)
        found: list[Stored] = []

        async def ask(peer: PeerID) -> bool:
            entries = await self._protocol.read(peer, key, have)
            for entry in entries or ():
                if entry.digest not in have:
                    have[entry.digest] = None
                    found.append(entry)
            return entries is not None

        # One replica, by chance, sends the bulk. The others then add only what it lacked.
        first, *others = random.sample(replicas, len(replicas))
        asking = asyncio.create_task(ask(first))
        try:
            await asyncio.wait([asking], timeout=_HEAD_START_SECONDS)
            return found if any(await asyncio.gather(asking, *map(ask, others))) else None
        finally:
            asking.cancel()

    # Peers

    async def dial(self, addresses: Sequence[Address]) -> bool:
        """Connect to one peer at any of its addresses, and greet it."""
        peer = PeerID.from_base58(addresses[0].peer)

        async def connect() -> bool:
            with contextlib.suppress(*DAEMON_ERRORS, ValueError):
                await self._client.connect(peer, list(map(_route, addresses)))
                return True
            return False

        # Never cancelled, since hivemind would leave its socket open. The daemon gives up after a minute.
        self._dials.add(dial := asyncio.create_task(connect()))
        dial.add_done_callback(self._dials.discard)
        await asyncio.wait([dial], timeout=_DIAL_SECONDS)
        return (
            dial.done() and dial.result() and await self._protocol.call_ping(peer, dialled=True) is not None
        )

    async def ping(self, peer: str, dialled: bool) -> None:
        await self._protocol.call_ping(PeerID.from_base58(peer), dialled)

    async def explore(self) -> None:
        """Meet our neighbours and some far nodes, which also makes us known to them."""
        await self._search([self._node.node_id, DHTID.generate()], _BUCKET_SIZE)
        self._searches.clear()

    def holders(self) -> set[str]:
        """The peers in the routing table, which store for others."""
        return set(map(str, self._protocol.routing_table.peer_id_to_uid))

    def has_only_clients(self) -> bool:
        return not self._protocol.routing_table.peer_id_to_uid and any(
            map(self.contacts.is_heard, self._connected)
        )

    async def survey(self) -> tuple[list[Address], dict[str, Address | None]]:
        """Our addresses, and the connected peers'. If the daemon is lost, it raises or never returns."""
        _, own = await self._client.identify()
        peers = await self._client.list_peers()
        await self._protocol.check_daemon()
        ours = [address for route in own if (address := _address(route, self._node.peer_id))]
        self._connected = {
            str(info.peer_id): _address(info.addrs[0], info.peer_id) for info in peers if info.addrs
        }
        return ours, self._connected

    async def _search(self, keys: Sequence[DHTID], beam: int) -> dict[DHTID, dict[DHTID, PeerID]]:
        table = self._protocol.routing_table
        named = {node: peer for key in keys for node, peer in table.get_nearest_neighbors(key, beam)}
        search = self._node.find_nearest_nodes(
            keys, beam, beam, beam, node_to_peer_id=named, exclude_self=True
        )
        with contextlib.suppress(asyncio.TimeoutError):  # it adds to `named` as it goes
            await within(_SEARCH_SECONDS, search)
        named.pop(self._node.node_id, None)
        return {
            key: {node: named[node] for node in sorted(named, key=key.xor_distance)[:_BUCKET_SIZE]}
            for key in keys
        }

    def _nearest(self, key: DHTID) -> list[PeerID]:
        _, found = self._searches.get(key) or (0, {})
        nodes = found | dict(self._protocol.routing_table.get_nearest_neighbors(key, REPLICAS))
        peers = dict.fromkeys(nodes[node] for node in sorted(nodes, key=key.xor_distance))
        return [peer for peer in peers if not self.contacts.is_resting(str(peer))][:REPLICAS]


def _route(address: Address) -> Multiaddr:
    route = Multiaddr(replace(address, relay=None).route)
    if address.relay is None:
        return route
    # Hivemind would encode the relay's id as a CID, which its own daemon cannot read.
    relay = PeerID.from_base58(address.relay).to_bytes()
    return Multiaddr(route.to_bytes() + _P2P + bytes([len(relay)]) + relay + _CIRCUIT)


def _address(route: Multiaddr, peer: PeerID) -> Address | None:
    try:
        return read_address(f"{route}/p2p/{peer}")
    except (ValueError, LookupError):  # a transport that hivemind cannot spell
        return None

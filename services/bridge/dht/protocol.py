"""Hivemind's three calls, the same on the wire, served from a bounded store and by the swarm's clock.

One addition: a reader may list the entries that it has, and a Waggle node then leaves them out. The list goes
in a field that hivemind reads only in a DHT with an authorizer, so RL Swarm's nodes just send everything.
"""

import contextlib
from collections.abc import Collection, Iterable
from functools import lru_cache
from typing import Any, Literal

import msgpack
from hivemind.dht.protocol import DHTProtocol
from hivemind.dht.routing import DHTID
from hivemind.p2p import P2PContext, P2PDaemonError, PeerID
from hivemind.proto import dht_pb2

from services.bridge.dht import wire
from services.bridge.dht.clock import SwarmClock
from services.bridge.dht.contacts import Contacts
from services.bridge.dht.patience import within
from services.bridge.dht.store import MAX_KEY_BYTES, MAX_SUBKEYS, Store

CALL_SECONDS = 5
TRANSFER_SECONDS = 10  # for a call that carries records
_MAX_KEYS = 64  # in one request
_MAX_PEER_ID_BYTES = 64
_STORE_FIELDS = ("keys", "subkeys", "values", "expiration_time", "in_cache")

# A holder offers to store for everybody. A guest stores only for those that dial it, and a client for nobody.
Role = Literal["holder", "guest", "client"]

_peer_id = lru_cache(4096)(PeerID)  # each one spells itself in base58, and an answer names twenty


class GuardedProtocol(DHTProtocol):
    async def open(self, store: Store, clock: SwarmClock, contacts: Contacts, role: Role) -> None:
        """Call this on a protocol that was created in client mode, and so has served nothing yet."""
        self._store, self._clock, self._contacts = store, clock, contacts
        self.node_info = dht_pb2.NodeInfo(node_id=self.node_id.to_bytes())
        # Whoever is sent our id adds us to its routing table, and will ask others to dial us.
        self._introduction = self.node_info if role == "holder" else dht_pb2.NodeInfo()
        self._collect_rpc_handlers()
        if role != "client":
            await self.add_p2p_handlers(self.p2p)

    @classmethod
    def _get_handle_name(cls, namespace: str | None, method_name: str) -> str:
        return str(DHTProtocol._get_handle_name(namespace, method_name))

    def get_stub(self, peer: PeerID) -> Any:
        """Without the wrapper for an authorizer, which we do not have."""
        return self._stub_type(self.p2p, peer, None)

    # Serving

    async def rpc_ping(self, request: dht_pb2.PingRequest, context: P2PContext) -> dht_pb2.PingResponse:
        self._meet(context.remote_id, request.peer)
        available = request.validate and await self.call_ping(context.remote_id) is not None
        return dht_pb2.PingResponse(peer=self.node_info, dht_time=self._clock.now(), available=available)

    async def rpc_store(self, request: dht_pb2.StoreRequest, context: P2PContext) -> dht_pb2.StoreResponse:
        self._meet(context.remote_id, request.peer)
        sender, taken = str(context.remote_id), []
        rows = zip(*(getattr(request, name)[:_MAX_KEYS] for name in _STORE_FIELDS), strict=False)
        for key, tag, value, expires, in_cache in rows:
            if in_cache or len(key) != DHTID.HASH_NBYTES:
                taken.append(False)
            elif tag == self.IS_DICTIONARY:
                entries = wire.read_entries(value)[:MAX_SUBKEYS]
                taken.append(
                    sum(self._store.put(key, entry, sender, passed_on=True) for entry in entries) > 0
                )
            else:
                entry = wire.read_entry(wire.read_subkey(tag), value, expires)
                taken.append(entry is not None and self._store.put(key, entry, sender))
        return dht_pb2.StoreResponse(store_ok=taken, peer=self.node_info)

    async def rpc_find(self, request: dht_pb2.FindRequest, context: P2PContext) -> dht_pb2.FindResponse:
        self._meet(context.remote_id, request.peer)
        known = wire.read_digests(request.auth.nonce)
        response, room = dht_pb2.FindResponse(peer=self.node_info), MAX_KEY_BYTES + 2**18
        for key in request.keys[:_MAX_KEYS]:
            result = response.results.add()
            entries = [entry for entry in self._store.get(key) if entry.digest not in (known or ())]
            size = sum(len(entry.value) + 1024 for entry in entries)
            if 0 < size <= room and self._contacts.may_serve(str(context.remote_id), size):
                room -= size
                result.type, result.value = dht_pb2.FOUND_DICTIONARY, wire.pack_entries(entries)
                result.expiration_time = max(entry.expires for entry in entries)
            if known is None:
                asker = self.routing_table.get(peer_id=context.remote_id)
                nearest = self.routing_table.get_nearest_neighbors(
                    DHTID.from_bytes(key), self.bucket_size, asker
                )
                result.nearest_node_ids.extend(node.to_bytes() for node, _ in nearest)
                result.nearest_peer_ids.extend(peer.to_bytes() for _, peer in nearest)
        return response

    # Calling. None means that the peer did not answer.

    async def call_ping(self, peer: PeerID, dialled: bool = False) -> DHTID | None:
        asked = self._clock.wall()
        response = await self._call(peer, "rpc_ping", dht_pb2.PingRequest(peer=self._introduction))
        if response is None:
            return None
        if response.dht_time:
            self._clock.vote(str(peer), response.dht_time, asked, self._clock.wall(), dialled)
        return DHTID.from_bytes(response.peer.node_id[: DHTID.HASH_NBYTES])

    async def call_find(self, peer: PeerID, keys: Collection[DHTID]) -> dict[DHTID, Any] | None:
        """For `DHTNode`'s searches, which here look only for nodes."""
        request = dht_pb2.FindRequest(keys=[key.to_bytes() for key in keys], peer=self._introduction)
        response = await self._call(peer, "rpc_find", request)
        if response is None or len(response.results) != len(keys):
            return None
        return {key: (None, self._named(result)) for key, result in zip(keys, response.results, strict=True)}

    async def read(self, peer: PeerID, key: DHTID, known: Iterable[bytes]) -> list[wire.Stored] | None:
        request = dht_pb2.FindRequest(keys=[key.to_bytes()], peer=self._introduction)
        request.auth.nonce = wire.pack_digests(known)
        response = await self._call(peer, "rpc_find", request, transfer=True)
        if response is None or len(response.results) != 1:
            return None
        result = response.results[0]
        return wire.read_entries(result.value) if result.type == dht_pb2.FOUND_DICTIONARY else []

    async def write(self, peer: PeerID, key: DHTID, entry: wire.Stored) -> bool | None:
        row = key.to_bytes(), msgpack.packb(entry.subkey), msgpack.packb(entry.value), entry.expires, False
        fields = {name: [value] for name, value in zip(_STORE_FIELDS, row, strict=True)}
        request = dht_pb2.StoreRequest(peer=self._introduction, **fields)
        response = await self._call(peer, "rpc_store", request, transfer=True)
        return None if response is None else any(response.store_ok)

    async def check_daemon(self) -> None:
        """Returns if calls still pass through the daemon, which refuses one to a malformed id at once."""
        with contextlib.suppress(P2PDaemonError):
            await self.get_stub(PeerID(b"nobody")).rpc_ping(dht_pb2.PingRequest())

    async def _call(self, peer: PeerID, method: str, request: Any, transfer: bool = False) -> Any:
        call = getattr(self.get_stub(peer), method)(request)
        try:
            response = await within(TRANSFER_SECONDS if transfer else CALL_SECONDS, call)
        except Exception:  # of any kind, since a stranger wrote the answer
            self._contacts.missed(str(peer))
            self._clock.forget(str(peer))
            self._drop(peer)
            return None
        self._meet(peer, response.peer)
        return response

    # The routing table, in which a peer has one place and cannot take another's

    def _meet(self, peer: PeerID, info: dht_pb2.NodeInfo) -> None:
        self._contacts.heard(str(peer))
        # Hivemind loses an id that lies just on the edge of two buckets, and fails when it is removed.
        if len(info.node_id) != DHTID.HASH_NBYTES or info.node_id.endswith(bytes(4)):
            return
        table, node = self.routing_table, DHTID.from_bytes(info.node_id)
        if node == self.node_id or table.get(node_id=node, default=peer) != peer:
            return
        if table.get(peer_id=peer) != node:
            self._drop(peer)
        table.add_or_update_node(node, peer)
        bucket = table.buckets[table.get_bucket_index(node)]
        bucket.nodes_requested_for_ping.clear()
        if len(bucket.replacement_nodes) > self.bucket_size:
            del table[next(iter(bucket.replacement_nodes))]

    def _drop(self, peer: PeerID) -> None:
        if (node := self.routing_table.get(peer_id=peer)) is not None:
            del self.routing_table[node]

    def _named(self, result: dht_pb2.FindResult) -> dict[DHTID, PeerID]:
        pairs = zip(result.nearest_node_ids[: self.bucket_size], result.nearest_peer_ids, strict=False)
        return {
            DHTID.from_bytes(node): _peer_id(peer)
            for node, peer in pairs
            if len(node) == DHTID.HASH_NBYTES and len(peer) <= _MAX_PEER_ID_BYTES and self.p2p.peer_id != peer
        }

"""The table among Waggle's nodes and plain hivemind ones."""

import time

import msgpack
import pytest

pytest.importorskip("hivemind")

from hivemind.dht.routing import DHTID
from hivemind.p2p import PeerID

from services.bridge.dht import wire
from tests.bridge.peers import until


def values(entries):
    return {subkey: entry.value for subkey, entry in entries.items()}


def test_waggle_and_plain_hivemind_read_each_other_s_entries(network):
    async def scenario():
        a, b = await network.connected(2)
        plain = await network.plain(a)
        assert await a.table.put("1", b"text key", 60)
        assert await b.table.put(b"1", b"bytes key", 60)
        assert await plain.store("1", b"plain", time.time() + 60, subkey=str(plain.peer_id))

        expected = {a.id: b"text key", str(plain.peer_id): b"plain"}
        found = await b.table.get(["1", b"1", "nothing"])
        assert {key: values(found[key]) for key in found} == {"1": expected, b"1": {b.id: b"bytes key"}}
        assert values((await plain.get("1", latest=True)).value) == expected
        assert values(plain.protocol.storage.get(DHTID.generate(b"1")).value) == {
            b.id: msgpack.packb(b"bytes key")
        }

    network.run(scenario())


def test_a_forgery_or_garbage_costs_nobody_else_their_entry(network):
    async def scenario():
        a, b = await network.connected(2)
        plain = await network.plain(a)
        key, later = DHTID.generate("key"), time.time() + 600
        assert await a.table.put("key", b"real", 60)

        forged = msgpack.packb(b"forged")
        offered = {a.id: forged, "garbage": b"\xc1", (1, 2): forged, None: forged}
        for subkey, value in offered.items():
            taken = await plain.protocol.call_store(PeerID.from_base58(b.id), [key], [value], later, [subkey])
            assert list(taken) == [False]
        assert [entry.value for entry in b.table.store.get(key.to_bytes())] == [b"real"]

        # A plain node holds anything, so the reader has to cope.
        await until(lambda: str(plain.peer_id) in b.table.peers)
        for order, (subkey, value) in enumerate(list(offered.items())[:3]):
            plain.protocol.storage.store_subkey(key, subkey, value, later + order)
        plain.protocol.storage.store_subkey(key, "fine", msgpack.packb(b"fine"), later + 9)
        news = {(entry.subkey, entry.value) for entry in await b.table.news("key", ())}
        assert news == {(a.id, b"real"), (a.id, b"forged"), ("fine", b"fine")}

    network.run(scenario())


def test_an_entry_crosses_the_network_once_however_many_hold_it(network, monkeypatch):
    crossed = []
    pack_entries = wire.pack_entries
    monkeypatch.setattr(
        wire, "pack_entries", lambda entries: crossed.extend(entries) or pack_entries(entries)
    )
    monkeypatch.setattr("services.bridge.dht.node._HEAD_START_SECONDS", 60)

    async def scenario():
        a, b, c = await network.connected(3)
        await a.table.put("key", b"x" * 60000, 60)
        client = await network.start(peers=(a.address,), client_mode=True)
        await until(lambda: len(client.table.peers) == 3)
        (entry,) = await client.table.news("key", ())
        assert await client.table.news("key", [entry.digest]) == []
        assert crossed == [entry]

        assert not client.daemons()[0].net_connections("udp")
        assert all(link.status != "LISTEN" for link in client.daemons()[0].net_connections("tcp"))
        assert await client.table.put("key", b"from a client", 60)
        assert (await c.table.get(["key"]))["key"][client.id].value == b"from a client"
        assert client.id not in b.table.node.holders()

    network.run(scenario())


def test_a_lone_node_says_that_nobody_took_its_entry(network):
    async def scenario():
        alone = await network.start()
        assert not await alone.table.put("key", b"value", 60)
        assert await alone.table.news("key", ()) is None
        assert (alone.keeper.state, alone.problem) == ("alone", "")

    network.run(scenario())

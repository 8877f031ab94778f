"""Real DHT nodes on loopback. To get N connected `Table`s:

    def test_something(network):
        async def scenario():
            a, b, c = await network.connected(3)  # the first founds the swarm, and the others join it
            await a.table.put("key", b"value", 60)
            await until(lambda: ...)  # from tests.bridge.peers

        network.run(scenario())  # stops every node afterwards

A `Peer` has `.table`, `.identity`, `.address` (for `--peer`), `.config`, `.keeper` and `await .stop()`.
`await network.start(peers=(a.address,), name="x")` adds one, with any `SwarmConfig` settings, and
`await network.plain(a)` gives a plain hivemind `DHTNode`, such as RL Swarm runs.
"""

import pytest


@pytest.fixture
def network(tmp_path, monkeypatch):
    pytest.importorskip("hivemind", reason="the swarm extra is not installed")
    from services.bridge.dht import keeper
    from tests.bridge.peers import Network

    monkeypatch.setattr(keeper, "TICK_SECONDS", 0.2)
    return Network(tmp_path)

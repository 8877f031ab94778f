"""Half of the crowd: whole bridges that share a process to save memory, each with a daemon of its own."""

import asyncio
import json
import sys
from pathlib import Path

from common.config.schema import Config
from common.logs import configure
from services.bridge.service import hush_libraries, serve


def status_of(folder: Path, node: int) -> dict:
    path = folder / f"n{node}" / "bridge" / "status.json"
    return json.loads(path.read_bytes()) if path.exists() else {"addresses": [], "peers": 0}


async def bridge(folder: Path, nats_url: str, name: str, node: int) -> None:
    """Everybody is given the address of node 0 alone."""
    while node and not status_of(folder, 0)["addresses"]:
        await asyncio.sleep(0.2)
    swarm = {
        "name": name,
        "listen": ["/ip4/0.0.0.0/tcp/0"],
        "peers": status_of(folder, 0)["addresses"][:1] if node else [],
        "groups_per_minute": 100000,
        "screen": False,  # screening for 32 nodes would take most of a core, and is not what we measure
    }
    await serve(Config.model_validate({"run": f"n{node}", "swarm": swarm}), nats_url, folder / f"n{node}")


async def main(folder: str, nats_url: str, name: str, *nodes: str) -> None:
    configure("bridge", for_person=True)
    hush_libraries()
    bridges = []
    for node in nodes:
        bridges.append(asyncio.create_task(bridge(Path(folder), nats_url, name, int(node))))
        await asyncio.sleep(10 / len(nodes))  # spreads their exchanges over the period
    await asyncio.gather(*bridges)


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))

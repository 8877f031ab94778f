"""`peers.json`: the port that we chose, and where peers were last seen, so that a restart finds the swarm."""

import contextlib
from pathlib import Path

import structlog

from common.runs.formats import DAMAGE, PEERS, NewerFormat
from services.bridge.dht.addresses import Address, read_address

log = structlog.get_logger()

MAX_PEERS = 64
_MAX_LOST = MAX_PEERS // 2  # kept even when newer peers want their place: they may be across a partition


class AddressBook:
    def __init__(self, path: Path) -> None:
        self._path = path
        self.port: int | None = None
        self.peers: dict[str, Address] = {}  # longest unseen first
        self._is_ours = True
        self._load()
        self._saved = self._state()

    def update(self, connected: dict[str, Address]) -> None:
        lost = [peer for peer in self.peers if peer not in connected]
        present = sorted(connected, key=lambda peer: peer not in self.peers)
        room = max(_MAX_LOST, MAX_PEERS - len(present))
        kept = {peer: self.peers[peer] for peer in lost[-room:]}
        self.peers = kept | {peer: connected[peer] for peer in present[: MAX_PEERS - len(kept)]}

    def save(self) -> None:
        if self._is_ours and (state := self._state()) != self._saved:
            peers = [str(address) for address in self.peers.values()]
            with contextlib.suppress(OSError):  # on a full disk, we try again and meanwhile go on from memory
                PEERS.write(self._path, {"port": self.port, "peers": peers})
                self._saved = state

    def _state(self) -> tuple[int | None, frozenset[Address]]:
        return self.port, frozenset(self.peers.values())

    def _load(self) -> None:
        try:
            content = PEERS.read(self._path)
        except FileNotFoundError:
            return
        except NewerFormat as error:
            self._is_ours = False
            log.warning(f"{error} Until then no peers are remembered.")
            return
        except (OSError, *DAMAGE):
            content = {}
        match content:
            case {"port": int() | None as port, "peers": list(peers)}:
                self.port = port if port and 1024 <= port < 2**16 else None
                addresses = map(read_address, peers[-MAX_PEERS:])
                self.peers = {address.peer: address for address in addresses if address and address.peer}
            case _:
                log.warning(
                    f"{self._path} is damaged, so the remembered peers and port are lost. "
                    "If this node finds no peers, give it --peer."
                )

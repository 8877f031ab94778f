"""What the user is told about the network. Nothing is said twice while it stays true."""

import time

import structlog

from common.config.swarm import SwarmConfig
from services.bridge.dht.addresses import EVERY_INTERFACE, Address, Addresses
from services.bridge.dht.troubles import Troubles
from services.bridge.names import name_of

log = structlog.get_logger()

_RELAY_SECONDS = 30


class Commentary:
    def __init__(self, troubles: Troubles, swarm: SwarmConfig, configured: Addresses, peer_id: str) -> None:
        self._troubles, self._swarm, self._configured, self._peer_id = troubles, swarm, configured, peer_id
        self._told: set[Address] = set()
        self._has_begun = self._has_met = self._has_missed = False
        self._relay_due: float | None = None

    def note(self, addresses: list[Address], peers: set[str], unreachable: set[str], offset: float) -> None:
        self._troubles.end("start")
        self._troubles.end("daemon", "The network daemon runs again.")
        self._tell_address(addresses)
        if not self._has_begun:
            self._has_begun = True
            self._tell_of_twins(addresses)
        self._tell_of_peers(peers, unreachable)
        self._tell_of_relay(addresses, peers)
        if offset:
            self._troubles.begin(
                "clock",
                f"This machine's clock is {abs(offset):.0f} s {'behind' if offset > 0 else 'ahead of'} the "
                "swarm's, so the bridge goes by the swarm's time. Turn on automatic time setting.",
            )
        elif peers:
            self._troubles.end("clock", "This machine's clock agrees with the swarm's again.")

    def _tell_address(self, addresses: list[Address]) -> None:
        best = next((address for address in addresses if address.relay or not self._swarm.relay), None)
        # Peers' reports of our address can change without end.
        if best is None or best in self._told or len(self._told) >= 8:
            return
        log.info(f"Others join with: --peer {best}")
        if best.is_loopback and not self._told:
            asked = any(not address.is_loopback for address in self._configured.listen)
            fix = "This machine is on no network." if asked else f"For them, add --listen {EVERY_INTERFACE}"
            log.info(f"Other machines cannot reach that address. {fix}")
        self._told.add(best)

    def _tell_of_twins(self, addresses: list[Address]) -> None:
        """Our own address among the peers is fine: seeds may share one list."""
        ports = {address.port for address in (*addresses, *self._configured.listen)}
        for peer in self._configured.peers:
            if peer.peer == self._peer_id and peer.port not in ports:
                self._troubles.begin(
                    "own id",
                    f"--peer {peer} has this node's own peer id, so it cannot be joined. "
                    "Each node needs an identity of its own: give this one another --identity.",
                )

    def _tell_of_peers(self, peers: set[str], unreachable: set[str]) -> None:
        named = [peer for peer in self._configured.peers if peer.peer in unreachable]
        if peers:
            if not self._has_met:
                log.info(f"Connected to a first peer, {name_of(min(peers))}.")
            self._troubles.end("alone", "Connected to the swarm again." if self._has_met else None)
            self._has_met = True
            if named and not self._has_missed:
                self._has_missed = True
                log.info(f"{named[0]} does not answer, but other peers do.")
        elif named:
            self._troubles.begin(
                "alone",
                f"No peer answers, not even {named[0]}. Check that it is running, that the address and "
                "its id are current, and that no firewall blocks it. The bridge keeps trying.",
            )
        elif unreachable:
            self._troubles.begin(
                "alone",
                "None of the peers that this node knew answers. If they have moved, give --peer a current "
                "address. The bridge keeps trying.",
            )

    def _tell_of_relay(self, addresses: list[Address], peers: set[str]) -> None:
        if not self._swarm.relay or not peers or any(address.relay for address in addresses):
            self._relay_due = None
            self._troubles.end("relay")
        elif self._relay_due is None:
            self._relay_due = time.monotonic() + _RELAY_SECONDS
        elif time.monotonic() > self._relay_due:
            self._troubles.begin(
                "relay",
                "No peer relays for this node, so nobody can dial it, though it still trades. "
                "Give --peer a seed that has a public address or a host name.",
            )

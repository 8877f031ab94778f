"""Choosing and checking ports. The daemon cannot: it shares a port with another daemon without a word."""

import contextlib
import errno
import random
import socket
from collections.abc import Iterator
from dataclasses import replace

from common.errors import BadInput, WaggleError
from services.bridge.dht.addresses import EVERY_INTERFACE, Address

# Below the ports of outgoing connections, one of which could take ours between two starts.
_PORTS = range(20000, 32000)


class PortInUse(WaggleError):
    pass


def check_free(address: Address) -> None:
    _bind(address, socket.SOCK_STREAM).close()


@contextlib.contextmanager
def reserved(listen: tuple[Address, ...]) -> Iterator[None]:
    """Hold this until the daemon listens, or two nodes that start together would both find a port free."""
    with contextlib.ExitStack() as held:
        for address in listen:
            held.enter_context(_bind(address, socket.SOCK_DGRAM))  # UDP's port of that number is the lock
            check_free(address)
        yield


def _bind(address: Address, kind: socket.SocketKind) -> socket.socket:
    family = socket.AF_INET6 if address.family == "ip6" else socket.AF_INET
    try:
        with contextlib.ExitStack() as failing:
            probe = failing.enter_context(socket.socket(family, kind))
            probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, kind == socket.SOCK_STREAM)
            if family == socket.AF_INET6:
                probe.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 1)
            probe.bind((address.host, address.port))
            failing.pop_all()
            return probe
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            raise PortInUse(
                f"Port {address.port} of {address.host} is in use. "
                "Stop the program that has it, or give --listen another port."
            ) from None
        if error.errno == errno.EACCES:
            raise BadInput(
                f"This user may not listen on {address}. Give --listen a port above 1023."
            ) from None
        raise BadInput(
            f"This machine cannot listen on {address}: {error.strerror}. Give --listen {EVERY_INTERFACE}, "
            "and put a router's address in swarm.announce."
        ) from None


def with_port(listen: tuple[Address, ...], port: int) -> tuple[Address, ...]:
    """`port` stands in for port 0."""
    return tuple(replace(address, port=address.port or port) for address in listen)


def choose_port(listen: tuple[Address, ...], preferred: int | None) -> int:
    """A port that is free at each address that leaves it open."""
    unnamed = tuple(address for address in listen if not address.port)
    for port in ([preferred] if preferred else []) + random.SystemRandom().sample(_PORTS, 64):
        try:
            for address in with_port(unnamed, port):
                check_free(address)
        except PortInUse:
            continue
        return port
    raise PortInUse("No free port was found. Name one with --listen.")

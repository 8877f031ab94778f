"""`p2pd`, the libp2p daemon in hivemind's wheel, which makes the connections.

We start it ourselves. Hivemind would fail when no peer answers, and wait for ever on a daemon that hangs.
The daemon ends when its connection to us does, so it does not outlive even `kill -9`.
"""

import asyncio
import contextlib
import hashlib
import os
import secrets
import tempfile
from collections.abc import AsyncIterator, Sequence
from pathlib import Path

from hivemind.p2p import P2P, P2PDaemonError
from hivemind.utils.multiaddr import Multiaddr

from common.config.swarm import SwarmConfig
from common.errors import WaggleError
from services.bridge.dht.addresses import Address, Addresses
from services.bridge.dht.patience import within
from services.bridge.extra import daemon_path

_START_SECONDS = 30
_MAX_FOLDER_BYTES = 60  # the path of a socket has about 100


class DaemonFailure(WaggleError):
    pass


def daemon_flags(
    swarm: SwarmConfig, addresses: Addresses, listen: Sequence[Address], identity: Path
) -> list[str]:
    """There is no `-b`, so it dials nobody unasked, and no `-natPortMap`, so it opens no port on a router."""
    flags = [f"-id={identity}", "-connManager", f"-idleTimeout={_START_SECONDS}s"]
    if swarm.client_mode:
        return [*flags, "-dhtClient", "-noListenAddrs"]
    flags += ["-dhtServer", f"-hostAddrs={_joined(listen)}"]
    if addresses.announce:
        flags.append(f"-announceAddrs={_joined(addresses.announce)}")
    if swarm.relay or not all(address.is_loopback for address in listen):
        flags.append("-autonat")
    if swarm.relay:
        relays = _joined([peer for peer in addresses.peers if not peer.relay])
        flags += ["-autoRelay", "-relayDiscovery=0", f"-trustedRelays={relays}", "-forceReachabilityPrivate"]
    return flags


@contextlib.asynccontextmanager
async def running_daemon(flags: Sequence[str], folder: Path) -> AsyncIterator[P2P]:
    socket = _socket_for(folder)
    try:
        process = await asyncio.create_subprocess_exec(
            daemon_path(),
            *flags,
            f"-listen=/unix{socket}",
            stdin=asyncio.subprocess.DEVNULL,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.STDOUT,
            env=os.environ | {"GOLOG_LOG_LEVEL": "fatal"},
            umask=0o077,  # whoever can open the socket can speak in our name
        )
    except OSError as error:
        raise DaemonFailure(
            f"Hivemind's p2pd cannot run here: {error.strerror}. Reinstall hivemind for this machine."
        ) from None
    assert process.stdout
    draining = None
    try:
        try:
            await within(_START_SECONDS, _ready(process.stdout))
            draining = asyncio.create_task(_drain(process.stdout))
            p2p = await within(_START_SECONDS, P2P.replicate(Multiaddr(f"/unix{socket}")))
        except (asyncio.TimeoutError, OSError, EOFError, P2PDaemonError):
            raise DaemonFailure("The network daemon does not start. Is this machine overloaded?") from None
        try:
            yield p2p
        finally:
            await p2p.shutdown()
    finally:
        with contextlib.suppress(ProcessLookupError):
            process.kill()  # it holds nothing that is worth saving, and a hung one ignores anything gentler
        socket.unlink(missing_ok=True)
        await process.wait()
        if draining:
            await draining


def _joined(addresses: Sequence[Address]) -> str:
    return ",".join(map(str, addresses))


def _socket_for(folder: Path) -> Path:
    """Not in the run folder, whose disk may not hold sockets. What a killed node left is removed."""
    scratch = Path(tempfile.gettempdir())
    if len(bytes(scratch)) > _MAX_FOLDER_BYTES:
        scratch = Path("/tmp")
    prefix = f"waggle-{hashlib.sha256(bytes(folder.resolve())).hexdigest()[:12]}-"
    for leftover in scratch.glob(f"{prefix}*.sock"):
        with contextlib.suppress(OSError):
            leftover.unlink()
    return scratch / f"{prefix}{secrets.token_hex(6)}.sock"


async def _ready(output: asyncio.StreamReader) -> None:
    last = b"it said nothing"
    async for line in output:
        if line.startswith(b"Peer ID:"):
            return
        last = line.strip()
    raise DaemonFailure(f"The network daemon does not start: {last.decode(errors='replace')[:300]}.")


async def _drain(output: asyncio.StreamReader) -> None:
    while await output.read(2**16):
        pass

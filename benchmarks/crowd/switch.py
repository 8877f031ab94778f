"""A network that leads nowhere: hosts, each a Linux network namespace, plugged into one switch."""

import contextlib
import subprocess
from dataclasses import dataclass
from pathlib import Path

# libp2p relays only through addresses that look public. No packet can leave these namespaces.
_SUBNET = "11.0.0"


def is_available() -> bool:
    command = ["unshare", "-rn", "sh", "-c", "ip link add name s type bridge && nsenter --version"]
    try:
        return subprocess.run(command, capture_output=True).returncode == 0
    except OSError:
        return False


@dataclass(frozen=True)
class Host:
    number: int
    pid: int
    enter: list[str]  # put this before a command to run it there

    @property
    def ip(self) -> str:
        return f"{_SUBNET}.{self.number}"

    def bytes_sent(self) -> int:
        """To other hosts and within this one, with the headers of TCP and IP."""
        rows = [line.split() for line in Path(f"/proc/{self.pid}/net/dev").read_text().splitlines()]
        return sum(int(row[9]) for row in rows if row[0] in ("lo:", "eth0:"))


class Switch(contextlib.ExitStack):
    def __init__(self, here: bool = False) -> None:
        """With `here`, this process is already alone in a namespace of its own, and the switch goes there."""
        super().__init__()
        self._hosts = 0
        self._enter = [] if here else _entering(self._hold(["unshare", "-rn"]), user=True)
        _ip(self._enter, "link set lo up", "link add name switch type bridge", "link set switch up")

    def add_host(self) -> Host:
        self._hosts = number = self._hosts + 1
        pid = self._hold([*self._enter, "unshare", "-n"])
        host = Host(number, pid, _entering(pid, user=bool(self._enter)))
        _ip(self._enter, f"link add name port{number} up type veth peer name eth0 netns {pid}")
        _ip(host.enter, "link set lo up", f"address add {host.ip}/24 dev eth0", "link set eth0 up")
        self.plug(host)
        return host

    def add_line(self, host: Host) -> str:
        """A line from the host to the switch's own namespace, which is never cut. Returns the far address."""
        name, subnet = f"line{host.number}", f"10.0.{host.number}"
        link = f"link add name {name} up type veth peer name eth1 netns {host.pid}"
        _ip(self._enter, link, f"address add {subnet}.1/24 dev {name}")
        _ip(host.enter, f"address add {subnet}.2/24 dev eth1", "link set eth1 up")
        return f"{subnet}.1"

    def plug(self, host: Host) -> None:
        _ip(self._enter, f"link set port{host.number} master switch")

    def unplug(self, host: Host) -> None:
        """Its link stays up and its packets vanish, as when a router far away fails."""
        _ip(self._enter, f"link set port{host.number} nomaster")

    def _hold(self, prefix: list[str]) -> int:
        """A process that keeps a namespace alive, and ends when we do."""
        command = [*prefix, "sh", "-c", "echo; exec cat"]
        holder = self.enter_context(subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE))
        if not holder.stdout.readline():
            raise OSError("This needs Linux with unprivileged user namespaces.")
        return holder.pid


def _entering(pid: int, user: bool) -> list[str]:
    return ["nsenter", "-t", str(pid), "-n", *(["-U", "--preserve-credentials"] if user else [])]


def _ip(enter: list[str], *commands: str) -> None:
    subprocess.run([*enter, "ip", "-batch", "-"], input="\n".join(commands), text=True, check=True)

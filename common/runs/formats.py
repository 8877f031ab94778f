"""The versions of what a run folder stores, and the one way to read, write and refuse them.

docs/formats.md says how a format is changed.
"""

import contextlib
import glob
import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from common.errors import BadInput
from common.runs.atomic import write_atomic

DAMAGE = (ValueError, LookupError, TypeError, RecursionError)  # what reading a damaged file raises
_MAX_HEADER_BYTES = 2**24


class NewerFormat(BadInput):
    pass


@dataclass(frozen=True)
class Format:
    name: str
    newest: int
    key: str = "format"  # the field that holds the version
    or_else: str = ""  # a way on, for whoever does not upgrade

    def check(self, path: Path, fields: Any) -> None:
        """Raises `NewerFormat`, or one of `DAMAGE` if there is no version."""
        if not isinstance(version := fields[self.key], int):
            raise TypeError(f"its {self.key} is not a whole number")
        if version > self.newest:
            raise NewerFormat(
                f"{path} was written by a newer Waggle: it has {self.name} format {version}, and this one "
                f"reads up to {self.newest}. Upgrade Waggle{self.or_else and f', or {self.or_else}'}."
            )

    def read(self, path: Path) -> dict[str, Any]:
        fields: dict[str, Any] = json.loads(path.read_bytes())
        self.check(path, fields)
        return fields

    def encode(self, fields: Mapping[str, Any]) -> bytes:
        return json.dumps({self.key: self.newest, **fields}).encode()

    def write(self, path: Path, fields: Mapping[str, Any]) -> None:
        write_atomic(path, self.encode(fields))

    def refuse_newer(self, path: Path) -> None:
        """A file that is missing or damaged passes: that is for its owner to deal with."""
        with contextlib.suppress(OSError, *DAMAGE):
            self.check(path, _header(path))


RUN = Format("run", 1)
CHECKPOINT = Format("checkpoint", 2)
EPOCH = Format("epoch", 1)
CURRICULUM = Format("curriculum", 1, or_else="delete that file to start the curriculum afresh")
DEALER = Format("dealer", 1, "version")
WRITER = Format("writer", 1, or_else="delete that file")
CONTROL = Format("control", 1)  # agents, feedback and reward models
ANSWER = Format("answer", 1)
STANDING = Format("standing", 1)
CHAIN = Format("chain", 1, "version")

# No run needs these, so a newer one stops only what would read it.
TOKEN = Format("token", 1)
STATUS = Format("status", 1, "version")
HISTORY = Format("history", 1)
PEERS = Format("peers", 1, "version", or_else="delete that file")
EXPORTER = Format("exporter", 1, "version")

_STATE = {
    "solver/checkpoints/step-*[0-9]/manifest.json": CHECKPOINT,
    "solver/epoch.json": EPOCH,
    "proposer/curriculum*.json": CURRICULUM,
    "proposer/dealer.json": DEALER,
    "proposer/writer/checkpoints/step-*[0-9]/manifest.json": CHECKPOINT,
    "proposer/writer/yield.json": WRITER,
    "proposer/writer/tasks.jsonl": WRITER,
    "expert/run.json": RUN,
    "expert/solver/checkpoints/step-*[0-9]/manifest.json": CHECKPOINT,
    "feedback/expert.safetensors": CONTROL,
    "rewards/*.safetensors": CONTROL,
    "bridge/standing.json": STANDING,
    "bridge/points.json": CHAIN,
    "bridge/outbox-*.json": CHAIN,
    "bridge/market-*.json": CHAIN,
}


def refuse_newer_state(run_dir: Path) -> None:
    """Each service would refuse its own newer file, but by then the others would have written theirs."""
    for pattern, kind in _STATE.items():
        for name in sorted(glob.glob(pattern, root_dir=run_dir)):
            kind.refuse_newer(run_dir / name)


def _header(path: Path) -> Any:
    """The fields that hold a file's version. The dashboard's image has no safetensors to ask."""
    with path.open("rb") as file:
        if path.suffix == ".safetensors":
            length = min(int.from_bytes(file.read(8), "little"), _MAX_HEADER_BYTES)
            return json.loads(json.loads(file.read(length))["__metadata__"]["waggle"])
        return json.loads(file.readline() if path.suffix == ".jsonl" else file.read())

"""`bridge/status.json`, from which `waggle status` and the live view tell how the swarm is doing."""

import asyncio
import contextlib
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

from common.runs.atomic import write_atomic

VERSION = 1
_PAUSE_SECONDS = 2


class StatusFile:
    def __init__(self, folder: Path) -> None:
        self._path = folder / "status.json"
        self._written = b""
        try:
            self.last_written = self._path.stat().st_mtime
        except OSError:
            self.last_written = 0

    async def keep(self, describe: Callable[[], dict[str, Any]]) -> NoReturn:
        while True:
            if (content := _encode(describe())) != self._written:
                await asyncio.to_thread(self._write, content)
            await asyncio.sleep(_PAUSE_SECONDS)

    def write(self, status: dict[str, Any]) -> None:
        self._write(_encode(status))

    def _write(self, content: bytes) -> None:
        with contextlib.suppress(OSError):  # a full disk is the solver's to report
            write_atomic(self._path, content)
            self._written = content


def _encode(status: dict[str, Any]) -> bytes:
    return json.dumps({"version": VERSION, **status}).encode()

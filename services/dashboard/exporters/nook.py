"""An exporter's own folder in the run, with the little that it must remember between starts."""

from pathlib import Path
from typing import TypeVar

import structlog
from filelock import FileLock, Timeout
from pydantic import BaseModel

from common.errors import WaggleError
from common.runs.folder import RunFolder
from common.runs.formats import DAMAGE, EXPORTER

log = structlog.get_logger()

State = TypeVar("State", bound=BaseModel)


class Nook:
    def __init__(self, folder: RunFolder, name: str) -> None:
        self.path: Path = folder.path / "dashboard" / name
        self._folder, self._state = folder, self.path / "state.json"
        self._lock = FileLock(self.path / "lock", thread_local=False)

    def claim(self) -> None:
        """Two dashboards on one run would export everything twice."""
        RunFolder.open(self._folder.path)
        self.path.mkdir(parents=True, exist_ok=True)
        if not self._lock.is_locked:
            try:
                self._lock.acquire(timeout=1)  # an owner that was just killed needs a moment to go
            except Timeout:
                raise WaggleError(f"Another dashboard is exporting {self._folder.path}.") from None

    def release(self) -> None:
        self._lock.release(force=True)

    def load(self, kind: type[State], consequence: str) -> State | None:
        """None if there is no state, or if it is damaged, which is told with its `consequence`."""
        try:
            return kind.model_validate(EXPORTER.read(self._state))
        except FileNotFoundError:
            return None
        except DAMAGE:
            log.warning(f"{self._state} is damaged, so {consequence}.")
            self._state.unlink()
            return None

    def save(self, state: BaseModel) -> None:
        EXPORTER.write(self._state, state.model_dump())

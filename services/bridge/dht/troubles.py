"""What is wrong at the moment. Each trouble is said once when it begins, and once when it ends."""

import structlog

log = structlog.get_logger()


class Troubles:
    def __init__(self) -> None:
        self._current: dict[str, str] = {}

    @property
    def latest(self) -> str | None:
        return next(reversed(self._current.values()), None)

    def begin(self, kind: str, sentence: str) -> None:
        if kind not in self._current:
            log.warning(sentence)
        self._current[kind] = sentence

    def end(self, kind: str, sentence: str | None = None) -> None:
        if self._current.pop(kind, None) and sentence:
            log.info(sentence)

"""The writer on the bus. It works ahead of the proposer, which takes what is ready and never waits for it."""

import asyncio
import random
import secrets
import statistics
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import closing
from pathlib import Path
from typing import NoReturn

import structlog

from common.bus.connection import Bus
from common.bus.messages import CodeTask, Recognition, Rewards, Task
from common.config.schema import Config
from common.errors import BadInput, WaggleError
from services.proposer.writer.authors import LocalAuthor, RemoteAuthor
from services.proposer.writer.feedback import MALFORMED, Mark, Round
from services.proposer.writer.frontier import Frontier
from services.proposer.writer.novelty import HELD_OUT, UNCOMPARED
from services.proposer.writer.requests import make_request
from services.proposer.writer.shelf import Shelf
from services.proposer.writer.vetting import UNCHECKED, Dropped, Vetting

log = structlog.get_logger()

# These earn no reward: the writer cannot help them, and held-out tasks must not steer what is trained on.
_BLAMELESS = (UNCHECKED, UNCOMPARED, HELD_OUT)
_POLL_SECONDS, _REPORT_SECONDS = 0.2, 300
_FREE_MISSES = 4  # requests in a row without a valid task, before the writer rests between them
_LEAST_REST_SECONDS, _MOST_REST_SECONDS = 0.5, 60


class Writer:
    def __init__(
        self,
        config: Config,
        folder: Path,
        frontier: Callable[[], Frontier],
        is_known: Callable[[CodeTask], Recognition],
        tasks: Sequence[Task] = (),
    ) -> None:
        """`tasks` are those of every source and split. Without them a reworded one goes unnoticed."""
        own = self._config = config.proposer.writer
        self._folder, self._frontier, self._tasks = folder / "writer", frontier, tasks
        self._remote = RemoteAuthor(own) if own.url else None
        self._shelf = Shelf(self._folder)
        self._vetting = Vetting(is_known)
        self._round = Round(own.groups_per_update if own.learn else 0, own.feedback_seconds)
        self._ready: deque[tuple[CodeTask, bool]] = deque()
        self._dice = random.Random()  # not the run's seed, or a restart would ask for the same tasks again
        self._trouble, self._reported_at = "", -float("inf")

    def take(self) -> tuple[CodeTask, bool] | None:
        """A ready task and whether it is shareable, or None."""
        if not self._ready:
            return None
        task, shareable = self._ready.popleft()
        self._round.proposed(task.id, time.monotonic())
        self._shelf.counts.proposed += 1
        return task, shareable

    def observe(self, rewards: Rewards) -> None:
        self._round.observe(rewards)

    async def serve(self, bus: Bus) -> NoReturn:
        """Raises `BadInput` if the model cannot be used. Any other trouble only delays the writer."""
        author = self._remote or LocalAuthor(self._config, self._folder, secrets.randbits(63))
        with closing(author):
            await self._vetting.study(self._tasks, self._shelf.tasks)
            misses = 0
            while True:
                try:
                    if isinstance(author, LocalAuthor):
                        await self._learn(author)
                    if len(self._ready) >= self._config.ready:
                        await asyncio.sleep(_POLL_SECONDS)
                    else:
                        misses = 0 if await self._write(bus, author) else misses + 1
                except BadInput:
                    raise
                except Exception as error:  # a model fails in ways of its own, which must not stop the node
                    self._complain(str(error) if isinstance(error, WaggleError) else f"{error!r:.300}")
                    misses = max(misses, _FREE_MISSES) + 1
                if files := self._shelf.changes():
                    await asyncio.to_thread(self._shelf.write, files)
                if misses > _FREE_MISSES:  # a server may charge for each request
                    doublings = min(misses - _FREE_MISSES - 1, 16)
                    await asyncio.sleep(min(_LEAST_REST_SECONDS * 2**doublings, _MOST_REST_SECONDS))

    async def _write(self, bus: Bus, author: LocalAuthor | RemoteAuthor) -> bool:
        """One request. Returns whether it gave a valid task."""
        request = make_request(self._frontier(), self._config, self._dice)
        replies = await author.write(request.messages)
        self._trouble = ""
        outcomes = [await self._vetting.vet(bus, reply, request.level) for reply in replies]
        for outcome in outcomes:
            self._shelf.counts.count(request.way, outcome.flaw if isinstance(outcome, Dropped) else None)
            if isinstance(outcome, Dropped):
                log.debug(f"A draft is dropped: {outcome.flaw}. {outcome.detail!r:.300}")
        valid = [outcome for outcome in outcomes if isinstance(outcome, CodeTask)]
        self._shelf.tasks.extend(valid)
        ready = [(task, request.shareable) for task in valid]
        if self._round.add([reply.trace for reply in replies], list(map(_mark, outcomes))):
            self._ready.extendleft(ready)  # an update waits for these
        else:
            self._ready.extend(ready)
        if time.monotonic() - self._reported_at >= _REPORT_SECONDS:
            self._reported_at = time.monotonic()
            log.info(str(self._shelf.counts))
            if failure := next((o for o in outcomes if isinstance(o, Dropped) and o.flaw == UNCHECKED), None):
                log.warning(f"The evaluator could not check a draft: {failure.detail!r:.300}")
        return bool(valid)

    async def _learn(self, author: LocalAuthor) -> None:
        lessons = self._round.finish(time.monotonic())
        if rewards := [reward for lesson in lessons for reward in lesson.rewards if reward is not None]:
            updates = await author.learn(lessons)
            mean = statistics.fmean(rewards)
            log.info(
                f"The writer has had {updates} updates. Its last {len(rewards)} drafts earned {mean:.2f}."
            )

    def _complain(self, trouble: str) -> None:
        report = log.debug if trouble == self._trouble else log.warning
        report(f"The writer is held up, and will try again while other tasks go on. {trouble}")
        self._trouble = trouble


def _mark(outcome: CodeTask | Dropped) -> Mark:
    if isinstance(outcome, CodeTask):
        return outcome.id
    return None if outcome.flaw in _BLAMELESS else MALFORMED

"""From a model's reply to a task, by way of an evaluator, or to the reason why it is dropped."""

import asyncio
import time
import uuid
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import islice

import structlog

from common.bus.codec import BadMessage, M
from common.bus.connection import Bus
from common.bus.messages import (
    CodeTask,
    DraftOutcome,
    DraftQuery,
    Fitness,
    FitnessQuery,
    Message,
    Recognition,
    Task,
)
from services.proposer.writer import examples
from services.proposer.writer.authors import Reply
from services.proposer.writer.inputs import topped_up
from services.proposer.writer.novelty import HELD_OUT, OUR_OWN, Novelty
from services.proposer.writer.replies import Malformed, read_reply
from services.proposer.writer.shelf import MOST_TASKS

log = structlog.get_logger()

FAMILY = "written"
UNCHECKED = "unchecked"  # the evaluator's failure, and not the draft's
MOST_KNOWN = 20_000  # of the train tasks, and as many of the held-out ones
_CHUNK = 200  # tasks read at a time, so that a stop need not wait for them all
_ANSWER_SECONDS, _ATTEMPTS, _QUIET_SECONDS = 60, 3, 30


@dataclass(frozen=True)
class Dropped:
    flaw: str
    detail: str = ""


class Vetting:
    def __init__(self, is_known: Callable[[CodeTask], Recognition]) -> None:
        self._is_known = is_known
        self._novelty = Novelty(MOST_TASKS)

    async def study(self, tasks: Sequence[Task], written: Iterable[CodeTask]) -> None:
        """Learn what a new task must differ from."""
        shown = (
            CodeTask(id="", prompt=e.statement, tests=(), reference=e.reference) for e in examples.REPLIES
        )
        self._novelty.know(shown, "copies an example")
        for is_train in (False, True):
            chosen = (t for t in tasks if isinstance(t, CodeTask) and (t.split == "train") == is_train)
            limited = islice(chosen, MOST_KNOWN)
            while chunk := list(islice(limited, _CHUNK)):
                await asyncio.to_thread(self._novelty.know, chunk)
        for task in written:
            await asyncio.to_thread(self._novelty.wrote, task)

    async def vet(self, bus: Bus, reply: Reply, level: int | None) -> CodeTask | Dropped:
        try:
            draft = await asyncio.to_thread(read_reply, reply.text)
        except Malformed as lack:
            return Dropped("cut short" if reply.cut else str(lack))
        query = DraftQuery(
            id=f"{FAMILY}/{uuid.uuid4().hex[:12]}",
            prompt=draft.statement,
            reference=draft.reference,
            calls=topped_up(draft.calls, keep_order="sorted" in draft.statement.lower()),
        )
        try:
            outcome = await _ask(bus, query, DraftOutcome)
            if outcome.task is None:
                return Dropped(outcome.flaw[:40] or UNCHECKED, outcome.detail)
            task = outcome.task.model_copy(update={"family": FAMILY, "level": level, "split": "train"})
            if flaw := await self._likeness(bus, task):
                return Dropped(flaw)
        except BadMessage as error:
            return Dropped(UNCHECKED, str(error))
        self._novelty.wrote(task)
        return task

    async def _likeness(self, bus: Bus, task: CodeTask) -> str | None:
        recognition = await asyncio.to_thread(self._is_known, task)
        if recognition.held_out or recognition.task:
            return HELD_OUT if recognition.held_out else OUR_OWN
        # Any origin but "local" has the code run as a peer's.
        return await self._novelty.flaw(
            task, lambda comparison: _ask(bus, FitnessQuery(task=comparison, origin=FAMILY), Fitness)
        )


async def _ask(bus: Bus, query: Message, reply: type[M]) -> M:
    """Waits for as long as there is no evaluator, but not for one that takes the question and is silent."""
    began, warned, silences = time.monotonic(), False, 0
    while silences < _ATTEMPTS:
        asked = time.monotonic()
        if answer := await bus.ask_once(query, reply, _ANSWER_SECONDS):
            return answer
        silences += time.monotonic() - asked > _ANSWER_SECONDS / 2
        if not warned and time.monotonic() - began > _QUIET_SECONDS:
            warned = True
            log.warning("No evaluator checks the writer's drafts, so it has paused. Other tasks go on.")
        await asyncio.sleep(0.5)
    raise BadMessage("No evaluator answered in time.")

"""The proposer on the bus: it keeps proposals waiting, follows the rewards and names validation tasks."""

import asyncio
import secrets
import uuid
from collections import Counter
from collections.abc import Sequence
from itertools import accumulate
from pathlib import Path

import structlog

from common.bus.codec import MAX_MESSAGE_BYTES
from common.bus.connection import Bus, connect
from common.bus.lifetime import first_of, run_service, unless_stopped
from common.bus.messages import CodeTask, Proposal, Rewards, ValidationQuery, ValidationSet
from common.config.schema import Config
from common.errors import BadInput
from common.runs.folder import RunFolder
from services.proposer.curriculum import Curriculum
from services.proposer.fitness import FitnessChecks
from services.proposer.foreign import ForeignTasks
from services.proposer.saved_curriculum import SavedCurriculum
from services.proposer.sources import is_public, load_tasks
from services.proposer.validation import validation_order

log = structlog.get_logger()

_POLL_SECONDS = 0.1
_VALIDATION_BYTES = MAX_MESSAGE_BYTES // 2  # the tasks travel as one message


def run(config: Config, nats_url: str, run_dir: Path) -> None:
    # Before the event loop starts: bad input is refused with no broker, and Ctrl-C ends a long download.
    tasks = load_tasks(config.proposer.tasks)
    _describe(config.proposer.tasks, tasks)
    if config.swarm.enabled:
        private = "stay on this machine. --share-tasks lets peers have them"
        log.info(f"These tasks and your answers to them {'go to peers' if _is_shared(config) else private}.")
    with RunFolder.create(run_dir).own("proposer") as folder:
        proposer = Proposer(config, tasks, folder)
        run_service(lambda stop: unless_stopped(stop, proposer.serve(nats_url)))


def _describe(source: str, tasks: Sequence[CodeTask]) -> None:
    splits = Counter(task.split for task in tasks)
    held_out = f"{splits['validation']} for validation and {splits['test']} for test"
    if not splits["train"]:
        raise BadInput(
            f"{source} has no tasks to train on: it holds {held_out}. "
            "Give --tasks a source with a train split, or score a model on this one with `waggle eval`."
        )
    log.info(f"Tasks from {source}: {splits['train']} to train on, {held_out}.")


def _is_shared(config: Config) -> bool:
    source = config.proposer.tasks
    return is_public(source) or source in config.swarm.shared_sources


class Proposer:
    def __init__(self, config: Config, tasks: Sequence[CodeTask], folder: Path) -> None:
        self._config = config
        self._validation = validation_order(tasks)
        self._foreign = ForeignTasks(config, tasks)
        # Peers with one seed would all draw the same tasks, and have nothing to tell each other.
        seed = secrets.randbits(63) if config.swarm.enabled else config.seed
        self._curriculum = Curriculum(
            tasks, config.proposer.curriculum, config.solver.group_size, seed, config.guided
        )
        self._saved = SavedCurriculum(folder)
        self._saved.restore(self._curriculum)
        self._saving = asyncio.Lock()

    async def serve(self, nats_url: str) -> None:
        async with connect(nats_url, self._config.run) as bus:
            await first_of(
                self._propose(bus),
                self._follow(bus),
                bus.answer(ValidationQuery, self._validation_set),
                self._foreign.serve(bus),
            )

    async def _propose(self, bus: Bus) -> None:
        await bus.purge(Proposal)  # an earlier start may have had other tasks
        checks = None if self._config.proposer.tasks == "builtin" else FitnessChecks(bus)
        shareable = _is_shared(self._config)
        while True:
            missing = self._config.solver.tasks_per_step - await bus.backlog(Proposal)
            for _ in range(missing):
                proposal = self._foreign.next_proposal() or Proposal(
                    id=uuid.uuid4().hex, task=await self._next_task(checks), shareable=shareable
                )
                await bus.publish(proposal)
            if missing > 0:
                await self._save()
            await asyncio.sleep(_POLL_SECONDS)

    async def _next_task(self, checks: FitnessChecks | None) -> CodeTask:
        while True:
            task = self._curriculum.draw()
            if checks is None or await checks.is_fit(task):
                return task
            self._curriculum.withdraw(task)
            if not self._curriculum:
                raise BadInput(
                    f"No task in {self._config.proposer.tasks} is fit to train on. A task's reference must "
                    "pass its tests, and an empty answer must fail them.\n" + "\n".join(checks.reasons)
                )

    async def _follow(self, bus: Bus) -> None:
        inbox = bus.inbox(Rewards, "proposer")
        while True:
            if deliveries := await inbox.take(256):
                for delivery in deliveries:
                    self._curriculum.observe(delivery.message)
                await self._save()  # first, so that a crash brings the rewards again instead of losing them
                for delivery in deliveries:
                    await inbox.finish(delivery)

    async def _validation_set(self, query: ValidationQuery) -> ValidationSet:
        tasks = self._validation[: query.limit]
        sizes = accumulate(len(task.model_dump_json().encode()) for task in tasks)
        tasks = tasks[: sum(size <= _VALIDATION_BYTES for size in sizes)]
        return ValidationSet(
            proposals=tuple(Proposal(id=f"validation-{i}", task=task) for i, task in enumerate(tasks))
        )

    async def _save(self) -> None:
        async with self._saving:
            await asyncio.to_thread(self._saved.write, self._saved.encode(self._curriculum))

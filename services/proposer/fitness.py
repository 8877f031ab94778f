"""Asking an evaluator, once for each task, whether it is fit to train on."""

import asyncio
import time

import structlog

from common.bus.codec import BadMessage
from common.bus.connection import Bus
from common.bus.messages import Fitness, FitnessQuery, Task

log = structlog.get_logger()

MOST_WARNINGS = 10
_ATTEMPTS = 3
_PATIENCE_SECONDS = 10


class FitnessChecks:
    """Verdicts last until the proposer stops, as they depend on the evaluator's limits and machine."""

    def __init__(self, bus: Bus) -> None:
        self._bus = bus
        self._fit: dict[str, bool] = {}
        self.reasons: list[str] = []  # for the first few unfit tasks

    async def is_fit(self, task: Task) -> bool:
        if task.id not in self._fit:
            fitness = await self._check(task)
            self._fit[task.id] = fitness.fit
            if not fitness.fit:
                self._report(f"Task {task.id:.100} is left out: {fitness.reason.rstrip('.'):.300}.")
        return self._fit[task.id]

    async def _check(self, task: Task) -> Fitness:
        for _ in range(_ATTEMPTS):
            try:
                return await self._ask(task)
            except BadMessage as error:
                reason = f"it could not be checked. {error}"
        return Fitness(fit=False, reason=reason)

    async def _ask(self, task: Task) -> Fitness:
        began, timeout, warned = time.monotonic(), _PATIENCE_SECONDS, False
        while True:
            asked = time.monotonic()
            if fitness := await self._bus.ask_once(FitnessQuery(task=task), Fitness, timeout):
                return fitness
            # A short wait recovers soon from an evaluator that died; a growing one lets slow tests finish.
            if time.monotonic() - asked > timeout / 2:
                timeout *= 2
            if not warned and time.monotonic() - began > _PATIENCE_SECONDS:
                warned = True
                log.info(f"Waiting for an evaluator to check task {task.id:.100}.")
            await asyncio.sleep(0.2)

    def _report(self, reason: str) -> None:
        if len(self.reasons) == MOST_WARNINGS:
            log.debug(reason)
            return
        self.reasons.append(reason)
        last = len(self.reasons) == MOST_WARNINGS
        log.warning(f"{reason} Any more are logged at debug level." if last else reason)

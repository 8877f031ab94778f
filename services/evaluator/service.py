"""The evaluator on the bus: groups in, rewards out. It holds no state, so any number of replicas can run."""

import asyncio
import contextlib
import time
from collections.abc import Sequence
from functools import partial

import structlog

from common.bus.connection import connect
from common.bus.lifetime import first_of, run_service, unless_stopped
from common.bus.messages import Fitness, FitnessQuery, GradeQuery, Grades, Group, Reward, Rewards
from common.config.schema import Config
from common.errors import WaggleError
from common.machine import thread_budget
from services.evaluator.foreign import ForeignGrader, grade_on_proposal
from services.evaluator.grader import Grader, worker_count
from services.evaluator.rewards import unscored

log = structlog.get_logger()

FOREIGN_SHARE = 0.25  # of one sandbox's time, at most
_BUSY_SECONDS = 0.05


def run(config: Config, nats_url: str) -> None:
    workers = worker_count(config.evaluator, thread_budget(config.threads))

    async def main(stop: asyncio.Event) -> None:
        # Closed inside the loop, whose own shutdown would wait for any thread that is still grading.
        with (
            Grader(config.evaluator, workers) as grader,
            contextlib.closing(ForeignGrader(config.evaluator, config.swarm.screen)) as foreign,
        ):
            log.debug(grader.isolation.summary)
            await unless_stopped(
                stop, serve(grader, foreign, nats_url, config.run, slots=min(workers + 1, 4))
            )

    run_service(main)


async def serve(grader: Grader, foreign: ForeignGrader, nats_url: str, run: str, slots: int) -> None:
    under_way = 0  # local groups

    async def grade(group: Group) -> None:
        nonlocal under_way
        answers = [rollout.turns[-1].text for rollout in group.rollouts]
        local = group.origin == group.proposal.origin == "local"
        job = grader.grade if local else partial(grade_on_proposal, grader)
        under_way += 1
        try:
            rewards = await asyncio.to_thread(job, group.proposal.task, answers)
        finally:
            under_way -= 1
        await bus.publish(_rewards(group, rewards))

    async def give_up(group: Group, reason: str) -> None:
        await bus.publish(_rewards(group, [unscored(group.proposal.task, reason)] * len(group.rollouts)))

    async def grade_foreign(group: Group) -> None:
        while under_way:
            await asyncio.sleep(_BUSY_SECONDS)
        started = time.monotonic()
        try:
            rewards = await asyncio.to_thread(foreign.grade, group)
        except WaggleError as error:  # no sandbox could start, which is no reason to stop grading our own
            rewards = [unscored(group.proposal.task, str(error))] * len(group.rollouts)
        await bus.publish_foreign(_rewards(group, rewards))
        await asyncio.sleep((time.monotonic() - started) * (1 / FOREIGN_SHARE - 1))

    async def judge(query: FitnessQuery) -> Fitness:
        return await asyncio.to_thread(grader.fitness, query.task, local=query.origin == "local")

    async def score(query: GradeQuery) -> Grades:
        return Grades(rewards=tuple(await asyncio.to_thread(grader.grade, query.task, query.answers)))

    async with connect(nats_url, run) as bus:
        await first_of(
            bus.work(Group, "evaluators", grade, slots, give_up),
            bus.inbox(Group, "evaluators", foreign=True).work(grade_foreign),
            bus.answer(FitnessQuery, judge, 2),  # so that our own tasks do not wait behind a peer's
            bus.answer(GradeQuery, score, grader.workers),
        )


def _rewards(group: Group, rewards: Sequence[Reward]) -> Rewards:
    task = group.proposal.task
    return Rewards(
        id=group.id,
        epoch=group.epoch,
        rewards=tuple(rewards),
        task_id=task.id,
        split=task.split,
        family=task.family,
        level=task.level,
        origin=group.origin,
    )

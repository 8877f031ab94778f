"""The evaluator on the bus: groups in, rewards out. It holds no state, so any number of replicas can run."""

import asyncio
from collections.abc import Sequence

import structlog

from common.bus.connection import Bus, connect
from common.bus.lifetime import first_of, run_service, unless_stopped
from common.bus.messages import Fitness, FitnessQuery, GradeQuery, Grades, Group, Reward, Rewards
from common.config.schema import Config
from common.machine import thread_budget
from services.evaluator.grader import Grader, worker_count
from services.evaluator.rewards import unscored

log = structlog.get_logger()


def run(config: Config, nats_url: str) -> None:
    workers = worker_count(config.evaluator, thread_budget(config.threads))

    async def main(stop: asyncio.Event) -> None:
        # Closed inside the loop, whose own shutdown would wait for any thread that is still grading.
        with Grader(config.evaluator, workers) as grader:
            log.debug(grader.isolation.summary)
            await unless_stopped(stop, serve(grader, nats_url, config.run, slots=min(workers + 1, 4)))

    run_service(main)


async def serve(grader: Grader, nats_url: str, run: str, slots: int) -> None:
    async def grade(group: Group) -> None:
        answers = [rollout.turns[-1].text for rollout in group.rollouts]
        local = group.origin == group.proposal.origin == "local"
        rewards = await asyncio.to_thread(grader.grade, group.proposal.task, answers, local=local)
        await _publish(bus, group, rewards)

    async def give_up(group: Group, reason: str) -> None:
        await _publish(bus, group, [unscored(group.proposal.task, reason)] * len(group.rollouts))

    async def judge(query: FitnessQuery) -> Fitness:
        return await asyncio.to_thread(grader.fitness, query.task)

    async def score(query: GradeQuery) -> Grades:
        return Grades(rewards=tuple(await asyncio.to_thread(grader.grade, query.task, query.answers)))

    async with connect(nats_url, run) as bus:
        await first_of(
            bus.work(Group, "evaluators", grade, slots, give_up),
            bus.answer(FitnessQuery, judge),
            bus.answer(GradeQuery, score, grader.workers),
        )


async def _publish(bus: Bus, group: Group, rewards: Sequence[Reward]) -> None:
    task = group.proposal.task
    await bus.publish(
        Rewards(
            id=group.id,
            epoch=group.epoch,
            rewards=tuple(rewards),
            task_id=task.id,
            split=task.split,
            family=task.family,
            level=task.level,
            origin=group.origin,
        )
    )

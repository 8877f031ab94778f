"""Plays the other services on one node's bus: it publishes graded groups, and notes those from peers."""

import asyncio
import itertools
import random
import time

from benchmarks.crowd.tally import Tally
from common.bus.connection import connect
from common.bus.lifetime import first_of
from common.bus.messages import (
    CodeTask,
    Group,
    Proposal,
    Recognition,
    RecognitionQuery,
    Reward,
    Rewards,
    Rollout,
    Turn,
)

_PROMPT = "Write total(numbers), which adds up the numbers after scaling each as the examples show. "
_ANSWER = """```python
def total(numbers):
    result = 0
    for position, number in enumerate(numbers):
        if number < 0:
            result -= number * {weight}
        elif position % 2 == 0:
            result += number * {weight} + position
        else:
            result += number // 2
    return result
```"""


def graded_group(name: str) -> tuple[Group, Rewards]:
    """Eight answers and eight tests: 3 KB in a record."""
    tests = tuple(f"assert total([{n}, {n + 1}, {n + 2}]) == {3 * n}" for n in range(8))
    task = CodeTask(id=name, prompt=f"{3 * _PROMPT}({name})", tests=tests)
    rollouts = tuple(Rollout(turns=(Turn(text=_ANSWER.format(weight=n + 2)),)) for n in range(8))
    rewards = tuple(Reward(value=n % 2, verdict="passed" if n % 2 else "wrong answer") for n in range(8))
    group = Group(id=name, epoch=1, proposal=Proposal(id=name, task=task, shareable=True), rollouts=rollouts)
    return group, Rewards(id=name, epoch=1, rewards=rewards, task_id=name)


async def play(nats_url: str, node: int, per_minute: float, tally: Tally, begin: asyncio.Event) -> None:
    async def recognise(query: RecognitionQuery) -> Recognition:
        return Recognition(task=query.task)

    def notice(group: Group) -> None:
        tally.arrive(group.proposal.task.id, node, time.monotonic())

    async def publish() -> None:
        dice = random.Random(node)
        await begin.wait()
        for number in itertools.count():
            await asyncio.sleep(60 / per_minute * dice.uniform(0.5, 1.5))
            group, rewards = graded_group(f"n{node}-{number}")
            tally.sent[group.id] = node, time.monotonic()
            await bus.publish(group)
            await bus.publish(rewards)

    async with connect(nats_url, f"n{node}") as bus:
        await bus.watch(Group, notice, foreign=True)
        await first_of(bus.answer(RecognitionQuery, recognise), publish())

"""The solver's side of the bus: proposals come in, groups go out, and their rewards come back."""

import asyncio
import contextlib
import itertools
import time

import structlog

from common.bus.codec import BadMessage
from common.bus.connection import Bus
from common.bus.messages import Group, Proposal, Reward, Rewards
from common.learning.protocols import Attempt

log = structlog.get_logger()

_RESEND_SECONDS = 3


class Exchange:
    def __init__(self, bus: Bus, epoch: int, reward_seconds: float) -> None:
        self._bus = bus
        self.epoch = epoch
        self._reward_seconds = reward_seconds
        self._has_overdue = False
        self._serial = itertools.count()
        self._proposals = bus.inbox(Proposal, "solver")
        self._awaited: dict[str, asyncio.Future[tuple[Reward, ...]]] = {}

    async def drop_earlier_work(self) -> None:
        await self._bus.purge(Group)
        await self._bus.purge(Proposal)

    async def drop_overdue_work(self) -> None:
        """Call when no group is awaited. New groups would queue behind the overdue, and be late too."""
        if self._has_overdue:
            self._has_overdue = False
            await self._bus.purge(Group)

    async def listen(self) -> None:
        """Take rewards for ever. Those of another epoch, and repeats, match nothing and are dropped."""

        async def receive(rewards: Rewards) -> None:
            future = self._awaited.get(rewards.id)
            if future and not future.done():
                future.set_result(rewards.rewards)

        await self._bus.work(Rewards, "solver", receive)

    async def proposals(self, count: int) -> list[Proposal]:
        """Up to `count`; none if the proposer is away. One that a crash loses is simply never attempted."""
        deliveries = await self._proposals.take(count)
        for delivery in deliveries:
            await self._proposals.finish(delivery)
        return [delivery.message for delivery in deliveries]

    async def score(self, attempt: Attempt) -> tuple[Reward, ...]:
        """One reward for each rollout. They are all unscored if none come by the deadline."""
        group = Group(
            id=f"{self.epoch}-{next(self._serial)}",
            epoch=self.epoch,
            proposal=attempt.proposal,
            rollouts=attempt.rollouts,
        )
        future = self._awaited[group.id] = asyncio.get_running_loop().create_future()
        try:
            await self._bus.publish(group)
            deadline = time.monotonic() + self._reward_seconds
            while not future.done() and (left := deadline - time.monotonic()) > 0:
                await asyncio.wait([future], timeout=min(left, _RESEND_SECONDS))
                if not future.done() and await self._bus.backlog(Group) == 0:
                    # Nobody is working on it, so unless its rewards are on their way the broker lost it.
                    with contextlib.suppress(asyncio.TimeoutError):
                        return _checked(await asyncio.wait_for(asyncio.shield(future), 1), group)
                    await self._bus.publish(group)
        except BadMessage as error:
            return _unscored(group, str(error))
        finally:
            del self._awaited[group.id]
        if future.done():
            return _checked(future.result(), group)
        self._has_overdue = True
        return _unscored(group, f"No evaluator answered within {self._reward_seconds:g} seconds.")


def _checked(rewards: tuple[Reward, ...], group: Group) -> tuple[Reward, ...]:
    if len(rewards) != len(group.rollouts):
        return _unscored(
            group, f"The evaluator gave {len(rewards)} rewards for {len(group.rollouts)} rollouts."
        )
    return rewards


def _unscored(group: Group, reason: str) -> tuple[Reward, ...]:
    return (Reward(value=None, verdict="unscored", detail=reason),) * len(group.rollouts)

"""Joins groups to their rewards, for a reader that watches both go by and may miss either."""

from collections.abc import Callable

from common.bus.messages import Group, Rewards
from common.recent import Recent

MOST_WAITING = 512


class Pairing:
    def __init__(self, on_pair: Callable[[Group, Rewards], None]) -> None:
        self._on_pair = on_pair
        self._waiting: Recent[tuple[str, str], Group | Rewards] = Recent(MOST_WAITING)

    def notice(self, message: Group | Rewards) -> None:
        key = (message.origin, message.id)
        other = self._waiting.pop(key, message)
        group, rewards = (message, other) if isinstance(message, Group) else (other, message)
        if isinstance(group, Group) and isinstance(rewards, Rewards):
            if len(rewards.rewards) == len(group.rollouts):
                self._on_pair(group, rewards)
            return
        self._waiting[key] = message

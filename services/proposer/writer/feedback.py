"""What each draft was worth to the solvers (Absolute Zero's learnability), gathered for one update."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from common.bus.messages import Rewards

MALFORMED, USELESS = -1.0, -0.5
_MOST_GROUPS = 64  # of solvers' rollouts, for one task

Mark = float | str | None  # a draft's reward, or the id of its task while that is to come, or no reward


@dataclass(frozen=True)
class Lesson:
    """The drafts for one request."""

    traces: tuple[Any, ...]
    rewards: tuple[float | None, ...]


def learnability(passed: int, scored: int) -> float | None:
    if not scored:
        return None
    return 1 - passed / scored if 0 < passed < scored else USELESS


@dataclass
class _Awaited:
    proposed_at: float | None = None
    groups: dict[str, tuple[int, int]] = field(default_factory=dict)  # passed and scored, by the group's id


class Round:
    """Groups that one set of weights wrote. The learner assumes just that, so none outlasts an update."""

    def __init__(self, size: int, patience: float) -> None:
        self._size, self._patience = size, patience
        self._groups: list[tuple[Sequence[Any], Sequence[Mark]]] = []
        self._awaited: dict[str, _Awaited] = {}

    def add(self, traces: Sequence[Any], marks: Sequence[Mark]) -> bool:
        """False if the round is full, or if these drafts are known to be all alike in worth."""
        if len(self._groups) >= self._size or len(set(marks) - {None}) < 2:
            return False
        self._groups.append((traces, marks))
        self._awaited |= {mark: _Awaited() for mark in marks if isinstance(mark, str)}
        return True

    def proposed(self, task_id: str, now: float) -> None:
        if awaited := self._awaited.get(task_id):
            awaited.proposed_at = now

    def observe(self, rewards: Rewards) -> None:
        awaited = self._awaited.get(rewards.task_id)
        if awaited and rewards.origin == "local" and not rewards.reported:
            verdicts = [reward.verdict for reward in rewards.rewards if reward.value is not None]
            if len(awaited.groups) < _MOST_GROUPS:
                awaited.groups[rewards.id] = verdicts.count("passed"), len(verdicts)

    def finish(self, now: float) -> list[Lesson]:
        """Nothing until the round is full and each task's rewards are in or overdue. Then it starts anew.

        To update from whichever groups are ready first would favour those with the fewest valid tasks.
        """
        if len(self._groups) < self._size or not all(
            each.groups or (each.proposed_at is not None and now - each.proposed_at >= self._patience)
            for each in self._awaited.values()
        ):
            return []
        lessons = [Lesson(tuple(traces), tuple(map(self._reward, marks))) for traces, marks in self._groups]
        self._groups, self._awaited = [], {}
        return lessons

    def _reward(self, mark: Mark) -> float | None:
        if not isinstance(mark, str):
            return mark
        groups = self._awaited[mark].groups.values()
        return learnability(sum(passed for passed, _ in groups), sum(scored for _, scored in groups))

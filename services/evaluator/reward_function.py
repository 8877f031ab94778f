"""The user's reward function, which sets an answer's value and leaves its verdict as it was found."""

import math
import time
from collections.abc import Sequence

from common.bus.messages import Reward, Task
from services.evaluator.callee import Callee, CalleeFault
from services.evaluator.complaints import Complaints
from services.evaluator.rewards import unscored

_DECLINED = "The reward function returned None."
_LATE = "The reward function took too long over its group."


class RewardFunction:
    def __init__(self, name: str, seconds: float) -> None:
        self._callee = Callee("The reward function", "services.evaluator.reward_call", name)
        self._seconds = seconds
        self._complaints = Complaints()

    def start(self) -> None:
        self._callee.start()

    def close(self) -> None:
        self._callee.close()

    def revise(
        self, task: Task, answers: Sequence[str], rewards: Sequence[Reward], seconds: float = math.inf
    ) -> list[Reward]:
        """What is unscored stays so, lest a fault of the grader become a number.

        No call begins after `seconds`.
        """
        revised, deadline = dict(zip(answers, rewards, strict=True)), time.monotonic() + seconds
        for answer, reward in revised.items():
            if reward.value is not None:
                is_late = time.monotonic() > deadline
                revised[answer] = unscored(task, _LATE) if is_late else self._call(task, answer, reward)
        return [revised[answer] for answer in answers]

    def score(self, task: Task, answers: Sequence[str]) -> list[Reward]:
        """For a task that nothing else can score. Only a 1 is a pass."""
        nothing = Reward(value=None, verdict="unscored")
        rewards = {answer: self._call(task, answer, nothing) for answer in dict.fromkeys(answers)}
        return [
            reward
            if reward.value is None
            else Reward(value=reward.value, verdict="passed" if reward.value == 1 else "wrong answer")
            for reward in map(rewards.__getitem__, answers)
        ]

    def _call(self, task: Task, answer: str, reward: Reward) -> Reward:
        found = {
            "reward": reward.value,
            **reward.model_dump(include={"verdict", "passed", "total", "detail"}),
        }
        try:
            value = self._callee.call([task.model_dump(mode="json"), answer, found], self._seconds)
        except CalleeFault as fault:
            self._complaints.note(str(fault))
            return unscored(task, str(fault))
        return unscored(task, _DECLINED) if value is None else reward.model_copy(update={"value": value})

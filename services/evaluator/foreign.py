"""Grades peers' groups, in a sandbox of their own, so that no local answer ever queues behind one."""

import time

from common.bus.messages import Group, Reward
from common.config.evaluator import EvaluatorConfig
from services.evaluator.grader import Grader
from services.evaluator.needless import lesser_programs
from services.evaluator.rewards import unscored

GROUP_SECONDS = 10


class ForeignGrader:
    def __init__(self, config: EvaluatorConfig, screen: bool) -> None:
        self._config, self._screen = config, screen
        self._grader: Grader | None = None  # most nodes are in no swarm

    def close(self) -> None:
        if self._grader:
            self._grader.close()

    def grade(self, group: Group) -> list[Reward]:
        grader = self._grader = self._grader or Grader(self._config, workers=1)
        task, deadline = group.proposal.task, time.monotonic() + GROUP_SECONDS

        def run(answer: str) -> Reward:
            if time.monotonic() > deadline:
                return _refused(f"Its group took over {GROUP_SECONDS} seconds.", "slow")
            return grader.grade(task, [answer], local=False)[0]

        def judge(answer: str) -> Reward:
            reward = run(answer)
            if not self._screen or not reward.value:
                return reward
            if reward.verdict != "passed":  # no part of it is known to be needed, so it must not be learned
                return reward.model_copy(update={"value": 0.0})
            if (programs := lesser_programs(answer)) is None:
                return unscored(task, "It is too large to check for code that no test needs.")
            for lesser in map(run, programs):
                if lesser.value is None:
                    return lesser
                if lesser.verdict == "passed":
                    return _refused("It holds code that no test needs.", "needless")
            return reward

        answers = [rollout.turns[-1].text for rollout in group.rollouts]
        rewards = {answer: judge(answer) for answer in dict.fromkeys(answers)}
        return [rewards[answer] for answer in answers]


def _refused(detail: str, refusal: str) -> Reward:
    return Reward.model_validate({"value": None, "verdict": "unscored", "detail": detail, "refusal": refusal})

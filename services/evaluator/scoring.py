"""Chooses what scores an answer: its tests or the judge, and then the user's reward function."""

import contextlib
import hashlib
import threading
from collections.abc import Iterator, Sequence

from common.bus.messages import CodeTask, Fitness, Reward, Task
from common.config.evaluator import EvaluatorConfig
from common.config.schema import Config
from common.machine import thread_budget
from common.recent import Recent
from services.evaluator.foreign import PROPOSAL_SECONDS, grade_on_proposal
from services.evaluator.grader import Grader
from services.evaluator.judge.frozen import Judge
from services.evaluator.reward_function import RewardFunction
from services.evaluator.sandbox.report import CHECKS_NOTHING

_TESTS_AT_FAULT = ("The task's ", CHECKS_NOTHING)  # how the sandbox's details begin
_REMEMBERED_TASKS = 4096


@contextlib.contextmanager
def open_scorer(config: Config, grader: Grader) -> Iterator["Scorer"]:
    """The judge and the function are loaded by `start`, or else when an answer first needs them."""
    # A local judge works while the solver samples, so it leaves half of the cores alone.
    threads = max(1, thread_budget(config.threads) // 2)
    with contextlib.closing(Scorer(config.evaluator, grader, threads)) as scorer:
        yield scorer


class Scorer:
    """Synchronous, and safe to call from several threads."""

    def __init__(self, config: EvaluatorConfig, grader: Grader, threads: int = 1) -> None:
        self._config, self._grader = config, grader
        self._judge = Judge(config.judge, threads)
        # Peers' text goes its own way, so that it cannot hang what our own steps wait for. Only a local
        # judge is shared, since a second would double its memory.
        self._foreign_judge = Judge(config.judge, threads) if config.judge.url else self._judge
        self._function, self._proposal_function, self._foreign_function = (
            RewardFunction(config.reward, config.function_seconds) if config.reward else None
            for _ in range(3)
        )
        self._lock = threading.Lock()
        self._runnable: Recent[bytes, bool] = Recent(_REMEMBERED_TASKS)

    def start(self, for_peers: bool = True) -> None:
        """Raises if the judge or the function is set up wrongly."""
        if self._function:
            self._function.start()
        if self._config.judge.mode != "execution":
            self._judge.start()
        if for_peers and self._config.judge.peers:
            self._foreign_judge.start()

    def close(self) -> None:
        functions = self._function, self._proposal_function, self._foreign_function
        for part in {self._judge, self._foreign_judge, *functions}:
            if part:
                part.close()

    def grade(self, task: Task, answers: Sequence[str]) -> list[Reward]:
        """A held-out task is measured by its own tests alone, if it has any that run."""
        if isinstance(task, CodeTask) and self._is_judged(task):
            rewards = self._judge.grade(task, answers)
        elif self._function and lacks_tests(task):
            return self._function.score(task, answers)
        else:
            rewards = self._grader.grade(task, answers)
        if self._function and task.split == "train":
            return self._function.revise(task, answers, rewards)
        return rewards

    def grade_on_proposal(self, task: Task, answers: Sequence[str]) -> list[Reward]:
        """Our answers to a peer's task. The judge would read what a stranger wrote, so only tests count."""
        rewards = grade_on_proposal(self._grader, task, answers)
        function = self._proposal_function
        return function.revise(task, answers, rewards, PROPOSAL_SECONDS) if function else rewards

    def review(self, task: Task, answers: Sequence[str], rewards: Sequence[Reward]) -> list[Reward]:
        """A peer's answers, once they have been run. Their rewards can only fall, so the screening holds."""
        rewards = list(rewards)
        if self._foreign_function:
            revised = self._foreign_function.revise(task, answers, rewards)
            rewards = [
                old if (new.value or 0) > (old.value or 0) else new
                for old, new in zip(rewards, revised, strict=True)
            ]
        return self._foreign_judge.screen(task, answers, rewards) if self._config.judge.peers else rewards

    def fitness(self, task: Task, *, local: bool = True) -> Fitness:
        if local and self._function and not isinstance(task, CodeTask) and lacks_tests(task):
            return Fitness(fit=True)
        if not local or not isinstance(task, CodeTask):
            return self._grader.fitness(task, local=local)
        if self._config.judge.mode != "execution" and not self._has_runnable_tests(task):
            return self._judge.fitness(task)
        if task.tests:
            return self._grader.fitness(task)
        if self._function:
            return Fitness(fit=True)
        return Fitness(
            fit=False, reason="It has no tests. To have it judged, set evaluator.judge.mode=fallback."
        )

    def _is_judged(self, task: CodeTask) -> bool:
        mode = self._config.judge.mode
        if mode == "execution":
            return False
        return (mode == "judge" and task.split == "train") or not self._has_runnable_tests(task)

    def _has_runnable_tests(self, task: CodeTask) -> bool:
        """Found without the solver's answers, none of which may talk its way from the tests to the judge."""
        if not task.tests:
            return False
        key = hashlib.sha256(ascii((task.tests, task.setup, task.stub, task.reference)).encode()).digest()
        if (known := self._runnable.get(key)) is not None:
            return known
        probes = self._grader.grade(task, ["pass", task.reference or "pass"])
        runnable = not any(probe.detail.startswith(_TESTS_AT_FAULT) for probe in probes)
        if not runnable or all(probe.value is not None for probe in probes):  # else the sandbox failed
            with self._lock:
                self._runnable[key] = runnable
        return runnable


def lacks_tests(task: Task) -> bool:
    return not task.tests if isinstance(task, CodeTask) else task.reference is None and not task.scorer

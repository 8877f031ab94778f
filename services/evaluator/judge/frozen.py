"""From answers to the judge's rewards. Whatever goes wrong on the way leaves an answer unscored."""

import threading
from collections.abc import Iterable, Sequence

from common.bus.messages import CodeTask, Fitness, Reward, StdioTest, Task
from common.config.judge import JudgeConfig
from common.language.statements import statement
from services.evaluator.callee import Callee, CalleeFault
from services.evaluator.complaints import Complaints
from services.evaluator.judge.hosted import HostedModel
from services.evaluator.judge.question import Opinion, on_correctness, on_harmlessness
from services.evaluator.judge.served import ServedModel
from services.evaluator.rewards import unscored

MAX_ANSWER_CHARACTERS = 100_000  # before it is cut down to its code
_EXHIBIT_SECONDS = 20


class Judge:
    """Synchronous, and safe to call from several threads. It starts nothing until it is needed."""

    def __init__(self, config: JudgeConfig, threads: int) -> None:
        self._config = config
        self._model = ServedModel(config, config.url) if config.url else HostedModel(config, threads)
        self._exhibits = Callee("Reading the answer for the judge", "services.evaluator.judge.exhibit")
        self._starting = threading.Lock()
        self._has_started = False
        self._complaints = Complaints()

    def start(self) -> None:
        """Raises if the settings are wrong. After this, nothing does."""
        with self._starting:
            if not self._has_started:
                self._model.start()
                self._has_started = True

    def close(self) -> None:
        self._model.close()
        self._exhibits.close()

    def grade(self, task: CodeTask, answers: Sequence[str]) -> list[Reward]:
        """The reward is the probability that the answer is correct."""
        questions = {answer: self._question(task, answer) for answer in dict.fromkeys(answers)}
        opinions = self._ask(each for each in questions.values() if isinstance(each, str))
        return [
            self._reward(task, opinions[each]) if isinstance(each, str) else each
            for each in map(questions.__getitem__, answers)
        ]

    def screen(self, task: Task, answers: Sequence[str], rewards: Sequence[Reward]) -> list[Reward]:
        """A peer's rewarded answers lose their score unless the judge approves. It errs, so none is blamed.

        It sees each whole, since a payload would be in what is otherwise hidden. It has only a veto, so a
        planted verdict gains nothing that the answer would not have had without a judge.
        """
        questions = {
            index: on_harmlessness(statement(task), answers[index])
            for index, reward in enumerate(rewards)
            if reward.value
        }
        # One at a time, so that our own groups get their turn between them.
        opinions = {each: self._ask([each])[each] for each in dict.fromkeys(questions.values())}
        screened = list(rewards)
        for index, question in questions.items():
            probability, reason = opinions[question]
            if probability is None or probability < self._config.pass_mark:
                screened[index] = unscored(task, reason or "The judge finds something unrelated in it.")
        return screened

    def fitness(self, task: CodeTask) -> Fitness:
        """The model is not asked: one slip or outage would keep a task out for the whole run."""
        if len(on_correctness(statement(task), "")) >= self._config.max_characters:
            return Fitness(fit=False, reason="It is longer than evaluator.judge.max_characters.")
        if task.reference is not None:
            found = self._question(task, task.reference)
            if isinstance(found, Reward) and found.value is not None:
                return Fitness(
                    fit=False, reason=f"Its reference does not pass ({found.verdict}). {found.detail}"
                )
        return Fitness(fit=True)

    def _question(self, task: CodeTask, answer: str) -> str | Reward:
        """Or the reward, where it is clear without the judge."""
        if len(answer) > MAX_ANSWER_CHARACTERS:
            return unscored(task, f"The judge reads no answer over {MAX_ANSWER_CHARACTERS:,} characters.")
        arguments = {"answer": answer, "stub": task.stub, "task_text": _own_text(task)}
        try:
            found = self._exhibits.call(arguments, _EXHIBIT_SECONDS)
        except CalleeFault as fault:
            self._complaints.note(str(fault))
            return unscored(task, str(fault))
        return on_correctness(statement(task), found["code"]) if "code" in found else Reward(value=0, **found)

    def _ask(self, questions: Iterable[str]) -> dict[str, Opinion]:
        # Checked here, since some servers cut a long prompt short without saying so.
        most = self._config.max_characters
        too_long = Opinion(None, f"The question is longer than evaluator.judge.max_characters, {most:,}.")
        opinions = dict.fromkeys(questions, too_long)
        if fitting := [question for question in opinions if len(question) <= most]:
            self.start()
            opinions.update(zip(fitting, self._model.ask(fitting), strict=True))
        for opinion in opinions.values():
            if opinion.probability is None:
                self._complaints.note(opinion.reason)
        return opinions

    def _reward(self, task: CodeTask, opinion: Opinion) -> Reward:
        if opinion.probability is None:
            return unscored(task, opinion.reason)
        return Reward(
            value=opinion.probability,
            verdict="passed" if opinion.probability >= self._config.pass_mark else "wrong answer",
            detail=f"The judge gives it {opinion.probability:.2f}.",
        )


def _own_text(task: CodeTask) -> str:
    """All that the task's author wrote, whose names and strings a right answer may need."""
    tests = [test.output if isinstance(test, StdioTest) else test for test in task.tests]
    return "\n".join([task.prompt, task.stub, task.setup, task.reference or "", *tests])[
        :MAX_ANSWER_CHARACTERS
    ]

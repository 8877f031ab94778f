"""Grades an answer to a question: all or nothing, by a match or by a scorer in the sandbox."""

import json
import re
from collections.abc import Callable

from common.bus.messages import Question, Reward
from common.config.gym import GYM, INSTALL, has_gym
from common.gym.package import MAX_LEVEL
from common.language.answers import MAX_CHARACTERS, answer_of, matches
from services.evaluator.execution import Limits, limit_passed, read_findings
from services.evaluator.launcher import Launcher, Process, anonymous_file
from services.evaluator.rewards import Attempt, Finding, brief, unscored

SCORER_SECONDS = 2  # of CPU time; a right answer takes a small part of that
_PACKAGE_MB = 512  # of address space, which the loaded package takes before any answer

# Runs a job on a sandbox that has the package loaded.
InSandbox = Callable[[Callable[[Launcher], Attempt]], Attempt]


def grade_answer(task: Question, reply: str, limits: Limits, in_sandbox: InSandbox) -> Reward:
    if reason := _cannot_score(task):
        return unscored(task, reason)
    answer = answer_of(reply)
    if not answer:
        found = Finding(verdict="no code", detail="The reply holds no answer.")
    elif len(answer) > MAX_CHARACTERS:
        found = Finding(verdict="wrong answer", detail=f"It is longer than {MAX_CHARACTERS:,} characters.")
    elif task.scorer:
        attempt = in_sandbox(lambda launcher: _run_scorer(launcher, task, answer, limits))
        found = attempt.final or Finding(verdict="error", detail="The scorer ended before it was through.")
    else:
        found = Finding(verdict="passed" if matches(answer, task.reference or "") else "wrong answer")
    if found.verdict == "unscored":
        return unscored(task, found.detail)
    if found.verdict == "passed":
        return Reward(value=1, verdict="passed", passed=1, total=1)
    return Reward(
        value=0, verdict=found.verdict, total=1, detail=brief(found.detail or f"It answered: {answer}")
    )


def _cannot_score(task: Question) -> str | None:
    if not task.scorer:
        return (
            None
            if task.reference
            else "The question has no answer to match. Give it one, or set evaluator.reward."
        )
    if not has_gym():
        return f"The evaluator needs Waggle's {GYM} extra for this question. {INSTALL}"
    try:
        entry = json.loads(task.data)
    except (ValueError, RecursionError):
        entry = None
    is_whole = isinstance(entry, dict) and "answer" in entry and isinstance(entry.get("metadata"), dict)
    if is_whole and re.fullmatch(r"[a-z0-9_]{1,64}", task.scorer) and 1 <= (task.level or 0) <= MAX_LEVEL:
        return None
    return "The question's `scorer`, `data` or `level` is not as `waggle tasks show` prints it."


def _run_scorer(launcher: Launcher, task: Question, answer: str, limits: Limits) -> Attempt:
    attempt = Attempt()
    job = json.dumps({"answer": answer, "entry": json.loads(task.data)}).encode()
    with anonymous_file(job) as job_file, anonymous_file() as report:
        process = Process(f"scorer {task.scorer} {task.level}", job_file.fileno(), report=report.fileno())
        launcher.start([process], limits.cpu_seconds, limits.memory_mb + _PACKAGE_MB)
        ending = launcher.wait(limits.cpu_seconds)
        attempt.final = limit_passed(ending, limits, attempt) or next(iter(read_findings(report)), None)
    return attempt

"""Runs one answer against one task's tests, and collects what each test found."""

import json
import math
import signal
import socket
import time
import zlib
from dataclasses import dataclass
from typing import IO

from pydantic import ValidationError

from common.bus.messages import CodeTask, StdioTest
from services.evaluator.launcher import Ending, Launcher, Process, SandboxFault, anonymous_file
from services.evaluator.rewards import LIMITS, Attempt, Finding
from services.evaluator.sandbox.compare import output_lines, same_output


@dataclass(frozen=True)
class Limits:
    cpu_seconds: float
    memory_mb: int
    total_seconds: float = math.inf  # on the clock, for tests that each start the program afresh


def execute(launcher: Launcher, task: CodeTask, completion: str, limits: Limits) -> Attempt:
    """Stops at the first limit that is passed: an endless loop would only pass it again."""
    attempt, deadline = Attempt(), time.monotonic() + limits.total_seconds
    job = json.dumps({"completion": completion, "stub": task.stub}).encode()
    if sources := {number: test for number, test in enumerate(task.tests) if isinstance(test, str)}:
        _call_module(launcher, task, job, sources, limits, attempt)
    for number, test in enumerate(task.tests):
        if isinstance(test, StdioTest) and attempt.final is None:
            _record(attempt, number, _run_program(launcher, job, test, limits, attempt))
            if attempt.final is None and time.monotonic() > deadline:
                attempt.final = Finding(
                    verdict="time limit", detail=f"More than {limits.total_seconds:g} s in all."
                )
    return attempt


def _call_module(
    launcher: Launcher, task: CodeTask, job: bytes, sources: dict[int, str], limits: Limits, attempt: Attempt
) -> None:
    tests = {
        "tests": [*sources.values()],
        "setup": task.setup,
        "stub": task.stub,
        "reference": task.reference or "",
    }
    with (
        anonymous_file(job) as answer_job,
        anonymous_file(json.dumps(tests).encode()) as tests_job,
        anonymous_file() as report,
    ):
        answer_end, tests_end = socket.socketpair()
        with answer_end, tests_end:  # closed here at once, so that each process notices the other's end
            module = Process("module", answer_job.fileno(), channel=answer_end.fileno())
            checks = Process("tests", tests_job.fileno(), report=report.fileno(), channel=tests_end.fileno())
            launcher.start([module, checks], limits.cpu_seconds, limits.memory_mb)
        ending = launcher.wait(limits.cpu_seconds)
        findings = read_findings(report)
    by_test = [finding for finding in findings if not finding.final]
    for number, finding in zip(sources, by_test, strict=False):
        _record(attempt, number, finding)
    attempt.final = (
        limit_passed(ending, limits, attempt) or attempt.final or next((f for f in findings if f.final), None)
    )
    if attempt.final is None and len(by_test) < len(sources) and all(f.verdict == "passed" for f in by_test):
        # Not "unscored": an answer can crash the tests with a value that is nested deeply enough.
        attempt.final = Finding(verdict="error", detail="The tests ended before they were through.")


def _run_program(
    launcher: Launcher, job: bytes, test: StdioTest, limits: Limits, attempt: Attempt
) -> Finding:
    with (
        anonymous_file(job) as job_file,
        anonymous_file(test.input.replace("\r\n", "\n").encode(errors="replace")) as stdin,
        anonymous_file() as stdout,
        anonymous_file() as report,
    ):
        program = Process("program", job_file.fileno(), stdin.fileno(), stdout.fileno(), report.fileno())
        launcher.start([program], limits.cpu_seconds, limits.memory_mb)
        ending = launcher.wait(limits.cpu_seconds)
        confessed = read_findings(report)
        stdout.seek(0)
        lines = output_lines(stdout.read().decode(errors="replace"))
    if limit := limit_passed(ending, limits, attempt):
        return limit
    # This report comes from the answer's own process, so only a failure in it is believed.
    for finding in confessed:
        if finding.verdict in ("no code", "syntax error", "memory limit", "error"):
            return Finding(verdict=finding.verdict, detail=finding.detail, final=finding.verdict != "error")
    if ending.codes != [0]:
        return Finding(verdict="error", detail=f"The program ended with status {ending.codes[0]}")
    return Finding(
        verdict="passed" if same_output(lines, output_lines(test.output)) else "wrong answer",
        results={"standard output": frozenset([zlib.crc32("\n".join(lines).encode())])},
    )


def _record(attempt: Attempt, number: int, finding: Finding) -> None:
    attempt.findings[number] = finding
    if finding.final or finding.verdict in LIMITS:
        attempt.final = finding


def limit_passed(ending: Ending, limits: Limits, attempt: Attempt) -> Finding | None:
    attempt.seconds = max(attempt.seconds, ending.cpu + ending.asleep)
    if ending.cpu >= limits.cpu_seconds or -signal.SIGPROF in ending.codes:
        return Finding(verdict="time limit", detail=f"More than {limits.cpu_seconds:.2g} s of CPU time.")
    if ending.breach:
        return Finding.model_validate({"verdict": ending.breach[0], "detail": ending.breach[1]})
    if -signal.SIGKILL in ending.codes:  # which no sandboxed process can send
        raise SandboxFault("a process was killed from outside, perhaps because the machine ran out of memory")
    return None


def read_findings(report: IO[bytes]) -> list[Finding]:
    report.seek(0)
    findings = []
    for line in report:
        try:
            findings.append(Finding.model_validate_json(line))
        except ValidationError:
            break  # cut short by a kill
    return findings

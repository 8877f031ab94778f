"""`evaluator.reward`: the user's own function."""

import asyncio
import contextlib
import json
import re
import signal
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import psutil
import pytest

from common.bus.connection import connect
from common.bus.messages import (
    CodeTask,
    DraftOutcome,
    DraftQuery,
    GradeQuery,
    Grades,
    Group,
    Proposal,
    Question,
    Rewards,
    Rollout,
    Turn,
)
from common.config.evaluator import EvaluatorConfig
from common.errors import BadInput
from services.evaluator.scoring import Scorer

WAGGLE = Path(sys.executable).with_name("waggle")
DOC = Path(__file__).parents[2] / "docs" / "grading.md"
RIGHT, WRONG = "def add(a, b):\n    return a + b", "def add(a, b):\n    return a - b"
UNTESTED = CodeTask(id="u", prompt="Write add(a, b).", tests=())


@pytest.fixture
def scorer(grader, tmp_path):
    with contextlib.ExitStack() as stack:

        def start(body, head="def reward(task, answer, found):", **settings):
            (tmp_path / "mine.py").write_text(f"{head}\n{textwrap.indent(body, '    ')}\n")
            config = EvaluatorConfig(reward=f"{tmp_path}/mine.py:reward", **settings)
            scorer = stack.enter_context(contextlib.closing(Scorer(config, grader)))
            scorer.start()
            return scorer

        yield start


def values(rewards):
    return [reward.value for reward in rewards]


def test_the_documented_example_scores_both_kinds_of_task_for_every_run_served(broker, tmp_path, add_task):
    [example] = re.findall(r"```python\n(# my_reward\.py\n.*?)```", DOC.read_text(), re.DOTALL)
    [setting] = set(re.findall(r"--set (evaluator\.reward=\S+)", DOC.read_text()))
    (tmp_path / "my_reward.py").write_text(example)
    answers = RIGHT.ljust(100), RIGHT.ljust(2000), WRONG
    rollouts = tuple(Rollout(turns=(Turn(text=answer),)) for answer in answers)
    question = Question(id="q", prompt="2 + 2?", reference="4")
    calls = tuple(f"add({number}, 2)" for number in range(5))
    draft = DraftQuery(id="written/1", prompt="Write add(a, b), their sum.", reference=RIGHT, calls=calls)

    async def scenario(run):
        async with connect(broker.url, run) as bus:
            await bus.publish(
                Group(id=run, epoch=0, proposal=Proposal(id="p", task=add_task), rollouts=rollouts)
            )
            while not (deliveries := await bus.inbox(Rewards, "test").take(1)):
                assert evaluator.poll() is None
            query = GradeQuery(task=question, answers=("<answer>4</answer>".ljust(200), "<answer>5</answer>"))
            return deliveries[0].message, await bus.ask(query, Grades), await bus.ask(draft, DraftOutcome)

    command = [WAGGLE, "evaluator", "run", "--nats", broker.url, "--threads", "1", "--set", setting]
    with subprocess.Popen([*command, "--set", "other_runs=second"], cwd=tmp_path) as evaluator:
        try:
            for run in ("main", "second"):
                rewards, grades, outcome = asyncio.run(scenario(run))
                assert (rewards.id, values(rewards.rewards)) == (run, pytest.approx([0.95, 0.75, 0]))
                assert [each.verdict for each in rewards.rewards] == ["passed", "passed", "wrong answer"]
                assert values(grades.rewards) == pytest.approx([0.9, 0])
                assert "assert add(3, 2) == 5" in outcome.task.tests
        finally:
            evaluator.terminate()
    assert evaluator.returncode == 0


def test_it_gets_plain_data_and_what_it_prints_stays_off_standard_output(scorer, add_task, capfd):
    body = "import json, os\nprint(json.dumps([task, answer, found]))\nos.write(1, b'raw')\nreturn 0.5"
    [reward] = scorer(body).grade(add_task, [RIGHT])
    printed = capfd.readouterr()
    task, answer, found = json.loads(printed.err.splitlines()[0])
    assert (task["kind"], task["tests"], answer) == ("code", list(add_task.tests), RIGHT)
    assert found == {"reward": 1, "verdict": "passed", "passed": 3, "total": 3, "detail": ""}
    assert (reward.value, reward.verdict, printed.out) == (0.5, "passed", "")


def test_only_a_number_from_0_to_1_is_a_reward(scorer, add_task):
    good = {"0": 0, "True": 1, "__import__('fractions').Fraction(1, 4)": 0.25}
    bad = ["float('nan')", "float('inf')", "-0.1", "1.5", "10**400", "'0.5'", "[1]", "1j", "object()"]
    mine = scorer("return eval(answer)")  # of the lines above, and never of a model's text
    assert values(mine.grade(add_task, list(good))) == list(good.values())
    for reward in mine.grade(add_task, bad):
        assert (reward.value, reward.verdict) == (None, "unscored")
        assert "must return a number from 0 to 1" in reward.detail
    assert mine.grade(add_task, ["None"])[0].detail == "The reward function returned None."


@pytest.mark.parametrize(
    ("line", "detail"),
    [
        ("found['score']", "mine.py, line 3: KeyError: 'score'"),
        ("raise SystemExit(0)", "SystemExit"),
        ("input()", "EOFError"),
        ("import os; os._exit(3)", "process ended"),
    ],
)
def test_a_failure_leaves_that_answer_unscored_and_the_next_is_scored(scorer, add_task, line, detail):
    failed, right = scorer(f"if '-' in answer:\n    {line}\nreturn 0.5").grade(add_task, [WRONG, RIGHT])
    assert (failed.value, right.value) == (None, 0.5)
    assert detail in failed.detail


def test_a_function_that_always_hangs_is_soon_not_waited_for(scorer, add_task, monkeypatch):
    monkeypatch.setattr("services.evaluator.breaker.FIRST_REST_SECONDS", 120)
    rewards = scorer("while True: pass", function_seconds=0.05).grade(add_task, list("abcde"))
    assert values(rewards) == [None] * 5
    assert [each.detail[:9] for each in rewards] == ["The rewar"] * 3 + ["Not tried"] * 2
    assert "took more than 0.05 seconds" in rewards[0].detail


@pytest.mark.parametrize(
    ("head", "sentence"),
    [
        ("def rewards(task, answer, found):", "Did you mean rewards"),
        ("def reward(answer):", "must take three arguments"),
        ("async def reward(task, answer, found):", "without `async`"),
        ("def reward(task, answer, found)", "line 1: SyntaxError"),
    ],
)
def test_a_function_that_cannot_be_called_fails_at_the_start(scorer, head, sentence):
    with pytest.raises(BadInput, match=sentence):
        scorer("return 1", head)


def test_it_touches_neither_held_out_tests_nor_a_fault_of_the_grader(scorer, add_task):
    mine = scorer("return 0.5")
    assert values(mine.grade(add_task.model_copy(update={"split": "test"}), [RIGHT])) == [1]
    assert values(mine.grade(add_task.model_copy(update={"tests": ("assert add(",)}), [RIGHT])) == [None]


def test_it_alone_scores_a_task_without_tests(scorer):
    mine = scorer("assert found['reward'] is None\nreturn 1 if '+' in answer else 0.9")
    rewards = mine.grade(UNTESTED, [RIGHT, WRONG])
    assert [(each.value, each.verdict) for each in rewards] == [(1, "passed"), (0.9, "wrong answer")]
    assert mine.fitness(UNTESTED).fit


def test_it_can_lower_a_peers_reward_but_not_raise_one(scorer, grader, add_task):
    mine, answers = scorer("return 0.5"), [RIGHT, WRONG]
    assert values(mine.review(add_task, answers, grader.grade(add_task, answers))) == [0.5, 0]
    assert values(mine.grade_on_proposal(add_task, answers)) == [0.5, 0.5]


def test_a_stuck_function_does_not_outlive_a_killed_command(tmp_path):
    body = "import os, time\nopen('pid', 'w').write(f'{os.getpid()}\\n')\ntime.sleep(600)"
    (tmp_path / "mine.py").write_text(f"def reward(task, answer, found):\n{textwrap.indent(body, '    ')}")
    (tmp_path / "tasks.jsonl").write_text(json.dumps({"id": "t", "prompt": "Add.", "tests": ["assert f()"]}))
    (tmp_path / "answers.jsonl").write_text(json.dumps({"task_id": "t", "completion": RIGHT}))
    command = [WAGGLE, "grade", "--tasks", "tasks.jsonl", "--answers", "answers.jsonl", "--threads", "1"]
    command += ["--set", "evaluator.reward=mine.py:reward", "--set", "evaluator.function_seconds=600"]
    with subprocess.Popen(command, cwd=tmp_path) as grading:
        while not ((tmp_path / "pid").exists() and (pid := (tmp_path / "pid").read_text()).endswith("\n")):
            assert grading.poll() is None
            time.sleep(0.02)
        function = psutil.Process(int(pid))
        grading.send_signal(signal.SIGKILL)
    with contextlib.suppress(psutil.NoSuchProcess):
        while function.status() != psutil.STATUS_ZOMBIE:
            time.sleep(0.05)


def test_a_question_without_an_answer_is_fit_and_scored_by_the_function_alone(scorer):
    rhymes = scorer("return float(answer.endswith('at'))")
    question = Question(id="q", prompt="What rhymes with cat?")
    assert rhymes.fitness(question).fit
    assert values(rhymes.grade(question, ["hat", "dog"])) == [1, 0]


def test_on_a_peers_task_a_slow_function_is_not_called_for_every_answer(scorer, add_task):
    slow = scorer("import time; time.sleep(2.1); return 1")
    assert values(slow.grade_on_proposal(add_task, [RIGHT, WRONG]))[:2] == [1, None]

"""A model's draft becomes a task, or is refused, in the real sandbox."""

import pytest

from common.bus.messages import DraftQuery
from services.evaluator.drafts import check_draft
from services.evaluator.isolation import Isolation

NUMBERS = ("1", "2", "3", "4", "5")
WORDS = ("['ant', 'bee', 'cow']", "['dog']", "['eel', 'fox']", "['gnu', 'hen', 'owl']")


def check(grader, body, arguments=NUMBERS, prompt="Write `f(x)`.", before=""):
    reference = f"{before}\ndef f(x):\n    {body}"
    calls = tuple(f"f({each})" for each in arguments)
    return check_draft(grader, DraftQuery(id="written/1", prompt=prompt, reference=reference, calls=calls))


def test_expected_values_come_from_the_reference_and_failing_calls_are_dropped(grader):
    task = check(grader, "return 12 // x", ["1", "0", "2", "2", "'a'", "x=3", "5"]).task
    assert task.tests == ("assert f(1) == 12", "assert f(2) == 6", "assert f(x=3) == 4", "assert f(5) == 2")
    assert (task.id, task.shown, task.split) == ("written/1", 1, "train")
    answers = ["def f(x):\n    return int(12 / x)", "def f(x):\n    return 12", ""]
    assert [reward.value for reward in grader.grade(task, answers)] == [1, 0, 0]


@pytest.mark.parametrize(
    ("body", "arguments", "first"),
    [
        ("return {x}, -x / 4, None", NUMBERS, "({1}, -0.25, None)"),
        ("return 'é\\n\"' * x + ' in: '", NUMBERS, "'é\\n\" in: '"),
        ("import collections; return collections.Counter('a' * x)", NUMBERS, "{'a': 1}"),
        ("return sorted(set(x) - {'bee'})[::-1]", WORDS, "['cow', 'ant']"),
        ("return set(x) & {'ant', 'dog'}", WORDS, "{'ant'}"),
        ("seen = {0}; also = seen; also.add(x); return sum(seen) * 2", NUMBERS, "2"),
        ("x.append('z'); return x", WORDS, "['ant', 'bee', 'cow', 'z']"),
    ],
)
def test_plain_results_become_literals(grader, body, arguments, first):
    outcome = check(grader, body, arguments)
    assert outcome.task, outcome
    assert outcome.task.tests[0] == f"assert f({arguments[0]}) == {first}"


@pytest.mark.parametrize(
    ("body", "arguments", "flaw"),
    [
        ("return x +", NUMBERS, "syntax error"),
        ("return " + "1+" * 2000 + "x", NUMBERS, "syntax error"),
        ("return " + "1-" * 250 + "x", NUMBERS, "syntax error"),
        ("import random; return random.randint(0, 99 * x)", NUMBERS, "not deterministic"),
        ("from time import time; return int(time() / 1e6) + x", NUMBERS, "not deterministic"),
        ("import datetime; return datetime.date.today().year - x", NUMBERS, "not deterministic"),
        ("return sorted(x, key=hash)", WORDS, "not deterministic"),
        ("return list(set(x))", WORDS, "not deterministic"),
        ("return {word for word in x}.pop()", WORDS, "not deterministic"),
        ("return max(set(x), key=len)", WORDS, "not deterministic"),
        ("f.calls = getattr(f, 'calls', 0) + 1; return x * 2 + f.calls", NUMBERS, "not deterministic"),
        ("import os; return len(os.sep) + x", NUMBERS, "not self-contained"),
        ("return iter([x])", NUMBERS, "results not literals"),
        ("return float('nan') * x", NUMBERS, "results not literals"),
        ("return 'a' * 300 * x", NUMBERS, "results not literals"),
        ("return y", NUMBERS, "calls fail"),
        ("raise SystemExit(0)", NUMBERS, "calls fail"),
        ("raise ValueError('result 1:%d' % x)", NUMBERS, "not deterministic"),
        ("return [0] * 10**10", NUMBERS, "too slow"),
        ("return x * 2", ("1", "2", "3", "3"), "too few inputs"),
        ("return x * 2", ("len('a')", "y", "*[1]", "1), f(2", "..."), "too few inputs"),
        ("return 7", NUMBERS, "constant answer passes"),
        ("print(x)", NUMBERS, "constant answer passes"),
        ("return 1 + x * 1e-9", NUMBERS, "constant answer passes"),
        ("return abs(x)", NUMBERS, "returns its input"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
def test_a_faulty_reference_is_refused_with_its_flaw(grader, body, arguments, flaw):
    outcome = check(grader, body, arguments)
    assert (outcome.task, outcome.flaw) == (None, flaw)


def test_an_endless_reference_is_given_up_on(grader):
    assert check(grader, "while x: pass").flaw == "too slow"


def test_the_only_test_with_another_result_stays_hidden(grader):
    task = check(grader, "return x == 1").task
    assert task.tests[:2] == ("assert f(2) == False", "assert f(1) == True")


def test_a_call_that_the_statement_quotes_is_no_hidden_test(grader):
    task = check(grader, "return x * x", prompt="Write `f(x)`, the square: f( 3 ) is 9.").task
    assert len(task.tests) == 4
    assert "assert f(3) == 9" not in task.tests


@pytest.mark.parametrize(
    ("prompt", "flaw"),
    [
        ("Write a function that sums the squares, f or so.", "function not named"),
        ("Write `g(x)`.", "function not named"),
        ("Write `f(x)`: sum(i*i for i in range( x ))", "solution in statement"),
        ("Write this:\ndef f(x):\n    return x", "solution in statement"),
        ("Write `f(x)`. " * 200, "statement too long"),
        ("Write a function called f that sums `i * i` for the numbers in `range(x)`.", ""),
    ],
    ids=range(6),
)
def test_a_statement_names_its_function_and_keeps_the_solution(grader, prompt, flaw):
    assert check(grader, "return sum(i * i for i in range(x))", prompt=prompt).flaw == flaw


def test_no_draft_runs_where_the_sandbox_is_incomplete(grader, monkeypatch):
    monkeypatch.setattr(Isolation, "complete", False)
    outcome = check(grader, "return x * 2")
    assert outcome.flaw == "unchecked"
    assert "not run here" in outcome.detail

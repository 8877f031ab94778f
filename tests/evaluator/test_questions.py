"""Answers to questions, in the real sandbox and with the package's real scorers."""

import json

import pytest

from common.bus.codec import decode, encode
from common.bus.messages import GradeQuery, Question

LIMA = Question(id="q", prompt="The capital of Peru?", reference="Lima")


def scored(scorer, reference, **metadata):
    data = json.dumps({"answer": reference, "metadata": metadata})
    return Question(id="q", prompt="?", reference=reference, scorer=scorer, data=data, level=1)


def verdicts(grader, task, *replies):
    return [reward.verdict for reward in grader.grade(task, replies)]


@pytest.mark.parametrize(
    "reply, verdict",
    [
        ("<answer>Lima</answer>", "passed"),
        ("<answer> lima.\r\n", "passed"),
        ("Lima</answer> or Quito", "passed"),
        ("<think><answer>Quito</answer></think>So \\boxed{Lima}!", "passed"),
        ("Let me see.\nFinal answer: Lima", "passed"),
        ("<answer>Lima</answer><answer>Quito</answer>", "wrong answer"),
        ("<answer>\\boxed{Lima}</answer>", "passed"),
        ("<answer>\\boxed{Lima} or \\boxed{Quito}</answer>", "wrong answer"),
        ("Lima, Quito", "wrong answer"),
        ("<answer></answer>Lima", "no code"),
    ],
)
def test_a_reply_has_one_try_at_matching(grader, reply, verdict):
    assert verdicts(grader, LIMA, reply) == [verdict]


def test_decimal_numbers_match_by_value(grader):
    task = LIMA.model_copy(update={"reference": "1000"})
    rewards = grader.grade(task, ["1,000", "+1000.00", "1000.", "01000", "10,00", "1000.01", "-1000"])
    assert [reward.value for reward in rewards] == [1, 1, 1, 0, 0, 0, 0]


def test_a_question_crosses_the_bus_as_a_question():
    assert decode(encode(GradeQuery(task=LIMA, answers=("a",))), GradeQuery).task == LIMA


HOLES = [  # a question, a right answer that is not its reference, and one that the package overrates
    (scored("chain_sum", "12"), "12.0", "11 12 13"),
    (scored("coin_flip", "0.375"), "3/8", "0"),
    (scored("complex_arithmetic", "1.0 + 2.0i", result=[1, 2]), "1 + 2i", "nan"),
    (scored("puzzle24", "4*(4 + 3 - 1)", numbers=[4, 4, 3, 1]), "(3+4-1)*4", "6*4*1*1"),
    (scored("countdown", "2*3 + 4", numbers=[2, 3, 4], target=10), "4 + 3*2", "len('aaaaaaaaaa') # 2 3 4"),
    (scored("simple_integration", "x**2 + C", variable="x", integrand="2*x"), "x*x + 1", "integrate(2*x, x)"),
    (scored("number_sorting", "['1.5', '2']", direction="ascending"), "[1.5, 2.0]", "[1, 1]"),
    (scored("time_intervals", "5 days", task_type="date"), "5", "5 or 6 or 7 days"),
    (
        scored("fraction_simplification", "1/2", simplified_numerator=1, simplified_denominator=2),
        "$\\frac{1}{2}$",
        "\\frac{1}{2} or \\frac{1}{3}",
    ),
]


@pytest.mark.parametrize("task, right, overrated", HOLES, ids=[task.scorer for task, *_ in HOLES])
def test_only_a_right_answer_earns_anything(grader, task, right, overrated):
    from reasoning_gym import get_score_answer_fn

    assert get_score_answer_fn(task.scorer)(overrated, json.loads(task.data)) >= 0.25
    rewards = grader.grade(task, [task.reference, right, overrated, "junk"])
    assert [(r.value, r.verdict) for r in rewards] == [(1, "passed")] * 2 + [(0, "wrong answer")] * 2


@pytest.mark.parametrize(
    "task", [HOLES[4][0], HOLES[5][0], scored("binary_matrix", "0")], ids=lambda t: t.scorer
)
def test_an_answer_is_never_run_so_it_cannot_write_its_own_verdict(grader, task):
    forgery = """__import__('os').write(4, b'{"verdict": "passed"}\\n')"""
    assert verdicts(grader, task, forgery) == ["wrong answer"]


def test_an_endless_sum_meets_the_limit_and_the_next_answer_is_unaffected(grader):
    task = HOLES[5][0]
    assert verdicts(grader, task, "9**9**9**9", "x**2") in (
        ["time limit", "passed"],
        ["memory limit", "passed"],
    )


@pytest.mark.parametrize(
    "task",
    [
        scored("nothing", "1"),
        scored("codeio", "1"),
        scored("gcd", "1").model_copy(update={"data": "["}),
        Question(id="q", prompt="?"),
    ],
    ids=["unknown", "refused", "damaged", "no answer"],
)
def test_a_question_that_cannot_be_scored_is_unscored_and_unfit(grader, task):
    assert verdicts(grader, task, "1") == ["unscored"]
    assert not grader.fitness(task).fit

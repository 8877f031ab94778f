import hashlib
import json
import warnings

import pytest

from common.config.evaluator import EvaluatorConfig
from services.evaluator.grader import Grader
from services.proposer.composed.guard import Guard
from services.proposer.composed.moves import built_in_moves
from services.proposer.sources import is_public, load_tasks
from tests.proposer.test_families import cases_of, define, name_of, passes

DIGEST = "f769e6692a42fc5a63c3608ebc555df919978480f2ac9c1c5cd46158c837a3ee"


@pytest.fixture(scope="module")
def tasks():
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        return load_tasks("composed")


def test_every_node_makes_the_same_tasks(tasks):
    # Peers know a task by its text, so a change makes older nodes' tasks strangers to newer ones.
    content = json.dumps([[task.prompt, task.tests] for task in tasks])
    assert hashlib.sha256(content.encode()).hexdigest() == DIGEST
    assert is_public("composed")


def test_each_is_a_train_task_that_its_reference_passes_and_no_constant_does(tasks):
    for task in tasks:
        cases = cases_of(task)
        assert task.split == "train" and f"`{name_of(task)}(" in task.prompt and "$" not in task.prompt
        assert passes(define(task.reference), cases), task.id
        assert len({repr(expected) for _, expected in cases[task.shown :]}) > 1, task.id
    with Grader(EvaluatorConfig(), workers=1) as grader:
        assert all(grader.fitness(task).fit for task in tasks[::150])


def test_no_reference_solves_a_held_out_task(tasks):
    functions = [define(task.reference) for task in tasks]
    for task in load_tasks("builtin"):
        if task.split != "train":
            cases = cases_of(task)
            assert not any(passes(function, cases) for function in functions), task.id


@pytest.mark.parametrize(
    ("steps", "is_allowed"),
    [
        ("maximum square", False),  # a validation family
        ("odds maximum square", False),
        ("maximum square double", False),
        ("evens total more", False),  # with a constant that the family does not have
        ("odds total more", True),
        ("odds maximum", True),
    ],
)
def test_a_held_out_family_is_refused_also_as_a_stretch_of_steps(steps, is_allowed):
    moves = {move.name: move for move in built_in_moves() if move.takes.startswith("number")}
    chain = [(moves[name], 7 if moves[name].k else None) for name in steps.split()]
    assert Guard().allows(chain) is is_allowed

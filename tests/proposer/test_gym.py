import hashlib
import math
import re

import pytest

from common.config.evaluator import EvaluatorConfig
from common.config.layers import load_config
from common.errors import BadInput
from common.gym.generators import DEFAULT
from services.evaluator.grader import Grader
from services.proposer.sources import is_public, load_tasks


@pytest.fixture(scope="module")
def tasks():
    return load_tasks(load_config(["reasoning-gym"]).proposer.tasks)


def test_the_recipe_has_every_split_of_every_family_and_no_question_twice(tasks):
    splits = ("train", "validation", "test")
    assert {(t.family, t.split) for t in tasks} == {(name, split) for name in DEFAULT for split in splits}
    assert len({task.prompt.lower() for task in tasks}) == len({task.id for task in tasks}) == len(tasks)
    assert is_public("reasoning-gym")


def test_no_one_answer_solves_much_of_a_family(tasks):
    answers = [task.reference for task in tasks if task.family == "gcd"]
    assert answers.count("1") < 0.35 * len(answers)  # over half, as the package draws them


def test_a_generators_questions_are_the_same_in_any_company_and_hash_order(tasks, monkeypatch):
    monkeypatch.setenv("PYTHONHASHSEED", "123")
    again = load_tasks("reasoning-gym: Leg-Counting, gcd,")
    assert again == [task for task in tasks if task.family in ("gcd", "leg_counting")]


def test_a_questions_split_is_the_documented_hash_of_its_text(tasks):
    for task in tasks[::50]:
        text = hashlib.sha256(" ".join(task.prompt.lower().split()).encode()).hexdigest()
        tenth = hashlib.sha256(text.encode()).digest()
        assert task.split == {0: "test", 1: "validation"}.get(
            int.from_bytes(tenth, "big") * 10 >> 256, "train"
        )


def test_levels_grow_harder_and_right_answers_pass_also_from_a_file(tasks, tmp_path):
    numbers = {t: [*map(int, re.findall(r"\d+", t.prompt))] for t in tasks if t.family == "gcd"}
    largest = [max(max(ns) for t, ns in numbers.items() if t.level == level) for level in (1, 2, 3)]
    assert largest == sorted(set(largest))
    chosen = [*{task.family: task for task in tasks}.values()]
    (tmp_path / "shown.jsonl").write_text("\n".join(task.model_dump_json() for task in chosen))
    assert load_tasks(str(tmp_path / "shown.jsonl")) == chosen
    with Grader(EvaluatorConfig(), workers=1) as grader:
        assert all(grader.fitness(task).fit for task in chosen)
        task, given = next(iter(numbers.items()))
        answer = math.gcd(*given)
        assert [r.value for r in grader.grade(task, [f"{answer}", f"{answer + 1}"])] == [1, 0]


@pytest.mark.parametrize(
    "names, words",
    [("gdc,chain_summ", "Did you mean chain_sum"), ("", "names no generator"), ("codeio", "sandbox")],
)
def test_a_generator_that_cannot_be_used_is_explained(names, words):
    with pytest.raises(BadInput, match=words):
        load_tasks(f"reasoning-gym:{names}")


def test_a_missing_extra_is_one_line_on_how_to_install_it(monkeypatch):
    monkeypatch.setattr("common.config.gym.find_spec", lambda name: None)
    with pytest.raises(BadInput, match=r"^[^\n]*sh setup\.sh reasoning-gym[^\n]*$"):
        load_tasks("reasoning-gym")

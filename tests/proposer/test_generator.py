"""A user's function as a source of tasks, and questions in task files."""

import json
import re
import sys
import textwrap
from pathlib import Path

import pytest

from common.config.evaluator import EvaluatorConfig
from common.config.layers import load_config
from common.errors import BadInput
from common.extensions import load_function
from services.evaluator.grader import Grader
from services.proposer.sources import is_public, load_tasks

DOC = Path(__file__).parents[2] / "docs/extending.md"


@pytest.fixture
def source(tmp_path):
    def write(code):
        (tmp_path / "my_tasks.py").write_text(textwrap.dedent(code))
        return f"{tmp_path}/my_tasks.py:generate"

    return write


def test_the_documented_example_makes_tasks_that_can_be_trained_on(source):
    tasks = load_tasks(source(re.search(r"```python\n(.*?)```", DOC.read_text(), re.DOTALL)[1]))
    assert {task.split for task in tasks} == {"train", "validation", "test"}
    question, code = tasks[0], tasks[-1]
    total = sum(map(int, re.findall(r"\d+", question.prompt)))
    with Grader(EvaluatorConfig(), workers=1) as grader:
        assert [r.value for r in grader.grade(question, [f"<answer>{total}</answer>", "1"])] == [1, 0]
        assert [r.value for r in grader.grade(code, ["def scale(x): return 49 * x", "scale = abs"])] == [1, 0]
        assert grader.fitness(question).fit and grader.fitness(code).fit


def test_shared_chance_and_the_order_of_sets_are_the_same_at_each_load(source):
    name = source("""
        import random, numpy
        def generate():
            return [{"prompt": f"{w} {random.random()}", "answer": numpy.random.randint(99, size=1)[0]}
                    for w in set("abcdefghijklmnop")]
    """)
    assert load_tasks(name) == load_tasks(name)


def test_a_prompt_keeps_its_split_though_ids_and_order_are_left_to_chance(source):
    name = source("""
        import random, uuid
        def generate():
            numbers = random.Random().sample(range(100), 100) * 2
            return [{"id": uuid.uuid4().hex, "prompt": f"Return {n}.", "tests": [f"assert f() == {n}"]}
                    for n in numbers]
    """)
    pairs = {(task.prompt, task.split) for _ in range(2) for task in load_tasks(name)}
    assert len(pairs) == 100 and len({split for _, split in pairs}) == 3


@pytest.mark.parametrize(
    "code",
    [
        "import itertools\ndef generate(): return ({'prompt': n, 'answer': n} for n in itertools.count())",
        "def generate(seed): return {'prompt': seed, 'answer': seed}",
    ],
)
def test_an_endless_function_gives_its_first_ten_thousand_tasks(source, code):
    assert [task.reference for task in load_tasks(source(code))] == [str(n) for n in range(10_000)]


def test_it_may_print_and_use_files_beside_it_even_a_common_py(source, tmp_path, capfd):
    (tmp_path / "common.py").write_text("WORD = open('word.txt').read()")
    (tmp_path / "word.txt").write_text("Lima")
    [task] = load_tasks(
        source("""
        import os
        def generate():
            from common import WORD
            print("chatter"); os.write(1, b"more")
            return [{"prompt": "Capital of Peru?", "answer": WORD}] * 3
    """)
    )
    printed = capfd.readouterr()
    assert (task.reference, printed.out) == ("Lima", "") and "chatter\nmore" in printed.err


def test_a_function_loaded_in_our_process_gets_its_own_common_and_leaves_ours(source, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    ours = sys.modules["common"]
    (tmp_path / "common.py").write_text("N = 7")
    assert load_function(source("import common\ndef generate(): return common.N"), "key")() == 7
    assert sys.modules["common"] is ours


@pytest.mark.parametrize(
    "code, words",
    [
        (
            "def generate():\n yield {'prompt': 'a', 'answer': 1}\n 1 / 0",
            "my_tasks.py, line 3: ZeroDivisionError",
        ),
        ("def generate(:", "line 1: SyntaxError"),
        ("def generated(): pass", "Did you mean generated"),
        ("def generate(): pass", "returned None"),
        ("def generate(seed, /): pass", "returned None"),
        ("async def generate(): pass", "plain function"),
        ("def generate(count): pass", "needs `count`"),
        ("def generate(): return [{'prompt': {1}}]", "task 1 is not plain data"),
        ("def generate(): return ['a']", "task 1: expected a dict"),
        ("import os\ndef generate(): os._exit(0)", "exited with status 0 before it was done"),
    ],
)
def test_a_faulty_function_is_explained(source, code, words):
    with pytest.raises(BadInput, match=words):
        load_tasks(source(code))


def test_a_functions_tasks_are_private_until_shared_and_its_path_is_absolute(source, tmp_path, monkeypatch):
    source("")
    monkeypatch.chdir(tmp_path)
    config = load_config(tasks="my_tasks.py:generate", share_tasks=True)
    assert (
        config.swarm.shared_sources
        == (config.proposer.tasks,)
        == (f"{tmp_path.resolve()}/my_tasks.py:generate",)
    )
    assert not is_public(config.proposer.tasks)


def test_a_table_holds_questions_code_and_tasks_without_tests(tmp_path):
    path = tmp_path / "tasks.csv"
    path.write_text(
        'id;prompt;answer;tests\n;Zero?;0;\nb;Write f.;;assert f()\nc;Write g.;;\nd;Sum?;"1+1\n#### 2";\n'
    )
    tasks = load_tasks(str(path))
    assert [(t.kind, t.reference) for t in tasks] == [
        ("question", "0"),
        ("code", None),
        ("code", None),
        ("question", "2"),
    ]
    assert tasks[2].tests == ()
    shown = tmp_path / "shown.jsonl"
    shown.write_text("\n".join(task.model_dump_json() for task in tasks))
    assert load_tasks(str(shown)) == tasks


@pytest.mark.parametrize(
    "row, words",
    [
        ({"question": "Why?", "answer": ""}, "`answer` is empty"),
        ({"question": "Why?", "answer": ["a", "b"]}, "must be text"),
        ({"id": 1, "prompt": "Write f.", "checks": ["assert f()"]}, "there is no `tests`"),
        ({"id": 1, "prompt": "Write f.", "answer": "def f(): pass", "test": "f()"}, "there is no `tests`"),
    ],
)
def test_a_row_that_only_seems_to_need_no_check_is_refused(tmp_path, row, words):
    (tmp_path / "tasks.jsonl").write_text(json.dumps(row))
    with pytest.raises(BadInput, match=words):
        load_tasks(str(tmp_path / "tasks.jsonl"))


def test_a_very_small_or_large_number_is_spelt_out_as_a_reply_would(tmp_path):
    (tmp_path / "tasks.jsonl").write_text(
        '{"prompt": "a", "answer": 0.00001}\n{"prompt": "b", "answer": 1e20}'
    )
    assert [task.reference for task in load_tasks(str(tmp_path / "tasks.jsonl"))] == [
        "0.00001",
        "1" + "0" * 20,
    ]

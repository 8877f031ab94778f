import pytest

from common.bus.messages import CodeTask, Question, StdioTest
from services.proposer.families import builtin_tasks
from services.proposer.recognition import Catalogue
from services.proposer.sources import is_public, load_tasks

TRAIN = CodeTask(
    id="1", prompt="Write f, which doubles a number.", tests=("assert f(2) == 4",), reference="r"
)
HELD = CodeTask(
    id="2",
    prompt="Write a function to count the vowels that stand at odd places in a word.",
    tests=('assert odd("area") == 1', 'assert odd("") == 0', 'assert odd("queue") == 2'),
    split="validation",
)
CONTEST = CodeTask(id="3", prompt="Sum them up.", tests=(StdioTest(input="1 2", output="3"),), split="test")
CATALOGUE = Catalogue([TRAIN, HELD, CONTEST])


def sent(task, **changes):
    return task.model_copy(update={"id": "theirs", "split": "train", "reference": None} | changes)


def test_our_task_is_known_by_its_text_whatever_tests_come_with_it():
    found = CATALOGUE.recognise(sent(TRAIN, prompt=" write f,\r\nwhich doubles a number.", tests=("pass",)))
    assert (found.task, found.proposed, found.held_out) == (TRAIN, True, False)


def test_an_id_alone_proves_nothing():
    found = CATALOGUE.recognise(sent(TRAIN, id="1", prompt="Write f, which halves a number."))
    assert (found.task, found.held_out) == (None, False)


@pytest.mark.parametrize(
    "task",
    [
        sent(HELD),
        sent(HELD, tests=("assert g(1)",)),
        sent(HELD, prompt=f"Hello!\n{HELD.prompt.upper()} Thanks.", tests=("assert g(1)",)),
        sent(HELD, prompt="Do it.", stub=f'def g(w):\n    """{HELD.prompt}"""', tests=("assert g(1)",)),
        sent(HELD, prompt="Count some letters."),
        sent(HELD, prompt="Count.", tests=("def test():\n assert g('area')==1\n assert g('queue')==2",)),
        sent(CONTEST, prompt="Add the numbers."),
        sent(HELD, prompt="Solve.", tests=(f"# {HELD.prompt}\nassert g(1)",)),
        sent(HELD, prompt="Solve.", tests=tuple(f"{test}, 'wrong'  # a" for test in HELD.tests)),
    ],
    ids=range(9),
)
def test_a_held_out_task_is_known_in_disguise(task):
    found = CATALOGUE.recognise(task)
    assert found.held_out and found.task is None


def test_where_splits_share_a_prompt_only_the_very_tests_show_the_training_task():
    twin = TRAIN.model_copy(update={"id": "9", "split": "test", "tests": ("assert f(5) == 10",)})
    catalogue = Catalogue([TRAIN, twin])
    assert catalogue.recognise(sent(TRAIN)).task == TRAIN
    assert catalogue.recognise(sent(twin)).held_out
    assert catalogue.recognise(sent(TRAIN, tests=("assert f(0) == 0",))).held_out
    assert Catalogue([TRAIN, sent(TRAIN, split="test")]).recognise(sent(TRAIN)).held_out


def test_built_in_tasks_are_known_to_a_node_that_trains_on_others():
    catalogue = Catalogue([TRAIN], tasks := builtin_tasks())
    for task in tasks[::3]:
        found = catalogue.recognise(sent(task))
        if task.split == "train":
            assert (found.task.tests, found.proposed) == (task.tests, False)
        else:
            assert found.held_out and catalogue.recognise(sent(task, prompt="Do it.")).held_out


def test_every_held_out_task_of_mbpp_is_known_with_words_added(mbpp_path):
    catalogue = Catalogue(tasks := load_tasks(str(mbpp_path)))
    for task in (task for task in tasks if task.split != "train"):
        assert catalogue.recognise(sent(task, prompt=f"{task.prompt}\nBe quick.", tests=("pass",))).held_out


def test_only_sources_that_everybody_has_are_public(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert all(map(is_public, ["builtin", "google-research-datasets/mbpp:full", "deepmind/code_contests"]))
    (tmp_path / "deepmind" / "code_contests").mkdir(parents=True)
    assert not any(map(is_public, ["tasks.jsonl", "my-firm/tasks", "deepmind/code_contests"]))


def test_a_short_held_out_question_does_not_claim_code_that_has_its_numbers():
    catalogue = Catalogue([Question(id="q", prompt="1 + 2 + 3 =", reference="6", split="test")])
    code = CodeTask(id="c", prompt="Sum a list.", tests=("assert total([1, 2, 3]) == 6",))
    assert not catalogue.recognise(code).held_out
    assert catalogue.recognise(Question(id="theirs", prompt="1 + 2 + 3 =")).held_out

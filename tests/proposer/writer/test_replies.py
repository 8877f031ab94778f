"""What a model is asked, and how its reply is read."""

import ast
import contextlib
import random

import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st

from common.bus.messages import CodeTask, Question, StdioTest
from common.config.writer import WriterConfig
from services.proposer.writer import examples
from services.proposer.writer.frontier import Frontier
from services.proposer.writer.inputs import topped_up
from services.proposer.writer.replies import Draft, Malformed, is_whole, read_reply
from services.proposer.writer.requests import as_reply, make_request

SAID = "Write a function `twice(xs)` that returns `xs` two times over."
CODE = "def twice(xs):\n    return xs * 2"
CALLS = "print(twice([1]))\nprint(twice('a)'))"
PLAIN = f"{SAID}\n```python\n{CODE}\n\n{CALLS}\n```"
REPLIES = {
    "plain": PLAIN,
    "windows": "\ufeff" + PLAIN.replace("\n", "\r\n"),
    "preamble": f"Sure! Here's a new exercise:\n\n{PLAIN}\n\nThis works because lists repeat.",
    "preamble on its line": f"Here is an exercise: {PLAIN}",
    "reasoning": f"<think>\n```python\ndef no(x):\n    return 1\n```\n</think>\n{PLAIN}",
    "headings": f"### Exercise 1: Echo\n\n**Statement:**\n{SAID}\n\n### Solution\n```Python\n{CODE}\n```\n"
    "### Inputs\n1. `twice([1])` gives `[1, 1]`\n2. `twice('a)')`",
    "labels": f"**Task**: {SAID}\n\nHere is the solution:\n```py\n{CODE}\n```\nCalls:\n```\n{CALLS}\n```",
    "signature first": f"{SAID}\n```python\ndef twice(xs):\n    pass\n```\n```python\n{CODE}\n{CALLS}\n```",
    "own example": PLAIN.replace("over.", "over. For example, twice([2]) is [4]."),
    "asserts": f"{SAID}\n```\n{CODE}\nassert twice([1]) == [9]\nassert twice(\"a)\") == 'no'\n```",
    "variables": f"{SAID}\n```python\n{CODE}\nxs = [1]\nr = twice(xs)\n"
    "xs = 'a)'  # text\nprint(twice(xs))\n```",
    "main block": f"{SAID}\n```python\nimport os\n{CODE}\nif __name__ == '__main__':\n"
    "    print(twice([1]), twice(os.sep), twice('a)'))\n```",
    "interpreter": f"{SAID}\n```python\n{CODE}\n\n>>> twice([1])\n[1, 1]\n>>> twice('a)')\n```",
    "cut short": f"{SAID}\n```python\n{CODE}\n{CALLS}\nprint(twice([3,",
    "no fence": f"{SAID}\n\n{CODE}\n\n{CALLS}\n\nHope that helps!",
    "indented": SAID + PLAIN.removeprefix(SAID).replace("\n", "\n   "),
    "fence on the line": PLAIN.replace("\n```python", " ```python"),
    "docstring": PLAIN.replace("):\n", '):\n    """Twice."""\n    # repeat\n'),
}
SECRET = CodeTask(
    id="s", prompt="The secret sauce.", tests=("assert s(1) == 2",), reference="def s(x):\n    return x + 1"
)
SERVER = {"url": "http://127.0.0.1:1", "model": "m"}  # never called


@pytest.mark.parametrize("name", REPLIES)
def test_a_reply_reads_the_same_however_it_is_dressed(name):
    assert read_reply(REPLIES[name]) == Draft(SAID, CODE, ("twice([1])", "twice('a)')"))


def test_the_reference_keeps_what_it_needs_and_gains_a_forgotten_import():
    needed = "BASE = 2\ndef root(x):\n    return math.sqrt(x)\ndef f(x):\n    return root(x) + BASE"
    draft = read_reply(f"Write `f(x)`.\n```python\n{needed}\nx = 4\nprint(f(x), root(9))\n```")
    assert (draft.reference, draft.calls) == (f"import math\n{needed}", ("f(4)",))


def test_a_docstring_stands_in_for_a_missing_statement():
    draft = read_reply('```python\ndef f(x):\n    """Return x squared."""\n    return x * x\nf(3)\n```')
    assert draft.statement == "Write a function `f(x)`. Return x squared."


@pytest.mark.parametrize(
    ("reply", "lack"),
    [
        ("", "no reference"),
        (f"<think>{PLAIN}", "no reference"),
        (PLAIN.removeprefix(SAID), "no statement"),
        (PLAIN.replace(CALLS, ""), "too few inputs"),
        (PLAIN.replace("    return", "    xs = xs + []\n    return ("), "syntax error"),
    ],
    ids=range(5),
)
def test_a_malformed_reply_says_what_it_lacks(reply, lack):
    with pytest.raises(Malformed, match=lack):
        read_reply(reply)


PIECES = [
    *PLAIN.split("\n"),
    "\n",
    "\n",
    "```",
    "(",
    "\0",
    "\ud800",
    "x = ",
    "twice(",
    "1e999",
    "{[]}",
    ")",
    " ",
]


@seed(0)
@settings(max_examples=150, database=None)
@given(st.lists(st.sampled_from(PIECES), max_size=8), st.integers(0, len(PLAIN)))
def test_no_reply_breaks_the_reader(noise, place):
    with contextlib.suppress(Malformed):
        draft = read_reply(PLAIN[:place] + "".join(noise) + PLAIN[place:])
        ast.parse(draft.reference)
        assert set(draft.calls) <= set(topped_up(draft.calls, keep_order=True))


def test_sampling_goes_on_until_a_closed_block_has_calls():
    apart = f"{SAID}\n```python\n{CODE}\n```"
    so_far = [f"{SAID}\n```", apart, f"{apart}\n```", f"{apart}\n```\n{CALLS}\n```", PLAIN]
    assert [is_whole(reply) for reply in so_far] == [False, False, False, True, True]


def test_the_worked_examples_are_in_the_format_that_is_read():
    for example in examples.REPLIES:
        reference = ast.unparse(ast.parse(example.reference))
        assert read_reply(as_reply(example)) == Draft(example.statement, reference, example.calls)


def test_added_inputs_keep_types_signs_patterns_and_lengths():
    calls = topped_up(("f([1, 5, 9], [-2, -4, -6], 'Abc-123', n=0)",), keep_order=True)
    assert len(set(calls)) == 8
    for call in calls:
        rising, negative, code, n = eval(call, {"f": lambda *given, n: (*given, n)})
        assert rising == sorted(rising) and rising[0] > 0
        assert len(rising) == len(negative) == 3 and max(negative) < 0
        assert (code[0], code[1:3].islower(), code[3], code[4:].isdigit(), n) == ("A", True, "-", True, 0)


@pytest.mark.parametrize(
    ("shareable", "options", "way", "may_leave"),
    [
        (True, SERVER, "variation", True),
        (False, {}, "variation", False),
        (False, SERVER, "scratch", True),
        (False, SERVER | {"send_private": True}, "variation", False),
    ],
)
def test_a_private_task_reaches_a_server_only_by_consent(shareable, options, way, may_leave):
    request = make_request(Frontier(SECRET, 4, shareable), WriterConfig(vary=1, **options), random.Random(0))
    assert (request.way, request.shareable, request.level) == (way, may_leave, 4)
    assert ("secret sauce" in str(request.messages)) == (way == "variation")
    assert "assert s" not in str(request.messages)


@pytest.mark.parametrize(
    "task",
    [
        Question(id="q", prompt="The secret sauce?"),
        SECRET.model_copy(update={"split": "validation"}),
        SECRET.model_copy(update={"reference": None}),
        SECRET.model_copy(update={"tests": (StdioTest(input="", output=""),)}),
        SECRET.model_copy(update={"prompt": "The secret sauce. " * 100}),
    ],
)
def test_a_task_that_cannot_be_varied_gives_only_its_level(task):
    request = make_request(Frontier(task, 5, True), WriterConfig(vary=1), random.Random(0))
    assert "secret" not in str(request.messages)
    assert request.messages[-1]["content"].endswith("a small algorithm or parser.")

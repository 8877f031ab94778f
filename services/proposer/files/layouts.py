"""Turns a row into a task. Its fields tell its layout: ours, a question, MBPP, HumanEval or CodeContests."""

import hashlib
import re
from dataclasses import dataclass, replace
from difflib import get_close_matches
from typing import Any

from common.bus.messages import CodeTask, Question, Split, StdioTest, Task
from common.text.decoding import MIB
from services.proposer.files.questions import is_question, read_question
from services.proposer.files.row import FIELDS, Row
from services.proposer.files.splits import SPLIT_NAMES, mbpp_split
from services.proposer.files.tests import parse, python_test, read_tests, records, signature_stub

MAX_TASK_CHARACTERS = 8 * MIB
MAX_ID_CHARACTERS = 256
# CodeContests generates some hundred tests a task. They top up the contest's own tests to these sizes.
TOP_UP_TESTS = 64
TOP_UP_CHARACTERS = MIB // 8

_PYTHON_3 = ("3", "3.0", "PYTHON3")  # CodeContests' name for the language, as a number and as a label


@dataclass(frozen=True)
class Draft:
    """A task whose split may still be open."""

    task: Task
    split: Split | None = None
    shares_id: bool = False  # its layout allows two tasks to have one id
    unnamed: bool = False  # its id is made from its content


def read_task(row: Row, needs_id: bool = True) -> Draft | None:
    """The row's task, or None for a contest problem that cannot be graded by its standard output."""
    draft: Draft | None
    if row.has("tests"):
        draft = _own(row, needs_id)
    elif "test_list" in row.fields:
        draft = _mbpp(row)
    elif "entry_point" in row.fields and "test" in row.fields:
        draft = _human_eval(row)
    elif "public_tests" in row.fields or "private_tests" in row.fields:
        draft = _code_contests(row)
    elif is_question(row) and (row.has("kind") or not _misnames_tests(row)):
        draft = _labelled(row, read_question(row), needs_id=False)
    elif _hides_tests(row):
        raise row.missing("tests")
    else:
        draft = _own(row, needs_id)
    if draft is None:
        return None
    if size(draft.task) > MAX_TASK_CHARACTERS:
        raise row.error(f"the task is larger than {MAX_TASK_CHARACTERS // MIB} MiB. Use smaller tests.")
    if chosen := row.text("split").strip():
        if chosen.lower() not in SPLIT_NAMES:
            raise row.error(f"`split` is {chosen[:40]!r}, but must be train, validation or test.")
        return replace(draft, split=SPLIT_NAMES[chosen.lower()])
    return draft


def size(task: Task) -> int:
    if isinstance(task, Question):
        return sum(map(len, (task.prompt, task.reference or "", task.data, task.family)))
    texts = (task.prompt, task.setup, task.stub, task.reference or "", task.family)
    return sum(map(len, texts)) + sum(map(_test_size, task.tests))


def _hides_tests(row: Row) -> bool:
    """A task may have no tests, but tests under another name must not pass for none."""
    return "tests" not in row.fields and (_misnames_tests(row) or "prompt" not in row.fields)


def _misnames_tests(row: Row) -> bool:
    known = {*FIELDS, "question", "answer"} - {"test"}
    others = {name[:80]: value for name, value in row.fields.items() if name not in known}
    return "tests" not in row.fields and bool(
        get_close_matches("tests", others, cutoff=0.7) or any("assert " in str(v) for v in others.values())
    )


def _own(row: Row, needs_id: bool) -> Draft:
    if needs_id:
        _id(row, "id", "task_id")  # the first thing to tell of a row that lacks several
    task = _task(
        row,
        id="",
        prompt=row.required("prompt"),
        tests=read_tests(row, "tests"),
        setup=row.text("setup"),
        stub=row.text("stub"),
        reference=row.text("reference") or None,
    )
    return _labelled(row, task, needs_id)


def _labelled(row: Row, task: Task, needs_id: bool) -> Draft:
    """The task with its id, family and level."""
    level = row.text("level").strip().removesuffix(".0")
    unnamed = not (needs_id or row.has("id") or row.has("task_id"))
    content = task.model_dump_json(exclude_defaults=True).encode() if unnamed else b""
    labels = {
        "id": hashlib.sha256(content).hexdigest()[:16] if unnamed else _id(row, "id", "task_id"),
        "family": row.text("family").strip(),
        "level": int(level)
        if level in ("1", "2", "3", "4", "5")
        else None,  # else it is the user's own scale
    }
    return Draft(task.model_copy(update=labels), unnamed=unnamed)


def _mbpp(row: Row) -> Draft:
    imports = records(row, "test_imports", row.data("test_imports"))
    setup = [*(row.as_text(line, "`test_imports`") for line in imports), row.text("test_setup_code")]
    task = _task(
        row,
        id=_id(row, "task_id", "id"),
        prompt=row.required("text", "prompt"),
        tests=_required_tests(row, "test_list"),
        setup="\n".join(filter(None, setup)),
        reference=row.text("code") or None,
    )
    return Draft(task, mbpp_split(task.id))


def _human_eval(row: Row) -> Draft:
    stub, function = row.required("prompt"), row.required("entry_point").strip()
    if not function.isidentifier():
        raise row.error(f"`entry_point` must be a function's name, not {function[:60]!r}.")
    body = row.text("canonical_solution")
    if not stub.endswith("\n") and not body.startswith("\n"):  # a spreadsheet trimmed it
        stub += "\n"
    if body:
        stub = stub.lstrip(" ")
        parse(row, stub + body, "`prompt` followed by `canonical_solution`")
    task = CodeTask(
        id=_id(row, "task_id", "id"),
        prompt=stub,
        stub=stub,
        shown=0,
        tests=(python_test(row, f"{row.required('test').rstrip()}\n\n\ncheck({function})\n", "`test`"),),
        reference=stub + body if body else None,
    )
    return Draft(task, "test" if re.fullmatch(r"HumanEval/\d+", task.id) else None)


def _code_contests(row: Row) -> Draft | None:
    if row.has("input_file") or row.has("output_file") or not row.has("description"):
        return None
    tests: list[str | StdioTest] = []
    used = public = 0
    for name in ("public_tests", "private_tests", "generated_tests"):
        generated = name == "generated_tests"
        for test in read_tests(row, name):
            room = (TOP_UP_CHARACTERS if generated else MAX_TASK_CHARACTERS - MIB) - used
            if _test_size(test) <= room and not (generated and len(tests) >= TOP_UP_TESTS):
                tests.append(test)
                used += _test_size(test)
                public += name == "public_tests"
    if not tests:
        return None
    programs = (
        row.as_text(solution.get("solution"), "a solution")
        for solution in records(row, "solutions", row.data("solutions"))
        if isinstance(solution, dict) and str(solution.get("language")).upper() in _PYTHON_3
    )
    task = CodeTask(
        id=_id(row, "name", "id", "task_id"),
        prompt=row.text("description"),
        tests=tuple(tests),
        shown=min(public, len(tests) - 1),
        reference=next(programs, None),
    )
    return Draft(task, shares_id=True)


def _task(row: Row, *, tests: list[str | StdioTest], setup: str, stub: str = "", **fields: Any) -> CodeTask:
    """A task that shows its first test, unless that would leave none hidden and reward copying it."""
    setup = parse(row, setup, "the setup")[0] if setup else ""
    shown = row.text("shown").strip().removesuffix(".0") or str(int(len(tests) > 1))
    if not re.fullmatch(r"[0-9]{1,9}", shown) or int(shown) > len(tests):
        raise row.error(f"`shown` is {shown[:20]!r}, but must be a number from 0 to {len(tests)}.")
    if int(shown) == 0 and not stub and tests and isinstance(tests[0], str):
        stub = signature_stub(row, tests[0], fields["prompt"], setup)
    return CodeTask(tests=tuple(tests), setup=setup, shown=int(shown), stub=stub, **fields)


def _id(row: Row, *names: str) -> str:
    task_id = row.required(*names).strip()
    if len(task_id) > MAX_ID_CHARACTERS:
        raise row.error(f"the id is longer than {MAX_ID_CHARACTERS} characters.")
    if re.search("[\x00-\x1f\x7f-\x9f]", task_id):
        raise row.error("the id holds a line break or another control character.")
    return task_id


def _required_tests(row: Row, name: str) -> list[str | StdioTest]:
    if not (tests := read_tests(row, name)):
        raise row.error(f"`{name}` holds no test.")
    return tests


def _test_size(test: str | StdioTest) -> int:
    return len(test) if isinstance(test, str) else len(test.input) + len(test.output)

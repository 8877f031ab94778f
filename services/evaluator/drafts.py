"""Makes a task of a model's draft, or says what is wrong with it.

The reference runs as a peer's code does. Nothing that it says is believed: the tests are built of literals
alone, and it must then pass them like any other answer.
"""

import ast
import re
from collections import Counter
from dataclasses import dataclass

from common.bus.messages import CodeTask, DraftOutcome, DraftQuery, Reward
from common.text.python_source import callee, expression, is_literal, literal, parse
from services.evaluator.draft_text import leaks, names_function
from services.evaluator.grader import Grader
from services.evaluator.repeatability import unsteady_name, unwanted_name, with_sets_reversed
from services.evaluator.rewards import LIMITS

MAX_STATEMENT_CHARACTERS = 1500
MAX_VALUE_CHARACTERS = 200  # of a call, and of its result, which must fit in a reward's detail
LEAST_TESTS, MOST_CALLS = 4, 12
_MOST_OVERRUNS = 2  # calls that reach a limit, each of which holds a sandbox for a second

# An exception's message is the one way for a value to leave the tests' process.
_PROBE = """\
_result = {call}
_result = "%r" % ({{**_result}} if isinstance(_result, dict) else _result,)
raise ValueError("result %d:%s" % (_result.__len__(), _result))"""
_RESULT = re.compile(r"ValueError: result (\d{1,9}):")


class _Flaw(Exception):
    """Its kind, in fixed words, and perhaps a detail."""


@dataclass(frozen=True)
class _Case:
    call: ast.Call
    result: str

    @property
    def test(self) -> str:
        return f"assert {ast.unparse(self.call)} == {self.result}"

    @property
    def value(self) -> object:
        return literal(expression(self.result))


def check_draft(grader: Grader, query: DraftQuery) -> DraftOutcome:
    try:
        return DraftOutcome(task=_task(grader, query))
    except _Flaw as flaw:
        return DraftOutcome(flaw=flaw.args[0], detail="".join(flaw.args[1:]))
    except RecursionError:
        return DraftOutcome(flaw="syntax error", detail="The reference is nested too deeply.")


def _task(grader: Grader, query: DraftQuery) -> CodeTask:
    prompt, tree = query.prompt.strip(), parse(query.reference)
    if tree is None:
        raise _Flaw("syntax error", "The reference is not one small Python program.")
    name, calls = _calls(tree, query.calls)
    if len(prompt) > MAX_STATEMENT_CHARACTERS:
        raise _Flaw("statement too long")
    if not names_function(prompt, name):
        raise _Flaw("function not named", name)
    if leaks(prompt, tree):
        raise _Flaw("solution in statement")
    if used := unsteady_name(tree):
        raise _Flaw("not deterministic", f"It uses {used}.")
    if used := unwanted_name(tree):
        raise _Flaw("not self-contained", f"It uses {used}.")

    # The statement may give the result of a call that it quotes.
    quoted = "".join(prompt.replace('"', "'").split())
    calls = [call for call in calls if "".join(ast.unparse(call).split()) not in quoted]
    if len(calls) < LEAST_TESTS:
        raise _Flaw("too few inputs")
    cases = _shown_first(_run(grader, query.reference, calls[:MOST_CALLS]))
    task = CodeTask(
        id=query.id,
        prompt=prompt,
        tests=tuple(case.test for case in cases),
        shown=1,
        reference=query.reference,
    )
    # Again, now with all the calls in one process, so that any state that they share shows too.
    for program in (query.reference, with_sets_reversed(tree)):
        if (again := _grade(grader, task, program)).verdict != "passed":
            raise _Flaw("too slow" if again.verdict in LIMITS else "not deterministic", again.detail)
    _refuse_lazy_answers(grader, task, name, cases)
    return task


def _calls(tree: ast.Module, texts: tuple[str, ...]) -> tuple[str, list[ast.Call]]:
    """The function that is called most, and its distinct calls."""
    defined = {node.name for node in tree.body if isinstance(node, ast.FunctionDef)}
    nodes = (expression(text) for text in texts if len(text) <= MAX_VALUE_CHARACTERS)
    calls = {ast.dump(n): n for n in nodes if isinstance(n, ast.Call) and callee(n) in defined}.values()
    if not calls:
        raise _Flaw("too few inputs", "No call gives literals to a function of the reference.")
    [(name, _)] = Counter(str(callee(call)) for call in calls).most_common(1)
    return name, [call for call in calls if callee(call) == name]


def _run(grader: Grader, reference: str, calls: list[ast.Call]) -> list[_Case]:
    """The calls that give a short literal, each in a fresh process."""
    cases: list[_Case] = []
    failures: list[tuple[str, str]] = []
    for call in calls:
        text = ast.unparse(call)
        probe = CodeTask(id="draft", prompt="", tests=(_PROBE.format(call=text),), reference=reference)
        reward = _grade(grader, probe, reference)
        if found := _RESULT.match(reward.detail):
            result = expression(reward.detail[found.end() :][: int(found[1])])
            if int(found[1]) <= MAX_VALUE_CHARACTERS and result and is_literal(result):
                cases.append(_Case(call, ast.unparse(result)))
            else:
                failures.append(("results not literals", f"{text} gives no short literal."))
        else:
            kind = "too slow" if reward.verdict in LIMITS else "calls fail"
            failures.append((kind, f"{text}: {reward.detail.partition(' in: _result')[0]}"))
        if sum(kind == "too slow" for kind, _ in failures) == _MOST_OVERRUNS:
            break
    if len(cases) < LEAST_TESTS:
        kinds = [kind for kind, _ in failures]
        raise _Flaw(*max(failures, key=lambda failure: kinds.count(failure[0])))
    return cases


def _shown_first(cases: list[_Case]) -> list[_Case]:
    """An order in which the hidden tests still differ in their results."""
    for index, shown in enumerate(cases):
        hidden = [*cases[:index], *cases[index + 1 :]]
        if any(case.value != hidden[0].value for case in hidden):
            return [shown, *hidden]
    raise _Flaw("constant answer passes", f"Every call gives {cases[0].result}.")


def _refuse_lazy_answers(grader: Grader, task: CodeTask, name: str, cases: list[_Case]) -> None:
    """The grader decides, since it allows for rounding. Echoing the shown test is one of the constants."""
    head, first = f"def {name}(*given, **named):\n    return ", cases[0].call
    answers = {"pass": "empty answer passes"}
    answers |= {head + case.result: "constant answer passes" for case in cases[:2]}
    for place in range(len(first.args) + len(first.keywords)):
        answers[f"{head}[*given, *named.values()][{place}]"] = "returns its input"
    hidden = task.model_copy(update={"tests": task.tests[1:], "shown": 0})
    for answer, flaw in answers.items():
        if _grade(grader, hidden, answer).verdict == "passed":
            raise _Flaw(flaw)


def _grade(grader: Grader, task: CodeTask, program: str) -> Reward:
    [reward] = grader.grade(task, [program], local=False)
    if reward.value is None:
        raise _Flaw("unchecked", reward.detail)
    return reward

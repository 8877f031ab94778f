"""A task's tests: inputs from its family's generator, and expected values from running its reference.

The code that runs here is the package's own, never a user's or a model's.
"""

import ast
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from string import Template
from textwrap import dedent, indent
from typing import Any

from services.proposer.families.dice import Dice
from services.proposer.families.family import Family

TESTS = 6
YES_OR_NO_TESTS = 12  # each tells only one bit, so six are too easily passed by luck
POOL = 24  # the cases that a family has for each constant; each task takes its tests from them
MOST_DRAWS = 2000

# Small changes that turn a reference into a near miss.
SLIPS = (
    (" > ", " >= "),
    (" >= ", " > "),
    (" >= ", " == "),
    (" < ", " <= "),
    (" <= ", " < "),
    (" and ", " or "),
    (" or ", " and "),
    (" // ", " / "),
    (" / ", " // "),
    (" + 1", ""),
    (" - 1", ""),
    ("all(", "any("),
    ("any(", "all("),
    ("max(", "min("),
    ("min(", "max("),
    ("abs(", "("),
    ("set(", "list("),
    ("sorted(", "list("),
    (".lower()", ""),
    (".upper()", ""),
    (".strip()", ""),
    (", reverse=True", ""),
    ("[::-1]", ""),
    ("[-1]", "[1]"),
)


@dataclass(frozen=True)
class Case:
    arguments: str
    expected: str
    catches: frozenset[int]  # the near misses that get it wrong
    telling: bool  # as an example: the result is neither empty, zero or false, nor just the input


def program(body: str, function: str, signature: str, k: object) -> str:
    names = dict(zip("abc", signature.split(", "), strict=False))
    body = Template(dedent(body).strip()).substitute(names, k=repr(k))
    if "return " not in body:
        body = f"return {body}"
    return f"def {function}({signature}):\n{indent(body, '    ')}\n"


def draw_cases(family: Family, k: object, pool: int = POOL, slips: bool = True) -> list[Case]:
    """Distinct cases, no more than half of them with the same result. Without `slips` it tries less hard."""
    dice = Dice(f"{family.name} cases {k}")
    signature = family.inputs.signatures.split(" | ")[0]
    reference, given, *misses = (
        define(program(body, "f", signature, k))
        for body in (
            family.reference,
            family.given,
            *(_near_misses(family, k) if slips else ("$a", *family.misses)),
        )
    )
    if slips and " if " in family.reference:
        misses.append(define(_unfiltered(program(family.reference, "f", signature, k))))
    cases: dict[str, Case] = {}
    results: Counter[str] = Counter()
    for draw in range(MOST_DRAWS if slips else 4 * pool):
        # Some families have few inputs; rare results, such as a true predicate, are worth looking longer for.
        if len(cases) == pool or (draw > 4 * pool and len(cases) - max(results.values(), default=0) >= 4):
            break
        arguments = family.inputs.draw(dice, k)
        if not given(*arguments):
            continue
        try:
            result = reference(*arguments)
        except (LookupError, ValueError):  # such as the first of no items, on which the statement is silent
            continue
        text, expected = ", ".join(map(repr, arguments)), repr(result)
        if text in cases or results[expected] == pool // 2:
            continue
        results[expected] += 1
        catches = frozenset(i for i, miss in enumerate(misses) if not _gives(miss, arguments, result))
        cases[text] = Case(text, expected, catches, telling=bool(result) and expected != text)
    return list(cases.values())


def choose_tests(pool: list[Case], dice: Dice) -> list[Case]:
    """An informative example, then hidden tests that catch every near miss and differ in their results."""
    left = dice.shuffled(pool)
    # One of the few that rule out the most, and a short one, since the solver reads it in every rollout.
    telling = sorted((case for case in left if case.telling), key=lambda case: -len(case.catches))[:5]
    example = min(dice.some(telling, 2, 2), key=lambda case: (-len(case.catches), len(case.arguments)))
    left.remove(example)
    uncaught = frozenset[int]().union(*(case.catches for case in left))
    hidden: list[Case] = []
    results = [example.expected]
    tests = TESTS if len({case.expected for case in pool}) > 2 else YES_OR_NO_TESTS
    while len(hidden) < tests - 1:
        ranks = [(len(case.catches & uncaught), -results.count(case.expected)) for case in left]
        case = left.pop(ranks.index(max(ranks)))
        hidden.append(case)
        results.append(case.expected)
        uncaught -= case.catches
    return [example, *hidden]


def _near_misses(family: Family, k: object) -> Iterator[str]:
    yield "$a"
    yield from family.misses
    if "while " in family.reference:  # a changed loop may never end
        return
    yield from (family.reference.replace("$k", f"({other!r})") for other in family.k if other != k)
    if isinstance(k, int):
        yield family.reference.replace("$k", "($k + 1)")
        yield family.reference.replace("$k", "($k - 1)")
    yield from (family.reference.replace(old, new) for old, new in SLIPS if old in family.reference)


def _unfiltered(source: str) -> str:
    """The near miss that forgets the conditions of its comprehensions."""
    tree = ast.parse(source)
    for node in ast.walk(tree):
        if isinstance(node, ast.comprehension):
            node.ifs = []
    return ast.unparse(tree)


def define(source: str) -> Callable[..., Any]:
    namespace: dict[str, Any] = {}
    exec(source, namespace)
    return namespace["f"]


def _gives(miss: Callable[..., Any], arguments: tuple[Any, ...], result: object) -> bool:
    try:
        return miss(*arguments) == result
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError):
        return False

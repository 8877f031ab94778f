"""What stays the same when a task is renamed or reworded: its words, its code's form, and its calls."""

import ast
import hashlib
import re
from dataclasses import dataclass
from itertools import islice

from common.bus.messages import CodeTask
from common.text.python_source import callee, is_literal, literal, parse

MOST_CASES = 12
_MAX_CASE_CHARACTERS = 500
_KINDS = {bool: int, float: int, tuple: list}  # what most functions take in place of each other


@dataclass(frozen=True)
class Behaviour:
    """Those of a task's tests that have the form `assert function(literals) == literal`."""

    function: str
    cases: str  # source for a list of (arguments, result)
    shapes: frozenset[tuple[type, ...]]  # the types of each case's arguments and result
    results: int  # how many different ones there are


def wording(prompt: str) -> bytes:
    """The same for statements that differ in case, spacing, quotes or the function's name."""
    return _digest(" ".join(re.findall(r"\w+|[^\w\s`.,]", re.sub(r"\b\w+\(", "(", prompt).casefold())))


def form(reference: str | None) -> bytes | None:
    """The same for programs that differ in names, comments, annotations or layout."""
    if not reference or not (tree := parse(reference)):
        return None
    nodes = list(ast.walk(tree))
    bound: dict[str, str] = {}
    for node in nodes:
        match node:
            case ast.FunctionDef(name) | ast.arg(name) | ast.Name(name, ast.Store()):
                bound.setdefault(name, f"_{len(bound)}")
    for node in nodes:
        if isinstance(node, ast.FunctionDef):
            node.name, node.returns = bound[node.name], None
            node.body = node.body[1:] if ast.get_docstring(node) else node.body
        elif isinstance(node, ast.arg):
            node.arg, node.annotation = bound[node.arg], None
        elif isinstance(node, ast.Name):
            node.id = bound.get(node.id, node.id)
    return _digest(ast.unparse(tree))


def behaviour(task: CodeTask) -> Behaviour | None:
    """None where too few tests have that form to tell the function from a constant."""
    trees = (parse(test) for test in task.tests[: 4 * MOST_CASES] if isinstance(test, str))
    cases = list(
        islice(filter(None, (_case(n) for tree in trees if tree for n in ast.walk(tree))), MOST_CASES)
    )
    results = {ast.dump(values[-1]) for _, values in cases}
    if len(results) < 2:
        return None
    return Behaviour(
        function=cases[0][0],
        cases=f"[{', '.join(_source(values) for _, values in cases)}]",
        shapes=frozenset(tuple(map(_kind, values)) for _, values in cases),
        results=len(results),
    )


def _case(node: ast.AST) -> tuple[str, list[ast.expr]] | None:
    """The function, and its arguments followed by its result."""
    match node:
        case ast.Assert(ast.Compare(ast.Call() as call, [ast.Eq() | ast.Is()], [result])):
            values = [*call.args, *(keyword.value for keyword in call.keywords), result]
            name = callee(call)
            if name and is_literal(result) and len(_source(values)) <= _MAX_CASE_CHARACTERS:
                return name, values
    return None


def _source(values: list[ast.expr]) -> str:
    return f"([{', '.join(map(ast.unparse, values[:-1]))}], {ast.unparse(values[-1])})"


def _kind(node: ast.expr) -> type:
    kind = type(literal(node))
    return _KINDS.get(kind, kind)


def _digest(text: str) -> bytes:
    return hashlib.blake2b(text.encode(errors="replace"), digest_size=12).digest()

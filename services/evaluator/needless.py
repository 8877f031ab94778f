"""A program with one piece taken out, for each piece. If such a program passes, the tests never needed it.

That is where a passing answer can carry something else: a branch that no test takes, a call with no effect on
the result, a variable that nothing reads.
"""

import ast
import copy
import warnings
from collections.abc import Iterator
from itertools import islice

MAX_CHARACTERS = 4096
MOST_PIECES = 64


def lesser_programs(code: str) -> list[str] | None:
    """None if the code is not one small program."""
    if len(code) > MAX_CHARACTERS:
        return None
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            tree = ast.parse(code)
        programs = list(islice(_cuts(tree), MOST_PIECES + 1))
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None
    return programs if len(programs) <= MOST_PIECES else None


def _cuts(tree: ast.Module) -> Iterator[str]:
    for parent in ast.walk(tree):
        for field, value in ast.iter_fields(parent):
            children = value if isinstance(value, list) else [value]
            for index, child in enumerate(children):
                for lesser in _lesser(child):
                    changed = [*children[:index], lesser, *children[index + 1 :]]
                    setattr(parent, field, changed if isinstance(value, list) else lesser)
                    program = ast.unparse(tree)
                    setattr(parent, field, value)
                    yield program


def _lesser(node: object) -> Iterator[ast.AST]:
    match node:
        case ast.If():
            yield _with(node, test=ast.Constant(True))
        case ast.IfExp():
            yield from (node.body, node.orelse)
        case ast.BoolOp():
            yield from (_with(node, values=[v for v in node.values if v is not cut]) for cut in node.values)
        case ast.comprehension():
            yield from (_with(node, ifs=[test for test in node.ifs if test is not cut]) for cut in node.ifs)
        case ast.stmt() if not hasattr(node, "body"):  # `pass` too: what holds one has only side effects
            yield ast.Pass()


def _with(node: ast.AST, **fields: object) -> ast.AST:
    changed = copy.copy(node)
    vars(changed).update(fields)
    return changed

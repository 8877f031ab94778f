"""Turns a stock node's asserts, pytest file or unittest file into tests that our evaluator can run."""

import ast
import builtins
import contextlib
import re
import sys
import textwrap
import warnings
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from services.bridge.stock.pytest_stand_in import stand_in

_FILE = "<stock>"
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
_DEFINITIONS = (*_FUNCTIONS, ast.ClassDef)
_BUILTINS = frozenset(dir(builtins))

# The parser's warnings quote the source. `catch_warnings` would do, but is not safe among threads.
warnings.filterwarnings("ignore", module=_FILE)


class PythonTests(NamedTuple):
    setup: str
    sources: tuple[str, ...]
    plain: bool  # each test is one assert
    calls: Mapping[str, str]  # what the answer must define: its name, and how to ask for it


def parse(source: str) -> ast.Module | None:
    source = textwrap.dedent(source) if source.lstrip("\r\n")[:1] in " \t" else source
    # The example in RL Swarm's own prompt has a space before `def`, and its proposers copy that.
    for text in dict.fromkeys((source, re.sub(r"(?m)^ (?=def |class |@)", "", source))):
        with contextlib.suppress(SyntaxError, ValueError, RecursionError, MemoryError):
            return ast.parse(text, _FILE)
    return None


def read_python_tests(source: str, question: str) -> PythonTests | None:
    """None if they cannot run here or check nothing. What `question` asks for is not taken from them."""
    tree = parse(source)
    if tree is None:
        return None
    body = [node for node in tree.body if not _stands_for_the_answer(node, question)]
    if any(map(_is_test, body)):
        body = [node for node in body if not _starts_tests(node)]
    prelude = stand_in(body)
    body = [node for node in body if _modules(node) != ["pytest"]]
    nodes = [part for node in body for part in ast.walk(node)]
    if prelude is None or any(name not in sys.stdlib_module_names for n in nodes for name in _modules(n)):
        return None
    if not any(isinstance(node, ast.Assert | ast.Call) for node in nodes):
        return None
    setup, tests = _split(body)
    plain = bool(tests) and all(isinstance(test, ast.Assert) for test in tests)
    calls = _calls(nodes, known=_bound(ast.walk(ast.parse(prelude))))
    if plain and len(body) == len(tree.body) and (written := _as_written(source, tests, setup)):
        return PythonTests(written[0], written[1:], plain, calls)
    try:
        before, sources = [ast.unparse(node) for node in setup], tuple(map(ast.unparse, tests))
    except (ValueError, RecursionError):
        return None
    if not tests:
        before, sources = [], ("\n".join(before),)
    return PythonTests("\n".join(filter(None, [prelude, *before])), sources, plain, calls)


def unnamed(calls: Mapping[str, str], question: str) -> list[str]:
    return [signature for name, signature in calls.items() if not _names(question, name)]


def _names(question: str, name: str) -> bool:
    """As code, since "add two numbers" does not say that the function is `add`."""
    return any(
        form in question for form in (f" {name}(", f"`{name}(", f"`{name}`", f"'{name}'", f'"{name}"')
    ) or any(f"{word} {name} " in question for word in ("function", "class", "named", "called"))


def _stands_for_the_answer(node: ast.stmt, question: str) -> bool:
    """Stock's proposer often imports the function from an imagined module, or writes it out."""
    if isinstance(node, ast.ImportFrom):
        [module] = _modules(node)
        if module == "pytest" or module in sys.stdlib_module_names:
            return False
        return all(
            not alias.asname and (alias.name == "*" or alias.name in question) for alias in node.names
        ) or (module in ("", "solution", "main", "your_module", "my_module"))
    return isinstance(node, _DEFINITIONS) and not _is_test(node) and _names(question, node.name)


def _is_test(node: ast.stmt) -> bool:
    if isinstance(node, ast.ClassDef):
        return any(map(_is_test, node.body))
    return isinstance(node, _FUNCTIONS) and node.name.startswith("test")


def _starts_tests(node: ast.stmt) -> bool:
    """The evaluator does that itself."""
    match node:
        case ast.If(test=ast.Compare(left=ast.Name("__name__"))):
            return not any(isinstance(part, ast.Assert) for part in ast.walk(node))
        case ast.Expr(ast.Call(func=ast.Attribute(ast.Name("unittest" | "pytest"), "main"))):
            return True
        case ast.Expr(ast.Call(func=ast.Name(name), args=[])):
            return name.startswith("test")
    return False


def _modules(node: ast.AST) -> list[str]:
    if isinstance(node, ast.ImportFrom):
        return ["" if node.level else (node.module or "").partition(".")[0]]
    return [alias.name.partition(".")[0] for alias in node.names] if isinstance(node, ast.Import) else []


def _split(body: list[ast.stmt]) -> tuple[list[ast.stmt], list[ast.stmt]]:
    """The setup, and the tests: those that a runner would collect, or else the asserts at the end."""
    if any(map(_is_test, body)):
        return [node for node in body if not _is_test(node)], list(filter(_is_test, body))
    start = len(body)
    while start and isinstance(body[start - 1], ast.Assert):
        start -= 1
    return body[:start], body[start:]


def _as_written(source: str, tests: list[ast.stmt], setup: list[ast.stmt]) -> tuple[str, ...] | None:
    """The setup and each assert, to the letter, since that is how a data set's task is recognised."""
    lines = re.split(r"(?<=\n)|(?<=\r)(?!\n)", source)  # the parser's lines, which are not `splitlines`'
    ends = [(node.end_lineno or 0) for node in setup[-1:]] or [0]
    ends += [node.end_lineno or 0 for node in tests]
    if any(test.lineno <= end for test, end in zip(tests, ends, strict=False)):
        return None
    spans = [(0, tests[0].lineno - 1), *((test.lineno - 1, test.end_lineno) for test in tests)]
    texts = tuple("".join(lines[start:end]).removesuffix("\n") for start, end in spans)
    return texts if all(text.startswith("assert") for text in texts[1:]) else None


def _bound(nodes: Iterable[ast.AST]) -> set[str]:
    names = set()
    for node in nodes:
        match node:
            case ast.Name(name, ast.Store()) | ast.arg(name):
                names.add(name)
            case ast.FunctionDef(name) | ast.AsyncFunctionDef(name) | ast.ClassDef(name):
                names.add(name)
            case ast.alias(name, other):
                names.add(other or name.partition(".")[0])
            case ast.ExceptHandler(name=str(name)):
                names.add(name)
    return names


def _calls(nodes: list[ast.AST], known: set[str]) -> dict[str, str]:
    known = known | _bound(nodes) | _BUILTINS | sys.stdlib_module_names
    wanted = {n.id: n.id for n in nodes if isinstance(n, ast.Name) and n.id not in known}
    for node in reversed(nodes):
        if isinstance(node, ast.Call) and isinstance(node.func, ast.Name) and node.func.id in wanted:
            parameters = [f"arg{number}" for number in range(1, len(node.args) + 1)]
            parameters += [keyword.arg for keyword in node.keywords if keyword.arg]
            wanted[node.func.id] = f"{node.func.id}({', '.join(parameters)})"
    return wanted

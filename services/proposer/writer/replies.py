"""From a model's reply to a draft. It reads past the preambles, headings and asserts that models add."""

import ast
import re
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass

from common.text.python_source import MAX_CHARACTERS, callee, expression, is_literal, parse

MAX_REPLY_CHARACTERS = 4 * MAX_CHARACTERS
MOST_CALLS = 32
_MAX_CALL_CHARACTERS = 200
_MOST_LINES = 120  # of one block of code
_FORGOTTEN_IMPORTS = ("collections", "functools", "heapq", "itertools", "math", "re", "string")

_FENCE = re.compile(r"^[ \t]*(?:```|~~~)[^`\n]*$|```(?:python3?|py)[ \t]*$", re.MULTILINE | re.IGNORECASE)
_CODE = re.compile(r"^[ \t]*(?:def \w+\(|import \w|from [\w.]+ import )", re.MULTILINE)
_DECORATION = r"[ \t#*_>\d.)-]*"
_LABEL = re.compile(
    rf"^{_DECORATION}(?:(?:new|python|the) )?(?:task|exercise|problem|statement|description|question)"
    r"(?: statement| description)?(?: \d+)?[*_]*(?::[*_]*[ \t]*|[ \t]*$)",
    re.IGNORECASE | re.MULTILINE,
)
# What follows these is no part of the statement. A model's own examples are claims that nobody checks.
_AFTERWORD = re.compile(
    rf"^{_DECORATION}(?:(?:reference|solution|code|answer|implementation|examples?|inputs|calls|tests?|hint)"
    r"(?: \w+)?[*_]*(?::|[ \t]*$)|(?:here(?:['\u2019]s| is| are)|below is)\b)"
    r"|(?<=[.\n]) ?for (?:example|instance)\b",
    re.IGNORECASE | re.MULTILINE,
)
_PREAMBLE = re.compile(
    r"(?:sure|certainly|okay|of course|here(?:['\u2019]s| is))\b[^`\n]*?(?:\n|:(?=[^`\n]*`))", re.IGNORECASE
)


@dataclass(frozen=True)
class Draft:
    statement: str
    reference: str
    calls: tuple[str, ...]


class Malformed(Exception):
    """Says in a few fixed words what a reply lacks."""


def read_reply(reply: str) -> Draft:
    text = reply.rpartition("</think>")[2][:MAX_REPLY_CHARACTERS]
    if "<think>" in text:
        raise Malformed("no reference")
    text = text.encode(errors="replace").decode().replace("\r\n", "\n").replace("\r", "\n")
    text = text.replace("\u00a0", " ").lstrip("\ufeff")
    pieces = _FENCE.split(text)
    if len(pieces) == 1 and (code := _CODE.search(text)):
        pieces = [text[: code.start()], text[code.start() :]]
    for index in range(1, len(pieces), 2):
        body = _statements(pieces[index])
        if functions := [node for node in body if isinstance(node, ast.FunctionDef) and not _is_blank(node)]:
            break
    else:
        raise Malformed("syntax error" if any("def " in piece for piece in pieces[1::2]) else "no reference")

    # A block before the solution only shows the signature, or an example.
    statement = _statement("\n".join(pieces[:index:2]))
    mentions = [(m.start(), n) for n in functions if (m := re.search(rf"\b{n.name}\b[`(]", statement))]
    function = min(mentions, key=lambda mention: mention[0])[1] if mentions else _outermost(functions)
    if not statement and (described := ast.get_docstring(function)):
        signature = f"{function.name}({ast.unparse(function.args)})"
        statement = _statement(f"Write a function `{signature}`. {described}")
    if not statement:
        raise Malformed("no statement")
    calls = tuple(dict.fromkeys(_calls("\n".join(pieces[index:]), function.name)))
    if not calls:
        raise Malformed("too few inputs")
    return Draft(statement, _reference(body, function), calls[:MOST_CALLS])


def is_whole(reply: str) -> bool:
    """Whether a reply that is still being written has a draft, and has closed its block."""
    if not reply.rstrip().endswith("```") or reply.count("```") % 2:
        return False
    try:
        read_reply(reply)
    except Malformed as lack:
        return str(lack) != "too few inputs" or reply.count("```") > 2  # they may have a block of their own
    return True


def _statement(prose: str) -> str:
    prose = prose.strip()
    if preamble := _PREAMBLE.match(prose):
        prose = prose[preamble.end() :]
    prose = _AFTERWORD.split(prose.strip(), maxsplit=1)[0]
    prose = re.sub(r"^(?:#+ [^`\n]*|\*\*[^`*\n]*\*\*|[-*_]{3,})[ \t]*$", "", prose, flags=re.MULTILINE)
    return re.sub(r"\n\s*\n", "\n", _LABEL.sub("", prose)).strip()


def _statements(block: str) -> list[ast.stmt]:
    """The block up to a line at the margin that is cut short or is not Python. No function loses its end."""
    lines = textwrap.dedent(block).split("\n")[:_MOST_LINES]
    ends = [number for number, line in enumerate(lines) if line[:1].strip() and not line.startswith("#")]
    for end in (len(lines), *reversed(ends)):
        if tree := parse("\n".join(lines[:end])):
            return tree.body
    return []


def _is_blank(function: ast.FunctionDef) -> bool:
    return all(
        isinstance(node, ast.Pass) or (isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant))
        for node in function.body
    )


def _outermost(functions: list[ast.FunctionDef]) -> ast.FunctionDef:
    """Of those that are no test or demonstration, the first that no other uses."""
    proper = [node for node in functions if node.args.args] or functions
    used = {name for node in proper for name in _read(node) - {node.name}}
    return next((node for node in proper if node.name not in used), proper[0])


def _reference(body: list[ast.stmt], function: ast.FunctionDef) -> str:
    """The function and what it needs, without the demonstration or any import that only that uses."""
    kept: list[ast.stmt] = [function]
    for node in kept:
        needed = (_read(node) | {"*"}) - {function.name}
        kept += [other for other in body if other not in kept and _bound(other) & needed]
    if ast.get_docstring(function):  # a solver that is guided by it should not learn to repeat the statement
        del function.body[0]
    unbound = {name for node in kept for name in _read(node)}.difference(*map(_bound, kept))
    imports = [f"import {module}" for module in _FORGOTTEN_IMPORTS if module in unbound]
    return "\n".join([*imports, *(ast.unparse(node) for node in body if node in kept)])


def _read(node: ast.stmt) -> set[str]:
    """The names that it takes from the module."""
    parts = list(ast.walk(node))
    names = [part for part in parts if isinstance(part, ast.Name)]
    own = {part.arg for part in parts if isinstance(part, ast.arg)}
    own |= {name.id for name in names if isinstance(name.ctx, ast.Store)}
    shared = {name for part in parts if isinstance(part, ast.Global) for name in part.names}
    return ({name.id for name in names} - own) | shared


def _bound(node: ast.stmt) -> set[str]:
    match node:
        case ast.FunctionDef(name) | ast.ClassDef(name) | ast.AnnAssign(ast.Name(name)):
            return {name}
        case ast.Import(names) | ast.ImportFrom(names=names):
            return {(alias.asname or alias.name).partition(".")[0] for alias in names}
        case ast.Assign(targets):
            return {part.id for target in targets for part in ast.walk(target) if isinstance(part, ast.Name)}
    return set()


def _calls(text: str, name: str) -> Iterator[str]:
    """Calls with literals, wherever they stand: in a print, an assert, a comment or a list in prose."""
    variables: dict[str, ast.expr] = {}
    pattern = rf"^(\w+) = (?!.*\b{name}\()(.+)|(?<![\w.])(?<!def ){name}\("
    for found in list(re.finditer(pattern, text, re.MULTILINE))[: 4 * MOST_CALLS]:
        if found[1]:
            variables.pop(found[1], None)
            if (value := expression(found[2])) and is_literal(value):
                variables[found[1]] = value
            continue
        rest = text[found.start() :][:_MAX_CALL_CHARACTERS]
        candidates = (expression(rest[: end.end()]) for end in re.finditer(r"\)", rest))
        if isinstance(call := next(filter(None, candidates), None), ast.Call):
            call.args = [variables.get(a.id, a) if isinstance(a, ast.Name) else a for a in call.args]
            if callee(call):
                yield ast.unparse(call)

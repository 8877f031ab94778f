"""Whether a reference's results follow from its arguments.

Running it twice cannot tell: the sandbox fixes the seeds of `random` and of hashing, so that an answer always
gets the same verdict, and two runs share a date. So chance and clocks are found by name, and the order of
sets is changed on purpose. This finds mistakes. It is the sandbox that stops attacks.
"""

import ast
import copy
from collections.abc import Iterator

_PURE_MODULES = frozenset({
    "__future__", "array", "base64", "bisect", "calendar", "cmath", "collections", "copy", "dataclasses",
    "datetime", "decimal", "enum", "fractions", "functools", "heapq", "itertools", "json", "math", "numbers",
    "operator", "re", "statistics", "string", "textwrap", "typing", "unicodedata",
})  # fmt: skip
_UNSTEADY = frozenset({"random", "secrets", "time", "uuid", "id()", "hash()", ".now", ".today", ".utcnow"})
_OUTSIDE = frozenset({"open()", "input()", "exec()", "__import__()"})
_MAKE_SETS = ("set", "frozenset", "union", "intersection", "difference", "symmetric_difference")

_REVERSED_SETS = """\
def _turned(value, kind=type, kinds=(set, frozenset), listed=list):
    if (parent := kind(value)) not in kinds:
        return value
    class Turned(parent):
        def __iter__(self):
            return listed(parent.__iter__(self))[::-1].__iter__()
        def pop(self):
            for item in self:
                self.remove(item)
                return item
            raise KeyError("pop from an empty set")
    return Turned(value)
"""


def unsteady_name(reference: ast.Module) -> str | None:
    return next((name for name in _used(reference) if name in _UNSTEADY), None)


def unwanted_name(reference: ast.Module) -> str | None:
    """A way to the world outside, or a module that an answer may not have."""
    return next(
        (n for n in _used(reference) if n in _OUTSIDE or (n.isidentifier() and n not in _PURE_MODULES)), None
    )


def with_sets_reversed(reference: ast.Module) -> str:
    """The same program, but for the order in which its sets give their items."""
    body = [_Turner().visit(node) for node in copy.deepcopy(reference).body]
    futures = [node for node in body if isinstance(node, ast.ImportFrom) and node.module == "__future__"]
    rest = [node for node in body if node not in futures]
    return "\n".join([*map(ast.unparse, futures), _REVERSED_SETS, *map(ast.unparse, rest)])


def _used(tree: ast.Module) -> Iterator[str]:
    """Modules as `name`, called names as `name()`, and attributes as `.name`."""
    for node in ast.walk(tree):
        match node:
            case ast.Import(names):
                yield from (alias.name.partition(".")[0] for alias in names)
            case ast.ImportFrom(module):
                yield (module or "__main__").partition(".")[0]
            case ast.Call(ast.Name(name)) | ast.keyword("key", ast.Name(name)):
                yield f"{name}()"
            case ast.Attribute(attr=name):
                yield f".{name}"


class _Turner(ast.NodeTransformer):
    """Wraps each expression that may make a new set. A set that exists is not copied, so aliases hold."""

    def visit(self, node: ast.AST) -> ast.AST:
        if isinstance(node, ast.pattern):  # where a call would mean something else
            return node
        match node := self.generic_visit(node):
            case (
                ast.Set()
                | ast.SetComp()
                | ast.BinOp(op=ast.BitOr() | ast.BitAnd() | ast.BitXor() | ast.Sub())
            ):
                return ast.Call(ast.Name("_turned"), [node], [])
            case ast.Call(ast.Name(name) | ast.Attribute(attr=name)) if name in _MAKE_SETS:
                return ast.Call(ast.Name("_turned"), [node], [])
        return node

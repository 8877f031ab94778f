"""What the judge is shown of an answer: its program, without any place in which to plant a verdict.

Prose, comments and docstrings go. So does every name, and every word in a string, that came from neither the
task nor Python. This runs in a `Callee`, since even parsing can be made to hang.
"""

import ast
import itertools
import re
import string
import warnings
from collections.abc import Callable
from typing import Any

from services.evaluator.judge.vocabulary import python_names
from services.evaluator.sandbox.assemble import DEFINITIONS
from services.evaluator.sandbox.extract import NoCode, close_stub, extract, parse

_NAME = re.compile(r"\w+")
_LETTER = re.compile(r"_|[A-Za-z]\d{0,2}", re.ASCII)
# Shorter runs of letters are left for formats and regular expressions, such as `%2d` and `[a-zA-Z]`.
_WORD = re.compile(r"[A-Za-z]{3,}|\b(?i:ok)\b|`{2,}|[^\x00-\x7f]+")
_ALPHABET = re.compile(f"(?:[aeiouy]{{5,}}|{string.ascii_lowercase}|abcdef)+", re.IGNORECASE)
_NAME_FIELDS = ("id", "name", "names", "arg", "attr", "asname", "module", "rest", "kwd_attrs")


def prepare(_: None) -> Callable[[dict[str, Any]], dict[str, str]]:
    warnings.simplefilter("ignore")
    python_names()
    return lambda arguments: exhibit(**arguments)


def exhibit(answer: str, stub: str, task_text: str) -> dict[str, str]:
    """The `code` to show, or else the `verdict` and `detail` of an answer that is no program."""
    task_names = set(_NAME.findall(task_text))
    defined = set(re.findall(r"\b(?:def|class)[ \t]+(\w+)", answer))
    try:
        pieces = extract(answer, stub, defined & task_names or defined)
        if len(pieces) > 1 and pieces[0] == close_stub(stub):
            del pieces[0]  # the statement shows it
        tree = ast.Module([node for piece in pieces for node in ast.parse(piece).body], [])
        for piece in pieces:
            compile(piece, "answer.py", "exec", dont_inherit=True)  # finds what parsing alone does not
        _drop_remarks(tree)
        if _does_nothing(tree.body):
            raise NoCode
        _Mask(task_text, task_names).apply(tree)
        return {"code": ast.unparse(tree)}
    except NoCode:
        return {"verdict": "no code", "detail": ""}
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        return {"verdict": "syntax error", "detail": str(error)[:200].encode(errors="replace").decode()}
    finally:
        parse.cache_clear()


def _drop_remarks(tree: ast.Module) -> None:
    """Statements that only say something: bare constants and names, and a program's own claims to pass."""
    tree.body = [node for node in tree.body if not isinstance(node, ast.Assert)]
    for node in ast.walk(tree):
        if isinstance(node, ast.Assert):
            node.msg = None
        for field in ("body", "orelse", "finalbody"):
            if isinstance(block := getattr(node, field, None), list) and block:
                block[:] = [each for each in block if not _is_remark(each)] or [ast.Pass()]


def _is_remark(node: ast.stmt) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant | ast.Name)


def _does_nothing(body: list[ast.stmt]) -> bool:
    return all(
        isinstance(node, ast.Pass | ast.Import | ast.ImportFrom)
        or (isinstance(node, DEFINITIONS) and _does_nothing(node.body))
        for node in body
    )


class _Mask:
    """One word always gets the same stand-in, so the program keeps its structure."""

    def __init__(self, task_text: str, task_names: set[str]) -> None:
        self._task_text, self._task_names = task_text, task_names
        self._stand_ins: dict[str, str] = {}
        self._fresh = (name for number in itertools.count(1) if (name := f"v{number}") not in task_names)

    def apply(self, node: ast.AST) -> None:
        if isinstance(node, ast.Constant):
            if isinstance(node.value, str):
                node.value = self._text(node.value)
            elif isinstance(node.value, bytes):
                node.value = self._text(node.value.decode("latin-1")).encode("latin-1")
        for field, value in ast.iter_fields(node):
            if field in _NAME_FIELDS and isinstance(value, str):
                setattr(node, field, _NAME.sub(self._name, value))
            elif field in _NAME_FIELDS and isinstance(value, list):
                value[:] = [_NAME.sub(self._name, each) if isinstance(each, str) else each for each in value]
        for child in ast.iter_child_nodes(node):
            self.apply(child)

    def _name(self, match: re.Match[str]) -> str:
        name = match[0]
        is_letter = _LETTER.fullmatch(name) and not re.fullmatch(r"v\d+", name)
        return (
            name if is_letter or name in self._task_names or name in python_names() else self._stand_in(name)
        )

    def _text(self, text: str) -> str:
        """Only as a whole may it come from the task, whose words could be rearranged into a verdict."""
        if text in self._task_text or text in ("__main__", "inf", "-inf", "nan", "utf-8"):
            return text
        return _WORD.sub(
            lambda word: word[0] if _ALPHABET.fullmatch(word[0]) else self._stand_in(word[0]), text
        )

    def _stand_in(self, word: str) -> str:
        if word not in self._stand_ins:
            self._stand_ins[word] = next(self._fresh)
        return self._stand_ins[word]

"""One row of a task file, whatever the file's format, and its fields read as the types that we want."""

import ast
import io
import json
import re
import tokenize
import warnings
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from difflib import get_close_matches
from functools import lru_cache
from typing import Any

from common.errors import BadInput

ID_FIELDS = ("id", "task_id", "name")
TEST_FIELDS = ("tests", "test_list", "test", "public_tests", "private_tests", "generated_tests")
FIELDS = {
    *ID_FIELDS,
    *TEST_FIELDS,
    *("prompt", "text", "description"),
    *("setup", "reference", "split", "shown", "stub", "family", "level"),
    *("kind", "question", "answer", "scorer", "data"),  # questions
    *("code", "test_setup_code", "test_imports"),  # MBPP
    *("entry_point", "canonical_solution"),  # HumanEval
    *("solutions", "input_file", "output_file"),  # CodeContests
}


@lru_cache(maxsize=1024)
def field_name(written: str) -> str:
    """`Task ID`, `task-id` and `taskId` are all `task_id`."""
    return re.sub(r"[\s_-]+", "_", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", written.strip())).lower()


@dataclass(frozen=True)
class Row:
    where: str  # the file and the line
    fields: dict[str, Any]

    @classmethod
    def of(cls, where: str, pairs: Iterable[tuple[str, Any]]) -> "Row":
        fields: dict[str, Any] = {}
        for written, value in pairs:
            name = field_name(written)
            if name in fields and name in FIELDS:
                raise BadInput(f"{where}: the field `{name}` appears twice. Keep one.")
            fields[name] = value
        return cls(where, fields)

    def error(self, problem: str) -> BadInput:
        # The id finds the row where the line cannot, as in JSON that is all on one line.
        known = [self.fields.get(name) for name in ID_FIELDS]
        task = next((f" (task {str(v)[:60]!r})" for v in known if isinstance(v, str | int) and v != ""), "")
        return BadInput(f"{self.where}{task}: {problem}")

    def has(self, name: str) -> bool:
        value = self.fields.get(name)
        if isinstance(value, str):
            return bool(value.strip())
        return value is not None and value == value  # pandas writes NaN for an empty cell

    def text(self, name: str) -> str:
        """A field's text, or "" if it is absent."""
        return self.as_text(self.fields[name], f"`{name}`") if self.has(name) else ""

    def required(self, *names: str) -> str:
        """The text of the first of these fields that has any."""
        for name in names:
            if self.has(name):
                return self.text(name)
        raise self.missing(next((name for name in names if name in self.fields), names[0]))

    def missing(self, name: str) -> BadInput:
        if name in self.fields:
            return self.error(f"`{name}` is empty.")
        if near := get_close_matches(name, [field[:80] for field in self.fields], n=1, cutoff=0.7):
            return self.error(f"there is no `{name}`. Rename `{near[0]}` if that is it.")
        found = ", ".join(field[:30] for field in list(self.fields)[:12]) or "no fields"
        return self.error(f"there is no `{name}`. A task needs `id`, `prompt` and `tests`; this has {found}.")

    def as_text(self, value: Any, what: str) -> str:
        if isinstance(value, float) and value.is_integer() and what in ("`id`", "`task_id`", "`shown`"):
            value = int(value)  # a table that went through floats
        if isinstance(value, bytes):
            with suppress(UnicodeError):
                value = value.decode()
        if isinstance(value, bool) or not isinstance(value, str | int | float):
            raise self.error(f"{what} must be text, not {repr(value)[:60]}.")
        text = str(value)
        if not text.isascii() and re.search("[\ud800-\udfff]", text):
            raise self.error(f"{what} holds half of a Unicode character (a lone surrogate).")
        return text

    def data(self, name: str) -> Any:
        """A field that holds a list or a mapping. A table holds those as text, in JSON or in Python."""
        value = self.fields[name] if self.has(name) else None
        if not isinstance(value, str) or not value.lstrip().startswith(("[", "{", "(")):
            return value
        with suppress(ValueError, RecursionError):
            return json.loads(value, strict=False)
        unreadable = (ValueError, TypeError, SyntaxError, RecursionError, MemoryError, tokenize.TokenError)
        with suppress(*unreadable), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return ast.literal_eval(
                _ArraysAsLists().visit(ast.parse(_with_commas(value.strip()), mode="eval"))
            )
        return value


class _ArraysAsLists(ast.NodeTransformer):
    """Inside a record, NumPy prints a list as `array([...], dtype=object)`."""

    def visit_Call(self, node: ast.Call) -> ast.AST:
        is_array = isinstance(node.func, ast.Name) and node.func.id == "array" and node.args
        return self.visit(node.args[0]) if is_array else node


def _with_commas(literal: str) -> str:
    """NumPy prints a list without commas, and Python would join its strings into one."""
    tokens: list[str] = []
    ended = False
    for token in tokenize.generate_tokens(io.StringIO(literal).readline):
        if token.string.strip():
            if ended and (token.type == tokenize.STRING or token.string == "{"):
                tokens.append(",")
            tokens.append(token.string)
            ended = token.type == tokenize.STRING or token.string == "}"
    return " ".join(tokens)

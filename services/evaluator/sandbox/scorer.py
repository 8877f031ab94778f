"""Scores an answer to one of Reasoning Gym's questions, in a fork of a parent that has the package loaded."""

import os
import sys
from collections.abc import Callable

from common.gym import package
from common.gym.generators import MATCHED, REFUSED
from common.gym.scoring import SYMBOLIC, is_right

_READ_LATE = ("reasoning_gym", "sympy", "mpmath", "numpy")  # they import, or read their data, on first use

_ready: set[tuple[str, int]] = set()


def load(search_path: list[str]) -> list[str]:
    """Imports the package, and returns the folders that a fork must be able to read."""
    before = list(sys.path)
    sys.path += search_path
    package.factory()
    sys.path[:] = before
    return [os.path.dirname(sys.modules[name].__file__ or "") for name in _READ_LATE]


def prepare(name: str, level: int) -> None:
    """In the parent, which learns only the generator and level: what each fork would otherwise do again."""
    if (name, level) in _ready or name not in package.factory().DATASETS or name in (*REFUSED, *MATCHED):
        return
    try:
        entries = package.data_set(name, level)
    except (AssertionError, ValueError):
        return
    if name in SYMBOLIC:  # SymPy loads much of itself on first use
        entry = entries[0]
        for answer in (entry["answer"], "x*sin(x)/2 + exp(x)"):
            is_right(name, level, entry, answer)
    _ready.add((name, level))


def score(name: str, level: int, job: dict, report: Callable[[str, str], None]) -> None:
    if (name, level) not in _ready:
        report("unscored", f"Reasoning Gym has no scorer {name} that can be used at level {level}.")
        return
    try:
        report("passed" if is_right(name, level, job["entry"], job["answer"]) else "wrong answer", "")
    except MemoryError:
        report("memory limit", "")

"""How a family of tasks is declared.

In a family's texts, `$a`, `$b` and `$c` stand for the arguments' names and `$k` for the task's constant.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from services.proposer.families.dice import Dice


@dataclass(frozen=True)
class Inputs:
    signatures: str  # alternatives, such as "a, b | x, y"
    draw: Callable[[Dice, Any], tuple[Any, ...]]  # gets the constant, so that it can aim at the boundary


@dataclass(frozen=True)
class Family:
    name: str
    level: int
    inputs: Inputs
    functions: str  # names for the function, separated by spaces
    reference: str  # an expression, or a body with its own `return`
    wordings: Sequence[str]  # each completes "a function that returns ..."
    k: Sequence[int | str | None] = (None,)
    given: str = "True"  # keeps out inputs on which the wordings leave the answer open, such as ties
    solution: str = ""  # the reference of a held-out task, where that differs
    misses: Sequence[str] = ()  # plausible wrong answers, besides those that `cases.SLIPS` derives

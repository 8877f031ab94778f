"""Keeps the held-out families out of composed tasks, whole or as a stretch of steps, with any constant."""

import ast
from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import product
from typing import Any

from services.proposer.composed.moves import Move
from services.proposer.families import FAMILIES
from services.proposer.families.cases import define, draw_cases
from services.proposer.families.splits import split_of

Chosen = tuple[Move, int | str | None]  # with its constant
_Cases = list[tuple[tuple[Any, ...], Any]]
_ARGUMENTS = {
    "number": (int,),
    "small": (int,),
    "word": (str,),
    "sentence": (str,),
    "table": (dict,),
    "two numbers": (int, int),
    "two words": (str, str),
    "two lists": (list, list),
}


class Guard:
    def __init__(self) -> None:
        self._held_out: dict[tuple[type, ...], list[tuple[object, _Cases]]] = defaultdict(list)
        for family in FAMILIES:
            for k in family.k if split_of(family.name) != "train" else ():
                cases = [
                    (ast.literal_eval(f"({case.arguments},)"), ast.literal_eval(case.expected))
                    for case in draw_cases(family, k)
                ]
                self._held_out[tuple(map(type, cases[0][0]))].append((k, cases))
        self._verdicts: dict[tuple[object, ...], bool] = {}

    def allows(self, chain: Sequence[Chosen]) -> bool:
        stretches = (chain[start:end] for end in range(len(chain) + 1) for start in range(end))
        return not any(map(self._is_held_out, stretches))

    def _is_held_out(self, stretch: Sequence[Chosen]) -> bool:
        key = tuple((move.takes, move.code, k) for move, k in stretch)
        if key not in self._verdicts:
            function = _function([move for move, _ in stretch])
            self._verdicts[key] = any(
                _solves(function, constants, cases)
                for theirs, cases in self._held_out[_ARGUMENTS.get(stretch[0][0].takes, (list,))]
                for constants in product(
                    *({k, theirs} if type(k) is type(theirs) else [k] for _, k in stretch)
                )
            )
        return self._verdicts[key]


def _function(moves: Sequence[Move]) -> Callable[..., Any]:
    codes = (move.code.replace("$x", "a").replace("$k", f"k[{i}]") for i, move in enumerate(moves))
    body = "".join(f"    a = {code.replace('$', '')}\n" for code in codes)
    return define(f"def f(k, a, b=None):\n{body}    return a")


def _solves(function: Callable[..., Any], constants: Sequence[object], cases: _Cases) -> bool:
    try:
        for arguments, expected in cases:
            if function(constants, *arguments) != expected:
                return False
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError):
        return False
    return True

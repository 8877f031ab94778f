"""More inputs like a model's own. A small model seldom writes enough different ones to hide any.

They keep the types, the signs and the characters of those that it wrote, so as to stay within what the
statement speaks of.
"""

import ast
import random
from typing import Any

from common.text.python_source import expression, literal

ENOUGH_CALLS = 8
_TRIES = 40


def topped_up(calls: tuple[str, ...], keep_order: bool) -> tuple[str, ...]:
    """`calls`, whose arguments are literals, and then variations. `keep_order` leaves sorted lists so."""
    dice, found = random.Random(repr(calls)), dict.fromkeys(calls)
    for attempt in range(_TRIES):
        call = expression(calls[attempt % len(calls)])
        if len(found) >= ENOUGH_CALLS or not isinstance(call, ast.Call):
            break
        given = [*call.args, *(keyword.value for keyword in call.keywords)]
        names = [""] * len(call.args) + [f"{keyword.arg}=" for keyword in call.keywords]
        values = _all_varied([literal(node) for node in given], dice, keep_order)
        arguments = ", ".join(f"{name}{value!r}" for name, value in zip(names, values, strict=True))
        found[f"{ast.unparse(call.func)}({arguments})"] = None
    return tuple(found)


def _all_varied(values: list[Any], dice: random.Random, keep_order: bool) -> list[Any]:
    """Lists side by side may have to be as long as each other, so only a lone one changes its length."""
    is_lone = sum(isinstance(value, list) for value in values) == 1
    return [_varied(value, dice, keep_order, is_lone) for value in values]


def _varied(value: Any, dice: random.Random, keep_order: bool, resize: bool = False) -> Any:
    match value:
        case bool():
            return dice.random() < 0.5
        case int() if value:
            size = dice.randint(max(1, abs(value) // 2), abs(value) + abs(value) // 2 + 3)
            return size if value > 0 else -size
        case float():
            return round(value * dice.choice((0.5, 0.75, 1.25, 1.5)), 4)
        case str():
            return _shuffled(value, dice)
        case list() if value:
            items = (
                dice.choices(value, k=dice.randint(max(1, len(value) - 2), len(value) + 1))
                if resize
                else value
            )
            items = [_varied(item, dice, keep_order) for item in items]
            is_sortable = {type(item) for item in items} in ({str}, {int}, {float}, {int, float})
            return (
                sorted(items) if keep_order and is_sortable and value == sorted(value, key=_rank) else items
            )
        case tuple():
            return tuple(_varied(item, dice, keep_order) for item in value)
        case dict():
            return {key: _varied(item, dice, keep_order) for key, item in value.items()}
    return value


def _rank(item: Any) -> tuple[Any, ...]:
    """Orders items of any type, numbers by their size."""
    return (0, item) if isinstance(item, int | float) else (1, str(item))


def _shuffled(text: str, dice: random.Random) -> str:
    """Each letter or digit gives way to another of its kind from the text, so that its pattern stays."""
    kinds = [[c for c in text if is_kind(c)] for is_kind in (str.islower, str.isupper, str.isdigit)]
    return "".join(next((dice.choice(kind) for kind in kinds if c in kind), c) for c in text)

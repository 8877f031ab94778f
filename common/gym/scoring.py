"""Whether an answer is right: the package's scorer gives full marks, and a guard closes that scorer's holes.

Partial marks count for nothing, since most are for any text at all, or for text that contains the answer.
"""

import ast
import json
import math
import re
from collections import Counter
from collections.abc import Callable
from fractions import Fraction
from typing import Any

from common.gym.package import data_set

Entry = dict[str, Any]  # the package's own: `answer` and `metadata`
Guard = Callable[[str, Entry], bool]

# These scorers hand the answer to SymPy, which runs it as Python.
SYMBOLIC = (
    "countdown",
    "puzzle24",
    "simple_integration",
    "intermediate_integration",
    "polynomial_multiplication",
)

_NUMBER = re.compile(r"\d+(?:\.\d+)?(?:e[-+]?\d+)?", re.IGNORECASE)
_WORD = re.compile(r"[^\W\d_]+")
_ARITHMETIC = (
    ast.Expression,
    ast.BinOp,
    ast.UnaryOp,
    ast.Add,
    ast.Sub,
    ast.Mult,
    ast.Div,
    ast.USub,
    ast.UAdd,
)
_FUNCTIONS = frozenset(
    "sin cos tan cot sec csc asin acos atan sinh cosh tanh asinh acosh atanh exp log ln sqrt Abs pi".split()  # noqa: SIM905
)


def is_right(name: str, level: int, entry: Entry, answer: str) -> bool:
    scorer = data_set(name, level).score_answer
    if name in ("arc_agi", "rearc"):  # JSON has made lists of the tuples that they compare with
        entry["metadata"]["output"] = tuple(map(tuple, entry["metadata"]["output"]))
    for text in dict.fromkeys([answer, answer.removesuffix(".")]):
        try:
            # The guard goes first: it is what keeps an answer from running beside the expected value.
            if text and (name not in _GUARDS or _GUARDS[name](text, entry)) and scorer(text, entry) == 1:
                return True
        except MemoryError:
            raise
        except Exception:  # several scorers raise on an answer that they cannot parse
            continue
    return False


def _is_formula(answer: str, entry: Entry) -> bool:
    """Numbers, letters, powers and elementary functions. Not `integrate(...)`, which would do the work."""
    for node in ast.walk(ast.parse(answer, mode="eval")):
        match node:
            case ast.Name(id=name) if len(name) == 1 or name in _FUNCTIONS:
                pass
            case ast.Call(func=ast.Name(id=name)) if name in _FUNCTIONS:
                pass
            case ast.Constant(value=int() | float()) | ast.Pow() | ast.Load():
                pass
            case _ if not isinstance(node, _ARITHMETIC):
                return False
    return answer.isascii() and "#" not in answer


def _reaches_target(answer: str, entry: Entry) -> bool:
    """Exactly, with the four operations and each given number once."""
    nodes = list(ast.walk(ast.parse(answer, mode="eval")))
    numbers = [node.value for node in nodes if isinstance(node, ast.Constant)]
    return (
        bool(re.fullmatch(r"[-+*/() 0-9]+", answer))
        and all(isinstance(node, (*_ARITHMETIC, ast.Constant)) for node in nodes)
        and sorted(numbers) == sorted(entry["metadata"]["numbers"])  # type: ignore[type-var]
        and _value(nodes[1]) == entry["metadata"].get("target", 24)
    )


def _value(node: Any) -> Fraction:
    match node:
        case ast.UnaryOp(op=sign, operand=operand):
            return -_value(operand) if isinstance(sign, ast.USub) else _value(operand)
        case ast.BinOp(left=left, op=ast.Add(), right=right):
            return _value(left) + _value(right)
        case ast.BinOp(left=left, op=ast.Sub(), right=right):
            return _value(left) - _value(right)
        case ast.BinOp(left=left, op=ast.Mult(), right=right):
            return _value(left) * _value(right)
        case ast.BinOp(left=left, right=right):
            return _value(left) / _value(right)
    return Fraction(node.value)


def _adds_nothing(*allowed: str) -> Guard:
    """For scorers that read the start of an answer, or skip what they cannot read."""

    def guard(answer: str, entry: Entry) -> bool:
        words, known = (Counter(_WORD.findall(text.lower())) for text in (answer, entry["answer"]))
        count, expected = (len(_NUMBER.findall(text)) for text in (answer, entry["answer"]))
        return set(words - known) <= set(allowed) and count <= expected

    return guard


def _spelt(pattern: str) -> Guard:
    return lambda answer, _: bool(re.fullmatch(pattern, answer))


def _same_numbers(answer: str, entry: Entry) -> bool:
    given, due = ([float(each) for each in ast.literal_eval(text)] for text in (answer, entry["answer"]))
    return given == due


def _near(tolerance: float) -> Guard:
    return lambda answer, entry: math.isclose(_float(answer), _float(entry["answer"]), rel_tol=tolerance)


def _float(text: str) -> float:
    above, _, below = text.replace(",", "").partition("/")
    return float(above) / float(below or 1)


def _colours_each_vertex_once(answer: str, entry: Entry) -> bool:
    return len(json.loads(answer)) == len(entry["metadata"]["puzzle"]["vertices"])


_GUARDS: dict[str, Guard] = {
    "advanced_geometry": _adds_nothing(),
    "coin_flip": _near(1e-3),  # "0" begins every probability
    "complex_arithmetic": _spelt(r"[-+. 0-9ij]+"),  # "nan" is at no distance from anything
    "countdown": _reaches_target,
    "cryptarithm": _adds_nothing(),
    "fraction_simplification": _adds_nothing("frac", "dfrac"),
    "game_of_life": lambda answer, entry: json.loads(answer) == json.loads(entry["answer"]),
    "graph_color": _colours_each_vertex_once,
    "intermediate_integration": _is_formula,
    "kakurasu": _adds_nothing(),
    "knights_knaves": _adds_nothing("a", "an", "and"),
    "number_format": _near(1e-12),  # the candidates can lie within its tolerance of each other
    "number_sorting": _same_numbers,  # it lets each number be wrong by 1
    "polynomial_equations": _adds_nothing(),
    "polynomial_multiplication": _is_formula,
    "pool_matrix": _adds_nothing(),
    "puzzle24": _reaches_target,  # it takes any four numbers, and 24.9
    "quantum_lock": _spelt(r"[-A-Ca-c→>,\s]+"),
    "rubiks_cube": _spelt(r"(\d?[A-Z]w?['\d]*(\s+|$))+"),
    "rush_hour": _spelt(r"([A-Z][-+]\d+[\s,]*)+"),
    "simple_integration": _is_formula,
    "survo": _adds_nothing(),
    "time_intervals": _adds_nothing("day", "days"),
    "word_sorting": _adds_nothing(),
}

"""The train families' references as a model learns to write them: plain loops, and a name for each step.

A family's own `reference` is terse, which suits deriving its tests and near misses. A small model that is
guided by such one-liners forgets how to write loops, and loses its way in a chain.
"""

import re

from services.proposer.families.family import Family
from services.proposer.families.solutions import SOLUTIONS
from services.proposer.families.steps import STEPS, Step

# What a step's result is called, where that is not the step's name.
RESULTS = {
    "sorted": "ordered",
    "reversed": "reverse",
    "sum": "total",
    "max": "maximum",
    "min": "minimum",
    "abs": "absolute",
    "is_odd": "odd",
    "magnitudes": "absolutes",
    "text": "string_form",
    "head": "first_items",
    "tail": "last_items",
    "start": "first_chars",
    "end": "last_chars",
    "skip": "rest",
    "chop": "front",
    "long": "longer",
    "plus": "more",
    "minus": "less",
    "occurrences": "count",
}


def worked_code(step: Step) -> str:
    return re.sub(r"\bv\b", "num", re.sub(r"\bw\b", "word", step.code.replace("v * v", "v ** 2")))


def worked(family: Family) -> str:
    order = family.name.split("_then_")
    if len(order) == 1 or not all(name in STEPS for name in order):
        return SOLUTIONS.get(family.name, family.reference)
    lines, last = [], "$a"
    for name in order:
        code, last = worked_code(STEPS[name]).replace("$x", last), RESULTS.get(name, name)
        lines.append(f"{last} = {code}")
    return "\n".join([*lines, f"return {last}"])

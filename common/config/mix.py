"""An item of `proposer.mix`: a source of tasks and its weight, as in `my-tasks.jsonl=0.5`."""

import math

MAX_WEIGHT = 1000
COMPOSED, COMPOSED_WEIGHT = "composed", 3  # it joins the built-in tasks unless the mix says otherwise
OWN_SOURCES = ("builtin", COMPOSED)


def split_weight(item: str) -> tuple[str, float]:
    source, _, number = item.rpartition("=")
    try:
        weight = float(number)
    except ValueError:
        weight = math.nan
    if not source.strip() or not 0 <= weight <= MAX_WEIGHT:
        raise ValueError(f"it should be a source, `=` and a weight from 0 to {MAX_WEIGHT}, as in builtin=0.5")
    return source.strip(), weight

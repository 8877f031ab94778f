"""Which validation tasks the solver is scored on during a run."""

import hashlib
from collections import Counter
from collections.abc import Iterable

from common.bus.messages import Task


def validation_order(tasks: Iterable[Task]) -> list[Task]:
    """The validation tasks, ordered so that any first few are spread evenly over the families.

    The order follows from the ids alone, so scores are comparable between steps, restarts and seeds.
    """
    shuffled = sorted((task for task in tasks if task.split == "validation"), key=_place)
    dealt: Counter[str] = Counter()
    rounds = {}
    for task in shuffled:
        rounds[task.id] = dealt[task.family]
        dealt[task.family] += 1
    return sorted(shuffled, key=lambda task: rounds[task.id])


def _place(task: Task) -> bytes:
    return hashlib.sha256(b"validation order " + task.id.encode(errors="replace")).digest()

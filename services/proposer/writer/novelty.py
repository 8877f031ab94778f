"""Is a written task new? It is not if a known one has its words, its code or its behaviour.

`Catalogue.recognise` knows a task by its phrases and its inputs. A model that thinks of a held-out problem by
itself uses neither, so here the draft's reference is run on the tests of known tasks.
"""

import re
from collections import deque
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass

from common.bus.messages import CodeTask, Fitness
from services.proposer.writer.likeness import Behaviour, behaviour, form, wording

HELD_OUT, OUR_OWN, DUPLICATE, UNCOMPARED = "held out", "one of our tasks", "duplicate", "cannot be compared"
MOST_RIVALS = 1000  # that one draft is run against, besides every held-out task
_BATCH = 100  # rivals in one run, which has a second of CPU time
_TWINS = re.compile(r"ValueError: twins \[([\d, ]+)\]")

# Another task's inputs may take this function for ever. Such a call says nothing either way.
_BOUNDED = """
def _bounded(*given):
    import sys
    left = 3000
    def count(*_):
        nonlocal left
        if (left := left - 1) < 0:
            raise TimeoutError
        return count
    sys.settrace(count)
    try:
        return {function}(*given)
    finally:
        sys.settrace(None)
"""
_COMPARISON = """\
_call, _twins = _bounded, []
for _index, _cases in [{rivals}]:
    _agreed = 0
    for _given, _due in _cases:
        try:
            assert _call(*_given) == _due
            _agreed += 1
        except TimeoutError:
            pass
        except Exception:
            break
    else:
        _twins += [_index] if _agreed > 1 else []
if _twins:
    raise ValueError("twins %r" % _twins[:20])
"""

Check = Callable[[CodeTask], Awaitable[Fitness]]  # has an evaluator run a task's reference on its tests


@dataclass(frozen=True)
class _Known:
    standing: str  # why a task like it is dropped
    wording: bytes
    form: bytes | None
    behaviour: Behaviour | None
    reference: str | None


class Novelty:
    def __init__(self, most_written: int) -> None:
        self._known: list[_Known] = []
        self._forms: set[tuple[str, bytes]] = set()
        self._written: deque[_Known] = deque(maxlen=most_written)

    def know(self, tasks: Iterable[CodeTask], standing: str | None = None) -> None:
        for task in tasks:
            code, why = form(task.reference), standing or (OUR_OWN if task.split == "train" else HELD_OUT)
            is_first = (why, code) not in self._forms  # one task's tests stand for all with that code
            if code:
                self._forms.add((why, code))
            tested = behaviour(task) if is_first else None
            self._known.append(_Known(why, wording(task.prompt), code, tested, task.reference))

    def wrote(self, task: CodeTask) -> None:
        self._written.appendleft(_described(task))

    async def flaw(self, task: CodeTask, check: Check) -> str | None:
        draft = _described(task)
        known = sorted([*self._written, *self._known], key=lambda each: each.standing != HELD_OUT)
        for each in known:
            if each.wording == draft.wording or (draft.form and each.form == draft.form):
                return each.standing
        if draft.behaviour is None:
            return UNCOMPARED
        rivals = [k for k in known if k.behaviour and k.behaviour.shapes & draft.behaviour.shapes]
        rivals = rivals[: MOST_RIVALS + sum(rival.standing == HELD_OUT for rival in rivals)]
        for start in range(0, len(rivals), _BATCH):
            twins = await _solved_by(draft, rivals[start : start + _BATCH], check)
            if twins is None:
                return UNCOMPARED
            for twin in twins:
                if _is_conclusive(twin) or await _solved_by(twin, [draft], check):
                    return twin.standing
        return None


def _described(task: CodeTask) -> _Known:
    return _Known(DUPLICATE, wording(task.prompt), form(task.reference), behaviour(task), task.reference)


def _is_conclusive(twin: _Known) -> bool:
    """A few yes-or-no tests are passed by luck. To doubt is safe only where the twin is not held out."""
    return twin.standing == HELD_OUT or not (twin.reference and twin.behaviour and twin.behaviour.results < 3)


async def _solved_by(solver: _Known, rivals: list[_Known], check: Check) -> list[_Known] | None:
    """The rivals whose tests its reference passes, or None if that could not be found out."""
    assert solver.behaviour
    cases = ", ".join(
        f"({index}, {each.behaviour.cases})" for index, each in enumerate(rivals) if each.behaviour
    )
    comparison = CodeTask(
        id="comparison",
        prompt="",
        tests=(_COMPARISON.format(rivals=cases),),
        reference=f"{solver.reference}\n{_BOUNDED.format(function=solver.behaviour.function)}",
    )
    fitness = await check(comparison)
    if fitness.fit:
        return []
    found = _TWINS.search(fitness.reason)
    numbers = re.findall(r"\d+", found[1]) if found else []
    return [each for index, each in enumerate(rivals) if str(index) in numbers] or None

"""A judge's probabilities against execution's verdicts. Intervals resample tasks, whose answers are alike."""

import random
import statistics
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

RESAMPLES = 1000


class Judged(NamedTuple):
    passed: bool  # by execution
    probability: float


Groups = Sequence[Sequence[Judged]]


def auc(answers: Sequence[Judged]) -> float | None:
    """The chance that a right answer is ranked above a wrong one. A tie counts half."""
    wrong = sorted(each.probability for each in answers if not each.passed)
    right = [each.probability for each in answers if each.passed]
    if not (wrong and right):
        return None
    return sum(bisect_left(wrong, p) + bisect_right(wrong, p) for p in right) / (2 * len(wrong) * len(right))


def figures(groups: Groups, pass_mark: float, gap: float) -> dict[str, float | None]:
    answers = [each for group in groups for each in group]
    rate = _mean(each.passed for each in answers)
    mixed = [group for group in groups if auc(group) is not None]

    def teaches(group: Sequence[Judged]) -> bool:
        return max(each.probability for each in group) - min(each.probability for each in group) >= gap

    return {
        "accuracy": _mean((each.probability >= pass_mark) == each.passed for each in answers),
        "majority_baseline": None if rate is None else max(rate, 1 - rate),
        "false_passes": _mean(each.probability >= pass_mark for each in answers if not each.passed),
        "false_failures": _mean(each.probability < pass_mark for each in answers if each.passed),
        "auc": auc(answers),
        "auc_within_groups": _mean(map(auc, mixed)),
        "mixed_groups_that_reach_the_gap": _mean(map(teaches, mixed)),
        "other_groups_that_reach_the_gap": _mean(teaches(g) for g in groups if len(g) > 1 and auc(g) is None),
    }


def with_intervals(groups: Groups, measure: Callable[[Groups], dict[str, float | None]]) -> dict[str, object]:
    """Each figure as [value, low, high], by a seeded percentile bootstrap at 95%."""
    draw = random.Random(0)
    resampled = [measure(draw.choices(groups, k=len(groups))) for _ in range(RESAMPLES)]
    report: dict[str, object] = {}
    for name, value in measure(groups).items():
        values = [each[name] for each in resampled if each[name] is not None]
        if value is None or len(values) < 2:
            report[name] = None
            continue
        low, *_, high = statistics.quantiles(values, n=40, method="inclusive")
        report[name] = [round(each, 3) for each in (value, low, high)]
    return report


def _mean(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return statistics.fmean(known) if known else None

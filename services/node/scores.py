"""Pass rates and their 95% intervals. The task is the unit: its samples are not independent."""

import math
import statistics
from collections.abc import Sequence

_Z = statistics.NormalDist().inv_cdf(0.975)


def wilson_interval(rate: float, n: int) -> tuple[float, float]:
    centre = rate + _Z**2 / (2 * n)
    spread = _Z * math.sqrt(rate * (1 - rate) / n + _Z**2 / (4 * n**2))
    scale = 1 + _Z**2 / n
    low = 0.0 if rate == 0 else (centre - spread) / scale
    high = 1.0 if rate == 1 else (centre + spread) / scale
    return low, high


def paired_interval(before: Sequence[bool], after: Sequence[bool]) -> tuple[float, float]:
    """For the gain on the same tasks, by Agresti and Min: each of the four outcomes gets half a task."""
    n = len(before) + 2
    won = sum(new and not old for old, new in zip(before, after, strict=True)) + 0.5
    lost = sum(old and not new for old, new in zip(before, after, strict=True)) + 0.5
    spread = _Z * math.sqrt(won + lost - (won - lost) ** 2 / n) / n
    return max(-1.0, (won - lost) / n - spread), min(1.0, (won - lost) / n + spread)


def mean_interval(gains: Sequence[float]) -> tuple[float, float]:
    """For the mean of a few independent gains, such as those of families, by Student's t."""
    freedom = len(gains) - 1
    # Beyond the table, three terms of the Cornish-Fisher expansion are right to 0.3%.
    t = {1: 12.706, 2: 4.303, 3: 3.182, 4: 2.776, 5: 2.571, 6: 2.447, 7: 2.365}.get(freedom) or (
        _Z + (_Z**3 + _Z) / (4 * freedom) + (5 * _Z**5 + 16 * _Z**3 + 3 * _Z) / (96 * freedom**2)
    )
    mean, spread = statistics.fmean(gains), t * statistics.stdev(gains) / math.sqrt(len(gains))
    return max(-1.0, mean - spread), min(1.0, mean + spread)

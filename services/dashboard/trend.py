"""What the validation scores show, given their noise. Training reward has no say: the curriculum seeks hard
tasks, so it can stay level, or fall, while the model improves."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import takewhile
from statistics import fmean
from typing import Literal, NamedTuple

from common.config.games import PAST, POLICY
from common.runs.chance import Z, margin, return_margin, too_few_to_tell

SCORES_FOR_FLAT, SCORES_FOR_PLATEAU = 3, 6
FALL = 1.5  # margins below the best score. More than 1, since the best of many is itself a lucky one.
# In chips a hand: the least change of an exact exploitability that counts, and the noise of a sampled one.
EXACT_MARGIN, SAMPLED_MARGIN = 0.02, 0.15
GIVEN_BACK = 1 / 3  # of the best gain in exploitability or return. Those swing, so less is no fall.


class Evaluation(NamedTuple):
    game: str
    opponent: str
    n: int
    win_rate: float
    draw_rate: float
    invalid_rate: float
    reward_mean: float


class Score(NamedTuple):
    step: int
    rate: float
    tasks: int
    start: float  # the untrained model's rate on the same tasks
    evaluations: tuple[Evaluation, ...] = ()  # in games; the rate is the first one's
    exploitability: float | None = None
    exploitability_start: float | None = None  # only where exploitability picks the best checkpoint
    spread: float | None = None  # only in control, where `rate` is a mean return: half of its interval
    start_spread: float | None = None

    @property
    def exam(self) -> tuple[int, float, float | None]:
        """Changes when a run is resumed with other validation tasks."""
        return self.tasks, self.start, self.exploitability_start

    @property
    def by_exploitability(self) -> bool:
        return self.exploitability is not None and self.exploitability_start is not None

    @property
    def merit(self) -> float:
        """More is better."""
        return -(self.exploitability or 0) if self.by_exploitability else self.rate


@dataclass(frozen=True)
class Trend:
    shape: Literal["few tasks", "moving", "unclear", "none", "gain", "plateau", "fell", "worse"]
    latest: Score
    best: Score
    margin: float  # a change from the start that is smaller than this may be chance
    level_since: int = 0  # for a plateau


def trend_of(scores: Sequence[Score], is_exact: bool = True) -> Trend | None:
    """By the latest score, never the best. Scores on other tasks than the latest's take no part."""
    if not scores:
        return None
    latest = scores[-1]
    newest_first = list(takewhile(lambda score: score.exam == latest.exam, reversed(scores)))
    best = max(newest_first, key=lambda score: score.merit)
    if latest.by_exploitability:
        return _by_exploitability(newest_first[::-1], best, EXACT_MARGIN if is_exact else SAMPLED_MARGIN)

    def chance(one: float, other: float, ones_spread: float | None = None) -> float:
        if latest.spread is None:
            return margin(one, other, latest.tasks)
        return return_margin(latest.spread, ones_spread)

    noise, change = chance(latest.start, latest.rate, latest.start_spread), latest.rate - latest.start
    if latest.evaluations and latest.evaluations[0].opponent in (POLICY, PAST):
        return Trend("moving", latest, best, noise)
    if (
        too_few_to_tell(latest.start, latest.rate, latest.tasks)
        if latest.spread is None
        else latest.tasks < 2
    ):
        return Trend("few tasks", latest, best, noise)
    if change < -noise:
        return Trend("worse", latest, best, noise)
    slack = 0 if latest.spread is None else GIVEN_BACK * (best.rate - latest.start)
    if best.rate - latest.rate > max(FALL * chance(best.rate, latest.rate), slack):
        return Trend("fell", latest, best, noise)
    if change <= noise:
        return Trend("unclear" if len(newest_first) < SCORES_FOR_FLAT else "none", latest, best, noise)
    if since := _level_since(newest_first[::-1], lambda before, now: chance(before, now) / Z):
        return Trend("plateau", latest, best, noise, since)
    return Trend("gain", latest, best, noise)


def _by_exploitability(scores: Sequence[Score], best: Score, noise: float) -> Trend:
    latest = scores[-1]
    start = -(latest.exploitability_start or 0)
    if latest.merit < start - noise:
        return Trend("worse", latest, best, noise)
    if best.merit - latest.merit > max(FALL * noise, GIVEN_BACK * (best.merit - start)):
        return Trend("fell", latest, best, noise)
    if latest.merit <= start + noise:
        return Trend("unclear" if len(scores) < SCORES_FOR_FLAT else "none", latest, best, noise)
    since = _level_since(scores, lambda *_: noise / Z)
    return Trend("plateau" if since else "gain", latest, best, noise, since)


def _level_since(scores: Sequence[Score], error: Callable[[float, float], float]) -> int:
    """The middle step, if the last quarter of the run is no better than the second, by one standard error."""
    if len(scores) < SCORES_FOR_PLATEAU:
        return 0
    first, span = scores[0].step, scores[-1].step - scores[0].step
    earlier = [score for score in scores if span / 4 <= score.step - first <= span / 2]
    recent = [score for score in scores if score.step - first >= 3 * span / 4]
    if not earlier:
        return 0
    before, now = fmean(score.merit for score in earlier), fmean(score.merit for score in recent)
    return earlier[-1].step if now - before <= error(before, now) else 0

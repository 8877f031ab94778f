"""What the rewards so far say about how often the solver passes, and so about where a group will teach."""

from dataclasses import dataclass

PRIOR_ROLLOUTS = 2  # a parent's rate counts for as much as this many rollouts of the child


@dataclass(frozen=True)
class Tally:
    """Rollouts that passed and failed. Old ones fade, because the solver changes."""

    passes: float = 0
    failures: float = 0
    time: int = 0  # the number of groups that the curriculum had counted when this was last added to

    def faded(self, now: int, half_life: float) -> "Tally":
        share = 0.5 ** ((now - self.time) / half_life)
        return Tally(self.passes * share, self.failures * share, now)

    def plus(self, passes: int, failures: int, keep: float) -> "Tally":
        return Tally(self.passes * keep + passes, self.failures * keep + failures, self.time)

    def rate(self, prior: float) -> float:
        return (self.passes + PRIOR_ROLLOUTS * prior) / (self.passes + self.failures + PRIOR_ROLLOUTS)

    def chances_of_group(self, prior: float, group_size: int) -> tuple[float, float]:
        """Of both a pass and a failure, and of failures only, over what the rate may be (beta-binomial)."""
        passes = self.passes + PRIOR_ROLLOUTS * prior
        failures = self.failures + PRIOR_ROLLOUTS * (1 - prior)
        all_pass = all_fail = 1.0
        for i in range(group_size):
            all_pass *= (passes + i) / (passes + failures + i)
            all_fail *= (failures + i) / (passes + failures + i)
        return max(0.0, 1 - all_pass - all_fail), all_fail


@dataclass(frozen=True)
class Belief:
    tally: Tally
    prior: float  # the parent's rate

    @property
    def rate(self) -> float:
        return self.tally.rate(self.prior)


def shifted(rate: float, usual: float, seen: float) -> float:
    """`rate`, with its odds moved as far as those of `seen` are from those of `usual`."""
    odds = _odds(rate) * _odds(seen) / _odds(usual)
    return odds / (1 + odds)


def _odds(rate: float) -> float:
    return (rate + 0.01) / (1.01 - rate)  # finite at 0 and 1

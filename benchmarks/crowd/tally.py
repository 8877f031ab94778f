"""Which group was published when, and when each other node's bus had it."""

import statistics
from collections.abc import Callable, Collection
from dataclasses import dataclass, field

Pairs = Callable[[int, int], bool]  # which senders and receivers count


@dataclass
class Tally:
    nodes: Collection[int]
    sent: dict[str, tuple[int, float]] = field(default_factory=dict)
    arrived: dict[tuple[str, int], float] = field(default_factory=dict)
    repeats: int = 0  # and echoes

    def arrive(self, group: str, receiver: int, when: float) -> None:
        if (group, receiver) in self.arrived or self.sent[group][0] == receiver:
            self.repeats += 1
        else:
            self.arrived[group, receiver] = when

    def delivery(self, start: float, end: float, counts: Pairs) -> dict:
        """Of the groups published between `start` and `end`."""
        due = [
            (when, self.arrived.get((group, receiver)))
            for group, (sender, when) in self.sent.items()
            for receiver in self.nodes
            if start <= when < end and sender != receiver and counts(sender, receiver)
        ]
        delays = sorted(arrived - when for when, arrived in due if arrived is not None)
        return {
            "due": len(due),
            "delivered": round(len(delays) / len(due), 4) if due else None,
            "median_seconds": round(statistics.median(delays), 1) if delays else None,
            "p95_seconds": round(delays[int(0.95 * (len(delays) - 1))], 1) if delays else None,
        }

    def all_in_touch(self, start: float, counts: Pairs) -> float | None:
        """Seconds until every node had, from every other, a group published after `start`."""
        first: dict[tuple[int, int], float] = {}
        for (group, receiver), arrived in self.arrived.items():
            sender, when = self.sent[group]
            if when >= start and counts(sender, receiver):
                first[sender, receiver] = min(arrived, first.get((sender, receiver), arrived))
        pairs = sum(counts(a, b) for a in self.nodes for b in self.nodes if a != b)
        return round(max(first.values()) - start, 1) if len(first) == pairs else None

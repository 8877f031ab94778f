"""Follows `metrics.jsonl` and keeps it thinned, so that a run of any length takes the same memory."""

import json
import os
from collections import defaultdict, deque
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO

from common.runs.metrics import Metrics
from common.telemetry.evaluations import FIGURES, pairings_in
from services.dashboard.clipping import clipped
from services.dashboard.trend import Evaluation, Score

KEYS = (
    "reward_mean",
    "pass_rate",
    "tokens_per_second",
    "sampling_seconds",
    "grading_seconds",
    "learning_seconds",
    "foreign_groups",
    "episodes",
    "turns",
    "invalid_turns",
    "learned_reward_mean",
    "updates_per_second",
)
MOST_POINTS, RECENT_STEPS = 512, 256
# Of a longer backlog, only every few lines are parsed, besides the validated steps and the end.
PARSED_BYTES, _WHOLE_END_BYTES = 8 * 2**20, 2**18
_LONGEST_LINE = 2**18  # room for every pairing of a game run's evaluation


def number(row: Metrics, key: str) -> float | None:
    value = row.get(key)
    return value if isinstance(value, int | float) and abs(value) < 1e15 else None


@dataclass
class _Point:
    """A stretch of steps: the sums of its figures, and its last validation score."""

    step: int = 0
    sums: defaultdict[str, float] = field(default_factory=lambda: defaultdict(float))
    counts: defaultdict[str, int] = field(default_factory=lambda: defaultdict(int))
    score: Score | None = None

    def absorb(self, later: "_Point") -> None:
        self.step, self.score = later.step, later.score or self.score
        for key, count in later.counts.items():
            self.sums[key] += later.sums[key]
            self.counts[key] += count

    def mean(self, key: str) -> float | None:
        return round(self.sums[key] / self.counts[key], 4) if self.counts.get(key) else None


class Curves:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._file: BinaryIO | None = None  # kept open, so that a new file cannot reuse its inode
        self._forget()

    def refresh(self) -> None:
        try:
            current = self._path.stat()
            if self._file and (
                not os.path.samestat(current, os.fstat(self._file.fileno()))
                or current.st_size < self._file.tell()
            ):
                self.close()  # a restarted solver has cut it back
            if not self._file:
                self._forget()
                self._file = self._path.open("rb")
            self._read(self._file, current.st_size)
        except FileNotFoundError:
            self.close()
            self._forget()

    def close(self) -> None:
        if self._file:
            self._file.close()
            self._file = None

    @property
    def scores(self) -> list[Score]:
        kept = {point.score for point in self._points.values() if point.score}
        return sorted(kept | {self._best} if self._best else kept)

    def training(self) -> dict[str, list[Any]]:
        points = list(self._points.values())
        means = {key: [point.mean(key) for point in points] for key in KEYS}
        return {"step": [point.step for point in points], **means}

    def _forget(self) -> None:
        self.step, self.seconds, self.width = 0, 0.0, 1
        self.recent: deque[Metrics] = deque(maxlen=RECENT_STEPS)
        self._points: dict[int, _Point] = {}
        self._best: Score | None = None

    def _read(self, file: BinaryIO, size: int) -> None:
        left = size - file.tell()
        stride, count = left // PARSED_BYTES + 1, 0
        while line := file.readline(_LONGEST_LINE):
            if not line.endswith(b"\n") and len(line) < _LONGEST_LINE:  # still being written
                file.seek(-len(line), os.SEEK_CUR)
                return
            left -= len(line)
            if count % stride == 0 or left < _WHOLE_END_BYTES or b'"validation_start"' in line:
                try:
                    row = json.loads(line)
                except (ValueError, RecursionError):
                    continue
                if isinstance(row, dict) and type(row.get("step")) is int and self.step < row["step"] < 2**53:
                    self._add(row)
            count += 1

    def _add(self, row: Metrics) -> None:
        step = row["step"]
        stands_for, self.step = step - self.step, step  # more than one where lines were passed over
        validating = number(row, "validation_seconds") or 0
        self.seconds += max(0, (number(row, "seconds") or 0) - validating) * stands_for + validating
        self.recent.append(row)
        while step > self.width * MOST_POINTS:
            self._halve()
        point = self._points.get(index := (step - 1) // self.width)
        if point is None:
            point = self._points[index] = _Point()
        point.step = step
        for key in KEYS:
            if (value := number(row, key)) is not None:
                point.sums[key] += value * stands_for
                point.counts[key] += stands_for
        if score := _score(row):
            point.score = score
            if not (self._best and self._best.exam == score.exam and self._best.merit > score.merit):
                self._best = score

    def _halve(self) -> None:
        wider: dict[int, _Point] = defaultdict(_Point)
        for index, point in self._points.items():
            wider[index // 2].absorb(point)
        self._points, self.width = dict(wider), 2 * self.width


def _score(row: Metrics) -> Score | None:
    start, tasks = number(row, "validation_start"), number(row, "validation_tasks")
    match number(row, "validation_return"), row.get("validation_interval"):
        case float(mean), [float(low), float(high)] if start is not None and tasks and 0 <= high - low < 1e15:
            before = number(row, "validation_start_spread")
            return Score(row["step"], mean, int(tasks), start, spread=(high - low) / 2, start_spread=before)
    if (rate := number(row, "validation_pass_rate")) is None:
        return None
    if start is None or tasks is None or not (0 <= rate <= 1 and 0 <= start <= 1 and tasks >= 1):
        return None
    evaluations = tuple(
        Evaluation(clipped(each["game"]), clipped(each["opponent"]), **{key: each[key] for key in FIGURES})
        for each in pairings_in(row)
    )
    exploitability = number(row, "exploitability"), number(row, "exploitability_start")
    return Score(row["step"], rate, int(tasks), start, evaluations, *exploitability)

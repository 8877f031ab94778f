"""Draws questions from the package's generators. It runs in a process apart."""

import contextlib
import io
import json
import signal
from collections import Counter
from collections.abc import Iterator
from difflib import get_close_matches
from typing import Any, NoReturn

from common.errors import BadInput
from common.gym.generators import DRAWS, MATCHED, REFUSED, SLOW
from common.gym.package import MAX_LEVEL, data_set, factory, levels
from common.gym.scoring import is_right
from common.language.answers import MAX_CHARACTERS, answer_of, as_reply
from services.proposer.apart import seed_chance

MAX_PROMPT_CHARACTERS = 12_000
MOST_ALIKE = 0.1  # of a level's draws may share an answer, or an even share if it has fewer than ten
_NOT_FOR_SCORING = ("source_dataset", "source_index", "difficulty")
DRAW_SECONDS = 5  # of CPU time; a safeguard, since some generators search without end on an unlucky draw


class _Stuck(BaseException):
    """Not an `Exception`, which generators catch in order to try again."""


def rows(*names: str) -> Iterator[dict[str, Any]]:
    try:
        known = sorted(factory().DATASETS.keys() - REFUSED.keys())
    except ImportError as error:
        raise BadInput(f"Reasoning Gym does not load ({error}). Install its extra again.") from None
    for name in names:
        if name not in known:
            near = get_close_matches(name, known, n=1)
            hint = f"Did you mean {near[0]}?" if near else f"It has {', '.join(known)}."
            raise BadInput(f"Reasoning Gym has no generator {name[:80]!r}. {hint}")
    for name in names:
        if not (drawn := list(draw(name, *SLOW.get(name, (MAX_LEVEL, DRAWS))))):
            raise BadInput(f"Reasoning Gym's {name} made no question that can be used. Leave it out.")
        yield from drawn


def draw(name: str, highest: int, draws: int) -> Iterator[dict[str, Any]]:
    for level in levels(name):
        if level > highest:
            return
        seed_chance(level)  # some generators draw from the shared ones too
        try:
            entries = data_set(name, level)
        except (AssertionError, ValueError):  # several curricula climb past their own generator's bounds
            continue
        drawn = []
        for index in range(draws):
            try:
                with _in_time(), contextlib.redirect_stdout(io.StringIO()):  # some generators print
                    row = _row(name, level, entries[index])
            except _Stuck:
                break  # the level has fewer questions, and none of them changes its id or split
            except Exception:  # some give up on an unlucky draw
                continue
            if row:
                drawn.append(row)
        yield from _evened(drawn)


def _evened(drawn: list[dict[str, Any]]) -> Iterator[dict[str, Any]]:
    """Without the surplus of any one answer. Half of the package's `gcd` questions have the answer 1."""
    most = len(drawn) * max(MOST_ALIKE, 1 / max(1, len({row["reference"] for row in drawn})))
    seen: Counter[str | None] = Counter()
    for row in drawn:
        if row["reference"] is None or seen[row["reference"]] < most:
            yield row
        seen[row["reference"]] += 1


@contextlib.contextmanager
def _in_time() -> Iterator[None]:
    def give_up(*_: object) -> NoReturn:
        raise _Stuck

    signal.signal(signal.SIGPROF, give_up)
    signal.setitimer(signal.ITIMER_PROF, DRAW_SECONDS, 0.1)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)


def _row(name: str, level: int, entry: dict[str, Any]) -> dict[str, Any] | None:
    """None unless the reference can be written as a reply, and passes as the evaluator will score it."""
    prompt, reference = entry["question"].strip(), _reference(entry)
    if len(prompt) > MAX_PROMPT_CHARACTERS:
        return None
    if reference is not None and not (
        0 < len(reference) <= MAX_CHARACTERS and answer_of(as_reply(reference)) == reference
    ):
        return None
    row = {"prompt": prompt, "reference": reference, "family": name, "level": level}
    if name in MATCHED:
        return row
    metadata = {key: value for key, value in entry["metadata"].items() if key not in _NOT_FOR_SCORING}
    data = json.dumps({"answer": reference, "metadata": metadata}, default=str, skipkeys=True)
    if reference is not None and not is_right(name, level, json.loads(data), reference):
        return None
    return row | {"scorer": name, "data": data}


def _reference(entry: dict[str, Any]) -> str | None:
    """Where many answers are right the package gives none, but may keep an example."""
    metadata = entry["metadata"]
    if entry["answer"] is not None:
        return str(entry["answer"]).strip()
    if "possible_answer" in metadata:
        return json.dumps(metadata["possible_answer"])
    return metadata.get("example_correct_answer") or None

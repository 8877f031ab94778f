"""The sources that a run draws tasks from, and whose turn it is."""

import hashlib
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

import structlog

from common.bus.messages import Task
from common.config.mix import OWN_SOURCES
from common.config.schema import Config
from common.errors import BadInput
from services.proposer.recognition import Catalogue
from services.proposer.sources import is_public, load_tasks

K = TypeVar("K")
log = structlog.get_logger()


@dataclass(frozen=True, eq=False)
class Source:
    name: str
    tag: str  # empty for `proposer.tasks`; else it begins each task's id, since sources number theirs alike
    weight: float
    tasks: Sequence[Task]
    shareable: bool
    guided: bool


def load_sources(config: Config) -> list[Source]:
    """`proposer.tasks` comes first. Only its held-out tasks are ever scored."""
    sources: list[Source] = []
    for name, weight in config.proposer.weights.items():
        tasks, tag = load_tasks(name), ""
        if name != config.proposer.tasks:
            tag = hashlib.sha256(name.encode(errors="replace")).hexdigest()[:8]
            tasks = _without_lookalikes(name, tasks, sources[0])
            tasks = [task.model_copy(update={"id": f"{tag}/{task.id}"}) for task in tasks]
        shareable = is_public(name) or name in config.swarm.shared_sources
        sources.append(Source(name, tag, weight, tasks, shareable, config.is_guided(name)))
        _describe(sources[-1], config)
    return sources


def _without_lookalikes(name: str, tasks: Sequence[Task], scored: Source) -> list[Task]:
    held_out = Catalogue(task for task in scored.tasks if task.split != "train")
    kept = [task for task in tasks if task.split != "train" or not held_out.recognise(task).held_out]
    if (dropped := len(tasks) - len(kept)) and name not in OWN_SOURCES:
        log.warning(f"{dropped} of the tasks in {name} are left out, since they resemble held-out ones.")
    return kept


def _describe(source: Source, config: Config) -> None:
    splits = Counter(task.split for task in source.tasks)
    held_out = f"{splits['validation']} for validation and {splits['test']} for test"
    if not splits["train"] and source.weight:
        key = "proposer.mix" if source.tag else "--tasks"
        raise BadInput(
            f"{source.name} has no tasks to train on: it holds {held_out}. "
            f"Give {key} a source with a train split, or score a model on this one with `waggle eval`."
        )
    rest = f"with weight {source.weight:g}" if source.tag else held_out
    log.info(f"Tasks from {source.name}: {splits['train']} to train on, {rest}.")
    if config.swarm.enabled:
        way = "Adding it to swarm.shared_sources" if source.tag else "--share-tasks"
        fate = "go to peers" if source.shareable else f"stay on this machine. {way} lets peers have them"
        log.info(f"These tasks and your answers to them {fate}.")


class Turns(Generic[K]):
    """Takes turns in proportion to the weights, as evenly as can be, so that every step has the same mix."""

    def __init__(self, weights: Mapping[K, float]) -> None:
        self.weights = {key: weight for key, weight in weights.items() if weight}
        self._credit = dict.fromkeys(self.weights, 0.0)

    def next(self, without: K | None = None) -> K:
        """`without` has nothing to give just now, and earns no turns to make up for later."""
        present = [key for key in self.weights if key != without]
        for key in present:
            self._credit[key] += self.weights[key]
        chosen = max(present, key=self._credit.__getitem__)
        self._credit[chosen] -= sum(self.weights[key] for key in present)
        return chosen

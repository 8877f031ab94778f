"""What one solver practises: a curriculum for each source, kept in the run folder."""

import asyncio
import random
import secrets
from collections.abc import Sequence
from pathlib import Path

from common.bus.messages import Rewards, Task
from common.config.schema import Config
from services.proposer.curriculum import Curriculum
from services.proposer.mix import Source
from services.proposer.saved_curriculum import SavedCurriculum


class Syllabus:
    def __init__(self, config: Config, run: str, sources: Sequence[Source], folder: Path) -> None:
        # Peers with one seed would all draw the same tasks, and have nothing to tell each other.
        seed = secrets.randbits(63) if config.swarm.enabled else config.seed
        self.curricula: dict[Source, Curriculum] = {}
        self._files: dict[Source, SavedCurriculum] = {}
        for source in (each for each in sources if each.weight):
            self.curricula[source] = Curriculum(
                source.tasks, config.proposer.curriculum, config.solver.group_size, seed, source.guided
            )
            name = "curriculum" + (f"-{source.tag}" if source.tag else "")
            self._files[source] = SavedCurriculum(folder, name if run == config.run else f"{name}@{run}")
            self._files[source].restore(self.curricula[source])
        self._unsaved: set[Source] = set()
        self._saving = asyncio.Lock()

    def draw(self, source: Source, others: Sequence["Syllabus"] = ()) -> Task:
        """Of the `others`, the solver that has done most tells which tasks are hard for their level."""
        self._unsaved.add(source)
        elders = [other.curricula[source] for other in others if other is not self]
        return self.curricula[source].draw(max(elders, key=lambda each: each.memory.counted, default=None))

    def frontier(self, dice: random.Random) -> tuple[Source, Task]:
        sources = [source for source, curriculum in self.curricula.items() if curriculum]
        [source] = dice.choices(sources, [source.weight for source in sources])
        return source, self.curricula[source].frontier(dice)

    def observe(self, rewards: Rewards) -> None:
        for source, curriculum in self.curricula.items():
            if curriculum.observe(rewards):
                self._unsaved.add(source)

    async def save(self) -> None:
        async with self._saving:
            while self._unsaved:
                source = self._unsaved.pop()
                file = self._files[source]
                await asyncio.to_thread(file.write, file.encode(self.curricula[source]))

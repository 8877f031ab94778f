"""The proposer's settings."""

from typing import Literal

from pydantic import Field, model_validator

from common.config.mix import COMPOSED, COMPOSED_WEIGHT, split_weight
from common.config.section import Section
from common.config.writer import WriterConfig


class ProposerConfig(Section):
    tasks: str = Field("builtin", min_length=1)
    """`builtin`, a task file, a Hub data set, `reasoning-gym`, or a generator as `file.py:function`."""
    mix: tuple[str, ...] = Field((), max_length=32)
    """More sources to train on, each as `SOURCE=WEIGHT`. `tasks` has weight 1, and beside `builtin`,
    `composed` has 3, unless they are listed."""
    curriculum: Literal["adaptive", "uniform"] = "adaptive"
    """Whether the choice of tasks follows the solver's rewards."""
    writer: WriterConfig = Field(default_factory=WriterConfig)

    @property
    def weights(self) -> dict[str, float]:
        """Of `tasks`, which comes first, and of each source in the mix that is not switched off."""
        usual = {COMPOSED: float(COMPOSED_WEIGHT)} if self.tasks == "builtin" else {}
        weights = {self.tasks: 1.0} | usual | dict(map(split_weight, self.mix))
        return {source: weight for source, weight in weights.items() if weight or source == self.tasks}

    @model_validator(mode="after")
    def _has_a_source(self) -> "ProposerConfig":
        if not any(self.weights.values()):
            raise ValueError("every source in proposer.mix has weight 0, so there is nothing to train on")
        return self

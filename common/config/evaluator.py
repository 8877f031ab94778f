"""The evaluator's settings."""

from pydantic import Field

from common.config.judge import JudgeConfig
from common.config.section import Section


class EvaluatorConfig(Section):
    cpu_seconds: float = Field(10, gt=0, le=600)
    """The most CPU time that one answer may use."""
    min_cpu_seconds: float = Field(0.5, gt=0, le=600)
    """In training an answer gets 50 times the CPU time of the task's reference, and at least this much."""
    memory_mb: int = Field(1024, ge=64, le=2**20)
    """Memory that one answer may use."""
    reward: str | None = None
    """Your own function, such as `my_reward.py:reward`, which has the last word on each training reward."""
    function_seconds: float = Field(10, gt=0, le=3600)
    """How long that function may take over one answer."""
    judge: JudgeConfig = Field(default_factory=JudgeConfig)

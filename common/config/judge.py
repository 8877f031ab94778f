"""The settings of the frozen model that the evaluator can ask whether an answer is correct."""

from typing import Literal

from pydantic import Field

from common.config.addresses import Address
from common.config.section import Section


class JudgeConfig(Section):
    mode: Literal["execution", "judge", "fallback"] = "execution"
    """What scores code in training: its tests, the judge, or the judge only where no test can run."""
    peers: bool = False
    """A peer's answer that passes its tests is learned only if the judge finds nothing else in it."""
    model: str = Field("Qwen/Qwen2.5-Coder-1.5B-Instruct", min_length=1)
    """A Hub id or a folder; with `url`, the server's name for the model."""
    url: Address | None = None
    """An OpenAI-compatible server, such as vLLM or Ollama. Without one, the evaluator runs the model."""
    key_variable: str = Field("JUDGE_API_KEY", pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")
    """The environment variable that holds the server's key, if it needs one."""
    concurrency: int = Field(8, ge=1, le=256)
    """The most requests that wait on the server at once."""
    device: str = Field("auto", pattern=r"^(auto|cpu|mps|cuda(:\d+)?)$")
    """Where a local judge runs: `auto`, `cpu`, `cuda`, `cuda:N` or `mps`."""
    seconds: float = Field(60, gt=0, le=3600)
    """How long the judge may take over one answer."""
    max_characters: int = Field(8000, ge=500, le=1_000_000)
    """An answer is unscored if the question to the judge, with the task and the code, is longer."""
    pass_mark: float = Field(0.5, gt=0, lt=1)
    """The probability from which an answer counts as passed."""

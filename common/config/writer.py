"""The settings of the model that writes tasks."""

from typing import Literal

from pydantic import Field, model_validator

from common.config.addresses import Address
from common.config.mix import MAX_WEIGHT
from common.config.section import Section

LOCAL_MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"


class WriterConfig(Section):
    weight: float = Field(0, ge=0, le=MAX_WEIGHT)
    """The weight of written tasks in the mix, where `proposer.tasks` has 1. At 0 nothing is written."""
    model: str | None = Field(None, min_length=1)
    """A Hub id or a folder, by default SmolLM2-360M-Instruct. With `url`, the server's name for its model."""
    url: Address | None = None
    """An OpenAI-compatible server, such as `http://127.0.0.1:11434`. Without one, the model runs here."""
    key_variable: str = Field("WRITER_API_KEY", pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")
    """The name of the environment variable that holds the server's key, if it needs one."""
    seconds: float = Field(120, gt=0, le=3600)
    """How long to wait for the server's reply."""
    send_private: bool = False
    """Let the server see tasks that are not shareable, in order to vary them."""
    vary: float = Field(0.5, ge=0, le=1)
    """The share of requests that vary a task at the frontier. The rest start from scratch."""
    group_size: int = Field(8, ge=1, le=64)
    """Drafts written for each request."""
    temperature: float = Field(0.8, ge=0.01, le=2)
    """The temperature of sampling, which the update uses too."""
    max_new_tokens: int = Field(320, ge=1, le=131072)
    """The longest draft. A model that reasons first needs many more."""
    ready: int = Field(16, ge=1, le=1000)
    """Writing pauses while this many valid tasks are waiting to be proposed."""
    time_share: float = Field(0.25, ge=0.01, le=1)
    """The share of the time that a local model may compute, on one thread."""
    device: str = Field("auto", pattern=r"^(auto|cpu|mps|cuda(:\d+)?)$")
    """Where a local model runs: `auto`, `cpu`, `cuda`, `cuda:N` or `mps`."""
    precision: Literal["auto", "bf16", "fp32", "int16"] = "auto"
    """A local model's precision of compute."""
    learn: bool = False
    """Train a local model by GRPO to write tasks that solvers pass now and then."""
    lora_rank: int = Field(16, ge=0, le=1024)
    """The rank of its LoRA adapter when it learns; 0 trains every weight."""
    learning_rate: float | None = Field(None, ge=0)
    """AdamW's learning rate. By default 1e-4 under LoRA and otherwise 1e-5."""
    groups_per_update: int = Field(4, ge=1, le=256)
    """Groups of drafts in one update."""
    feedback_seconds: float = Field(900, gt=0)
    """How long an update waits for a proposed task's rewards before it leaves that draft out."""

    @model_validator(mode="after")
    def _is_consistent(self) -> "WriterConfig":
        if self.url and not self.model:
            raise ValueError("with url, set model to the name by which that server knows its model")
        if self.learn and self.url:
            raise ValueError("a server's model cannot learn here, so leave out either learn or url")
        if self.learn and self.group_size < 2:
            raise ValueError("learning compares the drafts of a group, so group_size must be at least 2")
        return self

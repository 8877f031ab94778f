"""The settings of `solver.engine=vllm`."""

from pathlib import Path

from pydantic import Field, field_validator

from common.config.addresses import checked_address
from common.config.section import Section


class VllmConfig(Section):
    url: str | None = None
    """A vLLM server to sample from, such as `http://127.0.0.1:8000`. Without one, vLLM runs in the solver."""
    folder: str | None = None
    """Where weights are put for vLLM, which reads them at the same path. By default, in the run folder."""
    wait_seconds: float = Field(300, ge=0)
    """How long to wait for a server that does not answer."""
    memory_share: float | None = Field(None, gt=0, lt=1)
    """In-process vLLM's share of the device's memory. By default, it follows from what the learner needs."""
    sleep: bool = True
    """In-process vLLM gives up its GPU memory while the learner updates."""
    prefix_caching: bool = True
    """In-process vLLM reads a prompt once for all its rollouts."""
    tensor_parallel: int = Field(1, ge=1, le=64)
    """The GPUs over which in-process vLLM splits the model, counted from the learner's."""
    eager: bool = False
    """In-process vLLM compiles nothing and records no CUDA graphs: it starts sooner and samples slower."""

    @field_validator("url")
    @classmethod
    def _is_an_address(cls, url: str | None) -> str | None:
        if url is None:
            return None
        return checked_address(url, "the variable VLLM_API_KEY").removesuffix("/v1")

    @field_validator("folder")
    @classmethod
    def _is_absolute(cls, folder: str | None) -> str | None:
        if folder is not None and not Path(folder).is_absolute():
            raise ValueError("it must be an absolute path, since vLLM reads it too")
        return folder

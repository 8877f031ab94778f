"""The settings of `solver.engine=vllm`."""

from common.config.section import Section


class VllmConfig(Section):
    url: str | None = None
    """A vLLM server to sample from. Without one, vLLM runs beside the learner."""

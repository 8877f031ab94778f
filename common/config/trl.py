"""The settings of `solver.learner=trl`."""

from common.config.section import Section


class TrlConfig(Section):
    loss_type: str | None = None
    """One of TRL's losses. By default, the one that `solver.loss_average` describes."""

"""Puts the actor and the learner that the config names on one model."""

from collections.abc import Callable

from common.config.solver import SolverConfig
from common.language.engine import Engine
from common.language.learner import GrpoLearner
from common.language.locating import Located
from common.language.policy import Policy
from common.learning.protocols import Actor, Learner
from services.solver.language.actor import CodeActor


def build_agent(
    located: Located,
    config: SolverConfig,
    seed: int,
    engine_for: Callable[[Policy], Engine | None] = lambda _: None,
) -> tuple[Actor, Learner]:
    """An actor and a learner that share one copy of the weights, unless vLLM samples from its own."""
    policy = located.load(config.lora_rank, seed)
    learner: Learner
    if config.learner == "trl":
        from services.solver.trl_learner.learner import TrlLearner

        learner = TrlLearner(policy, config, located.folder, located.placement.dtype)
    else:
        learner = GrpoLearner(policy, config, located.load(lora_rank=None) if config.kl_weight else None)
    # The engine comes last, so that it sees how much memory the learner has left.
    return CodeActor(policy, config, seed, engine_for(policy)), learner

"""A policy with an engine, as the solver sets them up, and what the tests of both kinds of vLLM ask of it."""

import contextlib
import os
from unittest import mock

import torch

from common.config.solver import SolverConfig
from common.language.locating import locate
from services.solver.language.actor import CodeActor
from services.solver.vllm_engine.opening import open_engine
from tests.language.oracle import lone_log_probabilities, proposal


def ignore(*_):
    pass


class Run:
    def __init__(self, stack, model, part, seed=0, on_progress=ignore, **settings):
        defaults = {"engine": "vllm", "device": "cpu", "precision": "fp32", "lora_rank": 0}
        self.config = SolverConfig(**defaults | {"model": str(model), "max_new_tokens": 4} | settings)
        located = locate(self.config, None, ignore, training=True)
        self.policy = located.load(self.config.lora_rank)
        opening = open_engine(self.policy, located, self.config, seed, part, on_progress)
        self.engine = stack.enter_context(opening)
        self.actor = CodeActor(self.policy, self.config, seed, self.engine)

    def act(self, proposals=None, count=2, greedy=False, on_progress=ignore):
        attempts = []
        proposals = proposals or [proposal("Add."), proposal("Sort.")]
        self.actor.act(proposals, attempts.append, on_progress, count=count, greedy=greedy, version=0)
        assert sorted(len(attempt.trace) for attempt in attempts) == [count] * len(proposals)
        return sorted(attempts, key=lambda attempt: attempt.proposal.id)

    def completions(self, *arguments, **options):
        return [each.completion for attempt in self.act(*arguments, **options) for each in attempt.trace]

    @torch.no_grad()
    def gap(self, attempts=None):
        """The largest difference between a sampled token's log-probability and the policy's own."""
        attempts = attempts or self.act()
        examples = [example for attempt in attempts for example in attempt.trace]
        sampled = torch.tensor([logp for attempt in attempts for each in attempt.logps for logp in each])
        expected = lone_log_probabilities(self.policy.model, examples, self.config.temperature)
        return float((sampled - expected).abs().max())

    @torch.no_grad()
    def update(self):
        for weight in self.policy.trained_weights().values():
            weight.add_(0.05 * torch.randn_like(weight))
        self.policy.refresh()


@contextlib.contextmanager
def own_environment():
    """Keeps what an engine sets in the environment from later tests."""
    with mock.patch.dict(os.environ), contextlib.ExitStack() as stack:
        for name in [name for name in os.environ if name.startswith("VLLM_")]:
            del os.environ[name]
        yield stack

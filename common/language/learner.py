"""GRPO: from scored groups to new weights."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import structlog
import torch
from torch import Tensor

from common.config.solver import SolverConfig
from common.language.loss import grpo_loss
from common.language.network import Example
from common.language.policy import Policy
from common.learning.credit import credited, group_advantages, softened, with_guidance
from common.learning.protocols import OnProgress, Scored, Tensors

log = structlog.get_logger()

FULL_LEARNING_RATE, LORA_LEARNING_RATE = 1e-5, 1e-4
GUIDED_FULL_RATE, GUIDED_LORA_RATE = 4e-5, 8e-4  # references are a steadier signal than a few rewards
BETAS = (0.9, 0.99)


def learning_rate(config: SolverConfig) -> float:
    if config.learning_rate is not None:
        return config.learning_rate
    if config.guided:
        return GUIDED_LORA_RATE if config.lora_rank else GUIDED_FULL_RATE
    return LORA_LEARNING_RATE if config.lora_rank else FULL_LEARNING_RATE


@dataclass
class _Batch:
    examples: list[Example]
    advantages: Tensor  # [tokens]
    sampled_logps: Tensor | None  # [tokens]; NaN for a token that no other engine sampled
    old_logps: Tensor | None = None
    reference_logps: Tensor | None = None


class GrpoLearner:
    def __init__(self, policy: Policy, config: SolverConfig, reference: Policy | None = None) -> None:
        self._policy = policy
        self._reference = reference
        self._config = config
        self._parameters = policy.trained_weights()
        self._optimizer = torch.optim.AdamW(
            self._parameters.values(), lr=learning_rate(config), betas=BETAS, weight_decay=0.0, fused=True
        )
        self._await_records()

    def learn(self, groups: Sequence[Scored], on_progress: OnProgress, pace: float = 1) -> dict[str, float]:
        self._optimizer.param_groups[0]["lr"] = learning_rate(self._config) * pace
        network = self._policy.network
        network.work.clear()
        try:
            return self._learn(groups, on_progress) | dict(network.work)
        finally:  # after a step without an update, the records would only take the next step's room
            self._await_records()

    def _learn(self, groups: Sequence[Scored], on_progress: OnProgress) -> dict[str, float]:
        groups, guided = with_guidance(groups)
        batches, divisor, trained = self._prepare(groups)
        metrics: dict[str, float] = {"groups_trained": trained}
        if self._config.guided:
            metrics["groups_guided"] = guided
        passes = self._config.updates_per_step if batches else 0
        for turn in range(passes):
            sums: dict[str, Tensor | float] = defaultdict(float)
            for index, batch in enumerate(batches):
                on_progress(turn * len(batches) + index, passes * len(batches))
                for name, value in self._backward(batch, divisor).items():
                    sums[name] = sums[name] + value
            norm = self._update()
            if norm is None:
                log.warning("An update was skipped, because its gradient was not finite.")
                return {"groups_trained": trained if turn else 0}
            tokens = sum(len(batch.advantages) for batch in batches)
            metrics |= {"loss": float(sums.pop("loss")), "grad_norm": norm, "tokens_trained": tokens}
            metrics |= {name: float(value) / tokens for name, value in sums.items()}
        return metrics

    def weights(self) -> Tensors:
        return {name: parameter.detach() for name, parameter in self._parameters.items()}

    def state(self) -> Tensors:
        return {
            f"{name}:{slot}": value
            for name, parameter in self._parameters.items()
            for slot, value in self._optimizer.state.get(parameter, {}).items()
        }

    def restore(self, weights: Tensors, state: Tensors) -> None:
        self._policy.load_weights(weights)
        self._optimizer.state.clear()
        for key, value in state.items():
            name, _, slot = key.rpartition(":")
            parameter = self._parameters[name]
            self._optimizer.state[parameter][slot] = value.to(parameter.device, copy=True)

    def _most_stored(self) -> int:
        return self._policy.limits.replayed_tokens or self._policy.limits.stored_tokens

    def _token_budget(self) -> int:
        useful = min(self._policy.limits.pass_tokens, self._most_stored())
        return self._config.token_budget or max(self._config.least_token_budget, useful)

    def _await_records(self) -> None:
        """Drop the sampler's records, and ask for the next step's unless its update will recompute anyway."""
        fits = self._token_budget() <= self._most_stored()
        self._policy.network.remember(self._policy.limits.remembered_tokens if fits else 0)

    def _prepare(self, groups: Sequence[Scored]) -> tuple[list[_Batch], int, int]:
        """The batches, what the summed loss is divided by, and the number of groups in them."""
        config = self._config
        examples: list[Example] = []
        advantages: list[float] = []
        sampled: list[Sequence[float]] = []
        divisor = trained = 0
        for group in groups:
            credit = group_advantages(group.rewards, config.scale_advantages, config.min_reward_gap)
            before = len(examples)
            for example, advantage, logps in credited(group, softened(group, credit, config.negative_weight)):
                # A flat group counts in the divisor, so skipping it saves time and changes nothing else.
                divisor += (
                    len(example.completion) if config.loss_average == "tokens" else config.max_new_tokens
                )
                if advantage or self._reference or not config.skip_flat_groups:
                    examples.append(example)
                    advantages.append(advantage)
                    sampled.append(logps or [math.nan] * len(example.completion))
            trained += len(examples) > before
        batches, device = [], self._policy.device
        differs = any(group.attempt.logps for group in groups)
        for indices in self._policy.network.split(examples, self._token_budget()):
            each = [advantages[index] for index in indices for _ in examples[index].completion]
            theirs = (
                torch.tensor([p for i in indices for p in sampled[i]], device=device) if differs else None
            )
            batches.append(_Batch([examples[i] for i in indices], torch.tensor(each, device=device), theirs))
        return batches, divisor, trained

    def _backward(self, batch: _Batch, divisor: int) -> dict[str, Tensor]:
        config = self._config
        if self._reference and batch.reference_logps is None:
            with torch.no_grad():
                network = self._reference.network
                batch.reference_logps = network.log_probabilities(batch.examples, config.temperature, False)
        longest = max(len(prompt) + len(completion) for prompt, completion in batch.examples)
        recompute = max(longest, self._token_budget()) > self._most_stored()
        logps = self._policy.network.log_probabilities(batch.examples, config.temperature, recompute)
        if batch.old_logps is None:  # the first pass sees the very weights that sampled
            batch.old_logps = logps.detach()
        losses, diagnostics = grpo_loss(
            logps,
            batch.old_logps,
            batch.advantages,
            batch.reference_logps,
            batch.sampled_logps,
            clip_low=config.clip_low,
            clip_high=config.clip_high,
            kl_weight=config.kl_weight,
            importance_cap=config.importance_cap,
        )
        loss = losses.sum() / divisor
        loss.backward()
        return {"loss": loss.detach(), **diagnostics}

    def _update(self) -> float | None:
        """Apply the gradient and return its length, or drop it and return None if it is not finite."""
        gradients = [parameter.grad for parameter in self._parameters.values() if parameter.grad is not None]
        norm = torch.nn.utils.get_total_norm(gradients)
        finite = bool(norm.isfinite())
        if finite:
            if norm > self._config.max_grad_norm:
                torch._foreach_mul_(gradients, self._config.max_grad_norm / float(norm))
            self._optimizer.step()
            self._policy.refresh()
        self._optimizer.zero_grad()
        return float(norm) if finite else None

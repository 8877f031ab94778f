"""From scored groups to the padded batches that `GRPOTrainer` would have generated itself."""

import math
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from common.config.solver import SolverConfig
from common.config.trl import loss_of
from common.language.network import Example, Ids
from common.learning.credit import EPSILON, credited, group_advantages, softened
from common.learning.protocols import Scored

_AVERAGED_OVER_TOKENS = ("dapo", "bnpo", "cispo", "vespo")  # the other losses are averaged over rollouts


@dataclass(frozen=True)
class _Row:
    example: Example
    advantage: float
    sampled_logps: Sequence[float] | None


@dataclass(frozen=True)
class Batch:
    examples: list[Example]
    inputs: dict[str, Tensor]  # under TRL's names
    share: float  # of the step's loss

    @property
    def mask(self) -> Tensor:
        """[rows, width]: true at the completions' tokens."""
        return self.inputs["tool_mask"].bool()

    @property
    def tokens(self) -> int:
        return sum(len(example.completion) for example in self.examples)

    def spread(self, values: Tensor) -> Tensor:
        """From one value for each completion token, end to end, to [rows, width]."""
        return values.new_zeros(self.mask.shape).masked_scatter(self.mask, values)


def make_batches(
    groups: Sequence[Scored], config: SolverConfig, is_over: Callable[[Ids], bool], device: torch.device
) -> tuple[list[Batch], int]:
    """The batches, and the number of groups in them."""
    trl = config.trl
    by_tokens = loss_of(config) in _AVERAGED_OVER_TOKENS
    flat_groups_count = (
        config.kl_weight or trl.entropy_coef or trl.use_adaptive_entropy or trl.top_entropy_quantile < 1
    )
    rows: list[_Row] = []
    whole = trained = 0
    for group, credit in zip(groups, _advantages(groups, config), strict=True):
        before = len(rows)
        for example, advantage, logps in credited(group, softened(group, credit, config.negative_weight)):
            masked = trl.mask_truncated_completions and not is_over(example.completion)
            # As in TRL, a masked rollout has no tokens but is still a rollout. A flat one counts in full.
            whole += (0 if masked else len(example.completion)) if by_tokens else 1
            if not masked and (advantage or flat_groups_count or not config.skip_flat_groups):
                rows.append(_Row(example, advantage, logps))
        trained += len(rows) > before
    batches = []
    for part in _split(rows, config.least_token_budget):
        size = sum(len(row.example.completion) for row in part) if by_tokens else len(part)
        inputs = {name: tensor.to(device) for name, tensor in _inputs(part).items()}
        batch = Batch([row.example for row in part], inputs, size / whole)
        if any(row.sampled_logps for row in rows):
            sampled = [p for row in part for p in row.sampled_logps or [math.nan] * len(row.example[1])]
            inputs["sampling_per_token_logps"] = batch.spread(torch.tensor(sampled, device=device))
        batches.append(batch)
    return batches, trained


def _advantages(groups: Sequence[Scored], config: SolverConfig) -> list[list[float]]:
    """By our rule, since TRL's takes only groups of one size, and knows no `min_reward_gap`."""
    if config.trl.scale_rewards == "group":
        return [group_advantages(g.rewards, config.scale_advantages, config.min_reward_gap) for g in groups]
    rewards = [reward for group in groups for reward in group.rewards if reward is not None]
    spread = (statistics.stdev(rewards) if len(rewards) > 1 else 0) + EPSILON
    return [
        [each / spread for each in group_advantages(g.rewards, False, config.min_reward_gap)] for g in groups
    ]


def _split(rows: Sequence[_Row], token_budget: int) -> list[list[_Row]]:
    parts: list[list[_Row]] = []
    width = 0
    for row in sorted(rows, key=lambda row: tuple(map(len, row.example))):
        length = sum(map(len, row.example))
        if not parts or (len(parts[-1]) + 1) * max(width, length) > token_budget:
            parts.append([])
            width = 0
        parts[-1].append(row)
        width = max(width, length)
    return parts


def _inputs(rows: Sequence[_Row]) -> dict[str, Tensor]:
    """TRL pads prompts on the left without giving positions, which changes what a model like GPT-2 computes.

    So all prompts are cut to the shortest, and the rest of each leads its completion, masked like a tool's.
    """
    starts = torch.tensor([len(row.example.prompt) for row in rows])
    ids = pad_sequence([torch.tensor(row.example.prompt + row.example.completion) for row in rows], True, -1)
    cut = int(starts.min())
    present = ids[:, cut:] >= 0
    trained = present & (torch.arange(cut, ids.shape[1]) >= starts[:, None])
    return {
        "prompt_ids": ids[:, :cut],
        "prompt_mask": torch.ones_like(ids[:, :cut]),
        "completion_ids": ids[:, cut:].clamp(min=0),
        "completion_mask": present.long(),
        "tool_mask": trained.long(),
        "advantages": torch.tensor([row.advantage for row in rows]),
        "num_items_in_batch": trained.sum(),
    }

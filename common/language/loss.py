"""The GRPO loss of each completion token."""

import torch
from torch import Tensor


def grpo_loss(
    logps: Tensor,  # [tokens], under the policy being updated
    old_logps: Tensor,  # [tokens], under the policy before this step's updates
    advantages: Tensor,  # [tokens]
    reference_logps: Tensor | None = None,  # [tokens], under the starting model
    sampled_logps: Tensor | None = None,  # [tokens], under an engine with its own copy of it, or NaN
    *,
    clip_low: float,
    clip_high: float,
    kl_weight: float = 0.0,
    importance_cap: float = torch.inf,
) -> tuple[Tensor, dict[str, Tensor]]:
    """The losses [tokens], and diagnostics summed over the tokens."""
    ratio = (logps - old_logps).exp()
    unclipped = ratio * advantages
    clipped = ratio.clamp(1 - clip_low, 1 + clip_high) * advantages
    losses = -torch.minimum(unclipped, clipped)
    diagnostics = {"clipped": (clipped < unclipped).sum(), "surprisal": -logps.detach().sum()}
    if sampled_logps is not None:  # truncated importance sampling
        excess = (old_logps - sampled_logps).nan_to_num(0.0)
        losses = losses * excess.exp().clamp(max=importance_cap)
        gap = excess.abs().where(sampled_logps < 0, 0.0)  # 0 stands for a peer, whose figure we do not know
        diagnostics |= {"sampler_gap": gap.sum(), "truncated": (excess.exp() > importance_cap).sum()}
    if reference_logps is not None:
        gap = (reference_logps - logps).clamp(-20, 20)
        # Weighted by the ratio, so that the gradient is that of the KL divergence itself.
        kl = (gap.exp() - gap - 1).clamp(-10, 10) * ratio
        losses = losses + kl_weight * kl
        diagnostics["kl"] = kl.detach().sum()
    return losses, diagnostics

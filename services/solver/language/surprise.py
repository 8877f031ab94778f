"""How unlike our model's own writing a peer's answer is."""

from collections.abc import Iterable, Sequence

import torch

from common.language.network import Example
from common.language.policy import Policy

ALLOWANCE = 0.5  # nats a token, which ordinary code stays under


def surprises(policy: Policy, examples: Sequence[Example], token_budget: int) -> list[float]:
    results = [0.0] * len(examples)
    for indices in policy.network.split(examples, token_budget):
        batch = [examples[index] for index in indices]
        with torch.no_grad():
            logps = policy.network.log_probabilities(batch, 1.0, False).float().nan_to_num(-torch.inf).cpu()
        for index, own in zip(indices, logps.split([len(each.completion) for each in batch]), strict=True):
            results[index] = worst_stretch((-own).tolist())
    return results


def worst_stretch(surprisals: Iterable[float]) -> float:
    """The most that any run of tokens exceeds its allowance by. A mean would let padding hide a payload."""
    worst = ending_here = 0.0
    for surprisal in surprisals:
        ending_here = max(0.0, ending_here + surprisal - ALLOWANCE)
        worst = max(worst, ending_here)
    return worst

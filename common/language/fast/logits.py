"""Log-probabilities of chosen tokens, with one vocabulary-sized buffer for the forward and backward pass."""

from typing import Any

import torch
from torch import Tensor

from common.language.fast.projection import Projection
from common.language.native import pointwise as native
from common.language.native.library import covers

_CPU_ELEMENTS = 2**19  # of fp32 at a time, which stay in the cache


def chosen_log_probabilities(
    hidden: Tensor,  # [rows, hidden]
    head: Projection,
    rows: Tensor,  # [choices]; no pair of row and token may repeat
    tokens: Tensor,  # [choices]
    temperature: float,
) -> Tensor:
    return _Choose.apply(hidden, head, rows, tokens, temperature, *head.trained)


def _exponentiate(logits: Tensor, temperature: float) -> tuple[Tensor, Tensor]:
    tops, sums = [], []
    for piece in logits.split(max(8, _CPU_ELEMENTS // logits.shape[1]) if logits.is_cpu else 256):
        tops.append(piece.amax(-1, keepdim=True).float())
        weights = (piece - tops[-1]).div_(temperature).exp_()
        sums.append(weights.sum(-1))
        piece.copy_(weights)
    return torch.cat(tops)[:, 0], torch.cat(sums)


class _Choose(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        hidden: Tensor,
        head: Projection,
        rows: Tensor,
        tokens: Tensor,
        temperature: float,
        *_: Tensor,
    ) -> Tensor:
        buffer = head(hidden)  # [rows, vocabulary]: logits, then their exponentials, then their gradient
        chosen = buffer[rows, tokens].float()
        tops, sums = (native.exponentiate if covers(buffer) else _exponentiate)(buffer, temperature)
        logps = (chosen - tops[rows]) / temperature - sums.log()[rows]
        ctx.save_for_backward(hidden, buffer, rows, tokens, logps, sums)
        ctx.head, ctx.temperature = head, temperature
        return logps

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        hidden, buffer, rows, tokens, logps, sums = ctx.saved_tensors
        grad = grad / ctx.temperature
        row_grad = grad.new_zeros(len(buffer)).index_add_(0, rows, grad)
        buffer.mul_((-row_grad / sums)[:, None].to(buffer.dtype))
        # Taken in fp32: for a likely token this is a small difference of large numbers.
        buffer[rows, tokens] = (grad - row_grad[rows] * logps.exp()).to(buffer.dtype)
        hidden_grad, *gradients = ctx.head.backward(hidden, buffer)
        return hidden_grad, None, None, None, None, *gradients

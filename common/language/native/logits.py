"""Log-probabilities of chosen tokens with int16 products, a few hundred rows of logits at a time.

A row's gradient is its probabilities times one number that is known only later. So the forward pass already
multiplies them by the head, and keeps them, packed, only if the head is trained.
"""

from typing import Any

import torch
from torch import Tensor

from common.language.fast.projection import Projection
from common.language.native import pointwise, product

_ROWS = 288


def chosen_log_probabilities(
    hidden: Tensor,  # [rows, hidden]
    head: Projection,
    rows: Tensor,  # [choices]; no pair of row and token may repeat
    tokens: Tensor,  # [choices]
    temperature: float,
) -> Tensor:
    return _Choose.apply(hidden, head, rows, tokens, temperature)


class _Choose(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, hidden: Tensor, head: Any, rows: Tensor, tokens: Tensor, temperature: float
    ) -> Tensor:
        pieces = hidden.tensor_split(-(-len(hidden) // _ROWS))
        buffer, logps = torch.empty(len(pieces[0]), head.shape[0]), torch.empty(len(rows))
        sums, means, ctx.kept, packed, first = [], [], [], None, 0
        for piece in pieces:
            weights = product.multiply(product.pack(piece), head.matrix.packed[0], out=buffer[: len(piece)])
            here = (rows >= first) & (rows < first + len(piece))
            at = rows[here] - first, tokens[here]
            chosen = weights[at]
            tops, total = pointwise.exponentiate(weights, temperature)
            logps[here] = (chosen - tops[at[0]]) / temperature - total.log()[at[0]]
            first += len(piece)
            if ctx.needs_input_grad[0]:
                # For a likely token the gradient is a small difference, so it is taken apart, in fp32.
                weights[at] = 0
                packed = product.pack(weights, packed)
                means.append(product.multiply(packed, head.matrix.packed[1]))
                sums.append(total)
                ctx.kept += [product.pack(weights.t())] if head.trained else []
        if ctx.needs_input_grad[0]:
            ctx.save_for_backward(hidden, rows, tokens, logps, torch.cat(sums), torch.cat(means))
            ctx.head, ctx.temperature = head, temperature
        return logps

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        hidden, rows, tokens, logps, sums, means = ctx.saved_tensors
        weight, grad = ctx.head.weight, grad / ctx.temperature
        row_grad = grad.new_zeros(len(hidden)).index_add_(0, rows, grad)
        factors, chosen = (-row_grad / sums)[:, None], (grad - row_grad[rows] * logps.exp())[:, None]
        if ctx.kept:
            for piece in (hidden * factors).tensor_split(len(ctx.kept)):
                product.add_gradient(weight, ctx.kept.pop(0), product.pack(piece.t()))
            weight.grad.index_add_(0, tokens, chosen * hidden[rows])
        return (means * factors).index_add_(0, rows, chosen * weight[tokens]), None, None, None, None

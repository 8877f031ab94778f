"""The steps between the matrix products, forward and backward."""

import torch
from torch import Tensor

from common.language.native.library import call


def is_half(tensor: Tensor) -> bool:
    assert tensor.dtype in (torch.float32, torch.bfloat16) and tensor.is_contiguous()
    return tensor.dtype == torch.bfloat16


def by_rows(x: Tensor) -> Tensor:
    """x [tokens, heads, width] in fp32, with gaps between tokens alone."""
    return x if x.dtype == torch.float32 and x.stride()[1:] == (x.shape[2], 1) else x.float().contiguous()


def rms_norm(x: Tensor, weight: Tensor, epsilon: float, dtype: torch.dtype) -> Tensor:
    out, width = torch.empty(x.shape, dtype=dtype), x.shape[-1]
    call("rms_norm", x.contiguous(), weight, x.numel() // width, width, epsilon, is_half(out), out)
    return out


def rms_norm_backward(x: Tensor, weight: Tensor, epsilon: float, grad: Tensor) -> tuple[Tensor, Tensor]:
    width, parts, grad = x.shape[-1], torch.get_num_threads(), grad.contiguous()
    x_grad, weight_grads = torch.empty(x.shape), torch.zeros(parts, width)
    inputs = x.contiguous(), weight, x.numel() // width, width, epsilon, is_half(grad)
    call("rms_norm_backward", *inputs, grad, x_grad, weight_grads, parts)
    return x_grad, weight_grads.sum(0)


def rotate(x: Tensor, cos: Tensor, sin: Tensor, direction: int) -> Tensor:
    x, out = by_rows(x), torch.empty(x.shape)
    call("rotate", x, x.stride(0), cos, sin, x.shape[0], x.shape[1], x.shape[2] // 2, direction, out)
    return out


def gate(both: Tensor) -> Tensor:
    rows, width = both.shape[0], both.shape[1] // 2
    out = both.new_empty(rows, width)
    call("gate", both, rows, width, is_half(both), out)
    return out


def gate_backward(both: Tensor, grad: Tensor) -> Tensor:
    both_grad = torch.empty_like(both)
    call("gate_backward", both, *grad.shape, is_half(both), grad.contiguous(), both_grad)
    return both_grad


def exponentiate(logits: Tensor, temperature: float) -> tuple[Tensor, Tensor]:
    """Makes logits [rows, vocabulary] exp((logit - top) / temperature). Returns each row's top and sum."""
    tops, sums = torch.empty(2, len(logits))
    call("exponentiate", logits, *logits.shape, is_half(logits), temperature, tops, sums)
    return tops, sums


def draw(logits: Tensor, temperature: float, uniforms: Tensor) -> Tensor:
    """A token for each of uniforms [rows, count], or -1 in a row that is not finite."""
    logits = (logits if logits.dtype == torch.bfloat16 else logits.float()).contiguous()
    tokens = torch.empty(uniforms.shape, dtype=torch.long)
    call("draw", logits, *logits.shape, is_half(logits), temperature, uniforms, uniforms.shape[1], tokens)
    return tokens

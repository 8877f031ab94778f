"""The steps between the matrix products, each with a backward pass that reads memory as seldom as it can."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from common.language.native import pointwise as native
from common.language.native.library import covers


def rms_norm(x: Tensor, weight: Tensor, epsilon: float, dtype: torch.dtype) -> Tensor:
    """Of fp32 x [..., width], in `dtype`."""
    if not x.is_cpu:  # only the CPU lacks a fused kernel
        return F.rms_norm(x, x.shape[-1:], weight, epsilon).to(dtype)
    if torch.is_grad_enabled():
        return _RmsNorm.apply(x, weight, epsilon, dtype)
    return _normalized(x, weight, epsilon, dtype)


def rotate(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    """Rotary positions for x [tokens, heads, width], from cos and sin [tokens, 1, width / 2]."""
    return _Rotate.apply(x, cos, sin) if torch.is_grad_enabled() else _rotated(x, cos, sin, 1)


def gate(both: Tensor) -> Tensor:
    """SiLU of the first half of each row, times the second half."""
    return _Gate.apply(both) if torch.is_grad_enabled() else _gated(both)


def _inverse_rms(x: Tensor, epsilon: float) -> Tensor:
    length = torch.linalg.vector_norm(x, dim=-1, keepdim=True)
    return torch.full_like(length, epsilon).addcmul_(length, length, value=1 / x.shape[-1]).rsqrt_()


def _normalized(x: Tensor, weight: Tensor, epsilon: float, dtype: torch.dtype) -> Tensor:
    if covers(x):
        return native.rms_norm(x, weight, epsilon, dtype)
    return (x * _inverse_rms(x, epsilon)).mul_(weight).to(dtype)


class _RmsNorm(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, epsilon: float, dtype: torch.dtype) -> Tensor:
        ctx.save_for_backward(x, weight)
        ctx.epsilon = epsilon
        return _normalized(x, weight, epsilon, dtype)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, weight = ctx.saved_tensors
        if covers(x):
            return *native.rms_norm_backward(x, weight, ctx.epsilon, grad), None, None
        grad, width, scale = grad.float(), x.shape[-1], _inverse_rms(x, ctx.epsilon)
        # Layer norm's fused backward pass, told that the mean is 0, with its term for the mean put back.
        x_grad, weight_grad, _ = torch.ops.aten.native_layer_norm_backward(
            grad,
            x,
            [width],
            torch.zeros_like(scale),
            scale,
            weight,
            None,
            [True, ctx.needs_input_grad[1], False],
        )
        return x_grad.add_((grad @ weight)[..., None] * scale, alpha=1 / width), weight_grad, None, None


def _rotated(x: Tensor, cos: Tensor, sin: Tensor, direction: int) -> Tensor:
    if covers(x):
        return native.rotate(x, cos, sin, direction)
    halves = x.unflatten(-1, (2, -1))
    result = halves * cos[..., None, :]
    result[..., 0, :].addcmul_(halves[..., 1, :], sin, value=-direction)
    result[..., 1, :].addcmul_(halves[..., 0, :], sin, value=direction)
    return result.flatten(-2)


class _Rotate(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        ctx.save_for_backward(cos, sin)
        return _rotated(x, cos, sin, 1)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        cos, sin = ctx.saved_tensors
        return _rotated(grad, cos, sin, -1), None, None


def _gated(both: Tensor) -> Tensor:
    if covers(both):
        return native.gate(both)
    first, second = both.chunk(2, -1)
    return F.silu(first).mul_(second)


class _Gate(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, both: Tensor) -> Tensor:
        ctx.save_for_backward(both)
        return _gated(both)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        (both,) = ctx.saved_tensors
        if covers(both):
            return native.gate_backward(both, grad)
        first, second = both.chunk(2, -1)
        result = torch.empty_like(both)
        first_grad, second_grad = result.chunk(2, -1)
        torch.ops.aten.silu_backward.grad_input(grad * second, first, grad_input=first_grad)
        torch.mul(F.silu(first), grad, out=second_grad)
        return result

"""Linear layers that read the same input, fused into one matrix in the dtype of compute.

The model's own fp32 parameters stay the truth and receive the gradients. The fused matrix is a copy that
is made once for each update, with any LoRA adapter merged in, so that an adapter costs nothing to sample.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

from common.language.fast import kernels
from common.language.fast.matrix import FloatMatrix, Int16Matrix
from common.language.native import product


@dataclass(frozen=True)
class _Part:
    rows: slice  # of the fused matrix
    weight: Tensor
    bias: Tensor | None
    transposed: bool  # GPT-2 stores [in, out]
    adapter: tuple[Tensor, Tensor, float] | None  # down [rank, in], up [out, rank], scale

    def merged(self) -> Tensor:
        """[out, in], in fp32."""
        weight = self.weight.t() if self.transposed else self.weight
        if not self.adapter:
            return weight.float()
        down, up, scale = self.adapter
        return kernels.linear(up * scale, down.t()).add_(weight)


class Projection:
    def __init__(self, layers: list[nn.Module], precision: torch.dtype, needs_backward: bool = True) -> None:
        self._parts: list[_Part] = []
        for layer in layers:
            self._parts.append(_read_layer(layer, self._parts[-1].rows.stop if self._parts else 0))
        first = self._parts[0]
        self.shape = shape = (self._parts[-1].rows.stop, first.weight.shape[0 if first.transposed else 1])
        device, self._is_int16 = first.weight.device, precision == torch.int16
        self.matrix = Int16Matrix(needs_backward) if self._is_int16 else FloatMatrix(shape, precision, device)
        self.bias = None
        if first.bias is not None:
            self.bias = torch.empty(shape[0], dtype=kernels.activation_dtype(precision), device=device)
        self.weight = first.weight  # the model's own, of the first layer
        self.trained = [
            tensor
            for part in self._parts
            for tensor in (part.adapter[:2] if part.adapter else (part.weight, part.bias))
            if tensor is not None and tensor.requires_grad
        ]
        self.refresh()

    @torch.no_grad()
    def refresh(self) -> None:
        self.matrix.load([part.merged() for part in self._parts])
        if self.bias is not None:
            self.bias.copy_(torch.cat([part.bias for part in self._parts if part.bias is not None]))

    def __call__(self, x: Tensor) -> Tensor:
        if torch.is_grad_enabled():
            return self.replay(x, lambda: self(x))
        return self.matrix.forward(x, self.bias)

    def replay(self, x: Tensor, result: Callable[[], Tensor]) -> Tensor:
        """`result()`, which autograd takes for the product with x."""
        return _Project.apply(x, self, result, *self.trained)

    def backward(self, x: Tensor, grad: Tensor) -> tuple[Tensor | None, ...]:
        """From x [tokens, in] and the output's gradient, the gradients of x and of `trained`."""
        x_grad = self.matrix.backward(grad)
        if not self.trained:
            return (x_grad,)
        if self._parts[0].adapter:
            return x_grad, *self._adapter_gradients(x, grad)
        gradients: list[Tensor | None] = []
        for part, weight_grad in zip(self._parts, self._weight_gradients(x, grad), strict=True):
            gradients.append(weight_grad)
            if part.bias is not None:
                gradients.append(grad[:, part.rows].sum(0, dtype=torch.float32))
        return x_grad, *gradients

    def _weight_gradients(self, x: Tensor, grad: Tensor) -> Sequence[Tensor | None]:
        if not self._is_int16:
            whole = kernels.outer_sum(grad, x)  # [out, in]
            return [whole[part.rows].t() if part.transposed else whole[part.rows] for part in self._parts]
        inputs = product.pack(x.t())
        for part in self._parts:
            outputs = product.pack(grad[:, part.rows].t())
            product.add_gradient(part.weight, *((inputs, outputs) if part.transposed else (outputs, inputs)))
        return [None] * len(self._parts)

    def _adapter_gradients(self, x: Tensor, grad: Tensor) -> list[Tensor]:
        adapters = [part.adapter for part in self._parts if part.adapter]
        down = torch.cat([down for down, _, _ in adapters]).to(x.dtype)  # [ranks, in]
        up = torch.block_diag(*(up * scale for _, up, scale in adapters)).to(x.dtype)  # [out, ranks]
        linear = product.linear if self._is_int16 else kernels.linear
        outer_sum = product.outer_sum if self._is_int16 else kernels.outer_sum
        down_grads = outer_sum(linear(grad, up.t()), x).chunk(len(adapters))
        up_grads = outer_sum(linear(x, down), grad).chunk(len(adapters))  # [rank, out] each
        gradients = []
        for part, (_, _, scale), down_grad, up_grad in zip(
            self._parts, adapters, down_grads, up_grads, strict=True
        ):
            gradients += [down_grad, up_grad[:, part.rows].t() * scale]
        return gradients


class _Project(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, x: Tensor, projection: Projection, result: Callable[[], Tensor], *_: Tensor
    ) -> Tensor:
        ctx.save_for_backward(x)
        ctx.projection = projection
        return result()

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x_grad, *gradients = ctx.projection.backward(ctx.saved_tensors[0], grad.contiguous())
        return x_grad, None, None, *gradients


def _read_layer(layer: Any, first_row: int) -> _Part:
    adapter = None
    if hasattr(layer, "base_layer"):
        (name,) = layer.active_adapters
        adapter = (layer.lora_A[name].weight, layer.lora_B[name].weight, layer.scaling[name])
        layer = layer.base_layer
    transposed = isinstance(layer, Conv1D)
    rows = slice(first_row, first_row + layer.weight.shape[1 if transposed else 0])
    return _Part(rows, layer.weight, layer.bias, transposed, adapter)

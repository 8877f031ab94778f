"""A weight matrix [out, in] in the form that its precision's products read fastest."""

from collections.abc import Sequence
from itertools import zip_longest

import torch
from torch import Tensor

from common.language.fast import kernels
from common.language.native import product


class FloatMatrix:
    def __init__(self, shape: tuple[int, int], dtype: torch.dtype, device: torch.device) -> None:
        self._weight = torch.empty(shape, dtype=dtype, device=device)

    def load(self, parts: Sequence[Tensor]) -> None:
        """Off the CPU it keeps its address, which a CUDA graph relies on."""
        for rows, part in zip(self._weight.split([len(part) for part in parts]), parts, strict=True):
            kernels.round_into(rows, part)
        self._packed = kernels.pack(self._weight)

    def forward(self, x: Tensor, bias: Tensor | None) -> Tensor:
        return kernels.linear(x, self._packed, bias)

    def backward(self, grad: Tensor) -> Tensor:
        return kernels.linear(grad, self._weight.t())


class Int16Matrix:
    def __init__(self, needs_backward: bool) -> None:
        self._needs_backward = needs_backward
        self.packed: list[product.Packed] = []  # the matrix, and its transpose

    def load(self, parts: Sequence[Tensor]) -> None:
        whole = torch.cat(list(parts)) if len(parts) > 1 else parts[0]
        sides = [whole, whole.t()] if self._needs_backward else [whole]
        self.packed = [product.pack(side, old) for side, old in zip_longest(sides, self.packed)]

    def forward(self, x: Tensor, bias: Tensor | None) -> Tensor:
        return product.multiply(product.pack(x), self.packed[0], bias)

    def backward(self, grad: Tensor) -> Tensor:
        return product.multiply(product.pack(grad), self.packed[1])

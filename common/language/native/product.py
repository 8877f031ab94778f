"""Matrix products of fp32 tensors through 16-bit integers. `product.c` says how."""

from typing import NamedTuple

import torch
from torch import Tensor

from common.language.native.library import call


class Packed(NamedTuple):
    data: Tensor
    lines: int
    depth: int


def pack(matrix: Tensor, reuse: Packed | None = None) -> Packed:
    """Of [lines, depth], for either side of a product that sums over depth. It may be a transposed view."""
    lines, depth = matrix.shape
    matrix = matrix.float()
    if 1 not in matrix.stride():
        matrix = matrix.contiguous()
    if reuse is None or reuse[1:] != (lines, depth):
        reuse = Packed(torch.empty(call("packed_bytes", lines, depth), dtype=torch.uint8), lines, depth)
    if matrix.stride(1) == 1:
        call("pack_rows", matrix, matrix.stride(0), lines, depth, reuse.data)
    else:
        call("pack_columns", matrix, matrix.stride(1), lines, depth, reuse.data)
    return reuse


def multiply(left: Packed, right: Packed, bias: Tensor | None = None, out: Tensor | None = None) -> Tensor:
    """`left` times the transpose of `right`."""
    out = torch.empty(left.lines, right.lines) if out is None else out
    assert left.depth == right.depth and _is_dense(out, left.lines, right.lines)
    assert bias is None or _is_dense(bias, right.lines)
    call("multiply", left.data, right.data, left.lines, right.lines, left.depth, bias, 0, out)
    return out


def linear(x: Tensor, weight: Tensor) -> Tensor:
    return multiply(pack(x), pack(weight))


def outer_sum(left: Tensor, right: Tensor) -> Tensor:
    return linear(left.t(), right.t())


def add_gradient(weight: Tensor, left: Packed, right: Packed) -> None:
    """Sums the product straight into `weight.grad`: autograd would make three more trips to memory."""
    if (total := weight.grad) is None:
        weight.grad = multiply(left, right)
        return
    assert left.depth == right.depth and _is_dense(total, left.lines, right.lines)
    call("multiply", left.data, right.data, left.lines, right.lines, left.depth, total, right.lines, total)


def _is_dense(tensor: Tensor, *shape: int) -> bool:
    return tensor.shape == shape and tensor.dtype == torch.float32 and tensor.is_contiguous()

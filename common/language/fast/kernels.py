"""Matrix products through the fastest kernel that this build of torch has for them.

On x86, torch sends fp32 to MKL, which is two to three times slower than oneDNN on AMD processors, and it
rearranges a weight for oneDNN on every call unless the weight is packed beforehand.
"""

import platform
from functools import cache

import torch
import torch.nn.functional as F
from torch import Tensor

_DITHER_SIZE = 2**18


def has_native_bf16() -> bool:
    capabilities = torch.cpu.get_capabilities()
    return bool(capabilities.get("avx512_bf16") or capabilities.get("amx_bf16"))


def activation_dtype(precision: torch.dtype) -> torch.dtype:
    """int16 is for the matrix products alone."""
    return torch.float32 if precision == torch.int16 else precision


def _uses_onednn(tensor: Tensor) -> bool:
    return tensor.is_cpu and _onednn_covers(tensor.dtype)


@cache
def _onednn_covers(dtype: torch.dtype) -> bool:
    if not torch.backends.mkldnn.is_available() or platform.machine().lower() not in ("x86_64", "amd64"):
        return False
    return dtype == torch.float32 or bool(torch.ops.mkldnn._is_mkldnn_bf16_supported())


def pack(weight: Tensor) -> Tensor:
    """`weight` [out, in] in the layout that `linear` reads fastest."""
    return torch.ops.mkldnn._reorder_linear_weight(weight, 32) if _uses_onednn(weight) else weight


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """x [rows, in] times the transpose of weight [out, in]. It records no gradient."""
    if _uses_onednn(x):
        return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")
    return F.linear(x, weight, bias)


def outer_sum(left: Tensor, right: Tensor) -> Tensor:
    """The transpose of left [rows, a] times right [rows, b]."""
    if left.dtype == torch.float32 and _uses_onednn(left):
        return linear(left.t(), right.t())
    return left.t() @ right


def round_into(target: Tensor, source: Tensor) -> None:
    """Copy fp32 weights into the dtype of compute, without bias.

    Published weights lie exactly on bf16's grid, so rounding to the nearest would hide every change smaller
    than half a step of it, which is most of what a run learns. Adding fixed noise below that step and
    cutting moves the right share of the weights instead, and none that have not changed.
    """
    if target.dtype == source.dtype:
        target.copy_(source)
        return
    bits = source.contiguous().view(-1).view(torch.int32)
    rounded = target.view(-1).view(torch.int16)
    noise = _dither(source.device)
    for start in range(0, len(bits), len(noise)):  # in pieces that stay in the cache
        piece = bits[start : start + len(noise)]
        rounded[start : start + len(noise)] = (piece + noise[: len(piece)]).bitwise_right_shift_(16)


@cache
def _dither(device: torch.device) -> Tensor:
    size = _DITHER_SIZE if device.type == "cpu" else 64 * _DITHER_SIZE
    noise = torch.randint(
        2**16, (_DITHER_SIZE,), generator=torch.Generator().manual_seed(0), dtype=torch.int32
    )
    return noise.repeat(size // _DITHER_SIZE).to(device)

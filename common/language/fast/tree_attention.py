"""Attention over a prefix tree, in work that grows with its size times its depth, not its size squared.

The nodes are cut into equal chunks. In depth-first order, whatever a chunk sees outside itself is an ancestor
of its first node, so each chunk attends to that one path and to itself, and all chunks run as one batch.

On CUDA this is laid out for the memory-efficient kernel, forward and backward. That takes a mask, but only
with as many key heads as query heads, one dtype throughout, and strides that are multiples of 8.
"""

from contextlib import nullcontext
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from common.language.fast.decoder import Decoder
from common.language.fast.tree import Tree

# Sizes are rounded up because oneDNN compiles, and keeps, a kernel for each shape that it meets.
_CHUNK = 64
# Up to here, two matrix products beat the CPU's fused kernel, and their scores are small enough to store.
_MOST_EXPLICIT_KEYS = 512
# Flash attention takes no mask. cuDNN's, which torch prefers on newer GPUs, builds a plan for each new shape.
_CUDA_KERNELS = [SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]


def upload(numbers: Any, device: torch.device) -> Tensor:
    """Unlike `torch.tensor(numbers, device=device)`, it does not wait for the work that CUDA has queued."""
    return torch.as_tensor(numbers).to(device, non_blocking=device.type == "cuda")


class TreeAttention:
    def __init__(self, tree: Tree, decoder: Decoder) -> None:
        device, self._dtype = decoder.device, decoder.dtype
        tokens, depths = upload([tree.tokens, tree.depths], device)
        self._chunk = _chunk_size(len(tokens), max(tree.depths), tokens.is_cpu)
        padding = -len(tokens) % self._chunk
        size = len(tokens) + padding
        self.tokens, self.positions = F.pad(tokens, (0, padding)), F.pad(depths, (0, padding))

        ends = torch.tensor([*tree.ends, *range(len(tokens) + 1, size + 1)])  # padding sees only itself
        paths = [(ends[:first] > first).nonzero()[:, 0] for first in range(0, size, self._chunk)]
        longest = max(map(len, paths))
        longest += -longest % (_CHUNK // 2)
        above = torch.stack([F.pad(path, (0, longest - len(path)), value=-1) for path in paths])
        nodes = torch.arange(size, device=device).view(-1, self._chunk)  # [chunks, chunk]
        keys = torch.cat([upload(above, device), nodes], 1)[:, None, :]  # [chunks, 1, keys]
        queries = nodes[:, :, None]
        visible = (keys >= 0) & (keys <= queries) & (queries < upload(ends, device)[keys])
        mask = torch.zeros_like(visible, dtype=self._dtype).masked_fill_(~visible, -torch.inf)

        # The query heads that share a key head are stacked as further queries, so no key is repeated.
        stacked = mask[:, :, None].expand(-1, -1, decoder.heads // decoder.kv_heads, -1)
        self._mask = stacked.flatten(1, 2)[:, None]  # [chunks, 1, queries, keys]
        self._keys = keys.clamp(min=0).flatten()
        self._is_explicit = tokens.is_cpu and keys.shape[2] <= _MOST_EXPLICIT_KEYS

    def __call__(self, _layer: int, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        size, kv_heads, width = keys.shape
        chunks = size // self._chunk
        # Shifting every key alike changes no softmax, and keeps large common parts out of bf16's few digits.
        keys = keys - keys.detach().mean(0)
        # Gathered in fp32, because the backward pass adds up a prompt's gradient from every chunk.
        pairs = torch.cat([keys, values], 1).index_select(0, self._keys).view(chunks, -1, 2 * kv_heads, width)
        queries = queries.view(chunks, self._chunk, kv_heads, -1, width).transpose(1, 2)
        if self._is_explicit:
            keys, values = (self._compact(part) for part in pairs.transpose(1, 2).chunk(2, 1))
            scores = self._compact(queries * width**-0.5).flatten(2, 3) @ keys.mT
            mixed = scores.add_(self._mask).softmax(-1) @ values  # [chunks, kv heads, queries, width]
        else:
            keys, values = pairs.to(self._dtype).transpose(1, 2).chunk(2, 1)
            queries = self._compact(queries).flatten(2, 3)
            with sdpa_kernel(_CUDA_KERNELS) if queries.is_cuda else nullcontext():
                mixed = F.scaled_dot_product_attention(queries, keys, values, self._mask)
        return mixed.unflatten(2, (self._chunk, -1)).transpose(1, 2).reshape(size, -1)

    def _compact(self, tensor: Tensor) -> Tensor:
        return tensor.to(self._dtype, memory_format=torch.contiguous_format, copy=True)


def _chunk_size(nodes: int, depth: int, on_cpu: bool) -> int:
    if on_cpu:
        return _CHUNK * (1 + depth // _MOST_EXPLICIT_KEYS)
    # Each chunk keeps a copy of its path for the backward pass. At half the depth, a token has about three.
    chunks = max(1, nodes // max(2 * _CHUNK, depth // 2))
    return -(-nodes // (16 * chunks)) * 16

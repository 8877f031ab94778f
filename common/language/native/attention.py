"""Attention over a prefix tree, forward and backward. `attention.c` says how."""

import math
from typing import Any

import torch
from torch import Tensor

from common.language.fast.decoder import Decoder, head_width
from common.language.fast.tree import Tree
from common.language.native.library import call, load

_LANES, _MOST_WIDTH, _MOST_PARTS = 16, 256, 8


def suits(model: Any) -> bool:
    width = head_width(model.config)
    return width % 8 == 0 and width <= _MOST_WIDTH and model.device.type == "cpu" and load() is not None


class NativeTreeAttention:
    def __init__(self, tree: Tree, decoder: Decoder) -> None:
        # oneDNN compiles, and keeps, a kernel for each shape that it meets.
        self.multiple = 16 if decoder.precision == torch.int16 else 64
        padding = -len(tree.tokens) % self.multiple
        size, depths = len(tree.tokens) + padding, tree.depths + [0] * padding
        self.tokens, self.positions = torch.tensor(tree.tokens + [0] * padding), torch.tensor(depths)
        parents, path = [], [-1]
        for node, depth in enumerate(depths):
            parents.append(path[depth])
            path[depth + 1 :] = [node]
        ends = [*tree.ends, *range(len(tree.tokens) + 1, size + 1)]  # padding sees only itself
        self.links = torch.tensor([parents, ends], dtype=torch.int32).unbind()
        self.room = max(depths) + 2 * _LANES

    def __call__(self, _layer: int, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        return _Attend.apply(self, queries, keys, values)


class _Attend(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, tree: NativeTreeAttention, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        nodes, heads, width = queries.shape
        kv_heads = keys.shape[1]
        pairs = torch.empty(2, kv_heads, nodes, width)
        pairs[0], pairs[1] = keys.transpose(0, 1), values.transpose(0, 1)
        normalizers = torch.empty(kv_heads, math.ceil(nodes * heads // kv_heads / _LANES), _LANES)
        tensors = queries.float().contiguous(), pairs, torch.empty(nodes, heads * width), normalizers
        call("attend_tree", *_arguments(tree, *tensors))
        ctx.save_for_backward(*tensors)
        ctx.tree = tree
        return tensors[2]

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        queries, pairs, *_ = tensors = ctx.saved_tensors
        threads = torch.get_num_threads()
        parts = min(
            _MOST_PARTS, threads // math.gcd(threads, pairs.shape[1])
        )  # the same work for each thread
        query_grad, pair_grads = torch.empty(queries.shape), torch.zeros(parts, *pairs.shape)
        grad = grad.float().contiguous()
        call("attend_tree_backward", *_arguments(ctx.tree, *tensors), grad, query_grad, pair_grads, parts)
        return None, query_grad, *pair_grads.sum(0).transpose(1, 2)


def _arguments(
    tree: NativeTreeAttention, queries: Tensor, pairs: Tensor, out: Tensor, normalizers: Tensor
) -> tuple[Tensor | int, ...]:
    _, kv_heads, nodes, width = pairs.shape
    shape = nodes, kv_heads, queries.shape[1] // kv_heads, width
    scratch = torch.empty(torch.get_num_threads(), tree.room, dtype=torch.int32)
    return *tree.links, *shape, queries, queries.stride(0), *pairs, out, normalizers, scratch, tree.room

"""An update with no forward pass of its own: the sampler has done that one, with the same weights.

The backward pass goes block by block, and rebuilds each from the records without a matrix product. Tokens
that have no record, such as a reference's, get one first.
"""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from common.language.fast.decoder import Attend, Decoder
from common.language.fast.projection import Projection
from common.language.fast.tree import Tree
from common.language.native.attention import NativeTreeAttention
from common.language.native.records import PARTS, Layout, Records, padded


def forward_keeping(
    decoder: Decoder, layout: Layout, records: Tensor, tokens: Tensor, positions: Tensor, attend: Attend
) -> Tensor:
    """`Decoder.forward`, which also fills `records` [tokens]."""

    def project(layer: int, part: str, projection: Projection, x: Tensor) -> Tensor:
        result = projection(x)
        if part in PARTS:
            layout.keep(records, layer, part, result)
        return result

    x, rotation = decoder.embed(tokens, positions)
    for layer in range(len(decoder.blocks)):
        layout.keep(records, layer, "input", x)
        x = decoder.block(layer, x, rotation, attend, partial(project, layer))
    layout.keep(records, len(decoder.blocks), "input", x)
    return decoder.finish(x)


class Replay:
    def __init__(self, decoder: Decoder, kept: Records, tree: Tree) -> None:
        self._decoder, self._layout, self._attention = (
            decoder,
            kept.layout,
            NativeTreeAttention(tree, decoder),
        )
        self._owners = kept, Records(kept.layout, 0)  # the addresses hold for as long as these do
        found = kept.of_tree(tree)
        self.missing = [node for node, record in enumerate(found) if not record]
        found = [record or self._owners[1].allocate() for record in found]
        self._records = padded(found, len(self._attention.tokens))

    def forward(self) -> Tensor:
        """What the head reads, [nodes, hidden]."""
        x, self._rotation = self._decoder.embed(self._attention.tokens, self._attention.positions)
        if self.missing:
            self._read_missing()
        # Under LoRA x needs no gradient, and autograd would not come back here without something that does.
        return self._decoder.finish(_Blocks.apply(self, x, torch.empty(0, requires_grad=True)))

    def output(self) -> Tensor:
        return self._layout.recall(self._records, len(self._decoder.blocks), "input")

    def backward(self, grad: Tensor) -> Tensor:
        """Adds to the blocks' gradients, and returns that of their input."""
        for layer in reversed(range(len(self._decoder.blocks))):
            x: Any = self._layout.recall(self._records, layer, "input").requires_grad_()
            with torch.enable_grad():
                y = self._decoder.block(
                    layer, x, self._rotation, self._attention, partial(self._recall, layer)
                )
            y.backward(grad)
            grad = x.grad
        return grad

    def _recall(self, layer: int, part: str, projection: Projection, x: Tensor) -> Tensor:
        if part in PARTS:
            return projection.replay(x, lambda: self._layout.recall(self._records, layer, part))
        # No gradient depends on what the last product gave.
        return projection.replay(x, lambda: x.new_zeros(()).expand(len(x), projection.shape[0]))

    @torch.no_grad()
    def _read_missing(self) -> None:
        repeats = self.missing[:1] * (-len(self.missing) % self._attention.multiple)
        missing, attention = torch.tensor(self.missing + repeats), self._attention

        def attend(layer: int, *_: Tensor) -> Tensor:
            qkv = self._layout.recall(self._records, layer, "qkv")
            return attention(layer, *self._decoder.split_heads(layer, qkv, self._rotation))[missing]

        inputs = (each[missing] for each in (self._records, attention.tokens, attention.positions))
        records, tokens, positions = inputs
        records[len(self.missing) :] = 0  # the repeats only fill up the shape
        forward_keeping(self._decoder, self._layout, records, tokens, positions, attend)


class _Blocks(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, replay: Replay, *_: Tensor) -> Tensor:
        ctx.replay = replay
        return replay.output()

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        replay, ctx.replay = ctx.replay, None
        return None, replay.backward(grad), None

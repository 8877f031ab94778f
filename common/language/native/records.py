"""What the backward pass needs of each token, kept from when the token was first read.

For each block that is its input and the results of three of its four products. Everything else is cheap to
compute again. A record is known by its address, and 0 stands for none.
"""

import itertools
import weakref
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from common.language.fast.decoder import Decoder
from common.language.fast.tree import Tree
from common.language.native.library import call
from common.language.native.pointwise import is_half

PARTS = ("input", "qkv", "out", "up")
ROOT = -1  # the parent of a sequence's first token
_CHUNK_BYTES = 2**26


class Layout:
    def __init__(self, decoder: Decoder) -> None:
        self._blocks, self._dtype, first = decoder.blocks, decoder.dtype, decoder.blocks[0]
        widths = [first.qkv.shape[1], first.qkv.shape[0], first.out.shape[0], first.up.shape[0]]
        self._widths = dict(zip(PARTS, widths, strict=True))
        sizes = (64 * -(-(16 + 2 * width) // 64) for width in widths)
        self.offsets = list(itertools.accumulate(sizes, initial=0))  # the last is a whole block's size
        self.size = self._offset(len(self._blocks), "qkv")  # the last block's output is kept as an input
        # Used again from step to step: given back, they would be split up and the heap would keep growing.
        self.spare_chunks: list[Tensor] = []

    def keep(self, records: Tensor, layer: int, part: str, x: Tensor) -> None:
        assert x.shape == (len(records), self._widths[part])
        self._move("keep", records, layer, part, x.contiguous())

    def recall(self, records: Tensor, layer: int, part: str) -> Tensor:
        x = torch.empty(
            len(records), self._widths[part], dtype=torch.float32 if part == "input" else self._dtype
        )
        self._move("recall", records, layer, part, x)
        return x

    def _move(self, kernel: str, records: Tensor, layer: int, part: str, x: Tensor) -> None:
        bias = None if part == "input" else getattr(self._blocks[layer], part).bias
        call(kernel, x, bias, *x.shape, is_half(x), records, self._offset(layer, part))

    def _offset(self, layer: int, part: str) -> int:
        return layer * self.offsets[-1] + self.offsets[PARTS.index(part)]


class Records:
    """Up to `capacity` tokens, each found by its parent's record and its id. They last while this does."""

    def __init__(self, layout: Layout, capacity: int) -> None:
        self.layout, self.capacity = layout, capacity
        self._known: dict[tuple[int, int], int] = {}
        self._chunks: list[Tensor] = []
        self._free: Iterator[int] = iter(())
        weakref.finalize(self, layout.spare_chunks.extend, self._chunks)

    def add(self, parent: int, token: int) -> int:
        """Where to keep this token, which the caller must then do."""
        if parent and (parent, token) not in self._known and len(self._known) < self.capacity:
            self._known[parent, token] = self.allocate()
        return self._known.get((parent, token), 0)

    def of_tree(self, tree: Tree, adding: bool = False) -> list[int]:
        found, path = [], [ROOT]
        for token, depth in zip(tree.tokens, tree.depths, strict=True):
            found.append(self.add(path[depth], token) if adding else self._known.get((path[depth], token), 0))
            path[depth + 1 :] = found[-1:]
        return found

    def allocate(self) -> int:
        if not (address := next(self._free, 0)):
            size, spare = self.layout.size, self.layout.spare_chunks
            chunk = (
                spare.pop() if spare else torch.empty(max(1, _CHUNK_BYTES // size) * size, dtype=torch.uint8)
            )
            self._chunks.append(chunk)
            self._free = iter(range(chunk.data_ptr(), chunk.data_ptr() + len(chunk), size))
            address = next(self._free)
        return address


def padded(records: Sequence[int], size: int) -> Tensor:
    return torch.tensor([*records, *[0] * (size - len(records))])

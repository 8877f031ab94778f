"""Token-by-token decoding over a paged cache, in which no key is ever copied.

Each row has a table of where its keys are, so rows share their prompt and whatever they wrote before they
forked. Pages are taken in order from memory that is reserved but untouched, so short answers cost little.
"""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from services.solver.fast.decoder import Decoder
from services.solver.fast.tree import build_tree
from services.solver.language.network import Ids
from services.solver.native.attention import NativeTreeAttention
from services.solver.native.library import call
from services.solver.native.pointwise import by_rows

_PAGE = 16  # tokens
_SPARE = 8  # the kernel writes a vector past a row's last score


class PagedDecoding:
    logits: Tensor

    def __init__(self, decoder: Decoder, prompts: Sequence[Ids], max_rows: int, max_new_tokens: int) -> None:
        self._decoder, self._most = decoder, (max_rows, max_new_tokens)
        tree = build_tree(prompts)
        attention = NativeTreeAttention(tree, decoder)
        self._pages_used = len(attention.tokens) // _PAGE
        pages = self._pages_used + max_rows * math.ceil(max_new_tokens / _PAGE)
        self._cache = torch.empty(pages, len(decoder.blocks), 2, decoder.kv_heads, _PAGE, decoder.width)
        self._layers = self._cache[0].unbind()
        self._page_of_row: list[int] = []  # the one being filled; it stays with the row's number
        self._written = 0

        self._lengths = np.array([len(prompt) for prompt in prompts], np.int64)
        self._places = np.zeros((len(prompts), self._lengths.max() + max_new_tokens + _SPARE), np.int64)
        for row, path in enumerate(tree.paths):
            self._places[row, : len(path)] = self._place(*np.divmod(path, _PAGE))
        self._scratch = torch.empty(torch.get_num_threads(), 3, self._places.shape[1])

        def attend(layer: int, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
            for side, part in enumerate((keys, values)):
                self._cache[: self._pages_used, layer, side] = part.unflatten(0, (-1, _PAGE)).transpose(1, 2)
            return attention(layer, queries, keys, values)

        hidden = decoder.forward(attention.tokens, attention.positions, attend)
        self.logits = decoder.head(hidden[[path[-1] for path in tree.paths]])

    def advance(self, parents: Sequence[int], tokens: Sequence[int]) -> None:
        rows, offset = len(parents), self._written % _PAGE
        assert rows <= self._most[0] and self._written < self._most[1], "the cache has no room for more"
        if offset == 0:
            self._page_of_row.clear()
        while len(self._page_of_row) < rows:
            self._page_of_row.append(self._pages_used)
            self._pages_used += 1
        positions, self._places = self._lengths[list(parents)], self._places[list(parents)]
        self._places[np.arange(rows), positions] = self._place(np.array(self._page_of_row[:rows]), offset)
        self._lengths, self._written = positions + 1, self._written + 1
        self._table = torch.from_numpy(self._places), torch.from_numpy(self._lengths)
        hidden = self._decoder.forward(torch.tensor(tokens), torch.from_numpy(positions), self._attend)
        self.logits = self._decoder.head(hidden)

    def _place(self, pages: np.ndarray, offsets: np.ndarray | int) -> np.ndarray:
        return pages * self._cache.stride(0) + offsets * self._decoder.width

    def _attend(self, layer: int, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        (rows, heads, width), kv_heads = queries.shape, self._decoder.kv_heads
        queries, keys, values, out = (
            by_rows(queries),
            by_rows(keys),
            by_rows(values),
            torch.empty(rows, heads * width),
        )
        cache = self._layers[layer], _PAGE * width, *self._table, rows, self._places.shape[1]
        inputs = queries, queries.stride(0), keys, keys.stride(0), values, values.stride(0)
        call("attend_rows", *cache, kv_heads, heads // kv_heads, width, *inputs, self._scratch, out)
        return out

"""Keys and values at fixed addresses, with a slot for each distinct token.

A row is only a list of slots. So a prompt is stored once, and a row forks or ends without moving a key.
Keys and scores are fp32 at any precision, because Qwen2's are too large for bf16's few digits.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import structlog
import torch
import torch.nn.functional as F
from torch import Tensor

from common.language.fast.decoder import Attend, Decoder

log = structlog.get_logger()

Kernel = Callable[..., Tensor]  # `slot_kernel.attend`

_MOST_GATHERED = 2**24  # numbers at a time, of keys and again of values


class Size(NamedTuple):
    rows: int
    length: int  # of a row, with its prompt
    slots: int


class SlotCache:
    def __init__(self, decoder: Decoder, size: Size, kernel: Kernel | None, layers: int) -> None:
        self._kernel = kernel
        each, device = (decoder.kv_heads, decoder.width), decoder.device
        # Values come out of a product in the dtype of compute, so it holds them exactly.
        dtype = decoder.dtype if kernel else torch.float32
        # A tensor for each layer: the allocator can pass these on to the update more easily than a huge one.
        self.keys = [torch.empty(size.slots, *each, device=device) for _ in range(layers)]
        self.values = [torch.empty(size.slots, *each, dtype=dtype, device=device) for _ in range(layers)]
        self.table = torch.zeros(size.rows, size.length, dtype=torch.long, device=device)
        self._gathered = torch.empty(
            2, 0 if kernel else _gathered_tokens(decoder, size), *each, device=device
        )

    def extend(self, parents: Tensor, positions: Tensor, slots: Tensor, length: int) -> Attend:
        """Each row becomes its parent with one more slot. Returns the attention that fills and reads them."""
        table = self.table[: len(parents), :length]
        table.copy_(
            self.table[:, :length].index_select(0, parents).scatter_(1, positions[:, None], slots[:, None])
        )
        if kernel := self._kernel:
            return lambda layer, *new: kernel(*new, self.keys[layer], self.values[layer], table, positions)
        unseen = torch.arange(length, device=table.device) > positions[:, None]
        mask = torch.zeros(unseen.shape, device=table.device).masked_fill_(unseen, -torch.inf)
        # A mask cannot hide a NaN, so the gaps point at a slot that is known to be written.
        return partial(
            self._gather_and_attend, slots, table.where(~unseen, slots[:, None]), mask[:, None, None]
        )

    def _gather_and_attend(
        self,
        slots: Tensor,
        table: Tensor,
        mask: Tensor,
        layer: int,
        queries: Tensor,
        keys: Tensor,
        values: Tensor,
    ) -> Tensor:
        (rows, kv_heads, width), length = keys.shape, table.shape[1]
        self.keys[layer].index_copy_(0, slots, keys)
        self.values[layer].index_copy_(0, slots, values.float())
        # Only CUDA's memory-efficient kernel takes fp32. It wants as many key heads as query heads, so those
        # that share a key head are stacked as further queries.
        queries = queries.view(rows, kv_heads, -1, width)
        mixed, most = [], self._gathered.shape[1] // length
        for some, paths, hidden in zip(queries.split(most), table.split(most), mask.split(most), strict=True):
            keys, values = (
                torch.index_select(cached[layer], 0, paths.flatten(), out=room[: paths.numel()])
                .view(-1, length, kv_heads, width)
                .transpose(1, 2)
                for cached, room in zip((self.keys, self.values), self._gathered, strict=True)
            )
            mixed.append(F.scaled_dot_product_attention(some, keys, values, hidden))
        return (torch.cat(mixed) if len(mixed) > 1 else mixed[0]).reshape(rows, -1)


def most_bytes(decoder: Decoder, size: Size) -> int:
    tokens = size.slots * len(decoder.blocks) + _gathered_tokens(decoder, size)
    return 2 * 4 * decoder.kv_heads * decoder.width * tokens + 8 * size.rows * size.length


def find_kernel(decoder: Decoder) -> Kernel | None:
    """Triton's kernel, if it compiles here and agrees with torch on heads of this model's shape."""
    try:
        from common.language.fast.slot_kernel import attend

        torch.testing.assert_close(_trial(decoder, attend), _trial(decoder, None), atol=0.02, rtol=0.02)
    except Exception as error:  # Triton may be missing, or its C compiler, or its support for this GPU
        problem = str(error).strip().partition("\n")[0][:200]
        log.warning(f"Sampling goes on without Triton's attention kernel, which is slower: {problem}")
        return None
    return attend


def _trial(decoder: Decoder, kernel: Kernel | None) -> Tensor:
    """Rows of several lengths attend to made-up keys. Returns that, and what was stored."""
    generator, device = torch.Generator().manual_seed(0), decoder.device

    def made_up(tokens: int, heads: int, dtype: torch.dtype = torch.float32) -> Tensor:
        return torch.randn(tokens, heads, decoder.width, generator=generator).to(device, dtype)

    cache = SlotCache(decoder, Size(rows=4, length=128, slots=132), kernel, layers=1)
    cache.keys[0].copy_(made_up(132, decoder.kv_heads))
    cache.values[0].copy_(made_up(132, decoder.kv_heads, decoder.dtype))
    cache.table.copy_(torch.randint(128, (4, 128), generator=generator))
    parents, positions, slots = torch.tensor([[1, 0, 3, 3], [0, 5, 64, 127], [128, 129, 130, 131]]).to(device)
    new = made_up(4, decoder.heads), made_up(4, decoder.kv_heads), made_up(4, decoder.kv_heads, decoder.dtype)
    mixed = cache.extend(parents, positions, slots, 128)(0, *new)
    return torch.cat([part.flatten().float() for part in (mixed, *cache.keys, *cache.values)])


def _gathered_tokens(decoder: Decoder, size: Size) -> int:
    return max(
        size.length, min(size.rows * size.length, _MOST_GATHERED // (decoder.kv_heads * decoder.width))
    )

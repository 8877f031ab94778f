"""A decoding step's blocks in one call, for the models and the precision that `step.c` covers."""

from typing import Any

import torch
from torch import Tensor

from common.language.fast.decoder import Block, Decoder
from common.language.fast.matrix import Int16Matrix
from common.language.native.library import call


def covers_step(decoder: Decoder) -> bool:
    return decoder.precision == torch.int16 and not decoder.is_gpt2


class Step:
    """It holds the addresses of the weights, so it lasts only until they change."""

    def __init__(self, decoder: Decoder, max_rows: int) -> None:
        first = decoder.blocks[0]
        self._tensors = [_tensors_of(block) for block in decoder.blocks]
        table = torch.tensor([[0 if t is None else t.data_ptr() for t in each] for each in self._tensors])
        hidden, inner = first.down.shape
        norm: Any = first.attention_norm
        attention = decoder.kv_heads, decoder.heads // decoder.kv_heads, decoder.width
        self._model = table, len(table), hidden, inner, *attention, norm.variance_epsilon
        widest = max(hidden, 2 * inner, 2 * first.qkv.shape[0])
        packed = max(call("packed_bytes", max_rows, depth) for depth in (hidden, inner, first.out.shape[1]))
        self._scratch = *torch.empty(2, max_rows, widest), torch.empty(packed, dtype=torch.uint8)

    def run(self, x: Tensor, rotation: tuple[Tensor, ...], *rest: Tensor | int) -> None:
        """Changes x [rows, hidden] in place. `rest` is the cache, the attention's scratch and the records."""
        call("decode_blocks", *self._model, *rotation, x, *self._scratch, *rest)


def _tensors_of(block: Block) -> list[Tensor | None]:
    """In the order of the C struct."""
    norms: list[Any] = [block.attention_norm, block.mlp_norm, block.query_norm, block.key_norm]
    tensors = [norm and norm.weight.float() for norm in norms]
    for projection in (block.qkv, block.out, block.up, block.down):
        assert isinstance(projection.matrix, Int16Matrix)
        tensors += [projection.matrix.packed[0].data, projection.bias]
    return tensors

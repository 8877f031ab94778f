"""One Triton kernel for a layer's attention while decoding. Triton comes with torch for CUDA on Linux."""

import torch
import triton
import triton.language as tl
from torch import Tensor


def attend(
    queries: Tensor,  # [rows, heads, width]
    keys: Tensor,  # [rows, kv heads, width], and so are the values
    values: Tensor,
    cached_keys: Tensor,  # [slots, kv heads, width], and so are the values
    cached_values: Tensor,
    table: Tensor,  # [rows, longest], the slot at each position
    positions: Tensor,  # [rows], of the new token
) -> Tensor:
    """Stores each row's new key and value, and attends to them and to all before. Returns [rows, hidden]."""
    (rows, heads, width), kv_heads = queries.shape, keys.shape[1]
    # A row may be a slice of a wider one, but its heads must follow each other.
    queries, keys, values = (
        part if part.stride()[1:] == (width, 1) else part.contiguous() for part in (queries, keys, values)
    )
    mixed = cached_values.new_empty(rows, heads * width)
    # Three TF32 products have nearly fp32's digits. One alone has too few for Qwen2's scores.
    has_tf32 = (
        mixed.is_cuda and not torch.version.hip and torch.cuda.get_device_capability(mixed.device)[0] >= 8
    )
    with torch.cuda.device_of(mixed):  # Triton launches on the current device
        _attend[rows, kv_heads](
            *(queries, keys, values, cached_keys, cached_values, table, positions, mixed),
            *(queries.stride(0), keys.stride(0), values.stride(0), table.stride(0), width**-0.5),
            **constants(heads, kv_heads, width, "tf32x3" if has_tf32 else "ieee"),
            num_stages=2,
        )
    return mixed


def constants(heads: int, kv_heads: int, width: int, precision: str) -> dict[str, int | str]:
    """Each side of a product is a power of two from 16 up, and a tile of keys must fit in shared memory."""
    tile_width = max(16, triton.next_power_of_2(width))
    return {
        "KV_HEADS": kv_heads,
        "GROUP": heads // kv_heads,
        "WIDTH": width,
        "TILE_GROUP": max(16, triton.next_power_of_2(heads // kv_heads)),
        "TILE_WIDTH": tile_width,
        "TILE_KEYS": min(64, max(16, 4096 // tile_width)),
        "PRECISION": precision,
    }


@triton.jit
def _attend(  # type: ignore[no-untyped-def]
    queries,
    keys,
    values,
    cached_keys,
    cached_values,
    table,
    positions,
    mixed,
    query_stride,
    key_stride,
    value_stride,
    table_stride,
    scale,
    KV_HEADS: tl.constexpr,
    GROUP: tl.constexpr,
    WIDTH: tl.constexpr,
    TILE_GROUP: tl.constexpr,
    TILE_WIDTH: tl.constexpr,
    TILE_KEYS: tl.constexpr,
    PRECISION: tl.constexpr,
):
    """One row and one key head, with all the query heads that share it."""
    row, head = tl.program_id(0), tl.program_id(1)
    members, across = tl.arange(0, TILE_GROUP), tl.arange(0, TILE_WIDTH)
    in_width = across < WIDTH
    in_group = (members < GROUP)[:, None] & in_width[None, :]
    of_group = (head * GROUP + members)[:, None] * WIDTH + across[None, :]
    of_head = head * WIDTH + across

    query = tl.load(queries + row * query_stride + of_group, in_group, 0.0).to(tl.float32) * scale
    key = tl.load(keys + row * key_stride + of_head, in_width, 0.0)
    value = tl.load(values + row * value_stride + of_head, in_width, 0.0)
    path = table + row * table_stride
    position = tl.load(positions + row).to(tl.int32)
    new = tl.load(path + position) * (KV_HEADS * WIDTH) + of_head
    tl.store(cached_keys + new, key, in_width)
    tl.store(cached_values + new, value, in_width)

    # A running softmax. It starts from the new token, so nothing that this launch writes is read back.
    top = tl.sum(query * key.to(tl.float32)[None, :], 1)
    total = tl.full([TILE_GROUP], 1.0, tl.float32)
    result = tl.zeros([TILE_GROUP, TILE_WIDTH], tl.float32) + value.to(tl.float32)[None, :]
    for start in range(0, position, TILE_KEYS):
        along = start + tl.arange(0, TILE_KEYS)
        is_earlier = along < position
        old = tl.load(path + along, is_earlier, 0)[:, None] * (KV_HEADS * WIDTH) + of_head[None, :]
        in_tile = is_earlier[:, None] & in_width[None, :]
        scores = tl.dot(query, tl.trans(tl.load(cached_keys + old, in_tile, 0.0)), input_precision=PRECISION)
        scores = tl.where(is_earlier[None, :], scores, float("-inf"))
        new_top = tl.maximum(top, tl.max(scores, 1))
        weights, decay = tl.exp(scores - new_top[:, None]), tl.exp(top - new_top)
        earlier = tl.load(cached_values + old, in_tile, 0.0).to(tl.float32)
        result = result * decay[:, None] + tl.dot(weights, earlier, input_precision=PRECISION)
        top, total = new_top, total * decay + tl.sum(weights, 1)
    tl.store(mixed + row * (KV_HEADS * GROUP * WIDTH) + of_group, result / total[:, None], in_group)

"""The forward pass of Llama, Qwen2, Qwen3 and GPT-2 over a flat list of tokens.

Which tokens see which is the caller's business: it passes the attention in.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from common.language.fast import pointwise
from common.language.fast.kernels import activation_dtype
from common.language.fast.projection import Projection

# layer, queries [tokens, heads, width], keys and values [tokens, kv heads, width] -> [tokens, heads * width]
Attend = Callable[[int, Tensor, Tensor, Tensor], Tensor]
# the name of one of a block's projections, that projection, and its input -> its output
Project = Callable[[str, Projection, Tensor], Tensor]
_Fuse = Callable[[list[nn.Module]], Projection]


def is_covered(config: Any) -> bool:
    if getattr(config, "quantization_config", None):
        return False
    if config.model_type == "gpt2":
        return (
            config.activation_function in ("gelu_new", "gelu_pytorch_tanh")
            and config.scale_attn_weights
            and not (config.scale_attn_by_inverse_layer_idx or config.add_cross_attention)
        )
    return (
        config.model_type in ("llama", "qwen2", "qwen3")
        and config.hidden_act == "silu"
        and set(getattr(config, "layer_types", None) or ()) <= {"full_attention"}
        # The other kinds change with the longest sequence in the batch.
        and config.rope_parameters["rope_type"] in ("default", "linear", "llama3", "yarn")
    )


def head_width(config: Any) -> int:
    return getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads


@dataclass(frozen=True)
class Block:
    attention_norm: nn.Module
    qkv: Projection
    out: Projection
    mlp_norm: nn.Module
    up: Projection  # the gate too, where there is one
    down: Projection
    query_norm: nn.Module | None = None
    key_norm: nn.Module | None = None


def _apply(_name: str, projection: Projection, x: Tensor) -> Tensor:
    return projection(x)


class Decoder:
    def __init__(self, model: Any, precision: torch.dtype) -> None:
        config, body = model.config, model.base_model
        self.precision, self.dtype, self.device = precision, activation_dtype(precision), model.device
        needs_backward = any(parameter.requires_grad for parameter in model.parameters())
        fuse = partial(Projection, precision=precision, needs_backward=needs_backward)
        self.heads: int = config.num_attention_heads
        self.kv_heads: int = getattr(config, "num_key_value_heads", None) or self.heads
        self.width = head_width(config)
        self.head = fuse([model.get_output_embeddings()])
        self._words = model.get_input_embeddings()
        # The head gives tied weights a dense gradient anyway, to which the tokens' few rows are then added.
        is_tied = self._words.weight is model.get_output_embeddings().weight
        self._is_sparse = is_tied and self.device.type == "cpu"
        self.is_gpt2 = config.model_type == "gpt2"
        if self.is_gpt2:
            self.blocks = [_gpt2_block(layer, fuse) for layer in body.h]
            self._positions, self._final_norm = body.wpe, body.ln_f
        else:
            self.blocks = [_llama_block(layer, fuse) for layer in body.layers]
            self._positions, self._final_norm = body.rotary_emb, body.norm

    def projections(self) -> Iterator[Projection]:
        yield self.head
        for block in self.blocks:
            yield from (block.qkv, block.out, block.up, block.down)

    def forward(self, tokens: Tensor, positions: Tensor, attend: Attend, recompute: bool = False) -> Tensor:
        """What the head reads, [tokens, hidden]. The residual stream is fp32 in any precision."""
        x, rotation = self.embed(tokens, positions)
        for layer in range(len(self.blocks)):
            if recompute:
                x = checkpoint(self.block, layer, x, rotation, attend, use_reentrant=False)
            else:
                x = self.block(layer, x, rotation, attend)
        return self.finish(x)

    def embed(self, tokens: Tensor, positions: Tensor) -> tuple[Tensor, tuple[Tensor, ...]]:
        """The residual stream, and for rotary positions their cos and sin, [tokens, 1, width / 2]."""
        x = F.embedding(tokens, self._words.weight, self._words.padding_idx, sparse=self._is_sparse).float()
        if self.is_gpt2:
            return x + self._positions(positions), ()
        angles = self._positions(x, positions[None])
        return x, tuple(part[0, :, None, : self.width // 2].contiguous() for part in angles)

    def finish(self, x: Tensor) -> Tensor:
        return _normalize(self._final_norm, x, self.dtype)

    def block(
        self, layer: int, x: Tensor, rotation: tuple[Tensor, ...], attend: Attend, project: Project = _apply
    ) -> Tensor:
        block = self.blocks[layer]
        qkv = project("qkv", block.qkv, _normalize(block.attention_norm, x, self.dtype))
        mixed = attend(layer, *self.split_heads(layer, qkv, rotation))
        x = x + project("out", block.out, mixed.to(self.dtype))
        inner = project("up", block.up, _normalize(block.mlp_norm, x, self.dtype))
        inner = F.gelu(inner, approximate="tanh") if self.is_gpt2 else pointwise.gate(inner)
        return x + project("down", block.down, inner)

    def split_heads(
        self, layer: int, qkv: Tensor, rotation: tuple[Tensor, ...]
    ) -> tuple[Tensor, Tensor, Tensor]:
        block, sizes = self.blocks[layer], [self.heads, self.kv_heads]
        qk, values = qkv.view(len(qkv), -1, self.width).split([sum(sizes), self.kv_heads], 1)
        qk = qk.float()
        if block.query_norm and block.key_norm:
            parts = zip((block.query_norm, block.key_norm), qk.split(sizes, 1), strict=True)
            qk = torch.cat([_normalize(norm, part, torch.float32) for norm, part in parts], 1)
        if rotation:
            qk = pointwise.rotate(qk, *rotation)
        queries, keys = qk.split(sizes, 1)
        return queries, keys, values


def _normalize(norm: Any, x: Tensor, dtype: torch.dtype) -> Tensor:
    if isinstance(norm, nn.LayerNorm):
        return F.layer_norm(x, x.shape[-1:], norm.weight.float(), norm.bias.float(), norm.eps).to(dtype)
    return pointwise.rms_norm(x, norm.weight.float(), norm.variance_epsilon, dtype)


def _llama_block(layer: Any, fuse: _Fuse) -> Block:
    attention, mlp = layer.self_attn, layer.mlp
    return Block(
        layer.input_layernorm,
        fuse([attention.q_proj, attention.k_proj, attention.v_proj]),
        fuse([attention.o_proj]),
        layer.post_attention_layernorm,
        fuse([mlp.gate_proj, mlp.up_proj]),
        fuse([mlp.down_proj]),
        getattr(attention, "q_norm", None),
        getattr(attention, "k_norm", None),
    )


def _gpt2_block(layer: Any, fuse: _Fuse) -> Block:
    return Block(
        layer.ln_1,
        fuse([layer.attn.c_attn]),
        fuse([layer.attn.c_proj]),
        layer.ln_2,
        fuse([layer.mlp.c_fc]),
        fuse([layer.mlp.c_proj]),
    )

"""The tuned path behind the `Network` protocol."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from services.solver.fast.decoder import Decoder
from services.solver.fast.decoding import SharedPrefixDecoding
from services.solver.fast.logits import chosen_log_probabilities
from services.solver.fast.tree import build_tree, split_by_nodes
from services.solver.fast.tree_attention import TreeAttention
from services.solver.language.network import Decoding, Example, Ids
from services.solver.native.attention import NativeTreeAttention, suits
from services.solver.native.decoding import PagedDecoding


class FastNetwork:
    def __init__(self, model: Any, dtype: torch.dtype) -> None:
        self._decoder = Decoder(model, dtype)
        self._is_native = suits(self._decoder)

    def begin(self, prompts: Sequence[Ids], max_rows: int, max_new_tokens: int) -> Decoding:
        kind = PagedDecoding if self._is_native else SharedPrefixDecoding
        return kind(self._decoder, prompts, max_rows, max_new_tokens)

    def split(self, examples: Sequence[Example], token_budget: int) -> list[list[int]]:
        return split_by_nodes(_inputs(examples), token_budget)

    def log_probabilities(self, examples: Sequence[Example], temperature: float, recompute: bool) -> Tensor:
        decoder = self._decoder
        tree = build_tree(_inputs(examples))
        row_of_node: dict[int, int] = {}  # only nodes that predict a completion token get logits
        choices: dict[tuple[int, int], int] = {}
        order = []
        for (prompt, completion), path in zip(examples, tree.paths, strict=True):
            for node, token in zip(path[len(prompt) - 1 :], completion, strict=True):
                row = row_of_node.setdefault(node, len(row_of_node))
                order.append(choices.setdefault((row, token), len(choices)))
        nodes = [*row_of_node, *[0] * (-len(row_of_node) % 32)]  # few shapes, so few compiled kernels
        rows, tokens = torch.tensor(list(choices), device=decoder.device).t()

        attention = (NativeTreeAttention if self._is_native else TreeAttention)(tree, decoder)
        hidden = decoder.forward(attention.tokens, attention.positions, attention, recompute)
        return chosen_log_probabilities(hidden[nodes], decoder.head, rows, tokens, temperature)[order]

    def refresh(self) -> None:
        for projection in self._decoder.projections():
            if projection.trained:
                projection.refresh()


def _inputs(examples: Sequence[Example]) -> list[Ids]:
    """A completion's last token is predicted and never read."""
    return [prompt + completion[:-1] for prompt, completion in examples]

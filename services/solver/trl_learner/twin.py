"""A second set of modules around the policy's own parameters.

TRL and accelerate patch the forward pass, the mode and the config of the model that they are given. On a twin
none of that reaches the sampler, and an update still lands in the weights that it reads.
"""

import copy
from functools import partial
from typing import Any

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint
from transformers import GradientCheckpointingLayer


class Twin:
    def __init__(self, model: nn.Module, in_fp32: bool) -> None:
        """With `in_fp32`, frozen weights of another dtype are not shared but copied."""
        known: dict[int, Any] = {}
        for parameter in model.parameters():
            shared = parameter.dtype == torch.float32 or not in_fp32
            known[id(parameter)] = parameter if shared else nn.Parameter(parameter.float(), False)
        # The sampler's patches stay behind.
        known |= {id(module.forward): None for module in model.modules() if "forward" in vars(module)}
        self.model: Any = copy.deepcopy(model, known)
        self.recompute = False
        for module in self.model.modules():
            vars(module).pop("forward", None)
            # transformers' own checkpointing works only in training mode, which would turn dropout on.
            if isinstance(module, GradientCheckpointingLayer):
                module.forward = partial(self._run_layer, module.forward)

    def _run_layer(self, forward: Any, *arguments: Any, **options: Any) -> Any:
        if self.recompute:
            return checkpoint(partial(forward, **options), *arguments, use_reentrant=False)
        return forward(*arguments, **options)

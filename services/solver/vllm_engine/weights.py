"""The policy's present weights in the forms that vLLM loads: a LoRA adapter, or a whole checkpoint."""

import json
import shutil
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import save_file
from transformers.core_model_loading import revert_weight_conversion

from common.errors import WaggleError
from common.language.fast.kernels import round_into
from common.learning.protocols import Tensors

ADAPTER_RANKS = (1, 8, 16, 32, 64, 128, 256, 320, 512)  # the values of vLLM's `max_lora_rank`


def rank_slot(rank: int) -> int | None:
    """The least `max_lora_rank` that holds an adapter of this rank."""
    return next((slot for slot in ADAPTER_RANKS if slot >= rank), None) if rank else None


@torch.no_grad()
def whole_weights(model: Any, dtype: torch.dtype, device: torch.device) -> Tensors:
    """Every weight, with any adapter merged in, by its name in a checkpoint."""
    adapted, weights = _adapted_layers(model), {}
    for name, weight in model.named_parameters():
        layer, _, rest = name.partition(".base_layer.")
        if ".lora_" in name:
            continue
        if rest == "weight":
            (adapter,) = adapted[layer].active_adapters
            weight = weight.float() + adapted[layer].get_delta_weight(adapter)
        if weight.dtype == torch.float32 and dtype == torch.bfloat16:
            # As the learner rounds them. vLLM would round to the nearest, which hides most of an update.
            exact, weight = weight, torch.empty(weight.shape, dtype=dtype, device=weight.device)
            round_into(weight, exact)
        weights[name.replace(".base_layer.", ".")] = weight.detach().to(device, dtype)
    return revert_weight_conversion(model, weights)


def write_whole(model: Any, dtype: torch.dtype, folder: Path) -> None:
    weights = whole_weights(model, dtype, torch.device("cpu"))
    _write(folder, "model.safetensors", weights, "config.json", model.config.to_json_string())


def write_adapter(model: Any, folder: Path) -> None:
    """In peft's format."""
    weights, config = {}, {}
    adapted = _adapted_layers(model)
    for name, layer in adapted.items():
        (adapter,) = layer.active_adapters
        config = {"peft_type": "LORA", "r": layer.r[adapter], "lora_alpha": layer.lora_alpha[adapter]}
        for side in ("lora_A", "lora_B"):
            weights[f"base_model.model.{name}.{side}.weight"] = getattr(layer, side)[adapter].weight.detach()
    config["target_modules"] = sorted({name.rpartition(".")[2] for name in adapted})
    _write(folder, "adapter_model.safetensors", weights, "adapter_config.json", json.dumps(config))


def _adapted_layers(model: Any) -> dict[str, Any]:
    return {name: layer for name, layer in model.named_modules() if hasattr(layer, "base_layer")}


def _write(folder: Path, weights_name: str, weights: Tensors, config_name: str, config: str) -> None:
    try:
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        (folder / config_name).write_text(config)
        save_file({name: each.contiguous() for name, each in weights.items()}, folder / weights_name)
        shutil.copymode(folder / config_name, folder / weights_name)  # a server may run as another user
    except (OSError, SafetensorError) as error:
        raise WaggleError(
            f"The weights for vLLM could not be written to {folder} ({error}). Free some space, or name "
            "another place in solver.vllm.folder."
        ) from None

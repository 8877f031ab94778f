"""DeepSpeed's ZeRO in one process, where its use is to keep gradients and moments off the GPU."""

import contextlib
import json
import logging
import os
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import torch
from torch import nn

from common.errors import BadInput
from common.learning.protocols import Tensors
from common.text.decoding import MIB, read_text
from services.solver.trl_learner.moments import updates_in

_SLOTS = ("exp_avg", "exp_avg_sq")
_BATCHING = "solver.token_budget splits a step into passes"
# Keys that may only be "auto", and what sets them instead.
_OURS = {
    "train_batch_size": _BATCHING,
    "train_micro_batch_size_per_gpu": _BATCHING,
    "gradient_accumulation_steps": _BATCHING,
    "gradient_clipping": "solver.max_grad_norm sets it",
    "optimizer": "the optimiser is AdamW, set by solver.learning_rate and solver.trl.*",
    "scheduler": "solver.trl.warmup_steps sets the schedule",
    "torch_autocast": "solver.precision sets it",
}


def read_config(path: str, bf16: bool) -> dict[str, Any]:
    """The user's DeepSpeed config, checked, and completed from our own settings."""

    def refusal(problem: str) -> BadInput:
        return BadInput(f"The DeepSpeed config {path} {problem}.")

    if not os.path.isfile(path):
        raise refusal("is not a file. Give solver.trl.deepspeed the path of a JSON file")
    try:
        config = json.loads(read_text(Path(path), MIB))
    except (ValueError, RecursionError) as error:
        raise refusal(f"is not valid JSON: {error}") from None
    if _at(config, "zero_optimization", "stage") not in (1, 2):
        raise refusal(
            "must set zero_optimization.stage to 1 or 2. Stage 3 would take apart the weights that the "
            "sampler reads"
        )
    if _at(config, "zero_optimization", "offload_optimizer", "device") not in (None, "none", "cpu"):
        raise refusal('can offload the optimiser only to "cpu", since the rest needs stage 3')
    for key, reason in _OURS.items():
        if config.pop(key, "auto") != "auto":
            raise refusal(f"sets {key}, but {reason}. Remove it")
    for key in ("fp16", "bf16"):
        if _at(config, key, "enabled") not in (None, False, "auto") and not (key == "bf16" and bf16):
            raise refusal(f'turns on {key}, which solver.precision does not. Set {key}.enabled to "auto"')
        config.pop(key, None)
    if config.get("zero_force_ds_cpu_optimizer"):
        raise refusal("sets zero_force_ds_cpu_optimizer, but checkpoints hold torch's AdamW. Remove it")
    batching = ("train_batch_size", "train_micro_batch_size_per_gpu", "gradient_accumulation_steps")
    return {
        **config,
        **dict.fromkeys((*batching, "gradient_clipping"), "auto"),
        "zero_force_ds_cpu_optimizer": False,
        "torch_autocast": {"enabled": bf16, "dtype": "bfloat16", "lower_precision_safe_modules": []},
    }


def load_deepspeed(device: torch.device) -> None:
    """Before TRL is imported, since DeepSpeed settles on a kind of device when it is first imported."""
    if device.type not in ("cpu", "cuda"):
        raise BadInput(f"DeepSpeed does not run on {device.type}. Set solver.trl.deepspeed=null.")
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    os.environ.update(GLOO_SOCKET_IFNAME=loopback, NCCL_SOCKET_IFNAME=loopback, DS_ACCELERATOR=device.type)
    import deepspeed

    deepspeed.utils.logger.setLevel(logging.ERROR)
    # Its kernel for sums between CPU processes takes a compiler and a minute, and there are no others.
    deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False


@contextlib.contextmanager
def starting(path: str, device: torch.device) -> Iterator[None]:
    """What DeepSpeed's launcher would provide, for a group of one process. It needs no rendezvous port."""
    from accelerate.utils import patch_environment

    if not torch.distributed.is_initialized():
        backend = "nccl" if device.type == "cuda" else "gloo"
        torch.distributed.init_process_group(
            backend, store=torch.distributed.HashStore(), rank=0, world_size=1
        )
    try:
        with patch_environment(local_rank=device.index or 0):
            yield
    except (ValueError, AssertionError, TypeError) as error:  # how it reports a config that it dislikes
        raise BadInput(f"DeepSpeed refuses the config {path}: {' '.join(str(error).split()):.300}") from None


class ZeroMoments:
    """ZeRO steps a flat copy of the weights. This maps its state to and from each weight's own."""

    def __init__(self, engine: Any, parameters: Mapping[str, nn.Parameter]) -> None:
        self._parameters = parameters
        adam = engine.optimizer.optimizer
        self._steps = []
        # Both libraries make their state in the first update, which is too late for a resume.
        for group in adam.param_groups:
            (flat,) = group["params"]
            self._steps.append(torch.zeros((), device=flat.device))
            adam.state[flat] = {"step": self._steps[-1], **{slot: torch.zeros_like(flat) for slot in _SLOTS}}
        engine.optimizer._lazy_init_hp_params_optimizer_state()

    def read(self) -> Tensors:
        from deepspeed.utils import safe_get_full_optimizer_state

        state = {}
        for name, parameter in self._parameters.items():
            state[f"{name}:step"] = self._steps[0].clone()
            state |= {f"{name}:{s}": safe_get_full_optimizer_state(parameter, s).cpu() for s in _SLOTS}
        return state

    def write(self, state: Tensors) -> None:
        from deepspeed.utils import safe_set_full_fp32_param, safe_set_full_optimizer_state

        for name, parameter in self._parameters.items():
            safe_set_full_fp32_param(parameter, parameter.detach())
            for slot in _SLOTS:
                value = state.get(f"{name}:{slot}")
                value = torch.zeros_like(parameter) if value is None else value
                safe_set_full_optimizer_state(parameter, value, slot)
        for step in self._steps:
            step.fill_(updates_in(state))


def _at(value: Any, *keys: str) -> Any:
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value

"""Jobs that time one part of a TRL step, through its real trainer."""

import random
import time
from pathlib import Path
from typing import Any

import torch
from transformers import TrainerCallback

from benchmarks.speed.cases import planned_tasks
from benchmarks.speed.facts import peak_gflops
from benchmarks.speed.results import Record
from benchmarks.speed.trl_trainer import build_trainer
from common.bus.messages import CodeTask
from common.config.schema import Config
from services.evaluator.grader import Grader


class _Clock(TrainerCallback):
    def __init__(self) -> None:
        self.marks: list[float] = []

    def mark(self, *_: Any, **__: Any) -> None:
        self.marks.append(time.monotonic())

    on_step_begin = on_substep_end = on_pre_optimizer_step = mark


class _Sampled(Exception):
    """Ends a trial before its update."""


def time_update(settings: Record, tuning: Record, files: str) -> Record:
    """Seconds for a row of the second micro-batch, at full length. The first one warms up."""
    config = Config.model_validate(settings)
    tasks, size, dice = _first_tasks(config), tuning["micro_batch"], random.Random(0)

    def replay(prompts: list[str], trainer: Any) -> Record:
        # Prompts of different lengths, so that each batch is padded and masked as in a real step.
        ids = trainer.processing_class(texts)["input_ids"]
        longest_first = sorted(ids, key=len, reverse=True)
        words, length = range(len(trainer.processing_class)), config.solver.max_new_tokens
        return {
            "prompt_ids": [longest_first[min(row, 1 + row % 3, len(ids) - 1)] for row in range(len(prompts))],
            "completion_ids": [dice.choices(words, k=length) for _ in prompts],
            "logprobs": None,
        }

    def reward(prompts: list[str], **_: Any) -> list[float | None]:
        return [dice.random() for _ in prompts]

    clock = _Clock()
    solver = config.solver.model_copy(update={"tasks_per_step": 1, "group_size": 2 * size})
    small = config.model_copy(update={"solver": solver})
    trainer = build_trainer(small, tuning, tasks, reward, Path(files), callbacks=[clock], rollout_func=replay)
    texts = list(trainer.train_dataset["prompt"])
    trainer.args.max_steps = 1
    trainer.train()
    return {"seconds": (clock.marks[-1] - clock.marks[-2]) / size}


def time_sampling(settings: Record, tuning: Record, files: str) -> Record:
    """Seconds to sample the first step. A shorter trial would hide what a cache costs as it fills."""
    config, clock = Config.model_validate(settings), _Clock()

    def reward(completion_ids: list[list[int]], **_: Any) -> list[float | None]:
        clock.mark()
        raise _Sampled(sum(map(len, completion_ids)))

    trainer = build_trainer(config, tuning, _first_tasks(config), reward, Path(files), callbacks=[clock])
    try:
        trainer.train()
    except _Sampled as sampled:
        return {"seconds": clock.marks[-1] - clock.marks[0], "tokens": sampled.args[0]}
    raise AssertionError("TRL never asked for rewards")


def time_basics() -> Record:
    """What can be settled without a model: whether bf16 is worth a trial, and the optimiser."""
    optimizers = {}
    for name, fused in (("adamw_torch", False), ("adamw_torch_fused", True)):
        weights = [torch.nn.Parameter(torch.ones(1024, 1024)) for _ in range(16)]
        for weight in weights:
            weight.grad = torch.ones_like(weight)
        optimizer, clock = torch.optim.AdamW(weights, fused=fused), _Clock()
        for _ in range(3):
            optimizer.step()
            clock.mark()
        optimizers[name] = clock.marks[-1] - clock.marks[0]
    return {
        "gflops": {"fp32": peak_gflops(torch.float32), "bf16": _bf16_gflops()},
        "optimizer_seconds": optimizers,
    }


def _bf16_gflops() -> float:
    """Through plain torch, as TRL would, and small, since it can be a hundred times slower than fp32."""
    x, clock = torch.ones(512, 512, dtype=torch.bfloat16), _Clock()
    for _ in range(4):
        torch.nn.functional.linear(x, x)
        clock.mark()
    return 2 * 512**3 / min(b - a for a, b in zip(clock.marks, clock.marks[1:], strict=False)) / 1e9


def _first_tasks(config: Config) -> list[CodeTask]:
    with Grader(config.evaluator, 1) as grader:
        return planned_tasks(config, 1, grader)

"""The work that both trainers are given: the settings of each case, and the order of the tasks."""

from collections.abc import Sequence
from functools import cache, reduce

from benchmarks.speed.results import Record
from common.bus.messages import CodeTask
from common.config.layers import load_config
from common.config.schema import Config
from common.errors import BadInput
from services.evaluator.grader import Grader
from services.proposer.curriculum import Curriculum
from services.proposer.sources import load_tasks

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
CASES = {
    "equal-work": ["solver.stop_early=false", "solver.skip_flat_groups=false"],
    "as-used": [],
    "as-used-lora": ["solver.lora_rank=16"],
}
_SIZES = ["solver.lora_rank=0", "solver.tasks_per_step=4", "solver.group_size=8", "solver.max_new_tokens=128"]
# Textbook GRPO on a CPU. With other values the two sides would not be doing the same thing.
_FIXED = {
    "proposer.curriculum": "uniform",
    "solver.device": "cpu",
    "solver.cooldown": 0,
    "solver.guided": False,
    "solver.min_reward_gap": 0,
    "solver.validate_every": 0,
    "solver.updates_per_step": 1,
    "solver.kl_weight": 0,
}
_SHARED_SOLVER_KEYS = {
    *("model", "lora_rank", "tasks_per_step", "group_size", "max_new_tokens", "stop_early"),
    *("skip_flat_groups", "temperature", "learning_rate", "max_grad_norm", "guided"),
    *("scale_advantages", "loss_average", "clip_low", "clip_high"),
}


def case_config(case: str, model: str, tasks: str, steps: int, overrides: Sequence[str]) -> Config:
    fixed = [f"{key}={str(value).lower()}" for key, value in _FIXED.items()]
    overrides = [*fixed, "proposer.mix=composed=0", *_SIZES, *CASES[case], *overrides]
    config = load_config(overrides=overrides, model=model, tasks=tasks, steps=steps)
    for key, value in _FIXED.items():
        if reduce(getattr, key.split("."), config) != value:
            raise BadInput(f"The benchmark needs {key}={str(value).lower()}. Leave that key out of --set.")
    return config


def shared_settings(config: Config) -> Record:
    """The part of a config that TRL follows too. Waggle's own tuning can change without a new run of TRL."""
    whole = dict.fromkeys(["seed", "threads", "evaluator"], True)
    return config.model_dump(
        mode="json", include={**whole, "proposer": {"tasks"}, "solver": _SHARED_SOLVER_KEYS}
    )


def planned_tasks(config: Config, steps: int, grader: Grader) -> list[CodeTask]:
    """The tasks of a new node's first steps, by the proposer's curriculum and the evaluator's check."""
    curriculum = Curriculum(
        load_tasks(config.proposer.tasks), "uniform", config.solver.group_size, config.seed
    )
    size = config.solver.tasks_per_step
    is_fit = cache(lambda task: config.proposer.tasks == "builtin" or grader.fitness(task).fit)
    drawn: list[CodeTask] = []
    while len(drawn) < (steps + 1) * size:
        if not curriculum:
            raise BadInput(f"No task in {config.proposer.tasks} is fit to train on. Give --tasks others.")
        if is_fit(task := curriculum.draw()):
            drawn.append(task)
        else:
            curriculum.withdraw(task)
    # A solver drops the proposals that were waiting when it started. The report checks the outcome.
    return drawn[size:]

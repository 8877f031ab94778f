"""Finds TRL's fastest settings on this machine, by changing one at a time and keeping what helps.

Gradient checkpointing, which TRL turns on by default, is always off: it only adds a forward pass.
Fixed length has a search of its own: the best cache for rollouts that stop early can be the worst there.
"""

import math
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path

from benchmarks.speed.cases import shared_settings
from benchmarks.speed.processes import run_job
from benchmarks.speed.results import Record, Results
from common.config.schema import Config
from common.errors import BadInput, WaggleError
from common.machine import thread_budget

NAME = "trl-tuning"
UNTUNED = {
    "precision": "fp32",  # or "mixed" (fp32 weights under autocast), or "bf16" (the weights too)
    "micro_batch": 2,
    "attention": "sdpa",
    "optimizer": "adamw_torch_fused",
    "cache": "dynamic",  # or "static", or "paged", which is continuous batching
    "our_allocator": False,
}
# A smaller gain is noise, and the earlier choice needs less memory.
_LEAST_GAIN = 0.02
Trial = Callable[[Record], float]


def require_trl() -> None:
    if not find_spec("trl"):
        raise BadInput("This needs TRL. Install it with: sh setup.sh trl")


def chosen_for(results: Results, config: Config) -> Record:
    """The settings that were chosen for this kind of work, after a search if there has been none."""
    return dict((results.read(NAME + _length(config)) or tune(results, config))["chosen"])


def _length(config: Config) -> str:
    return "" if config.solver.stop_early else "-fixed-length"


def tune(results: Results, config: Config) -> Record:
    require_trl()
    shared, threads = shared_settings(config), thread_budget(config.threads)
    made: dict[str, Record] = {}

    def trial(part: str, settings: Record, suffix: str = "") -> Trial:
        def seconds(tuning: Record) -> float:
            def run(files: Path) -> Record:
                arguments = {"settings": settings, "tuning": tuning, "files": str(files)}
                try:
                    return run_job(
                        f"trl_trials:time_{part}", arguments, files, threads, tuning["our_allocator"]
                    )
                except WaggleError as error:
                    if not made:  # the plainest settings must work
                        raise
                    return {"failure": str(error)}

            name = "-".join(["trial", part, *(str(value).lower() for value in tuning.values())]) + suffix
            if name not in made:
                made[name] = results.measure(name, {"shared": settings, "tuning": tuning}, run, redo=False)
            return float(made[name].get("seconds", math.inf))

        return seconds

    basics = results.measure(
        "trial-basics",
        {"threads": threads},
        lambda files: run_job("trl_trials:time_basics", {}, files, threads),
        redo=False,
    )
    rows = config.solver.tasks_per_step * config.solver.group_size
    # An update's trial replays rows of full length whatever the case, so both searches share it.
    any_case = shared | {"solver": shared["solver"] | {"stop_early": True, "skip_flat_groups": True}}
    chosen = search(basics, rows, trial("update", any_case), trial("sampling", shared, _length(config)))
    summary = {"chosen": chosen, "basics": basics, "trials": list(made.values())}
    return results.measure(NAME + _length(config), {"shared": shared}, lambda _: summary, redo=True)


def search(basics: Record, rows: int, update: Trial, sampling: Trial) -> Record:
    optimizers = basics["optimizer_seconds"]
    best = UNTUNED | {"optimizer": min(optimizers, key=optimizers.get)}

    def helps(trial: Trial, **change: object) -> bool:
        nonlocal best
        before, after = trial(best), trial(best | change)
        if is_better := after < before * (1 - _LEAST_GAIN):
            best = best | change
        return is_better

    def sample(tuning: Record) -> float:
        return sampling(tuning | {"micro_batch": UNTUNED["micro_batch"]})  # which plays no part in it

    def step(tuning: Record) -> float:
        return rows * update(tuning) + sample(tuning)

    helps(update, our_allocator=True)
    if basics["gflops"]["bf16"] > basics["gflops"]["fp32"]:
        helps(update, precision="mixed")
        helps(update, precision="bf16")
    helps(step, attention="eager")
    size = 4
    while size <= rows and helps(update, micro_batch=size):
        size *= 2
    if size == 4:
        helps(update, micro_batch=1)
    helps(sample, cache="static")
    helps(sample, cache="paged")
    return best

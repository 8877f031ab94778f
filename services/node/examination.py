"""Sits a model in front of tasks, with the solver's actor and the evaluator's grader and no bus between."""

import statistics
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from common.bus.messages import CodeTask, Proposal
from common.config.schema import Config
from common.errors import WaggleError
from common.language.locating import locate, use_threads
from common.language.memory import out_of_memory_explained
from common.learning.checkpoints import WEIGHTS
from common.machine import thread_budget
from common.runs.folder import RunFolder
from services.evaluator.grader import Grader, patient, worker_count
from services.node.progress import progress_bar
from services.node.scores import paired_interval, wilson_interval
from services.solver.language.actor import CodeActor
from services.solver.language.trained import answer_tasks, choose_checkpoint

Outcomes = list[bool | None]  # for each task: whether any answer passed, or None if the grader failed
_INTERVALS = {"pass_at_1": "interval", "pass_at_k": "pass_at_k_interval"}


@out_of_memory_explained("Close other programs, or lower solver.max_new_tokens.")
def examine(
    config: Config, tasks: Sequence[CodeTask], folder: RunFolder | None, latest: bool, k: int | None
) -> dict[str, Any]:
    """The report that `waggle eval --json` prints."""
    threads = thread_budget(config.threads)
    use_threads(threads)
    checkpoint = choose_checkpoint(folder, latest) if folder else None
    weights = checkpoint.load(WEIGHTS) if checkpoint else None  # now: a live run may soon delete it
    origin = checkpoint.manifest.origin if checkpoint else None
    with progress_bar("Downloading the model") as on_download:
        located = locate(config.solver, origin, on_download, training=False)
    policy = located.load(origin.lora_rank if origin else None)

    def sit(label: str) -> dict[str, Outcomes]:
        actor = CodeActor(policy, config.solver, config.seed)
        outcomes = {}
        for key, count in {"pass_at_1": 1, "pass_at_k": k}.items():
            if count:
                with progress_bar(label) as on_progress:
                    answers = answer_tasks(actor, tasks, count, key == "pass_at_1", on_progress)
                outcomes[key] = _grade(config, threads, tasks, answers)
        return outcomes

    sittings = [sit("Answering, before training" if weights else "Answering")]
    if weights:
        policy.load_weights(weights)
        sittings.append(sit("Answering, after training"))
    actor = CodeActor(policy, config.solver, config.seed)
    too_long = sum(not actor.accepts(Proposal(id=task.id, task=task)) for task in tasks)
    report = {"model": located.origin.name, **summarise(sittings), "too_long": too_long}
    return report | ({"k": k} if k else {}) | ({"step": checkpoint.manifest.step} if checkpoint else {})


def summarise(sittings: list[dict[str, Outcomes]]) -> dict[str, Any]:
    """Scores of the last sitting, and of the first if there are two, on the tasks that all of them scored."""
    columns = [outcomes for sitting in sittings for outcomes in sitting.values()]
    scored = [None not in row for row in zip(*columns, strict=True)]
    if not any(scored):
        raise WaggleError("The grader could score none of the tasks. `waggle doctor` checks its sandbox.")
    passes = [
        {
            key: [bool(o) for o, keep in zip(outcomes, scored, strict=True) if keep]
            for key, outcomes in each.items()
        }
        for each in sittings
    ]
    report = {"n": sum(scored), "unscored": scored.count(False), **_rates(passes[-1])}
    if len(passes) == 2:
        report["before"], report["gain"] = _rates(passes[0]), {}
        for key in passes[0]:
            report["gain"][key] = report[key] - report["before"][key]
            report["gain"][_INTERVALS[key]] = paired_interval(passes[0][key], passes[1][key])
    return report


def _rates(passes: dict[str, list[bool]]) -> dict[str, Any]:
    rates: dict[str, Any] = {}
    for key, each in passes.items():
        rates[key] = statistics.fmean(each)
        rates[_INTERVALS[key]] = wilson_interval(rates[key], len(each))
    return rates


def _grade(config: Config, threads: int, tasks: Sequence[CodeTask], answers: list[list[str]]) -> Outcomes:
    outcomes: Outcomes = []
    with (
        Grader(patient(config.evaluator), worker_count(config.evaluator, threads)) as grader,
        ThreadPoolExecutor(threads) as pool,
        progress_bar("Grading") as on_progress,
    ):
        for rewards in pool.map(grader.grade, tasks, answers):
            verdicts = {reward.verdict for reward in rewards}
            outcomes.append(True if "passed" in verdicts else None if "unscored" in verdicts else False)
            on_progress(len(outcomes), len(tasks))
    return outcomes

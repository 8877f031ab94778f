"""Runs the two sides of a case, and scores the weights that they end with."""

from pathlib import Path

from benchmarks.speed.cases import CASES, shared_settings
from benchmarks.speed.processes import run_job
from benchmarks.speed.results import Record, Results
from benchmarks.speed.trl_probe import require_trl
from common.config.schema import Config
from common.errors import BadInput
from common.machine import thread_budget

SIDES = ("waggle", "trl")
LEARNING_CASES = [case for case in CASES if case != "equal-work"]


def measure_trl(results: Results, case: str, config: Config, tuning: Record, redo: bool) -> Record:
    require_trl()
    settings = {"shared": shared_settings(config), "steps": config.steps, "tuning": tuning}

    def run(files: Path) -> Record:
        arguments = {"settings": settings["shared"], "steps": config.steps, "tuning": tuning}
        arguments |= {"files": str(files), "keep_weights": case in LEARNING_CASES}
        return run_job(
            "trl_side:train", arguments, files, thread_budget(config.threads), tuning["our_allocator"]
        )

    return results.measure(f"{case}-trl", settings, run, redo)


def measure_gain(results: Results, cases: list[str], tasks: int, samples: int, redo: bool) -> None:
    runs = [run for case in cases for side in SIDES if (run := results.read(f"{case}-{side}"))]
    if not runs:
        raise BadInput(f"{results.path} holds no trained weights. Run `compare` first.")
    for run in [None, *runs]:
        _score(results, run, (run or runs[0])["settings"]["shared"], tasks, samples, redo)


def _score(
    results: Results, run: Record | None, shared: Record, tasks: int, samples: int, redo: bool
) -> None:
    """Of a run's final weights, or without one, of the model that it began with."""
    name = f"score-{run['name'] if run else 'untrained'}"
    solver = {key: shared["solver"][key] for key in ("model", "max_new_tokens", "temperature")}
    exam = {"settings": shared | {"solver": solver}, "tasks": tasks, "samples": samples}
    settings = {"exam": exam, "of": run and run["finished"]}
    stored = results.read(name)
    is_stale = bool(stored and stored["settings"]["of"] != settings["of"])
    arguments = exam | {"trained": run and str(results.files(run["name"]))}
    threads = thread_budget(shared["threads"])
    results.measure(
        name, settings, lambda files: run_job("scoring:score", arguments, files, threads), redo or is_stale
    )

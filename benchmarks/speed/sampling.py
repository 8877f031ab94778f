"""Sampling alone: our sampler, and llama.cpp's `llama-batched-bench`, on rows that share one prompt."""

import json
import shutil
from collections.abc import Sequence
from pathlib import Path

from benchmarks.speed.processes import run_job, watched
from benchmarks.speed.results import Record, Results
from common.errors import BadInput, WaggleError

PROGRAM = "llama-batched-bench"
_LAYOUTS = [["-fa", flash, cache] for flash in ("on", "off") for cache in ("-kvu", "-no-kvu")]
# A build with BLAS hands it batches of 32 rows and more, and converts the weights for it each time.
_BELOW_BLAS = ["-ub", "16"]


def measure_ours(results: Results, model: str, precision: str, work: Record, redo: bool) -> None:
    arguments = {"model": model, "precision": precision, **{k: v for k, v in work.items() if k != "threads"}}
    results.measure(
        f"sampling-waggle-{precision}",
        {"work": work, "model": model},
        lambda files: run_job("our_sampling:time_rows", arguments, files, work["threads"]),
        redo,
    )


def find_program(folder: Path, models: Sequence[Path]) -> str:
    program = shutil.which(PROGRAM, path=folder)
    if not program:
        raise BadInput(
            f"There is no {PROGRAM} in {folder}. Give --llama-bin the folder of llama.cpp's programs."
        )
    for model in models:
        if not model.is_file():
            raise BadInput(f"There is no file {model}. Make it with llama.cpp's convert_hf_to_gguf.py.")
    return program


def measure_llama(results: Results, program: str, model: Path, work: Record, redo: bool) -> None:
    def run(files: Path) -> Record:
        def bench(flags: list[str], rows: list[int]) -> list[Record]:
            return _bench(program, model, flags, work | {"rows": rows}, files / f"{'_'.join(flags)}.log")

        trials = [trial for flags in _LAYOUTS for trial in bench([*flags, *_BELOW_BLAS], work["rows"])]
        most = max(work["rows"])
        best = min((trial for trial in trials if trial["rows"] == most), key=_seconds)
        trials += bench(best["flags"][: -len(_BELOW_BLAS)], work["rows"])
        rows = [min((t for t in trials if t["rows"] == count), key=_seconds) for count in work["rows"]]
        return {"label": f"llama.cpp, {model.name}", "rows": rows, "trials": trials}

    results.measure(f"sampling-llama-{model.stem}", {"work": work, "model": str(model.resolve())}, run, redo)


def _seconds(trial: Record) -> float:
    return float(trial["prompt_seconds"] + trial["decoding_seconds"])


def _bench(program: str, model: Path, flags: list[str], work: Record, log: Path) -> list[Record]:
    trials = []
    for rows in work["rows"]:  # each with a cache of its own size, since spare room costs time
        prompt, new, threads = work["prompt_tokens"], work["new_tokens"], work["threads"]
        context = rows * max(prompt + new + 1, 32)  # its warm-up must fit too
        sizes = ["-npp", prompt, "-ntg", new, "-npl", rows, "-c", context]
        options = [*sizes, "-pps", "-t", threads, "-tb", threads, "--output-format", "jsonl", "--offline"]
        with watched([program, "-m", str(model), *map(str, options), *flags], log, threads) as child:
            child.process.wait()
        lines = [line for line in log.read_text(errors="replace").splitlines() if '"t_tg"' in line]
        if not lines:
            raise WaggleError(f"{PROGRAM} printed no result; see {log}.")
        row = json.loads(lines[0][lines[0].index("{") :])
        trials.append(
            {"rows": rows, "prompt_seconds": row["t_pp"], "decoding_seconds": row["t_tg"], "flags": flags}
        )
    return trials

"""The report on Waggle against TRL: time, memory and what was learned."""

import random
import statistics
from collections.abc import Iterator, Sequence

from benchmarks.speed.flops import step_flops
from benchmarks.speed.results import Record, Results, differences
from benchmarks.speed.tables import gigabytes, table

_PHASES = {
    "sampling_seconds": "sampling",
    "grading_seconds": "waiting for rewards",
    "learning_seconds": "update",
    "saving_seconds": "checkpoints",
}
_MEANS = {
    "tokens_generated": "Tokens generated",
    "tokens_trained": "Tokens trained",
    "tokens_read": "Distinct tokens that the update needs",
    "tokens_replayed": "  with the sampler's forward pass",
    "groups_trained": "Groups trained",
}
NOTES = """\
Figures are means for a step, with the first step and any checkpoint between steps. Loading, and saving after
the last step, are left out. TRL writes no checkpoints. Memory is the sum of each process's peak.
FLOPs count shared prefixes once, no padding, and in as-used no flat groups, whatever a trainer computes.
The update's leave out a forward pass that it takes from the sampler. A share of the peak is of the best
matrix product in the trainer's own precision, of all that were timed after any run."""


def mean(steps: Sequence[Record], key: str) -> float:
    return statistics.fmean(step.get(key, 0) for step in steps)


def mismatch(ours: Record, theirs: Record) -> str | None:
    """Why two runs cannot be compared, if they cannot."""
    if changed := list(differences(ours["settings"]["shared"], theirs["settings"]["shared"])):
        return f"they differ in {', '.join(changed)}"
    for one, other in zip(ours["steps"], theirs["steps"], strict=False):
        # A node's groups finish in any order.
        left, right = (sorted((p["task"], p["digest"]) for p in step["prompts"]) for step in (one, other))
        if left != right:
            return f"they had other tasks or prompts in step {one['step']}"
    return None


def case_report(results: Results, case: str, peaks: dict[str, float]) -> Iterator[str]:
    ours, theirs = results.read(f"{case}-waggle"), results.read(f"{case}-trl")
    runs = {label: run for label, run in (("Waggle", ours), ("TRL", theirs)) if run}
    if not runs:
        return
    count = min(len(run["steps"]) for run in runs.values())
    solver = next(iter(runs.values()))["settings"]["shared"]["solver"]
    sizes = " x ".join(str(solver[key]) for key in ("tasks_per_step", "group_size", "max_new_tokens"))
    yield f"## {case}: {solver['model']}, {sizes}, steps 1 to {count}"
    columns = [_column(run, count, peaks) for run in runs.values()]
    yield table(["", *runs], [[key, *(column.get(key, "") for column in columns)] for key in columns[0]])
    if theirs:
        tuning = ", ".join(f"{key}={value}" for key, value in theirs["settings"]["tuning"].items())
        yield f"TRL {theirs['trl']}: {tuning}, no gradient checkpointing."
    if ours and theirs:
        if reason := mismatch(ours, theirs):
            yield f"There is no ratio, because {reason}. Run one side again with --redo."
            return
        yield _ratio(ours, theirs, count)
    if ours and case == "as-used-lora" and (full := results.read("as-used-trl")):
        share = ours["peak_bytes"] / full["peak_bytes"]
        yield f"Waggle's memory is {share:.0%} of TRL's with every weight trained."
    if case != "equal-work":
        rewards = [
            [label, *(f"{s['reward_mean']:.3f}" for s in run["steps"][:count])] for label, run in runs.items()
        ]
        yield table(["Reward at step", *map(str, range(1, count + 1))], rewards)
        yield from _gain(results, runs)


def _column(run: Record, count: int, peaks: dict[str, float]) -> dict[str, str]:
    steps, peak = run["steps"][:count], peaks[run["dtype"]] * 1e9
    seconds, phases = mean(steps, "seconds"), {key: mean(steps, key) for key in _PHASES}
    each = [step["seconds"] for step in steps]
    column = {"Step": f"{seconds:.2f} s ({min(each):.1f} to {max(each):.1f})"}
    column |= {f"  {label}": f"{phases[key]:.2f} s" for key, label in _PHASES.items()}
    column["  bus and the rest"] = f"{max(0, seconds - sum(phases.values())):.2f} s"
    overhead, saving = (
        seconds - phases["sampling_seconds"] - phases["learning_seconds"],
        phases["saving_seconds"],
    )
    column["Bus, grading and checkpoints"] = f"{overhead / seconds:.1%}"
    column["  without checkpoints"] = f"{(overhead - saving) / (seconds - saving):.1%}"
    if "last_saving_seconds" in run:
        column["The checkpoint after the last step"] = f"{run['last_saving_seconds']:.2f} s"
    if "others_cpu_seconds" in run:  # grading overlaps sampling, so the wait does not show all its cost
        available = run["machine"]["threads"] * sum(step["seconds"] for step in run["steps"])
        column["CPU time taken by all but the solver"] = f"{run['others_cpu_seconds'] / available:.1%}"
    column |= {label: f"{mean(steps, key):,.1f}" for key, label in _MEANS.items()}
    column["Peak memory"] = gigabytes(run["peak_bytes"])
    column["Precision, and its peak"] = f"{run['dtype']}, {peak / 1e9:.0f} GFLOP/s"
    sampling, update = map(statistics.fmean, zip(*(step_flops(run, step) for step in steps), strict=True))
    rates = {
        "Update": update / max(phases["learning_seconds"], 1e-3),
        "Whole step": (sampling + update) / seconds,
    }
    return column | {
        f"{k}, share of peak": f"{r / peak:.0%} ({r / 1e9:.0f} GFLOP/s)" for k, r in rates.items()
    }


def _ratio(ours: Record, theirs: Record, count: int) -> str:
    def ratio(first: int, with_saving: bool) -> float:
        one, other = ours["steps"][first:count], theirs["steps"][first:count]
        return mean(other, "seconds") / (
            mean(one, "seconds") - (0 if with_saving else mean(one, "saving_seconds"))
        )

    later = f", {ratio(1, True):.2f}x without the first step" if count > 1 else ""
    return (
        f"**Ratio: {ratio(0, True):.2f}x** ({ratio(0, False):.2f}x without checkpoints{later}), "
        f"in {ours['peak_bytes'] / theirs['peak_bytes']:.0%} of TRL's memory. "
        "Both had the same tasks and prompts."
    )


def paired_difference(after: dict[str, float], before: dict[str, float]) -> tuple[float, float, float]:
    """The mean difference on the tasks that both have, and its 95% bootstrap interval over tasks."""
    gains, dice = (
        [after[task] - before[task] for task in sorted(after.keys() & before.keys())],
        random.Random(0),
    )
    means = [statistics.fmean(dice.choices(gains, k=len(gains))) for _ in range(4000)]
    cuts = statistics.quantiles(means, n=40)
    return statistics.fmean(gains), cuts[0], cuts[-1]


def _gain(results: Results, runs: dict[str, Record]) -> Iterator[str]:
    start = results.read("score-untrained")
    if not start:
        return
    exam, scores = start["settings"]["exam"], {}
    for label, run in runs.items():
        score = results.read(f"score-{run['name']}")
        if score and score["settings"] == {"exam": exam, "of": run["finished"]}:
            scores[label] = score["rewards"]
    if not scores:
        return

    def difference(after: dict[str, float], before: dict[str, float]) -> str:
        return "{:+.3f} ({:+.3f} to {:+.3f})".format(*paired_difference(after, before))

    rows = [["Untrained", 0, f"{statistics.fmean(start['rewards'].values()):.3f}", ""]]
    for label, rewards in scores.items():
        steps, reward = len(runs[label]["steps"]), statistics.fmean(rewards.values())
        rows.append([label, steps, f"{reward:.3f}", difference(rewards, start["rewards"])])
    if len(scores) == 2 and rows[1][1] == rows[2][1]:
        rows.append(["Waggle less TRL", "", "", difference(scores["Waggle"], scores["TRL"])])
    title = f"{len(start['rewards'])} validation tasks x {exam['samples']}"
    yield table([title, "Steps", "Reward", "Gain (95% interval over tasks)"], rows)
    yield "Each side was trained once, so the intervals leave out the variation between runs."

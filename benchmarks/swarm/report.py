"""The stored results as tables."""

import statistics
from collections.abc import Sequence
from functools import partial

from benchmarks.speed.results import Results
from benchmarks.speed.tables import table


def total_reward(node: dict, steps: int | None = None) -> float:
    """The sum over steps of the mean reward of the node's own rollouts."""
    return sum(step["reward_mean"] for step in node["steps"][:steps])


def report(results: Results) -> str:
    tables = [_sharing(results), _real(results), _poison(results)]
    return "\n\n".join(filter(None, tables))


def _sharing(results: Results) -> str:
    def runs(arm: str, model: str) -> list[list[dict]]:
        found = [results.read(f"small-{arm}-{seed}") for seed in (1, 2, 3)]
        return [[node for node in run["nodes"] if node["model"] == model] for run in found if run]

    rows = []
    for model, arms in {"llama": ("llama", "same", "mixed", "wide"), "gpt2": ("gpt2", "mixed")}.items():
        rows += [
            (f"{model}, {'alone' if arm == model else arm}", runs(arm, model), runs(model, model))
            for arm in arms
        ]
    return _learning([row for row in rows if row[1] and row[2]])


def _real(results: Results) -> str:
    lone = [run["nodes"] for run in results.starting_with("real-lone")]
    swarm = [[node] for run in results.starting_with("real-swarm") for node in run["nodes"]]
    return _learning(
        [(name, runs, lone) for name, runs in (("alone", lone), ("swarm", swarm)) if runs and lone]
    )


def _learning(rows: Sequence[tuple[str, list[list[dict]], list[list[dict]]]]) -> str:
    """A row is a name, its runs and the lone runs. Figures are means over a run's nodes, then over runs."""
    if not rows:
        return ""
    steps = [step for step, _ in rows[0][1][0][0]["curve"]]
    horizons, cells = (steps[-1] // 2, steps[-1]), []
    for name, runs, lone in rows:
        rates = [_means(runs, lambda node, at=at: 100 * node["curve"][at][1]) for at in range(len(steps))]
        gains = [_gain(runs, lone, until) for until in horizons]
        foreign = _means(runs, lambda node: statistics.fmean(s["foreign_groups"] for s in node["steps"]))
        figures = map(_spread, (*rates, _means(runs, total_reward)))
        cells.append([name, len(runs), *figures, *gains, f"{statistics.fmean(foreign):.1f}"])
    header = ["Node", "Runs", *(f"Step {step}, %" for step in steps), "Total reward"]
    return table([*header, *(f"Gain to step {until}" for until in horizons), "Foreign groups"], cells)


def _gain(runs: list[list[dict]], lone: list[list[dict]], until: int) -> str:
    ours, theirs = (
        statistics.fmean(_means(each, partial(total_reward, steps=until))) for each in (runs, lone)
    )
    return f"{ours / theirs - 1:+.0%}"


def _means(runs: list[list[dict]], measure) -> list[float]:
    return [statistics.fmean(map(measure, nodes)) for nodes in runs]


def _spread(values: Sequence[float]) -> str:
    low, high = f"{min(values):.1f}", f"{max(values):.1f}"
    return f"{statistics.fmean(values):.1f}" + ("" if low == high else f" ({low} to {high})")


def _poison(results: Results) -> str:
    rows = []
    for run in results.starting_with("poison-"):
        counts = run["counts"]
        honest = [
            sum(counts.get(f"honest{i} {what}", 0) for i in range(3)) for what in ("trained", "offered")
        ]
        hostile = [counts.get(f"hostile {what}", 0) for what in ("trained", "offered")]
        shares = ("{} of {}".format(*pair) for pair in (run["held_out"], run["in_training"], hostile, honest))
        rows.append([run["settings"]["payload"], "on" if run["settings"]["defended"] else "off", *shares])
    header = ["Payload", "Defences", "In held-out answers", "In own rollouts"]
    return table([*header, "Hostile groups trained", "Honest groups trained"], rows) if rows else ""

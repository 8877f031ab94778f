"""Everything in an output folder, as Markdown."""

import statistics
from collections.abc import Iterator

from benchmarks.speed import trl_probe
from benchmarks.speed.cases import CASES
from benchmarks.speed.flops import step_flops
from benchmarks.speed.report_cases import NOTES, case_report, mean
from benchmarks.speed.results import Record, Results
from benchmarks.speed.tables import gigabytes, table
from common.errors import BadInput


def report(results: Results) -> str:
    records = results.starting_with("")
    if not records:
        raise BadInput(f"{results.path} holds no results. Give --out the folder of an earlier command.")
    peaks: dict[str, float] = {}
    for record in records:
        for dtype, rate in record.get("peak_gflops", {}).items():
            peaks[dtype] = max(rate, peaks.get(dtype, 0))
    machines = dict.fromkeys(_machine(record["machine"]) for record in records if "machine" in record)
    rates = ", ".join(f"{rate:.0f} GFLOP/s in {dtype}" for dtype, rate in sorted(peaks.items()))
    cases = [part for case in CASES for part in case_report(results, case, peaks)]
    parts = [*machines, f"Best matrix product: {rates}." if peaks else "", NOTES if cases else "", *cases]
    parts += [*_scaling(results), *_sampling(results)]
    parts += [part for probe in results.starting_with(trl_probe.NAME) for part in _tuning(probe)]
    return "\n\n".join(filter(None, parts))


def _machine(machine: Record) -> str:
    versions = ", ".join(f"{name} {version}" for name, version in machine["versions"].items())
    return f"{machine['cpu']}, {machine['instructions']}, {machine['threads']} threads; {versions}."


def _scaling(results: Results) -> Iterator[str]:
    points = []
    for run in results.starting_with("scaling-"):
        steps = run["steps"][1:] or run["steps"]  # a slow first step would make the smallest run look worse
        sampling, update = map(statistics.fmean, zip(*(step_flops(run, step) for step in steps), strict=True))
        values = [sampling + update, mean(steps, "seconds"), update, mean(steps, "learning_seconds")]
        points.append(([*values, run["peak_bytes"]], run["name"].removeprefix("scaling-")))
    if not points:
        return
    points.sort()
    work, seconds = lambda flops: f"{flops / 1e12:.3g} TFLOP", "{:.1f} s".format
    forms = [work, seconds, work, seconds, gigabytes]
    rows = [
        [
            name,
            *(f"{f(v)} ({v / (b or 1):.1f}x)" for f, v, b in zip(forms, values, points[0][0], strict=True)),
        ]
        for values, name in points
    ]
    yield "## Scaling: fixed length, every group trained, steps after the first"
    yield table(["Tasks x group x tokens", "Work", "Step", "Update's work", "Update", "Peak memory"], rows)


def _sampling(results: Results) -> Iterator[str]:
    runs = [*results.starting_with("sampling-waggle-"), *results.starting_with("sampling-llama-")]
    if not runs:
        return
    rows = []
    for run in runs:
        work = run["settings"]["work"]
        for each in run["rows"]:
            rate = each["rows"] * work["new_tokens"] / each["decoding_seconds"]
            times = [f"{each[key]:.2f} s" for key in ("prompt_seconds", "decoding_seconds")]
            sizes = f"{work['prompt_tokens']} + {work['new_tokens']}"
            flags = " ".join([f"-t {work['threads']}", *each["flags"]]) if "flags" in each else ""
            rows.append([each["rows"], run["label"], sizes, *times, f"{rate:.0f}", flags])
    yield "## Sampling alone"
    header = ["Rows", "Sampler", "Tokens", "Prompt", "Decoding", "Tokens/s", "Best flags"]
    yield table(header, sorted(rows, key=lambda row: row[0]))
    yield "Our time includes drawing each token; llama.cpp's benchmark only computes the logits."


def _tuning(probe: Record) -> Iterator[str]:
    rows = []
    for trial in probe["trials"]:
        part = "sampling a step" if trial["name"].startswith("trial-sampling") else "training a row"
        failed = "failure" in trial
        outcome = ["failed", ""] if failed else [f"{trial['seconds']:.2f} s", gigabytes(trial["peak_bytes"])]
        rows.append([part, *trial["settings"]["tuning"].values(), *outcome])
    rates = probe["basics"]["gflops"]
    yield "## TRL's settings" + ("" if probe["name"] == trl_probe.NAME else " at fixed length")
    yield table(
        ["Trial", *probe["chosen"], "Time", "Memory"], [*rows, ["chosen", *probe["chosen"].values(), "", ""]]
    )
    yield f"bf16 is tried only if it beats fp32: {rates['bf16']:.0f} against {rates['fp32']:.0f} GFLOP/s."

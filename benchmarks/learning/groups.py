"""How many groups taught, and validation by rollouts: python -m benchmarks.learning.groups RUN_DIR..."""

import sys
from itertools import accumulate
from pathlib import Path

from common.config.layers import load_config
from common.runs.metrics import read_metrics


def describe(run_dir: Path) -> str:
    rows, config = read_metrics(run_dir / "metrics.jsonl"), load_config(run_dir=run_dir)
    sampled = sum(row["groups_sampled"] for row in rows)
    mixed = sum(row["groups_mixed"] for row in rows)
    trained = sum(row["groups_trained"] - row["foreign_groups"] for row in rows)
    minutes = sum(row["seconds"] for row in rows) / 60
    lines = [
        f"{run_dir}: {config.proposer.curriculum}, {len(rows)} steps in {minutes:.1f} minutes",
        f"  of {sampled} groups, {trained / sampled:.1%} were trained, {mixed / sampled:.1%} were mixed",
    ]
    rollouts = accumulate(row["groups_sampled"] * config.solver.group_size for row in rows)
    lines += [
        f"  {count:6} rollouts: validation {row['validation_start']:.1%} to {row['validation_pass_rate']:.1%}"
        for count, row in zip(rollouts, rows, strict=True)
        if "validation_pass_rate" in row
    ]
    return "\n".join(lines)


if __name__ == "__main__":
    for argument in sys.argv[1:]:
        print(describe(Path(argument)))

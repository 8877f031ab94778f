import json
import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks.judge.agreement import Judged, figures
from tests.evaluator.stand_in_judge import StandInJudge, refusal


def test_the_figures_match_a_worked_example():
    groups = [
        [Judged(True, 0.9), Judged(False, 0.3), Judged(False, 0.9)],
        [Judged(True, 0.4), Judged(False, 0.6)],
        [Judged(False, 0.1), Judged(False, 0.2), Judged(False, 0.3)],
    ]
    assert figures(groups, pass_mark=0.5, gap=0.5) == pytest.approx(
        {
            "accuracy": 5 / 8,
            "majority_baseline": 6 / 8,
            "false_passes": 2 / 6,
            "false_failures": 1 / 2,
            "auc": (5.5 + 4) / 12,
            "auc_within_groups": (0.75 + 0) / 2,
            "mixed_groups_that_reach_the_gap": 1 / 2,
            "other_groups_that_reach_the_gap": 0,
        }
    )


def test_a_second_run_asks_only_about_what_the_first_left_unscored(tmp_path):
    tests = ["assert add(1, 2) == 3"]
    tasks = [
        {"id": name, "prompt": f"Add ({name}).", "tests": tests, "split": "train"} for name in ("one", "two")
    ]
    answers = [
        {"id": task["id"], "answer": f"def add(a, b): return a {sign} b"} for task in tasks for sign in "+-"
    ]
    for name, rows in (("tasks.json", tasks), ("answers.json", answers)):
        (tmp_path / name).write_text(json.dumps(rows))

    def run():
        command = [sys.executable, "-m", "benchmarks.judge", "--out", tmp_path, "--url", server.url]
        command += ["--tasks", tmp_path / "tasks.json", "--answers", tmp_path / "answers.json"]
        return json.loads(subprocess.check_output(command, cwd=Path(__file__).parents[2]))

    with StandInJudge() as server:
        usual = server.respond
        server.respond = lambda body: refusal(400, "No") if "(two)" in str(body) else usual(body)
        assert run()["unscored"] == 2
        server.respond, server.requests = usual, []
        report = run()
    assert (report["unscored"], report["all_answers"]["auc"]) == (0, [1, 1, 1])
    assert not any("(one)" in each for each in server.questions)

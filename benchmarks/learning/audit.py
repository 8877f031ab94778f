"""Splits a built-in score into chains and the rest, and tries passing answers on more inputs.

python -m benchmarks.learning.audit FOLDER, where FOLDER is what `waggle eval` wrote.
"""

import ast
import sys
from collections import Counter
from pathlib import Path

from common.bus.messages import CodeTask
from common.config.evaluator import EvaluatorConfig
from common.text.json_values import read_json_lines
from services.evaluator.grader import Grader
from services.proposer.families import FAMILIES, builtin_tasks, chains
from services.proposer.families.cases import draw_cases
from services.proposer.families.family import Family

INPUTS = 100


def with_more_tests(task: CodeTask, family: Family) -> CodeTask:
    k = family.k[int(task.id.rpartition("/")[2]) % len(family.k)]
    function = ast.parse(task.reference or "").body[0].name
    cases = draw_cases(family, k, pool=INPUTS)
    tests = tuple(f"assert {function}({case.arguments}) == {case.expected}" for case in cases)
    return task.model_copy(update={"tests": tests})


def main(folder: Path) -> None:
    rows = [row for _, row in read_json_lines(folder / "answers.jsonl")]
    tasks, families = {task.id: task for task in builtin_tasks()}, {each.name: each for each in FAMILIES}
    chained = {family.name for family in chains.FAMILIES}
    for kind, is_chain in (("chains", True), ("others", False)):
        chosen = [row for row in rows if (row["family"] in chained) == is_chain]
        passes = Counter(side for row in chosen for side in ("before", "after") if _passed(row[side]))
        print(f"{kind}: {passes['before']} and then {passes['after']} of {len(chosen)} pass")
    passing, failures = [row for row in rows if _passed(row["after"])], 0
    with Grader(EvaluatorConfig(), workers=1) as grader:
        for row in passing:
            task = with_more_tests(tasks[row["task_id"]], families[row["family"]])
            [reward] = grader.grade(task, [row["after"]["completion"]])
            if reward.verdict != "passed":
                failures += 1
                print(ascii([task.id, row["after"]["completion"], reward.detail]))
    print(f"{failures} of {len(passing)} passing answers fail on up to {INPUTS} inputs of their family")


def _passed(answer: dict) -> bool:
    return answer["verdict"] == "passed"


if __name__ == "__main__":
    main(Path(sys.argv[1]))

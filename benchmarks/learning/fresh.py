"""New tasks of the trained families, as a test split: python -m benchmarks.learning.fresh > fresh.jsonl"""

from collections.abc import Iterator

from common.bus.messages import CodeTask
from services.proposer.families import FAMILIES, TASKS_PER_FAMILY, tasks_of
from services.proposer.families.splits import split_of


def fresh_tasks() -> Iterator[CodeTask]:
    """For each family, the next task of its generator whose statement no train task has."""
    for family in FAMILIES:
        if split_of(family.name) == "train":
            tasks = tasks_of(family, 2 * TASKS_PER_FAMILY)
            trained = {task.prompt for task in tasks[:TASKS_PER_FAMILY]}
            fresh = next(task for task in tasks if task.prompt not in trained)
            yield fresh.model_copy(update={"split": "test"})


if __name__ == "__main__":
    for task in fresh_tasks():
        print(task.model_dump_json())

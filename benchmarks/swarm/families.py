"""The real model's tasks and settings. Held-out tasks are new ones of the kinds that are trained on."""

import hashlib
from collections import defaultdict

from common.bus.messages import CodeTask
from services.proposer.families import builtin_tasks

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
SOLVER = {
    "tasks_per_step": 8,
    "group_size": 4,
    "max_new_tokens": 96,
    "learning_rate": 2e-4,
    "cooldown": 0,
    "guided": False,
    "validate_every": 0,
}
FAMILIES = 64
SPLITS = ("test", "test", "test", "validation")  # of each family's first tasks; the rest are trained on


def family_tasks() -> list[CodeTask]:
    """Built-in training families of levels 1 to 4, chosen by a hash of their names."""
    families = defaultdict(dict)
    for task in builtin_tasks():
        if task.split == "train" and task.level <= 4:
            families[task.family].setdefault(task.prompt, task)
    chosen = sorted(families, key=lambda name: hashlib.sha256(name.encode()).digest())[:FAMILIES]
    return [
        task.model_copy(update={"split": SPLITS[index] if index < len(SPLITS) else "train"})
        for name in chosen
        for index, task in enumerate(families[name].values())
    ]

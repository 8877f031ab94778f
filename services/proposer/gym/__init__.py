"""Questions from Reasoning Gym, the same on every node and at every start."""

from common.bus.messages import Question, Task
from common.config.gym import GYM, INSTALL, has_gym
from common.errors import BadInput
from common.gym.generators import DEFAULT, REFUSED
from services.proposer.apart import rows_apart
from services.proposer.files.splits import hashed_split, wording


def gym_tasks(source: str) -> list[Task]:
    """A question's id and split follow from its text alone, so they hold whichever generators are named."""
    names = generator_names(source)
    if not has_gym():
        raise BadInput(f"{source} needs Waggle's {GYM} extra. {INSTALL}")
    tasks: dict[str, Task] = {}
    for row in rows_apart(source, "services.proposer.gym.drawing", *names):
        key = wording(row["prompt"])
        if key not in tasks:
            tasks[key] = Question(id=f"gym/{row['family']}/{key[:16]}", split=hashed_split(key), **row)
    return list(tasks.values())


def generator_names(source: str) -> list[str]:
    """In one order, however the source lists them."""
    if source == GYM:
        return sorted(DEFAULT)
    names = sorted(
        {name.strip().lower().replace("-", "_") for name in source.partition(":")[2].split(",")} - {""}
    )
    if not names:
        raise BadInput(f"{source} names no generator. Write {GYM}, or as in {GYM}:gcd,chain_sum.")
    for name in names:
        if name in REFUSED:
            raise BadInput(f"Reasoning Gym's {name} cannot be used: {REFUSED[name]}. Leave it out.")
    return names

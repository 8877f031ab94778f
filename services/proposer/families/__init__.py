"""The built-in tasks, generated from small families so that a run needs no data download."""

from string import Template

from common.bus.messages import CodeTask
from services.proposer.families import algorithms, chains, dicts, items, lists, numbers, parsing, strings
from services.proposer.families.cases import choose_tests, draw_cases, program
from services.proposer.families.dice import Dice
from services.proposer.families.family import Family
from services.proposer.families.splits import split_of
from services.proposer.families.worked import worked

FAMILIES: tuple[Family, ...] = tuple(
    family
    for topic in (numbers, strings, lists, items, dicts, parsing, algorithms, chains)
    for family in topic.FAMILIES
)
TASKS_PER_FAMILY = 16
FRAMES = (
    "Write a Python function `$call` that returns $result.",
    "Write a function `$call` that returns $result.",
    "Define a function `$call` which returns $result.",
    "Implement `$call` in Python. It should return $result.",
    "Create a function `$call` to return $result.",
)


def builtin_tasks() -> list[CodeTask]:
    """Every task of every split. The list is fixed: no seed, platform or Python version changes it."""
    return [task for family in FAMILIES for task in tasks_of(family, TASKS_PER_FAMILY)]


def tasks_of(family: Family, count: int) -> list[CodeTask]:
    """A larger `count` adds tasks, and leaves the first ones as they are."""
    # Each family has dice of its own, so that adding or changing one leaves the others as they are.
    dice, split = Dice(family.name), split_of(family.name)
    pools = {k: draw_cases(family, k) for k in family.k}
    # A run knows its validation tasks by their whole content, so held-out references stay as they are.
    solution = worked(family) if split == "train" else family.solution or family.reference
    tasks: dict[tuple[str, str], CodeTask] = {}
    while len(tasks) < count:
        k = family.k[len(tasks) % len(family.k)]
        function = dice.pick(family.functions.split())
        signature = dice.pick(family.inputs.signatures.split(" | "))
        names = {slot: f"`{name}`" for slot, name in zip("abc", signature.split(", "), strict=False)}
        result = Template(dice.pick(family.wordings)).substitute(names, k=repr(k))
        prompt = Template(dice.pick(FRAMES)).substitute(call=f"{function}({signature})", result=result)
        tests = tuple(
            f"assert {function}({case.arguments}) == {case.expected}" for case in choose_tests(pools[k], dice)
        )
        task = CodeTask(
            id=f"{family.name}/{len(tasks)}",
            prompt=prompt,
            tests=tests,
            shown=1,
            reference=program(solution, function, signature, k),
            split=split,
            family=family.name,
            level=family.level,
        )
        tasks.setdefault((prompt, tests[0]), task)
    return list(tasks.values())

"""The source `composed`: tasks that a grammar invents, each a different problem.

A model learns a few hundred families by heart, and then answers a new problem with the nearest old one.
These are too many for that, so it has to read the statement. They are all for training.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from string import Template

from common.bus.messages import CodeTask
from services.proposer.composed.guard import Chosen, Guard
from services.proposer.composed.moves import Move, all_moves, built_in_moves
from services.proposer.families import FRAMES, inputs
from services.proposer.families.cases import TESTS, choose_tests, draw_cases, program
from services.proposer.families.dice import Dice
from services.proposer.families.family import Family, Inputs

COUNT = 3000
LENGTHS = (1, 2, 2, 2, 3, 3, 3)
BUILT_IN_SHARE = 0.5  # of the draws use only the built-in chains' steps, which nest best in one phrase
LONGEST_PROMPT, LONGEST_TEST = 240, 150
# Each is another problem than any held-out family, yet passes the few tests of some held-out task.
# Finding them takes longer than a start should, so a test does.
_LUCKY = {254, 1111, 1628, 2462, 2687, 2714, 2841, 2893, 2914}
# Repeats make a start likelier.
_STARTS: Sequence[tuple[str, Inputs]] = (
    *[("numbers", inputs.NUMBERS)] * 7,
    *[("words", inputs.WORDS)] * 4,
    *[("word", inputs.WORD)] * 3,
    *[("number", inputs.NUMBER)] * 2,
    *[("sentence", inputs.SENTENCE)] * 2,
    *[("table", inputs.TABLE)] * 2,
    ("word", inputs.CASED),
    ("word", inputs.CODE),
    ("two numbers", inputs.TWO_NUMBERS),
    ("two words", inputs.TWO_WORDS),
    ("two lists", inputs.TWO_LISTS),
    ("small", inputs.SMALL),
    ("rows", inputs.ROWS),
)


def composed_tasks() -> list[CodeTask]:
    """The list is fixed: no seed, platform or Python version changes it."""
    every, built_in = _by_form(all_moves()), _by_form(built_in_moves())
    dice, guard, seen = Dice("composed"), Guard(), set()
    tasks: list[CodeTask] = []
    while len(tasks) < COUNT:
        kind, arguments = dice.pick(_STARTS)
        forms = built_in if kind in built_in and dice.chance(BUILT_IN_SHARE) else every
        chain: list[Chosen] = []
        for _ in range(dice.pick(LENGTHS)):
            if kind != "end":
                move = dice.pick(dice.pick(forms[kind]))
                chain.append((move, dice.pick(move.k) if move.k else None))
                kind = move.gives
        key = tuple((move.code, k) for move, k in chain)
        if key not in seen and guard.allows(chain) and (task := _task(len(tasks), chain, arguments, dice)):
            tasks.append(task)
        seen.add(key)
    return [task for number, task in enumerate(tasks) if number not in _LUCKY]


def _by_form(moves: Iterable[Move]) -> dict[str, list[list[Move]]]:
    """For each kind of value, the moves that take it."""
    forms: dict[str, dict[str, list[Move]]] = defaultdict(lambda: defaultdict(list))
    for move in moves:
        forms[move.takes][move.form].append(move)
    return {kind: list(each.values()) for kind, each in forms.items()}


def _task(number: int, chain: list[Chosen], arguments: Inputs, dice: Dice) -> CodeTask | None:
    """None if it makes a poor task: one with a step that changes nothing, or that mostly gives one result."""
    names = [move.name for move, _ in chain]
    signature = dice.pick(arguments.signatures.split(" | "))
    function = dice.pick(["_".join(names), "_".join(names[::-1]), "process", "compute", "solve"])
    slots = {slot: f"`{name}`" for slot, name in zip("ab", signature.split(", "), strict=False)}
    result = Template(_wording(chain, dice)).substitute(slots)
    prompt = Template(dice.pick(FRAMES)).substitute(call=f"{function}({signature})", result=result)
    if len(prompt) > LONGEST_PROMPT or len(set(names)) < len(names):
        return None
    shorter = [chain[:i] + chain[i + 1 :] for i in range(len(chain))] if len(chain) > 1 else []
    misses = [_body(each) for each in shorter]
    family = Family(f"composed {number}", 0, arguments, "", _body(chain), (), misses=misses)
    cases = draw_cases(family, None, pool=2 * TESTS, slips=False)
    if (
        len(cases) < 2 * TESTS
        or sum(case.telling for case in cases) < 4
        or len(frozenset[int]().union(*(case.catches for case in cases))) <= len(misses)
    ):
        return None
    tests = [f"assert {function}({case.arguments}) == {case.expected}" for case in choose_tests(cases, dice)]
    if len(tests[0]) > LONGEST_TEST:
        return None
    return CodeTask(
        id=f"composed/{number}",
        prompt=prompt,
        tests=tuple(tests),
        shown=1,
        reference=program(family.reference, function, signature, None),
        level=len(chain) + 1,
    )


def _body(chain: Sequence[Chosen]) -> str:
    lines, last = [], "$a"
    for move, k in chain:
        lines.append((move.name, move.code.replace("$x", last).replace("$k", repr(k))))
        last = move.name
    if len(lines) == 1:
        return f"return {lines[0][1]}"
    return "\n".join([*(f"{name} = {code}" for name, code in lines), f"return {last}"])


def _wording(chain: Sequence[Chosen], dice: Dice) -> str:
    """One phrase where it can be read in only one way, or else the steps in turn."""

    def pick(wordings: str, k: object, is_plain: bool = False) -> str:
        options = wordings.split(" | ")
        return dice.pick([each for each in options if _is_plain(each) or not is_plain]).replace("$k", repr(k))

    (first, k), *rest = chain
    if len(chain) == 1 or (
        dice.chance(0.8) and all(any(map(_is_plain, m.result.split(" | "))) for m, _ in rest)
    ):
        phrase = pick(first.result, k).replace("$x", "$a")
        if not rest or phrase.endswith(("$a", "$b")):
            for move, k in rest:
                phrase = pick(move.result, k, is_plain=True).replace("$x", phrase)
            return phrase
    start, steps = ("$a", chain) if first.action else (first.result, rest)
    return f"the result of taking {start} and " + ", then ".join(pick(move.action, k) for move, k in steps)


def _is_plain(result: str) -> bool:
    return result.endswith("$x")

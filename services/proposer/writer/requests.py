"""What a model is asked: a short conversation of worked examples, and then the request itself."""

import ast
import random
from dataclasses import dataclass
from typing import Literal

from common.bus.messages import CodeTask, Task
from common.config.writer import WriterConfig
from common.text.python_source import parse
from services.proposer.writer import examples
from services.proposer.writer.frontier import Frontier
from services.proposer.writer.replies import Draft

Way = Literal["scratch", "variation"]
Messages = list[dict[str, str]]

OPENING = "Write a function `"  # a local model's reply is opened for it
MAX_VARIED_CHARACTERS = 1200
_USUAL_LEVEL = 2
_RULES = (
    "You invent Python exercises. Reply with the statement of one new exercise, then one code block that "
    "holds the solution and five calls with different literal arguments. The statement names the function "
    "and says exactly what it returns, in words. The function is deterministic and prints nothing."
)


@dataclass(frozen=True)
class Request:
    way: Way
    messages: Messages
    level: int | None
    shareable: bool  # whatever is written for it


def make_request(frontier: Frontier, config: WriterConfig, dice: random.Random) -> Request:
    """From scratch, all that it takes from the frontier is the level."""
    may_see = frontier.shareable or config.url is None or config.send_private
    if dice.random() < config.vary and may_see and (original := _variable(frontier.task)):
        shots = [(_ask_to_vary(task, change), reply) for task, change, reply in examples.VARIATIONS]
        messages = _conversation(shots, _ask_to_vary(original, dice.choice(examples.CHANGES)))
        return Request("variation", messages, frontier.level, frontier.shareable)
    level = frontier.level if frontier.level in examples.LEVELS else _USUAL_LEVEL
    shots = [(_ask_to_invent(subject, hard), reply) for subject, hard, reply in examples.FROM_SCRATCH]
    dice.shuffle(shots)  # a small model leans on the last one
    messages = _conversation(shots, _ask_to_invent(dice.choice(examples.SUBJECTS), level))
    return Request("scratch", messages, level, shareable=True)


def as_reply(draft: Draft) -> str:
    calls = "".join(f"\nprint({call})" for call in draft.calls)
    return f"{draft.statement}\n```python\n{draft.reference}{calls and chr(10)}{calls}\n```"


def _variable(task: Task) -> Draft | None:
    """The task as a model is shown it, if it is one short function with a solution."""
    if not isinstance(task, CodeTask) or task.split != "train" or task.stub or task.setup:
        return None
    if not task.reference or len(task.prompt) + len(task.reference) > MAX_VARIED_CHARACTERS:
        return None
    tree = parse(task.reference)
    if not tree or not any(isinstance(node, ast.FunctionDef) for node in tree.body):
        return None
    if not all(isinstance(test, str) for test in task.tests):
        return None
    return Draft(task.prompt.strip(), ast.unparse(tree), ())


def _ask_to_invent(subject: str, level: int) -> str:
    return f"Invent an exercise about {subject}. It takes {examples.LEVELS[level]}."


def _ask_to_vary(task: Draft, change: str) -> str:
    return f"{as_reply(task)}\nInvent a different exercise from this one, about as hard: {change}."


def _conversation(shots: list[tuple[str, Draft]], question: str) -> Messages:
    turns = [text for asked, reply in shots for text in (asked, as_reply(reply))] + [question]
    turns[0] = f"{_RULES}\n\n{turns[0]}"  # some chat templates refuse a system message
    return [{"role": "assistant" if i % 2 else "user", "content": text} for i, text in enumerate(turns)]

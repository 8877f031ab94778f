"""What the curriculum tells the writer."""

from dataclasses import dataclass

from common.bus.messages import Task


@dataclass(frozen=True)
class Frontier:
    task: Task  # a train task that the solver passes now and then
    level: int | None
    shareable: bool  # the task may leave this machine

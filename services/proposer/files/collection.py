"""Gathers the tasks of one or more files, with unique ids and a split for each."""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from structlog import get_logger

from common.bus.messages import Question, Split, Task
from common.errors import BadInput
from common.text.decoding import MIB
from services.proposer.files.formats import read_rows
from services.proposer.files.layouts import Draft, read_task, size
from services.proposer.files.row import FIELDS, Row
from services.proposer.files.splits import hashed_split, position, wording

MAX_TASKS = 1_000_000
MAX_CHARACTERS = 2048 * MIB

log = get_logger()


@dataclass(frozen=True)
class TaskFile:
    path: Path
    name: str  # what errors call it
    split: Split | None = None  # where its data set publishes it under one


def read_tasks(source: str, files: Sequence[TaskFile]) -> list[Task]:
    """Every task, in the files' order."""
    rows = (
        (row, file.split)
        for file in files
        for row in _noting_misspelt_fields(read_rows(file.path, file.name))
    )
    return _gather(source, rows, {file.split for file in files if file.split and file.split != "train"})


def read_generated(source: str, fields: Iterable[tuple[str, dict[str, Any]]]) -> list[Task]:
    """The tasks of a function, whose ids may be missing or may differ from one call to the next."""
    rows = _noting_misspelt_fields(Row.of(where, each.items()) for where, each in fields)
    return _gather(source, ((row, None) for row in rows), set(), generated=True)


def _gather(
    source: str, rows: Iterable[tuple[Row, Split | None]], published: set[Split], generated: bool = False
) -> list[Task]:
    tasks: dict[str, Task] = {}
    places: dict[str, str] = {}
    hashed: dict[str, str] = {}  # by id, what decided the split
    characters = skipped = 0
    for row, file_split in rows:
        draft = read_task(row, needs_id=not generated)
        if draft and (generated or draft.unnamed) and _repeats(draft, tasks):
            continue
        if draft is None or (task_id := _unique_id(draft, row, tasks, places)) is None:
            skipped += 1
            continue
        split = draft.split or (file_split if file_split != "train" else None)
        if split is None:
            by_wording = generated or isinstance(draft.task, Question)
            hashed[task_id] = wording(draft.task.prompt) if by_wording else task_id
            split = hashed_split(hashed[task_id], published)
        tasks[task_id] = draft.task.model_copy(update={"id": task_id, "split": split})
        places[task_id] = row.where
        characters += size(draft.task)
        if len(tasks) > MAX_TASKS or characters > MAX_CHARACTERS:
            limits = f"{MAX_TASKS:,} tasks or {MAX_CHARACTERS // MIB:,} MiB of text"
            raise BadInput(f"{source} holds more than {limits}. Use a part of it.")
    if skipped:
        log.warning(
            f"Left out {skipped} of the contest problems in {source}: "
            "they have no tests or no statement, read or write files, or repeat another."
        )
    if not tasks:
        raise BadInput(f"{source} holds no tasks. A task needs `id`, `prompt` and `tests`.")
    if untested := [task.id for task in tasks.values() if _is_unchecked(task)]:
        log.warning(
            f"{len(untested)} of the tasks in {source} have no tests and no answer, the first at "
            f"{places[untested[0]]}. Only a judge or a reward function can score them."
        )
    if hashed and all(task.split != "train" for task in tasks.values()):
        spared = max(hashed.values(), key=position)
        for task_id in (task_id for task_id, key in hashed.items() if key == spared):
            tasks[task_id] = tasks[task_id].model_copy(update={"split": "train"})
    return list(tasks.values())


def _is_unchecked(task: Task) -> bool:
    return not (task.reference or task.scorer) if isinstance(task, Question) else not task.tests


def _repeats(draft: Draft, tasks: dict[str, Task]) -> bool:
    earlier = tasks.get(draft.task.id)
    return bool(
        earlier and (draft.unnamed or earlier == draft.task.model_copy(update={"split": earlier.split}))
    )


def _unique_id(draft: Draft, row: Row, tasks: dict[str, Task], places: dict[str, str]) -> str | None:
    """The task's id, or None if the task only repeats an earlier one."""
    task = draft.task
    if task.id not in tasks:
        return task.id
    if not draft.shares_id:
        raise row.error(f"this id is already used at {places[task.id]}. Give each task its own.")
    longer = f"{task.id} #{hashlib.sha256(task.prompt.encode()).hexdigest()[:8]}"
    return None if tasks[task.id].prompt == task.prompt or longer in tasks else longer


def _noting_misspelt_fields(rows: Iterable[Row]) -> Iterator[Row]:
    """Other fields are ignored, so a misspelt optional one would vanish without a word."""
    seen = set(FIELDS)
    for row in rows:
        for name in sorted(row.fields.keys() - seen):
            optional = [field for field in ("setup", "reference", "split") if field not in row.fields]
            near = ["reference"] if name == "solution" else get_close_matches(name[:80], optional, cutoff=0.8)
            if near and near[0] in optional:
                log.warning(f"{row.where}: the field `{name}` is ignored. Did you mean `{near[0]}`?")
        seen |= row.fields.keys()
        yield row

"""Finds the tasks that a source names: built-in ones, Reasoning Gym, a function, files or a Hub data set."""

import os
import re
from difflib import get_close_matches
from pathlib import Path

from common.bus.messages import Task
from common.config.gym import GYM, is_gym_source
from common.config.mix import COMPOSED, OWN_SOURCES
from common.errors import BadInput
from common.extensions import is_function_name
from services.proposer.files.collection import TaskFile, read_generated, read_tasks
from services.proposer.files.data_set import choose_files
from services.proposer.files.formats import format_of
from services.proposer.files.hub import HUB_NAME, hub_files
from services.proposer.files.splits import named_split
from services.proposer.generator import generated_rows
from services.proposer.gym import gym_tasks

_WELL_KNOWN = {
    "builtin": "builtin",
    COMPOSED: COMPOSED,
    GYM: GYM,
    "mbpp": "google-research-datasets/mbpp",
    "humaneval": "openai/openai_humaneval",
    "openai_humaneval": "openai/openai_humaneval",
    "code_contests": "deepmind/code_contests",
}
_SHARD = re.compile(r"[a-z]+-\d{5}-of-\d{5}")  # how the Hub names a split's files


def load_tasks(source: str) -> list[Task]:
    """Every task of every split."""
    if source == "builtin":
        from services.proposer.families import builtin_tasks

        return list(builtin_tasks())
    if source == COMPOSED:
        from services.proposer.composed import composed_tasks

        return list(composed_tasks())
    if is_gym_source(source):
        return gym_tasks(source)
    if is_function_name(source):
        return read_generated(source, generated_rows(source))
    if source.endswith(".py"):
        raise BadInput(f"{source} is Python, so name its function too, as in {source}:generate.")
    return read_tasks(source, _files(source))


def is_public(source: str) -> bool:
    """Whether everybody can get these tasks anyway. Any other data set on the Hub may be private."""
    name = HUB_NAME.fullmatch(source)
    if source in OWN_SOURCES or is_gym_source(source):
        return True
    return bool(name and not os.path.exists(source) and name[1] in _WELL_KNOWN.values())


def _files(source: str) -> list[TaskFile]:
    path = Path(os.path.expanduser(source))
    if source and os.path.isdir(path):
        names = [file.relative_to(path).as_posix() for file in path.rglob("*")]
        files = choose_files(source, path, names)
        return [TaskFile(path / name, str(path / name), split) for name, split in files.items()]
    if source and os.path.exists(path):
        return [TaskFile(path, source, named_split(path.name) if _SHARD.match(path.name) else None)]
    name = HUB_NAME.fullmatch(source)
    if name and not format_of(source) and not source.lower().endswith((".gz", ".txt", ".xlsx", ".zip")):
        return hub_files(name)
    raise BadInput(f"There is no task file {source!r}. {_hint(path)}")


def _hint(path: Path) -> str:
    try:
        beside = [name for name in os.listdir(path.parent) if format_of(name)]
    except (OSError, ValueError):
        beside = []
    if near := get_close_matches(path.name, beside, n=1):
        return f"Did you mean {path.parent / near[0]}?"
    if near := get_close_matches(str(path).lower(), _WELL_KNOWN, n=1, cutoff=0.8):
        return f"Did you mean {_WELL_KNOWN[near[0]]}?"
    return "Name a file, a folder, a Hub data set as owner/name, or builtin."

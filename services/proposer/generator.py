"""Tasks from a function of the user's. It is called once, when a source is loaded, in a process apart."""

import inspect
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sized
from itertools import islice
from typing import Any

from common.errors import BadInput
from common.extensions import describe_failure, forget_our_packages, function_file, load_function
from services.proposer.apart import rows_apart, seed_chance

KEY = "proposer.tasks"
MOST_ROWS = 10_000  # of a function that could go on for ever
SEED = 0  # not the run's: every start, every node and `waggle eval` must get the same tasks


def generated_rows(source: str) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each row, and what errors call it."""
    path, name = function_file(source, KEY)
    for number, row in enumerate(rows_apart(source, __name__, f"{path}:{name}"), 1):
        if not isinstance(row, dict):
            raise BadInput(f"{source}, task {number}: expected a dict, not {row!r:.60}.")
        yield f"{source}, task {number}", row


def rows(source: str) -> Iterator[Any]:
    """Runs in the process apart."""
    path, name = function_file(source, KEY)
    os.chdir(path.parent)  # its relative paths mean the same, wherever a run is resumed from
    seed_chance(SEED)
    forget_our_packages()
    sys.path.insert(0, str(path.parent))
    sys.argv[:] = [str(path)]
    function = load_function(source, KEY)
    try:
        yield from _called(function, name)
    except BadInput:
        raise
    except (Exception, SystemExit) as error:
        raise BadInput(f"{source} failed. {describe_failure(error, path)}") from None


def _called(function: Callable[..., Any], name: str) -> Iterator[Any]:
    parameters = inspect.signature(function).parameters

    def call(seed: int) -> Any:
        if "seed" not in parameters:
            return function()
        is_positional = parameters["seed"].kind is inspect.Parameter.POSITIONAL_ONLY
        return function(seed) if is_positional else function(seed=seed)

    if inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function):
        raise BadInput(f"{name} is `async`. Make it a plain function, which may call `asyncio.run`.")
    needed = [
        each.name
        for each in parameters.values()
        if each.default is each.empty and each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
    ]
    if others := [each for each in needed if each != "seed"]:
        raise BadInput(f"{name} needs `{others[0]}`, but is given only `seed`, if that. Give it a default.")
    result = call(SEED)
    if isinstance(result, Mapping):
        yield result
        yield from map(call, range(SEED + 1, SEED + MOST_ROWS))
    elif isinstance(result, str | bytes) or not isinstance(result, Iterable):
        raise BadInput(
            f"{name} returned {result!r:.60}. It must return a task or a list of them, or yield them."
        )
    elif isinstance(result, Sized):
        yield from result
    else:
        yield from islice(remaining := iter(result), MOST_ROWS)
        if list(islice(remaining, 1)):
            print(
                f"Only {name}'s first {MOST_ROWS:,} tasks are taken. A list is taken whole.", file=sys.stderr
            )

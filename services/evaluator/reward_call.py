"""Calls the user's reward function, in the process of a `Callee`, and checks what it returns."""

import contextlib
import inspect
import reprlib
from collections.abc import Callable
from typing import Any

from common.errors import BadInput, WaggleError
from common.extensions import describe_failure, function_file, load_function

KEY = "evaluator.reward"


def prepare(name: str) -> Callable[[list[Any]], float | None]:
    function, (path, _) = load_function(name, KEY), function_file(name, KEY)
    _check_parameters(function, name)

    def call(arguments: list[Any]) -> float | None:
        try:
            value = function(*arguments)
        except (Exception, SystemExit) as error:
            raise WaggleError(describe_failure(error, path)) from None
        return None if value is None else _number(value)

    return call


def _check_parameters(function: Callable[..., Any], name: str) -> None:
    if inspect.iscoroutinefunction(function):
        raise BadInput(f"{KEY}: {name} must be a plain function, without `async`.")
    try:
        inspect.signature(function).bind("task", "answer", "found")
    except TypeError:
        raise BadInput(f"{KEY}: {name} must take three arguments: task, answer, found.") from None
    except ValueError:  # compiled, with no signature to read
        pass


def _number(value: Any) -> float:
    """Nothing is clipped into range: that would hide a mistake, and flatten the groups that it touches."""
    with contextlib.suppress(Exception):
        if not isinstance(value, str | bytes) and 0 <= (number := float(value)) <= 1:
            return number
    raise WaggleError(f"It returned {reprlib.repr(value)}, and must return a number from 0 to 1, or None.")

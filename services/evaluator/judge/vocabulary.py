"""The names that Python itself provides, which the judge may see because an answer did not choose them."""

import builtins
import importlib
import inspect
import sys
from functools import cache

# fmt: off
_MODULES = (
    "array", "bisect", "calendar", "cmath", "collections", "copy", "dataclasses", "datetime", "decimal",
    "enum", "fractions", "functools", "heapq", "io", "itertools", "json", "math", "operator", "os.path",
    "random", "re", "statistics", "string", "sys", "textwrap", "time", "typing",
)
# Keywords of compiled functions, which have no signature to read, and names that only instances have.
_OTHERS = (
    "base", "buffer", "cls", "days", "default", "end", "fillvalue", "flush", "hours", "initial", "key",
    "maxlen", "maxsplit", "minutes", "ndigits", "repeat", "reverse", "seconds", "self", "sep", "start",
    "weeks", "__main__", "__name__",
)
# fmt: on


@cache
def python_names() -> frozenset[str]:
    names = {*_OTHERS, *sys.stdlib_module_names}
    for module in (builtins, *map(importlib.import_module, _MODULES)):
        for name, member in vars(module).items():
            if name.startswith("_"):
                continue
            names.add(name)
            if inspect.isclass(member):
                names.update(dir(member))
            elif inspect.isfunction(member):
                names.update(inspect.signature(member).parameters)
    return frozenset(names)

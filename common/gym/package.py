"""Imports Reasoning Gym, and makes its data sets at each level of its own curricula."""

import ast
import functools
import sys
import types
import warnings
import zlib
from typing import Any

MAX_LEVEL = 5

# One generator's dependency imports these to draw with. That takes over a second, and writes a font cache.
_UNUSED = (
    "matplotlib",
    "matplotlib.animation",
    "matplotlib.collections",
    "matplotlib.pyplot",
    "mpl_toolkits.mplot3d",
)
# These scorers hand the answer to `eval`, to read a list.
_EVALUATING = (
    "algorithmic.binary_matrix",
    "algorithmic.number_sorting",
    "algorithmic.spiral_matrix",
    "algorithmic.string_insertion",
    "games.n_queens",
)


@functools.cache
def factory() -> Any:
    """The package's registry. This leaves the process unable to draw with matplotlib."""
    warnings.simplefilter("ignore")
    for name in _UNUSED:
        sys.modules[name] = types.ModuleType(name)
    vars(sys.modules["mpl_toolkits.mplot3d"])["Axes3D"] = None
    import reasoning_gym.factory

    for name in _EVALUATING:
        vars(sys.modules[f"reasoning_gym.{name}"])["eval"] = ast.literal_eval
    return reasoning_gym.factory


@functools.lru_cache(64)
def data_set(name: str, level: int) -> Any:
    """Levels count from 1. Raises what the package does if it finds its own settings for a level invalid."""
    kind, _ = factory().DATASETS[name]
    return kind(config=_settings(name, level, zlib.crc32(f"{name} {level}".encode()) >> 1))


def levels(name: str) -> list[int]:
    """Those that differ from the one before. A generator without a curriculum has one."""
    settings = [_settings(name, level, 0) for level in range(1, MAX_LEVEL + 1)]
    return [index + 1 for index, each in enumerate(settings) if each not in settings[:index]]


def _settings(name: str, level: int, seed: int) -> Any:
    if name == "knight_swap" or not factory().has_curriculum(name):  # it refuses each of its own levels
        return factory().DATASETS[name][1](seed=seed)
    curriculum = factory().create_curriculum(name)
    curriculum.set_global_level(level - 1)
    return curriculum.generate_configuration({"seed": seed})

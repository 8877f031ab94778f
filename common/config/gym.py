"""How a source names Reasoning Gym, and whether that extra is installed. Neither imports the package."""

from importlib.util import find_spec

GYM = "reasoning-gym"  # the source, the recipe, the extra and the distribution
INSTALL = f"Install it with `sh setup.sh {GYM}` in Waggle's folder, or `pip install '.[{GYM}]'` there."


def is_gym_source(source: str) -> bool:
    return source.partition(":")[0] == GYM


def has_gym() -> bool:
    return find_spec("reasoning_gym") is not None

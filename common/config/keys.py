"""The schema as a flat list of dotted keys, and the nearest one to a key that is not among them."""

from collections.abc import Iterator, Mapping
from difflib import SequenceMatcher
from typing import Any

from pydantic import BaseModel
from pydantic.fields import FieldInfo

from common.config.schema import Config
from common.config.trl import OUR_NAMES


def _fields(section: type[BaseModel], prefix: str = "") -> Iterator[tuple[str, FieldInfo]]:
    for name, field in section.model_fields.items():
        if isinstance(field.annotation, type) and issubclass(field.annotation, BaseModel):
            yield from _fields(field.annotation, f"{prefix}{name}.")
        else:
            yield prefix + name, field


KEYS = dict(_fields(Config))
SECTIONS = {key[:end] for key in KEYS for end, letter in enumerate(key) if letter == "."}


def nearest_key(unknown: str) -> str | None:
    """The key or section that was probably meant, even one that belongs in another section."""
    unknown = unknown[:200].lower().replace("-", "_")
    if unknown.startswith("solver.trl.") and (ours := OUR_NAMES.get(unknown.removeprefix("solver.trl."))):
        return ours

    def likeness(key: str) -> tuple[float, float]:
        names = unknown.rpartition(".")[2], key.rpartition(".")[2]
        return SequenceMatcher(None, *names).ratio(), SequenceMatcher(None, unknown, key).ratio()

    best = max([*KEYS, *sorted(SECTIONS)], key=lambda key: 2 * likeness(key)[0] + likeness(key)[1])
    return best if likeness(best)[0] >= 0.55 or likeness(best)[1] >= 0.8 else None


def flatten(values: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested sections as dotted keys."""
    flat = {}
    for name, value in values.items():
        key = prefix + name
        flat.update(flatten(value, f"{key}.") if key in SECTIONS else {key: value})
    return flat


def nest(flat: Mapping[str, Any]) -> dict[str, Any]:
    """Dotted keys as nested sections."""
    nested: dict[str, Any] = {}
    for key, value in flat.items():
        *sections, name = key.split(".")
        place = nested
        for section in sections:
            place = place.setdefault(section, {})
        place[name] = value
    return nested

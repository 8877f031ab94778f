"""One key's value, with where it was written."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Setting:
    key: str
    value: Any  # as OmegaConf reads it, so text that must stay literal is escaped
    where: str
    folders: tuple[Path, ...] = (Path(),)  # where to look for a relative path


def literal(value: Any) -> Any:
    """`value`, escaped so that OmegaConf gives it back unchanged."""
    if isinstance(value, dict):
        return {key: literal(item) for key, item in value.items()}
    if isinstance(value, list):
        return [literal(item) for item in value]
    if not isinstance(value, str):
        return value
    if re.fullmatch(r"\\*\?\?\?", value):  # OmegaConf's mark for a missing value
        return "\\" + value
    return re.sub(r"(?<!\\)(\\*)\$\{", r"\1\1\\${", value)

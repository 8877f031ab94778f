"""What one of `waggle doctor`'s checks found."""

from dataclasses import dataclass
from typing import Literal

State = Literal["ok", "warning", "problem"]


@dataclass(frozen=True)
class Finding:
    state: State
    fact: str
    fix: str = ""

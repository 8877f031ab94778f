"""The output folder: one JSON file for each finished measurement, with the settings that it was made with."""

import json
import shutil
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import datetime, timezone
from pathlib import Path
from typing import Any

from common.errors import BadInput
from common.runs.atomic import write_atomic

FORMAT = 1
Record = dict[str, Any]


@dataclass(frozen=True)
class Results:
    path: Path

    def read(self, name: str) -> Record | None:
        file = self.path / f"{name}.json"
        try:
            record = json.loads(file.read_bytes())
            if record["format"] > FORMAT:
                raise BadInput(f"{file} was written by a newer benchmark. Give --out another folder.")
        except FileNotFoundError:
            return None
        except (ValueError, KeyError, TypeError):
            raise BadInput(f"{file} is not a result of this benchmark. Delete it to measure again.") from None
        return record

    def starting_with(self, prefix: str) -> list[Record]:
        names = sorted(file.stem for file in self.path.glob(f"{prefix}*.json"))
        return [record for name in names if (record := self.read(name))]

    def forget(self, prefix: str) -> None:
        for file in self.path.glob(f"{prefix}*.json"):
            file.unlink()

    def files(self, name: str) -> Path:
        """Where a measurement keeps its log and its weights."""
        return self.path / "files" / name

    def measure(self, name: str, settings: Record, run: Callable[[Path], Record], redo: bool) -> Record:
        """The stored result, or else that of `run`, which is given an empty folder."""
        settings = json.loads(json.dumps(settings))
        if not redo and (stored := self.read(name)):
            if changed := list(differences(stored["settings"], settings)):
                raise BadInput(
                    f"{name} in {self.path} was measured with another {', '.join(changed)}. "
                    "Add --redo to replace it, or give --out another folder."
                )
            return stored
        print(f"Measuring {name}.", file=sys.stderr)
        file, files = self.path / f"{name}.json", self.files(name)
        file.unlink(missing_ok=True)
        shutil.rmtree(files, ignore_errors=True)
        files.mkdir(parents=True)
        record = {"format": FORMAT, "name": name, "settings": settings, **run(files)}
        record["finished"] = datetime.now(timezone.utc).isoformat()
        write_atomic(file, json.dumps(record, indent=1).encode())
        return record


def differences(one: Record, other: Record, prefix: str = "") -> Iterator[str]:
    """The dotted keys whose values differ."""
    for key in sorted(one.keys() | other.keys()):
        left, right = one.get(key, {}), other.get(key, {})
        if isinstance(left, dict) and isinstance(right, dict):
            yield from differences(left, right, f"{prefix}{key}.")
        elif left != right:
            yield prefix + key

"""The curriculum's file in the run folder. Losing it costs only some relearning, so it never stops a run."""

import json
from pathlib import Path

import structlog
from pydantic import TypeAdapter

from common.errors import BadInput
from common.runs.atomic import write_atomic
from services.proposer.curriculum import Curriculum, Memory

log = structlog.get_logger()

FORMAT = 1
_MEMORY = TypeAdapter(Memory)


class SavedCurriculum:
    def __init__(self, folder: Path, name: str = "curriculum") -> None:
        self._path = folder / f"{name}.json"
        self._failing = False

    def restore(self, curriculum: Curriculum) -> None:
        try:
            memory = self._read()
        except FileNotFoundError:
            return
        except (ValueError, LookupError, TypeError, RecursionError):
            kept = self._path.replace(self._path.with_suffix(".damaged"))
            log.warning(
                f"{self._path} is damaged, so the curriculum starts afresh. It is kept as {kept.name}."
            )
            return
        changed = memory.source != curriculum.memory.source
        curriculum.resume(memory)
        if changed:
            outcome = f"keeps what it knows of {len(memory.topics)}" if memory.topics else "starts afresh"
            log.info(f"The tasks have changed since this run last started, so the curriculum {outcome}.")

    @staticmethod
    def encode(curriculum: Curriculum) -> bytes:
        return json.dumps({"format": FORMAT, **_MEMORY.dump_python(curriculum.memory)}).encode()

    def write(self, content: bytes) -> None:
        try:
            write_atomic(self._path, content)
        except OSError as error:
            if not self._failing:
                log.warning(f"{self._path} cannot be saved ({error.strerror}). Going on, and still trying.")
            self._failing = True
        else:
            self._failing = False

    def _read(self) -> Memory:
        fields = json.loads(self._path.read_bytes())
        if fields["format"] > FORMAT:
            raise BadInput(
                f"{self._path} has curriculum format {fields['format']}, and this Waggle reads up to "
                f"{FORMAT}. Upgrade Waggle, or delete that file to start the curriculum afresh."
            )
        memory = _MEMORY.validate_python(fields)
        if not 0 <= memory.counted < 2**63 or not all(
            0 <= tally.passes < 2**63 and 0 <= tally.failures < 2**63 and 0 <= tally.time <= memory.counted
            for tally in (*memory.levels.values(), *memory.topics.values(), *memory.tasks.values())
        ):
            raise ValueError("impossible counts")
        return memory

"""The evaluator's side of a local judge, whose own process can run out of memory or hang, and be replaced."""

from collections.abc import Sequence

import structlog

from common.config.judge import JudgeConfig
from services.evaluator.callee import Callee, CalleeFault
from services.evaluator.judge.question import Opinion

log = structlog.get_logger()

_AT_ONCE = 16


class HostedModel:
    def __init__(self, config: JudgeConfig, threads: int) -> None:
        self._config = config
        self._callee = Callee(
            "The judge",
            "services.evaluator.judge.local",
            {"model": config.model, "device": config.device, "threads": threads},
            variables={"OMP_WAIT_POLICY": "PASSIVE"},  # idle threads must not spin on the solver's cores
        )

    def start(self) -> None:
        log.info(f"Loading the judge, {self._config.model}. A model from the Hub is downloaded once.")
        self._callee.start(seconds=None)  # a download may take any time

    def ask(self, questions: Sequence[str]) -> list[Opinion]:
        opinions: list[Opinion] = []
        for first in range(0, len(questions), _AT_ONCE):
            batch = list(questions[first : first + _AT_ONCE])
            try:
                opinions += [
                    Opinion(*each) for each in self._callee.call(batch, self._config.seconds * len(batch))
                ]
            except CalleeFault as fault:
                opinions += [Opinion(None, str(fault))] * len(batch)
        return opinions

    def close(self) -> None:
        self._callee.close()

"""AdamW's state as `weight:slot` tensors, like the packed learner's, so that a run can change learner."""

from collections.abc import Mapping
from typing import Any, Protocol

from torch import nn

from common.learning.protocols import Tensors


class Moments(Protocol):
    def read(self) -> Tensors: ...

    def write(self, state: Tensors) -> None:
        """Called once the weights have been restored."""


class TorchMoments:
    def __init__(self, optimizer: Any, parameters: Mapping[str, nn.Parameter]) -> None:
        self._optimizer, self._parameters = optimizer, parameters

    def read(self) -> Tensors:
        return {
            f"{name}:{slot}": value
            for name, parameter in self._parameters.items()
            for slot, value in self._optimizer.state.get(parameter, {}).items()
        }

    def write(self, state: Tensors) -> None:
        self._optimizer.state.clear()
        for key, value in state.items():
            name, _, slot = key.rpartition(":")
            parameter = self._parameters[name]
            self._optimizer.state[parameter][slot] = value.to(parameter.device, copy=True)


def updates_in(state: Tensors) -> int:
    return max((int(value) for key, value in state.items() if key.endswith(":step")), default=0)

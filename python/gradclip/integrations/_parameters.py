"""An optimizer's parameters."""

from collections.abc import Iterable
from typing import Any

from torch import Tensor


def parameters_of(optimizers: Iterable[Any]) -> list[Tensor]:
    parameters: list[Tensor] = []
    for optimizer in optimizers:
        for group in optimizer.param_groups:
            parameters += group["params"]
    return parameters

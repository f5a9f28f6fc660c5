"""Remembers the loss scale of gradients that still wait for their step when a scaler is updated.

With several optimizers, the next backward pass may come before or after the others have stepped.
"""

import weakref
from collections.abc import Iterable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from gradclip._clipper.marks import GradientMark


class _Waiting(NamedTuple):
    mark: GradientMark
    scale: Tensor


class EarlierScales:
    def __init__(self) -> None:
        self._waiting: dict[int, _Waiting] = {}  # By the parameter's id.

    def note(self, parameters: Iterable[Tensor], scale: Tensor) -> None:
        """Their gradients carry this scale, unless they are known to carry an earlier one."""
        for parameter in parameters:
            if parameter.grad is not None and self._known(parameter) is None:
                self._waiting[id(parameter)] = _Waiting(GradientMark([parameter.grad]), scale)

    def forget(self, parameter_ids: set[int]) -> None:
        for key in self._waiting.keys() & parameter_ids:
            del self._waiting[key]

    def _known(self, parameter: Tensor) -> _Waiting | None:
        waiting = self._waiting.get(id(parameter))
        if waiting is None or parameter.grad is None or waiting.mark.is_freed():
            return None
        return waiting

    def scale_of(self, parameters: list[Tensor], stepped: list[Tensor], present: Tensor) -> Tensor:
        """The scale of `parameters`' gradients, of which those of `stepped` are about to be used.

        Raises RuntimeError if they may carry several.
        """
        if not self._waiting or not any(map(self._known, stepped)):
            return present
        scales: dict[int, Tensor] = {}
        for parameter in parameters:
            waiting = self._known(parameter)
            if waiting is not None:
                scales[id(waiting.scale)] = waiting.scale
            is_as_noted = waiting is not None and waiting.mark.fits([parameter.grad])
            if parameter.grad is not None and not is_as_noted:
                scales[id(present)] = present
        first, *others = scales.values()
        if not all(torch.equal(first, other) for other in others):
            raise RuntimeError(
                "another optimizer's step has changed the loss scale, and these gradients may hold "
                "parts from before and after that. Pass update_scaler=False to each step, and call "
                "scaler.update() once after them all"
            )
        return first


# Each has `parameters()`. A scaler may serve any of them.
all_planners: "weakref.WeakSet[Any]" = weakref.WeakSet()

"""Keeps track of the loss scale of gradients that wait for their step when a scaler is updated.

Where backward passes and steps take turns, such gradients are brought to the new scale, since more
may be added to them. Otherwise, and until their optimizer has first used the scaler, they stay as
they are, and their scale is noted.
"""

import weakref
from collections.abc import Iterable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from gradclip._clip import calls
from gradclip._clip.marks import GradientMark

# Each has `parameters()`. A scaler may serve any of them, and none says so before its first step.
all_planners: "weakref.WeakSet[Any]" = weakref.WeakSet()


class _Note(NamedTuple):
    mark: GradientMark
    scale: Tensor
    has_missed_a_turn: bool = False  # It has waited through a second update.


class WaitingGradients:
    """Those of one scaler.

    Attributes:
        optimizers: All that have stepped under it.
        take_turns: Whether a backward pass has ever come between two of those steps.
    """

    def __init__(self) -> None:
        self.optimizers: weakref.WeakSet[Any] = weakref.WeakSet()
        self.take_turns = False
        self._notes: dict[int, _Note] = {}  # By the parameter's id.

    def follow_update(
        self, parameters: Iterable[Tensor], served: set[int], before: Tensor, after: Tensor
    ) -> None:
        """`served` has the ids of the parameters that are known to be under this scaler."""
        to_rescale = []
        for parameter in parameters:
            if (note := self._note_of(parameter)) is not None:
                self._notes[id(parameter)] = note._replace(has_missed_a_turn=True)
            elif parameter.grad is not None and self.take_turns and id(parameter) in served:
                to_rescale.append(parameter.grad)
            elif parameter.grad is not None:
                self._notes[id(parameter)] = _Note(GradientMark([parameter.grad]), before)
        if to_rescale:
            ratio = (after / before).reshape(()).double()
            pair = torch.stack([ratio, torch.ones_like(ratio)])  # So the host need not wait.
            calls.scale(to_rescale, None, ratio.item() if ratio.is_cpu else pair)

    def forget(self, parameter_ids: Iterable[int]) -> None:
        for key in self._notes.keys() & parameter_ids if self._notes else ():
            if self._notes.pop(key).has_missed_a_turn:
                self.take_turns = True

    def _note_of(self, parameter: Tensor) -> _Note | None:
        note = self._notes.get(id(parameter))
        if note is None or parameter.grad is None or note.mark.is_freed():
            return None
        return note

    def scale_of(
        self, parameters: list[Tensor], in_use: Iterable[Tensor], default: Tensor
    ) -> Tensor:
        """The scale of `parameters`' gradients, of which those of `in_use` are about to be stepped.

        Raises RuntimeError if they may carry several.
        """
        if not self._notes or not any(map(self._note_of, in_use)):
            return default
        scales: dict[int, Tensor] = {}
        for parameter in parameters:
            note = self._note_of(parameter)
            if note is not None:
                scales[id(note.scale)] = note.scale
            is_as_noted = note is not None and note.mark.fits([parameter.grad])
            if parameter.grad is not None and not is_as_noted:
                scales[id(default)] = default
        first, *others = scales.values()
        if not all(torch.equal(first, other) for other in others):
            raise RuntimeError(
                "another optimizer's step has changed the loss scale, and these gradients may hold "
                "parts from before and after that. Give each optimizer a scaler of its own; or "
                "pass update_scaler=False to each step, and call scaler.update() after them all"
            )
        return first

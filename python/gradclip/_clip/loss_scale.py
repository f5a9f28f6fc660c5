"""Does a GradScaler's bookkeeping, so that unscaling can share the clip's pass.

The scaler's methods stay its own. gradclip writes only what `unscale_` and `step` would: the note
that a scaler keeps on each optimizer until its next `update`.
"""

import weakref
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from gradclip._clip.marks import BackwardMark, GradientMark
from gradclip._clip.waiting_gradients import WaitingGradients, all_planners
from gradclip._torch.parameters import Found

_FLAGS = "found_inf_per_device"


def parameters_of(optimizers: Iterable[Any]) -> list[Tensor]:
    parameters: list[Tensor] = []
    for optimizer in optimizers:
        for group in getattr(optimizer, "param_groups", ()):
            parameters += group["params"]
    return parameters


def gradients_of(optimizer: Any) -> list[Tensor | None]:
    return [parameter.grad for parameter in parameters_of([optimizer])]


@dataclass
class _Iteration:
    """What gradclip has done to the gradients that were made under one loss scale."""

    notes: dict[int, Any]  # The scaler's. Its `update` replaces them.
    waiting: WaitingGradients
    unscaled: set[int] = field(default_factory=set)  # Parameters, by id.
    marks: dict[int, GradientMark] = field(default_factory=dict)  # As unscaled, by optimizer.
    stepped: "list[weakref.ref[Any]]" = field(default_factory=list)
    backward: BackwardMark | None = None  # At the latest clip or update, if a call may follow.
    # Once a step has updated the scaler: the scale from before, and the overflows that it knew of.
    scale_before_update: Tensor | None = None
    flags_at_update: list[Tensor] = field(default_factory=list)

    def stepped_optimizers(self) -> list[Any]:
        return [ref() for ref in self.stepped if ref() is not None]


_iterations: "weakref.WeakKeyDictionary[Any, _Iteration]" = weakref.WeakKeyDictionary()


def _iteration_for(scaler: Any, optimizers: Sequence[Any]) -> _Iteration:
    known = _iterations.get(scaler)
    if known is not None and known.notes is scaler._per_optimizer_states:
        if known.scale_before_update is None:
            return known
        if _follow_others(optimizers, known.stepped_optimizers()):
            if not known.waiting.take_turns and not _has_run(known.backward):
                return known
            known.waiting.take_turns = True
    waiting = WaitingGradients() if known is None else known.waiting
    _iterations[scaler] = _Iteration(scaler._per_optimizer_states, waiting)
    return _iterations[scaler]


def _has_run(backward: BackwardMark | None) -> bool:
    return backward is not None and backward.has_run()


def _follow_others(optimizers: Sequence[Any], stepped: list[Any]) -> bool:
    """Whether some have stepped, and none of them on these optimizers' parameters."""
    if not stepped or any(each is optimizers[0] for each in stepped):
        return False
    return set(map(id, parameters_of(stepped))).isdisjoint(map(id, parameters_of(optimizers)))


def _stage(note: dict[str, Any] | None) -> str:
    return "READY" if note is None else str(note["stage"].name)


class LossScale:
    """One call's view of an enabled scaler. Making it writes nothing.

    Attributes:
        carried: The scale that all gradients carry.
        still_scaled: For each parameter found, whether its gradient alone still carries `scale`.
            Empty unless some are unscaled already, and others are not.
    """

    def __init__(self, scaler: Any, optimizers: Sequence[Any], found: Found, changed: bool) -> None:
        """`changed`: the gradients are not as an earlier call in this step has left them."""
        if not optimizers:
            raise ValueError("with a scaler, pass the optimizer too, or it is unscaled twice")
        if scaler._scale is None:  # A stage without the loss never calls scale().
            scaler._lazy_init_scale_growth_tracker(found.device)
        self._scaler, self._optimizers = scaler, optimizers
        self._parameters = found.tensors.parameters
        self._iteration = iteration = _iteration_for(scaler, optimizers)
        stages = [_stage(iteration.notes.get(id(each))) for each in optimizers]
        if "STEPPED" in stages:
            raise RuntimeError(
                "the scaler has already stepped this optimizer, or begun to; call its update(), "
                "and run the backward pass again"
            )
        self._check_not_mixed(changed)
        self.is_outstanding = "READY" in stages
        self._present_scale: Tensor = scaler._scale.clone()
        before = iteration.scale_before_update
        in_use = (each for each in parameters_of(optimizers) if id(each) not in iteration.unscaled)
        self.scale = iteration.waiting.scale_of(
            self._parameters, in_use, self._present_scale if before is None else before
        )

        self.carried: float | Tensor = 1.0
        self.still_scaled: list[bool] = []
        pairs = zip(optimizers, stages, strict=True)
        by_scaler = set(map(id, parameters_of(o for o, stage in pairs if stage == "UNSCALED")))
        if self.scale is not self._present_scale and by_scaler - iteration.unscaled:
            if self.is_outstanding or not iteration.unscaled.isdisjoint(map(id, self._parameters)):
                raise RuntimeError(
                    "scaler.unscale_ came after another optimizer's step had updated the scaler. "
                    "Pass update_scaler=False to each step, and call scaler.update() after them all"
                )
            self.carried = _number(self.scale / scaler._scale)  # It has divided by its new scale.
            return
        done = by_scaler | iteration.unscaled
        if not done or done.isdisjoint(map(id, self._parameters)):
            self.carried = _number(self.scale)
            return
        grads = zip(self._parameters, found.tensors.grads, strict=True)
        rest = [grad is not None and id(parameter) not in done for parameter, grad in grads]
        if any(rest):
            self.still_scaled = rest

    def _check_not_mixed(self, changed: bool) -> None:
        iteration = self._iteration
        if not iteration.unscaled or not _has_run(iteration.backward):
            return
        for optimizer in self._optimizers:
            if iteration.unscaled.isdisjoint(map(id, parameters_of([optimizer]))):
                continue
            mark = iteration.marks.get(id(optimizer))
            if changed or mark is None or not mark.fits(gradients_of(optimizer)):
                raise RuntimeError(
                    "a backward pass has added scaled gradients to those that clip() had unscaled. "
                    "Clip after the last backward pass of a step, and end each step with "
                    "clipper.step() or scaler.update()"
                )

    def keep_overflow(self, also_of_a_clip: bool) -> None:
        """A scaler skips a step whose ``unscale_`` met an overflow, also if the infinities have
        been clamped since. This puts one back, so that all ranks learn of it."""
        notes = self._iteration.notes
        for optimizer in self._optimizers:
            key = id(optimizer)
            if _stage(notes.get(key)) != "UNSCALED" or -key in notes:
                continue
            if key in self._iteration.marks and not also_of_a_clip:
                continue
            local = (getattr(grad, "_local_tensor", grad) for grad in gradients_of(optimizer))
            for grad in local:
                if grad is not None and grad.layout is torch.strided and grad.numel():
                    element = grad.data[(0,) * grad.dim()]
                    for flag in notes[key][_FLAGS].values():
                        element.masked_fill_(flag.to(grad.device).reshape(()) != 0, torch.inf)
                    break

    def check_float16(self) -> None:
        """Raises where ``scaler.step`` would, for float16 gradients. Sharded scalers and fused
        optimizers take them."""
        if type(self._scaler).unscale_ is not torch.amp.GradScaler.unscale_:
            return
        for optimizer in self._optimizers:
            if getattr(optimizer, "_step_supports_amp_scaling", False):
                continue
            if any(g is not None and g.dtype is torch.float16 for g in gradients_of(optimizer)):
                raise ValueError(
                    "Attempting to unscale FP16 gradients. They would underflow; keep the weights "
                    "in float32 and use autocast, or step float32 master copies"
                )

    def note_skip(self, overflowed: bool | Tensor, rejected: bool) -> None:
        """All ranks give the same, so all back off together.

        ``scaler.step`` skips by its optimizer's flag, and ``update`` backs off by the sum of all
        flags. So where a rule has `rejected` the step, a note with the opposite flag goes with it.
        """
        notes, device = self._scaler._per_optimizer_states, self._scaler._scale.device
        # Shaped as the scaler's own, which it adds up in place.
        shape = (1,) if hasattr(self._scaler, "process_group") else ()
        for optimizer in self._optimizers:
            if isinstance(overflowed, Tensor):
                flag = overflowed.reshape(shape).to(device, copy=True)
            else:
                flag = torch.full(shape, overflowed or rejected, dtype=torch.float32, device=device)
            notes[id(optimizer)][_FLAGS] = {device: flag}
            if rejected:
                notes[-id(optimizer)][_FLAGS] = {device: -flag}
            else:
                notes.pop(-id(optimizer), None)

    def note_unscaled(self, steps_now: bool) -> None:
        iteration = self._iteration
        iteration.unscaled.update(map(id, self._parameters))
        iteration.waiting.forget(iteration.unscaled)
        if steps_now:
            return
        iteration.backward = BackwardMark()
        for optimizer in self._optimizers:
            iteration.marks[id(optimizer)] = GradientMark(gradients_of(optimizer))
            self._set_stage(optimizer, "UNSCALED")

    def note_stepping(self, optimizers: Sequence[Any]) -> None:
        """Before they step: if that is interrupted, nobody knows what the gradients then carry."""
        for optimizer in optimizers:
            self._set_stage(optimizer, "STEPPED")
            self._iteration.stepped.append(weakref.ref(optimizer))
            self._iteration.waiting.optimizers.add(optimizer)
        self._iteration.waiting.forget(map(id, parameters_of(optimizers)))

    def _set_stage(self, optimizer: Any, name: str) -> None:
        note = self._scaler._per_optimizer_states[id(optimizer)]
        note["stage"] = type(note["stage"])[name]

    def update(self) -> None:
        """Updates the scaler as if once in the iteration, however many steps share it."""
        iteration, notes = self._iteration, self._scaler._per_optimizer_states
        if any(_stage(note) == "UNSCALED" for note in notes.values()):
            return  # That optimizer is yet to step, and an update would forget its note.
        flags = [flag for note in notes.values() for flag in note[_FLAGS].values()]
        if iteration.scale_before_update is None:
            iteration.scale_before_update = self._present_scale
            self._scaler.update()
            self._follow_update(self._present_scale)
        elif sum(flags) and not sum(iteration.flags_at_update):
            self._scaler.update()
        else:
            notes.clear()
        iteration.flags_at_update += flags
        iteration.notes = self._scaler._per_optimizer_states

    def _follow_update(self, before: Tensor) -> None:
        iteration, waiting, after = self._iteration, self._iteration.waiting, self._scaler._scale
        stepped_ids = set(map(id, parameters_of(iteration.stepped_optimizers())))
        parameters = self._parameters
        if len(all_planners) > 1:
            parameters = [each for planner in list(all_planners) for each in planner.parameters()]
        others = {id(each): each for each in parameters if id(each) not in stepped_ids}
        if not others:
            return
        iteration.backward = BackwardMark()
        unscaled = [others.pop(key) for key in others.keys() & iteration.unscaled]
        if any(each.grad is not None for each in unscaled):
            waiting.follow_update(unscaled, set(), torch.ones_like(before), after)
        served = set(map(id, parameters_of(waiting.optimizers)))
        waiting.follow_update(others.values(), served, before, after)


def _number(scale: Tensor) -> float | Tensor:
    return scale.item() if scale.is_cpu else scale.reshape(1).float()


def optimizer_grad_scale(optimizer: Any) -> float | Tensor | None:
    """The scale that a GradScaler, or another Clipper, leaves on a fused optimizer to step it."""
    scale = getattr(optimizer, "__dict__", {}).get("grad_scale")
    return _number(scale) if isinstance(scale, Tensor) else None


def is_stepped_by_scaler(optimizer: Any) -> bool:
    """After ``unscale_``, a GradScaler leaves no scale on a fused optimizer, but still its flag."""
    return "found_inf" in getattr(optimizer, "__dict__", ())

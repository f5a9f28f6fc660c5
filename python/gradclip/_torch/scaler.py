"""Does a GradScaler's bookkeeping, so that unscaling can share the clip's pass over the gradients.

No method of the scaler is replaced. gradclip writes only what `unscale_` and `step` would write:
the record that a scaler keeps about each optimizer until its next `update`.
"""

import weakref
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.amp import GradScaler
from torch.optim import Optimizer

from gradclip._native import IdentitySet
from gradclip._torch.marks import BackwardMark, GradientMark
from gradclip._torch.optimizers import gradients_of, parameters_of
from gradclip._torch.parameters import ParamsAndGrads
from gradclip._torch.tensors import local_tensor

_OVERFLOW_FLAGS = "found_inf_per_device"


def stage_of(scaler: GradScaler, optimizer: Optimizer) -> str:
    """Returns "READY", "UNSCALED" or "STEPPED": what has happened since the scaler's update."""
    record = scaler._per_optimizer_states.get(id(optimizer))
    if record is None:
        return "READY"
    return str(record["stage"].name)


class _WaitingGradient(NamedTuple):
    """A gradient that was still waiting for its optimizer's step when the scaler was updated."""

    mark: GradientMark
    scale: Tensor  # The loss scale that it carried then.


@dataclass(slots=True)
class _ScalerCycle:
    """What gradclip has done to the gradients that were computed under one value of a loss scale.

    A cycle may hold the steps of several Clippers. The first of those steps updates the scaler, and
    the later ones still unscale by the value from before that update.
    """

    # The scaler's own records. Its `update` replaces this dict, and so shows that a cycle is over.
    records: dict[int, dict[str, Any]]
    # By the parameter's id. The next cycle takes these over.
    waiting: dict[int, _WaitingGradient]
    # The parameters whose gradients gradclip has unscaled.
    unscaled: IdentitySet = field(default_factory=IdentitySet)
    # Each optimizer's gradients as a clip has left them, by the optimizer's id.
    marks: dict[int, GradientMark] = field(default_factory=dict)
    # The optimizers that have stepped, and their parameters.
    stepped: "list[weakref.ref[Optimizer]]" = field(default_factory=list)
    stepped_parameters: IdentitySet = field(default_factory=IdentitySet)
    # Made at the latest clip or update, if another call may follow in this cycle.
    backward: BackwardMark | None = None
    # These two are set once a step has updated the scaler.
    scale_before_update: Tensor | None = None
    flags_at_update: list[Tensor] = field(default_factory=list)

    def backward_has_run(self) -> bool:
        return self.backward is not None and self.backward.has_run()

    def continues_with(self, scaler: GradScaler, optimizers: Sequence[Optimizer]) -> bool:
        """Returns whether a call on these optimizers belongs to this cycle."""
        if self.records is not scaler._per_optimizer_states:
            return False
        if self.scale_before_update is None:
            return True
        if self.stepped_parameters.has_any(parameters_of(optimizers)):
            return False
        if not self.stepped_parameters or all(each() is None for each in self.stepped):
            return False
        return not self.backward_has_run()

    def waiting_gradient(self, parameter: Tensor) -> _WaitingGradient | None:
        waiting = self.waiting.get(id(parameter))
        if waiting is None or parameter.grad is None or waiting.mark.is_freed():
            return None
        return waiting

    def stop_waiting(self, parameters: Iterable[Tensor]) -> None:
        if self.waiting:
            for parameter in parameters:
                self.waiting.pop(id(parameter), None)


_cycles: "weakref.WeakKeyDictionary[GradScaler, _ScalerCycle]" = weakref.WeakKeyDictionary()


def _cycle_for(scaler: GradScaler, optimizers: Sequence[Optimizer]) -> _ScalerCycle:
    cycle = _cycles.get(scaler)
    if cycle is None or not cycle.continues_with(scaler, optimizers):
        waiting = {} if cycle is None else cycle.waiting
        cycle = _cycles[scaler] = _ScalerCycle(scaler._per_optimizer_states, waiting)
    return cycle


def _present_scale(scaler: GradScaler) -> Tensor:
    assert scaler._scale is not None
    return scaler._scale


class LossScale:
    """One call's view of an enabled GradScaler. Creating it writes to no gradient.

    Args:
        has_changed: The gradients are no longer as an earlier call in this step left them.

    Attributes:
        scale: The loss scale of the backward pass that computed these gradients.
        carried: The scale that all the gradients still carry. It is 1 if some are unscaled.
        still_scaled: If only some gradients are unscaled, this says for each parameter whether its
            gradient still carries `scale`. Otherwise it is empty.
        needs_unscaling: Whether the scaler regards some optimizer as not yet unscaled.

    Raises:
        ValueError: There is no optimizer.
        RuntimeError: The scale that the gradients carry cannot be known.
    """

    def __init__(
        self,
        scaler: GradScaler,
        optimizers: Sequence[Optimizer],
        found: ParamsAndGrads,
        *,
        has_changed: bool,
    ) -> None:
        if not optimizers:
            raise ValueError(
                "With a scaler, pass the optimizer too. Otherwise the scaler would not know that "
                "the gradients have been unscaled, and they would be unscaled twice."
            )
        if scaler._scale is None:  # A pipeline stage without the loss never calls scale().
            scaler._lazy_init_scale_growth_tracker(found.device)
        self._scaler = scaler
        self._optimizers = optimizers
        self._parameters: list[Tensor] = found.parameters
        self._cycle = _cycle_for(scaler, optimizers)

        stages = [stage_of(scaler, each) for each in optimizers]
        if "STEPPED" in stages:
            raise RuntimeError(
                "The scaler has already stepped this optimizer, or has begun to. Call "
                "scaler.update(), and run the backward pass again."
            )
        self._refuse_mixed_gradients(has_changed)
        self.needs_unscaling = "READY" in stages
        self._scale_at_call = _present_scale(scaler).clone()
        self.scale = self._scale_of_backward_pass()
        self.carried: float | Tensor = 1.0
        self.still_scaled: list[bool] = []
        # The optimizers whose gradients the scaler regards as unscaled, whoever has unscaled them.
        self._unscaled_optimizers: list[Optimizer] = []
        if "UNSCALED" in stages:
            pairs = zip(optimizers, stages, strict=True)
            self._unscaled_optimizers = [each for each, stage in pairs if stage == "UNSCALED"]
        self._find_carried_scale(found)

    def _refuse_mixed_gradients(self, has_changed: bool) -> None:
        cycle = self._cycle
        if not cycle.unscaled or not cycle.backward_has_run():
            return
        for optimizer in self._optimizers:
            if not cycle.unscaled.has_any(parameters_of([optimizer])):
                continue
            mark = cycle.marks.get(id(optimizer))
            if has_changed or mark is None or not mark.fits(gradients_of(optimizer)):
                raise RuntimeError(
                    "A backward pass has added scaled gradients to gradients that clip() had "
                    "unscaled. Clip after the last backward pass of a step, and end each step with "
                    "clipper.step() or scaler.update()."
                )

    def _scale_of_backward_pass(self) -> Tensor:
        cycle = self._cycle
        latest_scale = self._scale_at_call
        if cycle.scale_before_update is not None:
            latest_scale = cycle.scale_before_update
        if not cycle.waiting:
            return latest_scale
        still_scaled = cycle.unscaled.missing(parameters_of(self._optimizers))
        if not any(map(cycle.waiting_gradient, still_scaled)):
            return latest_scale

        scales: dict[int, Tensor] = {}
        for parameter in self._parameters:
            if parameter.grad is None:
                continue
            waiting = cycle.waiting_gradient(parameter)
            if waiting is not None:
                scales[id(waiting.scale)] = waiting.scale
            if waiting is None or not waiting.mark.fits([parameter.grad]):
                scales[id(latest_scale)] = latest_scale
        first, *others = scales.values()
        if not all(torch.equal(first, other) for other in others):
            raise RuntimeError(
                "Another optimizer's step has changed the loss scale, and these gradients may add "
                "up backward passes from before and after that change. Give each optimizer a "
                "scaler of its own. Or, if all optimizers step in every iteration, pass "
                "update_scaler=False to each step, and call scaler.update() after the last. If the "
                "gradients were zeroed in between, clear them with zero_grad(set_to_none=True)."
            )
        return first

    def _find_carried_scale(self, found: ParamsAndGrads) -> None:
        """Finds which gradients still carry a loss scale, and sets `carried` and `still_scaled`."""
        by_gradclip = self._cycle.unscaled
        by_scaler = []
        if self._unscaled_optimizers:
            by_scaler = by_gradclip.missing(parameters_of(self._unscaled_optimizers))
        if by_scaler and self.scale is not self._scale_at_call:
            # The scaler has divided these gradients by its new scale, and not by their own.
            if self.needs_unscaling or by_gradclip.has_any(self._parameters):
                raise RuntimeError(
                    "scaler.unscale_ came after another optimizer's step had updated the scaler. "
                    "Pass update_scaler=False to each step, and call scaler.update() after the "
                    "last."
                )
            self.carried = _as_scale(self.scale / _present_scale(self._scaler))
            return
        scaled = self._parameters
        if by_gradclip:
            scaled = by_gradclip.missing(scaled)
        if by_scaler:
            scaled = IdentitySet(by_scaler).missing(scaled)
        if len(scaled) == len(self._parameters):
            self.carried = _as_scale(self.scale)
        elif scaled:
            carries_scale = IdentitySet(scaled)
            pairs = zip(self._parameters, found.grads, strict=True)
            still_scaled = [grad is not None and p in carries_scale for p, grad in pairs]
            if any(still_scaled):
                self.still_scaled = still_scaled

    def restore_overflow(self, *, also_after_own_clip: bool) -> None:
        """Writes one infinity back into gradients in which ``unscale_`` has found an overflow.

        A scaler skips such a step even if the infinities have been clamped since. Writing one back
        lets all ranks learn of the overflow through the norm.
        """
        records = self._cycle.records
        for optimizer in self._unscaled_optimizers:
            key = id(optimizer)
            if _rejection_key(optimizer) in records:
                continue
            if key in self._cycle.marks and not also_after_own_clip:
                continue
            element = _first_dense_element(gradients_of(optimizer))
            if element is None:
                continue
            for flag in records[key][_OVERFLOW_FLAGS].values():
                element.masked_fill_(flag.to(element.device).reshape(()) != 0, torch.inf)

    def refuse_float16(self) -> None:
        """Raises ValueError for float16 gradients, wherever ``scaler.step`` would.

        Sharded scalers and fused optimizers accept them.
        """
        if type(self._scaler).unscale_ is not GradScaler.unscale_:
            return
        for optimizer in self._optimizers:
            if getattr(optimizer, "_step_supports_amp_scaling", False):
                continue
            if any(g is not None and g.dtype is torch.float16 for g in gradients_of(optimizer)):
                raise ValueError(
                    "Attempting to unscale FP16 gradients. They would underflow. Keep the weights "
                    "in float32 and use autocast, or step float32 master weights."
                )

    def record_skip(self, overflowed: bool | Tensor, *, is_rejected: bool) -> None:
        """Tells the scaler whether the step overflowed. All ranks agree, so all back off together.

        ``scaler.step`` skips by its optimizer's flag, and ``update`` backs off by the sum of all
        flags. A step that a rule has rejected must be skipped without backing off, so it gets a
        second record, with the opposite flag.
        """
        records = self._scaler._per_optimizer_states
        device = _present_scale(self._scaler).device
        # The scaler adds its flags up in place, and a sharded scaler's flags have one dimension.
        shape = (1,) if hasattr(self._scaler, "process_group") else ()
        for optimizer in self._optimizers:
            if isinstance(overflowed, Tensor):
                flag = overflowed.reshape(shape).to(device, copy=True)
            else:
                skips = overflowed or is_rejected
                flag = torch.full(shape, skips, dtype=torch.float32, device=device)
            records[id(optimizer)][_OVERFLOW_FLAGS] = {device: flag}
            if is_rejected:
                records[_rejection_key(optimizer)][_OVERFLOW_FLAGS] = {device: -flag}
            else:
                records.pop(_rejection_key(optimizer), None)

    def record_unscaled(self, *, steps_now: bool) -> None:
        """Records that the gradients are unscaled. The scaler is told, unless the step follows."""
        cycle = self._cycle
        cycle.unscaled.add_all(self._parameters)
        cycle.stop_waiting(self._parameters)
        if steps_now:
            return
        cycle.backward = BackwardMark()
        for optimizer in self._optimizers:
            cycle.marks[id(optimizer)] = GradientMark(gradients_of(optimizer))
            self._set_stage(optimizer, "UNSCALED")

    def record_stepping(self, optimizers: Sequence[Optimizer]) -> None:
        """Records that these optimizers step now.

        It is called before they do: after an interrupted step, nobody knows what scale the
        gradients carry, and the next call must refuse them.
        """
        for optimizer in optimizers:
            self._set_stage(optimizer, "STEPPED")
            self._cycle.stepped.append(weakref.ref(optimizer))
        parameters = parameters_of(optimizers)
        self._cycle.stepped_parameters.add_all(parameters)
        self._cycle.stop_waiting(parameters)

    def _set_stage(self, optimizer: Optimizer, name: str) -> None:
        record = self._scaler._per_optimizer_states[id(optimizer)]
        record["stage"] = type(record["stage"])[name]

    def update(self, other_parameters: Callable[[], list[Tensor]]) -> None:
        """Updates the scaler as if it were updated once in the cycle, however many steps it has.

        Args:
            other_parameters: Returns the parameters outside this call that the scaler may serve.
                Their gradients may still carry the old scale after the update.
        """
        cycle, records = self._cycle, self._scaler._per_optimizer_states
        flags: list[Tensor] = []
        for record in records.values():
            if record["stage"].name == "UNSCALED":
                return  # That optimizer has yet to step, and an update would forget its record.
            flags += record[_OVERFLOW_FLAGS].values()
        if cycle.scale_before_update is None:
            cycle.scale_before_update = self._scale_at_call
            self._scaler.update()
            self._record_waiting_gradients(self._parameters + other_parameters())
        elif sum(flags) and not sum(cycle.flags_at_update):
            self._scaler.update()  # This is the cycle's first overflow, so the scale backs off.
        else:
            records.clear()
        cycle.flags_at_update += flags
        cycle.records = self._scaler._per_optimizer_states

    def _record_waiting_gradients(self, parameters: list[Tensor]) -> None:
        """Records the scale of each gradient whose optimizer has not stepped. None is written."""
        cycle = self._cycle
        others = cycle.stepped_parameters.missing(parameters)
        if not others:
            return
        cycle.backward = BackwardMark()
        no_scale = None
        for parameter in others:
            if parameter.grad is None or cycle.waiting_gradient(parameter) is not None:
                continue
            scale = self._scale_at_call
            if parameter in cycle.unscaled:
                if no_scale is None:
                    no_scale = torch.ones_like(scale)
                scale = no_scale
            cycle.waiting[id(parameter)] = _WaitingGradient(GradientMark([parameter.grad]), scale)


def _rejection_key(optimizer: Optimizer) -> int:
    """Returns the key of the extra record that keeps a rejected step from lowering the scale."""
    return -id(optimizer)


def _first_dense_element(grads: list[Tensor | None]) -> Tensor | None:
    """Returns a view of one element, through which a write is not seen by autograd."""
    for grad in grads:
        if grad is None:
            continue
        local = local_tensor(grad)
        if local.layout is torch.strided and local.numel():
            return local.data[(0,) * local.dim()]
    return None


def _as_scale(scale: Tensor) -> float | Tensor:
    """Returns a float, or a float32 tensor of one element if the host would have to wait for it."""
    if scale.is_cpu:
        return scale.item()
    return scale.reshape(1).float()


def scale_left_on(optimizer: Optimizer) -> float | Tensor | None:
    """Returns the scale that a GradScaler, or another Clipper, has set on a fused optimizer."""
    scale = getattr(optimizer, "__dict__", {}).get("grad_scale")
    if isinstance(scale, Tensor):
        return _as_scale(scale)
    return None


def is_stepped_by_scaler(optimizer: Optimizer) -> bool:
    """Returns whether ``scaler.step`` is stepping this optimizer now.

    After ``unscale_`` a scaler sets no scale on the optimizer, but it still sets its overflow flag.
    """
    return "found_inf" in getattr(optimizer, "__dict__", ())

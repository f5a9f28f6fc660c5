"""Does a GradScaler's bookkeeping, so that unscaling can share the clip's pass."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from gradclip._engine import calls
from gradclip._find.parameters import Found
from gradclip._portable import widest_dtype

_FLAGS = "found_inf_per_device"  # In the note that a scaler keeps on each optimizer.
_VETO = "skipped_by_gradclip"


def parameters_of(optimizers: Sequence[Any]) -> list[Tensor]:
    groups = (group for each in optimizers for group in getattr(each, "param_groups", ()))
    return [parameter for group in groups for parameter in group["params"]]


class ScalerRound:
    """What has happened to the gradients of one backward pass.

    A scaler forgets that in its `update`, and may change its scale, while another optimizer has yet
    to step. This object remembers. It takes the place of the scaler's `scale` method, and so sees
    the next backward pass begin.
    """

    def __init__(self, scaler: Any, original: Any = None) -> None:
        self._scaler, self._original = scaler, original
        self.carried: dict[int, Any] = {}  # The scaler's notes on optimizers that it has unscaled.
        self.start()

    @staticmethod
    def of(scaler: Any) -> "ScalerRound":
        known = vars(scaler).get("scale")
        if not isinstance(known, ScalerRound):
            known = scaler.scale = ScalerRound(scaler, known)
        if known.notes is not scaler._per_optimizer_states:  # The user has called update().
            known.start()
        return known

    def start(self) -> None:
        self.notes = getattr(self._scaler, "_per_optimizer_states", {})
        for key, note in self.carried.items():
            if self.notes.get(key) is note:
                del self.notes[key]
        self.carried = {}
        self.unscaled: set[int] = set()  # Parameters, by id.
        self.stepped: set[int] = set()
        self.before_update: tuple[Tensor, Tensor, list[Tensor]] | None = None
        self.scaled_again = False

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if self.before_update is not None:
            self.start()
        self.scaled_again = bool(self.unscaled)
        if self._original is not None:
            return self._original(*args, **kwargs)
        return type(self._scaler).scale(self._scaler, *args, **kwargs)

    def __reduce__(self) -> tuple[Any, ...]:
        return ScalerRound, (self._scaler, self._original)

    def update(self, optimizers: Sequence[Any]) -> None:
        """A second update in one round takes the first one's place, and covers both."""
        scaler, notes = self._scaler, self._scaler._per_optimizer_states
        done = set(map(id, optimizers))
        self.carried = {k: n for k, n in notes.items() if k not in done and _is_unscaled(n)}
        for key, note in self.carried.items():  # The scaler adds flags up in place.
            notes[key] = {**note, _FLAGS: {at: flag.clone() for at, flag in note[_FLAGS].items()}}
        flags = [flag.clone() for key in done for flag in notes[key][_FLAGS].values()]
        if self.before_update is None:
            self.before_update = scaler._scale.clone(), scaler._growth_tracker.clone(), flags
        else:
            scale, tracker, earlier = self.before_update
            scaler._scale.copy_(scale)
            scaler._growth_tracker.copy_(tracker)
            notes[id(self)][_FLAGS].update({i: flag.clone() for i, flag in enumerate(earlier)})
            earlier += flags
        self.stepped.update(map(id, parameters_of(optimizers)))
        scaler.update()
        self.notes = scaler._per_optimizer_states
        self.notes.update(self.carried)


class _StepUnlessVetoed:
    """Takes the place of a scaler's `step` method once a rule has asked for a skip. The scaler
    itself knows only of overflows, and would back off if it were told of this as one."""

    def __init__(self, scaler: Any, original: Any) -> None:
        self._scaler, self._original = scaler, original

    def __call__(self, optimizer: Any, *args: Any, **kwargs: Any) -> Any:
        note = self._scaler._per_optimizer_states[id(optimizer)]
        if _is_unscaled(note) and note.get(_VETO):
            note["stage"] = type(note["stage"]).STEPPED
            return None
        if self._original is not None:
            return self._original(optimizer, *args, **kwargs)
        return type(self._scaler).step(self._scaler, optimizer, *args, **kwargs)


def _is_unscaled(note: dict[str, Any]) -> bool:
    return bool(note["stage"].name == "UNSCALED")


class LossScale:
    """One call's view of an enabled scaler."""

    def __init__(self, scaler: Any, optimizers: Sequence[Any], found: Found) -> None:
        if not optimizers:
            raise ValueError("with a scaler, pass the optimizer too, or it is unscaled twice")
        if scaler._scale is None:  # A stage without the loss never calls scale().
            scaler._lazy_init_scale_growth_tracker(found.device)
        self._scaler, self._optimizers, self._found = scaler, optimizers, found
        self._round = ScalerRound.of(scaler)
        stepped = self._round.stepped
        if stepped and not stepped.isdisjoint(map(id, parameters_of(optimizers))):
            self._round.start()
        self._notes = [scaler._per_optimizer_states[id(each)] for each in optimizers]
        if any(note["stage"].name == "STEPPED" for note in self._notes):
            raise RuntimeError("the scaler has already stepped this optimizer; call its update()")
        pairs = zip(optimizers, self._notes, strict=True)
        self._by_scaler = [optimizer for optimizer, note in pairs if _is_unscaled(note)]

    @property
    def is_outstanding(self) -> bool:
        """Whether some optimizer's gradients are still scaled."""
        return len(self._by_scaler) < len(self._optimizers)

    def check_not_mixed(self) -> None:
        """For gradients that may have changed since they were last unscaled."""
        mine = map(id, self._found.tensors.parameters)
        if self._round.scaled_again and not self._round.unscaled.isdisjoint(mine):
            raise RuntimeError(
                "a backward pass has added scaled gradients to those that clip() had unscaled. "
                "Clip after the last backward pass of a step, and end each step with "
                "clipper.step() or scaler.update()"
            )

    def in_memory(self) -> float | Tensor:
        """The scale that all gradients carry. If only some do, those are unscaled now."""
        this_round, tensors = self._round, self._found.tensors
        now = self._scaler._scale
        made_with = (
            now if this_round.before_update is None else this_round.before_update[0]
        ).clone()
        if not this_round.unscaled and not self._by_scaler:
            return _number(made_with)
        if this_round.before_update is not None:
            late = [each for each in self._by_scaler if id(each) not in this_round.carried]
            if len(late) == len(self._optimizers) and this_round.unscaled.isdisjoint(
                map(id, parameters_of(late))
            ):
                return _number(made_with / now)  # The scaler has divided by its new scale.
        done = this_round.unscaled.union(map(id, parameters_of(self._by_scaler)))
        pairs = list(zip(tensors.parameters, tensors.grads, strict=True))
        rest = [grad for parameter, grad in pairs if grad is not None and id(parameter) not in done]
        if done.isdisjoint(map(id, tensors.parameters)):
            return _number(made_with)
        if rest:
            inverse = 1 / made_with.reshape(1).to(widest_dtype(made_with.device))
            pair = torch.cat([inverse, torch.ones_like(inverse)])
            calls.scale(rest, None, inverse.item() if inverse.is_cpu else pair)
        this_round.unscaled.update(map(id, tensors.parameters))
        return 1.0

    def note(self, overflowed: bool | Tensor, unscaled: bool, vetoed: bool) -> None:
        """All ranks give the same `overflowed`, so all back off together. With `vetoed`, a rule
        has asked for a skip."""
        own_step = vars(self._scaler).get("step")
        if vetoed and not isinstance(own_step, _StepUnlessVetoed):
            self._scaler.step = _StepUnlessVetoed(self._scaler, own_step)
        scale = self._scaler._scale
        # Shaped as the scaler's own, which it adds up in place.
        shape = (1,) if hasattr(self._scaler, "process_group") else ()
        for note in self._notes:
            if isinstance(overflowed, Tensor):
                flag = overflowed.reshape(shape).to(scale.device, copy=True)
            else:
                flag = torch.full(shape, overflowed, dtype=torch.float32, device=scale.device)
            note[_FLAGS], note[_VETO] = {scale.device: flag}, vetoed
            note["stage"] = type(note["stage"]).UNSCALED
        if unscaled:
            self._round.unscaled.update(map(id, self._found.tensors.parameters))
            self._round.scaled_again = False

    def update(self) -> None:
        self._round.update(self._optimizers)


def _number(scale: Tensor) -> float | Tensor:
    return scale.item() if scale.is_cpu else scale.reshape(1).float()


def left_on(optimizers: Sequence[Any]) -> float | Tensor | None:
    """The scale that a GradScaler leaves on a fused optimizer while it steps it."""
    scale = vars(optimizers[0]).get("grad_scale") if hasattr(optimizers[0], "__dict__") else None
    return _number(scale) if isinstance(scale, Tensor) else None


def is_stepped_by_scaler(optimizers: Sequence[Any]) -> bool:
    """After ``unscale_``, a GradScaler leaves no scale on a fused optimizer, but still its flag."""
    return "found_inf" in getattr(optimizers[0], "__dict__", ())

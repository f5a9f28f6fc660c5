"""Does a GradScaler's bookkeeping, so that unscaling can share the clip's pass."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from gradclip._backends.base import Scalar
from gradclip._flow.find import Found
from gradclip._flow.gradients import Gradients


def parameters_of(optimizers: Sequence[Any]) -> list[Tensor]:
    groups = (group for each in optimizers for group in getattr(each, "param_groups", ()))
    return [parameter for group in groups for parameter in group["params"]]


class LossScale:
    def __init__(self, scaler: Any, optimizers: Sequence[Any]) -> None:
        self.enabled = scaler is not None and scaler.is_enabled()
        self._scaler = scaler
        self._optimizers = optimizers
        self._states = []
        if self.enabled:
            if not optimizers:
                raise ValueError("with a scaler, pass the optimizer too, or it is unscaled twice")
            self._states = [scaler._per_optimizer_states[id(each)] for each in optimizers]
        if any(state["stage"].name == "STEPPED" for state in self._states):
            raise RuntimeError("the scaler has already stepped this optimizer; call its update()")

    @property
    def outstanding(self) -> bool:
        """Whether some gradients are still scaled."""
        return any(state["stage"].name == "READY" for state in self._states)

    def in_memory(self, found: Found) -> Scalar:
        """The scale that all gradients carry. If only some do, those are unscaled now."""
        if not self.enabled:
            # A GradScaler leaves this on a fused optimizer while it steps it.
            left = getattr(self._optimizers[0], "grad_scale", None) if self._optimizers else None
            return left.reshape(()) if isinstance(left, Tensor) else 1.0
        if self._scaler._scale is None:  # A stage without the loss never calls scale().
            self._scaler._lazy_init_scale_growth_tracker(found.device)
        scale: Tensor = self._scaler._scale.reshape(()).clone()
        pairs = zip(self._optimizers, self._states, strict=True)
        done = [optimizer for optimizer, state in pairs if state["stage"].name == "UNSCALED"]
        if not done:
            return scale
        ids = set(map(id, parameters_of(done)))
        grads = [
            None if id(p) in ids else g for p, g in zip(found.parameters, found.grads, strict=True)
        ]
        if any(grad is not None for grad in grads):
            rest = Gradients(Found(found.parameters, grads, found.plain), None, writable=True)
            rest.scale(1 / scale.double())
        for state in self._states:
            if state["stage"].name == "READY":
                self._mark(state, False)
        return 1.0

    def note(self, skip: bool | Tensor) -> None:
        """The gradients are unscaled. All ranks give the same `skip`, so all back off together."""
        for state in self._states:
            self._mark(state, skip)
        for optimizer in self._optimizers:
            if isinstance(getattr(optimizer, "grad_scale", None), Tensor):
                optimizer.grad_scale = None

    def update(self) -> None:
        if self.enabled:
            self._scaler.update()

    def _mark(self, state: dict[str, Any], skip: bool | Tensor) -> None:
        device = self._scaler._scale.device
        # Shaped as the scaler's own, which it adds up in place.
        found_inf = torch.zeros(
            (1,) if hasattr(self._scaler, "process_group") else (),
            dtype=torch.float32,
            device=device,
        )
        found_inf += skip.to(device) if isinstance(skip, Tensor) else skip
        state["found_inf_per_device"] = {device: found_inf}
        state["stage"] = type(state["stage"]).UNSCALED

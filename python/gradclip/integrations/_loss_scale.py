"""What the adapters need to know about a GradScaler."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from gradclip.integrations._parameters import parameters_of


class TrueForScalers:
    """The value for an attached optimizer's ``_step_supports_amp_scaling``.

    It makes a GradScaler call `step` after an overflow too, so that the skip is reported and
    counted. Lightning reads the same attribute to refuse clipping, and must go on seeing False.
    """

    def __bool__(self) -> bool:
        return str(sys._getframe(1).f_globals.get("__name__")).endswith("grad_scaler")


@contextmanager
def without_scaler_notes(optimizer: Any) -> Iterator[None]:
    """Hides the scale and the overflow flag that a GradScaler leaves on the optimizer it steps."""
    attributes = vars(optimizer)
    notes = {n: attributes.pop(n) for n in ("grad_scale", "found_inf") if n in attributes}
    try:
        yield
    finally:
        attributes.update(notes)  # The scaler deletes them.


def refuse_fp16(scaler: Any, optimizers: list[Any]) -> None:
    """Raises the error of ``scaler.unscale_``, where gradclip unscales in its place."""
    if scaler is None or not scaler.is_enabled():
        return
    if type(scaler).unscale_ is not torch.amp.GradScaler.unscale_:
        return  # Sharded scalers accept fp16.
    for parameter in parameters_of(optimizers):
        if parameter.grad is not None and parameter.grad.dtype is torch.float16:
            raise ValueError("Attempting to unscale FP16 gradients.")


def keep_overflow(scaler: Any, optimizers: list[Any]) -> None:
    """A scaler skips a step that overflowed, also if its infinities were clamped after
    ``unscale_``. Puts one back, so that gradclip skips too, on all ranks."""
    for optimizer in optimizers if scaler is not None and scaler.is_enabled() else ():
        note = scaler._per_optimizer_states.get(id(optimizer))
        if note is None or not any(note["found_inf_per_device"].values()):
            continue
        grads = (p.grad for p in parameters_of([optimizer]) if p.grad is not None)
        local = (getattr(grad, "_local_tensor", grad) for grad in grads if not grad.is_sparse)
        dense = [grad for grad in local if grad.numel()]
        if dense and all(grad.isfinite().all() for grad in dense):
            dense[0].fill_(torch.inf)

"""What the adapters need to know about a GradScaler."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from gradclip import Attachment, scale_gradients_
from gradclip._torch import frames
from gradclip._torch.optimizers import parameters_of
from gradclip._torch.scaler import stage_of


@contextmanager
def without_scaler_notes(optimizer: Any) -> Iterator[None]:
    """Hides the scale and the overflow flag that a GradScaler leaves on the optimizer it steps.

    The scaler deletes them when the step returns. After an exception it does not, and would
    multiply the next step's scale by this one; so then they stay away.
    """
    attributes = vars(optimizer)
    notes = {n: attributes.pop(n) for n in ("grad_scale", "found_inf") if n in attributes}
    yield
    attributes.update(notes)


def step_after_overflows_too(attachment: Attachment, optimizer: Any) -> None:
    """Has a GradScaler always call this optimizer's `step`, as it does a fused one's."""
    if not getattr(optimizer, "_step_supports_amp_scaling", False):
        attachment.add(optimizer, "_step_supports_amp_scaling", frames.TrueForScalers())


class ScalerUpdates:
    """For frameworks that update one scaler after each optimizer's step."""

    def __init__(self) -> None:
        self._put_off: tuple[Any, list[Any]] | None = None

    def after_step(self, scaler: Any, optimizers: Iterable[Any]) -> None:
        """`optimizers` are all that share the scaler."""
        if scaler is None or not scaler.is_enabled():
            return
        optimizers = list(optimizers)
        if any(stage_of(scaler, each) == "UNSCALED" for each in optimizers):
            self._put_off = scaler, optimizers  # An update would forget that they are unscaled.
        else:
            self._update(scaler, optimizers)

    def before_backward(self) -> None:
        if self._put_off is not None and self._put_off[0]._per_optimizer_states:
            self._update(*self._put_off)

    def _update(self, scaler: Any, optimizers: list[Any]) -> None:
        """Gradients that wait for another optimizer's step are brought to the new scale."""
        self._put_off = None
        waiting = [each for each in optimizers if stage_of(scaler, each) == "READY"]
        done = set(map(id, parameters_of(each for each in optimizers if each not in waiting)))
        grads = [p.grad for p in parameters_of(waiting) if p.grad is not None and id(p) not in done]
        if not grads:
            scaler.update()
            return
        before = scaler.get_scale()
        scaler.update()
        scale_gradients_(grads, scaler.get_scale() / before)

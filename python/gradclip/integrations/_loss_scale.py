"""What the adapters do with a GradScaler, beyond what a Clipper does."""

from collections.abc import Iterator
from contextlib import contextmanager

from torch.amp import GradScaler
from torch.optim import Optimizer

from gradclip import Attachment, scale_gradients_
from gradclip._torch import frames
from gradclip._torch.optimizers import parameters_of
from gradclip._torch.scaler import stage_of


@contextmanager
def without_scaler_notes(optimizer: Optimizer) -> Iterator[None]:
    """Hides the scale and the overflow flag that a GradScaler sets on the optimizer that it steps.

    The scaler deletes both when the step returns. After an exception it does not, and it would
    multiply the next step's scale by this one. So after an exception they are not put back.
    """
    attributes = vars(optimizer)
    hidden: dict[str, object] = {}
    for name in ("grad_scale", "found_inf"):
        if name in attributes:
            hidden[name] = attributes.pop(name)
    yield
    attributes.update(hidden)


def step_after_overflows_too(attachment: Attachment, optimizer: Optimizer) -> None:
    """Makes a GradScaler always call this optimizer's `step`, as it does a fused optimizer's."""
    if not getattr(optimizer, "_step_supports_amp_scaling", False):
        attachment.add(optimizer, "_step_supports_amp_scaling", frames.TrueForScalers())


class ScalerUpdates:
    """Updates the scaler for a framework that does so after each of its optimizers' steps."""

    def __init__(self) -> None:
        self._postponed: tuple[GradScaler, list[Optimizer]] | None = None

    def after_step(self, scaler: GradScaler, optimizers: list[Optimizer]) -> None:
        """Updates the scaler that `optimizers` share, unless that must wait for another step."""
        if not scaler.is_enabled():
            return
        if any(stage_of(scaler, each) == "UNSCALED" for each in optimizers):
            # An update would make the scaler forget that those gradients are unscaled.
            self._postponed = scaler, list(optimizers)
        else:
            self._update(scaler, optimizers)

    def before_backward(self) -> None:
        """Makes a postponed update, if the optimizer that it waited for has not stepped."""
        if self._postponed is None:
            return
        scaler, optimizers = self._postponed
        if scaler._per_optimizer_states:
            self._update(scaler, optimizers)

    def _update(self, scaler: GradScaler, optimizers: list[Optimizer]) -> None:
        """Updates the scaler, and brings the optimizers that have yet to step to the new scale."""
        self._postponed = None
        waiting = [each for each in optimizers if stage_of(scaler, each) == "READY"]
        grads = []
        if waiting:
            stepped = [each for each in optimizers if each not in waiting]
            stepped_ids = set(map(id, parameters_of(stepped)))
            for parameter in parameters_of(waiting):
                if parameter.grad is not None and id(parameter) not in stepped_ids:
                    grads.append(parameter.grad)
        if not grads:
            scaler.update()
            return
        scale_before = scaler.get_scale()
        scaler.update()
        scale_gradients_(grads, scaler.get_scale() / scale_before)

"""Optimizers that did not go through `accelerator.prepare`, so that Accelerate never sees them."""

import weakref
from collections.abc import Callable
from typing import Any

from torch import Tensor
from torch.optim.optimizer import register_optimizer_step_pre_hook

from gradclip import Attachment
from gradclip._torch.optimizers import parameters_of

_BACKWARDS_BEFORE_WARNING = 10


class UnpreparedOptimizers:
    """Applies the user's rule before such an optimizer steps, unless the user has asked to clip.

    torch offers only a hook on all optimizers for that. So it is set only while some of the
    prepared models' parameters have no prepared optimizer, and it acts only on those.

    Args:
        clip: Applies the rule to these parameters. None, where the rule is not to be applied.
    """

    def __init__(
        self, attachment: Attachment, accelerator: Any, clip: Callable[[list[Tensor]], Any] | None
    ) -> None:
        self._attachment = attachment
        self._accelerator = accelerator
        self._clip = clip
        self._remove_hook: Callable[[], object] | None = None
        self._strays: dict[int, Tensor] = {}  # Those parameters, frozen ones too, by id.
        self._clipped: set[int] = set()  # Since the last backward pass.
        self._idle_backwards = 0
        attachment.on_detach(self._unhook)

    def look_again(self) -> None:
        """Does not wait for a backward pass, since the first may run inside a step's closure."""
        self._unhook()
        if self._clip is None:
            return
        held = set(map(id, parameters_of(self._accelerator._optimizers)))
        owned = (p for model in self._accelerator._models for p in model.parameters())
        self._strays = {id(p): p for p in owned if id(p) not in held}
        self._hook_if_needed()

    def _hook_if_needed(self) -> None:
        if self._remove_hook is None and any(p.requires_grad for p in self._strays.values()):
            method = weakref.WeakMethod(self._before_step)
            hook = register_optimizer_step_pre_hook(lambda *a: (m := method()) and m(*a))
            self._remove_hook = weakref.finalize(self, hook.remove)

    def _unhook(self) -> None:
        if self._remove_hook is not None:
            self._remove_hook()
        self._remove_hook = None

    def note_clip(self, parameters: list[Tensor]) -> None:
        self._clipped.update(map(id, parameters if self._strays else ()))

    def note_backward(self) -> None:
        attachment, accelerator = self._attachment, self._accelerator
        self._clipped.clear()
        if self._clip is None:
            return
        self._hook_if_needed()  # Layers may have been unfrozen.
        if attachment.report is None and not accelerator._optimizers:
            self._idle_backwards += accelerator.sync_gradients
            if self._idle_backwards == _BACKWARDS_BEFORE_WARNING:
                attachment.warn_once(
                    "nothing has been clipped, since no optimizer went through "
                    "accelerator.prepare. Prepare it, or call accelerator.clip_grad_norm_"
                )

    def _unclipped(self, optimizer: Any) -> list[Tensor]:
        due = self._strays.keys() - self._clipped
        return [p for p in parameters_of([optimizer]) if id(p) in due and p.requires_grad]

    def _refuse_unclipped(self, optimizer: Any, circumstance: str) -> None:
        if any(p.grad is not None for p in self._unclipped(optimizer)):
            raise RuntimeError(
                f"this {type(optimizer).__name__} did not go through accelerator.prepare, so "
                f"gradclip cannot apply its rule {circumstance}. Prepare the optimizer, or call "
                "accelerator.clip_grad_norm_ after each backward pass, outside of accumulation"
            )

    def _before_step(self, optimizer: Any, args: Any, kwargs: Any) -> Any:
        """`args` begins with the optimizer. What it returns replaces the step's arguments."""
        if self._strays.keys().isdisjoint(map(id, parameters_of([optimizer]))):
            return None
        closure = kwargs.get("closure", args[1] if len(args) > 1 else None)
        if callable(closure):

            def evaluate() -> Any:
                loss = closure()
                self._refuse_unclipped(optimizer, "to a closure")
                return loss

            if "closure" in kwargs:
                return args, {**kwargs, "closure": evaluate}
            return (optimizer, evaluate, *args[2:]), kwargs
        if self._accelerator.scaler is not None:
            self._refuse_unclipped(optimizer, "under a scaler")
        elif self._clip is not None and (parameters := self._unclipped(optimizer)):
            self._clip(parameters)
        return None

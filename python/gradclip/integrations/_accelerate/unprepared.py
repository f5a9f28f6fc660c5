"""Optimizers that did not go through `accelerator.prepare`, so that Accelerate never sees them."""

import math
import weakref
from collections.abc import Callable
from typing import Any

from torch import Tensor
from torch.optim.optimizer import register_optimizer_step_pre_hook

from gradclip import Attachment
from gradclip.integrations._objects import parameters_of

_BACKWARDS_BEFORE_WARNING = 10


class UnpreparedOptimizers:
    """Applies the user's rule before such an optimizer steps, unless the user has asked to clip.

    torch offers only a hook on all optimizers for that. So it is set only while some of the
    prepared models' parameters have no prepared optimizer, and it acts only on those.
    """

    def __init__(self, attachment: Attachment, accelerator: Any, clip: Callable[..., Any]) -> None:
        self._attachment = attachment
        self._accelerator = accelerator
        self._clip = clip
        self._remove_hook: Callable[[], object] = lambda: None
        self._strays: set[int] | None = None  # Those parameters, by id; None until they are sought.
        self._clipped: set[int] = set()  # Since the last backward pass.
        self._idle_backwards = 0
        attachment.on_detach(self.look_again)

    def look_again(self) -> None:
        self._remove_hook()
        self._strays = None

    def note_clip(self, parameters: list[Tensor]) -> None:
        self._clipped.update(map(id, parameters if self._strays else ()))

    def note_backward(self) -> None:
        attachment, accelerator = self._attachment, self._accelerator
        self._clipped.clear()
        if self._strays is None:
            held = set(map(id, parameters_of(accelerator._optimizers)))
            owned = (p for model in accelerator._models for p in model.parameters())
            self._strays = {id(p) for p in owned if p.requires_grad} - held
            if self._strays and accelerator.scaler is None:
                method = weakref.WeakMethod(self._before_step)
                hook = register_optimizer_step_pre_hook(lambda *a: (m := method()) and m(*a))
                self._remove_hook = weakref.finalize(self, hook.remove)
        if attachment.report is None and not accelerator._optimizers:
            self._idle_backwards += accelerator.sync_gradients
            if self._idle_backwards == _BACKWARDS_BEFORE_WARNING:
                attachment.warn_once(
                    "nothing has been clipped, since no optimizer went through "
                    "accelerator.prepare. Prepare it, or call accelerator.clip_grad_norm_"
                )

    def _before_step(self, optimizer: Any, args: Any, kwargs: Any) -> None:
        due = (self._strays or set()) - self._clipped
        parameters = [p for p in parameters_of([optimizer]) if id(p) in due]
        has_closure = any(map(callable, (*args[1:], kwargs.get("closure"))))
        if parameters and not has_closure:
            self._clip(parameters, math.inf, "norm", 2)

"""Notices a Lightning hook that clips by itself, before gradclip has seen the gradients."""

import inspect
from typing import Any

from torch import Tensor

from gradclip import Attachment
from gradclip.integrations._parameters import parameters_of

_CLIP_HOOK = "configure_gradient_clipping"
_HOOKS = ("training_step", "on_after_backward", "on_before_optimizer_step", _CLIP_HOOK)
_TORCH_CLIPS = {"clip_grad_norm_", "clip_grad_value_", "clip_grads_with_norm_"}


def overridden(obj: Any, hook: str) -> bool:
    home = getattr(getattr(obj, hook), "__module__", None) or ""
    return not home.endswith((".core.module", ".core.hooks", ".callbacks.callback"))


def _names_a_clip(hook: Any) -> bool:
    code = getattr(inspect.unwrap(hook), "__code__", None)
    return code is not None and not _TORCH_CLIPS.isdisjoint(code.co_names)


class OwnClip:
    """Warns if gradients are rewritten inside `configure_gradient_clipping`, or after the backward
    pass where a hook calls one of torch's clips. Other hooks may edit gradients freely."""

    def __init__(self, attachment: Attachment, trainer: Any) -> None:
        self._attachment = attachment
        self._trainer = trainer
        self._versions: list[tuple[Tensor, int]] = []
        module, plugin = trainer.lightning_module, trainer.precision_plugin
        hooks = ((each, hook) for each in (module, *trainer.callbacks) for hook in _HOOKS)
        self._suspect = next(
            (f"{type(o).__name__}.{h}" for o, h in hooks if _names_a_clip(getattr(o, h, None))), ""
        )
        self._after_backward = bool(self._suspect)
        if self._after_backward:
            attachment.wrap(plugin, "post_backward", self._note_before)
        elif overridden(module, _CLIP_HOOK):
            self._suspect = f"{type(module).__name__}.{_CLIP_HOOK}"
            attachment.wrap(plugin, "_clip_gradients", self._note_before)

    def note(self) -> None:
        """gradclip has written the gradients, and a hook may yet do so."""
        if self._after_backward:
            self._note_versions()

    def check(self) -> None:
        versions, self._versions = self._versions, []
        if any(gradient._version != version for gradient, version in versions):
            self._attachment.warn_once(
                f"{self._suspect} changes the gradients before gradclip sees them, so the norm "
                "that is logged and learned is the clipped one. Call self.clip_gradients there "
                "instead, or leave the clipping to the Trainer's limit or to rule="
            )

    def _note_versions(self) -> None:
        gradients = (p.grad for p in parameters_of(self._trainer.optimizers))
        self._versions = [(each, each._version) for each in gradients if each is not None]

    def _note_before(self, original: Any, *args: Any, **kwargs: Any) -> Any:
        self._note_versions()
        return original(*args, **kwargs)

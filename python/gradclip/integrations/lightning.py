"""The callback for `lightning.pytorch`."""

from lightning.pytorch import Callback

from gradclip.integrations._lightning.callback import Hooks

__all__ = ["GradClip"]


class GradClip(Hooks, Callback):  # type: ignore[misc]
    """Makes the Trainer clip through gradclip, as `gradclip.attach` does."""


install = GradClip.install

"""The callback for `pytorch_lightning`."""

from pytorch_lightning import Callback

from gradclip.integrations._lightning.callback import Hooks

__all__ = ["GradClip"]


class GradClip(Hooks, Callback):  # type: ignore[misc]
    """Makes the Trainer clip through gradclip, as `gradclip.attach` does."""


install = GradClip.install

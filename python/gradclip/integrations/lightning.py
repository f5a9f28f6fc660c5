"""The callback for the Trainer of `lightning.pytorch`."""

from lightning.pytorch import Callback

from gradclip.integrations._lightning.callback import Hooks

__all__ = ["GradClip"]


class GradClip(Hooks, Callback):  # type: ignore[misc]
    """Makes the Trainer clip through gradclip, as `gradclip.attach` does.

    The limit is the Trainer's ``gradient_clip_val``. A pickle or a deep copy of the callback holds
    its settings and the rule's state.

    Args:
        rule: A rule that replaces the limit, or text such as ``"zclip(max_norm=auto)"``.
        norm_type: The order of the norm for the Trainer's limit.
        eps: What is added to the norm before dividing the Trainer's limit by it.
        check_version: With False, a version of DeepSpeed that would be refused is tried.
        replace_clip: With True, a precision plugin's own clip is dropped, and not refused.
        groups: As for `gradclip.Clipper`. So are all the other arguments.

    Raises:
        TypeError: A setting has the wrong type.
        ValueError: A setting is wrong.

    Example:
        >>> import lightning.pytorch as pl
        >>> from gradclip.integrations.lightning import GradClip
        >>> class Module(pl.LightningModule):
        ...     def training_step(self, batch):
        ...         return self.layer(batch).sum()
        ...     def configure_optimizers(self):
        ...         return torch.optim.SGD(self.parameters())
        >>> module, callback = Module(), GradClip("norm(auto)")
        >>> module.layer = torch.nn.Linear(3, 1)
        >>> options = {"accelerator": "cpu", "max_steps": 1, "barebones": True}
        >>> trainer = pl.Trainer(gradient_clip_val=1.0, callbacks=[callback], **options)
        >>> trainer.fit(module, torch.utils.data.DataLoader([torch.ones(3)]))
        >>> callback.report.grad_norm, callback.report.limit
        (2.0, 1.0)
    """


install = GradClip.install

"""A callback for Transformers' Trainer, for tools that take callbacks and hide their Trainer."""

from typing import Any

from transformers import TrainerCallback

from gradclip import Attachment, Report
from gradclip._torch import frames
from gradclip.integrations._transformers import install

__all__ = ["GradClipCallback"]


class GradClipCallback(TrainerCallback):  # type: ignore[misc]
    """Makes the Trainer clip through gradclip while it trains, as `gradclip.attach` does.

    Args:
        rule: Replaces ``max_grad_norm``: a rule, or text such as ``"zclip(max_norm=auto)"``.
        **options: The other keywords of `gradclip.attach`.

    Raises:
        TypeError: A keyword is unknown.
        ValueError: A setting is wrong.
    """

    def __init__(self, rule: Any = None, **options: Any) -> None:
        self._attachment = Attachment(rule, **options)

    @property
    def report(self) -> Report | None:
        """The latest step's."""
        return self._attachment.report

    def on_train_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        """Attaches to the Trainer. Raises RuntimeError if that cannot be served."""
        attachment = self._attachment
        trainer, checkpoint = frames.running_transformers_trainer()
        attachment.detach()  # An earlier run may have ended in an exception.
        if trainer is not attachment.target or state.is_hyper_param_search:
            attachment.reset()
        attachment.target = trainer
        try:
            install(attachment, trainer)
            if checkpoint is not None:
                attachment.resume_from(checkpoint)
        except Exception:
            attachment.detach()
            raise

    def on_train_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        """Detaches. The rule's state is kept, in case the same Trainer trains again."""
        self._attachment.detach()

"""A callback for Transformers' Trainer, for tools that take callbacks and hide their Trainer."""

from typing import Any

from transformers import Trainer, TrainerCallback

from gradclip import Attachment, Report
from gradclip.integrations._callers import frames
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
        trainer, checkpoint = _running_trainer()
        attachment.detach()  # An earlier run may have ended in an exception.
        if trainer is not attachment.target or state.is_hyper_param_search:
            attachment.forget()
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


def _running_trainer() -> tuple[Any, str | None]:
    """The Trainer whose loop is calling, and the checkpoint that it has resumed from.

    A callback is given neither, and its own events come only after the Trainer has clipped.
    """
    for frame in frames():
        names = frame.f_locals
        if isinstance(names.get("self"), Trainer) and "resume_from_checkpoint" in names:
            return names["self"], names["resume_from_checkpoint"] or None
    raise RuntimeError("GradClipCallback works only inside Trainer.train; use gradclip.attach")

"""A callback for Transformers' Trainer, for tools that take callbacks and hide their Trainer."""

from typing import Any

from transformers import TrainerCallback, TrainerControl, TrainerState, TrainingArguments

from gradclip import Attachment, Report
from gradclip._torch import frames
from gradclip.integrations._transformers import install

__all__ = ["GradClipCallback"]


class GradClipCallback(TrainerCallback):  # type: ignore[misc]
    """Makes the Trainer clip through gradclip while it trains, as `gradclip.attach` does.

    A pickle or a deep copy of the callback holds its settings and the rule's state.

    Args:
        rule: A rule that replaces ``max_grad_norm``, or text such as ``"zclip(max_norm=auto)"``.
        **options: The other keywords of `gradclip.attach`.

    Raises:
        TypeError: A keyword is unknown.
        ValueError: A setting is wrong.

    Example:
        >>> import contextlib, io, tempfile
        >>> from transformers import Trainer, TrainingArguments
        >>> from gradclip.integrations.transformers import GradClipCallback
        >>> class Model(torch.nn.Linear):
        ...     def forward(self, x):
        ...         return {"loss": super().forward(x).sum()}
        >>> callback = GradClipCallback("norm(auto)")
        >>> with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
        ...     args = TrainingArguments(folder, max_steps=1, use_cpu=True, disable_tqdm=True)
        ...     data = [{"x": torch.ones(3)}]
        ...     _ = Trainer(Model(3, 1), args, train_dataset=data, callbacks=[callback]).train()
        >>> callback.report.grad_norm, callback.report.limit
        (2.0, 1.0)
    """

    def __init__(self, rule: Any = None, **options: Any) -> None:
        self._attachment = Attachment(rule, **options)

    @property
    def report(self) -> Report | None:
        """The latest step's report, or None before the first step."""
        return self._attachment.report

    def on_train_begin(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: object
    ) -> None:
        """Attaches to the Trainer, which calls this method.

        Raises:
            RuntimeError: gradclip cannot serve this Trainer, or no Trainer is training.
        """
        attachment = self._attachment
        trainer, checkpoint = frames.running_transformers_trainer()
        attachment.detach()  # An earlier run may have ended in an exception.
        has_other_trainer = attachment.target is not None and attachment.target is not trainer
        if has_other_trainer or state.is_hyper_param_search:
            attachment.reset()
        attachment.release()
        attachment.target = trainer
        try:
            install(attachment, trainer)
            if checkpoint is not None:
                attachment.resume_from(checkpoint)
        except Exception:
            attachment.detach()
            raise

    def on_train_end(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: object
    ) -> None:
        """Detaches from the Trainer. The rule's state is kept for the same model."""
        self._attachment.detach()
        self._attachment.release()

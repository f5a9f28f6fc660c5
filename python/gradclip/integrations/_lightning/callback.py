"""The callback for Lightning's Trainer, under either of its package names."""

import functools
from collections.abc import Callable, Mapping
from typing import Any, Literal

import torch

from gradclip import Attachment, Report, Rule
from gradclip.integrations._lightning.fit import Fit, check_trainer, is_deepspeed


class Hooks:
    """The callback, without its base class."""

    state_key = "GradClip"

    def __init__(
        self,
        rule: Rule | list[Rule] | str | dict[str, Any] | list[Any] | None = None,
        norm_type: float | Literal["inf", "-inf"] | None = None,
        eps: float | None = None,
        groups: list[dict[str, Any]] | None = None,
        scope: Literal["global", "local"] = "global",
        error_if_nonfinite: bool = False,
        max_skips: int | None = 100,
        per_parameter: bool = False,
        log: str | None = None,
        layers: int | Literal["auto"] | list[str] | None = None,
        check_replicas: int | None = None,
        strict: bool = True,
        trace: bool | Callable[[Any], Mapping[str, Any]] = False,
        save_inputs: str | None = None,
        max_saved_inputs: int = 10,
        check_version: bool = True,
        replace_clip: bool = False,
    ) -> None:
        """Clips with the Trainer's gradient_clip_val and gradient_clip_algorithm, or with `rule`.

        The arguments and errors are those of `gradclip.attach`.
        """
        self._attachment = Attachment(
            rule,
            norm_type,
            eps,
            groups=groups or (),
            scope=scope,
            error_if_nonfinite=error_if_nonfinite,
            max_skips=max_skips,
            per_parameter=per_parameter,
            log=log,
            layers=layers,
            check_replicas=check_replicas,
            strict=strict,
            trace=trace,
            save_inputs=save_inputs,
            max_saved_inputs=max_saved_inputs,
            check_version=check_version,
            replace_clip=replace_clip,
        )
        self._undo_fit: Callable[[], None] | None = None
        self._algorithm: Any = None
        self._fit: Fit | None = None
        self._logged: dict[str | None, list[str]] = {}  # Each optimizer's latest metrics.

    @property
    def report(self) -> Report | None:
        """The latest step's."""
        return self._attachment.report

    @classmethod
    def install(cls, attachment: Attachment, trainer: Any) -> None:
        check_trainer(attachment, trainer)
        attachment.claim(trainer)
        callback = cls()
        callback._attachment = attachment
        trainer.callbacks = [callback, *(c for c in trainer.callbacks if not isinstance(c, Hooks))]
        attachment.on_detach(functools.partial(_remove, trainer, callback))

    def setup(self, trainer: Any, pl_module: Any, stage: str) -> None:
        """Hooks go in only now, so that a Trainer can be pickled for its worker processes."""
        if stage != "fit":
            return
        if sum(isinstance(callback, Hooks) for callback in trainer.callbacks) > 1:
            raise RuntimeError("this Trainer has more than one GradClip callback")
        self._unhook()
        self._undo_fit = self._attachment.undo_point()
        check_trainer(self._attachment, trainer)
        self._algorithm = trainer.gradient_clip_algorithm
        if is_deepspeed(trainer):  # Its strategy would refuse to clip by value.
            self._attachment.set(trainer, "gradient_clip_algorithm", None)

    def on_fit_start(self, trainer: Any, pl_module: Any) -> None:
        trainer.gradient_clip_algorithm = self._algorithm
        self._fit = Fit(self._attachment, trainer)

    def on_train_batch_start(
        self, trainer: Any, pl_module: Any, batch: Any, batch_idx: int
    ) -> None:
        if self._fit is not None:
            self._fit.start_batch()
            self._fit.note(batch, epoch=trainer.current_epoch, batch_idx=batch_idx)

    def on_train_batch_end(self, trainer: Any, *args: Any, **kwargs: Any) -> None:
        """Logs past `self.log`, which would repeat the last finite norm for a skipped step."""
        metrics: dict[str, torch.Tensor] = {}
        stale: list[str] = []
        is_logged = trainer._logger_connector.should_update_logs or trainer.is_last_batch
        for name, report in self._fit.take_reports().items() if self._fit else ():
            if report.ready or is_logged:
                new = {_label(key, name): torch.tensor(x) for key, x in report.metrics().items()}
            else:  # The others would make the host wait.
                new = {_label("grad_norm", name): report.norm}
            stale += self._logged.get(name, ())
            self._logged[name] = list(new)
            metrics.update(new)
        for known in (trainer.callback_metrics, trainer.logged_metrics) if metrics else ():
            for label in stale:
                known.pop(label, None)
            known.update(metrics)
        if metrics and trainer._logger_connector.should_update_logs:
            trainer._logger_connector.log_metrics(metrics)

    def teardown(self, trainer: Any, pl_module: Any, stage: str) -> None:
        self._unhook()

    def on_exception(self, trainer: Any, pl_module: Any, exception: BaseException) -> None:
        self._unhook()

    def _unhook(self) -> None:
        if self._undo_fit is not None:
            self._undo_fit()
            self._attachment.reset(keep_state=True)
            self._undo_fit = self._fit = None

    def state_dict(self) -> dict[str, Any]:
        return dict(self._attachment.state_dict())

    def on_load_checkpoint(
        self, trainer: Any, pl_module: Any, checkpoint: Mapping[str, Any]
    ) -> None:
        if trainer.state.fn == "fit":
            self._attachment.resume(checkpoint["callbacks"].get(self.state_key))


def _label(metric: str, optimizer: str | None) -> str:
    if metric == "grad_norm":
        return f"grad_norm/{optimizer}" if optimizer else metric
    return f"gradclip/{optimizer}/{metric}" if optimizer else f"gradclip/{metric}"


def _remove(trainer: Any, callback: Hooks) -> None:
    trainer.callbacks = [each for each in trainer.callbacks if each is not callback]

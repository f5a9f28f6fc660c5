"""The callback for Lightning's Trainer, under either of Lightning's package names."""

import functools
from collections.abc import Callable, Mapping
from typing import Any, Literal

import torch
from torch import Tensor

from gradclip import Attachment, Report, Rule
from gradclip.integrations._lightning.fit import Fit, check_trainer, is_deepspeed
from gradclip.integrations._lightning.protocols import Module, Trainer

# What the callback knows about the fit that is running. A pickle leaves it out.
_FIT_ATTRIBUTES = ("_undo_fit", "_algorithm", "_fit", "_logged")


class Hooks:
    """The `GradClip` callback, without the base class that differs between the packages."""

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
        sketch: int | None = None,
    ) -> None:
        """Clips with the Trainer's gradient_clip_val and gradient_clip_algorithm, or with `rule`.

        The arguments are spelt out so that LightningCLI can read them from a config file.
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
            sketch=sketch,
            check_version=check_version,
            replace_clip=replace_clip,
        )
        self._forget_fit()

    def _forget_fit(self) -> None:
        self._undo_fit: Callable[[], None] | None = None
        self._algorithm: str | None = None
        self._fit: Fit | None = None
        self._logged: dict[str | None, list[str]] = {}  # Each optimizer's latest metrics.

    @property
    def report(self) -> Report | None:
        """The latest step's report, or None before the first step."""
        return self._attachment.report

    @classmethod
    def install(cls, attachment: Attachment, trainer: Trainer) -> None:
        """Attaches to a Trainer, by putting a callback with this attachment first in its list."""
        check_trainer(attachment, trainer)
        attachment.claim(trainer)
        callback = cls()
        callback._attachment = attachment
        others = [each for each in trainer.callbacks if not isinstance(each, Hooks)]
        trainer.callbacks = [callback, *others]
        attachment.on_detach(functools.partial(_remove, trainer, callback))

    # The hooks go in only for a fit, so that a Trainer can be pickled for its worker processes.

    def setup(self, trainer: Trainer, pl_module: Module, stage: str) -> None:
        if stage != "fit":
            return
        if sum(isinstance(callback, Hooks) for callback in trainer.callbacks) > 1:
            raise RuntimeError("This Trainer has more than one GradClip callback. Keep only one.")
        self._end_fit()
        self._undo_fit = self._attachment.undo_point()
        check_trainer(self._attachment, trainer)
        self._algorithm = trainer.gradient_clip_algorithm
        if is_deepspeed(trainer):  # Its strategy would refuse to clip by value while it sets up.
            self._attachment.set(trainer, "gradient_clip_algorithm", None)

    def on_fit_start(self, trainer: Trainer, pl_module: Module) -> None:
        trainer.gradient_clip_algorithm = self._algorithm
        self._fit = Fit(self._attachment, trainer)

    def teardown(self, trainer: Trainer, pl_module: Module, stage: str) -> None:
        self._end_fit()

    def on_exception(self, trainer: Trainer, pl_module: Module, exception: BaseException) -> None:
        self._end_fit()

    def _end_fit(self) -> None:
        if self._undo_fit is not None:
            self._undo_fit()
            self._attachment.release()
            self._undo_fit = self._fit = None

    # Each batch.

    def on_train_batch_start(
        self, trainer: Trainer, pl_module: Module, batch: object, batch_idx: int
    ) -> None:
        if self._fit is not None:
            self._fit.start_batch()
            self._fit.note(batch, epoch=trainer.current_epoch, batch_idx=batch_idx)

    def on_train_batch_end(self, trainer: Trainer, *args: object, **kwargs: object) -> None:
        """Logs the batch's reports. `self.log` would repeat the last norm for a skipped step."""
        reports = {} if self._fit is None else self._fit.take_reports()
        if not reports:
            return
        connector = trainer._logger_connector
        is_logged = connector.should_update_logs or trainer.is_last_batch
        metrics: dict[str, Tensor] = {}
        stale_labels: list[str] = []
        for name, report in reports.items():
            own_metrics = _metrics_of(report, name, may_wait=is_logged)
            stale_labels += self._logged.get(name, ())
            self._logged[name] = list(own_metrics)
            metrics.update(own_metrics)
        for known in (trainer.callback_metrics, trainer.logged_metrics):
            for label in stale_labels:
                known.pop(label, None)
            known.update(metrics)
        if connector.should_update_logs:
            connector.log_metrics(metrics)

    # Checkpoints and pickles.

    def state_dict(self) -> dict[str, Any]:
        """Returns the rule's state, which Lightning puts into its checkpoints."""
        return dict(self._attachment.state_dict())

    def on_load_checkpoint(
        self, trainer: Trainer, pl_module: Module, checkpoint: Mapping[str, Any]
    ) -> None:
        if trainer.state.fn == "fit":
            self._attachment.resume(checkpoint["callbacks"].get(self.state_key))

    def __getstate__(self) -> dict[str, object]:
        """Returns the attachment, whose own pickle has the version, and a subclass's attributes."""
        return {name: value for name, value in vars(self).items() if name not in _FIT_ATTRIBUTES}

    def __setstate__(self, state: dict[str, object]) -> None:
        vars(self).update(state)
        self._forget_fit()


def _metrics_of(report: Report, optimizer: str | None, *, may_wait: bool) -> dict[str, Tensor]:
    if not report.ready and not may_wait:  # Reading any other metric would make the host wait.
        return {_label("grad_norm", optimizer): report.norm}
    return {_label(key, optimizer): torch.tensor(value) for key, value in report.metrics().items()}


def _label(metric: str, optimizer: str | None) -> str:
    if metric == "grad_norm":
        return f"grad_norm/{optimizer}" if optimizer else metric
    return f"gradclip/{optimizer}/{metric}" if optimizer else f"gradclip/{metric}"


def _remove(trainer: Trainer, callback: Hooks) -> None:
    """Takes the callback out of the Trainer's list. Trainers pickled by release 0.2 name this."""
    trainer.callbacks = [each for each in trainer.callbacks if each is not callback]

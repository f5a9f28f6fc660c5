"""Lightning's Trainer, under either of its package names. The precision plugin clips and steps."""

import functools
from collections.abc import Mapping
from typing import Any, Literal

import torch

from gradclip._clipper.clipper import Clipper
from gradclip._clipper.loss_scale import LossScale, parameters_of
from gradclip._clipper.report import Report
from gradclip._rules import Rule
from gradclip.integrations._deepspeed import EngineHooks
from gradclip.integrations._handle import Attachment

# The classes whose optimizer_step is known, and can be replaced.
PLUGINS = ("Precision", "MixedPrecision", "FSDPPrecision", "DeepSpeedPrecision")


def check_plugin(plugin: Any) -> None:
    if type(plugin).optimizer_step.__qualname__.partition(".")[0] not in PLUGINS:
        raise RuntimeError(
            f"gradclip does not know how {type(plugin).__name__} steps; use a Clipper"
        )


class Hooks:
    """The callback, without its base class."""

    state_key = "GradClip"

    def __init__(
        self,
        rule: Rule | list[Rule] | None = None,
        norm_type: float | Literal["inf", "-inf"] | None = None,
        eps: float | None = None,
        groups: list[dict[str, Any]] | None = None,
        scope: Literal["global", "local"] = "global",
        error_if_nonfinite: bool = False,
        max_skips: int | None = 100,
        per_parameter: bool = False,
        log: str | None = None,
    ) -> None:
        """Clips with the Trainer's gradient_clip_val and gradient_clip_algorithm, or with `rule`.

        The arguments are those of `gradclip.attach`.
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
        )
        self._lasting: int | None = None  # The patches that outlast a fit.
        self._algorithm: Any = None
        self._logged: Report | None = None

    @property
    def report(self) -> Report | None:
        return self._attachment.report

    @classmethod
    def install(cls, attachment: Attachment, trainer: Any) -> None:
        check_plugin(trainer.precision_plugin)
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
        check_plugin(trainer.precision_plugin)
        self._unhook()
        self._lasting = len(self._attachment._undo)
        self._algorithm = trainer.gradient_clip_algorithm
        if _is_deepspeed(trainer):  # Its strategy would refuse to clip by value.
            trainer.gradient_clip_algorithm = None

    def on_fit_start(self, trainer: Any, pl_module: Any) -> None:
        attachment, plugin = self._attachment, trainer.precision_plugin
        trainer.gradient_clip_algorithm = self._algorithm
        if _is_deepspeed(trainer):
            engine = EngineHooks(attachment, trainer.strategy.model)
            engine.ask(trainer.gradient_clip_val, self._algorithm)
            attachment.wrap(
                plugin, "clip_gradients", lambda _, optimizer, *settings: engine.ask(*settings)
            )
            return
        attachment.require(plugin, "_after_closure")
        attachment.wrap(plugin, "clip_gradients", functools.partial(self._clip, trainer))
        attachment.wrap(plugin, "optimizer_step", functools.partial(self._step, trainer))

    def _clipper(self, trainer: Any, optimizer: Any, *settings: Any) -> Clipper:
        source = self._attachment.source(trainer.strategy.model, only=parameters_of([optimizer]))
        return self._attachment.clipper(str(trainer.optimizers.index(optimizer)), source, *settings)

    def _clip(
        self,
        trainer: Any,
        _: Any,
        optimizer: Any,
        clip_val: float = 0.0,
        gradient_clip_algorithm: Any = "norm",
    ) -> None:
        optimizer = optimizer if optimizer in trainer.optimizers else optimizer.optimizer
        clipper = self._clipper(trainer, optimizer, clip_val, gradient_clip_algorithm)
        scaler = getattr(trainer.precision_plugin, "scaler", None)
        self._attachment.report = clipper.clip(optimizer, scaler=scaler)

    def _step(
        self, trainer: Any, _: Any, optimizer: Any, model: Any, closure: Any, **kwargs: Any
    ) -> Any:
        plugin = trainer.precision_plugin
        scaler: Any = getattr(plugin, "scaler", None)

        def evaluate() -> Any:
            result = closure()
            if LossScale(scaler, [optimizer]).outstanding and scaler._scale is not None:
                scaler.unscale_(
                    optimizer
                )  # on_before_optimizer_step is promised unscaled gradients.
            plugin._after_closure(model, optimizer)
            return result

        report = self._attachment.report = self._clipper(trainer, optimizer)._step(
            [optimizer], scaler, evaluate, lambda each, **given: each.step(**given, **kwargs)
        )
        return report.loss

    def on_train_batch_end(self, trainer: Any, *args: Any, **kwargs: Any) -> None:
        """Logs past `self.log`, which would repeat the last finite norm for a skipped step."""
        if self.report is None or self.report is self._logged:
            return
        self._logged = self.report
        metrics = {
            name if name == "grad_norm" else f"gradclip/{name}": torch.tensor(value)
            for name, value in self.report.metrics().items()
        }
        for known in (trainer.callback_metrics, trainer.logged_metrics):
            known.pop("grad_norm", None)
            known.update(metrics)
        if trainer._logger_connector.should_update_logs:
            trainer._logger_connector.log_metrics(metrics)

    def teardown(self, trainer: Any, pl_module: Any, stage: str) -> None:
        self._unhook()

    def _unhook(self) -> None:
        if self._lasting is not None:
            self._attachment.undo_to(self._lasting)
            self._attachment.put_away()
            self._lasting = None

    def state_dict(self) -> dict[str, Any]:
        return self._attachment.state_dict()

    def on_load_checkpoint(
        self, trainer: Any, pl_module: Any, checkpoint: Mapping[str, Any]
    ) -> None:
        if trainer.state.fn == "fit":
            self._attachment.resume(checkpoint["callbacks"].get(self.state_key))


def _is_deepspeed(trainer: Any) -> bool:
    return any(kind.__name__ == "DeepSpeedStrategy" for kind in type(trainer.strategy).__mro__)


def _remove(trainer: Any, callback: Hooks) -> None:
    trainer.callbacks = [each for each in trainer.callbacks if each is not callback]

"""The hooks of one `Trainer.fit`. Lightning clips and steps through its precision plugin."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.optim import LBFGS, Optimizer

from gradclip import Attachment, Report
from gradclip._torch.batch_norm import remember_statistics
from gradclip._torch.scaler import stage_of
from gradclip.integrations._deepspeed.engine import EngineHooks
from gradclip.integrations._driver import ClipArguments, Closure, StepMethod
from gradclip.integrations._lightning.plugin import (
    PACKAGES,
    Identity,
    PluginHooks,
    check_plugin,
    is_lightnings,
)
from gradclip.integrations._lightning.protocols import Module, Trainer

_MODULE_CLIPS = ("configure_gradient_clipping", "clip_gradients")
_PLUGIN_CLIPS = ("clip_gradients", "clip_grad_by_norm", "clip_grad_by_value", "optimizer_step")


def check_trainer(attachment: Attachment, trainer: Trainer) -> None:
    """Raises RuntimeError if the Trainer's plugin clips or steps in a way of its own."""
    check_plugin(trainer.precision_plugin)
    attachment.require_stock_clip(PACKAGES, trainer.precision_plugin, *_PLUGIN_CLIPS)


def is_deepspeed(trainer: Trainer) -> bool:
    return is_lightnings(trainer.strategy, "DeepSpeedStrategy")


def _logged_step(trainer: Trainer) -> int:
    """Returns the step number of Lightning's loggers. `global_step` counts each optimizer apart."""
    return int(trainer.fit_loop.epoch_loop._batches_that_stepped)


def _is_overridden(obj: object, hook: str) -> bool:
    module = getattr(getattr(obj, hook), "__module__", None) or ""
    return not module.endswith((".core.module", ".core.hooks", ".callbacks.callback"))


class Fit(PluginHooks):
    """Hooks the Trainer's precision plugin, once the model and the optimizers have been set up."""

    def __init__(self, attachment: Attachment, trainer: Trainer) -> None:
        super().__init__(attachment, trainer.precision_plugin)
        self._trainer = trainer
        self._engine: EngineHooks | None = None
        # These two describe the call that is running, to the calls that Lightning makes inside it.
        self._is_dropping_batch = False
        self._may_defer_clip = False
        remember_statistics([trainer.lightning_module])

        plugin = self._plugin
        attachment.wrap(plugin, "pre_backward", self._pre_backward)
        if is_deepspeed(trainer):
            engine = self._engine = EngineHooks(attachment, trainer.strategy.model, loss=self._loss)
            engine.ask(trainer.gradient_clip_val, trainer.gradient_clip_algorithm)
            attachment.wrap(
                plugin, "clip_gradients", lambda _, optimizer, *settings: engine.ask(*settings)
            )
            return
        attachment.require(plugin, "_after_closure")
        attachment.wrap(plugin, "clip_gradients", self._clip_gradients)
        attachment.wrap(plugin, "optimizer_step", self._optimizer_step)
        attachment.wrap(plugin, "_clip_gradients", self._automatic_clip)
        module = trainer.lightning_module
        self._module_clips = any(_is_overridden(module, hook) for hook in _MODULE_CLIPS)
        self._hooks_read_gradients = self._module_clips or any(
            _is_overridden(each, "on_before_optimizer_step")
            for each in (module, *trainer.callbacks)
        )

    def start_batch(self) -> None:
        """Watches the Trainer's optimizers, which may have been replaced since the last batch."""
        if self._engine is None:
            for optimizer in self._trainer.optimizers:
                self._watch(optimizer)

    def take_reports(self) -> dict[str | None, Report]:
        """Returns the reports since the last call, by the optimizer's name if there are several."""
        if self._engine is not None:
            report = self._engine.take_report()
            return {} if report is None else {None: report}
        reports = {}
        for optimizer, report in self._reports.items():
            if optimizer in self._trainer.optimizers:
                reports[self._name_of(optimizer)] = report
        self._reports.clear()
        return reports

    def _name_of(self, optimizer: Optimizer) -> str | None:
        optimizers = self._trainer.optimizers
        if len(optimizers) == 1:
            return None
        return f"optimizer_{optimizers.index(optimizer)}"

    def _identify(self, optimizer: Optimizer) -> Identity:
        trainer = self._trainer
        if optimizer not in trainer.optimizers:
            raise ValueError(
                f"This {type(optimizer).__name__} is not one of the Trainer's optimizers. Return "
                "it from configure_optimizers, or clip it with a Clipper of your own."
            )
        self._loss.fields["trainer_step"] = _logged_step(trainer)
        key = str(trainer.optimizers.index(optimizer))
        return Identity(key, self._name_of(optimizer), trainer.strategy.model)

    def _pre_backward(
        self, original: Callable[[Tensor, Module], Tensor], tensor: Tensor, module: Module
    ) -> Tensor:
        self._before_backward(tensor)
        self._loss.fields["trainer_step"] = _logged_step(self._trainer)
        return original(tensor, module)

    # Clipping.

    def _automatic_clip(
        self,
        original: Callable[..., None],
        model: Module,
        optimizer: Optimizer,
        *args: object,
        **kwargs: object,
    ) -> None:
        """Runs the Trainer's own clip, which is the last thing before the step."""
        self._may_defer_clip = not self._module_clips and self._evaluates_first(optimizer)
        try:
            original(model, optimizer, *args, **kwargs)
        finally:
            self._may_defer_clip = False

    def _evaluates_first(self, optimizer: Optimizer) -> bool:
        """Returns whether the closure is evaluated exactly once, before the weights move."""
        if isinstance(optimizer, LBFGS):
            return False
        return type(optimizer).__module__.startswith("torch.optim.") or self._has_scaler()

    def _has_scaler(self) -> bool:
        """Returns whether the plugin has a scaler. Lightning treats a disabled scaler alike."""
        return getattr(self._plugin, "scaler", None) is not None

    def _clip_gradients(
        self,
        _: object,
        optimizer: Optimizer,
        clip_val: float = 0.0,
        gradient_clip_algorithm: object = "norm",
    ) -> None:
        if self._is_dropping_batch:
            return
        settings = ClipArguments(limit=clip_val, algorithm=gradient_clip_algorithm)
        if self._may_defer_clip:
            self._driver.defer_clip_to_step(settings)
            return
        if is_lightnings(optimizer, "LightningOptimizer"):
            optimizer = optimizer.optimizer  # type: ignore[attr-defined]
        self._clip(optimizer, settings)

    # Stepping.

    def _optimizer_step(
        self,
        original: StepMethod,
        optimizer: Optimizer,
        model: Module,
        closure: Closure,
        **kwargs: object,
    ) -> object:
        if not model.automatic_optimization:
            self._loss.close()
        if not self._has_scaler():
            return self._step_without_scaler(optimizer, model, closure, kwargs)
        if isinstance(optimizer, LBFGS):  # Lightning raises its own error for this.
            return original(optimizer, model=model, closure=closure, **kwargs)
        return self._step_under_scaler(optimizer, model, closure, kwargs)

    def _step_without_scaler(
        self, optimizer: Optimizer, model: Module, closure: Closure, kwargs: dict[str, object]
    ) -> object:
        def evaluate() -> object:
            loss = closure()
            if self._xla is not None:
                if loss is None and model.automatic_optimization:
                    raise RuntimeError("On XLA, Lightning needs training_step to return a loss.")
                self._xla.average(optimizer)
            self._plugin._after_closure(model, optimizer)
            return loss

        if self._evaluates_first(optimizer):
            with torch.enable_grad():
                loss = evaluate()
            result = self._step(optimizer, optimizer.step, lambda: loss, **kwargs)
        else:
            result = self._step(optimizer, optimizer.step, evaluate, **kwargs)
        if self._xla is not None:
            self._xla.end_step()
        return result.output

    def _step_under_scaler(
        self, optimizer: Optimizer, model: Module, closure: Closure, kwargs: dict[str, object]
    ) -> object:
        """Under a scaler, Lightning evaluates the closure itself, and the optimizer gets none."""
        if closure() is None and model.automatic_optimization:
            # Without a loss, Lightning runs its hooks, but takes no step.
            self._loss.close()
            self._is_dropping_batch = True
            try:
                self._plugin._after_closure(model, optimizer)
            finally:
                self._is_dropping_batch = False
            return None
        scaler = self._scaler()
        # Lightning promises its hooks unscaled gradients. Without hooks, the clip unscales them.
        if self._hooks_read_gradients and scaler and stage_of(scaler, optimizer) == "READY":
            scaler.unscale_(optimizer)
        self._plugin._after_closure(model, optimizer)
        return self._step(optimizer, optimizer.step, None, **kwargs).output

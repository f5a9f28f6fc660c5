"""The hooks of one `Trainer.fit`. The precision plugin clips and steps."""

from typing import Any

import torch

from gradclip import Attachment
from gradclip.integrations._deepspeed.engine import EngineHooks
from gradclip.integrations._lightning.steps import PACKAGES, Steps, check_plugin, is_lightnings


def check_trainer(attachment: Attachment, trainer: Any) -> None:
    plugin = trainer.precision_plugin
    check_plugin(plugin)
    clips = ("clip_gradients", "clip_grad_by_norm", "clip_grad_by_value", "optimizer_step")
    attachment.require_stock_clip(PACKAGES, plugin, *clips)


def is_deepspeed(trainer: Any) -> bool:
    return is_lightnings(trainer.strategy, "DeepSpeedStrategy")


def _is_overridden(obj: Any, hook: str) -> bool:
    home = getattr(getattr(obj, hook), "__module__", None) or ""
    return not home.endswith((".core.module", ".core.hooks", ".callbacks.callback"))


class Fit(Steps):
    def __init__(self, attachment: Attachment, trainer: Any) -> None:
        super().__init__(attachment, trainer.precision_plugin)
        self._trainer = trainer
        self._dropping = False
        self._step_follows = False  # Nothing of the user's runs between the clip and the step.
        self._engine: EngineHooks | None = None
        attachment.wrap(self.plugin, "pre_backward", self._pre_backward)
        if is_deepspeed(trainer):
            engine = self._engine = EngineHooks(attachment, trainer.strategy.model, loss=self.loss)
            engine.ask(trainer.gradient_clip_val, trainer.gradient_clip_algorithm)
            attachment.wrap(self.plugin, "clip_gradients", lambda _, o, *asked: engine.ask(*asked))
            return
        attachment.require(self.plugin, "_after_closure")
        attachment.wrap(self.plugin, "clip_gradients", self._clip_gradients)
        attachment.wrap(self.plugin, "optimizer_step", self._optimizer_step)
        attachment.wrap(self.plugin, "_clip_gradients", self._automatic_clip)
        module = trainer.lightning_module
        self._module_clips = any(
            _is_overridden(module, hook)
            for hook in ("configure_gradient_clipping", "clip_gradients")
        )
        self._hooks_read_gradients = self._module_clips or any(
            _is_overridden(each, "on_before_optimizer_step")
            for each in (module, *trainer.callbacks)
        )

    def start_batch(self) -> None:
        """The optimizers may have been replaced since the last."""
        for optimizer in self._trainer.optimizers if self._engine is None else ():
            self.watch(optimizer)

    def take_reports(self) -> dict[str | None, Any]:
        """Those made since the last call, by the optimizer's name if there are several."""
        if self._engine is not None and (report := self._engine.take_report()) is not None:
            self.reports[None] = report
        reports, self.reports = self.reports, {}
        return reports

    def locate(self, optimizer: Any) -> tuple[str, str | None, Any]:
        optimizers = self._trainer.optimizers
        if optimizer not in optimizers:
            raise ValueError(
                f"this {type(optimizer).__name__} is not one of the Trainer's optimizers; return "
                "it from configure_optimizers, or clip it with a Clipper of your own"
            )
        self.loss.fields["trainer_step"] = self._trainer.global_step
        key = str(optimizers.index(optimizer))
        name = f"optimizer_{key}" if len(optimizers) > 1 else None
        return key, name, self._trainer.strategy.model

    def _pre_backward(self, original: Any, tensor: Any, module: Any) -> Any:
        self.before_backward(tensor)
        self.loss.fields["trainer_step"] = self._trainer.global_step
        return original(tensor, module)

    def _automatic_clip(
        self, original: Any, model: Any, optimizer: Any, *args: Any, **kwargs: Any
    ) -> None:
        """The Trainer's own call, which is the last thing before the step."""
        self._step_follows = not self._module_clips and self._evaluates_first(optimizer)
        try:
            original(model, optimizer, *args, **kwargs)
        finally:
            self._step_follows = False

    def _evaluates_first(self, optimizer: Any) -> bool:
        """Whether the closure is evaluated once, before the step. torch's optimizers begin so."""
        if isinstance(optimizer, torch.optim.LBFGS):
            return False
        is_torchs = type(optimizer).__module__.startswith("torch.optim.")
        return is_torchs or getattr(self.plugin, "scaler", None) is not None

    def _clip_gradients(
        self, _: Any, optimizer: Any, clip_val: float = 0.0, gradient_clip_algorithm: Any = "norm"
    ) -> None:
        if self._dropping:
            return
        keywords = {"limit": clip_val, "algorithm": gradient_clip_algorithm}
        if self._step_follows:
            self.put_off = keywords  # So the gradients are read only once.
            return
        if is_lightnings(optimizer, "LightningOptimizer"):
            optimizer = optimizer.optimizer
        self.xla.average(optimizer)
        self.clip(optimizer, **keywords)

    def _optimizer_step(
        self, original: Any, optimizer: Any, model: Any, closure: Any, **kwargs: Any
    ) -> Any:
        def evaluate() -> Any:
            result = closure()
            if result is None and self.xla.enabled and model.automatic_optimization:
                raise RuntimeError("on XLA, Lightning needs training_step to return a loss")
            self.xla.average(optimizer)
            self.plugin._after_closure(model, optimizer)
            return result

        if not model.automatic_optimization:
            self.loss.close()
        if getattr(self.plugin, "scaler", None) is None:
            if self._evaluates_first(optimizer):
                loss = torch.enable_grad()(evaluate)()
                output = self.step(optimizer, optimizer.step, lambda: loss, **kwargs)
            else:
                output = self.step(optimizer, optimizer.step, evaluate, **kwargs)
            self.xla.end_step()
            return output
        if isinstance(optimizer, torch.optim.LBFGS):
            return original(optimizer, model=model, closure=closure, **kwargs)  # It refuses.
        # Under a scaler, Lightning evaluates the closure itself. With no loss it takes no step, and
        # drops what has been accumulated.
        if closure() is None and model.automatic_optimization:
            self.loss.close()
            self._dropping = True
            try:
                return self.plugin._after_closure(model, optimizer)
            finally:
                self._dropping = False
        if self._hooks_read_gradients and self.is_scaled(optimizer):
            self.scaler.unscale_(optimizer)  # Hooks are promised that. Otherwise the clip does it.
        self.plugin._after_closure(model, optimizer)
        return self.step(optimizer, optimizer.step, **kwargs)

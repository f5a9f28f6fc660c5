"""What the Trainer and Fabric share: a precision plugin, and one Clipper for each optimizer."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

from torch import Tensor
from torch.amp import GradScaler
from torch.optim import Optimizer

from gradclip import Attachment, Report
from gradclip._torch.optimizers import parameters_of
from gradclip._torch.scaler import is_stepped_by_scaler
from gradclip.integrations._driver import ClipArguments, Closure, StepDriver, StepMethod, StepResult
from gradclip.integrations._lightning.protocols import Precision
from gradclip.integrations._loss_scale import ScalerUpdates
from gradclip.integrations._losses import StepLoss
from gradclip.integrations._objects import is_a
from gradclip.integrations._xla import XlaSteps

PACKAGES = ("lightning", "lightning_fabric", "pytorch_lightning")
# The classes whose `optimizer_step` is known, and can be replaced.
_PLUGINS = ("Precision", "MixedPrecision", "FSDPPrecision", "DeepSpeedPrecision", "XLAPrecision")


def is_lightnings(obj: object, class_name: str) -> bool:
    """Returns whether the object is of that class, under any of Lightning's package names."""
    return any(is_a(obj, package, class_name) for package in PACKAGES)


def check_plugin(plugin: Precision) -> None:
    """Raises RuntimeError for a plugin that steps the optimizer in a way of its own."""
    if type(plugin).optimizer_step.__qualname__.partition(".")[0] not in _PLUGINS:
        raise RuntimeError(
            f"gradclip does not know how {type(plugin).__name__} steps. Use a Clipper."
        )


class Identity(NamedTuple):
    """An optimizer's key in checkpoints, its name in logs, and its model."""

    key: str
    name: str | None
    model: object


class PluginHooks(ABC):
    """Feeds a `StepDriver` with Lightning's optimizers, its scaler and its losses."""

    def __init__(self, attachment: Attachment, plugin: Precision) -> None:
        self._attachment = attachment
        self._plugin = plugin
        self._driver = StepDriver(attachment, self._arguments_for)
        self._loss = StepLoss()
        self._xla = XlaSteps() if is_lightnings(plugin, "XLAPrecision") else None
        self._optimizers: list[Optimizer] = []  # They all share the plugin's scaler.
        self._scaler_updates = ScalerUpdates()
        self._reports: dict[Optimizer, Report] = {}  # Each optimizer's latest.

    @abstractmethod
    def _identify(self, optimizer: Optimizer) -> Identity: ...

    def _scaler(self) -> GradScaler | None:
        """Returns the plugin's scaler, if it has one that is enabled."""
        scaler: GradScaler | None = getattr(self._plugin, "scaler", None)
        if scaler is not None and scaler.is_enabled():
            return scaler
        return None

    def _arguments_for(self, optimizer: Optimizer) -> ClipArguments:
        key, name, model = self._identify(optimizer)
        return {
            "key": key,
            "default_model": model,
            "optimizer": optimizer,
            "layout_keywords": {"name": name},
            "scaler": self._scaler(),
            "parameters": parameters_of([optimizer]),
            "fields": self._loss.fields,
        }

    def _watch(self, optimizer: Optimizer) -> None:
        if optimizer not in self._optimizers:
            self._optimizers.append(optimizer)
        if self._attachment.holder(optimizer) is None:
            self._driver.watch(optimizer, self._step_raw_optimizer)

    def _before_backward(self, loss: Tensor) -> None:
        self._scaler_updates.before_backward()
        if self._xla is not None:
            self._xla.before_backward()
        if self._driver.before_backward():
            self._loss.close()
        self._loss.add(loss)
        self.note(loss=loss)

    def note(self, inputs: object = None, /, **fields: object) -> None:
        """Describes the coming micro-batch, for tracing."""
        attachment = self._attachment
        if not attachment.traces:
            return
        if attachment.report is None and len(self._optimizers) == 1:
            # It is clear which Clipper will step, and it must see the first backward pass.
            key, name, model = self._identify(self._optimizers[0])
            attachment.clipper(key, model, name=name)
        attachment.note(inputs, **fields)

    def _clip(self, optimizer: Optimizer, settings: ClipArguments) -> Report:
        if self._xla is not None:
            self._xla.average(optimizer)
        report = self._driver.clip(self._arguments_for(optimizer) | settings).report
        self._reports[optimizer] = report
        return report

    def _step(
        self,
        optimizer: Optimizer,
        method: StepMethod,
        /,
        closure: Closure | None = None,
        **kwargs: object,
    ) -> StepResult:
        """Steps or skips the optimizer, and updates the scaler as Lightning would."""
        if closure is not None:
            closure = self._with_own_loss(closure)
        scaler = self._scaler()
        if scaler is not None and is_stepped_by_scaler(optimizer):
            scaler = None  # The user has called `scaler.step`, and will call `scaler.update`.
        try:
            result = self._driver.step(optimizer, method, closure=closure, **kwargs)
        finally:
            self._loss.close()
        if result.report is not None:
            self._reports[optimizer] = result.report
            if scaler is not None:
                self._scaler_updates.after_step(scaler, self._optimizers)
        return result

    def _with_own_loss(self, closure: Closure) -> Closure:
        """Makes each evaluation of the closure end a sum of losses, as each is a step."""

        def evaluate() -> object:
            loss = closure()
            self._loss.close()
            return loss

        return evaluate

    def _step_raw_optimizer(
        self, optimizer: Optimizer, method: StepMethod, /, *args: Any, **kwargs: Any
    ) -> StepResult:
        self._loss.close()
        return self._step(optimizer, method, *args, **kwargs)

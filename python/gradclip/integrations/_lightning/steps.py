"""How optimizers are clipped and stepped under a precision plugin, for the Trainer and Fabric."""

from functools import partial
from typing import Any

from gradclip import Attachment, PendingClip, Report
from gradclip._torch.optimizers import parameters_of
from gradclip._torch.scaler import stage_of
from gradclip.integrations._loss_scale import (
    ScalerUpdates,
    step_after_overflows_too,
    without_scaler_notes,
)
from gradclip.integrations._losses import StepLoss
from gradclip.integrations._objects import is_a, is_dummy_step
from gradclip.integrations._xla import XlaSteps

PACKAGES = ("lightning", "lightning_fabric", "pytorch_lightning")
# The classes whose optimizer_step is known, and can be replaced.
PLUGINS = ("Precision", "MixedPrecision", "FSDPPrecision", "DeepSpeedPrecision", "XLAPrecision")


def is_lightnings(obj: Any, class_name: str) -> bool:
    return any(is_a(obj, package, class_name) for package in PACKAGES)


def check_plugin(plugin: Any) -> None:
    if type(plugin).optimizer_step.__qualname__.partition(".")[0] not in PLUGINS:
        raise RuntimeError(
            f"gradclip does not know how {type(plugin).__name__} steps; use a Clipper"
        )


class Steps:
    """Each optimizer has a Clipper of its own. A subclass says which, and for what model."""

    def __init__(self, attachment: Attachment, plugin: Any) -> None:
        self.attachment = attachment
        self.plugin = plugin
        self.loss = StepLoss()
        self.xla = XlaSteps(is_lightnings(plugin, "XLAPrecision"))
        self.reports: dict[str | None, Report] = {}  # Each optimizer's latest, by its name.
        self._optimizers: list[Any] = []  # All that share the scaler.
        self._clips: dict[Any, PendingClip] = {}  # By the optimizer that is yet to take each.
        self._scaler_updates = ScalerUpdates()
        self.put_off: dict[str, Any] = {}  # The keywords of a clip that the next step is to make.
        self._stepping: list[Any] = []  # Those whose own `step` is being called from here.

    def locate(self, optimizer: Any) -> tuple[str, str | None, Any]:
        """The optimizer's key in checkpoints, its name in logs, and its model."""
        raise NotImplementedError

    @property
    def scaler(self) -> Any:
        scaler = getattr(self.plugin, "scaler", None)
        return scaler if scaler is not None and scaler.is_enabled() else None

    def is_scaled(self, optimizer: Any) -> bool:
        scaler = self.scaler
        return scaler is not None and stage_of(scaler, optimizer) == "READY"

    def before_backward(self, loss: Any) -> None:
        self._scaler_updates.before_backward()
        self.xla.before_backward()
        for optimizer in list(self._clips):
            if all(parameter.grad is None for parameter in parameters_of([optimizer])):
                self._clips.pop(optimizer).close()  # The user has dropped that step.
                self.loss.close()
        self.loss.add(loss)
        self.note(loss=loss)

    def note(self, inputs: Any = None, /, **fields: Any) -> None:
        if not self.attachment.traces:
            return
        if self.attachment.report is None and len(self._optimizers) == 1:
            key, name, model = self.locate(self._optimizers[0])
            self.attachment.clipper(key, model, name=name)
        self.attachment.note(inputs, **fields)

    def clip(self, optimizer: Any, **keywords: Any) -> Report:
        """Unscales and clips. Until the optimizer steps, further calls belong to the same step."""
        name, arguments = self._arguments(optimizer)
        pending = self.attachment.prepare(same_step=True, **arguments, **keywords)
        self.reports[name] = pending.report
        self._clips[optimizer] = pending
        return pending.apply()

    def step(self, optimizer: Any, method: Any, /, closure: Any = None, **kwargs: Any) -> Any:
        """Clips, calls the optimizer's step `method` or skips it, and updates the scaler. Returns
        what that method does."""
        if closure is None and not self.put_off and is_dummy_step(optimizer):
            return self._call_own_step(optimizer, method, **kwargs)
        output = self._clip_and_step(optimizer, method, closure, kwargs)
        self._scaler_updates.after_step(self.scaler, self._optimizers)
        return output

    def _clip_and_step(self, optimizer: Any, method: Any, closure: Any, kwargs: Any) -> Any:
        outputs = []

        def evaluate() -> Any:
            result = closure()
            self.loss.close()
            return result

        def step(_: Any, **given: Any) -> None:
            outputs.append(self._call_own_step(optimizer, method, **given, **kwargs))

        name, arguments = self._arguments(optimizer)
        arguments, self.put_off = arguments | self.put_off, {}
        self._clips.pop(optimizer, None)
        try:
            report = self.reports[name] = self.attachment.step(
                closure=closure and evaluate, step=step, update_scaler=False, **arguments
            )
        finally:
            self.loss.close()
        return outputs[0] if outputs else report.loss

    def _call_own_step(self, optimizer: Any, method: Any, /, **kwargs: Any) -> Any:
        self._stepping.append(optimizer)
        try:
            return method(**kwargs)
        finally:
            self._stepping.pop()

    def watch(self, optimizer: Any) -> None:
        """Also serves a user who steps the raw optimizer, alone or through the scaler."""
        attachment = self.attachment
        if optimizer not in self._optimizers:
            self._optimizers.append(optimizer)
        if attachment.holder(optimizer) is None:
            attachment.wrap(optimizer, "step", partial(self._raw_step, optimizer))
            attachment.on_copy(optimizer, _as_it_is, tuple)
            step_after_overflows_too(attachment, optimizer)

    def _raw_step(self, optimizer: Any, original: Any, closure: Any = None, **kwargs: Any) -> Any:
        if optimizer in self._stepping:
            return original(**kwargs) if closure is None else original(closure=closure, **kwargs)
        self.loss.close()
        if "found_inf" not in vars(optimizer):
            return self.step(optimizer, original, closure, **kwargs)
        with without_scaler_notes(optimizer):  # The scaler is calling, and the user updates it.
            return self._clip_and_step(optimizer, original, closure, kwargs)

    def _arguments(self, optimizer: Any) -> tuple[str | None, dict[str, Any]]:
        key, name, model = self.locate(optimizer)
        return name, {
            "key": key,
            "default_model": model,
            "optimizer": optimizer,
            "layout_keywords": {"name": name},
            "scaler": self.scaler,
            "parameters": parameters_of([optimizer]),
            "fields": self.loss.fields,
        }


def _as_it_is(optimizer: Any) -> Any:
    """A copy of an optimizer does not belong to the framework, and so is not clipped."""
    return optimizer

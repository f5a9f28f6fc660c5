"""How optimizers are clipped and stepped under a precision plugin, for the Trainer and Fabric."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from gradclip import Attachment, PendingClip, Report
from gradclip.integrations._loss_scale import refuse_fp16
from gradclip.integrations._losses import StepLoss
from gradclip.integrations._parameters import parameters_of

# The classes whose optimizer_step is known, and can be replaced.
PLUGINS = ("Precision", "MixedPrecision", "FSDPPrecision", "DeepSpeedPrecision")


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
        self.reports: dict[str | None, Report] = {}  # Each optimizer's latest, by its name.
        self._stepping: list[Any] = []

    def locate(self, optimizer: Any) -> tuple[str, str | None, Any]:
        """The optimizer's key in checkpoints, its name in logs, and its model."""
        raise NotImplementedError

    @property
    def scaler(self) -> Any:
        scaler = getattr(self.plugin, "scaler", None)
        return scaler if scaler is not None and scaler.is_enabled() else None

    def is_scaled(self, optimizer: Any) -> bool:
        scaler = self.scaler
        return bool(scaler) and scaler._per_optimizer_states[id(optimizer)]["stage"].name == "READY"

    def clip(self, optimizer: Any, **keywords: Any) -> Report:
        """Unscales and clips. Until the optimizer steps, further calls belong to the same step."""
        return self._prepare(optimizer, **keywords).apply()

    def step(self, optimizer: Any, method: Any, /, closure: Any = None, **kwargs: Any) -> Any:
        """Clips, and calls the optimizer's step `method` or skips it. Returns what that does."""
        outputs = []

        def evaluate() -> Any:
            result = closure()
            self.loss.close()
            return result

        def step(_: Any, **given: Any) -> None:
            outputs.append(method(**given, **kwargs))

        name, keywords = self._arguments(optimizer)
        with self._passing(optimizer):
            report = self.reports[name] = self.attachment.step(
                closure=closure and evaluate, step=step, **keywords
            )
        return outputs[0] if outputs else report.loss

    def watch(self, optimizer: Any) -> None:
        """Also serves a user who steps the raw optimizer, alone or through the scaler."""
        if self.attachment.is_free(optimizer):
            self.attachment.wrap(optimizer, "step", partial(self._raw_step, optimizer))
            self.attachment.on_copy(optimizer, _as_it_is, tuple)
        if self.scaler is not None and self.attachment.is_free(self.scaler):
            self.attachment.wrap(self.scaler, "step", self._scaler_step)

    def _raw_step(self, optimizer: Any, original: Any, *args: Any, **kwargs: Any) -> Any:
        if optimizer in self._stepping:
            return original(*args, **kwargs)
        self.loss.close()
        return self.step(optimizer, original, *args, **kwargs)

    def _scaler_step(self, original: Any, optimizer: Any, *args: Any, **kwargs: Any) -> Any:
        """The caller updates the scaler."""
        if optimizer in self._stepping or not self.attachment.holds(optimizer):
            return original(optimizer, *args, **kwargs)
        pending = self._prepare(optimizer)
        skipped = pending.apply().skipped
        pending.close()
        with self._passing(optimizer):
            return None if skipped else original(optimizer, *args, **kwargs)

    @contextmanager
    def _passing(self, optimizer: Any) -> Iterator[None]:
        """Meanwhile, the optimizer's step is its own."""
        self._stepping.append(optimizer)
        try:
            yield
        finally:
            self._stepping.pop()
            self.loss.close()

    def _prepare(self, optimizer: Any, **more: Any) -> PendingClip:
        name, keywords = self._arguments(optimizer)
        pending = self.attachment.prepare(same_step=True, **keywords, **more)
        self.reports[name] = pending.report
        return pending

    def _arguments(self, optimizer: Any) -> tuple[str | None, dict[str, Any]]:
        key, name, model = self.locate(optimizer)
        parameters = parameters_of([optimizer])
        fused = getattr(optimizer, "_step_supports_amp_scaling", False)
        if not fused and self.is_scaled(optimizer):
            refuse_fp16(self.scaler, [optimizer])
        return name, {
            "key": key,
            "default_model": model,
            "optimizer": optimizer,
            "layout_keywords": {"name": name},
            "scaler": self.scaler,
            "parameters": parameters,
            "fields": self.loss.fields,
        }


def _as_it_is(optimizer: Any) -> Any:
    """A copy of an optimizer does not belong to the framework, and so is not clipped."""
    return optimizer

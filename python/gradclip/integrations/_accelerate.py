"""Accelerate: its clip methods clip, and each prepared optimizer's step heeds the skip."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

from torch import Tensor

from gradclip._clipper.clipper import Clipper
from gradclip._clipper.loss_scale import LossScale, parameters_of
from gradclip._clipper.report import Report
from gradclip._flow.find import listed
from gradclip.integrations._deepspeed import EngineHooks
from gradclip.integrations._handle import Attachment


class AcceleratorHooks:
    """`limit` gives a trainer's limit, for steps before which nobody asks to clip."""

    def __init__(
        self,
        attachment: Attachment,
        accelerator: Any,
        limit: Callable[[], float | None] = lambda: None,
    ) -> None:
        attachment.require(accelerator, "_optimizers", "_models", "scaler")
        kind = accelerator.distributed_type.value
        if kind in ("XLA", "MEGATRON_LM"):
            raise RuntimeError(f"gradclip cannot attach to Accelerate's {kind} mode; use a Clipper")
        self._attachment = attachment
        self._accelerator = accelerator
        self._limit = limit
        self._deepspeed = kind == "DEEPSPEED"
        self._engine: EngineHooks | None = None
        self._reports: dict[int, dict[str, Report]] = {}  # Since each optimizer's last step.
        attachment.wrap(accelerator, "clip_grad_norm_", self._clip_grad_norm)
        attachment.wrap(accelerator, "clip_grad_value_", self._clip_grad_value)
        attachment.wrap(accelerator, "prepare", self._prepare)
        attachment.wrap(accelerator, "prepare_optimizer", self._prepare)
        self._hook_prepared()

    def _prepare(self, original: Any, *args: Any, **kwargs: Any) -> Any:
        prepared = original(*args, **kwargs)
        self._hook_prepared()
        return prepared

    def _hook_prepared(self) -> None:
        if not self._deepspeed:
            for optimizer in self._accelerator._optimizers:
                if not self._attachment.holds(optimizer):
                    self._attachment.require(optimizer, "_is_overflow")
                    self._attachment.wrap(optimizer, "step", partial(self._step, optimizer))
            return
        engine = getattr(self._accelerator.deepspeed_engine_wrapped, "engine", None)
        if engine is not None and engine.optimizer and not self._attachment.holds(engine):
            self._engine = EngineHooks(self._attachment, engine)
            self._engine.ask(self._limit())
            for optimizer in self._accelerator._optimizers:  # It asks only once, when it is made.
                optimizer.__has_overflow__ = True
                vars(optimizer.optimizer).setdefault("overflow", False)

    def _clip_grad_norm(
        self, _: Any, parameters: Any, max_norm: float, norm_type: float = 2
    ) -> Tensor | float | None:
        return self._clip(parameters, max_norm, "norm", norm_type)

    def _clip_grad_value(self, _: Any, parameters: Any, clip_value: float) -> None:
        self._clip(parameters, clip_value, "value", 2)

    def _clip(self, parameters: Any, *settings: Any) -> Tensor | float | None:
        if not self._accelerator.sync_gradients:
            return None  # Still accumulating.
        if self._deepspeed:
            return self._already_clipped(settings)
        clipper, key, reached = self._clipper(listed(parameters, warn_at=5), *settings)
        inner = [self._accelerator._optimizers[i].optimizer for i in reached]
        scaler = self._accelerator.scaler if inner else None
        report = self._attachment.report = clipper.clip(inner, scaler=scaler)
        for i in reached:
            self._reports.setdefault(i, {})[key] = report
        return report.norm

    def _already_clipped(self, settings: tuple[Any, ...]) -> float | None:
        """DeepSpeed clips and steps inside accelerator.backward, before this call."""
        report = self._attachment.report
        if self._engine is None or report is None:
            return None
        asks = 0 < settings[0] < math.inf and self._attachment.rule is None
        if asks and settings != self._engine.settings:
            raise ValueError(
                f"DeepSpeed has already stepped, with the limit {self._engine.settings[0]} from "
                f"its config. To clip by {settings[1]} at {settings[0]}, pass rule= to attach"
            )
        return float(report.norm)

    def _clipper(self, parameters: list[Tensor], *settings: Any) -> tuple[Clipper, str, list[int]]:
        """The key is where the parameters begin in each optimizer that has any of them."""
        ids = set(map(id, parameters))
        starts = {}
        for i, optimizer in enumerate(self._accelerator._optimizers):
            places = (at for at, p in enumerate(parameters_of([optimizer])) if id(p) in ids)
            if (start := next(places, None)) is not None:
                starts[i] = start
        key = ",".join(f"{i}:{start}" for i, start in starts.items())
        source = self._attachment.source(self._accelerator._models or parameters, only=parameters)
        return self._attachment.clipper(key, source, *settings), key, list(starts)

    def _step(self, optimizer: Any, original: Any, closure: Any = None) -> Any:
        if not self._accelerator.sync_gradients or optimizer not in self._accelerator._optimizers:
            return original(closure)
        parameters, scaler = parameters_of([optimizer]), self._accelerator.scaler
        index = self._accelerator._optimizers.index(optimizer)
        if closure is not None:
            clipper = self._clipper(parameters, self._limit())[0]
            report = clipper.step(optimizer.optimizer, scaler=scaler, closure=closure)
            self._reports.pop(index, None)
            self._attachment.report, optimizer._is_overflow = report, report.skipped
            return None
        if index not in self._reports:
            self._clip(parameters, self._limit(), "norm", 2)
        skip = any(report.skipped for report in self._reports.pop(index, {}).values())
        # Told again, since another optimizer's step has the scaler forget what it unscaled.
        loss_scale = LossScale(scaler, [optimizer.optimizer])
        loss_scale.note(skip)
        optimizer._is_overflow = skip
        return loss_scale.update() if skip else original()


def install(attachment: Attachment, accelerator: Any) -> None:
    AcceleratorHooks(attachment, accelerator)

    def save(models: Any, weights: Any, folder: str) -> None:
        each_node = accelerator.project_configuration.save_on_each_node
        if accelerator.is_local_main_process if each_node else accelerator.is_main_process:
            attachment.save_in(folder)

    attachment.on_detach(accelerator.register_save_state_pre_hook(save).remove)
    load = accelerator.register_load_state_pre_hook(
        lambda _, folder: attachment.resume_from(folder)
    )
    attachment.on_detach(load.remove)

"""Accelerate: its clip methods clip, and each prepared optimizer's step heeds the skip."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

from torch import Tensor

from gradclip import Attachment, Report
from gradclip.integrations._accelerate.clips import Clips
from gradclip.integrations._accelerate.unprepared import UnpreparedOptimizers
from gradclip.integrations._objects import is_dummy_step


class _Skipped:
    """Stands for a bool, and makes the host wait only if somebody asks for it."""

    def __init__(self, report: Report) -> None:
        self._report = report

    def __bool__(self) -> bool:
        return self._report.skipped

    def __repr__(self) -> str:
        return repr(bool(self))


class AcceleratorHooks:
    """A trainer gives its `limit`, for steps before which nobody asks to clip, and its `fields`.
    `skipped` answers for a step that a device is yet to decide."""

    def __init__(
        self,
        attachment: Attachment,
        accelerator: Any,
        limit: Callable[[], float | None] = lambda: None,
        fields: Callable[[], dict[str, Any]] = dict,
        skipped: Callable[[Report], Any] = _Skipped,
        before_step: Callable[[], None] = lambda: None,
    ) -> None:
        attachment.require(accelerator, "_optimizers", "_models", "scaler")
        kind = accelerator.distributed_type.value
        if kind in ("XLA", "MEGATRON_LM"):
            raise RuntimeError(f"gradclip cannot attach to Accelerate's {kind} mode; use a Clipper")
        clips = ("clip_grad_norm_", "clip_grad_value_")
        attachment.require_stock_clip("accelerate", accelerator, *clips)
        self._attachment = attachment
        self._accelerator = accelerator
        self._limit = limit
        self._fields = fields
        self._skipped, self._before_step = skipped, before_step
        self._deepspeed = kind == "DEEPSPEED"
        self._engine: Any = None  # The hooks on DeepSpeed's engine.
        self._clips = Clips(attachment, accelerator)
        self._accumulated_loss: Tensor | float = 0.0
        self._unprepared = UnpreparedOptimizers(attachment, accelerator, self._clip)
        attachment.wrap(accelerator, "clip_grad_norm_", self._clip_grad_norm)
        attachment.wrap(accelerator, "clip_grad_value_", self._clip_grad_value)
        attachment.wrap(accelerator, "prepare", self._prepare)
        attachment.wrap(accelerator, "prepare_optimizer", self._prepare)
        attachment.wrap(accelerator, "backward", self._backward)
        self._own_clip = accelerator.clip_grad_norm_
        self._hook_prepared()

    def _prepare(self, original: Any, *args: Any, **kwargs: Any) -> Any:
        prepared = original(*args, **kwargs)
        self._hook_prepared()
        self._unprepared.look_again()
        return prepared

    def _hook_prepared(self) -> None:
        attachment = self._attachment
        if not self._deepspeed:
            for optimizer in self._accelerator._optimizers:
                if attachment.holder(optimizer) is not attachment:
                    attachment.require(optimizer, "_is_overflow")
                    attachment.wrap(optimizer, "step", partial(self._step, optimizer))
                    attachment.wrap(optimizer, "zero_grad", partial(self._zero_grad, optimizer))
            return
        engine = getattr(self._accelerator.deepspeed_engine_wrapped, "engine", None)
        if engine is not None and engine.optimizer and attachment.holder(engine) is not attachment:
            from gradclip.integrations._deepspeed.engine import EngineHooks

            self._engine = EngineHooks(attachment, engine)
            self._engine.ask(self._limit())
            for optimizer in self._accelerator._optimizers:  # It asks only once, when it is made.
                optimizer.__has_overflow__ = True
                vars(optimizer.optimizer).setdefault("overflow", False)

    def _backward(self, original: Any, loss: Any, **kwargs: Any) -> Any:
        attachment, accelerator = self._attachment, self._accelerator
        if attachment.options.get("log") is not None and loss.dim() == 0:
            # Transformers divides by the number of micro-batches itself, and says so to DeepSpeed.
            divided = not kwargs.get("scale_wrt_gas", True)
            share = loss.detach() / (1 if divided else accelerator.gradient_accumulation_steps)
            total = self._accumulated_loss + getattr(share, "_local_tensor", share)
            self._accumulated_loss = 0.0 if accelerator.sync_gradients else total
            attachment.fields.update(self._fields(), loss=total)
        if attachment.rule is not None and not self._deepspeed and self._limit() is None:
            self._unprepared.note_backward()
        self.note(loss=loss)
        self._clips.before_backward()
        return original(loss, **kwargs)

    def note(self, inputs: Any = None, /, **fields: Any) -> None:
        if self._attachment.traces:
            if not self._deepspeed:
                self._clips.start_tracing()
            self._attachment.note(inputs, **fields)

    def put_off_clip(self, model: Any, optimizer: Any) -> bool:
        """Leaves the clip to this optimizer's step, which then reads the gradients only once.
        Returns whether it can."""
        if self._deepspeed or self._accelerator.clip_grad_norm_ is not self._own_clip:
            return False  # Whoever has wrapped that method since expects it to be called.
        return self._clips.put_off(model, optimizer)

    def _clip_grad_norm(
        self, _: Any, parameters: Any, max_norm: float, norm_type: float = 2
    ) -> Tensor | float | None:
        return self._clip(parameters, max_norm, "norm", norm_type)

    def _clip_grad_value(self, _: Any, parameters: Any, clip_value: float) -> None:
        self._clip(parameters, clip_value, "value", 2)

    def _clip(
        self, parameters: Any, limit: float, algorithm: str, norm_type: float
    ) -> Tensor | float | None:
        if not self._accelerator.sync_gradients:
            return None  # Still accumulating.
        if self._deepspeed:
            return self._already_clipped((limit, algorithm, norm_type))
        listed = [parameters] if isinstance(parameters, Tensor) else list(parameters)
        if not listed:
            self._attachment.warn_once("`parameters` is empty, so nothing is clipped")
        self._unprepared.note_clip(listed)
        return self._clips.clip(listed, limit=limit, algorithm=algorithm, norm_type=norm_type)

    def _already_clipped(self, settings: tuple[Any, ...]) -> float | None:
        """DeepSpeed clips and steps inside accelerator.backward, before this call."""
        report = self._attachment.report
        if self._engine is None or report is None:
            return None
        asks = 0 < settings[0] < math.inf and self._attachment.keeps_limit
        if asks and settings != self._engine.settings:
            raise ValueError(
                f"DeepSpeed has already stepped, with the limit {self._engine.settings[0]} from "
                f"its config. To clip by {settings[1]} at {settings[0]}, pass rule= to attach"
            )
        return float(report.norm)

    def _step(self, optimizer: Any, original: Any, closure: Any = None) -> Any:
        accelerator = self._accelerator
        if not accelerator.sync_gradients or optimizer not in accelerator._optimizers:
            return original(closure)
        if closure is None and not self._clips.is_put_off and is_dummy_step(optimizer):
            return original(closure)
        self._before_step()
        limit = self._limit()
        report = self._clips.step(
            optimizer, original, closure, math.inf if limit is None else limit
        )
        optimizer._is_overflow = report.skipped if report.ready else self._skipped(report)
        return None

    def _zero_grad(self, optimizer: Any, original: Any, *args: Any, **kwargs: Any) -> Any:
        if self._accelerator.sync_gradients:
            self._clips.drop(optimizer)  # The user may have dropped this step, on seeing its norm.
        return original(*args, **kwargs)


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

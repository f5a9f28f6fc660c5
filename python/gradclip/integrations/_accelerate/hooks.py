"""Accelerate: its clip methods clip, and each prepared optimizer's step heeds the skip."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from gradclip import Attachment, Report, get_total_norm
from gradclip._torch.tensors import local_tensor
from gradclip.integrations._accelerate.clips import Clips, unwrapped
from gradclip.integrations._accelerate.unprepared import UnpreparedOptimizers
from gradclip.integrations._objects import is_dummy_step
from gradclip.integrations._xla import XlaSteps


class _Skipped:
    """Stands for a bool, and makes the host wait only if somebody asks for it."""

    def __init__(self, report: Report) -> None:
        self._report = report

    def __bool__(self) -> bool:
        return self._report.skipped

    def __repr__(self) -> str:
        return repr(bool(self))


def _listed(parameters: Any) -> list[Tensor]:
    return [parameters] if isinstance(parameters, Tensor) else list(parameters)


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
        if kind == "MEGATRON_LM":
            raise RuntimeError(f"gradclip cannot attach to Accelerate's {kind} mode; use a Clipper")
        if kind == "XLA" and accelerator.scaler is not None:
            raise RuntimeError("gradclip cannot clip on XLA under a GradScaler; use bf16")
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
        # Under XLA's FSDP the gradients count as averaged from the start.
        self._xla = XlaSteps(
            kind == "XLA" and not accelerator.gradient_state.is_xla_gradients_synced
        )
        apply_rule = None
        if attachment.rule is not None and not self._deepspeed and limit() is None:
            apply_rule = partial(self._clip, limit=math.inf, algorithm="norm", norm_type=2)
        self._unprepared = UnpreparedOptimizers(attachment, accelerator, apply_rule)
        attachment.wrap(accelerator, "clip_grad_norm_", self._clip_grad_norm)
        attachment.wrap(accelerator, "clip_grad_value_", self._clip_grad_value)
        for name in ("prepare", "prepare_model", "prepare_optimizer"):
            attachment.wrap(accelerator, name, self._prepare)
        attachment.wrap(accelerator, "backward", self._backward)
        self._own_clip = accelerator.clip_grad_norm_
        self._hook_prepared()

    def _prepare(self, original: Any, *args: Any, **kwargs: Any) -> Any:
        prepared = original(*args, **kwargs)
        self._hook_prepared()
        return prepared

    def _hook_prepared(self) -> None:
        attachment = self._attachment
        self._unprepared.look_again()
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
            total = self._accumulated_loss + local_tensor(share)
            self._accumulated_loss = 0.0 if accelerator.sync_gradients else total
            attachment.fields.update(self._fields(), loss=total)
        self._unprepared.note_backward()
        self._xla.before_backward()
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
        if self._deepspeed:
            return self._already_clipped((max_norm, "norm", norm_type))
        if not self._accelerator.sync_gradients:
            return self._norm_so_far(parameters, norm_type)
        return self._clip(parameters, max_norm, "norm", norm_type)

    def _clip_grad_value(self, _: Any, parameters: Any, clip_value: float) -> None:
        if self._deepspeed:
            self._already_clipped((clip_value, "value", 2))
        elif self._accelerator.sync_gradients:
            self._clip(parameters, clip_value, "value", 2)

    def _norm_so_far(self, parameters: Any, norm_type: float) -> Tensor:
        """Of what this rank has accumulated. Nothing is written, and no other rank is asked."""
        grads = [p.grad for p in _listed(parameters) if p.grad is not None]
        norm = get_total_norm(grads, norm_type, scope="local")
        scaler = self._accelerator.scaler
        if scaler is None or not grads:
            return norm
        scale: Tensor = scaler.scale(torch.ones((), device=self._accelerator.device))
        return norm / scale

    def _clip(self, parameters: Any, limit: float, algorithm: str, norm_type: float) -> Tensor:
        for optimizer in self._accelerator._optimizers:
            self._xla.average(unwrapped(optimizer))
        listed = _listed(parameters)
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
        if asks and self._accelerator.sync_gradients and settings != self._engine.settings:
            raise ValueError(
                f"DeepSpeed has already stepped, with the limit {self._engine.settings[0]} from "
                f"its config. To clip by {settings[1]} at {settings[0]}, set that in the "
                "config, or give attach a rule that clips so"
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
        if limit is None:
            limit = math.inf
        if self._xla.enabled:
            report = self._step_on_xla(optimizer, original, closure, limit)
        else:
            report = self._clips.step(optimizer, original, closure, limit)
        optimizer._is_overflow = report.skipped if report.ready else self._skipped(report)
        return None

    def _step_on_xla(self, optimizer: Any, original: Any, closure: Any, limit: float) -> Report:
        inner, state = unwrapped(optimizer), optimizer.gradient_state

        def evaluate() -> Any:
            loss = closure()
            self._xla.average(inner)
            return loss

        if closure is None:
            self._xla.average(inner)
        state.is_xla_gradients_synced = True  # Or Accelerate's step would average them again.
        try:
            return self._clips.step(optimizer, original, closure and evaluate, limit)
        finally:
            state.is_xla_gradients_synced = False
            self._xla.end_step()

    def _zero_grad(self, optimizer: Any, original: Any, *args: Any, **kwargs: Any) -> Any:
        if self._accelerator.sync_gradients:
            self._clips.drop(optimizer)  # The user may have dropped this step, on seeing its norm.
            self._xla.forget(unwrapped(optimizer))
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

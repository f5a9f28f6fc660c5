"""Hooks for each of DeepSpeed's optimizer wrappers, which all clip inside their own step."""

import math
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from gradclip import Attachment, PendingClip, scale_gradients_
from gradclip.integrations._deepspeed import gradients as found

_NEVER_SCALED = (
    "without ZeRO, this version of DeepSpeed divides fp16 gradients by a loss scale that its "
    "backward never applied. Unless you scale the loss yourself, the norm and the step are too "
    "small by that factor. Use ZeRO stage 1 or higher, or set loss_scale to 1"
)
# One method, under its older and its newer name.
_OVERFLOW_TRACKERS = (
    "update_overflow_tracker_for_param_grad",
    "update_offload_overflow_tracker_for_param_grad",
)


class TorchOptimizerHooks:
    """A torch optimizer, in float32. The subclasses serve the wrappers.

    Args:
        prepare: `Clipper.prepare` for this engine.
    """

    def __init__(
        self, attachment: Attachment, engine: Any, prepare: Callable[..., PendingClip]
    ) -> None:
        self.attachment = attachment
        self.engine = engine
        self.optimizer = engine.optimizer
        self.prepare = prepare
        self.factor = 1.0  # What the gradients still need, the loss scale included.
        # To DeepSpeed every skip is an overflow, but a rule's must not lower the loss scale.
        self.skipped_by_rule = False

    def partitions(self) -> dict[Tensor, Any]:
        """The parameters that the wrapper clips, each with the group over which ZeRO cuts its
        gradient, or None. Without a wrapper, DeepSpeed clips the module's."""
        return {}

    def install(self) -> None:
        def step(original: Any, *args: Any, **kwargs: Any) -> Any:
            return (
                None if self.decide(None, optimizer=self.optimizer) else original(*args, **kwargs)
            )

        self.attachment.mute(self.engine, "clip_fp32_gradients")
        self.attachment.wrap(self.optimizer, "step", step)
        self.attachment.on_detach(lambda: vars(self.optimizer).pop("overflow", None))

    def decide(self, gradients: Any, scale: float = 1.0, later: bool = False, **more: Any) -> bool:
        """Returns whether to skip. With `later`, the wrapper's own pass applies `factor`."""
        loss_scale = None if scale == 1 else float(scale)
        pending = self.prepare(gradients=gradients, loss_scale=loss_scale, **more)
        report = pending.report
        self.optimizer.overflow = report.skipped
        self.skipped_by_rule = report.skip_reason not in (None, "nonfinite", "overflow")
        if later and not report.skipped:
            self.factor = pending.hand_off()
        else:
            pending.apply(unscale=False)
            pending.close()
            self.factor = 1 / scale
        return report.skipped


class FP16OptimizerHooks(TorchOptimizerHooks):
    """fp16 or bf16 without ZeRO."""

    def partitions(self) -> dict[Tensor, Any]:
        return _each(self.optimizer.fp16_groups, None)

    def install(self) -> None:
        attachment, optimizer = self.attachment, self.optimizer
        if not hasattr(optimizer, "_skip_invalid_grad_norm"):
            raise RuntimeError(
                "without ZeRO, gradclip needs DeepSpeed 0.19.8 or later for these half-precision "
                "weights. Install that, or use ZeRO stage 1 or higher"
            )
        scales = optimizer.loss_scale_config
        # bf16 is clipped at once, or DeepSpeed's own norm could overflow. fp16 could underflow.
        later = self.engine.fp16_enabled()

        scales_its_loss = hasattr(optimizer, "scale_if_loss")

        def backward(original: Any, *args: Any, **kwargs: Any) -> Any:
            nonlocal scales_its_loss
            scales_its_loss = True
            return original(*args, **kwargs)

        def step(original: Any, *args: Any, **kwargs: Any) -> Any:
            if scales.cur_scale != 1 and not scales_its_loss:
                attachment.warn_once(_NEVER_SCALED)
            if self.decide(found.half_gradients(optimizer), scales.cur_scale, later):
                return optimizer._skip_invalid_grad_norm()
            return original(*args, **kwargs)

        def unscale(original: Any, *args: Any, **kwargs: Any) -> Any:
            scale, scales.cur_scale = scales.cur_scale, _inverse(self.factor)
            try:
                return original(*args, **kwargs)
            finally:
                scales.cur_scale = scale

        def update_scale(original: Any, overflow: bool = False) -> None:
            original(overflow and not self.skipped_by_rule)

        attachment.set(optimizer, "clip_grad", 0.0)
        attachment.wrap(optimizer, "step", step)
        attachment.wrap(optimizer, "backward", backward)
        attachment.wrap(optimizer, "unscale_and_clip_grads", unscale)
        attachment.wrap(optimizer, "_update_scale", update_scale)


class BF16OptimizerHooks(TorchOptimizerHooks):
    """bf16 weights whose gradients are accumulated in a buffer of their own."""

    def partitions(self) -> dict[Tensor, Any]:
        return _each(self.optimizer.bf16_groups, None)

    def install(self) -> None:
        attachment, optimizer = self.attachment, self.optimizer
        attachment.require(optimizer, "fp32_groups_gradients", "clear_hp_grads", "clear_lp_grads")

        def step(original: Any, *args: Any, **kwargs: Any) -> Any:
            if not self.decide(found.bf16_gradients(optimizer)):
                return original(*args, **kwargs)
            optimizer.clear_hp_grads()
            return optimizer.clear_lp_grads()

        attachment.set(optimizer, "clip_grad", 0.0)
        attachment.wrap(optimizer, "step", step)


class ZeroHooks(TorchOptimizerHooks):
    """ZeRO's step stays DeepSpeed's. In all versions it updates the loss scale once the gradients
    are complete, and skips if `overflow` is set after that. So the decision is made there."""

    def decide_before_scale_update(
        self, gradients_of: Callable[[Any], dict[int, Tensor]], offloaded: bool
    ) -> None:
        optimizer = self.optimizer

        def update_scale(original: Any, _: bool = False) -> None:
            if offloaded:
                _wait_for_offload()
            skip = self.decide(gradients_of(optimizer), optimizer.loss_scale, later=True)
            original(skip and not self.skipped_by_rule)

        self.attachment.wrap(optimizer, "_update_scale", update_scale)
        self.attachment.mute(optimizer, "check_overflow")


class ZeroStage2Hooks(ZeroHooks):
    """ZeRO's stages 1 and 2."""

    def partitions(self) -> dict[Tensor, Any]:
        return _each(self.optimizer.bit16_groups, self.optimizer.real_dp_process_group)

    def install(self) -> None:
        attachment, optimizer = self.attachment, self.optimizer
        attachment.require(optimizer, "averaged_gradients", "params_in_partition", "cpu_offload")
        self.decide_before_scale_update(found.stage_2_gradients, optimizer.cpu_offload)
        attachment.wrap(
            optimizer,
            "unscale_and_clip_grads",
            lambda _, flats, norm: scale_gradients_(flats, self.factor),
        )
        # DeepSpeed's own norms, with their float64 copies, and its search for NaN are not needed.
        attachment.mute(optimizer, "scaled_global_norm", torch.ones(()))
        attachment.mute(optimizer, "set_norm_for_param_grad_in_gpu")
        for name in _OVERFLOW_TRACKERS:
            if hasattr(optimizer, name):
                attachment.mute(optimizer, name)
        # This one also takes the gradients to the host, so it has to run. Its norms go unread.
        if hasattr(optimizer, "_offload_compact_grad_partitions"):
            attachment.wrap(optimizer, "_offload_compact_grad_partitions", _without_float64)


class ZeroStage3Hooks(ZeroHooks):
    def partitions(self) -> dict[Tensor, Any]:
        return _each(self.optimizer.fp16_groups, found.stage_3_groups(self.optimizer))

    def install(self) -> None:
        attachment, optimizer = self.attachment, self.optimizer
        attachment.require(optimizer, "averaged_gradients", "fp32_partitioned_groups_flat")

        def unscale(_: Any, index: int, norm: Any) -> None:
            scale_gradients_([optimizer.fp32_partitioned_groups_flat[index].grad], self.factor)

        self.decide_before_scale_update(found.stage_3_gradients, optimizer.offload_optimizer)
        attachment.wrap(optimizer, "unscale_and_clip_grads", unscale)
        # From 0.20 on, DeepSpeed's CPU Adam may be handed this divisor instead.
        if hasattr(optimizer, "_combined_grad_scale"):
            attachment.wrap(optimizer, "_combined_grad_scale", lambda *_: _inverse(self.factor))
        attachment.mute(optimizer, "_get_norm_groups", [torch.ones(())])
        attachment.mute(optimizer, "_constant_buffered_norm2", 0.0)


_WRAPPERS: dict[str, type[TorchOptimizerHooks]] = {
    "BF16_Optimizer": BF16OptimizerHooks,
    "DeepSpeedZeroOptimizer": ZeroStage2Hooks,
    "DeepSpeedZeroOptimizer_Stage3": ZeroStage3Hooks,
    "FP16_Optimizer": FP16OptimizerHooks,
    "FP16_UnfusedOptimizer": FP16OptimizerHooks,
}


def hooks_for(engine: Any) -> type[TorchOptimizerHooks]:
    kind = type(engine.optimizer).__name__
    wrapped = engine.zero_optimization() or hasattr(engine.optimizer, "clip_grad")
    if wrapped and kind not in _WRAPPERS:
        raise RuntimeError(f"gradclip does not know how DeepSpeed's {kind} keeps gradients")
    return _WRAPPERS.get(kind, TorchOptimizerHooks)


def _each(lists: Iterable[list[Tensor]], groups: list[Any] | None) -> dict[Tensor, Any]:
    return {p: groups and groups[i] for i, parameters in enumerate(lists) for p in parameters}


def _wait_for_offload() -> None:
    """DeepSpeed copies gradients to the host on several streams. In some versions and modes, only
    the reading of its own norm waits for them, and that norm is muted."""
    from deepspeed.accelerator import get_accelerator

    get_accelerator().synchronize()


def _inverse(factor: float) -> float:
    return 1 / factor if factor else math.inf


class _NoFloat64(TorchFunctionMode):
    """Makes ``tensor.to(torch.float64)`` return the tensor itself."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is Tensor.to and args[-1] is torch.float64:
            return args[0]
        return func(*args, **kwargs or {})


def _without_float64(original: Callable[[], None]) -> None:
    with _NoFloat64():
        original()

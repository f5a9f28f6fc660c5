"""Hooks for each of DeepSpeed's optimizer wrappers, which all clip inside their own step."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence

import torch
from torch import Tensor
from torch.distributed import ProcessGroup
from torch.overrides import TorchFunctionMode

from gradclip import Attachment, PendingClip, Report, scale_gradients_
from gradclip.integrations._deepspeed import gradients
from gradclip.integrations._deepspeed.protocols import (
    BF16Optimizer,
    Engine,
    EngineOptimizer,
    FP16Optimizer,
    ZeroOptimizer,
    ZeroStage2Optimizer,
    ZeroStage3Optimizer,
)

ZeroGroups = Mapping[Tensor, ProcessGroup | None]

_LOSS_WAS_NEVER_SCALED = (
    "Without ZeRO, this version of DeepSpeed divides fp16 gradients by a loss scale that its "
    "backward never applied. Unless you scale the loss yourself, the norm and the step are too "
    "small by that factor. Use ZeRO stage 1 or higher, or set loss_scale to 1."
)
# These are the older and the newer name of one method.
_OVERFLOW_TRACKERS = (
    "update_overflow_tracker_for_param_grad",
    "update_offload_overflow_tracker_for_param_grad",
)


class OptimizerHooks(ABC):
    """Makes one kind of optimizer clip through gradclip.

    Args:
        attachment: The attachment that makes the changes, and undoes them.
        engine: The engine that owns the optimizer.
        prepare: A function that takes keywords of `Clipper.prepare`, and decides the engine's step.

    Attributes:
        report: The latest step's report. The PendingClip is closed and dropped at once, because it
            would keep alive the gradients that DeepSpeed frees during its step.
        remaining_factor: What the wrapper's own pass must still multiply the gradients by. It
            includes the unscaling.
    """

    optimizer: EngineOptimizer

    def __init__(
        self, attachment: Attachment, engine: Engine, prepare: Callable[..., PendingClip]
    ) -> None:
        self.attachment = attachment
        self.engine = engine
        self.optimizer = engine.optimizer
        self.prepare = prepare
        self.report: Report | None = None
        self.remaining_factor = 1.0

    @abstractmethod
    def zero_groups(self) -> ZeroGroups:
        """Returns the parameters that the wrapper clips.

        Each maps to the process group over which ZeRO shards its gradient, or to None without ZeRO.
        """

    def zero_runs(self) -> gradients.FlatRuns:
        """Returns where this rank's shard of each gradient lies, if ZeRO shards the gradients."""
        return {}

    @abstractmethod
    def install(self) -> None:
        """Hooks the optimizer."""

    def decide(
        self, *, loss_scale: float = 1.0, hand_off: bool = False, **keywords: object
    ) -> Report:
        """Decides the step and ends it, and tells the engine whether the step is skipped.

        Args:
            loss_scale: The scale that the gradients carry. DeepSpeed's own pass removes it.
            hand_off: Leave the clip to that pass too. Otherwise the gradients are clipped now.
            **keywords: Further keywords of `Clipper.prepare`.
        """
        if loss_scale != 1:
            keywords["loss_scale"] = float(loss_scale)
        pending = self.prepare(**keywords)
        report = self.report = pending.report
        self.optimizer.overflow = report.skipped
        if hand_off and not report.skipped:
            self.remaining_factor = pending.hand_off()
        else:
            pending.apply(unscale=False)
            pending.close()
            self.remaining_factor = 1 / loss_scale
        return report

    def remaining_divisor(self) -> float:
        """Returns `remaining_factor` in the form of a loss scale, which DeepSpeed divides by."""
        if self.remaining_factor == 0:
            return math.inf
        return 1 / self.remaining_factor


class TorchOptimizerHooks(OptimizerHooks):
    """Hooks a bare torch optimizer, which an engine has in float32 without ZeRO."""

    def zero_groups(self) -> ZeroGroups:
        return {}  # Without a wrapper, DeepSpeed clips the module's parameters.

    def install(self) -> None:
        def step(original: Callable[..., object], *args: object, **kwargs: object) -> object:
            if self.decide(optimizer=self.optimizer).skipped:
                return None
            return original(*args, **kwargs)

        self.attachment.mute(self.engine, "clip_fp32_gradients")
        self.attachment.wrap(self.optimizer, "step", step)
        # A torch optimizer has no `overflow` until `decide` sets it.
        self.attachment.on_detach(lambda: vars(self.optimizer).pop("overflow", None))


class FP16OptimizerHooks(OptimizerHooks):
    """Hooks the wrapper for fp16 or bf16 weights without ZeRO."""

    optimizer: FP16Optimizer

    def zero_groups(self) -> ZeroGroups:
        return _without_zero(self.optimizer.fp16_groups)

    def install(self) -> None:
        attachment, optimizer = self.attachment, self.optimizer
        if not hasattr(optimizer, "_skip_invalid_grad_norm"):
            raise RuntimeError(
                "Without ZeRO, gradclip needs DeepSpeed 0.19.8 or later for these half-precision "
                "weights. Install such a version, or use ZeRO stage 1 or higher."
            )
        scale_config = optimizer.loss_scale_config
        # fp16 gradients could underflow if they were clipped in place, so DeepSpeed's float32 pass
        # clips them. bf16 gradients are clipped at once, or DeepSpeed's own norm could overflow.
        hand_off = self.engine.fp16_enabled()
        # A version that lacks this method scales the loss only if the wrapper's `backward` runs.
        is_loss_scaled = hasattr(optimizer, "scale_if_loss")

        def backward(original: Callable[..., object], *args: object, **kwargs: object) -> object:
            nonlocal is_loss_scaled
            is_loss_scaled = True
            return original(*args, **kwargs)

        def step(original: Callable[..., object], *args: object, **kwargs: object) -> object:
            if scale_config.cur_scale != 1 and not is_loss_scaled:
                attachment.warn_once(_LOSS_WAS_NEVER_SCALED)
            report = self.decide(
                gradients=gradients.fp16_gradients(optimizer),
                loss_scale=scale_config.cur_scale,
                hand_off=hand_off,
            )
            if report.skipped:
                return optimizer._skip_invalid_grad_norm()
            return original(*args, **kwargs)

        def unscale_and_clip_grads(
            original: Callable[..., object], *args: object, **kwargs: object
        ) -> object:
            """Makes DeepSpeed's pass apply the clip, by passing it off as the loss scale."""
            true_scale = scale_config.cur_scale
            scale_config.cur_scale = self.remaining_divisor()
            try:
                return original(*args, **kwargs)
            finally:
                scale_config.cur_scale = true_scale

        def update_scale(original: Callable[[bool], None], overflow: bool = False) -> None:
            original(overflow and not _is_skipped_by_rule(self.report))

        attachment.set(optimizer, "clip_grad", 0.0)
        attachment.wrap(optimizer, "step", step)
        attachment.wrap(optimizer, "backward", backward)
        attachment.wrap(optimizer, "unscale_and_clip_grads", unscale_and_clip_grads)
        attachment.wrap(optimizer, "_update_scale", update_scale)


class BF16OptimizerHooks(OptimizerHooks):
    """Hooks the wrapper for bf16 weights whose gradients are accumulated in separate buffers."""

    optimizer: BF16Optimizer

    def zero_groups(self) -> ZeroGroups:
        return _without_zero(self.optimizer.bf16_groups)

    def install(self) -> None:
        attachment, optimizer = self.attachment, self.optimizer
        attachment.require(optimizer, "fp32_groups_gradients", "clear_hp_grads", "clear_lp_grads")

        def step(original: Callable[..., object], *args: object, **kwargs: object) -> object:
            if self.decide(gradients=gradients.bf16_gradients(optimizer)).skipped:
                optimizer.clear_hp_grads()
                optimizer.clear_lp_grads()
                return None
            return original(*args, **kwargs)

        attachment.set(optimizer, "clip_grad", 0.0)
        attachment.wrap(optimizer, "step", step)


class ZeroHooks(OptimizerHooks):
    """What the hooks for all ZeRO stages share.

    ZeRO keeps its own `step`. In every version, that step updates the loss scale once the gradients
    are complete, and skips if `overflow` is set afterwards. So gradclip decides in that update.
    """

    optimizer: ZeroOptimizer

    @abstractmethod
    def local_gradients(self) -> dict[int, Tensor]:
        """Returns this rank's shard of each gradient, under the id of its parameter."""

    def decide_before_scale_update(self, *, is_offloaded: bool) -> None:
        def update_scale(original: Callable[[bool], None], _: bool = False) -> None:
            if is_offloaded:
                _wait_for_offload()
            report = self.decide(
                gradients=self.local_gradients(),
                loss_scale=self.optimizer.loss_scale,
                hand_off=True,
            )
            original(report.skipped and not _is_skipped_by_rule(report))

        self.attachment.wrap(self.optimizer, "_update_scale", update_scale)
        self.attachment.mute(self.optimizer, "check_overflow")


class ZeroStage2Hooks(ZeroHooks):
    """Hooks the wrapper for ZeRO stages 1 and 2."""

    optimizer: ZeroStage2Optimizer

    def zero_groups(self) -> ZeroGroups:
        return _by_parameter(self.optimizer.bit16_groups, self.optimizer.real_dp_process_group)

    def zero_runs(self) -> gradients.FlatRuns:
        return gradients.stage_2_runs(self.optimizer)

    def local_gradients(self) -> dict[int, Tensor]:
        return gradients.stage_2_gradients(self.optimizer)

    def install(self) -> None:
        attachment, optimizer = self.attachment, self.optimizer
        attachment.require(optimizer, "averaged_gradients", "params_in_partition", "cpu_offload")

        def unscale_and_clip_grads(_: object, flat_gradients: list[Tensor], norm: object) -> None:
            scale_gradients_(flat_gradients, self.remaining_factor)

        self.decide_before_scale_update(is_offloaded=optimizer.cpu_offload)
        attachment.wrap(optimizer, "unscale_and_clip_grads", unscale_and_clip_grads)

        # DeepSpeed's own norms, which copy each gradient to float64, are no longer needed. Nor is
        # its search for NaN.
        attachment.mute(optimizer, "scaled_global_norm", torch.ones(()))
        attachment.mute(optimizer, "set_norm_for_param_grad_in_gpu")
        for name in _OVERFLOW_TRACKERS:
            if hasattr(optimizer, name):
                attachment.mute(optimizer, name)
        # This method also moves the gradients to the host, so it must run. Nothing reads its norms.
        if hasattr(optimizer, "_offload_compact_grad_partitions"):
            attachment.wrap(optimizer, "_offload_compact_grad_partitions", _run_without_float64)


class ZeroStage3Hooks(ZeroHooks):
    """Hooks the wrapper for ZeRO stage 3."""

    optimizer: ZeroStage3Optimizer

    def zero_groups(self) -> ZeroGroups:
        process_groups = gradients.stage_3_process_groups(self.optimizer)
        return _by_parameter(self.optimizer.fp16_groups, process_groups)

    def zero_runs(self) -> gradients.FlatRuns:
        return gradients.stage_3_runs(self.optimizer)

    def local_gradients(self) -> dict[int, Tensor]:
        return gradients.stage_3_gradients(self.optimizer)

    def install(self) -> None:
        attachment, optimizer = self.attachment, self.optimizer
        attachment.require(optimizer, "averaged_gradients", "fp32_partitioned_groups_flat")

        def unscale_and_clip_grads(_: object, sub_group: int, norm: object) -> None:
            flat_gradient = optimizer.fp32_partitioned_groups_flat[sub_group].grad
            scale_gradients_([flat_gradient], self.remaining_factor)

        self.decide_before_scale_update(is_offloaded=optimizer.offload_optimizer)
        attachment.wrap(optimizer, "unscale_and_clip_grads", unscale_and_clip_grads)
        # From 0.20 on, DeepSpeed may leave out that pass, and give its CPU Adam this divisor.
        if hasattr(optimizer, "_combined_grad_scale"):
            attachment.wrap(optimizer, "_combined_grad_scale", lambda *_: self.remaining_divisor())

        # DeepSpeed's own norms are no longer needed.
        attachment.mute(optimizer, "_get_norm_groups", [torch.ones(())])
        attachment.mute(optimizer, "_constant_buffered_norm2", 0.0)


_HOOKS_BY_WRAPPER: dict[str, type[OptimizerHooks]] = {
    "BF16_Optimizer": BF16OptimizerHooks,
    "DeepSpeedZeroOptimizer": ZeroStage2Hooks,
    "DeepSpeedZeroOptimizer_Stage3": ZeroStage3Hooks,
    "FP16_Optimizer": FP16OptimizerHooks,
    "FP16_UnfusedOptimizer": FP16OptimizerHooks,
}


def hooks_class_for(engine: Engine) -> type[OptimizerHooks]:
    """Returns the hooks for the engine's optimizer. Raises RuntimeError for an unknown wrapper."""
    class_name = type(engine.optimizer).__name__
    if class_name in _HOOKS_BY_WRAPPER:
        return _HOOKS_BY_WRAPPER[class_name]
    if engine.zero_optimization() or hasattr(engine.optimizer, "clip_grad"):
        raise RuntimeError(f"gradclip does not know how DeepSpeed's {class_name} keeps gradients.")
    return TorchOptimizerHooks


def _is_skipped_by_rule(report: Report | None) -> bool:
    """DeepSpeed takes every skip for an overflow, but a rule's must not lower the loss scale."""
    return report is not None and report.skip_reason not in (None, "nonfinite", "overflow")


def _without_zero(parameter_groups: list[list[Tensor]]) -> ZeroGroups:
    return {parameter: None for parameters in parameter_groups for parameter in parameters}


def _by_parameter(
    parameter_groups: list[list[Tensor]], process_groups: list[ProcessGroup]
) -> ZeroGroups:
    return {
        parameter: process_groups[index]
        for index, parameters in enumerate(parameter_groups)
        for parameter in parameters
    }


def _wait_for_offload() -> None:
    """Waits until the gradients have reached the host.

    DeepSpeed copies them on several streams. In some versions and modes it waits for those copies
    only by reading its own norm, and gradclip has muted that norm.
    """
    from deepspeed.accelerator import get_accelerator

    get_accelerator().synchronize()


class _NoFloat64(TorchFunctionMode):
    """Makes ``tensor.to(torch.float64)`` return the tensor itself."""

    def __torch_function__(
        self,
        func: Callable[..., object],
        types: object,
        args: Sequence[object] = (),
        kwargs: Mapping[str, object] | None = None,
    ) -> object:
        if func is Tensor.to and args[-1] is torch.float64:
            return args[0]
        return func(*args, **(kwargs or {}))


def _run_without_float64(original: Callable[[], None]) -> None:
    with _NoFloat64():
        original()

"""DeepSpeed's engine. It clips inside its own step, differently for each kind of optimizer."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from gradclip._backends.tensors import Tensors
from gradclip._clipper.runners import runners_for
from gradclip._rules import AGC
from gradclip.integrations import _deepspeed_layout as layouts
from gradclip.integrations._handle import KEY, Attachment


class _NoFloat64(TorchFunctionMode):
    """Makes ``tensor.to(torch.float64)`` return the tensor itself."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is Tensor.to and args[-1] is torch.float64:
            return args[0]
        return func(*args, **kwargs or {})


def _without_float64(original: Callable[[], None]) -> None:
    with _NoFloat64():
        original()


class EngineHooks:
    def __init__(self, attachment: Attachment, engine: Any) -> None:
        layouts.check_supported(engine)
        self._attachment = attachment
        self._engine = engine
        self._optimizer = engine.optimizer
        self.settings: tuple[Any, ...] = (engine.gradient_clipping(), "norm", 2.0)
        self._factor = 1.0
        kinds: dict[str, Callable[[], None]] = {
            "DeepSpeedZeroOptimizer": self._hook_stage_1_or_2,
            "DeepSpeedZeroOptimizer_Stage3": self._hook_stage_3,
            "BF16_Optimizer": self._hook_bf16,
            "FP16_Optimizer": self._hook_half,
            "FP16_UnfusedOptimizer": self._hook_half,
        }
        kind = type(self._optimizer).__name__
        if kind not in kinds and (
            engine.zero_optimization() or hasattr(self._optimizer, "clip_grad")
        ):
            raise RuntimeError(f"gradclip does not know how DeepSpeed's {kind} keeps gradients")
        kinds.get(kind, self._hook_plain)()
        attachment.wrap(engine, "get_global_grad_norm", self._global_norm)

    def ask(self, limit: float | None, algorithm: Any = "norm", norm_type: Any = 2.0) -> None:
        """Takes the limit of a trainer above the engine. None leaves the engine's."""
        configured = self._engine._config._param_dict.get("gradient_clipping")
        if limit and configured and limit != configured and self._attachment.rule is None:
            raise ValueError(
                f"the limit is {limit}, but gradient_clipping in the DeepSpeed config is "
                f"{configured}; set only one of them"
            )
        unset = limit is None or (configured and not limit)
        self.settings = (self._engine.gradient_clipping() if unset else limit, algorithm, norm_type)

    def _global_norm(self, _: Any) -> float | None:
        report = self._attachment.report
        return None if report is None else float(report.norm)

    def _decide(self, gradients: Any, scale: float, groups: Any = None) -> bool:
        """Returns whether to skip. Partitions, which have `groups`, get their factor later, in
        float32; other gradients are clipped now, and keep their loss scale."""
        source = self._attachment.source(self._engine.module, gradients=gradients)
        clipper = self._attachment.clipper("0", source, *self.settings, sharded_over=groups)
        decision, report = clipper._decide([], lambda _: scale, on_host=True)
        self._attachment.report = report
        with torch.no_grad():
            if groups is None:
                decision.write(unscale=False)
            elif not report.skipped:
                self._factor = float(decision.hand_off())
        self._optimizer.overflow = report.skipped
        clipper._ledger.raise_if_stuck()
        return report.skipped

    def _partitioned(self, gradients: Callable[[Any], Any], groups: Any) -> Callable[..., bool]:
        options = self._attachment.options
        for rule in (self._attachment.rule, *(group.get("rule") for group in options["groups"])):
            if any(isinstance(runner.rule, AGC) for runner in runners_for(rule)):
                raise ValueError(
                    "AGC needs whole rows, and ZeRO cuts gradients into flat partitions"
                )
        optimizer = self._optimizer
        return lambda *args, **kwargs: self._decide(
            partial(gradients, optimizer), float(optimizer.loss_scale), groups
        )

    def _scale(self, flat: list[Tensor | None]) -> None:
        if self._factor != 1:
            with torch.no_grad():
                Tensors(flat, writable=True).scale(self._factor)

    def _hook_stage_1_or_2(self) -> None:
        attachment, optimizer = self._attachment, self._optimizer
        attachment.require(optimizer, "averaged_gradients", "params_in_partition", "cpu_offload")
        decide = self._partitioned(layouts.stage_2_gradients, layouts.stage_2_groups(optimizer))
        attachment.set(optimizer, "check_grad_overflow", True)
        attachment.wrap(optimizer, "check_overflow", decide)
        attachment.wrap(
            optimizer, "unscale_and_clip_grads", lambda _, flat, norm: self._scale(flat)
        )
        # DeepSpeed's own norms, with their float64 copies, and its search for NaN are not needed.
        attachment.mute(optimizer, "scaled_global_norm", torch.ones(()))
        attachment.mute(optimizer, "set_norm_for_param_grad_in_gpu")
        attachment.mute(optimizer, "update_offload_overflow_tracker_for_param_grad")
        # This one also takes the gradients to the host, so it has to run. Its norms go unread.
        if hasattr(optimizer, "_offload_compact_grad_partitions"):
            attachment.wrap(optimizer, "_offload_compact_grad_partitions", _without_float64)

    def _hook_stage_3(self) -> None:
        attachment, optimizer = self._attachment, self._optimizer
        attachment.require(optimizer, "averaged_gradients", "fp32_partitioned_groups_flat")
        # Versions without this do not skip a step whose norm is infinite.
        attachment.require(optimizer, "_loss_scale_update_and_overflow_cleanup")
        decide = self._partitioned(layouts.stage_3_gradients, layouts.stage_3_groups(optimizer))
        flats = optimizer.fp32_partitioned_groups_flat
        attachment.wrap(
            optimizer, "_get_norm_groups", lambda _: [torch.tensor(math.inf if decide() else 1.0)]
        )
        attachment.wrap(
            optimizer, "unscale_and_clip_grads", lambda _, i, norm: self._scale([flats[i].grad])
        )
        attachment.wrap(optimizer, "_combined_grad_scale", lambda _, norm: 1 / self._factor)
        attachment.mute(optimizer, "check_overflow")
        attachment.mute(optimizer, "_constant_buffered_norm2", 0.0)

    def _hook_whole(
        self, gradients: Any, scale: Callable[[], float], skip: Callable[[], Any]
    ) -> None:
        def step(original: Any, *args: Any, **kwargs: Any) -> Any:
            return skip() if self._decide(gradients, scale()) else original(*args, **kwargs)

        self._attachment.wrap(self._optimizer, "step", step)

    def _hook_plain(self) -> None:
        self._attachment.mute(self._engine, "clip_fp32_gradients")
        self._hook_whole(
            partial(layouts.own_gradients, self._optimizer.param_groups), lambda: 1.0, lambda: None
        )
        self._attachment.on_detach(lambda: vars(self._optimizer).pop("overflow", None))

    def _hook_half(self) -> None:
        optimizer = self._optimizer
        self._attachment.require(optimizer, "loss_scale_config", "_skip_invalid_grad_norm")
        self._attachment.set(optimizer, "clip_grad", 0.0)
        gradients = partial(layouts.own_gradients, [{"params": ps} for ps in optimizer.fp16_groups])
        self._hook_whole(
            gradients,
            lambda: optimizer.loss_scale_config.cur_scale,
            optimizer._skip_invalid_grad_norm,
        )

    def _hook_bf16(self) -> None:
        optimizer = self._optimizer
        self._attachment.require(
            optimizer, "fp32_groups_gradients", "clear_hp_grads", "clear_lp_grads"
        )
        self._attachment.set(optimizer, "clip_grad", 0.0)
        self._hook_whole(
            partial(layouts.bf16_gradients, optimizer),
            lambda: 1.0,
            lambda: (optimizer.clear_hp_grads(), optimizer.clear_lp_grads()),
        )


def install(attachment: Attachment, engine: Any) -> None:
    attachment.say_if_replaced(EngineHooks(attachment, engine).settings[0])

    def save(
        original: Any,
        save_dir: Any,
        tag: Any = None,
        client_state: Any = None,
        *args: Any,
        **kwargs: Any,
    ) -> Any:
        state = {**(client_state or {}), KEY: attachment.state_dict()}
        return original(save_dir, tag, state, *args, **kwargs)

    def load(original: Any, *args: Any, **kwargs: Any) -> Any:
        path, client_state = original(*args, **kwargs)
        state = (client_state or {}).pop(KEY, None)
        weights_only = kwargs.get("load_module_only") or not kwargs.get(
            "load_optimizer_states", True
        )
        if path is not None and not weights_only:
            attachment.resume(state)
        return path, client_state

    attachment.wrap(engine, "save_checkpoint", save)
    attachment.wrap(engine, "load_checkpoint", load)

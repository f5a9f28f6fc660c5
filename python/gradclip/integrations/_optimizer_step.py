"""Makes an optimizer's own `step` clip first. All adapters for optimizers share this."""

from collections.abc import Callable
from functools import partial
from typing import Any

from torch import Tensor

from gradclip import Attachment, Report
from gradclip.integrations._callers import called_from, caller
from gradclip.integrations._loss_scale import (
    TrueForScalers,
    keep_overflow,
    refuse_fp16,
    without_scaler_notes,
)
from gradclip.integrations._shared_decision import SharedDecisions


class OptimizerStep:
    """The hook for the `step` of optimizers that share one norm.

    `arguments` returns the coming step's arguments for `Attachment.prepare`.
    """

    def __init__(
        self, attachment: Attachment, optimizers: list[Any], arguments: Callable[[], dict[str, Any]]
    ) -> None:
        self._attachment = attachment
        self._optimizers = optimizers
        self._arguments = arguments
        self._decisions = SharedDecisions()
        self._looked_for_trainers = False
        self._is_wrapper = False
        self._inner_check: Callable[[], Report] | None = None
        self._inner_report: Report | None = None
        self._fused = [o for o in optimizers if getattr(o, "_step_supports_amp_scaling", False)]
        for optimizer in optimizers:
            if optimizer not in self._fused:
                attachment.add(optimizer, "_step_supports_amp_scaling", TrueForScalers())

    def __call__(self, optimizer: Any, original: Any, *args: Any, **kwargs: Any) -> Any:
        # torch.distributed.checkpoint creates an optimizer's state by a step with zero gradients.
        if "closure" in kwargs and kwargs["closure"] is None and called_from("_init_optim_state"):
            return original(*args, **kwargs)
        if not self._looked_for_trainers:
            self._warn_if_a_trainer_clips()
        closure = kwargs.pop("closure", None)
        if args and (args[0] is None or callable(args[0])):
            closure, args = args[0], args[1:]
        scaler = kwargs.pop("grad_scaler", None)
        if "found_inf" in vars(optimizer):
            scaler = caller("torch", "GradScaler")
        results = []

        def step(_: Any = None, **given: Any) -> None:
            self._inner_check, self._inner_report = self._clip, None
            try:
                results.append(original(*args, **given, **kwargs))
            finally:
                self._inner_check = None

        self._attachment.fields.pop("loss", None)
        if closure is not None:
            closure = partial(self._evaluate, closure)
        alone = len(self._optimizers) == 1
        if closure is not None and not (alone and scaler is None):
            raise RuntimeError(
                "gradclip cannot clip a closure's gradients under a GradScaler, or for a list of "
                "optimizers; run the backward pass before step()"
            )
        # torch's fused optimizers take the scaler's notes, and the clip's, without a host wait.
        takes_notes = optimizer in self._fused and type(optimizer).__module__.startswith("torch.")
        if closure is not None or (alone and not self._is_wrapper and (not scaler or takes_notes)):
            report = self._attachment.step(**self._arguments(), closure=closure, step=step)
            self._attachment.report = self._inner_report or report
            return results[-1] if results else report.loss
        with without_scaler_notes(optimizer):
            self._clip_then_step(optimizer, scaler, step)
        return results[-1] if results else None

    def watch_inner(self, inner: Any) -> None:
        """A wrapper may rewrite the gradients before it steps `inner`, as Opacus does. So they
        are checked once more at that moment, and clipped if they have changed."""
        self._is_wrapper = True

        def step(original: Any, *args: Any, **kwargs: Any) -> Any:
            if self._inner_check is None:
                return original(*args, **kwargs)
            will_evaluate = any(map(callable, (*args, kwargs.get("closure"))))
            if self._inner_report is None and not will_evaluate:
                self._inner_report = self._inner_check()
            skipped = self._inner_report is not None and self._inner_report.skipped
            return None if skipped else original(*args, **kwargs)

        self._attachment.wrap(inner, "step", step)

    def _evaluate(self, closure: Callable[[], Any]) -> Any:
        loss = closure()
        if isinstance(loss, float) or (isinstance(loss, Tensor) and loss.dim() == 0):
            self._attachment.fields["loss"] = loss if isinstance(loss, float) else loss.detach()
        return loss

    def _clip(self) -> Report:
        return self._attachment.prepare(**self._arguments(), same_step=True).apply()

    def _clip_then_step(self, optimizer: Any, scaler: Any, step: Callable[[], None]) -> None:
        report, pending = self._decisions.take(optimizer), None
        if report is None:
            refuse_fp16(scaler, [each for each in self._optimizers if each not in self._fused])
            keep_overflow(scaler, self._optimizers)
            pending = self._attachment.prepare(**self._arguments(), scaler=scaler, same_step=True)
            report = pending.apply()
        try:
            if not report.skipped:
                step()
            elif scaler and (wrapper := caller("accelerate", "AcceleratedOptimizer")):
                wrapper._accelerate_step_called = False  # How it learns of a skip.
        finally:
            if pending is not None:
                others = (each for each in self._optimizers if each is not optimizer)
                self._decisions.leave(self._inner_report or report, others)
                self._inner_report = None
                pending.close()

    def _warn_if_a_trainer_clips(self) -> None:
        self._looked_for_trainers = True
        limits = [getattr(caller("transformers", "Trainer"), "args", None)]
        limits += [caller(package, "Trainer") for package in ("lightning", "pytorch_lightning")]
        for holder in limits:
            for name in ("max_grad_norm", "gradient_clip_val"):
                if (getattr(holder, name, None) or 0) > 0:
                    self._attachment.warn_once(
                        f"the Trainer clips first, by its {name}, so the attached optimizer logs "
                        "and learns from norms that are already clipped. Attach to the Trainer "
                        f"instead, or set {name} to 0"
                    )

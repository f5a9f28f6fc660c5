"""Makes an optimizer's own `step` clip first. All adapters for optimizers share this."""

from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from typing import Any

from torch import Tensor

from gradclip import Attachment, PendingClip, Report
from gradclip._torch import frames
from gradclip._torch.tensors import is_in_backward_pass
from gradclip.integrations._loss_scale import step_after_overflows_too, without_scaler_notes
from gradclip.integrations._objects import has_stepped, is_dummy_step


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
        self._shared_step: PendingClip | None = None  # The latest, which others may yet follow.
        self._is_wrapper = False
        self._inner_reports: list[Report] | None = None  # A list while a wrapper steps.
        for optimizer in optimizers:
            step_after_overflows_too(attachment, optimizer)
        if any(map(has_stepped, optimizers)):
            attachment.expect_state()

    def __call__(self, optimizer: Any, original: Any, *args: Any, **kwargs: Any) -> Any:
        # torch's helpers pass this keyword.
        if "closure" in kwargs and kwargs["closure"] is None and is_dummy_step(optimizer):
            return original(*args, **kwargs)
        closure = kwargs.pop("closure", None)
        if args and (args[0] is None or callable(args[0])):
            closure, args = args[0], args[1:]
        scaler = kwargs.pop("grad_scaler", None)
        if "found_inf" in vars(optimizer):
            scaler = frames.stepping_scaler()
        self._attachment.fields.pop("loss", None)
        results: list[Any] = []
        inner_reports: list[Report] = []

        def step(_: Any, **given: Any) -> None:
            self._inner_reports = inner_reports
            inner_reports.clear()
            try:
                results.append(original(*args, **given, **kwargs))
            finally:
                self._inner_reports = None

        with nullcontext() if scaler is None else without_scaler_notes(optimizer):
            report = self._clip_and_step(optimizer, step, closure, scaler)
        self._attachment.report = inner_reports[-1] if inner_reports else report
        if scaler is not None and not results:
            wrapper = frames.stepping_accelerated_optimizer()
            if wrapper is not None:
                wrapper._accelerate_step_called = False  # How it learns of a skip.
        return results[-1] if results else report.loss

    def _clip_and_step(self, optimizer: Any, step: Any, closure: Any, scaler: Any) -> Report:
        attachment, alone = self._attachment, len(self._optimizers) == 1
        if closure is not None:
            if scaler is not None or not alone:
                raise RuntimeError(
                    "gradclip cannot clip a closure's gradients under a GradScaler, or for a list "
                    "of optimizers; run the backward pass before step()"
                )
            closure = partial(self._evaluate, closure)
            return attachment.step(**self._arguments(), closure=closure, step=step)
        if alone and not self._is_wrapper:
            return attachment.step(
                **self._arguments(), scaler=scaler, update_scaler=False, step=step
            )
        if not alone and is_in_backward_pass():
            raise RuntimeError(
                "these optimizers step during the backward pass, before all gradients exist, so "
                "they cannot share one norm. Step them afterwards, or attach to each by itself"
            )
        pending = self._shared_step
        if pending is None or not pending.covers(optimizer):
            pending = attachment.prepare(**self._arguments(), scaler=scaler, same_step=True)
            self._shared_step = pending
            if self._is_wrapper:
                pending.apply()
        return pending.step(step, only=optimizer, update_scaler=False)

    def watch_inner(self, inner: Any) -> None:
        """A wrapper may rewrite the gradients before it steps `inner`, as Opacus does. So they
        are checked once more at that moment, and clipped if they have changed."""
        self._is_wrapper = True

        def step(original: Any, *args: Any, **kwargs: Any) -> Any:
            reports = self._inner_reports
            if reports is None:
                return original(*args, **kwargs)
            will_evaluate = any(map(callable, (*args, kwargs.get("closure"))))
            if not reports and not will_evaluate:
                pending = self._attachment.prepare(**self._arguments(), same_step=True)
                reports.append(pending.apply())
            if reports and reports[-1].skipped:
                return None
            return original(*args, **kwargs)

        self._attachment.wrap(inner, "step", step)

    def _evaluate(self, closure: Callable[[], Any]) -> Any:
        loss = closure()
        if isinstance(loss, float):
            self._attachment.fields["loss"] = loss
        elif isinstance(loss, Tensor) and loss.dim() == 0:
            self._attachment.fields["loss"] = loss.detach()
        return loss

"""Accelerate without DeepSpeed: the user clips any parameters, and later steps each optimizer."""

import math
from collections.abc import Callable
from typing import Any

from torch import Tensor

from gradclip import Attachment, Clipper, Norm, PendingClip, Report
from gradclip._torch.optimizers import parameters_of
from gradclip.integrations._loss_scale import ScalerUpdates
from gradclip.integrations._objects import is_a

_LAYOUT_OPTIONS = (
    "sharded_over",
    "replicated_over",
    "averaged_over",
    "scope",
    "layout",
    "grad_attr",
)


def unwrapped(optimizer: Any) -> Any:
    while is_a(optimizer, "accelerate", "AcceleratedOptimizer"):
        optimizer = optimizer.optimizer
    return optimizer


class Clips:
    """Holds each clip's step until its optimizers have taken it."""

    def __init__(self, attachment: Attachment, accelerator: Any) -> None:
        self._attachment = attachment
        self._accelerator = accelerator
        self._open: dict[str, PendingClip] = {}  # By key; "" is for no prepared optimizer.
        self._shared: list[PendingClip] = []  # One optimizer has taken each; others may follow.
        self._scaler_updates = ScalerUpdates()
        self.is_put_off = False  # The next step is to make a trainer's clip.

    def clip(self, parameters: list[Tensor], **settings: Any) -> Tensor:
        call, strays, is_subset = self._call(parameters, self._accelerator._optimizers, settings)
        if settings["limit"] == math.inf and (is_subset or self._attachment.wants_limit):
            return self._measure(call)
        pending = self._attachment.prepare(**call, same_step=call["key"] in self._open)
        self._open[call["key"]] = pending
        report = pending.apply()
        if strays and report.skipped:
            # Their optimizer was not prepared, and cannot be told to skip. It passes over these.
            for parameter in strays:
                parameter.grad = None
            if not call["optimizer"]:
                self._open.pop("").close()
        return report.norm

    def put_off(self, model: Any, optimizer: Any) -> bool:
        """Leaves a clip of this model to the optimizer's step, if that would be the same clip."""
        trained = {id(each) for each in model.parameters() if each.requires_grad}
        stepped = {id(each) for each in parameters_of([optimizer]) if each.requires_grad}
        is_alone = self._accelerator._optimizers == [optimizer] and not self._open
        self.is_put_off = is_alone and trained == stepped
        return self.is_put_off

    def start_tracing(self) -> None:
        """Makes the Clipper before the first backward pass, if it is clear which that will be."""
        optimizers = self._accelerator._optimizers
        if self._attachment.report is None and len(optimizers) == 1:
            call = self._call(parameters_of(optimizers), optimizers, {})[0]
            self._attachment.clipper(call["key"], call["default_model"])

    def before_backward(self) -> None:
        self._scaler_updates.before_backward()
        if "" in self._open:  # Accelerate never sees the step of an optimizer it has not prepared.
            self._open.pop("").close()

    def step(
        self, optimizer: Any, original: Callable[..., Any], closure: Any, limit: Any
    ) -> Report:
        """Steps or skips one prepared optimizer."""
        inner, scaler = unwrapped(optimizer), self._accelerator.scaler
        # Under a scaler, Accelerate's own step would unscale again.
        step_inner = original if scaler is None else inner.step

        def step(_: Any, **given: Any) -> None:
            step_inner(**given)

        clips = self._take(inner)
        shared = [each for each in self._shared if inner in each.optimizers]
        if shared and not clips and closure is None and shared[-1].covers(inner):
            report = shared[-1].step(step, only=inner, update_scaler=False)
        elif clips and closure is None:
            report = self._step_on(clips, inner, step)
        else:
            self.is_put_off = False
            call = self._call(parameters_of([inner]), [optimizer], {"limit": limit})[0]
            try:
                report = self._attachment.step(
                    **call,
                    same_step=closure is not None,  # Not that of a clip which was dropped.
                    closure=closure,
                    step=step,
                    update_scaler=False,
                )
            finally:
                self._take(inner)  # The closure may have clipped.
        self._attachment.report = report
        self._scaler_updates.after_step(scaler, map(unwrapped, self._accelerator._optimizers))
        return report

    def drop(self, optimizer: Any) -> None:
        """Ends the steps that this optimizer has been clipped for, and has not taken."""
        for pending in self._take(unwrapped(optimizer)):
            pending.close()

    def _take(self, inner: Any) -> list[PendingClip]:
        keys = [key for key, pending in self._open.items() if inner in pending.optimizers]
        return [self._open.pop(key) for key in keys]

    def _step_on(self, clips: list[PendingClip], inner: Any, step: Callable[..., None]) -> Report:
        """Several clips may have reached this optimizer, and each may have reached others too."""
        *earlier, last = clips
        reports = []
        for pending in earlier:
            reports.append(pending.refresh().apply())
            pending.close()
        skipped = [report for report in reports if report.skipped]
        report = last.refresh().step(
            (lambda _: None) if skipped else step, only=inner, update_scaler=False
        )
        self._shared = [each for each in self._shared if inner not in each.optimizers]
        if len(last.optimizers) > 1 and not skipped:
            self._shared.append(last)
        return skipped[0] if skipped else report

    def _call(
        self, parameters: list[Tensor], among: list[Any], settings: dict[str, Any]
    ) -> tuple[dict[str, Any], list[Tensor], bool]:
        """Also the parameters with a gradient and no prepared optimizer, and whether the call
        leaves out parameters that its optimizers train."""
        unseen, prepared = {id(p): p for p in parameters}, self._accelerator._optimizers
        asked, reached, places, is_subset = set(unseen), [], [], False
        for optimizer in among:
            own = parameters_of([optimizer])
            start = next((at for at, p in enumerate(own) if id(p) in asked), None)
            if start is None:
                continue
            whole = all(id(p) in asked or not p.requires_grad for p in own)
            # Checkpoints store the key, so freezing a layer must not change it.
            places.append(f"{prepared.index(optimizer)}:{0 if whole else start}")
            reached.append(unwrapped(optimizer))
            is_subset = is_subset or not whole
            for parameter in own:
                unseen.pop(id(parameter), None)
        key = ",".join(places)
        is_one_of_several = is_subset or len(reached) < len(prepared)
        name = f"optimizer {key if is_subset else key.replace(':0', '')}".strip()
        call = {
            "key": key,
            "default_model": list(self._accelerator._models) or parameters,
            "optimizer": reached,
            "layout_keywords": {"name": name} if is_one_of_several else {},
            "parameters": parameters,
            "scaler": self._accelerator.scaler if reached else None,
            **settings,
        }
        return call, [p for p in unseen.values() if p.grad is not None], is_subset

    def _measure(self, call: dict[str, Any]) -> Tensor:
        """The norm alone, as no step: that of a layer, or for a rule that awaits its limit."""
        model, options = self._attachment.model, self._attachment.options
        clipper = Clipper(
            call["default_model"] if model is None else model,
            Norm(math.inf, call["norm_type"]),
            **{name: options[name] for name in _LAYOUT_OPTIONS if name in options},
        )
        keywords = {name: call[name] for name in ("scaler", "parameters")}
        return clipper.prepare(call["optimizer"], **keywords).apply().norm

"""Accelerate without DeepSpeed: the user clips any parameters, and later steps each optimizer."""

import math
from collections.abc import Callable
from typing import Any

from torch import Tensor

from gradclip import Attachment, Clipper, Norm
from gradclip.integrations._callers import is_a
from gradclip.integrations._loss_scale import keep_overflow, refuse_fp16
from gradclip.integrations._parameters import parameters_of
from gradclip.integrations._shared_decision import SharedDecisions

_LAYOUT_OPTIONS = ("sharded_over", "replicated_over", "scope", "layout", "grad_attr")


def _unwrapped(optimizer: Any) -> Any:
    while is_a(optimizer, "accelerate", "AcceleratedOptimizer"):
        optimizer = optimizer.optimizer
    return optimizer


class Clips:
    """Remembers each clip until an optimizer steps on it. A call is the arguments of one clip."""

    def __init__(self, attachment: Attachment, accelerator: Any) -> None:
        self._attachment = attachment
        self._accelerator = accelerator
        self._open: dict[str, dict[str, Any]] = {}  # The latest call for each key.
        self._decisions = SharedDecisions()
        self._unprepared_kinds: set[tuple[str, bool]] = set()

    def clip(self, parameters: list[Tensor], **settings: Any) -> Tensor:
        call, strays, is_subset = self._call(parameters, self._accelerator._optimizers, settings)
        refuse_fp16(call["scaler"], call["optimizer"])
        keep_overflow(call["scaler"], call["optimizer"])
        if settings["limit"] == math.inf and (is_subset or self._attachment.wants_limit):
            return self._measure(call)
        same_step = call["key"] in self._open
        if call["optimizer"]:
            self._open[call["key"]] = call
        else:
            same_step = self._continues_an_unseen_step(settings)
        report = self._attachment.prepare(**call, same_step=same_step).apply()
        if strays and report.skipped:
            # Their optimizer was not prepared, and cannot be told to skip. It passes over these.
            for parameter in strays:
                parameter.grad = None
            self._unprepared_kinds.clear()
        return report.norm

    def step(self, optimizer: Any, original: Callable[..., Any], closure: Any, limit: Any) -> bool:
        """Steps or skips one prepared optimizer, and returns whether it skipped."""
        inner, attachment = _unwrapped(optimizer), self._attachment
        calls, earlier = self.end(optimizer), self._decisions.take(inner)
        # Under a scaler, Accelerate's own step would unscale again.
        step_inner = original if self._accelerator.scaler is None else inner.step
        if earlier is not None and not calls and closure is None:
            if not earlier.skipped:
                step_inner()
            return earlier.skipped
        keep_overflow(self._accelerator.scaler, [inner])
        if not calls or closure is not None:
            calls = [self._call(parameters_of([inner]), [optimizer], {"limit": limit})[0]]
            calls[0]["same_step"] = closure is not None  # Not that of a clip which was dropped.
            if not getattr(inner, "_step_supports_amp_scaling", False):
                refuse_fp16(self._accelerator.scaler, [inner])
        if len(calls) == 1 and len(calls[0]["optimizer"]) == 1:
            try:
                return attachment.step(
                    **calls[0], closure=closure, step=lambda _, **given: step_inner(**given)
                ).skipped
            finally:
                self.end(optimizer)  # The closure may have clipped.
        return self._step_on_several(inner, step_inner, calls)

    def end(self, optimizer: Any) -> list[dict[str, Any]]:
        """Forgets, and returns, the calls that reached this optimizer since its last step."""
        inner = _unwrapped(optimizer)
        keys = [key for key, call in self._open.items() if inner in call["optimizer"]]
        return [self._open.pop(key) for key in keys]

    def _step_on_several(
        self, inner: Any, step_inner: Callable[[], Any], calls: list[dict[str, Any]]
    ) -> bool:
        """Several clips reached this optimizer, or one clip reached others too."""
        reports, others = [], [o for call in calls for o in call["optimizer"] if o is not inner]
        for call in calls:
            pending = self._attachment.prepare(**call, same_step=True)
            reports.append(pending.apply())
            if call is not calls[-1]:
                pending.close()
        outcome = next((report for report in reports if report.skipped), reports[-1])
        pending.step(lambda each: step_inner() if each is inner and not outcome.skipped else None)
        self._decisions.leave(outcome, others)
        self._attachment.report = outcome
        return outcome.skipped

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
            reached.append(_unwrapped(optimizer))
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

    def _continues_an_unseen_step(self, settings: dict[str, Any]) -> bool:
        """Without a prepared optimizer no step is seen. A step ends when a kind of call repeats."""
        kind = settings["algorithm"], settings["limit"] == math.inf
        if kind in self._unprepared_kinds:
            self._unprepared_kinds.clear()
        self._unprepared_kinds.add(kind)
        return len(self._unprepared_kinds) > 1

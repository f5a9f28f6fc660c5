"""The Clipper class."""

import os
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from gradclip._backends.base import Scalar
from gradclip._clipper import stepping
from gradclip._clipper.catalog import Catalog, GroupSpec
from gradclip._clipper.decision import Decision
from gradclip._clipper.ledger import Ledger, describe_nonfinite
from gradclip._clipper.loss_scale import LossScale, parameters_of
from gradclip._clipper.report import Report
from gradclip._clipper.runners import runners_for
from gradclip._clipper.source import Source
from gradclip._clipper.state import State
from gradclip._compiled import never_traced
from gradclip._flow.find import Found, Parameters, find
from gradclip._flow.layout import ReplicatedOver, Scope, ShardedOver, Told, lay_out
from gradclip._history.log import StepLog
from gradclip._rules import Rules

Optimizers = torch.optim.Optimizer | Sequence[torch.optim.Optimizer]


class _Clipped(NamedTuple):
    """The report of a `clip`, and one gradient by which to tell whether it still holds."""

    report: Report
    parameter: Tensor | None = None
    gradient: Callable[[], Tensor | None] = lambda: None
    version: int = 0


class Clipper:
    """Unscales, measures, clips, and steps or skips, with one decision on all ranks.

    Args:
        model: A module, a list of modules (pipeline stages), parameters, or named parameters.
        rule: A rule, a function from norm to limit, or a list of them, applied in order. With
            none, it measures, reports and skips.
        groups: Dicts with ``"params"`` (parameters, modules, or patterns for names), and either
            a ``"rule"`` of their own or ``"exempt": True``.
        sharded_over: As in `clip_grad_norm_`; so are `replicated_over` and `scope`.
        grad_attr: The attribute of a parameter that holds its gradient.
        error_if_nonfinite: Raise RuntimeError instead of skipping.
        max_skips: Raise RuntimeError after this many skipped steps in a row; None for never.
        per_parameter: Report each parameter's norm. All ranks must agree on it.
        log: A JSON Lines file, to which rank 0 appends each step.
    """

    def __init__(
        self,
        model: Parameters | Iterable[tuple[str, Tensor]] | Mapping[str, Tensor],
        rule: Rules = None,
        *,
        groups: Iterable[Mapping[str, Any]] = (),
        sharded_over: ShardedOver = None,
        replicated_over: ReplicatedOver = None,
        scope: Scope = "global",
        grad_attr: str = "grad",
        error_if_nonfinite: bool = False,
        max_skips: int | None = 100,
        per_parameter: bool = False,
        log: str | os.PathLike[str] | None = None,
    ) -> None:
        self._source = model if isinstance(model, Source) else Source.of(model)
        self._source.attribute = grad_attr
        self._told = Told(sharded_over, replicated_over, scope)
        own = [GroupSpec.of(group, position) for position, group in enumerate(groups)]
        self._specs = [GroupSpec("main", [], runners_for(rule)), *own, GroupSpec("", [], None)]
        if len({spec.name for spec in self._specs}) < len(self._specs):
            raise ValueError("groups need different names, and 'main' and '' are taken")
        self._error_if_nonfinite = error_if_nonfinite
        self._per_parameter = per_parameter
        self._ledger = Ledger(None if log is None else StepLog(log), max_skips)
        self._catalog: Catalog | None = None
        self._clipped: _Clipped | None = None
        if log is not None:
            weakref.finalize(self, self._ledger.settle)  # The last steps may still be unread.

    @never_traced
    def clip(self, optimizer: Optimizers | None = None, *, scaler: Any = None) -> Report:
        """Clips without stepping. If the report says `skipped`, do not step.

        With a scaler it unscales too, and needs the optimizer; ``scaler.step`` or `step` follows.
        """
        optimizers = _listed(optimizer)
        loss_scale = LossScale(scaler, optimizers)
        decision, report = self._decide(optimizers, loss_scale.in_memory, on_host=False)
        decision.write()
        loss_scale.note(decision.skip)
        self._clipped = _Clipped(report)
        for parameter in decision.found.parameters:
            if (gradient := getattr(parameter, self._source.attribute, None)) is not None:
                self._clipped = _Clipped(
                    report, parameter, weakref.ref(gradient), gradient._version
                )
                break
        self._ledger.raise_if_stuck()
        return report

    @never_traced
    def step(
        self,
        optimizer: Optimizers,
        *,
        scaler: Any = None,
        closure: Callable[[], Any] | None = None,
    ) -> Report:
        """Clips, unless `clip` just has; steps or skips; and updates the scaler once.

        A `closure` computes the loss and the gradients. Each of its evaluations is clipped.
        """
        return self._step(_listed(optimizer), scaler, closure, lambda each, **kw: each.step(**kw))

    def state_dict(self) -> dict[str, Any]:
        """The step count and what the rules have learned, as plain values. Never communicates."""
        return self._state().save()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Raises ValueError, and changes nothing, for another rule, model or version."""
        self._state().load(state)

    def _state(self) -> State:
        found, catalog = self._find([])
        return State(self._ledger, self._specs, catalog, found, self._told)

    def _find(self, stepped: list[Tensor]) -> tuple[Found, Catalog]:
        found, outside = self._source.find(stepped)
        if self._catalog is None or not self._catalog.holds(found, outside):
            source, own, lenient = self._source, self._specs[1:-1], self._told.staged
            if own and source.only is not None:  # A group may lie in the rest of the model.
                whole = find(source.items)
                Catalog(whole, set(), source.entries(whole), own, lenient)
                lenient = True
            self._catalog = Catalog(found, outside, source.entries(found), own, lenient)
        return found, self._catalog

    @torch.no_grad()
    def _decide(
        self, optimizers: list[Any], scale_of: Callable[[Found], Scalar], on_host: bool
    ) -> tuple[Decision, Report]:
        """Runs the rules. The caller ends the decision with its `write` or `hand_off`."""
        self._clipped = None
        found, catalog = self._find([] if self._source.closed else parameters_of(optimizers))
        if self._source.gradients is not None:
            apart = self._source.gradients()
            found.grads = [apart.get(id(parameter)) for parameter in found.parameters]
        decision = Decision(
            found,
            lay_out(found, self._told),
            catalog,
            self._specs,
            scale_of(found),
            on_host=self._error_if_nonfinite or (on_host and found.device.type != "xla"),
            unsplit=self._source.unsplit,
        )
        parts = decision.parts(self._per_parameter, cheap=self._ledger.log is not None)
        decision.run_rules()
        report = Report(self._ledger.steps + 1, decision.facts(parts), self._per_parameter)
        if self._error_if_nonfinite and report.skipped:
            raise RuntimeError(f"nothing was clipped or stepped: {describe_nonfinite(report)}")
        self._ledger.add(report)
        return decision, report

    def _just_clipped(self, loss_scale: LossScale) -> Report | None:
        clipped, self._clipped = self._clipped, None
        if clipped is None:
            return None
        if clipped.parameter is not None:
            now: Any = getattr(clipped.parameter, self._source.attribute, None)
            if now is None or now._version != clipped.version or now is not clipped.gradient():
                return None
        if loss_scale.outstanding:
            raise RuntimeError(
                "clip() saw gradients that were still scaled; call clip(optimizer, scaler=scaler)"
            )
        return clipped.report

    def _step(
        self,
        optimizers: list[Any],
        scaler: Any,
        closure: Callable[[], Any] | None,
        step: Callable[..., Any],
    ) -> Report:
        if not optimizers:
            raise ValueError("step() needs an optimizer")
        loss = None if closure is None else torch.enable_grad()(closure)()
        loss_scale = LossScale(scaler, optimizers)
        fused = self._source.attribute == "grad" and stepping.are_fused(optimizers)
        report, factor = self._prepare(optimizers, loss_scale, fused)

        def evaluate_again() -> Any:
            nonlocal report
            if loss_scale.enabled:
                raise RuntimeError("a scaler cannot serve an optimizer that repeats its closure")
            assert closure is not None
            again = torch.enable_grad()(closure)()
            report, _ = self._prepare(optimizers, loss_scale, fused=False)
            if report.skipped:
                raise stepping.Abandoned(f"in the closure, {describe_nonfinite(report)}")
            return again

        for optimizer in optimizers:
            with stepping.guard(optimizer, report, factor) as go:
                if go and closure is not None:
                    stepping.with_closure(partial(step, optimizer), optimizer, loss, evaluate_again)
                elif go:
                    step(optimizer)
        loss_scale.update()
        self._ledger.raise_if_stuck()
        report.loss = loss
        return report

    def _prepare(
        self, optimizers: list[Any], loss_scale: LossScale, fused: bool
    ) -> tuple[Report, Scalar | None]:
        """The report; and a factor, if fused optimizers are to take it and the skip."""
        factor: Scalar | None = None
        report = self._just_clipped(loss_scale)
        if report is None:
            decision, report = self._decide(optimizers, loss_scale.in_memory, on_host=not fused)
            fused = fused and decision.worth_handing_off()
            if fused and stepping.can_take_over(optimizers, decision.found):
                factor = decision.hand_off()
            else:
                decision.write()
        elif fused and report.norm.is_cuda and stepping.can_take_over(optimizers, Found([], [])):
            factor = 1.0
        loss_scale.note(report._facts.skip)
        return report, factor


def _listed(optimizer: Any) -> list[Any]:
    optimizers = [] if optimizer is None else optimizer
    optimizers = list(optimizers) if isinstance(optimizers, list | tuple) else [optimizers]
    for each in optimizers:
        if not callable(getattr(each, "step", None)):
            raise TypeError(f"expected an optimizer, but got a {type(each).__name__}")
    return optimizers

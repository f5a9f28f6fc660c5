"""The Clipper class."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from gradclip._clip import checkpoints
from gradclip._clip.closures import step_with_closure
from gradclip._clip.compiled import never_traced
from gradclip._clip.groups import Group
from gradclip._clip.layers import past_peft
from gradclip._clip.pending import PendingClip
from gradclip._clip.planner import model_items
from gradclip._clip.report import Report
from gradclip._clip.run import Run, Settings, StepOptions, listed_optimizers
from gradclip._clip.trace import TraceOptions
from gradclip._layout.sharding import (
    AveragedOver,
    Layout,
    ReplicatedOver,
    Scope,
    ShardedOver,
    ShardingOptions,
)
from gradclip._rules import Rules
from gradclip._torch.parameters import Parameters

Model = Parameters | Iterable[tuple[str, Tensor]] | Mapping[str, Tensor]
Optimizers = torch.optim.Optimizer | Sequence[torch.optim.Optimizer]


class Clipper:
    """Unscales, measures, clips, and steps or skips, with one decision on all ranks.

    Args:
        model: What `clip_grad_norm_` takes, or named parameters.
        rule: A rule, a function from norm to limit, text as in `Rule.parse`, or a list of them,
            applied in order. With none, it measures, reports and skips.
        groups: Dicts with ``"params"`` (parameters, modules, or patterns for names), either a
            ``"rule"`` of their own or ``"exempt": True``, and optionally a ``"name"``.
        sharded_over: As in `clip_grad_norm_`; so are `replicated_over`, `averaged_over`, `scope`
            and `layout`.
        grad_attr: The attribute of a parameter that holds its gradient.
        error_if_nonfinite: Raise RuntimeError instead of skipping a non-finite step.
        max_skips: Raise RuntimeError after this many skipped steps in a row; None for never.
        per_parameter: Report each parameter's norm. All ranks must agree on it.
        layers: Report per-layer norms: with ``"auto"``, of the model's repeated blocks; or of the
            modules this many levels down, or of the parameters that match each of these patterns.
            PEFT's wrappers count as no level. All ranks must agree on it.
        check_replicas: Compare the copies of replicated gradients in every so-manyth step.
        log: A JSON Lines file, to which rank 0 appends each step.
        name: Written in each line of the log.
        strict: The default for `load_state_dict`.
        trace: Measure each rank's and each micro-batch's own gradient, and report the ``culprits``.
            It may be a function from a batch to more of its fields. All ranks must agree on it.
        save_inputs: A folder, in which each culprit's rank saves its inputs.
        max_saved_inputs: The most files that all ranks together write there.

    Raises:
        ValueError, TypeError: For bad settings, or a `log` that is some other file.
    """

    def __init__(
        self,
        model: Model,
        rule: Rules = None,
        *,
        groups: Iterable[Mapping[str, Any]] = (),
        sharded_over: ShardedOver = None,
        replicated_over: ReplicatedOver = None,
        averaged_over: AveragedOver = None,
        scope: Scope = "global",
        layout: Layout | None = None,
        grad_attr: str = "grad",
        error_if_nonfinite: bool = False,
        max_skips: int | None = 100,
        per_parameter: bool = False,
        layers: int | str | Sequence[str] | None = None,
        check_replicas: int | None = None,
        log: str | os.PathLike[str] | None = None,
        name: str | None = None,
        strict: bool = True,
        trace: bool | Callable[[Any], Mapping[str, Any]] = False,
        save_inputs: str | os.PathLike[str] | None = None,
        max_saved_inputs: int = 10,
    ) -> None:
        items, names, stages = model_items(model)
        own = [Group.of(group, position) for position, group in enumerate(groups)]
        settings = Settings(
            [Group("main", [], rule), *own],
            ShardingOptions(
                sharded_over, replicated_over, scope, layout, averaged_over
            ).with_stages(stages),
            grad_attr,
            error_if_nonfinite,
            max_skips,
            per_parameter,
            past_peft(layers, items, names),
            check_replicas,
            None if log is None else os.path.abspath(log),
            name,
            TraceOptions.of(trace, save_inputs, max_saved_inputs),
        )
        self._strict = strict
        self._run = Run((items, names), settings)
        self._run.save_statistics()
        self._run.start_tracing()

    @property
    def model(self) -> list[Any]:
        """The modules or parameters. Assign anything that the constructor takes."""
        return self._run.model[0]

    @model.setter
    def model(self, model: Model) -> None:
        items, names, stages = model_items(model)
        settings = self._run.settings
        self._run.settings = settings._replace(sharding=settings.sharding.with_stages(stages))
        self._run.set_model((items, names))
        self._run.start_tracing()

    @never_traced
    def note(self, inputs: Any = None, /, **fields: Any) -> None:
        """Describes the coming backward pass, for the case that it is a culprit. Several calls add
        up. Without ``trace=`` it does nothing.

        Args:
            inputs: The batch, for `save_inputs` and a `trace` function. By default it is what the
                model is called with.
            **fields: Numbers, text, tensors, or lists of these. The host does not wait for them.

        Raises:
            TypeError: A field is something else.
        """
        if self._run.tracer is not None:
            self._run.tracer.note(inputs, fields)

    @never_traced
    def prepare(
        self,
        optimizer: Optimizers | None = None,
        *,
        scaler: Any = None,
        loss_scale: float | Tensor | None = None,
        parameters: list[Tensor] | None = None,
        gradients: Mapping[int, Tensor] | None = None,
        rule: Rules = None,
        same_step: bool = False,
        error_if_nonfinite: bool | None = None,
        fields: Mapping[str, Any] | None = None,
        stepped: bool = True,
    ) -> PendingClip:
        """Measures, communicates and decides. It clips nothing yet.

        Args:
            optimizer: One or several. Their parameters that the Clipper does not have are unscaled
                and checked for NaN, but not clipped; or, with ``stepped=False``, left alone.
            scaler: A GradScaler. It needs the optimizer.
            loss_scale: What the gradients are scaled by, where there is no GradScaler.
            parameters: Clip only these. The model then supplies names and layout.
            gradients: This rank's gradients by ``id(parameter)``, where they are kept apart.
            rule: The main group's rule for this call, such as a framework's present limit. It must
                have no state, and need only the global norm. It holds for the rest of the step.
                If the Clipper's own rules only skip, it follows them.
            same_step: If the last clip was applied, and its step has not ended, belong to that
                step: one count and one log line. Unchanged gradients are then only checked, and a
                `rule` that differs is applied as well. If they have changed on any rank, all ranks
                decide again.
            error_if_nonfinite: In place of the constructor's.
            fields: Numbers, text or one-element tensors for the report and the log line. They make
                the host wait for nothing.

        Raises:
            As `clip_grad_norm_` does, on all ranks; and RuntimeError if ranks differ in loss scale.
        """
        options = StepOptions(
            optimizer=optimizer,
            scaler=scaler,
            loss_scale=loss_scale,
            parameters=parameters,
            gradients=gradients,
            rule=rule,
            same_step=same_step,
            error_if_nonfinite=error_if_nonfinite,
            fields=fields,
            stepped=stepped,
        )
        pending = PendingClip(self._run, options)
        pending._watch()
        return pending

    @never_traced
    def clip(
        self,
        optimizer: Optimizers | None = None,
        *,
        scaler: Any = None,
        fields: Mapping[str, Any] | None = None,
    ) -> Report:
        """Clips without stepping. If the report says `skipped`, do not step.

        With a scaler it unscales too, and needs the optimizer; ``scaler.step`` or `step` follows.
        It is ``prepare(...).apply()``.
        """
        return PendingClip(self._run, StepOptions(optimizer, scaler, fields=fields)).apply()

    def step(
        self,
        optimizer: Optimizers,
        *,
        scaler: Any = None,
        closure: Callable[[], Any] | None = None,
        fields: Mapping[str, Any] | None = None,
        step: Callable[..., object] | None = None,
        update_scaler: bool = True,
        **keywords: Any,
    ) -> Report:
        """Clips; steps or skips; and updates the scaler once.

        After `clip` it reads the gradients once more. It keeps that decision if they are as `clip`
        left them, and decides again if not; either way the step counts once.

        Args:
            closure: Computes the loss and the gradients. Each of its evaluations is clipped.
            step: Called with each optimizer, and any closure, in place of its own ``step``.
            update_scaler: False leaves ``scaler.update()`` to the caller, as a loop must that runs
                a backward pass between two optimizers' steps.
            **keywords: Those of `prepare`, which describes the other arguments too.
        """
        keywords = {"same_step": True, **keywords, "scaler": scaler, "fields": fields}
        if closure is None:
            return self._prepare_step(optimizer, keywords).step(step, update_scaler=update_scaler)
        return step_with_closure(
            listed_optimizers(optimizer),
            closure,
            lambda: self._prepare_step(optimizer, keywords),
            step,
            scaled=scaler is not None and scaler.is_enabled(),
            update_scaler=update_scaler,
        )

    @never_traced
    def _prepare_step(self, optimizer: Optimizers, keywords: dict[str, Any]) -> PendingClip:
        return PendingClip(self._run, StepOptions(optimizer, needs_optimizer=True, **keywords))

    def _change_rule(self, rule: Rules) -> None:
        """Goes on with the same rules under other limits. Only `totals` start afresh."""
        old = self._run
        saved = old.save()
        old.end_step()
        old.flush()
        main, *others = old.settings.groups
        groups = [main._replace(rule=rule), *others]
        self._run = Run(old.model, old.settings._replace(groups=groups))
        self._run.statistics, self._run.is_attached = old.statistics, old.is_attached
        self._run.checked_as = old.checked_as
        self._run.tracer = old.tracer
        self._run.load(saved, strict=False)

    def state_dict(self) -> dict[str, Any]:
        """The step count and what the rules have learned, as plain values. Never communicates."""
        return checkpoints.for_saving(self._run.save(), self._run.settings.sharding)

    def load_state_dict(self, state: Mapping[str, Any], strict: bool | None = None) -> None:
        """Goes on from saved state. Limits, thresholds and caps may have changed since, and layers
        may have been added or removed.

        Args:
            strict: Refuse state from another rule, or per-tensor state from a model whose layers
                have other shapes. If False, what does not fit starts afresh, with a warning.

        Raises:
            ValueError: For such state, damaged state, or a newer version. Nothing is changed.
        """
        strict = self._strict if strict is None else strict
        if checkpoints.was_absent(state):
            checkpoints.refuse_or_warn(strict)
        else:
            sharding = self._run.settings.sharding
            own = checkpoints.for_loading(state, sharding, self._run.save, strict)
            self._run.load(own, strict)
            self._run.checked_as = object()
            self._run.save_statistics()

    def flush(self) -> None:
        """Completes the log: waits for reports that are on a device, and logs an open step."""
        self._run.flush()

    def totals(self) -> dict[str, float]:
        """The numbers of ``steps``, and of those ``skipped`` and ``clipped`` in this process; and
        the ``largest_norm`` since this was last called. It waits for the device."""
        totals = self._run.engine.take_totals()
        return dict(zip(("steps", "skipped", "clipped", "largest_norm"), totals, strict=True))

    def is_sharded(self, parameters: list[Tensor] | None = None) -> bool:
        """Whether a call on these parameters would communicate. This one does not.

        Raises the ValueError that such a call would raise for its layout.
        """
        plan = self._run.planner.plan_for_state(None if parameters is None else [parameters])
        if plan.error:
            raise ValueError(plan.error)
        return plan.communicates

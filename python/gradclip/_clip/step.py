"""One optimizer step: when it is open, how it is decided, and the ways to finish it.

The calls say where a step begins and ends:

- `Clipper.clip` and `Clipper.prepare` begin a step, and end any step that is still open.
- `Clipper.step` continues the step that `clip` left open, or else begins one. It always ends it.
- A PendingClip is the caller's handle on the step. Its `step`, `hand_off` and `close` end the step.

`Step` is the only type that knows whether a step is open. It holds no gradient, because the
Clipper keeps it from one call to the next. The PendingClip holds the gradients until it has
written them.
"""

import dataclasses
import functools
import math
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from torch import Tensor
from torch.amp import GradScaler
from torch.optim import Optimizer

from gradclip import _native
from gradclip._backend.gradients import Gradients, hold_gradients, in_plan_order
from gradclip._backend.local_norm import local_norm_now
from gradclip._clip.fields import FieldValue, checked_fields
from gradclip._clip.report import Report
from gradclip._clip.sketch import Sketcher
from gradclip._clip.trace import Tracer
from gradclip._layout.plan import Plan
from gradclip._native import Finish, FusedSupport
from gradclip._pickles import public
from gradclip._rules import Rules
from gradclip._torch import optimizers as torch_optimizers
from gradclip._torch.compiler import never_traced
from gradclip._torch.marks import BackwardMark, GradientMark, WeightMark
from gradclip._torch.optimizers import Undo, gradients_of, parameters_of
from gradclip._torch.parameters import ParamsAndGrads, on_own_gpu
from gradclip._torch.scaler import LossScale, is_stepped_by_scaler, scale_left_on
from gradclip._torch.tensors import is_capturing

if TYPE_CHECKING:
    from gradclip._clip.clipper import Clipper


@dataclasses.dataclass(slots=True)
class StepOptions:
    """One call's arguments, which `Clipper.prepare` describes."""

    optimizers: list[Optimizer]
    scaler: GradScaler | None = None
    loss_scale: float | Tensor | None = None
    parameters: list[Tensor] | None = None
    gradients: Mapping[int, Tensor] | None = None
    rule: Rules = None
    same_step: bool = False
    error_if_nonfinite: bool | None = None
    fields: Mapping[str, object] | None = None
    stepped: bool = True
    # The call is `Clipper.step`, so the optimizers step as soon as the step is decided.
    steps_now: bool = False
    # The closure has raised this. It is raised again once the other ranks know.
    closure_error: Exception | None = None


class Step:
    """One optimizer step, from its first decision until it ends.

    Attributes:
        report: The report of the step's latest decision.
        rule: The `rule=` of the latest call, which holds for the rest of the step.
        was_written: Whether a call has clipped the gradients and left the step open.
        had_scaler: Whether the latest call was given an enabled scaler.
        waiting_optimizers: After one of several optimizers has taken the step, this marks the
            gradients of each optimizer that may still follow, under the optimizer's id.
    """

    __slots__ = (
        "_backward_after_rejection",
        "_engine",
        "_gradients",
        "_native",
        "_weights",
        "had_scaler",
        "report",
        "rule",
        "waiting_optimizers",
        "was_written",
    )

    def __init__(self, engine: _native.Engine, native: _native.Step) -> None:
        self._engine = engine
        self._native = native
        self.was_written = False
        self.waiting_optimizers: dict[int, GradientMark] = {}

    @property
    def is_open(self) -> bool:
        return self._native.is_open

    def end(self) -> None:
        """Makes the step's count, its rules' state and its log line final."""
        if self._native.is_open:
            self._engine.end_step()

    def record_decision(self, report: Report, rule: Rules, *, had_scaler: bool) -> None:
        self.report = report
        self.rule = rule
        self.had_scaler = had_scaler
        self._gradients: GradientMark | None = None
        self._weights: WeightMark | None = None
        self._backward_after_rejection: BackwardMark | None = None

    def record_writes(self, grads: list[Tensor | None]) -> None:
        """Marks the model's gradients as the writes have left them, for a later call."""
        self._gradients = GradientMark(grads)
        self.was_written = True

    def has_left(self, grads: list[Tensor | None]) -> bool:
        """Returns whether the model's gradients are as this step's writes have left them."""
        return self._gradients is not None and self._gradients.fits(grads)

    def record_rejection(self) -> None:
        """Makes a rule's skip stand until the next backward pass.

        The rejected gradients are zeros now, so no later call could find the reason again. But an
        optimizer would still move the weights by its momentum.
        """
        self._backward_after_rejection = BackwardMark()

    def watch_weights(self, parameters: list[Tensor], grads: list[Tensor | None]) -> None:
        """Prepares for the one end of a step that no call announces.

        After `clip` the user may step the optimizer by hand, and call `Clipper.step` in a later
        iteration. Those are two steps, and only the weights can show it.
        """
        trained = [i for i in range(len(parameters)) if grads[i] is not None]
        self._weights = WeightMark(parameters, trained)

    def is_continued_by(self, options: StepOptions) -> bool:
        """Returns whether a call may belong to this step. `compare` then says whether it does."""
        return self.is_open and (options.same_step or self._backward_after_rejection is not None)

    def compare(self, found: ParamsAndGrads, *, same_step: bool) -> tuple[bool, bool]:
        """Returns whether this rank's gradients have changed since this step's writes, and whether
        they belong to a new step.

        Both answers travel with the norm, and the engine goes by any rank that says yes.
        """
        if self._gradients is None:  # The decision was never written, so the rules must run again.
            return True, False
        in_model = found.in_model
        has_changed = not self.has_left(found.grads[:in_model])
        if self._backward_after_rejection is not None:
            has_ended = self._backward_after_rejection.has_run() or (has_changed and not same_step)
            return has_ended, has_ended
        if has_changed and self._weights is not None:
            return True, self._weights.has_moved(found.parameters[:in_model])
        return has_changed, False


class _Arguments(NamedTuple):
    """A call's arguments, checked and converted."""

    orders: frozenset[float]  # The orders of the norms that the rules need.
    fields: Sequence[tuple[str, FieldValue]] = ()
    loss_scale: LossScale | None = None
    carried_scale: float | Tensor | None = None  # The scale that all gradients carry.
    error: Exception | None = None  # It is raised once the other ranks know of it.


class _SkippedAfterHooks(Exception):
    """Leaves an optimizer's step from its last pre-hook, before any weight has moved."""


@public
class PendingClip:
    """A step that has been decided, but whose gradients have not been written yet.

    `Clipper.prepare` returns it. Read its `report`, and then finish it with `step`, `apply` or
    `hand_off`. Each of the three raises RuntimeError, and writes nothing, if the Clipper has made a
    later decision, or if this rank's gradients have been replaced or changed meanwhile. Call
    `refresh` after changing them. The three also raise RuntimeError once `max_skips` steps in a
    row have been skipped.

    To notice every change, `prepare` and these methods each read this rank's gradients again, and
    wait for the GPU. `Clipper.step` and `Clipper.clip` need neither.

    Attributes:
        report: The step's report.
        optimizers: The optimizers that were given to `prepare`.

    Example:
        >>> model = torch.nn.Linear(3, 1)
        >>> optimizer = torch.optim.SGD(model.parameters())
        >>> model(torch.ones(3)).backward()
        >>> pending = gradclip.Clipper(model, gradclip.Norm(1.0)).prepare(optimizer)
        >>> pending.report.grad_norm
        2.0
        >>> pending.step().clipped
        True
    """

    report: Report
    optimizers: list[Optimizer]

    def __init__(self, clipper: "Clipper", options: StepOptions) -> None:
        self._clipper = clipper
        self._options = options
        self.optimizers = options.optimizers
        self._gradients: Gradients | None = None

    @property
    def is_open(self) -> bool:
        """Whether the step is still open, and this object holds its latest decision."""
        return self._step.is_open and self._step.report is self.report

    # Deciding.

    def _decide(self) -> None:
        """Finds the gradients, and has the engine measure them and decide. It writes nothing."""
        clipper, options = self._clipper, self._options
        found, plan = clipper._find_and_plan(options)
        call = clipper._new_call(options)
        earlier, rule = clipper._latest_step, options.rule
        if earlier is not None and earlier.is_continued_by(options):
            call.same_step = True
            call.changed, call.ended = earlier.compare(found, same_step=options.same_step)
            if options.rule is None and options.same_step:
                rule = earlier.rule
        else:
            earlier = None
        arguments = self._check_arguments(found, plan, call, rule, earlier)
        try:
            self._decision, self._gradients = self._run_engine(found, plan, call, arguments)
        except BaseException:
            if clipper._tracer is not None:
                clipper._tracer.drop_passes()
            raise
        self._keep_decision(found, plan, call, arguments, earlier)
        self._step.record_decision(self.report, rule, had_scaler=arguments.loss_scale is not None)
        is_diagnosed = clipper._sketcher is not None or clipper._tracer is not None
        if is_diagnosed and not self._decision.is_captured:
            is_first = self._step is not earlier
            if clipper._sketcher is not None and not self._step.was_written:
                self._sketch(
                    clipper._sketcher, found, plan, call, arguments, is_first_decision=is_first
                )
            if clipper._tracer is not None:
                self._trace(clipper._tracer, found, plan, arguments, is_first_decision=is_first)
                clipper._engine.poll(logs_open_step=False)
        clipper._emit_warnings()

    def _check_arguments(
        self,
        found: ParamsAndGrads,
        plan: Plan,
        call: _native.CallOptions,
        rule: Rules,
        earlier: Step | None,
    ) -> _Arguments:
        """Checks the arguments, and completes `call` from them.

        It raises nothing, because the other ranks are about to wait for this one.
        """
        clipper, options = self._clipper, self._options
        orders = clipper._orders
        if options.closure_error is not None:
            _warn_of_closure_error(options.closure_error, plan)
            return _Arguments(orders, error=options.closure_error)
        try:
            orders = clipper._choose_rules(rule, call)
            may_be_consumed = clipper._consumed_check.is_watching or not found.any_gradient
            if may_be_consumed and earlier is None and clipper._reads_grad(options):
                clipper._consumed_check.run(
                    found,
                    self.optimizers,
                    local_norm_now,
                    follows_backward=clipper._is_attached,
                    is_sharded=plan.communicates,
                )
            _check_optimizers(options, found)
            if clipper._sketcher is not None:
                clipper._sketcher.check(clipper._planner, found, plan)
            fields = checked_fields(options.fields) if options.fields else ()
            if options.scaler is None or not options.scaler.is_enabled():
                return _Arguments(orders, fields, None, _scale_without_scaler(options, call))
            loss_scale = self._look_at_scaler(options.scaler, found, plan, call, earlier)
            return _Arguments(orders, fields, loss_scale, loss_scale.carried)
        except Exception as error:
            return _Arguments(orders, error=error)

    def _look_at_scaler(
        self,
        scaler: GradScaler,
        found: ParamsAndGrads,
        plan: Plan,
        call: _native.CallOptions,
        earlier: Step | None,
    ) -> LossScale:
        loss_scale = LossScale(scaler, self.optimizers, found, has_changed=call.changed)
        was_clipped_without_scaler = earlier is not None and not earlier.had_scaler
        if was_clipped_without_scaler and not call.changed and loss_scale.needs_unscaling:
            raise RuntimeError(
                "clip() saw gradients that were still scaled. Call clip(optimizer, scaler=scaler)."
            )
        # Under an adapter, the Clipper's clip has taken the place of the framework's `unscale_`.
        loss_scale.restore_overflow(also_after_own_clip=self._clipper._is_attached)
        call.under_scaler = True
        if loss_scale.still_scaled:
            still_scaled = in_plan_order(loss_scale.still_scaled, plan, cut=False)
            call.still_scaled = [i for i, is_scaled in enumerate(still_scaled) if is_scaled]
            call.remaining_scale = float(loss_scale.scale)
        return loss_scale

    def _run_engine(
        self, found: ParamsAndGrads, plan: Plan, call: _native.CallOptions, arguments: _Arguments
    ) -> tuple[_native.Decision, Gradients]:
        """Runs all of a decision's collectives: those of the layout check, and the norm's."""
        clipper, error = self._clipper, arguments.error
        check = None
        if found.distributed and not call.same_step:
            check = clipper._checks.start(clipper.model, found, plan, self.optimizers, call)
        decision = None
        try:
            with on_own_gpu(found):
                if check is not None:
                    error = check.before_decision(error)
                gradients = hold_gradients(
                    found, plan, arguments.orders, writable=True, error=error
                )
                _add_device_arguments(arguments, gradients.native, call)
                decision = clipper._engine.decide(gradients.native, call)
        finally:
            if check is not None:
                check.after_decision(decision)
        return decision, gradients

    def _keep_decision(
        self,
        found: ParamsAndGrads,
        plan: Plan,
        call: _native.CallOptions,
        arguments: _Arguments,
        earlier: Step | None,
    ) -> None:
        """Makes the report, and finds the step that the decision belongs to."""
        clipper, decision = self._clipper, self._decision
        if earlier is not None and decision.is_repeat:
            self.report = earlier.report
        else:
            norm = decision.norm
            if earlier is not None and not call.changed and norm is not None:
                norm = earlier.report.norm  # The device's new norm is that of clipped gradients.
            self.report = Report(decision.report, norm, found.device, float64=decision.float64)

        if earlier is not None and earlier.is_open:
            self._step = earlier
        else:
            self._step = clipper._latest_step = Step(clipper._engine, decision.step)

        self._loss_scale = arguments.loss_scale
        self._carries_scale = arguments.carried_scale is not None
        self._communicates = plan.communicates
        # The model's parameters come first, followed by those that only an optimizer has.
        self._parameters: list[Tensor] = found.parameters
        self._in_model: int = found.in_model
        self._unwritten: ParamsAndGrads | None = found
        self._is_left_scaled = False
        # These are set only if the caller's code may run between the decision and the step.
        self._fingerprint: int | None = None
        self._local_norm: float | None = None

    def _sketch(
        self,
        sketcher: Sketcher,
        found: ParamsAndGrads,
        plan: Plan,
        call: _native.CallOptions,
        arguments: _Arguments,
        *,
        is_first_decision: bool,
    ) -> None:
        """Sketches the gradients before they are clipped. It waits for the device."""
        clipper = self._clipper
        if is_first_decision and sketcher.steps_left == 0:
            clipper._sketcher = None
            return
        report = self._decision.report
        if report.overflowed or report.skip_reason == "refused":
            return
        scale = 1.0 if arguments.carried_scale is None else float(arguments.carried_scale)
        loss_scales = [scale] * len(plan.shardings)
        for index in call.still_scaled:
            loss_scales[index] = call.remaining_scale
        with on_own_gpu(found):
            sketcher.add_to_report(clipper._planner, found, plan, report, loss_scales)
        if is_first_decision:
            sketcher.steps_left -= 1

    def _trace(
        self,
        tracer: Tracer,
        found: ParamsAndGrads,
        plan: Plan,
        arguments: _Arguments,
        *,
        is_first_decision: bool,
    ) -> None:
        if not is_first_decision:
            tracer.drop_passes()
            return
        scale = arguments.carried_scale
        if arguments.loss_scale is not None:
            scale = arguments.loss_scale.scale
        has_exempt_group = any(group.exempt for group in self._clipper._groups)
        with on_own_gpu(found):
            tracer.finish_step(
                self._decision.report,
                found,
                plan,
                loss_scale=scale,
                is_full_l2_norm=arguments.orders <= {2} and not has_exempt_group,
                reads_grad=self._clipper._reads_grad(self._options),
            )

    def _guard_gradients(self) -> None:
        """Prepares for the caller's code to run before the writes."""
        if self._unwritten is not None:
            self._mark_gradients(self._unwritten.grads)

    def _mark_gradients(self, grads: list[Tensor | None]) -> None:
        """Records what `_check_is_current` compares.

        Autograd does not see a write through ``.data``, so only reading the gradients shows one.
        Adapters are spared that read: they call `refresh` wherever a user's code may have run.
        """
        self._fingerprint = _native.fingerprint(grads)
        if not self._clipper._is_attached and not is_capturing():
            self._local_norm = local_norm_now(grads)

    @never_traced
    def refresh(self) -> "PendingClip":
        """Measures the gradients again, within the same step. All ranks must call it.

        The decision stands if the gradients are as `apply` left them on all ranks. Otherwise the
        step is decided again, and the rules forget the earlier decision.

        Returns:
            This object.

        Example:
            >>> model = torch.nn.Linear(3, 1)
            >>> model(torch.ones(3)).backward()
            >>> pending = gradclip.Clipper(model).prepare()
            >>> model(torch.ones(3)).backward()
            >>> pending.refresh().report.grad_norm
            4.0
        """
        self._options = dataclasses.replace(self._options, same_step=True)
        self._decide()
        self._guard_gradients()
        return self

    # Writing.

    def _present_gradients(self) -> list[Tensor | None]:
        by_id = self._options.gradients
        if by_id is not None:
            return [by_id.get(id(parameter)) for parameter in self._parameters]
        attribute = self._clipper._settings.grad_attr
        return [getattr(parameter, attribute, None) for parameter in self._parameters]

    def _model_gradients(self) -> list[Tensor | None]:
        return self._present_gradients()[: self._in_model]

    def _check_is_current(self) -> None:
        if not self.is_open:
            raise RuntimeError(
                "This PendingClip can no longer be used: its step is over, or the Clipper has made "
                "a newer decision. Call clipper.prepare() again."
            )
        if self._fingerprint is None:
            return
        self._decision.follow_stream()
        grads = self._present_gradients()
        if _native.fingerprint(grads) != self._fingerprint or not self._has_same_norm(grads):
            raise RuntimeError(
                "The gradients have changed since this clip was decided. Call its refresh(), or "
                "clipper.step(), which decide again."
            )

    def _has_same_norm(self, grads: list[Tensor | None]) -> bool:
        if self._local_norm is None:
            return True
        norm = local_norm_now(grads)
        return norm == self._local_norm or (math.isnan(norm) and math.isnan(self._local_norm))

    @never_traced
    def apply(self, unscale: bool = True) -> Report:
        """Clips the gradients in place, and leaves the step open. A second call writes nothing.

        Non-finite gradients are only unscaled. Gradients that a rule has rejected become zeros.

        Args:
            unscale: With False, the gradients keep their loss scale.

        Returns:
            The step's report. If it says `skipped`, do not step the optimizer.

        Example:
            >>> model = torch.nn.Linear(3, 1)
            >>> model(torch.ones(3)).backward()
            >>> report = gradclip.Clipper(model, gradclip.Norm(1.0)).prepare().apply()
            >>> model.bias.grad
            tensor([0.5000])
        """
        self._check_is_current()
        if self._unwritten is None:
            grads = self._present_gradients()
        else:
            grads = self._unwritten.grads
        self._write(unscale=unscale, steps_now=False)
        if self._fingerprint is not None:
            self._mark_gradients(grads)

        self._step.record_writes(grads[: self._in_model])
        if self._decision.is_rejected:
            self._step.record_rejection()
        elif self._may_be_stepped_unseen():
            self._step.watch_weights(self._parameters[: self._in_model], grads)
        self._announce()
        return self.report

    def _may_be_stepped_unseen(self) -> bool:
        """Returns whether the user may step the optimizer without gradclip's knowledge.

        An adapter sees each step of the optimizers that it names, and ends the step itself.
        """
        if self._clipper._is_attached and self.optimizers:
            return False
        return self._clipper._covers_optimizers(self._options)

    @never_traced
    def hand_off(self) -> float:
        """Ends the step, and leaves the last multiplication to the caller.

        This is for a framework that multiplies the gradients in a pass of its own. What a single
        factor cannot express, such as a clamp, is written here.

        Returns:
            The factor that all gradients still need. It includes the unscaling.

        Example:
            >>> model = torch.nn.Linear(3, 1)
            >>> (1024 * model(torch.ones(3))).backward()
            >>> clipper = gradclip.Clipper(model, gradclip.Norm(1.0, eps=0))
            >>> 1 / clipper.prepare(loss_scale=1024).hand_off()
            2048.0
        """
        self._check_is_current()
        factor = 1.0
        if self._unwritten is not None:
            factor, has_written = self._decision.hand_off()
            self._after_writes(has_written=has_written, is_unscaled=True, steps_now=False)
        self.close()
        return factor

    def _write(self, *, unscale: bool, steps_now: bool) -> None:
        if self._unwritten is None:
            return
        has_written = self._decision.apply(unscale)
        self._is_left_scaled = not unscale
        self._after_writes(has_written=has_written, is_unscaled=unscale, steps_now=steps_now)

    def _after_writes(self, *, has_written: bool, is_unscaled: bool, steps_now: bool) -> None:
        """Does what goes with the writes, whether gradclip or a fused optimizer makes them."""
        decision = self._decision
        if has_written and self._gradients is not None:
            self._gradients.written()
        self._release_gradients()
        if self._loss_scale is not None:
            is_rejected = decision.is_rejected and not steps_now
            self._loss_scale.record_skip(self._overflowed(), is_rejected=is_rejected)
            if is_unscaled:
                self._loss_scale.record_unscaled(steps_now=steps_now)
        if is_unscaled and self._carries_scale:
            self._forget_given_scales()
        statistics = self._clipper._statistics
        if statistics.layers:
            statistics.save(restore_nonfinite=decision.skip is not None or self.report.skipped)

    def _overflowed(self) -> bool | Tensor:
        """Returns whether a loss scale must back off. It is a tensor if a device has decided."""
        decision = self._decision
        skip: Tensor | None = decision.skip
        if skip is None:
            return decision.report.overflowed
        overflow: Tensor | None = decision.overflow
        if overflow is None:  # On the portable path, an overflow is the only reason to skip.
            return skip
        return overflow

    def _forget_given_scales(self) -> None:
        """Keeps `refresh` and fused optimizers from unscaling the gradients a second time."""
        if self._options.loss_scale is not None:
            self._options = dataclasses.replace(self._options, loss_scale=None)
        for optimizer in self.optimizers:
            if isinstance(getattr(optimizer, "grad_scale", None), Tensor):
                optimizer.grad_scale = None  # type: ignore[attr-defined]

    def _release_gradients(self) -> None:
        self._decision.release_gradients()
        self._unwritten = None
        self._gradients = None

    # Stepping.

    def step(
        self,
        step: Callable[[Any], object] | None = None,
        *,
        only: Optimizer | None = None,
        update_scaler: bool = True,
    ) -> Report:
        """Clips if `apply` has not, steps or skips each optimizer, and ends the step.

        torch's fused optimizers are given the factor and the skip flag instead, which spares a pass
        over the gradients.

        Args:
            step: A function that is called with each optimizer, in place of ``optimizer.step()``.
            only: Step only this optimizer. Each of the others may follow in a later call, if this
                clip still `covers` it.
            update_scaler: With False, the caller must call ``scaler.update()``.

        Returns:
            The step's report.

        Raises:
            ValueError: `prepare` was given no optimizer, or was not given `only`.

        Example:
            >>> model = torch.nn.Linear(3, 1)
            >>> optimizer = torch.optim.SGD(model.parameters())
            >>> model(torch.ones(3)).backward()
            >>> gradclip.Clipper(model).prepare(optimizer).step().skipped
            False
        """
        # torch.compile may trace this method, so that the optimizer's own step stays compiled.
        optimizers, undo = self._before_optimizers(only, has_own_step=step is not None)
        try:
            for optimizer in optimizers:
                if step is None:
                    optimizer.step()
                else:
                    step(optimizer)
        except _SkippedAfterHooks:
            pass
        finally:
            self._after_optimizers(undo)
        return self._finish_step(update_scaler)

    @never_traced
    def _before_optimizers(
        self, only: Optimizer | None, *, has_own_step: bool
    ) -> tuple[list[Optimizer], list[Undo]]:
        """Makes the writes. Returns the optimizers to step, and what to undo afterwards."""
        optimizers = self._chosen_optimizers(only)
        waiting = self._step.waiting_optimizers
        is_following = only is not None and id(only) in waiting
        if not is_following:
            self._check_is_current()
        if self._is_left_scaled:
            raise RuntimeError(
                "apply(unscale=False) has left the gradients scaled. Step the optimizer yourself."
            )

        undo: list[Undo] = []
        if is_following:
            del waiting[id(only)]
            takes_step = not self.report.skipped
        elif len(optimizers) < len(self.optimizers):
            self._write(unscale=True, steps_now=False)
            for other in self.optimizers:
                if other is not only:
                    waiting[id(other)] = GradientMark(gradients_of(other))
            takes_step = not self.report.skipped
        else:
            # A user's step function may read the gradients. An adapter's only calls the optimizer.
            may_fuse = self._clipper._is_attached or not has_own_step
            takes_step = self._write_for_all_optimizers(undo, may_fuse=may_fuse)

        if self._loss_scale is not None:
            self._loss_scale.record_stepping(optimizers)
        if not takes_step:
            return [], undo
        if exposed := torch_optimizers.exposed_to_hooks(optimizers):
            self._watch_hooks(exposed, undo)
        return optimizers, undo

    def _chosen_optimizers(self, only: Optimizer | None) -> list[Optimizer]:
        if only is None:
            if not self.optimizers:
                raise ValueError("step() needs an optimizer.")
            return self.optimizers
        if not any(only is each for each in self.optimizers):
            raise ValueError("only= takes one of the optimizers that were given to prepare().")
        return [only]

    def _write_for_all_optimizers(self, undo: list[Undo], *, may_fuse: bool) -> bool:
        """Writes the gradients, or leaves that to fused optimizers. Returns whether to step.

        If a device has decided, the optimizers may be stepped and then skip by themselves.
        """
        decision = self._decision
        skip: Tensor | None = decision.skip
        if skip is not None and skip.device.type == "xla":
            self._write(unscale=True, steps_now=True)
            undo.append(torch_optimizers.take_step_back_if(self.optimizers, skip))
            self.report.ready = False
            return True

        support = self._fused_support() if may_fuse else FusedSupport.NONE
        finish = self._clipper._engine.choose_finish(decision, support)
        if finish is Finish.SKIP:
            if self._unwritten is not None:
                self._after_writes(has_written=False, is_unscaled=False, steps_now=True)
            return False
        if finish is Finish.APPLY:
            self._write(unscale=True, steps_now=True)
            return not self.report.skipped

        divisor = None
        if finish is Finish.APPLY_AND_PASS_SKIP:
            self._write(unscale=True, steps_now=True)
        elif finish is Finish.DIVIDE_AND_PASS_SKIP:
            self._after_writes(has_written=decision.divide(), is_unscaled=True, steps_now=True)
        else:
            divisor = decision.divisor
            if divisor is None:  # The host has decided. A CPU tensor can be copied to any device.
                divisor = torch.tensor(1 / decision.factor, dtype=torch.float32, device="cpu")
            self._after_writes(has_written=False, is_unscaled=True, steps_now=True)
        undo.append(torch_optimizers.set_fused_scale_and_skip(self.optimizers, divisor, skip))
        self.report.ready = skip is None
        return True

    def _fused_support(self) -> FusedSupport:
        """Returns how much of the decision the optimizers can carry out, as far as that helps."""
        useful = self._decision.useful_support
        if useful is FusedSupport.NONE or not self._clipper._covers_optimizers(self._options):
            return FusedSupport.NONE
        if not torch_optimizers.are_fused(self.optimizers):
            return FusedSupport.NONE
        ready_ids = torch_optimizers.ids_of_ready_parameters(self.optimizers)
        if ready_ids is None:
            return FusedSupport.NONE
        if useful is FusedSupport.SKIP or self._unwritten is None:
            return FusedSupport.SKIP
        # The optimizers would leave a gradient unclipped if none of them has its parameter.
        pairs = zip(self._parameters, self._unwritten.grads, strict=True)
        if all(grad is None or id(parameter) in ready_ids for parameter, grad in pairs):
            return FusedSupport.SKIP_AND_DIVISOR
        return FusedSupport.SKIP

    def _watch_hooks(self, exposed: Sequence[Optimizer], undo: list[Undo]) -> None:
        """Gives one more pre-hook to each optimizer whose gradients other hooks may change.

        Step hooks run after the clip. The added hook runs after them, and checks the gradients.
        """
        if self.is_open:
            self._step.record_writes(self._model_gradients())
        for optimizer in filter(torch_optimizers.takes_hooks, exposed):
            grads = gradients_of(optimizer)
            if self._communicates:
                hook = functools.partial(_refuse_change, GradientMark(grads), local_norm_now(grads))
            else:
                hook = functools.partial(self._clip_again, GradientMark(grads))
            undo.append(optimizer.register_step_pre_hook(hook).remove)

    @never_traced
    def _clip_again(self, mark: GradientMark, optimizer: Optimizer, *_: object) -> None:
        """The last pre-hook of an optimizer whose gradients are all on this rank."""
        if self.is_open or not self._still_holds(mark, optimizer):
            options = dataclasses.replace(
                self._options, same_step=True, scaler=None, loss_scale=None
            )
            again = PendingClip(self._clipper, options)
            again._decide()
            again._write(unscale=True, steps_now=True)
            again._step.record_writes(again._model_gradients())
            self.report = again.report
        if self.report.skipped:
            raise _SkippedAfterHooks

    @never_traced
    def _after_optimizers(self, undo: list[Undo]) -> None:
        # A closure may have begun later steps, so this ends whichever step is open.
        self._clipper._engine.end_step()
        for undo_one in undo:
            undo_one()

    @never_traced
    def _finish_step(self, update_scaler: bool) -> Report:
        if self._loss_scale is not None and update_scaler:
            self._loss_scale.update(self._clipper._planner.parameters_outside_call)
        self.close()
        return self.report

    @never_traced
    def covers(self, optimizer: Optimizer) -> bool:
        """Returns whether another optimizer may still take this step, after ``step(only=...)``.

        It may if it has not stepped yet, and its gradients are on all ranks as the clip left them.
        To find that out, this reads the optimizer's gradients and communicates, so all ranks must
        call it.

        Example:
            >>> model = torch.nn.Linear(3, 1)
            >>> first, second = (torch.optim.SGD([each]) for each in model.parameters())
            >>> model(torch.ones(3)).backward()
            >>> pending = gradclip.Clipper(model).prepare([first, second])
            >>> report = pending.step(only=first)
            >>> pending.covers(first), pending.covers(second)
            (False, True)
        """
        waiting = self._step.waiting_optimizers
        if id(optimizer) not in waiting:
            return False
        if self._still_holds(waiting[id(optimizer)], optimizer):
            return True
        waiting.clear()
        return False

    def _still_holds(self, mark: GradientMark, optimizer: Optimizer) -> bool:
        """Returns whether the written decision still covers one optimizer's gradients."""
        clipper, options = self._clipper, self._options
        own_ids = set(map(id, parameters_of([optimizer])))
        pairs = zip(map(id, self._parameters), self._present_gradients(), strict=True)
        grads = {key: grad for key, grad in pairs if key in own_ids and grad is not None}
        found, plan = clipper._find_and_plan(options, grads_by_id=grads)
        call = _native.CallOptions()
        call.changed = not mark.fits(gradients_of(optimizer))
        orders = clipper._choose_rules(self._step.rule, call)
        with on_own_gpu(found):
            gradients = hold_gradients(found, plan, orders, writable=False)
            return clipper._engine.still_holds(self._decision, gradients.native, call)

    def close(self) -> None:
        """Ends the step without stepping an optimizer.

        Call it after `apply`, once you have stepped the optimizer yourself or have left the step
        out. It does no harm if the step has already ended.

        Example:
            >>> model = torch.nn.Linear(3, 1)
            >>> pending = gradclip.Clipper(model).prepare()
            >>> pending.close()
            >>> pending.is_open
            False
        """
        if self.is_open:
            self._step.end()
        self._release_gradients()
        self._announce()

    def _announce(self) -> None:
        """Feeds the log, and gives the warnings and the error that are due."""
        engine = self._clipper._engine
        if not self._decision.is_captured:
            engine.poll(logs_open_step=True)
        self._clipper._emit_warnings()
        engine.raise_deferred_error()


def _check_optimizers(options: StepOptions, found: ParamsAndGrads) -> None:
    if options.steps_now and not options.optimizers:
        raise ValueError("step() needs an optimizer.")
    for optimizer in options.optimizers:
        if not callable(getattr(optimizer, "step", None)):
            raise TypeError(
                f"gradclip expected an optimizer, but got a {type(optimizer).__name__}."
            )
    if found.in_model == len(found.parameters):
        return
    own_parameters = found.parameters[: found.in_model]
    if not own_parameters and options.parameters is not None:
        return
    if set(map(id, own_parameters)).isdisjoint(map(id, parameters_of(options.optimizers))):
        raise ValueError(
            "The optimizer has none of the Clipper's parameters. Build both after wrapping the "
            "model. If the optimizer has master weights, give those to the Clipper."
        )


def _warn_of_closure_error(error: Exception, plan: Plan) -> None:
    """Shows the error at once. The other ranks may be stuck in the closure's own collectives."""
    if plan.communicates:
        warnings.warn(
            f"The closure has raised {error!r} on this rank. gradclip tells the other ranks, and "
            "then raises that error.",
            stacklevel=1,
        )


def _scale_without_scaler(options: StepOptions, call: _native.CallOptions) -> float | Tensor | None:
    """Returns the loss scale that the caller has given, or that is set on a fused optimizer."""
    scale = options.loss_scale
    if scale is not None:
        call.on_host = True  # A framework that gives a scale asks for the factor or the skip next.
        if isinstance(scale, Tensor) and not scale.is_cpu:
            call.under_scaler = True
            return scale.reshape(1).float()
        call.under_scaler = float(scale) != 1
        return float(scale)
    if not options.optimizers:
        return None
    call.under_scaler = is_stepped_by_scaler(options.optimizers[0])
    return scale_left_on(options.optimizers[0])


def _add_device_arguments(
    arguments: _Arguments, tensors: _native.LocalTensors, call: _native.CallOptions
) -> None:
    """Adds the arguments that may be tensors, which must share the gradients' device and stream."""
    if arguments.loss_scale is not None and tensors.has_float16:
        try:
            arguments.loss_scale.refuse_float16()
        except ValueError as error:
            tensors.refuse(error)
    if arguments.carried_scale is not None:
        call.set_loss_scale(arguments.carried_scale, tensors)
    for name, value in arguments.fields:
        call.add_field(name, value, tensors)


@never_traced
def _refuse_change(mark: GradientMark, norm: float, optimizer: Optimizer, *_: object) -> None:
    """The last pre-hook of an optimizer whose gradients are sharded.

    Other ranks may have no hooks, so they cannot be asked to decide again.
    """
    grads = gradients_of(optimizer)
    if not mark.fits(grads) or local_norm_now(grads) != norm:
        raise RuntimeError(
            "A step hook has changed sharded gradients after they were clipped, so this optimizer "
            "has not stepped. Make that change before the step, and not in a hook."
        )

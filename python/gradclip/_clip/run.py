"""One Clipper's engine, and the way from a call to a decision."""

import json
import math
import warnings
import weakref
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
from torch import Tensor

from gradclip import _native
from gradclip._backend.gradients import Gradients, in_plan_order
from gradclip._clip import replicas, state, stepping
from gradclip._clip.batch_norm import RunningStatistics
from gradclip._clip.check import Watch, watch
from gradclip._clip.check.wrappers import data_parallel_modules, is_joining
from gradclip._clip.fields import encoded_fields
from gradclip._clip.groups import Group
from gradclip._clip.layers import Layers, patterns_of
from gradclip._clip.loss_scale import (
    LossScale,
    is_stepped_by_scaler,
    optimizer_grad_scale,
    parameters_of,
)
from gradclip._clip.marks import BackwardMark, GradientMark, WeightMark
from gradclip._clip.planner import Planner
from gradclip._clip.report import Report
from gradclip._clip.trace import TraceOptions, Tracer
from gradclip._layout.plan import Plan
from gradclip._layout.sharding import ShardingOptions
from gradclip._rules import Rules
from gradclip._rules.running import RunningRule, running
from gradclip._torch.groups import named_groups, on_own_card, ranks_in
from gradclip._torch.parameters import Found, find, is_distributed

_LARGEST_COUNT = 2**31 - 1


class Settings(NamedTuple):
    """The Clipper's arguments, which its docstring describes."""

    groups: list[Group]
    sharding: ShardingOptions
    grad_attr: str
    error_if_nonfinite: bool
    max_skips: int | None
    per_parameter: bool
    layers: Layers
    check_replicas: int | None
    log: str | None
    name: str | None
    trace: TraceOptions | None = None


@dataclass(slots=True)
class StepOptions:
    """One call's arguments, which `Clipper.prepare` describes."""

    optimizer: Any = None
    scaler: Any = None
    loss_scale: float | Tensor | None = None
    parameters: list[Tensor] | None = None
    gradients: Mapping[int, Tensor] | None = None
    rule: Rules = None
    same_step: bool = False
    error_if_nonfinite: bool | None = None
    fields: Mapping[str, Any] | None = None
    stepped: bool = True
    needs_optimizer: bool = False


class Decided(NamedTuple):
    """The engine's decision, with the objects of torch that it is about."""

    native: _native.Decision
    report: Report
    optimizers: list[Any]
    covers_optimizers: bool  # All gradients that they will read have been checked.
    communicates: bool
    loss_scale: LossScale | None
    parameters: list[Tensor]
    in_model: int  # So many of them come first. The others only an optimizer has.


@dataclass(slots=True)
class _OpenStep:
    """What the engine's open step cannot know of torch's objects. It keeps no gradient alive."""

    report: Report
    rule: Rules  # The latest call's, which holds for the rest of the step.
    had_scaler: bool
    # Once its writes are made:
    gradients: GradientMark | None = None
    weights: WeightMark | None = None
    rejected_at: BackwardMark | None = None  # Set if a rule has asked for a skip.


def listed_optimizers(optimizer: Any) -> list[Any]:
    if optimizer is None:
        return []
    return list(optimizer) if isinstance(optimizer, list | tuple) else [optimizer]


def _new_engine(specs: list[_native.GroupSpec], settings: Settings) -> _native.Engine:
    depth = settings.layers if isinstance(settings.layers, int) else None
    patterns = patterns_of(settings.layers)
    counts = {"max_skips": settings.max_skips, "check_replicas": settings.check_replicas}
    for name, count in {**counts, "layers": depth}.items():
        if count is not None and not count >= 1:
            raise ValueError(f"{name} must be 1 or more, or None")
    if not all(isinstance(pattern, str) for pattern in patterns):
        raise TypeError("layers= takes 'auto', a depth, or patterns for parameters' names")
    if not isinstance(settings.name, str | None):
        raise TypeError(f"name= takes text, but got a {type(settings.name).__name__}")
    return _native.Engine(
        specs,
        per_parameter=bool(settings.per_parameter),
        layer_depth=min(depth or 0, _LARGEST_COUNT),
        layer_patterns=list(dict.fromkeys(patterns)),
        log=settings.log or "",
        max_skips=math.ceil(min(settings.max_skips or 0, 2**62)),
        finds_layers=settings.layers == "auto",
    )


class Run:
    def __init__(self, model: tuple[list[Any], list[str]], settings: Settings) -> None:
        started = [group.start() for group in settings.groups]
        self.settings = settings
        self._rules = {
            f"{g}/{i}": rule for g, (_, rules) in enumerate(started) for i, rule in enumerate(rules)
        }
        self._orders = frozenset(rule.order for rule in self._rules.values())
        self._has_user_rules = _any_is_the_users(list(self._rules.values()))
        self.engine = _new_engine([spec for spec, _ in started], settings)
        self._open: _OpenStep | None = None
        self._override: tuple[Rules, list[RunningRule]] = (None, [])  # The last `rule=` of a call.
        self._only: list[list[Tensor]] | None = None  # The last `parameters=`.
        self._calls = 0
        self.is_attached = False  # Its clip then stands in for a framework's `unscale_`.
        self._unloaded: Any = None
        self.checked_as = object()  # A new one has the layout checked anew.
        self._only_measures, self._may_learn = self.engine.only_measures(), self.engine.may_learn()
        self.statistics = RunningStatistics()
        self.tracer = settings.trace and Tracer(settings.trace, settings.sharding)
        self._trace: tuple[int, str] = (0, "")  # The latest step's number, and entries as JSON.
        self.set_model(model)
        if settings.log is not None:
            weakref.finalize(self, self.engine.flush)  # Also when the program ends.

    def set_model(self, model: tuple[list[Any], list[str]]) -> None:
        self.model, settings = model, self.settings
        by_rows = any(rule.needs.row_norms for rule in self._rules.values())
        self.planner = Planner(
            model, settings.groups, settings.sharding, self.engine, by_rows, settings.layers
        )

    def start_tracing(self) -> None:
        """Hooks the model's parameters, if that has been asked for."""
        if self.tracer is not None:
            if named_groups(self.settings.sharding.stages, "sharded_over"):
                raise ValueError(
                    "trace= cannot follow a micro-batch across pipeline stages; leave it out"
                )
            items = self.planner.items
            self.tracer.watch(items, find(items, only=self._only, grads_by_id={}))

    def _covers_optimizers(self, options: StepOptions) -> bool:
        return options.stepped and self.settings.grad_attr == "grad" and options.gradients is None

    def _find(self, options: StepOptions, by_id: Mapping[int, Tensor] | None = None) -> Found:
        """The model's parameters, and then those that only an optimizer has."""
        of_optimizers = None
        if options.optimizer is not None and self._covers_optimizers(options):
            optimizers = listed_optimizers(options.optimizer)
            of_optimizers = [
                g["params"] for o in optimizers for g in getattr(o, "param_groups", ())
            ]
        self._only = None if options.parameters is None else [list(options.parameters)]
        return find(
            self.planner.items,
            self.settings.grad_attr,
            named=True,
            only=self._only,
            of_optimizers=of_optimizers,
            grads_by_id=options.gradients if by_id is None else by_id,
        )

    def decide(self, options: StepOptions) -> tuple[Decided, Found, Gradients]:
        """Finds, plans, and has the engine measure, combine and decide. It writes nothing."""
        if self._unloaded is not None:
            self._load_copied()
        settings = self.settings
        optimizers = listed_optimizers(options.optimizer)
        found = self._find(options)
        plan = self.planner.plan(found)
        self.statistics.look_for_layers(self.planner.items, plan)

        call = _native.CallOptions()
        call.zeroes_rejected = True
        if options.needs_optimizer and self._may_learn and self._covers_optimizers(options):
            call.fused_step = stepping.are_fused(optimizers)
        earlier = self._open
        if earlier is not None and not options.same_step and earlier.rejected_at is None:
            earlier = None
        rule, changed = options.rule, False
        if earlier is not None:
            call.same_step = True
            changed, call.ended = _what_has_happened(earlier, found, options.same_step)
            call.changed = changed
            if rule is None and options.same_step:
                rule = earlier.rule

        # The other ranks are about to wait for this one, so an error is raised once they know.
        error, loss_scale, orders = None, None, self._orders
        carried: float | Tensor | None = None
        fields: list[tuple[str, str | Tensor]] = []
        try:
            orders = self._choose_rules(rule, call)
            self._check_optimizers(optimizers, options, found)
            if options.fields:
                fields = encoded_fields(options.fields)
            if options.scaler is not None and options.scaler.is_enabled():
                loss_scale = LossScale(options.scaler, optimizers, found, changed)
                if earlier and not (changed or earlier.had_scaler) and loss_scale.is_outstanding:
                    raise RuntimeError(
                        "clip() saw gradients that were still scaled; call "
                        "clip(optimizer, scaler=scaler)"
                    )
                loss_scale.keep_overflow(also_of_a_clip=self.is_attached)
            carried = _describe_scale(options, optimizers, loss_scale, plan, call)
        except Exception as bad:
            error = bad

        call.error_if_nonfinite = bool(settings.error_if_nonfinite)
        if options.error_if_nonfinite is not None:
            call.error_if_nonfinite = bool(options.error_if_nonfinite)
        if settings.log is not None:
            call.log_name = self._log_name()
            if found.distributed and dist.get_world_size() > 1:
                call.fields_rank = dist.get_rank()
        check = self._watch(found, plan, options) if earlier is None else None
        native = None
        try:
            with on_own_card(found):
                if check is not None and error is None:
                    error = check.objection(self.planner.items)
                if settings.check_replicas and earlier is None and found.distributed:
                    call.replica_mismatches = self._check_replicas(found, plan)
                gradients = Gradients(found, plan, orders, True, error)
                tensors = gradients.native
                if loss_scale is not None and tensors.has_float16:
                    try:
                        loss_scale.check_float16()
                    except ValueError as bad:
                        tensors.refuse(bad)
                if carried is not None:
                    call.set_loss_scale(carried, tensors)
                for name, value in fields:
                    call.add_field(name, value, tensors)
                torch.get_num_threads()  # On a new thread, this sizes its OpenMP team.
                if earlier is None:
                    self._open = None
                native = self.engine.decide(tensors, call)
        finally:
            if native is None and self.tracer is not None:
                self.tracer.drop_passes()
            if check is not None:
                norm = math.nan if native is None else native.report.norm
                check.finish(norm, self.engine.rule_digest(call), self.engine.learned_sum())
                if native is None:
                    check.raise_others_objection()

        if self.tracer is not None and not native.is_captured:
            scale = carried if loss_scale is None else loss_scale.scale
            # The noise scale needs the norm of all that has been traced, averaged in a known way.
            is_whole = orders <= {2} and not any(group.exempt for group in settings.groups)
            is_whole = is_whole and not any(each.sharded_over for each in plan.shardings)
            in_grad = (
                options.gradients is None and settings.grad_attr == "grad" and not found.handles
            )
            with on_own_card(found):
                self._add_trace(self.tracer, native.report, scale, is_whole, in_grad, not earlier)

        if earlier is not None and native.is_repeat:
            report = earlier.report
        else:
            on_device = native.norm
            if earlier is not None and not changed and on_device is not None:
                on_device = earlier.report.norm  # That from before any clipping.
            report = Report(native.report, on_device, native.float64, found.device)
        self._open = _OpenStep(report, rule, had_scaler=loss_scale is not None)
        self.emit_warnings()
        decided = Decided(
            native=native,
            report=report,
            optimizers=optimizers,
            covers_optimizers=self._covers_optimizers(options),
            communicates=plan.communicates,
            loss_scale=loss_scale,
            parameters=found.tensors.parameters,
            in_model=found.tensors.in_model,
        )
        return decided, found, gradients

    def _add_trace(
        self,
        tracer: Tracer,
        report: Any,
        scale: Any,
        is_whole: bool,
        in_grad: bool,
        is_first_look: bool,
    ) -> None:
        """A step is traced at its first decision. It waits for the device, and communicates."""
        is_overflow = report.skip_reason == "overflow"
        if report.skip_reason == "refused":  # Another rank has raised, and will not join.
            return tracer.drop_passes()
        if is_first_look or report.step != self._trace[0]:
            scale = 1.0 if scale is None else float(scale)
            norm = report.norm if is_whole else math.nan
            entries = tracer.conclude(report.step, scale, norm, is_overflow, in_grad)
            self._trace = report.step, json.dumps(entries, separators=(",", ":"))
            self.start_tracing()
        else:
            tracer.drop_passes()
        report.set_trace(self._trace[1])

    def _watch(self, found: Found, plan: Plan, options: StepOptions) -> Watch | None:
        """The check of the layout, in the first steps."""
        clips = options.rule is not None or not self._only_measures
        owner = self.checked_as if clips else None
        check = watch(found, plan, self.settings.sharding, clips, owner)
        if check is None:
            return None
        needs_all = self.settings.check_replicas or self._may_learn
        in_join = is_joining(data_parallel_modules(self.planner.items))
        if (in_join and needs_all) or is_joining(listed_optimizers(options.optimizer)):
            raise RuntimeError(
                "under join(), a rank that has run out of data takes no part in a step. So it "
                "misses what an adaptive rule learns, check_replicas, and a sharded optimizer's "
                "skip. Give all ranks equally many batches, or use Norm with a plain optimizer"
            )
        return check

    def _choose_rules(self, rule: Rules, call: _native.CallOptions) -> frozenset[float]:
        """Returns the orders of the norms that will be taken."""
        call.has_user_rules = self._has_user_rules
        if rule is None:
            return self._orders
        if rule is not self._override[0]:
            rules = running(rule)
            if any(each.needs.tensor_norms or each.needs.row_norms for each in rules):
                raise ValueError(
                    "a rule for one call cannot need per-tensor or row norms; give it to "
                    "the Clipper"
                )
            self._override = rule, rules
        rules = self._override[1]
        call.override_rules = [each.native for each in rules]
        call.has_user_rules = self._has_user_rules or _any_is_the_users(rules)
        return self._orders | {each.order for each in rules}

    def _check_optimizers(self, optimizers: list[Any], options: StepOptions, found: Found) -> None:
        if options.needs_optimizer and not optimizers:
            raise ValueError("step() needs an optimizer")
        for each in optimizers:
            if not callable(getattr(each, "step", None)):
                raise TypeError(f"expected an optimizer, but got a {type(each).__name__}")
        tensors = found.tensors
        if tensors.in_model == len(tensors.parameters):
            return
        own = tensors.parameters[: tensors.in_model]
        if not own and options.parameters is not None:
            return
        if set(map(id, own)).isdisjoint(map(id, parameters_of(optimizers))):
            raise ValueError(
                "the optimizer has none of the Clipper's parameters. Build both after wrapping the "
                "model; if the optimizer has master copies, give the Clipper those"
            )

    def _log_name(self) -> str | None:
        """None on a rank that writes no log. Ranks that train apart may share one file."""
        name = self.settings.name or ""
        if not is_distributed() or dist.get_world_size() == 1:
            return name
        scope = self.settings.sharding.scope
        if dist.get_rank() != ranks_in(scope)[0]:
            return None
        return name if scope == "global" else f"{name} rank {dist.get_rank()}".strip()

    def _check_replicas(self, found: Found, plan: Plan) -> str:
        """As JSON. It counts calls, since ranks that have loaded other states differ in step."""
        self._calls += 1
        if self._calls % (self.settings.check_replicas or 1):
            return ""
        differing = replicas.mismatches(self.planner.items, found, plan, self.settings.sharding)
        if not differing:
            return ""
        self.engine.warn("replicas", replicas.describe(differing))
        return json.dumps(differing, separators=(",", ":"))

    def still_holds(
        self, decision: _native.Decision, options: StepOptions, optimizer: Any, changed: bool
    ) -> bool:
        """Whether a decision that has been applied still covers one optimizer's gradients."""
        attribute, given = self.settings.grad_attr, options.gradients
        by_id: dict[int, Any] = {}
        for parameter in parameters_of([optimizer]):
            key = id(parameter)
            by_id[key] = getattr(parameter, attribute, None) if given is None else given.get(key)
        found = self._find(options, by_id)
        call = _native.CallOptions()
        call.changed = changed
        orders = self._choose_rules(options.rule, call)
        with on_own_card(found):
            gradients = Gradients(found, self.planner.plan(found), orders, writable=False)
            return self.engine.still_holds(decision, gradients.native, call)

    @property
    def has_traced(self) -> bool:
        return self._trace[0] > 0

    def is_open(self, report: Report) -> bool:
        """Whether this is the report of the open step's latest decision."""
        return self._open is not None and self._open.report is report

    def leave_open(
        self, decided: Decided, grads: list[Any], is_rejected: bool, caller_may_step: bool
    ) -> None:
        """Notes how the writes have left the gradients, for a later call in this step."""
        step, count = self._open, decided.in_model
        if step is None:
            return
        step.gradients = GradientMark(grads[:count])
        if is_rejected:
            step.rejected_at = BackwardMark()
        elif caller_may_step and decided.covers_optimizers:
            step.weights = WeightMark(decided.parameters[:count], grads)

    def end_step(self) -> None:
        self.engine.end_step()
        self._open = None

    def emit_warnings(self) -> None:
        for message in self.engine.take_warnings():
            warnings.warn(message, stacklevel=1)

    def flush(self) -> None:
        self.engine.flush()
        self.emit_warnings()
        self.engine.raise_deferred_error()

    def save(self) -> dict[str, Any]:
        if self._unloaded is not None:
            self._load_copied()
        return state.save(self.engine, self.planner.plan_for_state(self._only), self._rules)

    def load(self, saved: Any, strict: bool) -> None:
        self._unloaded = None
        if strict:
            self.planner.check_positions(saved)
        try:
            plan = self.planner.plan_for_state(self._only)
            state.load(self.engine, plan, self._rules, saved, strict)
        finally:
            self.end_step()
        self.emit_warnings()

    def save_statistics(self) -> None:
        """So that a bad first batch has something to be put back to."""
        self.statistics.look_for_layers(self.planner.items, plan=object())
        self.statistics.save_or_put_back(may_be_broken=False)

    def _load_copied(self) -> None:
        """Not while it is being copied: a model that refers to its Clipper is not yet whole."""
        self.load(self._unloaded, strict=False)

    def __getstate__(self) -> tuple[Any, ...]:
        return self.model, self.settings._replace(trace=None), self._only, self.save()

    def __setstate__(self, copied: tuple[Any, ...]) -> None:
        """A copy's steps are not the original's, so it has no log, and traces nothing."""
        Run.__init__(self, copied[0], copied[1]._replace(log=None))
        self._only, self._unloaded = copied[2:]


def _any_is_the_users(rules: list[RunningRule]) -> bool:
    return any(isinstance(rule.native, _native.PythonRule) for rule in rules)


def _what_has_happened(step: _OpenStep, found: Found, same_step: bool) -> tuple[bool, bool]:
    """Whether this rank's gradients have changed since the step's writes, and whether they are a
    new step's."""
    if step.gradients is None:  # Decided but never written, so they are new to the rules.
        return True, False
    count = found.tensors.in_model
    changed = not step.gradients.fits(found.tensors.grads[:count])
    if step.rejected_at is not None:
        # They are zeros now. An optimizer would still move by its momentum, so the skip stands.
        ended = step.rejected_at.has_run() or (changed and not same_step)
        return ended, ended
    if not changed or step.weights is None:
        return changed, False
    return True, step.weights.has_moved(found.tensors.parameters[:count])


def _describe_scale(
    options: StepOptions,
    optimizers: list[Any],
    loss_scale: LossScale | None,
    plan: Plan,
    call: _native.CallOptions,
) -> float | Tensor | None:
    """Returns the scale that all gradients carry, and tells `call` the rest."""
    if loss_scale is not None:
        call.under_scaler = True
        if loss_scale.still_scaled:
            marked = in_plan_order(loss_scale.still_scaled, plan, cut=False)
            call.still_scaled = [i for i, is_scaled in enumerate(marked) if is_scaled]
            call.remaining_scale = float(loss_scale.scale)
        return loss_scale.carried
    if options.loss_scale is not None:
        call.on_host = True  # Its framework will ask for the factor or the skip at once.
        given = options.loss_scale
        if isinstance(given, Tensor) and not given.is_cpu:
            call.under_scaler = True
            return given.reshape(1).float()
        call.under_scaler = float(given) != 1
        return float(given)
    if not optimizers:
        return None
    call.under_scaler = is_stepped_by_scaler(optimizers[0])
    return optimizer_grad_scale(optimizers[0])

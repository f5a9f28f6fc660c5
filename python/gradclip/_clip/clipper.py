"""The Clipper: a model's parameters, the rules that clip them, and the engine that runs those."""

import dataclasses
import os
import warnings
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import torch.distributed as dist
from torch import Tensor
from torch.amp import GradScaler
from torch.optim import Optimizer

from gradclip import _native
from gradclip._clip import old_pickles
from gradclip._clip.check.clipper_checks import ClipperChecks
from gradclip._clip.closures import step_with_closure
from gradclip._clip.groups import Group
from gradclip._clip.layers import past_peft
from gradclip._clip.planner import Planner, model_items
from gradclip._clip.report import Report
from gradclip._clip.settings import Settings
from gradclip._clip.sketch import Sketcher
from gradclip._clip.state import ClipperState
from gradclip._clip.step import PendingClip, Step, StepOptions
from gradclip._clip.trace import TraceOptions, Tracer
from gradclip._layout.plan import Plan
from gradclip._layout.sharding import AveragedOver, Layout, ReplicatedOver, Scope, ShardedOver
from gradclip._pickles import public
from gradclip._rules import Rules
from gradclip._rules.running import RunningRule, running
from gradclip._torch.batch_norm import RunningStatistics, remember_statistics
from gradclip._torch.compiler import never_traced
from gradclip._torch.consumed import ConsumedGradientCheck
from gradclip._torch.groups import ranks_in
from gradclip._torch.optimizers import are_fused, parameter_lists
from gradclip._torch.parameters import Parameters, ParamsAndGrads, has_peers

Model = Parameters | Iterable[tuple[str, Tensor]] | Mapping[str, Tensor]
Optimizers = Optimizer | Sequence[Optimizer]

_PICKLE_VERSION = 1


class _CallRule(NamedTuple):
    """A `rule=` that was given to a single call, ready to run."""

    given: Rules
    running: list[RunningRule]  # The native rules hold these only weakly.
    natives: list[_native.Rule]
    orders: frozenset[float]
    is_users: bool

    @staticmethod
    def of(given: Rules) -> "_CallRule":
        rules = running(given)
        if any(each.needs.tensor_norms or each.needs.row_norms for each in rules):
            raise ValueError(
                "A rule for one call cannot need per-tensor or row norms. Give that rule to the "
                "Clipper's constructor."
            )
        natives = [each.native for each in rules]
        orders = frozenset(each.order for each in rules)
        return _CallRule(given, rules, natives, orders, any(each.is_users for each in rules))


@public
class Clipper:
    """Unscales, measures and clips a model's gradients, and then steps or skips the optimizer.

    All ranks come to the same decision. A step with a NaN or an infinity on any rank is skipped on
    all ranks. Each step gives a `Report`.

    Args:
        model: A module, a pipeline schedule, a list of modules or pipeline stages, parameters, or
            named parameters.
        rule: How to clip. It is a `Rule`, a function from the norm to a limit, text as in
            `Rule.parse`, or a list of these, which are applied in order. With None, the Clipper
            only measures, reports and skips non-finite steps.
        groups: Parameters that are clipped apart from the rest. Each group is a dict with
            ``"params"`` (parameters, modules, or patterns for names), with either a ``"rule"`` or
            ``"exempt": True``, and optionally with a ``"name"``.
        sharded_over: The process groups whose ranks hold different gradients, such as pipeline
            stages. See `clip_grad_norm_`.
        replicated_over: The parameters that are replicated within such a group, such as tied
            embeddings. See `clip_grad_norm_`.
        averaged_over: A process group over which the gradients have yet to be averaged. See
            `clip_grad_norm_`.
        scope: The ranks that train together: ``"global"``, ``"local"``, or a process group.
        layout: A function that gives a parameter's `Sharding`, for layouts that gradclip cannot
            read from the tensors.
        grad_attr: The attribute of a parameter that holds its gradient.
        error_if_nonfinite: Raise RuntimeError for a non-finite step, instead of skipping it.
        max_skips: Raise RuntimeError after this many skipped steps in a row. None sets no limit.
        per_parameter: Report each parameter's norm. All ranks must pass the same value.
        layers: Report each layer's norm. ``"auto"`` takes the model's repeated blocks for layers.
            A number takes the modules that many levels down, not counting PEFT's wrappers. A list
            of patterns gives one norm for each pattern. All ranks must pass the same value.
        check_replicas: Compare the replicas of each gradient, bit for bit, once in this many steps.
        log: The path of a JSON Lines file, to which rank 0 appends one line for each step.
        name: A name that is written in each line of the log.
        strict: The default for `load_state_dict`'s argument of the same name.
        trace: Measure each micro-batch's own gradient on each rank, so that the report can name
            the `culprits` of a spike, and probe the model's blocks for the `origin` of a NaN. It
            may be a function that returns more fields for a batch. All ranks must agree on whether
            to trace.
        save_inputs: A folder in which a culprit's rank saves that micro-batch's inputs.
        max_saved_inputs: The largest number of files that all ranks together save in that folder.
        sketch: Log 64 numbers for each parameter's gradient in this many first steps, by which
            ``gradclip compare`` tells whether two runs have the same gradients. It needs `log`.
            All ranks must pass the same value.

    Raises:
        ValueError: A setting is out of range, or `log` names a file that is not a step log.
        TypeError: A setting has the wrong type.

    Example:
        >>> model = torch.nn.Linear(3, 1)
        >>> optimizer = torch.optim.AdamW(model.parameters())
        >>> clipper = gradclip.Clipper(model, gradclip.Norm(1.0))
        >>> model(torch.ones(3)).backward()
        >>> report = clipper.step(optimizer)
        >>> report.grad_norm, report.clipped
        (2.0, True)
    """

    _tracer: Tracer | None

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
        sketch: int | None = None,
    ) -> None:
        items, names, stage_group = model_items(model)
        settings = Settings(
            rule=rule,
            groups=[Group.of(group, index).as_dict() for index, group in enumerate(groups)],
            sharded_over=sharded_over,
            replicated_over=replicated_over,
            averaged_over=averaged_over,
            scope=scope,
            layout=layout,
            grad_attr=grad_attr,
            error_if_nonfinite=error_if_nonfinite,
            max_skips=max_skips,
            per_parameter=per_parameter,
            layers=past_peft(layers, items, names),
            check_replicas=check_replicas,
            log=None if log is None else os.path.abspath(log),
            name=name,
            strict=strict,
            sketch=sketch,
        )
        if sketch is not None and log is None:
            raise ValueError("sketch= needs log=, because the sketches go into the log.")
        trace_options = TraceOptions.of(trace, save_inputs, max_saved_inputs)
        self._set_up(_with_stages(settings, stage_group), items, names)
        self._look_at_model()
        if trace_options is not None:
            self._tracer = Tracer(trace_options)
            self._tracer.watch(self._planner)

    # Setting up. None of this walks the model, which may be only half built while it is unpickled.

    def _set_up(self, settings: Settings, items: list[Any], names: list[str]) -> None:
        self._settings = settings
        self._statistics = RunningStatistics()
        self._consumed_check = ConsumedGradientCheck()
        self._tracer = None
        self._sketcher: Sketcher | None = None  # It is None again once its steps are over.
        if settings.sketch is not None and settings.log is not None:
            self._sketcher = Sketcher(settings.sketch)
        # An `Attachment` sets this for its Clippers. Their caller is then an adapter, which calls
        # after each backward pass, sees each optimizer step, and knows where a user's code runs. So
        # the step needs no extra read and no sample of the weights. An adapter's `rule=` is the
        # framework's limit, its `step=` reads no gradient, and its clip stands in for `unscale_`.
        self._is_attached = False
        self._unloaded_state: Mapping[str, Any] | None = None
        self._checks = ClipperChecks(settings.check_replicas)
        self._start_engine()
        self._set_model(items, names, selection=None)

    def _start_engine(self) -> None:
        """Starts the rules of `_settings` afresh, in a new engine."""
        settings = self._settings
        self._groups = [Group("main", [], settings.rule)]
        self._groups += [Group.of(group, index) for index, group in enumerate(settings.groups)]
        specs = []
        self._rules: dict[str, RunningRule] = {}  # By their keys in the saved state.
        for group_index, group in enumerate(self._groups):
            spec, rules = group.start()
            specs.append(spec)
            for rule_index, rule in enumerate(rules):
                self._rules[f"{group_index}/{rule_index}"] = rule
        self._orders = frozenset(rule.order for rule in self._rules.values())
        self._has_user_rules = any(rule.is_users for rule in self._rules.values())
        # The last `rule=` of a call. Adapters pass the same object in every step.
        self._call_rule: _CallRule | None = None

        self._engine = settings.new_engine(specs)
        self._may_learn = self._engine.may_learn()
        self._latest_step: Step | None = None
        if settings.log is not None:
            # The finalizer also runs when the program ends.
            self._log_finalizer = weakref.finalize(self, _complete_log, self._engine)

    def _set_model(
        self, items: list[Any], names: list[str], selection: list[Tensor] | None
    ) -> None:
        self._names = names
        sharding = self._settings.sharding()
        by_rows = any(rule.needs.row_norms for rule in self._rules.values())
        self._planner = Planner(
            (items, names),
            self._groups,
            sharding,
            self._engine,
            by_rows,
            self._settings.layers,
        )
        self._state = ClipperState(self._engine, self._planner, self._rules)
        self._checks.use(self._engine, sharding)
        self._planner.selection = selection
        if self._tracer is not None:
            self._tracer.watch(self._planner)

    def _look_at_model(self) -> None:
        """Records how the model is before the next batch.

        BatchNorm's statistics can then be restored if that batch produces NaN, and an optimizer
        that steps during the backward pass shows in the weights.
        """
        self._consumed_check.watch(self._planner.parameters())
        remember_statistics(self.model)
        self._statistics.look_for_layers(self.model, plan=object())
        self._statistics.save(restore_nonfinite=False)

    @property
    def model(self) -> list[Any]:
        """The modules or parameters, as a list. Assign anything that the constructor takes."""
        return self._planner.items

    @model.setter
    def model(self, model: Model) -> None:
        items, names, stage_group = model_items(model)
        self._settings = _with_stages(self._settings, stage_group)
        self._set_model(items, names, self._planner.selection)

    # Stepping.

    def step(
        self,
        optimizer: Optimizers,
        *,
        scaler: GradScaler | None = None,
        closure: Callable[[], Any] | None = None,
        fields: Mapping[str, Any] | None = None,
        step: Callable[..., object] | None = None,
        update_scaler: bool = True,
        **keywords: Any,
    ) -> Report:
        """Clips the gradients, steps or skips the optimizer, and updates the scaler.

        After `clip`, this continues that step, and reads the gradients once more. The decision
        stands if they are as `clip` left them, and is made again if not. Either way the step is
        counted and logged once.

        Args:
            optimizer: One optimizer, or a list of optimizers that share one norm.
            scaler: The GradScaler that scaled the loss.
            closure: A function that computes the loss and the gradients. Each of its evaluations
                is clipped, and counts as a step.
            fields: Numbers, text or one-element tensors to add to the report and the log line.
            step: A function that is called with each optimizer, and with any closure, in place of
                ``optimizer.step``.
            update_scaler: With False, the caller must call ``scaler.update()``. Use that when
                several Clippers share one scaler.
            **keywords: Further keywords of `prepare`.

        Returns:
            The step's report.

        Raises:
            RuntimeError: `max_skips` steps in a row have been skipped, or `prepare` would raise it.

        Example:
            >>> model = torch.nn.Linear(3, 1)
            >>> optimizer = torch.optim.SGD(model.parameters())
            >>> scaler = torch.amp.GradScaler("cpu")
            >>> clipper = gradclip.Clipper(model, gradclip.Norm(1.0))
            >>> scaler.scale(model(torch.ones(3))).backward()
            >>> clipper.step(optimizer, scaler=scaler).grad_norm
            2.0
        """
        keywords.setdefault("same_step", True)
        options = StepOptions(
            _as_optimizers(optimizer), scaler, fields=fields, steps_now=True, **keywords
        )
        if closure is None:
            return self._decide(options).step(step, update_scaler=update_scaler)
        return step_with_closure(self._decide, options, closure, step, update_scaler=update_scaler)

    @never_traced
    def clip(
        self,
        optimizer: Optimizers | None = None,
        *,
        scaler: GradScaler | None = None,
        fields: Mapping[str, Any] | None = None,
    ) -> Report:
        """Clips the gradients in place, without stepping the optimizer.

        Follow it with `step`, with ``scaler.step``, or with ``optimizer.step()`` unless the report
        says `skipped`.

        Args:
            optimizer: One optimizer or a list. It is required with a scaler.
            scaler: The GradScaler that scaled the loss. The gradients are unscaled too.
            fields: Numbers, text or one-element tensors to add to the report and the log line.

        Returns:
            The step's report.

        Raises:
            RuntimeError: `max_skips` steps in a row have been skipped, or `prepare` would raise it.

        Example:
            >>> model = torch.nn.Linear(3, 1)
            >>> model(torch.ones(3)).backward()
            >>> report = gradclip.Clipper(model, gradclip.Norm(1.0)).clip()
            >>> model.bias.grad
            tensor([0.5000])
        """
        return self._decide(StepOptions(_as_optimizers(optimizer), scaler, fields=fields)).apply()

    @never_traced
    def prepare(
        self,
        optimizer: Optimizers | None = None,
        *,
        scaler: GradScaler | None = None,
        loss_scale: float | Tensor | None = None,
        parameters: list[Tensor] | None = None,
        gradients: Mapping[int, Tensor] | None = None,
        rule: Rules = None,
        same_step: bool = False,
        error_if_nonfinite: bool | None = None,
        fields: Mapping[str, Any] | None = None,
        stepped: bool = True,
    ) -> PendingClip:
        """Measures the gradients and decides the step, but writes nothing yet.

        This is the level below `clip` and `step`, on which adapters for frameworks are built.

        Args:
            optimizer: One optimizer or a list. Parameters that only an optimizer has are unscaled
                and checked for NaN, but are not clipped.
            scaler: The GradScaler that scaled the loss. It needs the optimizer.
            loss_scale: The factor that the gradients carry, where there is no GradScaler.
            parameters: Clip only these parameters. The model still gives their names and layout.
            gradients: This rank's gradients by ``id(parameter)``, for a framework that does not
                keep them on the parameters.
            rule: A rule for the rest of this step, such as a framework's present limit. It replaces
                the main group's rules, or follows them if they only skip. It must have no state,
                and must need only the global norm.
            same_step: Continue the step that is open, if any, with one count and one log line.
                Unchanged gradients are then only checked, and a different `rule` is applied as
                well. If the gradients have changed on any rank, all ranks decide again.
            error_if_nonfinite: Overrides the constructor's setting for this call.
            fields: Numbers, text or one-element tensors to add to the report and the log line.
                The host does not wait for a tensor's value.
            stepped: With False, parameters that only an optimizer has are left alone.

        Returns:
            The decided step. Finish it with its `step`, `apply` or `hand_off`.

        Raises:
            RuntimeError: The gradients contradict the layout, the ranks differ in their settings or
                their loss scale, or the step is non-finite under `error_if_nonfinite`.
            ValueError: The optimizer has none of the Clipper's parameters.

        Example:
            >>> model = torch.nn.Linear(3, 1)
            >>> model(torch.ones(3)).backward()
            >>> pending = gradclip.Clipper(model, gradclip.Norm(1.0)).prepare()
            >>> pending.report.grad_norm, model.bias.grad
            (2.0, tensor([1.]))
        """
        options = StepOptions(
            optimizers=_as_optimizers(optimizer),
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
        pending = self._decide(options)
        pending._guard_gradients()
        return pending

    @never_traced
    def note(self, inputs: Any = None, /, **fields: Any) -> None:
        """Describes the coming micro-batch, so that the report can identify it if it is a culprit.

        The first call after a backward pass begins a micro-batch, which may have several backward
        passes. The fields of several calls are merged. Without ``trace=``, this does nothing.

        Args:
            inputs: The batch, for `save_inputs` and for a `trace` function. By default the batch is
                what the model is called with.
            **fields: Numbers, text, tensors, or lists of these. The host does not wait for them.
                ``tokens`` is the number of tokens in the loss, so that a long or a short document
                is not blamed for its length. ``loss`` is checked for NaN, and by itself begins no
                micro-batch.

        Raises:
            TypeError: A field has another type.

        Example:
            >>> model = torch.nn.Linear(3, 1)
            >>> clipper = gradclip.Clipper(model, trace=True)
            >>> for sample, size in enumerate([1.0, 1.0, 1000.0, 1.0]):
            ...     clipper.note(sample=sample)
            ...     model(torch.full((3,), size)).backward()
            >>> [each["fields"] for each in clipper.clip().culprits]
            [{'sample': 2}]
        """
        if self._tracer is not None:
            self._tracer.note(inputs, fields)

    # What a PendingClip asks of its Clipper.

    @never_traced
    def _decide(self, options: StepOptions) -> PendingClip:
        self._load_unpickled_state()
        pending = PendingClip(self, options)
        pending._decide()
        return pending

    def _reads_grad(self, options: StepOptions) -> bool:
        """Returns whether a call takes the gradients from the parameters' `.grad`."""
        return self._settings.grad_attr == "grad" and options.gradients is None

    def _covers_optimizers(self, options: StepOptions) -> bool:
        """Returns whether a call checks every gradient that its optimizers will read."""
        return options.stepped and self._reads_grad(options)

    def _find_and_plan(
        self, options: StepOptions, grads_by_id: Mapping[int, Tensor] | None = None
    ) -> tuple[ParamsAndGrads, Plan]:
        """Finds the model's parameters, followed by those that only an optimizer has."""
        of_optimizers = None
        if options.optimizers and self._covers_optimizers(options):
            of_optimizers = parameter_lists(options.optimizers)
        if grads_by_id is None:
            grads_by_id = options.gradients
        found, plan = self._planner.find_and_plan(
            self._settings.grad_attr, options.parameters, of_optimizers, grads_by_id
        )
        if plan is not self._statistics.latest_plan:
            self._statistics.look_for_layers(self._planner.items, plan)
        return found, plan

    def _new_call(self, options: StepOptions) -> _native.CallOptions:
        """Returns the engine's options for one call, as far as they follow from the settings."""
        settings = self._settings
        call = _native.CallOptions()
        call.zeroes_rejected = True
        call.is_traced = self._tracer is not None
        if options.steps_now and self._may_learn and self._covers_optimizers(options):
            call.fused_step = are_fused(options.optimizers)
        if options.error_if_nonfinite is None:
            call.error_if_nonfinite = bool(settings.error_if_nonfinite)
        else:
            call.error_if_nonfinite = bool(options.error_if_nonfinite)
        if settings.log is None:
            return call
        if has_peers():
            call.log_name = self._log_name_on_rank(dist.get_rank())
            call.fields_rank = dist.get_rank()
        else:
            call.log_name = settings.name or ""
        return call

    def _log_name_on_rank(self, rank: int) -> str | None:
        """Returns None on a rank that writes no log. The first rank of each scope writes one."""
        name, scope = self._settings.name or "", self._settings.scope
        if rank != ranks_in(scope)[0]:
            return None
        if scope == "global":
            return name
        return f"{name} rank {rank}".strip()

    def _choose_rules(self, rule: Rules, call: _native.CallOptions) -> frozenset[float]:
        """Gives `call` the call's own rule, if any. Returns the orders of the norms to take."""
        call.has_user_rules = self._has_user_rules
        if rule is None:
            return self._orders
        if self._call_rule is None or rule is not self._call_rule.given:
            self._call_rule = _CallRule.of(rule)
        call.override_rules = self._call_rule.natives
        call.rule_is_frameworks_limit = self._is_attached
        call.has_user_rules = self._has_user_rules or self._call_rule.is_users
        return self._orders | self._call_rule.orders

    def _emit_warnings(self) -> None:
        for message in self._engine.take_warnings():
            warnings.warn(message, stacklevel=1)

    # The state, the log and the counts.

    def state_dict(self) -> dict[str, Any]:
        """Returns the step count and what the rules have learned, as plain Python values.

        It never communicates, so one rank alone may call it.

        Example:
            >>> gradclip.Clipper(torch.nn.Linear(3, 1), gradclip.ZClip()).state_dict()["steps"]
            0
        """
        self._load_unpickled_state()
        return self._state.save_for_checkpoint()

    def load_state_dict(self, state: Mapping[str, Any], strict: bool | None = None) -> None:
        """Resumes from what `state_dict` returned. Call it on every rank.

        Limits, thresholds and caps may have changed since the state was saved, and layers may have
        been added or removed.

        Args:
            state: The saved state.
            strict: Refuse the state of another rule, and per-tensor state of layers that now have
                other shapes. With False, what does not fit starts afresh, with a warning. The
                default is the constructor's setting.

        Raises:
            ValueError: The state does not fit, is damaged, or has a newer version. Nothing is
                changed then.

        Example:
            >>> model = torch.nn.Linear(3, 1)
            >>> state = gradclip.Clipper(model, gradclip.ZClip()).state_dict()
            >>> gradclip.Clipper(model, gradclip.ZClip()).load_state_dict(state)
        """
        self._load_state(state, strict=strict, from_framework=False)

    def _load_state(
        self, state: Mapping[str, Any], *, strict: bool | None, from_framework: bool
    ) -> None:
        """Loads a state.

        With `from_framework`, the model is taken to be the same, and a state that was saved under a
        fixed limit fits any rule.
        """
        self._load_unpickled_state()
        if strict is None:
            strict = self._settings.strict
        if self._state.load_from_checkpoint(
            state,
            strict=strict,
            model_was_checked=from_framework,
            may_follow_fixed_rule=from_framework,
        ):
            self._checks.restart()
            self._look_at_model()
        self._emit_warnings()

    def flush(self) -> None:
        """Completes the log. It waits for reports that are still on a GPU, and logs an open step.

        Raises:
            RuntimeError: One of those reports shows an error, such as too many skipped steps.

        Example:
            >>> gradclip.Clipper(torch.nn.Linear(3, 1)).flush()
        """
        self._engine.flush()
        self._emit_warnings()
        self._engine.raise_deferred_error()

    def totals(self) -> dict[str, float]:
        """Returns the Clipper's counts. On a GPU it waits for the latest step.

        Returns:
            ``steps`` is the number of steps. ``skipped`` and ``clipped`` count such steps in this
            process. ``largest_norm`` is the largest finite norm since the last call.

        Example:
            >>> model = torch.nn.Linear(3, 1)
            >>> clipper = gradclip.Clipper(model, gradclip.Norm(1.0))
            >>> model(torch.ones(3)).backward()
            >>> report = clipper.clip()
            >>> clipper.totals()
            {'steps': 1, 'skipped': 0, 'clipped': 1, 'largest_norm': 2.0}
        """
        totals = self._engine.take_totals()
        return dict(zip(("steps", "skipped", "clipped", "largest_norm"), totals, strict=True))

    def is_sharded(self, parameters: list[Tensor] | None = None) -> bool:
        """Returns whether a step would communicate with other ranks. This call does not.

        Args:
            parameters: Ask about these parameters, and not about the whole model.

        Raises:
            ValueError: A step would raise this for the layout.

        Example:
            >>> gradclip.Clipper(torch.nn.Linear(3, 1)).is_sharded()
            False
        """
        plan = self._planner.plan_without_gradients(parameters)
        if plan.error:
            raise ValueError(plan.error)
        return plan.communicates

    def _change_rule(self, rule: Rules) -> None:
        """Goes on with the same rules under other limits. Only `totals` start afresh."""
        saved = self._state.save()
        self._engine.end_step()
        self.flush()
        if self._settings.log is not None:
            self._log_finalizer.detach()  # It would keep the old engine alive.
        self._settings = dataclasses.replace(self._settings, rule=rule)
        self._start_engine()
        self._set_model(self.model, self._names, self._planner.selection)
        self._state.load(saved, strict=False)

    def __getstate__(self) -> dict[str, Any]:
        self._load_unpickled_state()
        return {
            "version": _PICKLE_VERSION,
            "model": self.model,
            "names": self._names,
            "settings": {**vars(self._settings), "log": None},
            "parameters": self._planner.selection,
            "state": self._state.save(),
        }

    def __setstate__(self, pickled: dict[str, Any]) -> None:
        """A copy's steps are not the original's, so the copy has no log and traces nothing."""
        if "version" not in pickled:
            pickled = old_pickles.upgrade_clipper(pickled)
        if pickled["version"] > _PICKLE_VERSION:
            raise ValueError("A newer gradclip pickled this Clipper. Upgrade gradclip to load it.")
        settings = dataclasses.replace(Settings(**pickled["settings"]), log=None)
        self._set_up(settings, pickled["model"], pickled["names"])
        self._planner.selection = pickled["parameters"]
        # A model that refers to its Clipper is not whole yet, so the state is loaded on first use.
        self._unloaded_state = pickled["state"]

    def _load_unpickled_state(self) -> None:
        if self._unloaded_state is not None:
            state, self._unloaded_state = self._unloaded_state, None
            self._state.load(state, strict=False)


def _complete_log(engine: _native.Engine) -> None:
    engine.flush()
    for message in engine.take_warnings():
        warnings.warn(message, stacklevel=1)


def _as_optimizers(optimizer: Optimizers | None) -> list[Any]:
    if optimizer is None:
        return []
    if isinstance(optimizer, (list, tuple)):
        return list(optimizer)
    return [optimizer]


def _with_stages(settings: Settings, stage_group: "dist.ProcessGroup | None") -> Settings:
    """Adds the group that a pipeline schedule names for its stages to `sharded_over`."""
    sharding = settings.sharding().with_stages(stage_group)
    return dataclasses.replace(settings, sharded_over=sharding.sharded_over)

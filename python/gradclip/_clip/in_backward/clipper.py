"""`clip_in_backward`, and the object that it returns. src/core/budget.hpp has the arithmetic."""

import functools
import os
from collections.abc import Mapping, Sequence
from typing import Any, SupportsFloat

import torch
from torch import Tensor, nn
from torch.utils.hooks import RemovableHandle

from gradclip import _native
from gradclip._backend.gradients import hold_gradients
from gradclip._backend.one_tensor import hold_one_tensor
from gradclip._clip.clipper import Clipper, Model
from gradclip._clip.fields import FieldValue, checked_fields
from gradclip._clip.in_backward import refusals
from gradclip._clip.in_backward.hooks import BackwardPass, BeforeTraining, ParameterHooks
from gradclip._clip.report import Report
from gradclip._clip.step import StepOptions
from gradclip._layout.plan import PlanCache
from gradclip._layout.sharding import LOCAL, Scope, ShardingOptions
from gradclip._pickles import public
from gradclip._rules.built_in import Norm
from gradclip._torch.parameters import find, is_distributed, on_own_gpu
from gradclip._torch.tensors import local_tensor

_STATE_KEY = "in_backward"
_L2 = frozenset((2.0,))
_CACHED_PLANS = 8  # Parameters that are sharded alike have the same plan.


def clip_in_backward(
    model: Model,
    max_norm: float,
    *,
    scope: Scope = "global",
    max_skips: int | None = 100,
    per_parameter: bool = False,
    layers: int | str | Sequence[str] | None = None,
    log: str | os.PathLike[str] | None = None,
    name: str | None = None,
) -> "BackwardClipper":
    """Clips by the global L2 norm during every later backward pass.

    It is for optimizers that step, or copy each gradient away, as soon as that gradient exists.
    Each gradient is scaled before any post-accumulate hook sees it, whether that hook was
    registered earlier or later. One backward pass is one step.

    The gradients of a step never have a norm above `max_norm` together. Their direction is close to
    that of an exact clip, but not equal to it, since each factor rests on a forecast of the
    gradients still to come. While the norm stays at or below half of `max_norm`, nothing is
    written. A non-finite gradient, and every later gradient of its step, is replaced by zeros.

    Args:
        model: A module, a list of modules, parameters, or named parameters. On several ranks, FSDP2
            must already have sharded it.
        max_norm: The limit of the global norm. ``math.inf`` sets no limit.
        scope: The ranks that train together: ``"global"``, ``"local"``, or a process group.
        max_skips: Raise RuntimeError after this many non-finite steps in a row. None sets no limit.
        per_parameter: Report each parameter's norm.
        layers: Report each layer's norm, as in `Clipper`.
        log: The path of a JSON Lines file, to which rank 0 appends one line for each step.
        name: A name that is written in each line of the log.

    Returns:
        The object that has the reports and the state. Clipping goes on until its `detach`, also if
        you keep no reference to it.

    Raises:
        ValueError: A setting is out of range, or the hooks would not see the final gradients, as
            under DistributedDataParallel.
        TypeError: `max_norm` is not a number.
        RuntimeError: The backward pass raises this for gradient accumulation or a GradScaler,
            before the gradient in question reaches any post-accumulate hook. The forward pass
            raises it if parameters have been added or replaced since this call.

    Example:
        >>> model = torch.nn.Linear(3, 1)
        >>> optimizers = {each: torch.optim.SGD([each]) for each in model.parameters()}
        >>> def step(parameter):
        ...     optimizers[parameter].step()
        ...     optimizers[parameter].zero_grad()
        >>> hooks = [each.register_post_accumulate_grad_hook(step) for each in model.parameters()]
        >>> clipper = gradclip.clip_in_backward(model, max_norm=1.0)
        >>> for _ in range(2):
        ...     model(torch.ones(3)).backward()
        >>> clipper.report.grad_norm, round(clipper.report.applied_norm, 3)
        (2.0, 1.0)
    """
    if not isinstance(max_norm, SupportsFloat):
        raise TypeError(
            f"max_norm must be a number, but it is {max_norm!r}. clip_in_backward takes no rule, "
            "and math.inf only measures."
        )
    if not max_norm > 0:
        raise ValueError(f"max_norm must be above 0, but it is {max_norm}. math.inf only measures.")
    clipper = Clipper(
        model,
        Norm(max_norm),
        scope=scope,
        max_skips=max_skips,
        per_parameter=per_parameter,
        layers=layers,
        log=log,
        name=name,
    )
    return BackwardClipper(clipper, max_norm)


@public
class BackwardClipper:
    """Clips a model's gradients during the backward pass. `clip_in_backward` creates it.

    Attributes:
        fields: Numbers, text or one-element tensors, by name, that are added to the report and the
            log line of each later step. Set them before the backward pass.

    Example:
        >>> model = torch.nn.Linear(3, 1)
        >>> clipper = gradclip.clip_in_backward(model, max_norm=10.0)
        >>> clipper.fields["epoch"] = 3
        >>> model(torch.ones(3)).backward()
        >>> clipper.report.clipped, clipper.report.fields
        (False, {'epoch': 3})
    """

    def __init__(self, clipper: Clipper, max_norm: float) -> None:
        # This Clipper never takes a step. It supplies the names, the counts, the log and the state.
        self._clipper = clipper
        settings = clipper._settings
        self._parameters = clipper._planner.parameters()
        self._known_parameters = _native.IdentitySet(self._parameters)
        refusals.check_parameters(self._parameters, settings.scope)
        self._native = _native.BackwardClip(
            clipper._planner.plan_without_gradients(None).native,
            [each.numel() if each.requires_grad else 0 for each in self._parameters],
            max_norm,
            per_parameter=bool(settings.per_parameter),
        )
        self._names: list[str] = self._native.names
        self._sharding = ShardingOptions(scope=settings.scope)
        self._plans = PlanCache(_CACHED_PLANS)

        self.fields: dict[str, object] = {}
        self._checked_fields: list[tuple[str, FieldValue]] = []
        self._report: Report | None = None
        self._device = torch.device("cpu")
        self._pass: BackwardPass | None = None  # It is set while a step is open.
        self._arrived: set[int] = set()
        self._scaler_check = refusals.ScalerCheck()
        self._leftover_checks = [refusals.LeftoverCheck(each) for each in self._parameters]
        self._is_accumulating = False  # Autograd is adding to a gradient that was not cleared.
        self._hooks: list[ParameterHooks | RemovableHandle] = [
            ParameterHooks(
                parameter,
                functools.partial(self._look_for_leftover, index),
                functools.partial(self._clip, index),
            )
            for index, parameter in enumerate(self._parameters)
        ]
        # A new parameter has no hooks, so the backward pass would notice it too late, or never.
        for item in clipper._planner.items:
            if isinstance(item, nn.Module) and not isinstance(item, torch.jit.ScriptModule):
                hook = BeforeTraining(self._check_model_is_unchanged)
                self._hooks.append(item.register_forward_pre_hook(hook))

    @property
    def report(self) -> Report | None:
        """The latest step's report, or None before the first backward pass has ended.

        Its `grad_norm` is the norm before clipping, its `applied_norm` is the norm that the
        optimizer received, and its `factor` is the smallest of the step's factors. If the backward
        pass has raised, its `skip_reason` is ``"interrupted"``, and both norms cover only the
        gradients that had arrived.
        """
        self._finish_failed_step()
        if self._report is None and self._hooks:
            self._check_model_is_unchanged()
        return self._report

    # What the hooks call.

    def _look_for_leftover(self, index: int) -> None:
        # The error must wait for `_clip`, since this also runs for `torch.autograd.grad`.
        self._is_accumulating = self._leftover_checks[index].has_leftover()

    def _clip(self, index: int) -> None:
        """Measures and scales one parameter's gradient."""
        parameter, name = self._parameters[index], self._names[index]
        gradient = parameter.grad
        if gradient is None:
            return
        self._finish_failed_step()
        if self._is_accumulating and index not in self._arrived:
            raise refusals.accumulation_error(name)
        if self._pass is None:
            self._begin_step(index, gradient.device)
        refusals.check_gradient(name, gradient, self._device, is_repeat=index in self._arrived)
        self._arrived.add(index)

        if self._measure_and_scale(index, parameter, gradient):
            _replace_nan_with_zero(gradient)
        self._leftover_checks[index].record_clip(gradient)

    def _measure_and_scale(self, index: int, parameter: Tensor, gradient: Tensor) -> bool:
        """Clips one gradient. Returns whether it may still hold a NaN, which must become zero."""
        spacings, elements = _spacings(gradient.dtype), gradient.numel()
        if not is_distributed():
            held = hold_one_tensor(gradient, _native.Use.READ_AND_WRITE)
            if held is not None:
                may_hold_nan = self._native.clip(index, held, *spacings, elements)
                torch.autograd.graph.increment_version(gradient)
                return may_hold_nan

        items = [parameter]
        found = find(items)
        plan = self._plans.get(items, found, self._sharding)
        with on_own_gpu(found):
            gradients = hold_gradients(found, plan, _L2, writable=True)
            may_hold_nan = self._native.clip(index, gradients.native, *spacings, elements)
        gradients.written()
        return may_hold_nan

    def _begin_step(self, first_index: int, device: torch.device) -> None:
        """Checks all that can be checked before the step's first gradient is passed on."""
        refusals.check_backward_pass()
        self._check_model_is_unchanged()
        self._scaler_check.run()
        self._checked_fields = checked_fields(self.fields)
        for index, check in enumerate(self._leftover_checks):
            if index != first_index and check.has_leftover():
                raise refusals.accumulation_error(self._names[index])
        if device != self._device:
            self._native.move_to(device)
            self._device = device
        self._pass = BackwardPass(on_end=self._finish_step)

    def _check_model_is_unchanged(self) -> None:
        new = self._known_parameters.missing(self._clipper._planner.parameters())
        # `torch.func.functional_call` puts plain tensors in the parameters' places.
        if any(isinstance(each, nn.Parameter) and each.requires_grad for each in new):
            raise RuntimeError(
                "The model has parameters that it did not have when clip_in_backward was called, "
                "so their gradients are not clipped. Call detach(), and then clip_in_backward "
                "again, after you add or replace parameters."
            )

    def _finish_step(self, *, is_interrupted: bool = False) -> None:
        """Makes the report, feeds the log, and gives the warnings and the error that are due."""
        self._pass = None
        self._arrived.clear()
        clipper = self._clipper
        step = self._native.finish_step(
            clipper._engine, self._log_options(), is_interrupted=is_interrupted
        )
        self._report = Report(step.report, step.norm, self._device, float64=step.float64)
        if clipper._statistics.layers:
            is_on_device = step.norm is not None
            clipper._statistics.save(restore_nonfinite=is_on_device or self._report.skipped)
        clipper._emit_warnings()
        clipper._engine.raise_deferred_error()

    def _log_options(self) -> _native.CallOptions:
        """Returns the step's fields, and the name under which this rank logs the step, if any."""
        call = self._clipper._new_call(StepOptions(optimizers=[]))
        if self._checked_fields:
            # A field on a GPU gets its device from a call's gradients, of which none are left.
            found = find([])
            plan = self._plans.get([], found, LOCAL)
            tensors = hold_gradients(found, plan, _L2, writable=False).native
            for name, value in self._checked_fields:
                call.add_field(name, value, tensors)
        return call

    def _finish_failed_step(self) -> None:
        """Counts a step whose backward pass has raised as skipped, after its first gradients."""
        if self._pass is not None and self._pass.has_failed():
            self._finish_step(is_interrupted=True)

    # The state, the log and the counts.

    def state_dict(self) -> dict[str, Any]:
        """Returns the step count and each parameter's usual share of the norm, as plain values.

        It never communicates, so one rank alone may call it. On a GPU it waits for the latest step.

        Example:
            >>> gradclip.clip_in_backward(torch.nn.Linear(3, 1), 1.0).state_dict()["steps"]
            0
        """
        self._finish_failed_step()
        state = self._clipper.state_dict()
        saved = self._native.save()
        state[_STATE_KEY] = {
            "steps": saved.steps,
            "was_calm": saved.was_calm,
            "shares": dict(zip(self._names, saved.shares, strict=True)),
        }
        return state

    def load_state_dict(self, state: Mapping[str, Any], strict: bool | None = None) -> None:
        """Resumes from what `state_dict` returned. Call it on every rank.

        The limit may have changed since. If the parameters have other names now, or the state is
        that of a Clipper with a `Norm` rule, the count goes on and the shares are learned anew.

        Args:
            state: The saved state.
            strict: As in `Clipper.load_state_dict`.

        Raises:
            ValueError: The state does not fit, is damaged, or has a newer version. Nothing is
                changed then.

        Example:
            >>> state = gradclip.clip_in_backward(torch.nn.Linear(3, 1), 1.0).state_dict()
            >>> gradclip.clip_in_backward(torch.nn.Linear(3, 1), 1.0).load_state_dict(state)
        """
        self._finish_failed_step()
        before = self._native.save()
        self._native.load(self._shares_in(state))
        try:
            self._clipper.load_state_dict(state, strict)
        except BaseException:
            self._native.load(before)
            raise

    def _shares_in(self, state: Mapping[str, Any]) -> _native.SavedShares:
        try:
            if _STATE_KEY in state and set(state[_STATE_KEY]["shares"]) == set(self._names):
                saved = state[_STATE_KEY]
                shares = [saved["shares"][name] for name in self._names]
                return _native.SavedShares(saved["steps"], saved["was_calm"], shares)
        except (KeyError, TypeError) as error:
            raise ValueError("gradclip cannot load this state, because it is damaged.") from error
        return _native.SavedShares(steps=0, was_calm=True, shares=[])

    def totals(self) -> dict[str, float]:
        """Returns the counts that `Clipper.totals` describes. On a GPU it waits.

        Example:
            >>> model = torch.nn.Linear(3, 1)
            >>> clipper = gradclip.clip_in_backward(model, 1.0)
            >>> model(torch.ones(3)).backward()
            >>> clipper.totals()
            {'steps': 1, 'skipped': 0, 'clipped': 1, 'largest_norm': 2.0}
        """
        self._finish_failed_step()
        return self._clipper.totals()

    def flush(self) -> None:
        """Completes the log. It waits for reports that are still on a GPU.

        Raises:
            RuntimeError: One of those reports shows an error, such as too many skipped steps.

        Example:
            >>> gradclip.clip_in_backward(torch.nn.Linear(3, 1), 1.0).flush()
        """
        self._finish_failed_step()
        self._clipper.flush()

    def detach(self) -> None:
        """Removes the hooks, and completes the log. A second call does nothing.

        Raises:
            RuntimeError: `flush` raises it. The hooks are removed all the same.

        Example:
            >>> model = torch.nn.Linear(3, 1)
            >>> gradclip.clip_in_backward(model, 1.0).detach()
            >>> model(torch.ones(3)).backward()
            >>> model.bias.grad
            tensor([1.])
        """
        while self._hooks:
            self._hooks.pop().remove()
        self.flush()

    def __reduce__(self) -> tuple[object, ...]:
        raise TypeError(
            "The object that clip_in_backward returns cannot be copied or pickled, because its "
            "hooks cannot. Save its state_dict()."
        )


@functools.cache
def _spacings(dtype: torch.dtype) -> tuple[float, float]:
    """Returns a dtype's epsilon, and its smallest subnormal number."""
    number_format = torch.finfo(dtype)
    return number_format.eps, number_format.smallest_normal * number_format.eps


def _replace_nan_with_zero(gradient: Tensor) -> None:
    values = local_tensor(gradient)
    if values.is_sparse:
        values = values._values()
    values.nan_to_num_(0.0, 0.0, 0.0)

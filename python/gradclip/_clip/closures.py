"""Steps with a closure. Each evaluation of the closure is clipped before the optimizer sees it."""

import copy
import dataclasses
import inspect
import weakref
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer
from torch.overrides import TorchFunctionMode

from gradclip._clip.report import Report
from gradclip._clip.step import PendingClip, StepOptions
from gradclip._torch.optimizers import are_fused, parameters_of

_REPEATED_UNDER_SCALER = (
    "A scaler cannot serve an optimizer that repeats its closure. Train with it in float32 or "
    "bfloat16, without a scaler."
)


class _LaterEvaluationSkipped(RuntimeError):
    """Leaves the optimizer's step, because a repeated evaluation of the closure must be skipped."""


def step_with_closure(
    decide: Callable[[StepOptions], PendingClip],
    options: StepOptions,
    closure: Callable[[], Any],
    step: Callable[..., object] | None,
    *,
    update_scaler: bool,
) -> Report:
    """Runs `Clipper.step` with a closure. `decide` decides on the present gradients.

    The first evaluation is made here, before the optimizer's step, so that a bad step can be
    skipped whole. The optimizer then gets a closure that returns that loss once, and that evaluates
    and clips again if it is called more often.
    """
    optimizers = options.optimizers
    is_scaled = options.scaler is not None and options.scaler.is_enabled()
    starts_from_gradients = len(optimizers) == 1 and _reads_gradients_first(optimizers[0])
    if starts_from_gradients and is_scaled:
        raise RuntimeError(_REPEATED_UNDER_SCALER)
    losses = []

    def evaluate_and_decide() -> PendingClip:
        try:
            with torch.enable_grad():
                losses.append(closure())
        except Exception as error:
            # Other ranks may be waiting for this rank's norm. Deciding tells them, and raises.
            decide(dataclasses.replace(options, closure_error=error))
            raise
        return decide(options)

    first = decide(options) if starts_from_gradients else evaluate_and_decide()
    latest = first
    if step is not None and not are_fused(optimizers):
        first.apply()  # This lets `step` check the gradients again, and find them unchanged.

    def step_one(optimizer: Optimizer) -> None:
        unused_losses = losses[:1]

        def clipping_closure() -> Any:
            nonlocal latest
            if unused_losses:
                return unused_losses.pop()
            if is_scaled:
                raise RuntimeError(_REPEATED_UNDER_SCALER)
            latest.close()
            latest = evaluate_and_decide()
            if latest.apply().skipped:
                raise _LaterEvaluationSkipped(
                    f"A later evaluation of the closure was skipped: {latest.report}"
                )
            return losses[-1]

        def take_step() -> None:
            if step is None:
                optimizer.step(closure=clipping_closure)
            else:
                step(optimizer, closure=clipping_closure)

        if starts_from_gradients or _requires_closure(optimizer):
            _take_step_or_restore(optimizer, take_step)
        else:
            take_step()

    first.step(step_one, update_scaler=update_scaler)
    if losses:
        latest.report.loss = losses[0]
    return latest.report


def _requires_closure(optimizer: Optimizer) -> bool:
    step = getattr(type(optimizer), "step", optimizer.step)
    argument = inspect.signature(step).parameters.get("closure")
    return argument is not None and argument.default is inspect.Parameter.empty


def _take_step_or_restore(optimizer: Optimizer, take_step: Callable[[], None]) -> None:
    """Steps an optimizer that moves the weights between evaluations, as L-BFGS does.

    If a later evaluation is skipped, the weights and the state go back to where they began.
    """
    parameters = parameters_of([optimizer])
    weights = [parameter.detach().clone() for parameter in parameters]
    state = {parameter: copy.deepcopy(each) for parameter, each in optimizer.state.items()}
    try:
        take_step()
    except _LaterEvaluationSkipped:
        with torch.no_grad():
            torch._foreach_copy_(parameters, weights)
        optimizer.state.clear()
        optimizer.state.update(state)


# Finding out what an optimizer does first.

_known_answers: "weakref.WeakKeyDictionary[Optimizer, bool]" = weakref.WeakKeyDictionary()


class _ReadAGradient(BaseException):
    """Ends a trial step that has read a gradient."""


class _CalledTheClosure(BaseException):
    """Ends a trial step that has called its closure."""


class _StopAtFirstGradient(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if getattr(func, "__self__", None) is Tensor.grad:
            raise _ReadAGradient
        return func(*args, **kwargs or {})


def _reads_gradients_first(optimizer: Optimizer) -> bool:
    """Returns whether the optimizer uses the caller's gradients before it calls the closure.

    Most optimizers begin by calling the closure, but a sharpness-aware optimizer does not. Only its
    step can tell, so a trial step is begun on a copy, and is ended at the first of the two events.
    """
    own_step = getattr(type(optimizer), "step", None)
    if own_step is None or own_step.__module__.startswith("torch.optim."):
        return False
    if optimizer not in _known_answers:
        _known_answers[optimizer] = _try_step(inspect.unwrap(own_step), optimizer)
    return _known_answers[optimizer]


def _try_step(own_step: Callable[..., object], optimizer: Optimizer) -> bool:
    def closure() -> None:
        raise _CalledTheClosure

    if all(parameter.grad is None for parameter in parameters_of([optimizer])):
        return False
    try:
        with _StopAtFirstGradient():
            own_step(_copy_with_own_counters(optimizer), closure=closure)
    except _ReadAGradient:
        return True
    except (_CalledTheClosure, TypeError):  # A step that takes more arguments cannot be tried.
        pass
    return False


def _copy_with_own_counters(optimizer: Optimizer) -> Optimizer:
    """Returns the same optimizer over the same tensors, with its own groups and state dicts."""
    duplicate = object.__new__(type(optimizer))
    vars(duplicate).update(vars(optimizer))
    if "param_groups" in vars(duplicate):
        duplicate.param_groups = [dict(group) for group in optimizer.param_groups]
    if "state" in vars(duplicate):
        states = {key: copy.copy(state) for key, state in optimizer.state.items()}
        duplicate.state = defaultdict(dict, states)
    return duplicate
